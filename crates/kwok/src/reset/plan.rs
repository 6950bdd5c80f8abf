//! The writes that take a cluster from what it holds to a mark.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use kwok_client::etcd::{Entry, Expected};

use super::rules;
use super::state::{Live, Objects};
use super::stored::{self, Metadata, Uids};

/// Owners may form a circle.
const DEEPEST: usize = 8;

/// In the order of writing. A controller that hears of its own object first does not make up for
/// the dependents that go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wave {
    Unowned,
    Owned,
    Pods,
    LastRemovals,
    /// With this many generations of new owners above.
    Creations(usize),
}

impl Wave {
    /// For an object that exists.
    fn of(key: &str, entry: &Entry) -> Self {
        if rules::is_pod(key) {
            return Self::Pods;
        }
        match Metadata::of(&entry.value).is_some_and(|it| !it.owners.is_empty()) {
            true => Self::Owned,
            false => Self::Unowned,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Removed,
    Reverted,
    Recreated,
}

pub(super) struct Write {
    pub key: String,
    /// `None` deletes the key.
    pub put: Option<(Bytes, Expected)>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// Each is finished before the next begins.
    pub waves: BTreeMap<Wave, Vec<Write>>,
    pub changes: BTreeMap<String, Change>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    First,
    /// What has appeared since the first is the controllers' answer to it.
    Later,
}

/// A mark, with what every round needs to know about it.
pub(super) struct Target<'a> {
    objects: &'a Objects,
    metadata: HashMap<&'a str, Metadata>,
    by_uid: HashMap<Vec<u8>, &'a str>,
    /// Keys do not change, so neither can a UID that is some object's name.
    names: HashSet<&'a [u8]>,
}

impl<'a> Target<'a> {
    pub(super) fn new(objects: &'a Objects) -> Self {
        let read = |(key, value): (&'a String, &Bytes)| Some((key.as_str(), Metadata::of(value)?));
        let metadata: HashMap<_, _> = objects.iter().filter_map(read).collect();
        let names = objects.keys().filter_map(|key| key.rsplit('/').next());
        Self {
            objects,
            by_uid: (metadata.iter().map(|(key, it)| (it.uid.clone(), *key))).collect(),
            metadata,
            names: names.map(str::as_bytes).collect(),
        }
    }

    pub(super) fn plan(&self, live: &Live, round: Round) -> Plan {
        let mut plan = Plan::default();
        for (key, entry) in live {
            if !self.objects.contains_key(key) && !self.tolerates(key, entry, round) {
                plan.remove(key, entry);
                plan.changes.insert(key.clone(), Change::Removed);
            }
        }
        let marked = || self.objects.iter().filter(|it| rules::comes_back(it.0));
        let mut uids = self.present_uids(live);
        let (mut anew, mut differing) = (HashSet::new(), HashSet::new());
        for (key, value) in marked() {
            let wanted = stored::with_uids(value, &uids);
            match live.get(key) {
                Some(entry) if rules::are_alike(key, &wanted, &entry.value) => false,
                Some(entry) if self.can_revert(key, &wanted, entry, round) => differing.insert(key),
                _ => anew.insert(key.as_str()),
            };
        }
        self.add_dependents(&mut anew);
        // The garbage collector remembers which UIDs are gone, so none of them may return.
        let renewed = anew.iter().filter_map(|key| self.replaceable_uid(key));
        let renewed: Uids = renewed
            .map(|it| (it.to_vec(), stored::successor(it)))
            .collect();
        uids.extend(renewed.clone());

        for (key, value) in marked() {
            let names_renewed = stored::with_uids(value, &renewed) != *value;
            let is_new = anew.contains(key.as_str());
            if !is_new && !differing.contains(key) && (!names_renewed || rules::is_lease(key)) {
                continue;
            }
            let (change, expected) = match live.get(key) {
                // It may be bound meanwhile.
                Some(entry) if !is_new && rules::is_pod(key) => {
                    (Change::Reverted, Expected::ChangedAt(entry.mod_revision))
                }
                Some(entry) if !is_new => {
                    (Change::Reverted, Expected::CreatedAt(entry.create_revision))
                }
                present => {
                    if let Some(entry) = present {
                        plan.remove(key, entry);
                    }
                    (Change::Recreated, Expected::Absent)
                }
            };
            let wave = match live.get(key) {
                Some(entry) if !is_new && !names_renewed => Wave::of(key, entry),
                _ => Wave::Creations(self.depth(key, &anew)),
            };
            let put = Some((stored::with_uids(value, &uids), expected));
            let key = key.clone();
            plan.changes.insert(key.clone(), change);
            plan.waves.entry(wave).or_default().push(Write { key, put });
        }
        plan.changes.retain(|key, _| rules::is_counted(key));
        plan
    }

    /// Whether an object that the mark lacks may stay.
    fn tolerates(&self, key: &str, entry: &Entry, round: Round) -> bool {
        match rules::made_for(key, entry) {
            Some(other) => self.objects.contains_key(&other),
            // Its holder is alive, and has taken it again.
            None => round == Round::Later && rules::is_lease(key),
        }
    }

    fn replaceable_uid(&self, key: &str) -> Option<&[u8]> {
        let uid = &self.metadata.get(key)?.uid[..];
        (stored::is_replaceable(uid) && !self.names.contains(uid)).then_some(uid)
    }

    fn present_uids(&self, live: &Live) -> Uids {
        let changed = |(key, value): (&String, &Bytes)| {
            let entry = live.get(key).filter(|entry| entry.value != *value)?;
            let (old, new) = (self.replaceable_uid(key)?, Metadata::of(&entry.value)?.uid);
            (old != new && stored::is_replaceable(&new)).then(|| (old.to_vec(), new))
        };
        self.objects.iter().filter_map(changed).collect()
    }

    /// Whether it is still the marked object, so that watchers may see it change back.
    fn can_revert(&self, key: &str, wanted: &[u8], entry: &Entry, round: Round) -> bool {
        let (Some(marked), Some(wanted_as), Some(live)) = (
            self.metadata.get(key),
            Metadata::of(wanted),
            Metadata::of(&entry.value),
        ) else {
            return false;
        };
        // To replace what a controller has just made would only have it made again.
        (round == Round::Later || stored::share_lineage(&marked.uid, &live.uid))
            && wanted_as.uid == live.uid
            && (marked.is_deleting || !live.is_deleting)
            && rules::can_go_back(key, wanted, &entry.value)
    }

    fn owners(&self, key: &str) -> impl Iterator<Item = &'a str> {
        let uids = self.metadata.get(key).into_iter().flat_map(|it| &it.owners);
        uids.filter_map(|uid| self.by_uid.get(uid).copied())
    }

