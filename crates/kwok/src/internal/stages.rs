//! Stages apart from a running simulator: which are in force, their mistakes, and trial plays.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kwok_api::config::{self, Config};
use kwok_api::kubelet_step::Wait;
use kwok_api::{Diagnostic, Document, Error, ErrorKind, nearest, yaml};
use kwok_engine::builtin::{Named, Set};
use kwok_engine::timeline::{Scenario, Timeline};
use kwok_engine::{InForce, ResourceRef, Selection, Stage};
use serde_json::{Value, json};

use crate::Result;
use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::simulation::{self, Simulation};

/// What a new cluster would be given by the configuration, some more files and some built-in sets.
pub struct Planned {
    pub documents: Vec<Document>,
    pub job_run_for: Wait,
    pub strict: bool,
    selection: Selection,
}

/// Objects, and the stages to play them through.
pub struct Trial {
    pub objects: Vec<Value>,
    stages: InForce,
    strict: bool,
}

impl Planned {
    pub fn new(environment: &Environment, files: &[PathBuf], sets: &[Named]) -> Result<Self> {
        let config = environment.config()?;
        let mut documents: Vec<Document> = config.of_kind("Stage").cloned().collect();
        for file in files {
            let more = Config::from_documents(config::read(file)?)?;
            environment.warn_all(&more.warnings);
            documents.extend(more.of_kind("Stage").cloned());
        }
        let (cluster, additions) = environment.cluster_config()?;
        let planned = simulation::planned(&cluster, &additions.options, config)?;
        let strict = planned.options().strict;
        let (job_run_for, mut selection) = (planned.job_run_for(), planned.selection);
        if !sets.is_empty() {
            selection.sets = Named::sets(sets);
        }
        if sets.contains(&Named::Cloud) {
            let message = "the set cloud has no stages, and acts only on a cluster";
            environment.reporter.warn(message);
        }
        Ok(Self {
            documents,
            job_run_for,
            strict,
            selection,
        })
    }

    fn stages(&self) -> Result<InForce> {
        Ok(kwok_engine::in_force(&self.documents, &self.selection)?)
    }

    /// Stages are compared only once all of them compile: a missing one would cause false warnings.
    pub fn findings(&self) -> Result<Vec<Diagnostic>> {
        let compiled = self.documents.iter().map(Stage::compile);
        let alone: Vec<Diagnostic> = compiled
            .flat_map(|result| result.map_or_else(|error| vec![error], |(_, warnings)| warnings))
            .collect();
        if alone.iter().any(Diagnostic::is_error) {
            return Ok(alone);
        }
        Ok(kwok_sim::offline::lint(&self.stages()?))
    }

    /// The objects in `file` that have stages, and in place of a workload that has none, one of its
    /// pods. Stages in the file join the others.
    pub fn trial(mut self, environment: &Environment, file: &Path) -> Result<Trial> {
        let documents = config::read(file)?.into_iter();
        let (stages, documents): (Vec<_>, Vec<_>) = documents.partition(|it| it.kind() == "Stage");
        self.documents.extend(stages);
        if documents.is_empty() {
            return Err(wrong(format!(
                "{} has no object to play; name the object first and the Stage files after it",
                file.display()
            )));
        }
        let stages = self.stages()?;
        environment.warn_all(&stages.warnings);
        let mut objects = Vec::new();
        for document in &documents {
            let resource = ResourceRef::of(&document.value);
            if resource.kind.is_empty() {
                return Err(document.error("", "the object has no kind").into());
            }
            let has_stages = !stages.of_kind(&resource).stages().is_empty();
            match has_stages
                .then(|| document.value.clone())
                .or_else(|| pod_of(document))
            {
                Some(object) => objects.push(object),
                None => environment.reporter.warn(format_args!(
                    "no stage is for {resource}, so {} is left out",
                    document.name()
                )),
            }
        }
        if objects.is_empty() {
            return Err(wrong(
                "no object has stages; name a Stage file after the object, or add a set with --stages",
            ));
        }
        Ok(Trial {
            objects,
            stages,
            strict: self.strict,
        })
    }
}

