//! A cluster's objects, less whatever differs between two equally good runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use kwok_api::object::{self, items, meta, text};
use kwok_client::Resource;
use serde_json::{Value, json};

const UID_LENGTH: usize = 36;
const METADATA: [&str; 5] = [
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
    "deletionTimestamp",
];
/// These tell how a condition came about, and a fault changes that.
const HISTORY: [&str; 3] = ["message", "reason", "observedGeneration"];
/// What the scheduler and the allocators choose.
const ALLOTTED: [(&str, &str); 5] = [
    ("Pod", "spec.nodeName"),
    ("Service", "spec.clusterIP"),
    ("Service", "spec.clusterIPs[]"),
    ("Service", "spec.ports[].nodePort"),
    ("Service", "spec.healthCheckNodePort"),
];

/// Objects as the API gave them.
pub(super) type Look = BTreeMap<Resource, Arc<Vec<Value>>>;

/// Objects with one `generateName` have one identity, which ends in `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    pub(super) kind: String,
    group: String,
    key: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// The objects of one identity.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Group {
    pub(super) count: usize,
    pub(super) deleting: usize,
    /// Of those that are being deleted.
    pub(super) finalizers: BTreeSet<String>,
    /// The sorted values at each path, such as `spec.containers[].image`. So no order counts.
    pub(super) fields: BTreeMap<String, Vec<String>>,
}

pub(super) type Picture = BTreeMap<Identity, Group>;

/// What is left out of a picture.
#[derive(Debug, Default)]
pub(super) struct Mask {
    /// The user's kinds and paths. An empty path is the whole object, here and below.
    pub(super) given: Vec<(String, String)>,
    /// Paths that never stop changing. They go by kind, since it is not yet known which names are invented.
    pub(super) drifting: BTreeSet<(String, String)>,
    pub(super) learnt: BTreeMap<Identity, BTreeSet<String>>,
    /// The kinds that have names of the controller's own invention, each with its names that are not.
    pub(super) fixed_names: BTreeMap<String, BTreeSet<String>>,
}

impl Mask {
    pub(super) fn picture(&self, look: &Look) -> Picture {
        let (aliases, mut picture) = (Aliases::of(look, self), Picture::new());
        for (resource, object) in objects(look) {
            let identity = aliases.identity(resource, object, self);
            if self.hides(&identity, "") {
                continue;
            }
            let mut fields = Vec::new();
            flatten(&essence(resource, object), "", &aliases, &mut fields);
            fields.retain(|(path, _)| !self.hides(&identity, path));
            let group = picture.entry(identity).or_default();
            group.count += 1;
            if object::is_deleting(object) {
                group.deleting += 1;
                group.finalizers.extend(object::finalizers(object));
            }
            for (path, value) in fields {
                group.fields.entry(path).or_default().push(value);
            }
        }
        for values in picture
            .values_mut()
            .flat_map(|group| group.fields.values_mut())
        {
            values.sort();
        }
        picture
    }

    /// The UID of each object that has a fixed name.
    pub(super) fn uids(&self, look: &Look) -> BTreeMap<Identity, String> {
        let aliases = Aliases::of(look, self);
        let all = objects(look).map(|(resource, it)| {
            (
                aliases.identity(resource, it, self),
                object::uid(it).to_owned(),
            )
        });
        all.filter(|(identity, _)| !identity.key.contains('*') && !self.hides(identity, ""))
            .collect()
    }

    fn hides(&self, identity: &Identity, path: &str) -> bool {
        let covers = |start: &str| {
            let rest = path.strip_prefix(start);
            start.is_empty()
                || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        (identity.group.is_empty() && ALLOTTED.contains(&(identity.kind.as_str(), path)))
            || self
                .given
                .iter()
                .chain(&self.drifting)
                .any(|(kind, start)| kind.eq_ignore_ascii_case(&identity.kind) && covers(start))
            || self
                .learnt
                .get(identity)
                .is_some_and(|paths| paths.iter().any(|start| covers(start)))
    }

    fn is_invented(&self, resource: &Resource, name: &str) -> bool {
        self.fixed_names
            .get(&resource.kind)
            .is_some_and(|fixed| !fixed.contains(name))
    }
}

pub(super) fn objects(look: &Look) -> impl Iterator<Item = (&Resource, &Value)> {
    look.iter()
        .flat_map(|(resource, list)| list.iter().map(move |object| (resource, object)))
}

/// What stands for each generated name, UID and allotted address, wherever it is written.
#[derive(Default)]
struct Aliases<'a>(HashMap<&'a str, String>);

