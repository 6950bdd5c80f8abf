//! The cluster of each variant.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kwok::progress::Reporter;
use kwok::{ClusterBuilder, Environment, Error, Result};
use kwok_api::{Document, kwokctl};
use serde_json::{Value, json};

use super::file::File;
use super::pools::{self, Pool};
use super::spec::{self, Spec};

pub(crate) struct Variant {
    pub(crate) name: String,
    pub(crate) pools: Vec<Pool>,
    /// Why it runs in real time, if it does.
    pub(crate) no_clock: Option<String>,
    options: BTreeMap<String, String>,
    files: Vec<PathBuf>,
    /// A KwokctlConfiguration with its own components.
    components: Option<String>,
}

impl Variant {
    pub(crate) fn builder(&self, environment: &Environment) -> ClusterBuilder {
        let builder = environment.builder();
        let builder = self.files.iter().fold(builder, ClusterBuilder::config_file);
        let builder = self
            .components
            .iter()
            .fold(builder, ClusterBuilder::config_text);
        let options = self.options.iter();
        options.fold(builder, |builder, (name, value)| {
            builder.option(name, value)
        })
    }

    /// It changes no program, stage or timer of its cluster.
    pub(crate) fn is_plain(&self) -> bool {
        let is_harmless = |(name, value): (&String, &String)| match &**name {
            "heartbeats" => value == "off",
            name => [
                "clock",
                "runtime",
                "kubeVersion",
                "kubeSchedulerConfig",
                "cacheDir",
            ]
            .contains(&name),
        };
        self.files.is_empty()
            && self.components.is_none()
            && self.options.iter().all(is_harmless)
            && !self.pools.iter().any(Pool::has_annotations)
    }

    fn read(
        file: &File,
        (field, own): (&str, &spec::Variant),
        shared: &Spec,
        pools: &[Pool],
    ) -> Result<Self> {
        let (mut options, mut files) = (BTreeMap::new(), Vec::new());
        for (field, given, paths) in [
            ("spec", &shared.options, &shared.config),
            (field, &own.options, &own.config),
        ] {
            for (name, value) in given.iter().filter(|(_, value)| !value.is_null()) {
                let text = option(file, &format!("{field}.options.{name}"), name, value)?;
                options.insert(name.clone(), text);
            }
            for (index, path) in paths.iter().enumerate() {
                files.push(file.existing(&format!("{field}.config[{index}]"), path)?);
            }
        }
        Ok(Self {
            name: own.name.clone(),
            pools: pools::changed(file, pools, &format!("{field}.nodePools"), &own.node_pools)?,
            no_clock: None,
            options,
            files,
            components: components(file, field, own)?,
        })
    }

    /// Takes the virtual clock, unless something stands in its way.
    fn choose_clock(&mut self, lack: Option<&Error>) {
        let from_variable = std::env::var("KWOK_RUNTIME")
            .ok()
            .filter(|it| !it.is_empty());
        let runtime = self.options.get("runtime").cloned().or(from_variable);
        let clock = self.options.get("clock").map(|it| it.to_lowercase());
        self.no_clock = match (clock.as_deref(), runtime) {
            (Some("real"), _) => Some("the option `clock` is real".to_owned()),
            (Some(_), _) => None,
            (None, Some(runtime)) if runtime != "binary" => {
                Some(format!("the runtime {runtime} has no virtual clock"))
            }
            (None, _) => lack.map(Error::to_string),
        };
        let mut default = |name: &str, value: &str| {
            self.options.entry(name.into()).or_insert(value.into());
        };
        default("heartbeats", "off");
        if self.no_clock.is_some() {
            default("clock", "real");
        } else {
            default("clock", "virtual");
            default("runtime", "binary");
        }
    }
}

