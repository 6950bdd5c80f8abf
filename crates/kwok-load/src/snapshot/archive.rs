//! A snapshot that has been read to its end and found sound. The objects wait in an unnamed
//! temporary file, and only an index is kept in memory.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use kwok_api::object::{self, items, remove, text};
use kwok_api::progress::Reporter;
use kwok_api::{Context, Diagnostic, Document, addresses};
use kwok_client::Discovery;
use serde_json::Value;

use super::format::{CHANGE, group_of, is_token_secret, type_of};
use super::{read, scope, uids};
use crate::Error;

const MAX_OBJECTS: usize = 5_000_000;

pub struct Archive {
    spool: File,
    pub(super) entries: Vec<Entry>,
    /// Objects that are never restored: the old cluster's own, repeats and recorded changes.
    pub(super) skipped: u64,
    clock_offset: Duration,
}

/// What tells an object from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub(super) group: String,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
}

pub(super) struct Entry {
    pub(super) identity: Identity,
    pub(super) api_version: String,
    pub(super) uid: String,
    /// The UIDs of its owners and of whatever else it refers to, outside its status.
    pub(super) references: Vec<String>,
    pub(super) is_deleting: bool,
    pub(super) held: Held,
    pub(super) pod: Option<Box<PodNeeds>>,
    /// For a pod or a token, the service account that must exist.
    pub(super) service_account: Option<String>,
    /// For a CustomResourceDefinition, its `spec.names`, with `group` added.
    pub(super) defines: Option<Box<Value>>,
    /// A Job with a selector of the user's own, which no server rewrites.
    pub(super) has_manual_selector: bool,
    offset: u64,
    length: usize,
}

/// What a pod names; empty for none.
pub(super) struct PodNeeds {
    pub(super) node: String,
    pub(super) priority_class: String,
    pub(super) runtime_class: String,
}

/// The addresses of a node, pod or Service, and a node's blocks for its pods.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Held {
    pub(super) addresses: Vec<IpAddr>,
    pub(super) blocks: Vec<IpNet>,
    pub(super) node_ports: Vec<u64>,
}

impl Held {
    pub(super) fn of(kind: &str, object: &Value) -> Self {
        let mut held = Self::default();
        match kind {
            "Node" => {
                held.addresses.extend(addresses::of_node(object));
                held.blocks.extend(addresses::pod_blocks(object));
            }
            "Pod" => held.addresses.extend(addresses::of_pod(object)),
            "Service" => {
                held.addresses.extend(addresses::of_service(object));
                let ports = items(&object["spec"]["ports"]).iter();
                held.node_ports
                    .extend(ports.filter_map(|port| port["nodePort"].as_u64()));
            }
            _ => {}
        }
        held
    }
}

impl Identity {
    pub(super) fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub(super) fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(
            f,
            "{} {}{separator}{}",
            self.kind, self.namespace, self.name
        )
    }
}

