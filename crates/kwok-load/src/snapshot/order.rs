//! Sorts objects into waves. Each needs only what earlier waves have made.

use std::collections::{BTreeMap, HashMap};

use super::archive::{Entry, Identity};
use super::scope;
use crate::text;

/// Room between the tiers for chains of owners. A longer chain only runs into the next tier.
const TIER: usize = 1 << 20;

/// Positions in `entries`, wave by wave. A cycle is broken at any one reference.
pub(super) fn waves(entries: &[&Entry]) -> Vec<Vec<usize>> {
    let needs = dependencies(entries);
    let mut levels: Vec<Option<usize>> = vec![None; entries.len()];
    let mut entered = vec![false; entries.len()];
    // Owner chains can be longer than the call stack is deep.
    let mut stack: Vec<usize> = (0..entries.len()).collect();
    while let Some(&at) = stack.last() {
        if !std::mem::replace(&mut entered[at], true) {
            stack.extend(needs[at].iter().filter(|&&need| !entered[need]));
            continue;
        }
        stack.pop();
        let after = needs[at]
            .iter()
            .filter_map(|&need| Some(levels[need]? + 1))
            .max();
        levels[at].get_or_insert(after.unwrap_or(0).max(tier(&entries[at].identity) * TIER));
    }
    let mut waves: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (at, level) in levels.into_iter().enumerate() {
        waves.entry(level).or_default().push(at);
    }
    waves.into_values().collect()
}

fn tier(identity: &Identity) -> usize {
    match (identity.group.as_str(), identity.kind.as_str()) {
        ("", "Namespace") | ("apiextensions.k8s.io", _) => 0,
        ("", "Pod") => 2,
        // A default class would be given to every pod and claim that has none.
        ("storage.k8s.io", "StorageClass") => 3,
        (group, kind) if scope::is_policy(group, kind) => 3,
        _ => 1,
    }
}

fn dependencies(entries: &[&Entry]) -> Vec<Vec<usize>> {
    let (mut by_uid, mut namespaces, mut definitions, mut accounts) = (
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
    );
    for (at, entry) in entries.iter().enumerate() {
        let Identity {
            namespace, name, ..
        } = &entry.identity;
        if !entry.uid.is_empty() {
            by_uid.insert(entry.uid.as_str(), at);
        }
        if let Some(names) = &entry.defines {
            definitions.insert((text(&names["group"]), text(&names["kind"])), at);
        } else if entry.identity.is("", "Namespace") {
            namespaces.insert(name.as_str(), at);
        } else if entry.identity.is("", "ServiceAccount") {
            accounts.insert((namespace.as_str(), name.as_str()), at);
        }
    }
    let needs = |entry: &&Entry| {
        let Identity {
            group,
            kind,
            namespace,
            ..
        } = &entry.identity;
        let account = entry.service_account.as_deref();
        (entry.references.iter())
            .filter_map(|uid| by_uid.get(uid.as_str()))
            .chain(namespaces.get(namespace.as_str()))
            .chain(definitions.get(&(group.as_str(), kind.as_str())))
            .chain(account.and_then(|name| accounts.get(&(namespace.as_str(), name))))
            .copied()
            .collect()
    };
    entries.iter().map(needs).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::snapshot::Archive;

    /// Objects are given as kind, name and the name of an owner.
    fn order(objects: &[(&str, &str, &str)]) -> Vec<Vec<String>> {
        let object = |(kind, name, owner): &(&str, &str, &str)| {
            let metadata = json!({"name": name, "uid": name, "ownerReferences": [{"uid": owner}]});
            json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}).to_string()
        };
        let file: String = objects.iter().map(object).collect();
        let archive = Archive::read(file.as_bytes(), "f").unwrap();
        let entries: Vec<&Entry> = archive.entries.iter().collect();
        let names = |wave: Vec<usize>| {
            wave.iter()
                .map(|&at| entries[at].identity.name.clone())
                .collect()
        };
        waves(&entries).into_iter().map(names).collect()
    }

    #[test]
    fn owners_come_first_and_policies_last() {
        let waves = order(&[
            ("ResourceQuota", "quota", ""),
            ("ConfigMap", "of-pod", "pod"),
            ("Pod", "pod", "set"),
            ("Set", "set", "top"),
            ("Top", "top", ""),
            ("Namespace", "space", ""),
        ]);
        assert_eq!(
            waves,
            [["space"], ["top"], ["set"], ["pod"], ["of-pod"], ["quota"]]
        );
    }

    #[test]
    fn a_long_cycle_is_broken_once() {
        let names: Vec<String> = (0..5_000).map(|n| n.to_string()).collect();
        let ring: Vec<_> = (0..5_000)
            .map(|n| ("Link", &*names[n], &*names[(n + 1) % 5_000]))
            .collect();
        assert_eq!(order(&ring).len(), 5_000);
    }
}