    /// The garbage collector is after them anyway.
    fn add_dependents(&self, anew: &mut HashSet<&'a str>) {
        loop {
            let keys = self.metadata.keys().copied();
            let more: Vec<_> = keys
                .filter(|key| !anew.contains(key) && self.owners(key).any(|it| anew.contains(it)))
                .collect();
            if more.is_empty() {
                return;
            }
            anew.extend(more);
        }
    }

    /// An object comes after its owners, or it would be collected; and a pod after its node.
    fn depth(&self, key: &'a str, anew: &HashSet<&'a str>) -> usize {
        let above = |keys: &HashSet<&'a str>| {
            let owners = keys.iter().flat_map(|key| self.owners(key));
            let owners: HashSet<_> = owners.filter(|it| anew.contains(it)).collect();
            (!owners.is_empty()).then_some(owners)
        };
        let generations = std::iter::successors(above(&HashSet::from([key])), above);
        (generations.take(DEEPEST).count()).max(rules::is_pod(key).into())
    }
}

impl Plan {
    fn remove(&mut self, key: &str, entry: &Entry) {
        let wave = match rules::goes_last(key) {
            true => Wave::LastRemovals,
            false => Wave::of(key, entry),
        };
        self.waves.entry(wave).or_default().push(Write {
            key: key.to_owned(),
            put: None,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const OWNER: &str = "aaaaaaaa-0000-4000-8000-000000000001";
    const CHILD: &str = "bbbbbbbb-0000-4000-8000-000000000002";

    fn objects(pairs: &[(&str, Value)]) -> Objects {
        let pair = |(key, value): &(&str, Value)| ((*key).to_owned(), value.to_string().into());
        pairs.iter().map(pair).collect()
    }

    fn live(objects: Objects) -> Live {
        let entry = |value| Entry {
            value,
            ..Entry::default()
        };
        objects.into_iter().map(|it| (it.0, entry(it.1))).collect()
    }

    /// Each object that the plan writes, in order.
    fn written(plan: Plan) -> Vec<(String, Value)> {
        let parse = |it: Write| Some((it.key, serde_json::from_slice(&it.put?.0).unwrap()));
        let writes = plan.waves.into_values().flatten();
        writes.filter_map(parse).collect()
    }

    #[test]
    fn references_follow_a_new_uid_and_the_next_reset_knows_the_object() {
        let child = json!({"metadata": {"uid": CHILD, "ownerReferences": [{"uid": OWNER}]}, "volume": format!("pvc-{OWNER}")});
        let owner = json!({"metadata": {"uid": OWNER}});
        let marked = objects(&[("a/child", child.clone()), ("b/owner", owner)]);
        let target = Target::new(&marked);

        let made = written(target.plan(&live(objects(&[("a/child", child)])), Round::First));
        let [(first, owner), (_, child)] = &made[..] else {
            panic!("{made:?}")
        };
        assert_eq!(first, "b/owner");
        assert_ne!(owner["metadata"]["uid"], OWNER);
        let reference = &child["metadata"]["ownerReferences"][0];
        assert_eq!(reference["uid"], owner["metadata"]["uid"]);
        assert_eq!(child["volume"], format!("pvc-{OWNER}"));

        let changes = |owner: Value| {
            let now = live(objects(&[("a/child", child.clone()), ("b/owner", owner)]));
            Vec::from_iter(target.plan(&now, Round::First).changes.into_values())
        };
        assert_eq!(changes(owner.clone()), []);
        let edited = json!({"metadata": owner["metadata"], "spec": 1});
        assert_eq!(changes(edited), [Change::Reverted]);
        let namesake = json!({"metadata": {"uid": CHILD.replace('b', "c")}, "spec": 1});
        assert_eq!(changes(namesake), [Change::Recreated; 2]);
    }

    #[test]
    fn the_apiservers_own_service_stays_though_the_mark_is_older() {
        let marked = objects(&[("namespaces/default", json!({"metadata": {"uid": OWNER}}))]);
        let mut now = marked.clone();
        for (key, value) in [
            ("services/specs/default/kubernetes", ""),
            ("services/specs/default/kubernetes-2", ""),
            ("ipaddresses/10.96.0.1", "\x1a\x07default\x22\x0akubernetes"),
            (
                "ipaddresses/10.96.0.2",
                "\x1a\x07default\x22\x0ckubernetes-2",
            ),
        ] {
            now.insert(key.to_owned(), value.into());
        }
        let plan = Target::new(&marked).plan(&live(now), Round::First);
        let removed = [
            "ipaddresses/10.96.0.2",
            "services/specs/default/kubernetes-2",
        ];
        assert_eq!(Vec::from_iter(plan.changes.keys()), removed);
    }

    #[test]
    fn a_uid_that_is_a_name_stays_and_a_circle_of_owners_ends() {
        let owned = |uid, by| json!({"metadata": {"uid": uid, "ownerReferences": [{"uid": by}]}});
        let named = format!("b/{OWNER}");
        let marked = objects(&[("a/x", owned(OWNER, CHILD)), (&named, owned(CHILD, OWNER))]);
        let made = written(Target::new(&marked).plan(&Live::new(), Round::First));
        assert_eq!(made[0].1["metadata"]["uid"], OWNER);
        assert_ne!(made[1].1["metadata"]["uid"], CHILD);
    }
}