impl<'a> Aliases<'a> {
    fn of(look: &'a Look, mask: &Mask) -> Self {
        let mut aliases = Self::default();
        let mut all: Vec<_> = objects(look).collect();
        // An owner's name is often the start of its children's.
        all.sort_by_key(|(_, object)| object::name(object).len());
        for (resource, object) in &all {
            let (name, alias) = (object::name(object), aliases.name(resource, object, mask));
            if alias.ends_with('*') {
                aliases.0.insert(name, alias);
            }
        }
        let uids: Vec<_> = all
            .iter()
            .map(|(resource, it)| {
                (
                    object::uid(it),
                    format!("<uid of {}>", aliases.identity(resource, it, mask)),
                )
            })
            .collect();
        aliases.0.extend(uids);
        for (_, object) in all {
            let addresses = [&object["status"]["podIP"], &object["spec"]["clusterIP"]].map(text);
            let addresses = addresses
                .into_iter()
                .filter(|it| it.parse::<std::net::IpAddr>().is_ok());
            aliases
                .0
                .extend(addresses.map(|address| (address, "<address>".to_owned())));
        }
        aliases
    }

    fn name(&self, resource: &Resource, object: &Value, mask: &Mask) -> String {
        let (name, start) = (object::name(object), meta(object, "generateName"));
        if is_generated(object) {
            format!("{}*", self.replace(start))
        } else if mask.is_invented(resource, name) {
            "*".to_owned()
        } else {
            self.replace(name)
        }
    }

    fn identity(&self, resource: &Resource, object: &Value, mask: &Mask) -> Identity {
        Identity {
            kind: resource.kind.clone(),
            group: resource.group().to_owned(),
            key: object::join_key(
                &self.replace(object::namespace(object)),
                &self.name(resource, object, mask),
            ),
        }
    }

    /// At the start of each word, replaces the longest run of whole words that has an alias.
    fn replace(&self, mut rest: &str) -> String {
        let mut out = String::with_capacity(rest.len());
        let is_apart = |c: char| !c.is_ascii_alphanumeric();
        while !rest.is_empty() {
            let run = rest
                .find(|c| is_apart(c) && c != '-' && c != '.')
                .unwrap_or(rest.len());
            // No name is longer.
            let run = &rest[..run.min(253)];
            let mut ends =
                std::iter::once(run.len()).chain(run.rmatch_indices(is_apart).map(|(end, _)| end));
            let found = ends.find_map(|end| match self.0.get(&run[..end]) {
                Some(alias) if end > 0 => Some((end, alias.as_str())),
                _ => is_uid(&run[..end]).then_some((end, "<uid>")),
            });
            let (length, word) = found.unwrap_or_else(|| {
                let length = rest.find(is_apart).unwrap_or(rest.len());
                (length, &rest[..length])
            });
            out.push_str(word);
            let mut after = rest[length..].chars();
            out.extend(after.next());
            rest = after.as_str();
        }
        out
    }
}

/// A StatefulSet's pods have a `generateName` too, but their names are chosen.
pub(super) fn is_generated(object: &Value) -> bool {
    let (name, start) = (object::name(object), meta(object, "generateName"));
    !start.is_empty() && name.len() == start.len().min(58) + 5
}

fn is_uid(text: &str) -> bool {
    let fits = |(index, byte): (usize, u8)| match index {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == UID_LENGTH && text.bytes().enumerate().all(fits)
}

fn is_time(text: &str) -> bool {
    let pattern = b"0000-00-00T00:00:00";
    let fits =
        |(byte, &wanted): (u8, &u8)| byte == wanted || (wanted == b'0' && byte.is_ascii_digit());
    (20..=35).contains(&text.len()) && text.bytes().zip(pattern).all(fits)
}

fn essence(resource: &Resource, object: &Value) -> Value {
    let mut essence = object.clone();
    essence["metadata"] = METADATA
        .iter()
        .map(|&field| (field, object["metadata"][field].clone()))
        .collect();
    if *resource == Resource::pods() {
        essence["status"] =
            json!({"phase": object::phase(object), "ready": object::is_ready(object)});
    } else if let Some(observed) = essence.pointer_mut("/status/observedGeneration") {
        *observed = if *observed == object["metadata"]["generation"] {
            "current"
        } else {
            "behind"
        }
        .into();
    }
    essence
}

/// Zero, false and empty are as good as absent.
fn flatten(value: &Value, path: &str, aliases: &Aliases, fields: &mut Vec<(String, String)>) {
    match value {
        Value::Object(map) => {
            let is_condition = path.ends_with(']') && !path.ends_with("[]");
            for (key, value) in map {
                let is_history = HISTORY.contains(&key.as_str()) || key.ends_with("Time");
                if !(is_condition && (is_history || key == "type")) {
                    let dot = if path.is_empty() { "" } else { "." };
                    flatten(
                        value,
                        &format!("{path}{dot}{}", aliases.replace(key)),
                        aliases,
                        fields,
                    );
                }
            }
        }
        Value::Array(_) => {
            for item in items(value) {
                let name = if path.ends_with("conditions") {
                    text(&item["type"])
                } else {
                    ""
                };
                flatten(item, &format!("{path}[{name}]"), aliases, fields);
            }
        }
        Value::String(text) if is_time(text) => fields.push((path.to_owned(), "<time>".to_owned())),
        Value::String(text) if !text.is_empty() => {
            fields.push((path.to_owned(), aliases.replace(text)))
        }
        Value::Bool(true) | Value::Number(_) if *value != 0 => {
            fields.push((path.to_owned(), value.to_string()))
        }
        _ => {}
    }
}
