//! Sorts objects into waves. Each needs only what earlier waves have made.

use std::collections::{BTreeMap, HashMap};

use kwok_api::object::text;

use crate::snapshot::archive::{Entry, Identity};

/// Room between the tiers for chains of owners. A longer chain only runs into the next tier.
const TIER: usize = 1 << 20;

/// Positions in `entries`, wave by wave. A cycle is broken at any one reference.
pub(super) fn waves(entries: &[&Entry], index: &Index<'_>) -> Vec<Vec<usize>> {
    let needs: Vec<Vec<usize>> = entries.iter().map(|entry| index.needs(entry)).collect();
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
        // Each of these may refuse those before it.
        ("", "LimitRange") | ("apiregistration.k8s.io", _) => 3,
        ("", "ResourceQuota") => 4,
        ("admissionregistration.k8s.io", kind) if kind.ends_with("WebhookConfiguration") => 5,
        ("admissionregistration.k8s.io", _) => 6,
        _ => 1,
    }
}

/// Finds the positions of the objects that others name.
#[derive(Default)]
pub(super) struct Index<'a> {
    by_uid: HashMap<&'a str, usize>,
    /// In a file that was edited or joined, later objects with a UID of an earlier one, by their namespace.
    copies: HashMap<(&'a str, &'a str), usize>,
    namespaces: HashMap<&'a str, usize>,
    nodes: HashMap<&'a str, usize>,
    definitions: HashMap<(&'a str, &'a str), usize>,
    accounts: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> Index<'a> {
    pub(super) fn new(entries: &[&'a Entry]) -> Self {
        let mut index = Self::default();
        for (at, &entry) in entries.iter().enumerate() {
            let (identity, name) = (&entry.identity, entry.identity.name.as_str());
            if entry.was_admitted() {
                let first = *index.by_uid.entry(&entry.uid).or_insert(at);
                if entries[first].namespace() != entry.namespace() {
                    index
                        .copies
                        .entry((&entry.uid, entry.namespace()))
                        .or_insert(at);
                }
            }
            if let Some(names) = &entry.defines {
                index
                    .definitions
                    .insert((text(&names["group"]), text(&names["kind"])), at);
            } else if identity.is("", "Namespace") {
                index.namespaces.insert(name, at);
            } else if identity.is("", "Node") {
                index.nodes.insert(name, at);
            } else if identity.is("", "ServiceAccount") {
                index.accounts.insert((entry.namespace(), name), at);
            }
        }
        index
    }

    /// The object that `uid` means when `user` names it.
    pub(super) fn by_uid(&self, uid: &str, user: &Entry) -> Option<usize> {
        let copy = self.copies.get(&(uid, user.namespace())).copied();
        copy.or_else(|| self.first_with_uid(uid))
    }

    pub(super) fn first_with_uid(&self, uid: &str) -> Option<usize> {
        self.by_uid.get(uid).copied()
    }

    pub(super) fn namespace(&self, name: &str) -> Option<usize> {
        self.namespaces.get(name).copied()
    }

    pub(super) fn node(&self, name: &str) -> Option<usize> {
        self.nodes.get(name).copied()
    }

    pub(super) fn definition(&self, of: &Entry) -> Option<usize> {
        self.definitions
            .get(&(&*of.identity.group, &*of.identity.kind))
            .copied()
    }

    pub(super) fn account(&self, of: &Entry) -> Option<usize> {
        self.accounts
            .get(&(of.namespace(), of.service_account.as_deref()?))
            .copied()
    }

    fn needs(&self, entry: &Entry) -> Vec<usize> {
        (entry.references.iter())
            .filter_map(|uid| self.by_uid(uid, entry))
            .chain(self.namespace(&entry.identity.namespace))
            .chain(self.definition(entry))
            .chain(self.account(entry))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::snapshot::archive::Archive;

    /// Objects are given as kind, name and the name of an owner.
    fn order(objects: &[(&str, &str, &str)]) -> Vec<Vec<String>> {
        let object = |(kind, name, owner): &(&str, &str, &str)| {
            let metadata = json!({"name": name, "uid": name, "ownerReferences": [{"uid": owner}]});
            json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}).to_string()
        };
        let file: String = objects.iter().map(object).collect();
        let archive = Archive::read(file.as_bytes(), "f", Default::default()).unwrap();
        let entries: Vec<&Entry> = archive.entries.iter().collect();
        let names = |wave: Vec<usize>| {
            wave.iter()
                .map(|&at| entries[at].identity.name.clone())
                .collect()
        };
        waves(&entries, &Index::new(&entries))
            .into_iter()
            .map(names)
            .collect()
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
