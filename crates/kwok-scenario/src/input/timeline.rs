//! What happens to the cluster, and when.

use std::collections::BTreeSet;
use std::time::Duration;

use kwok::{Failure, FailureKind, Result};
use kwok_api::object;
use serde_json::{Value, json};

use super::file::File;
use super::pools::{POOL_LABEL, Pool, ZONE_LABEL};
use super::spec::{self, TimelineEntry};

pub(crate) struct Entry {
    pub(crate) at: f64,
    pub(crate) action: Action,
    /// Its position in the file's list.
    pub(crate) index: usize,
    /// Its file and line.
    pub(crate) place: String,
}

pub(crate) enum Action {
    Apply(Vec<Value>),
    /// An object that holds only its name, and the merge patch.
    Patch(Value, Value),
    Delete(Value),
    Resize(String, usize),
    Fail(Failure),
    /// Ends the failure of the entry with the same index.
    EndFailure,
    /// Whatever is selected, or everything.
    Heal(Option<Failure>),
}

/// Each variant's name and pools.
type Variants<'a> = [(&'a str, &'a [Pool])];

pub(super) fn read(
    file: &File,
    written: &[TimelineEntry],
    variants: &Variants<'_>,
    duration: Option<f64>,
) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (index, entry) in written.iter().enumerate() {
        let field = &format!("spec.timeline[{index}]");
        if duration.is_some_and(|end| entry.at.0 >= end) {
            let message = "the run has ended by this time";
            return Err(file.mistake(field, message, "raise spec.duration, or remove the entry"));
        }
        let mut push = |at, action| {
            let place = file.place(field);
            entries.push(Entry {
                at,
                action,
                index,
                place,
            });
        };
        push(entry.at.0, action(file, field, entry)?);
        if let Some(length) = entry.r#for {
            push(entry.at.0 + length.0, Action::EndFailure);
        }
        check_nodes(file, field, entry, written, variants)?;
    }
    entries.sort_by(|a, b| a.at.total_cmp(&b.at));
    Ok(entries)
}

fn action(file: &File, field: &str, entry: &TimelineEntry) -> Result<Action> {
    let named = |api_version: &str, kind: &str, name: &str, namespace: &Option<String>| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}});
    let mut actions = Vec::new();
    if let Some(manifests) = &entry.apply {
        actions.push(Action::Apply(
            file.manifests(&format!("{field}.apply"), manifests)?,
        ));
    }
    if let Some(it) = &entry.patch {
        let object = named(&it.api_version, &it.kind, &it.name, &it.namespace);
        actions.push(Action::Patch(object, it.merge.clone().into()));
    }
    if let Some(it) = &entry.delete {
        actions.push(Action::Delete(named(
            &it.api_version,
            &it.kind,
            &it.name,
            &it.namespace,
        )));
    }
    if let Some(resize) = &entry.resize {
        actions.push(Action::Resize(resize.pool.clone(), resize.replicas));
    }
    if let Some(spec) = &entry.fail {
        // We end it ourselves, on time. Told no length, a reboot would end after its usual one.
        let lasting = entry
            .r#for
            .map(|length| Duration::from_secs_f64(length.0 + 3600.0));
        let checked = failure(spec).and_then(|failure| {
            let failure = lasting.into_iter().fold(failure, Failure::lasting);
            failure.check().map(|()| failure)
        });
        actions.push(Action::Fail(
            checked.map_err(|error| file.locate(&format!("{field}.fail"), &error))?,
        ));
    } else if entry.r#for.is_some() {
        let hint = "undo it with an entry of its own";
        return Err(file.mistake(&format!("{field}.for"), "`for` goes with `fail`", hint));
    }
    if let Some(spec) = &entry.heal {
        let field = &format!("{field}.heal");
        if spec.kind.is_some()
            || spec.share.is_some()
            || spec.count.is_some()
            || spec.notice.is_some()
        {
            let message = "`heal` takes no kind, share, count or notice";
            return Err(file.mistake(field, message, "select by name, pool, zone or labels"));
        }
        let selected = failure(spec).and_then(|it| it.check().map(|()| it));
        let selected = selected.map_err(|error| file.locate(field, &error))?;
        let selectors = [
            &spec.name,
            &spec.pool,
            &spec.zone,
            &spec.labels,
            &spec.namespace,
        ];
        let is_narrow =
            spec.pods || !spec.names.is_empty() || selectors.iter().any(|it| it.is_some());
        actions.push(Action::Heal(is_narrow.then_some(selected)));
    }
    match <[_; 1]>::try_from(actions) {
        Ok([only]) => Ok(only),
        Err(_) => {
            let message = "an entry has one of apply, patch, delete, resize, fail and heal";
            Err(file.mistake(field, message, "give each action an entry of its own"))
        }
    }
}