impl Trial {
    /// What each stage that matches the object would write.
    pub fn round(&self, object: &Value) -> Result<Value> {
        let documents = self.stages.stages.iter().map(|stage| stage.document());
        kwok_engine::dry_run(documents, object).map_err(Into::into)
    }

    /// The object's life in virtual time.
    pub fn play(&self, object: &Value, scenario: &Scenario) -> Result<Timeline> {
        let stages = self.stages.of_kind(&ResourceRef::of(object));
        kwok_sim::offline::play_with(&stages, object, scenario, self.strict)
    }
}

fn pod_of(workload: &Document) -> Option<Value> {
    let (template, owner) = match workload.kind() {
        "CronJob" => ("/spec/jobTemplate/spec/template", "Job"),
        "Deployment" => ("/spec/template", "ReplicaSet"),
        kind => ("/spec/template", kind),
    };
    let template = workload
        .value
        .pointer(template)
        .filter(|template| template["spec"]["containers"].is_array())?;
    Some(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("{}-0", workload.name()),
            "namespace": workload.value["metadata"]["namespace"],
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "finalizers": template["metadata"]["finalizers"],
            "ownerReferences": [{"apiVersion": workload.api_version(), "kind": owner, "name": workload.name(), "uid": "owner", "controller": true}],
        },
        "spec": template["spec"],
    }))
}

/// The stages of the cluster, or if it does not exist those that it would be created with.
pub async fn in_force(cluster: &Cluster) -> Result<Vec<Arc<Stage>>> {
    let (environment, reporter) = (&cluster.environment, &cluster.environment.reporter);
    if !cluster.exists() {
        return Ok(Planned::new(environment, &[], &[])?.stages()?.stages);
    }
    let cluster = cluster.inspect()?;
    let Some(simulation) = Simulation::of(&cluster, reporter)? else {
        reporter.warn("the cluster has no simulator, so no stage is in force");
        return Ok(Vec::new());
    };
    let of_files = simulation.configuration.stages()?;
    let objects = simulation::stage_objects(&cluster.client().await?, reporter).await;
    let objects = objects.unwrap_or_else(|error| {
        reporter.warn(format_args!(
            "the cluster's Stage objects are left out, because they cannot be read: {error}"
        ));
        Vec::new()
    });
    Ok(of_files.with(objects).stages)
}

/// As YAML: a set, else a stage in force, else the first built-in stage of that name.
pub fn named(name: &str, in_force: &[Arc<Stage>]) -> Result<String> {
    if let Ok(set) = name.parse::<Named>() {
        return Ok(set.text());
    }
    let built_in = Set::ALL
        .into_iter()
        .map(Set::documents)
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let documents = || {
        in_force
            .iter()
            .map(|stage| stage.document())
            .chain(&built_in)
    };
    if let Some(document) = documents().find(|document| document.name() == name) {
        return Ok(as_yaml(document));
    }
    let names = documents()
        .map(Document::name)
        .chain(Named::all().map(|set| set.name()));
    let advice = match nearest(name, names) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "`kwokctl stage list` names them".to_owned(),
    };
    let message = format!("there is no set or stage `{name}`; {advice}");
    Err(Error::of(ErrorKind::NotFound, message))
}

/// Without what the API server adds, so that the output can be edited and applied.
pub fn as_yaml(document: &Document) -> String {
    let metadata = json!({"name": document.name()});
    yaml::to_string(
        &json!({"apiVersion": document.api_version(), "kind": "Stage", "metadata": metadata, "spec": document.value["spec"]}),
    )
}

fn wrong(message: impl Into<String>) -> Error {
    Error::of(ErrorKind::Input, message)
}
