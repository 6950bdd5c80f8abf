//! Pools, and the Node objects that they stand for.

use std::collections::HashSet;
use std::path::Path;

use kwok::Result;
use kwok_api::object::{self, items, text};
use kwok_api::{Quantity, config};
use kwok_load::recording::Tape;
use serde_json::{Value, json};

use super::file::{File, flaw_of};
use super::sheet::Text;
use super::work::{GPU, GPU_MODEL, set_metadata};
use super::{spec, units};

pub(crate) const POOL_LABEL: &str = "kwok.sim/pool";
pub(super) const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const MOST_NODES: usize = 100_000;

#[derive(Clone)]
pub(crate) struct Pool {
    /// Where it is written, or last changed.
    field: String,
    spec: spec::Pool,
    /// The nodes of its file.
    listed: Vec<Value>,
}

impl Pool {
    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    /// At the start.
    pub(crate) fn replicas(&self) -> usize {
        self.spec.replicas.unwrap_or(self.listed.len())
    }

    pub(super) fn most_replicas(&self) -> usize {
        match self.spec.path {
            Some(_) => self.listed.len(),
            None => MOST_NODES,
        }
    }

    pub(super) fn has_annotations(&self) -> bool {
        !self.spec.annotations.is_empty()
    }

    pub(crate) fn price_per_hour(&self) -> Option<f64> {
        self.spec.price_per_hour
    }

    pub(crate) fn node(&self, index: usize) -> Value {
        let listed = self.listed.get(index).cloned();
        let plain = || json!({"metadata": {"name": format!("{}-{index:06}", self.name())}});
        let own = listed.unwrap_or_else(plain);
        let mut node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "labels": {
                    "type": "kwok",
                    "kubernetes.io/hostname": object::name(&own),
                    "kubernetes.io/arch": "amd64",
                    "kubernetes.io/os": "linux",
                },
                "annotations": {"kwok.x-k8s.io/node": "fake"},
            },
            "status": {"allocatable": {"cpu": "32", "memory": "256Gi", "pods": "110"}},
        });
        let spec = &self.spec;
        let of_pool = json!({
            "metadata": {"labels": spec.labels, "annotations": spec.annotations},
            "status": {"allocatable": spec.allocatable},
        });
        json_patch::merge(&mut node, &own);
        json_patch::merge(&mut node, &of_pool);
        node["status"]["capacity"] = node["status"]["allocatable"].clone();
        if let Some(taints) = &spec.taints {
            node["spec"]["taints"] = json!(taints);
        }
        if let Some(zones) = spec.zones.as_ref().filter(|zones| !zones.is_empty()) {
            set_metadata(&mut node, "labels", ZONE_LABEL, &zones[index % zones.len()]);
        }
        set_metadata(&mut node, "labels", POOL_LABEL, self.name());
        node
    }

    fn check(&self, file: &File) -> Result<()> {
        let spec = &self.spec;
        let wrong = |field: &str, message: String, hint: &str| {
            Err(file.mistake(&format!("{}.{field}", self.field), message, hint))
        };
        if !is_label_value(&spec.name) || spec.name.len() > 50 || !is_node_name(&spec.name) {
            let hint = "use up to 50 small letters, digits and dashes";
            return wrong("name", format!("`{}` cannot name nodes", spec.name), hint);
        }
        if spec.replicas.is_none() && spec.path.is_none() {
            let hint = "give it `replicas`, or a `path` to a file of nodes";
            return wrong(
                "name",
                format!("the pool `{}` has no size", spec.name),
                hint,
            );
        }
        if self.replicas() > self.most_replicas() {
            let message = format!("the pool can have at most {} nodes", self.most_replicas());
            return wrong("replicas", message, "lower it");
        }
        if spec.price_per_hour.is_some_and(|price| price < 0.0) {
            return wrong("pricePerHour", "the price is negative".into(), "correct it");
        }
        for (name, amount) in &spec.allocatable {
            let field = &format!("allocatable.{name}");
            let is_standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&&**name);
            if !is_standard && !name.contains('/') && !name.starts_with("hugepages-") {
                let hint = "write cpu, memory, pods, ephemeral-storage, or one with a domain, such as nvidia.com/gpu";
                return wrong(field, format!("no pod can ask for `{name}`"), hint);
            }
            let is_counted = name == "pods" || name.contains('/');
            if *amount < Quantity::ZERO || is_counted && amount.as_f64().fract() != 0.0 {
                return wrong(
                    field,
                    format!("a node cannot have {amount} of {name}"),
                    "correct it",
                );
            }
        }
        let zones = spec
            .zones
            .iter()
            .flatten()
            .map(|it| ("zones", ZONE_LABEL, it));
        let labels = spec.labels.iter().map(|(key, it)| ("labels", &**key, it));
        let taints = spec
            .taints
            .iter()
            .flatten()
            .map(|it| ("taints", &*it.key, &it.value));
        for (field, key, value) in zones.chain(labels).chain(taints) {
            let (domain, name) = key.split_once('/').unwrap_or(("none", key));
            if !is_node_name(domain)
                || name.is_empty()
                || !is_label_value(name)
                || !is_label_value(value)
            {
                let hint = "use up to 63 letters, digits, dashes, dots and underscores";
                return wrong(field, format!("Kubernetes refuses `{key}: {value}`"), hint);
            }
        }
        Ok(())
    }
}

fn is_label_value(text: &str) -> bool {
    let marks = ['-', '.', '_'];
    text.len() <= 63
        && text.trim_matches(marks) == text
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
}

fn is_node_name(text: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && is_label_value(part) && !part.contains('_');
    text.split('.').all(is_part) && text == text.to_lowercase()
}