impl Archive {
    /// Reads and checks a whole file, or standard input for `-`. Blocks.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_ahead_by(path, Duration::ZERO)
    }

    /// Of the clock that it was saved on.
    #[doc(hidden)]
    pub fn clock_offset(&self) -> Duration {
        self.clock_offset
    }

    /// For a cluster whose clock is this far ahead, since upstream's files have relative times.
    #[doc(hidden)]
    pub fn open_ahead_by(path: &Path, ahead: Duration) -> Result<Self, Error> {
        if path == Path::new("-") {
            return Self::read(std::io::stdin().lock(), "<stdin>", ahead);
        }
        let label = path.display().to_string();
        Self::read(
            File::open(path).map_err(|error| read::unreadable(&label, &error))?,
            &label,
            ahead,
        )
    }

    pub(super) fn read(input: impl Read, label: &str, ahead: Duration) -> Result<Self, Error> {
        let no_room = |error: std::io::Error| {
            Diagnostic::error(
                label,
                format!(
                    "cannot be unpacked into {}: {error}",
                    std::env::temp_dir().display()
                ),
            )
            .hint("set TMPDIR to a directory with room for the snapshot")
        };
        let spool = tempfile::tempfile().map_err(no_room)?;
        let mut writer = BufWriter::with_capacity(1 << 20, &spool);
        let (mut entries, mut positions) = (Vec::new(), HashMap::new());
        let (mut offset, mut skipped) = (0, 0);
        let now = crate::now_ahead_by(ahead);
        let digest = |document, _| digest(document);
        let marks = read::for_each_object(input, label, Some(now), digest, |digested| {
            let Some((mut entry, bytes)) = digested else {
                skipped += 1;
                return Ok(());
            };
            if entries.len() == MAX_OBJECTS {
                let message = format!("more objects than the limit of {MAX_OBJECTS}");
                return Err(Diagnostic::error(label, message));
            }
            writer.write_all(&bytes).map_err(no_room)?;
            entry.offset = offset;
            offset += bytes.len() as u64;
            let position = *positions
                .entry(entry.identity.clone())
                .or_insert(entries.len());
            match entries.get_mut(position) {
                Some(earlier) => (*earlier, skipped) = (entry, skipped + 1),
                None => entries.push(entry),
            }
            Ok(())
        })?;
        writer.flush().map_err(no_room)?;
        drop(writer);
        if entries.is_empty() && skipped == 0 {
            return Err(Diagnostic::error(label, "holds no objects").into());
        }
        Ok(Self {
            spool,
            entries,
            skipped,
            clock_offset: marks.clock_offset,
        })
    }

    /// The objects that a restore with no filter would write.
    pub fn objects(&self) -> usize {
        self.entries.len()
    }

    /// The entries of the resources that `filter` names, or all of them.
    pub(super) fn select(
        &self,
        discovery: &Discovery,
        filter: &[String],
        reporter: &Reporter,
    ) -> Vec<&Entry> {
        let definitions: Vec<&Value> = self
            .entries
            .iter()
            .filter_map(|entry| entry.defines.as_deref())
            .collect();
        let mut kinds = HashSet::new();
        for name in filter {
            let (short, group) = name.split_once('.').unwrap_or((name, ""));
            let defined = definitions.iter().find(|names| {
                let spellings = [&names["plural"], &names["singular"], &names["kind"]];
                let mut spellings = spellings.into_iter().chain(items(&names["shortNames"]));
                (group.is_empty() || names["group"] == group)
                    && spellings.any(|s| text(s).eq_ignore_ascii_case(short))
            });
            let served = discovery
                .by_name(name)
                .map(|resource| (resource.group(), resource.kind.as_str()));
            match served.or(defined.map(|names| (text(&names["group"]), text(&names["kind"])))) {
                Some(kind) => drop(kinds.insert(kind)),
                None => reporter.warn(format_args!(
                    "--filter {name}: neither the cluster nor the snapshot has such a resource"
                )),
            }
        }
        let wanted = |entry: &&Entry| {
            filter.is_empty() || kinds.contains(&(&*entry.identity.group, &*entry.identity.kind))
        };
        self.entries.iter().filter(wanted).collect()
    }

    pub(super) fn object(&self, entry: &Entry) -> Result<Value, Error> {
        let mut bytes = vec![0; entry.length];
        (self.spool.read_exact_at(&mut bytes, entry.offset))
            .context("cannot read the unpacked snapshot")?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// The object's entry and its JSON; `None` for one that is never restored.
fn digest(document: Document) -> Result<Option<(Entry, Vec<u8>)>, Diagnostic> {
    let is_recorded_change = type_of(&document.value) == CHANGE;
    if is_recorded_change || scope::belongs_to_the_cluster(&document.value) {
        return Ok(None);
    }
    check(&document)?;
    let mut object = document.value;
    for field in ["resourceVersion", "selfLink"] {
        remove(&mut object, "/metadata", field);
    }
    let bytes = serde_json::to_vec(&object).unwrap_or_default();
    Ok(Some((Entry::new(&mut object, bytes.len()), bytes)))
}

/// The parts that a restore edits must have their proper shapes. The server checks the rest.
pub(crate) fn check(document: &Document) -> Result<(), Diagnostic> {
    let object = &document.value;
    if !object.is_object() {
        return Err(document.error("", "expected a Kubernetes object"));
    }
    let metadata = &object["metadata"];
    for (path, value) in [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &metadata["name"]),
    ] {
        if text(value).is_empty() {
            let problem = if value.is_null() || value.is_string() {
                "is missing"
            } else {
                "must be text; put it in quotes"
            };
            return Err(document.error(path, format!("`{path}` {problem}")));
        }
    }
    let wrong = |field: &str, shape: &str| {
        Err(document.error(
            format!("metadata.{field}"),
            format!("`{field}` must be {shape}"),
        ))
    };
    for (field, value) in metadata
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        match field.as_str() {
            "namespace" | "uid" if !value.is_string() => {
                return wrong(field, "text; put it in quotes");
            }
            "labels" | "annotations" if !value.is_object() => return wrong(field, "a mapping"),
            "ownerReferences" | "managedFields"
                if !value.is_array() || !items(value).iter().all(Value::is_object) =>
            {
                return wrong(field, "a list of mappings");
            }
            _ => {}
        }
    }
    Ok(())
}

impl Entry {
    /// The namespace, if the kind has one.
    pub(super) fn namespace(&self) -> &str {
        if self.identity.namespace.is_empty() {
            "default"
        } else {
            &self.identity.namespace
        }
    }

    /// Whether a cluster has stored it, as against a manifest that someone wrote.
    pub(super) fn was_admitted(&self) -> bool {
        !self.uid.is_empty()
    }

    fn new(object: &mut Value, length: usize) -> Self {
        let held = match type_of(object) {
            ("", kind) => Held::of(kind, object),
            _ => Held::default(),
        };
        remove(object, "", "status");
        let uid = text(&object["metadata"]["uid"]).to_owned();
        let mut references = uids::mentioned(object);
        references.retain(|reference| *reference != uid);
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let api_version = text(&object["apiVersion"]);
        let identity = Identity::new(
            group_of(api_version),
            text(&object["kind"]),
            text(&metadata["namespace"]),
            text(&metadata["name"]),
        );
        let account = spec["serviceAccountName"]
            .as_str()
            .filter(|name| !name.is_empty());
        let is_pod = identity.is("", "Pod");
        let token_of = object::annotation(object, "kubernetes.io/service-account.name")
            .filter(|_| is_token_secret(object));
        let defines = identity.is("apiextensions.k8s.io", "CustomResourceDefinition")
            && spec["names"].is_object();
        Self {
            service_account: is_pod
                .then(|| account.unwrap_or("default"))
                .or(token_of)
                .map(str::to_owned),
            pod: is_pod.then(|| {
                Box::new(PodNeeds {
                    node: text(&spec["nodeName"]).to_owned(),
                    priority_class: text(&spec["priorityClassName"]).to_owned(),
                    runtime_class: text(&spec["runtimeClassName"]).to_owned(),
                })
            }),
            is_deleting: object::is_deleting(object),
            held,
            defines: defines.then(|| {
                let mut names = spec["names"].clone();
                names["group"] = spec["group"].clone();
                Box::new(names)
            }),
            has_manual_selector: identity.is("batch", "Job") && spec["manualSelector"] == true,
            api_version: api_version.to_owned(),
            identity,
            uid,
            references,
            offset: 0,
            length,
        }
    }
}