fn is_of_pods(spec: &spec::Failure) -> bool {
    let kind = spec
        .kind
        .as_ref()
        .and_then(|kind| kind.parse::<FailureKind>().ok());
    spec.pods || kind.is_some_and(|kind| Failure::nodes().kind(kind).check().is_err())
}

fn failure(spec: &spec::Failure) -> Result<Failure> {
    let mut failure = if is_of_pods(spec) {
        Failure::pods()
    } else {
        Failure::nodes()
    };
    if let Some(kind) = &spec.kind {
        failure = failure.kind(kind.parse()?);
    }
    if let Some(share) = &spec.share {
        failure = failure.share(Failure::parse_share(share)?);
    }
    if spec.all_namespaces {
        failure = failure.all_namespaces();
    }
    failure = spec
        .name
        .iter()
        .chain(&spec.names)
        .fold(failure, Failure::name);
    failure = spec.pool.iter().fold(failure, Failure::pool);
    failure = spec.zone.iter().fold(failure, Failure::zone);
    failure = spec.labels.iter().fold(failure, Failure::labels);
    failure = spec.namespace.iter().fold(failure, Failure::namespace);
    failure = spec.count.into_iter().fold(failure, Failure::count);
    let notice = spec.notice.map(|notice| Duration::from_secs_f64(notice.0));
    Ok(notice.into_iter().fold(failure, Failure::notice))
}

/// Every variant must have the pools, zones and nodes that `entry` names.
fn check_nodes(
    file: &File,
    field: &str,
    entry: &TimelineEntry,
    all: &[TimelineEntry],
    variants: &Variants<'_>,
) -> Result<()> {
    for (variant, pools) in variants {
        let lacks = |what: &str, name: &str, known: BTreeSet<&str>| {
            let message = format!("the variant {variant} has no {what} `{name}`");
            let known: Vec<_> = known.into_iter().take(8).collect();
            let hint = match known[..] {
                [] => format!("no pool gives it a {what}"),
                _ => format!("it has such as {}", known.join(", ")),
            };
            Err(file.mistake(field, message, &hint))
        };
        if let Some(resize) = &entry.resize {
            let Some(pool) = pools.iter().find(|pool| pool.name() == resize.pool) else {
                return lacks("pool", &resize.pool, pools.iter().map(Pool::name).collect());
            };
            if resize.replicas > pool.most_replicas() {
                let message = format!("the pool can have at most {} nodes", pool.most_replicas());
                return Err(file.mistake(field, message, "lower it"));
            }
        }
        let Some(spec) = entry.fail.as_ref().or(entry.heal.as_ref()) else {
            continue;
        };
        let largest = |pool: &Pool| {
            let resizes = all.iter().filter_map(|entry| entry.resize.as_ref());
            let own = resizes.filter(|resize| resize.pool == pool.name());
            own.map(|resize| resize.replicas)
                .fold(pool.replicas(), usize::max)
                .min(pool.most_replicas())
        };
        let nodes = pools
            .iter()
            .flat_map(|pool| (0..largest(pool)).map(|index| pool.node(index)));
        let identity = |node: Value| {
            let label = |key| object::label(&node, key).unwrap_or_default().to_owned();
            [
                label(POOL_LABEL),
                label(ZONE_LABEL),
                object::name(&node).to_owned(),
            ]
        };
        let nodes: Vec<_> = nodes.map(identity).collect();
        let names = spec
            .name
            .iter()
            .chain(&spec.names)
            .filter(|_| !is_of_pods(spec));
        let wanted = (spec.pool.iter().map(|it| (0, "pool", it)))
            .chain(spec.zone.iter().map(|it| (1, "zone", it)))
            .chain(names.map(|it| (2, "node", it)));
        for (at, what, name) in wanted {
            if !nodes.iter().any(|node| node[at] == *name) {
                let known = nodes.iter().map(|node| &*node[at]);
                return lacks(what, name, known.filter(|it| !it.is_empty()).collect());
            }
        }
    }
    Ok(())
}