/// `base` with `changes`, which are written at `field`.
pub(super) fn changed(
    file: &File,
    base: &[Pool],
    field: &str,
    changes: &[spec::Pool],
) -> Result<Vec<Pool>> {
    let mut pools = base.to_vec();
    for (index, change) in changes.iter().enumerate() {
        let field = format!("{field}[{index}]");
        if changes[..index].iter().any(|it| it.name == change.name) {
            let message = format!("two pools are named `{}`", change.name);
            return Err(file.mistake(&field, message, "rename one"));
        }
        let mut pool = Pool {
            listed: match &change.path {
                Some(path) => read_nodes(file, &format!("{field}.path"), path)?,
                None => Vec::new(),
            },
            field,
            spec: change.clone(),
        };
        let position = pools.iter().position(|old| old.name() == change.name);
        if let Some(old) = position.map(|at| &pools[at]) {
            inherit(&mut pool, old.clone());
        }
        pool.check(file)?;
        match position {
            Some(at) => pools[at] = pool,
            None => pools.push(pool),
        }
    }
    let mut names = HashSet::new();
    for pool in &pools {
        let listed = pool.listed.iter().take(pool.replicas());
        if let Some(name) = listed.map(object::name).find(|name| !names.insert(*name)) {
            let message = format!("two nodes are named `{name}`");
            return Err(file.mistake(&pool.field, message, "list each node once"));
        }
    }
    Ok(pools)
}

fn inherit(pool: &mut Pool, old: Pool) {
    let (new, mut spec) = (pool.spec.clone(), old.spec);
    if new.path.is_none() {
        pool.listed = old.listed;
    }
    spec.replicas = new
        .replicas
        .or(spec.replicas.filter(|_| new.path.is_none()));
    spec.path = new.path.or(spec.path);
    spec.zones = new.zones.or(spec.zones);
    spec.taints = new.taints.or(spec.taints);
    spec.price_per_hour = new.price_per_hour.or(spec.price_per_hour);
    spec.allocatable.extend(new.allocatable);
    spec.labels.extend(new.labels);
    spec.annotations.extend(new.annotations);
    pool.spec = spec;
}

fn read_nodes(file: &File, field: &str, path: &Path) -> Result<Vec<Value>> {
    const OPENB: [&str; 4] = ["sn", "cpu_milli", "memory_mib", "gpu"];
    const HINT: &str = "give the output of `kubectl get nodes -o yaml`, or a CSV with the columns sn,cpu_milli,memory_mib,gpu";
    let path = file.existing(field, path)?;
    let mut nodes = recorded_nodes(&path)?;
    if !nodes.is_empty() {
        return Ok(nodes);
    }
    let text = Text::new(fs_err::File::open(&path)?, &path.display().to_string())?;
    if let Some(header) = text.header(&OPENB) {
        text.each_row(&header, &OPENB, |cells| {
            let count = |column| cells.required(column, |it| units::whole(it, 0, 1_000_000_000));
            let (name, model) = (cells.text("sn"), cells.text("model"));
            if !is_node_name(name) || !is_label_value(name) || !is_label_value(model) {
                let error = cells.mistake(
                    "sn",
                    format!("Kubernetes refuses the name `{name}` or the model `{model}`"),
                );
                return Err(error.hint("use small letters, digits and dashes"));
            }
            let mut node = json!({"metadata": {"name": name}, "status": {"allocatable": {
                "cpu": format!("{}m", count("cpu_milli")?),
                "memory": format!("{}Mi", count("memory_mib")?),
            }}});
            if let gpus @ 1.. = count("gpu")? {
                node["status"]["allocatable"][GPU] = gpus.to_string().into();
            }
            if !model.is_empty() {
                set_metadata(&mut node, "labels", GPU_MODEL, model);
            }
            nodes.push(node);
            Ok(())
        })?;
    } else {
        for document in config::read(&path)?.iter().filter(|it| it.kind() == "Node") {
            if let Some(flaw) = flaw_of(&document.value) {
                return Err(document.error("", flaw).hint(HINT).into());
            }
            if !document.value["status"]["allocatable"].is_object() {
                return Err(document
                    .error("status", "the node has no status.allocatable")
                    .hint(HINT)
                    .into());
            }
            nodes.push(exported(&document.value));
        }
    }
    if nodes.is_empty() {
        return Err(file.mistake(field, format!("{} holds no node", path.display()), HINT));
    }
    Ok(nodes)
}

/// Those at the start of a recording, which may be compressed, and larger than a file of manifests may be.
fn recorded_nodes(path: &Path) -> Result<Vec<Value>> {
    let tape = Tape::looks_like_one(path).then(|| Tape::open(path).ok());
    let Some(tape) = tape.flatten().filter(|tape| tape.changes() > 0) else {
        return Ok(Vec::new());
    };
    let mut nodes = Vec::new();
    for index in 0..tape.objects() {
        let object = tape.object(index)?;
        if object["kind"] == "Node" && object["status"]["allocatable"].is_object() {
            nodes.push(exported(&object));
        }
    }
    Ok(nodes)
}

/// What a scheduler sees of a node, less the taints that told of its health at the time.
fn exported(node: &Value) -> Value {
    let taints = items(&node["spec"]["taints"]).iter();
    let taints = taints.filter(|taint| !text(&taint["key"]).starts_with("node.kubernetes.io/"));
    let labels = node["metadata"]["labels"].as_object().cloned();
    json!({
        "metadata": {"name": object::name(node), "labels": labels.unwrap_or_default()},
        "spec": {"taints": taints.collect::<Vec<_>>(), "unschedulable": node["spec"]["unschedulable"]},
        "status": {"allocatable": node["status"]["allocatable"]},
    })
}