pub(super) async fn read_all(
    file: &File,
    spec: &Spec,
    environment: &Environment,
) -> Result<Vec<Variant>> {
    let pools = pools::changed(file, &[], "spec.nodePools", &spec.node_pools)?;
    let only = [spec::Variant {
        name: "default".to_owned(),
        ..spec::Variant::default()
    }];
    let listed = if spec.variants.is_empty() {
        &only[..]
    } else {
        &spec.variants
    };
    let lack = environment.check_virtual_clock().await.err();
    // Its warnings come again when the cluster is made.
    let quiet = environment.clone().reporter(Reporter::silent());
    let mut variants: Vec<Variant> = Vec::new();
    for (index, own) in listed.iter().enumerate() {
        let field = &format!("spec.variants[{index}]");
        if own.name.trim().is_empty() || own.name.contains(char::is_control) {
            return Err(file.mistake(
                field,
                "the variant needs a name",
                "give it one line of text",
            ));
        }
        if variants.iter().any(|other| other.name == own.name) {
            let message = format!("two variants are named `{}`", own.name);
            return Err(file.mistake(field, message, "rename one"));
        }
        let mut variant = Variant::read(file, (field, own), spec, &pools)?;
        if variant.pools.is_empty() {
            let hint = "add one, such as `nodePools: [{name: cpu, replicas: 10}]`";
            return Err(file.mistake("spec.nodePools", "there is no pool of nodes", hint));
        }
        variant.choose_clock(lack.as_ref());
        if let Err(error) = variant.builder(&quiet).name("scenario").describe().await {
            return Err(error.during(format_args!(
                "{}: the variant {}",
                file.place(field),
                own.name
            )));
        }
        variants.push(variant);
    }
    Ok(variants)
}

/// The value as [`ClusterBuilder::option`] takes it, with a path made relative to the scenario.
fn option(file: &File, field: &str, name: &str, value: &Value) -> Result<String> {
    let plain = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let text = match value {
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        Value::Object(_) => {
            let hint = "give one value, or the path of a file";
            return Err(file.mistake(field, format!("{name} cannot be a mapping"), hint));
        }
        scalar => plain(scalar),
    };
    let set = kwokctl::set_option(
        (&mut Default::default(), &mut Default::default()),
        name,
        &text,
    );
    set.map_err(|error| file.locate(field, &error))?;
    let is_file = ["Binary", "BinaryTar", "Config", "Policy"]
        .iter()
        .any(|end| name.ends_with(end));
    let path = match name {
        "cacheDir" => file.resolve(&text),
        _ if is_file && name != "kubeRuntimeConfig" && !text.contains("://") => {
            file.existing(field, &text)?
        }
        _ => return Ok(text),
    };
    Ok(std::path::absolute(path)?.display().to_string())
}

fn components(file: &File, field: &str, variant: &spec::Variant) -> Result<Option<String>> {
    if variant.components.is_empty() && variant.components_patches.is_empty() {
        return Ok(None);
    }
    let mut configuration = json!({
        "apiVersion": kwokctl::API_VERSION,
        "kind": kwokctl::KIND,
        "components": variant.components,
        "componentsPatches": variant.components_patches,
    });
    let documents = vec![Document::from_value(configuration.clone(), "")];
    let read =
        kwok_api::config::Config::from_documents(documents).and_then(|it| kwokctl::read(&it));
    if let Some(flaw) = read.map_or_else(Some, |(_, _, unknown)| unknown.into_iter().next()) {
        let hint = flaw
            .hint_text()
            .unwrap_or("write it as in a KwokctlConfiguration");
        return Err(file.mistake(&format!("{field}.{}", flaw.path()), flaw.message(), hint));
    }
    anchor_paths(file, &mut configuration)?;
    Ok(Some(configuration.to_string()))
}

fn anchor_paths(file: &File, configuration: &mut Value) -> Result<()> {
    let anchor = |value: Option<&mut Value>| -> Result<()> {
        if let Some(Value::String(path)) = value {
            *path = std::path::absolute(file.resolve(&*path))?
                .display()
                .to_string();
        }
        Ok(())
    };
    for (list, volumes) in [
        ("components", "volumes"),
        ("componentsPatches", "extraVolumes"),
    ] {
        for component in configuration[list].as_array_mut().into_iter().flatten() {
            let binary = Path::new(component["binary"].as_str().unwrap_or_default());
            // A bare name that is not beside the scenario is looked for on PATH.
            if binary.components().count() > 1 || file.resolve(binary).is_file() {
                anchor(component.get_mut("binary"))?;
            }
            anchor(component.get_mut("workDir"))?;
            let volumes = component.get_mut(volumes).and_then(Value::as_array_mut);
            for volume in volumes.into_iter().flatten() {
                anchor(volume.get_mut("hostPath"))?;
            }
        }
    }
    Ok(())
}
