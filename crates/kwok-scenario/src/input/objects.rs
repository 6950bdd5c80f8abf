//! Turns a job's row into the objects that stand for it.

use kwok_api::object::annotation;
use kwok_api::{Quantity, yaml};
use kwok_lang::{Error, Template};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

use super::file::flaw_of;
use super::work::{GPU, GPU_MODEL, Row, edit_pods, priority_class, set_metadata};

/// On a job's objects and pods: its serial number in the run.
pub(crate) const JOB_LABEL: &str = "kwok.sim/job";
pub(crate) const RUN_FOR: &str = "kwok.sim/run-for";

pub(super) enum Recipe {
    /// A Job, with this merge patch if there is one.
    Job(Option<Value>),
    Template(Template),
}

/// How many pods a job has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pods {
    /// It has started when this many run.
    pub(crate) at_once: u64,
    /// It is complete when this many have succeeded.
    pub(crate) in_all: u64,
}

impl Pods {
    pub(crate) fn each(count: u64) -> Self {
        Self {
            at_once: count,
            in_all: count,
        }
    }

    pub(crate) fn of_job(job: &Value) -> Self {
        let parallelism = job["spec"]["parallelism"].as_u64().unwrap_or(1).max(1);
        let in_all = job["spec"]["completions"].as_u64().unwrap_or(parallelism);
        Self {
            at_once: parallelism.min(in_all),
            in_all,
        }
    }
}

impl Recipe {
    pub(super) fn make(&self, row: &Row, serial: u64) -> Result<(Vec<Value>, Pods), Error> {
        let name = object_name(&row.name, serial);
        let mut job = job(row, &name);
        let mut objects = match self {
            Self::Job(patch) => {
                patch.iter().for_each(|it| json_patch::merge(&mut job, it));
                vec![job]
            }
            Self::Template(template) => render(template, row, &name, job, serial)?,
        };
        let (serial, run_for) = (serial.to_string(), format!("{:.3}s", row.duration));
        let mut pods = Pods::default();
        for object in &mut objects {
            if let Some(flaw) = flaw_of(object) {
                return Err(Error::new(flaw));
            }
            set_metadata(object, "labels", JOB_LABEL, &serial);
            let templates = edit_pods(object, &mut |pod| {
                set_metadata(pod, "labels", JOB_LABEL, &serial);
                if annotation(pod, RUN_FOR).is_none() {
                    set_metadata(pod, "annotations", RUN_FOR, &run_for);
                }
            });
            let own = match (object["apiVersion"].as_str(), object["kind"].as_str()) {
                _ if templates == 0 => Pods::default(),
                (Some("batch/v1"), Some("Job")) => Pods::of_job(object),
                (Some("v1"), Some("Pod")) => Pods::each(1),
                _ => Pods::each(row.replicas.into()),
            };
            pods.at_once = pods.at_once.saturating_add(own.at_once);
            pods.in_all = pods.in_all.saturating_add(own.in_all);
        }
        if pods.in_all == 0 {
            return Err(Error::new("no object holds a pod or a pod template"));
        }
        Ok((objects, pods))
    }
}

/// Valid and unique whatever the trace calls the job, and short enough for a label of its pods.
fn object_name(name: &str, serial: u64) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let mut stem = words
        .filter(|it| !it.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    stem.make_ascii_lowercase();
    if !stem.starts_with(char::is_alphabetic) {
        stem.insert_str(0, "job-");
    }
    stem.truncate(30);
    format!("{}-{serial}", stem.trim_end_matches('-'))
}

fn resources(row: &Row) -> Value {
    let gpu = Quantity::from(i64::from(row.gpu));
    let amounts = [("cpu", row.cpu), ("memory", row.memory), (GPU, gpu)].into_iter();
    let amounts = amounts.filter(|(_, amount)| !amount.is_zero());
    let requests: Map<_, _> = amounts
        .map(|(name, it)| (name.to_owned(), json!(it)))
        .collect();
    match row.gpu {
        0 => json!({"requests": requests}),
        _ => json!({"requests": requests, "limits": {GPU: gpu}}),
    }
}

fn job(row: &Row, name: &str) -> Value {
    let mut pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "containers": [{"name": "job", "image": "job", "resources": resources(row)}],
    });
    if row.gpu > 0 {
        // As the ExtendedResourceToleration plugin does on most clusters with GPUs.
        pod["tolerations"] = json!([{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]);
    }
    if row.priority != 0 {
        pod["priorityClassName"] = priority_class(row.priority).into();
    }
    if !row.gpu_models.is_empty() {
        let model = json!({"key": GPU_MODEL, "operator": "In", "values": row.gpu_models});
        pod["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [model]}],
        }}});
    }
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {
            "parallelism": row.replicas,
            "completions": row.replicas,
            // A pod that is pre-empted or evicted runs again, and one that always fails ends the job.
            "backoffLimit": 100 * row.replicas,
            "template": {"spec": pod},
        },
    })
}

fn render(
    template: &Template,
    row: &Row,
    name: &str,
    job: Value,
    serial: u64,
) -> Result<Vec<Value>, Error> {
    let dot = json!({
        "name": name,
        "traceName": row.name,
        "duration": row.duration,
        "cpu": row.cpu,
        "memory": row.memory,
        "gpu": row.gpu,
        "resources": resources(row),
        "replicas": row.replicas,
        "priority": row.priority,
        "priorityClassName": job["spec"]["template"]["spec"]["priorityClassName"].as_str().unwrap_or_default(),
        "columns": row.columns,
        "job": job,
    });
    let text = template.render(
        &dot,
        &mut |name, _| Err(format!("there is no function {name}")),
        jiff::Timestamp::UNIX_EPOCH,
        &mut ChaCha8Rng::seed_from_u64(serial),
    )?;
    if let Some(line) = text.lines().find(|line| line.contains("<no value>")) {
        let message = format!(
            "it reads a field that a job does not have: `{}`",
            line.trim()
        );
        return Err(Error::new(message));
    }
    let documents = yaml::read_documents(text.as_bytes(), "the rendered text");
    let documents = documents.map_err(|error| Error::new(error.summary()))?;
    let objects = documents.into_iter().flat_map(|it| it.into_items());
    Ok(objects.map(|document| document.value).collect())
}
