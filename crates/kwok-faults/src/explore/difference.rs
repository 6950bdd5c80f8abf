//! How one run's end differs from another's, and learning which differences are chance.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kwok_api::object;
use serde::Serialize;

use super::picture::{Group, Identity, Look, Mask, Picture, is_generated, objects};

/// What sort of harm a fault did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Symptom {
    /// The controller or the cluster never came to rest.
    NoRest,
    /// An object that is being deleted stays.
    StuckFinalizer,
    /// There are more of an object than there should be.
    Duplicate,
    /// There is an object that should not be.
    Leak,
    /// An object that should be is not.
    Missing,
    /// A stale view made the controller delete an object, which was then made again.
    Replaced,
    /// A field has another value.
    Changed,
}

/// One way in which a run ended elsewhere than an undisturbed one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its sort.
    pub symptom: Symptom,
    /// Such as `Pod default/web-*`, where `*` stands for a generated part. Empty for [`Symptom::NoRest`].
    pub object: String,
    /// The path, for [`Symptom::Changed`].
    pub field: String,
    /// For people.
    pub detail: String,
}

impl Difference {
    pub(super) fn new(symptom: Symptom, object: impl ToString, detail: impl Into<String>) -> Self {
        Self {
            symptom,
            object: object.to_string(),
            field: String::new(),
            detail: detail.into(),
        }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.symptom, &self.object, &self.field) == (other.symptom, &other.object, &other.field)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let symptom = match self.symptom {
            Symptom::NoRest => "no rest",
            Symptom::StuckFinalizer => "stuck finalizer",
            Symptom::Duplicate => "duplicate",
            Symptom::Leak => "leak",
            Symptom::Missing => "missing",
            Symptom::Replaced => "replaced",
            Symptom::Changed => "changed",
        };
        let parts = [symptom, &self.object, &self.field, &self.detail];
        f.write_str(
            &parts
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(": "),
        )
    }
}

static NOBODY: Group = Group {
    count: 0,
    deleting: 0,
    finalizers: BTreeSet::new(),
    fields: BTreeMap::new(),
};

fn pairs<'a>(
    one: &'a Picture,
    other: &'a Picture,
) -> impl Iterator<Item = (&'a Identity, &'a Group, &'a Group)> {
    let identities: BTreeSet<_> = one.keys().chain(other.keys()).collect();
    identities.into_iter().map(|it| {
        (
            it,
            one.get(it).unwrap_or(&NOBODY),
            other.get(it).unwrap_or(&NOBODY),
        )
    })
}

fn unequal_paths<'a>(one: &'a Group, other: &'a Group) -> BTreeSet<&'a String> {
    let paths = one.fields.keys().chain(other.fields.keys());
    paths
        .filter(|&path| one.fields.get(path) != other.fields.get(path))
        .collect()
}

/// The gravest first.
pub(super) fn between(expected: &Picture, actual: &Picture) -> Vec<Difference> {
    let mut differences = Vec::new();
    for (identity, expected, actual) in pairs(expected, actual) {
        let counts = || format!("{}, and not {}", actual.count, expected.count);
        let (symptom, detail) = match (expected.count, actual.count) {
            _ if actual.deleting > expected.deleting => {
                let finalizers: Vec<&str> = actual.finalizers.iter().map(String::as_str).collect();
                (Symptom::StuckFinalizer, finalizers.join(", "))
            }
            (0, _) => (Symptom::Leak, String::new()),
            (_, 0) => (Symptom::Missing, String::new()),
            (wanted, found) if found > wanted => (Symptom::Duplicate, counts()),
            (wanted, found) if found < wanted => (Symptom::Missing, counts()),
            _ => {
                for path in unequal_paths(expected, actual) {
                    let show = |group: &Group| {
                        group.fields.get(path).map_or("unset".to_owned(), |it| {
                            format!("{:.80}", format!("{:?}", it.join(", ")))
                        })
                    };
                    let detail = format!("{}, and not {}", show(actual), show(expected));
                    differences.push(Difference {
                        field: path.clone(),
                        ..Difference::new(Symptom::Changed, identity, detail)
                    });
                }
                continue;
            }
        };
        differences.push(Difference::new(symptom, identity, detail));
    }
    differences.sort_by_key(|difference| difference.symptom);
    differences
}

/// Those that tell one bug from another. Fields change along with any missing or extra object.
pub(super) fn telling(differences: &[Difference]) -> &[Difference] {
    match differences
        .iter()
        .position(|it| it.symptom == Symptom::Changed)
    {
        Some(first @ 1..) => &differences[..first],
        _ => differences,
    }
}

/// Masks whatever differs between two undisturbed runs. Whether there was anything.
pub(super) fn learn(mask: &mut Mask, one: &[Look], other: &[Look]) -> bool {
    let mut has_learnt = learn_names(mask, one, other);
    for (one, other) in one.iter().zip(other) {
        let (one, other) = (mask.picture(one), mask.picture(other));
        has_learnt |= one != other;
        learn_fields(mask, &one, &other);
    }
    has_learnt
}

fn learn_fields(mask: &mut Mask, one: &Picture, other: &Picture) {
    for (identity, one, other) in pairs(one, other).filter(|(_, one, other)| one != other) {
        let learnt = mask.learnt.entry(identity.clone()).or_default();
        if (one.count, one.deleting) != (other.count, other.deleting) {
            learnt.insert(String::new());
            continue;
        }
        let paths = unequal_paths(one, other);
        for path in &paths {
            // A key that only one run has, beside one that only the other has, was made up, and so will the next be.
            let lacking = [one, other]
                .into_iter()
                .find(|group| !group.fields.contains_key(*path));
            let having = if one.fields.contains_key(*path) {
                one
            } else {
                other
            };
            let rivals = paths
                .iter()
                .filter(|it| lacking.is_some() && !having.fields.contains_key(**it));
            let parent = rivals
                .map(|rival| common_parent(path, rival))
                .max_by_key(|parent| parent.len());
            learnt.insert(
                parent
                    .filter(|parent| !parent.is_empty())
                    .unwrap_or(path)
                    .to_owned(),
            );
        }
    }
}

fn common_parent<'a>(path: &'a str, other: &str) -> &'a str {
    let mut parents = path.rmatch_indices('.').map(|(dot, _)| dot);
    parents
        .find(|&dot| other.starts_with(&path[..=dot]))
        .map_or("", |dot| &path[..dot])
}

/// A kind has invented names if each run has one that the other lacks.
fn learn_names(mask: &mut Mask, one: &[Look], other: &[Look]) -> bool {
    let names = |looks: &[Look]| {
        let mut names: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (resource, object) in looks
            .iter()
            .flat_map(objects)
            .filter(|(_, it)| !is_generated(it))
        {
            names
                .entry(resource.kind.clone())
                .or_default()
                .insert(object::name(object).to_owned());
        }
        names
    };
    let (known, other) = (mask.fixed_names.len(), names(other));
    for (kind, one) in names(one) {
        if let Some(other) = other
            .get(&kind)
            .filter(|other| !one.is_subset(other) && !other.is_subset(&one))
        {
            let fixed = &one & other;
            mask.fixed_names.entry(kind).or_default().extend(fixed);
        }
    }
    mask.fixed_names.len() > known
}

#[cfg(test)]
mod tests {
    use kwok_client::Resource;
    use serde_json::{Value, json};

    use super::*;

    fn look(objects: &[Value]) -> Look {
        Look::from([(
            Resource::cluster_scoped("a/v1", "Thing", "things"),
            objects.to_vec().into(),
        )])
    }

    fn compare(mask: &Mask, expected: &Look, actual: &Look) -> Vec<String> {
        let differences = between(&mask.picture(expected), &mask.picture(actual));
        differences.iter().map(Difference::to_string).collect()
    }

    #[test]
    fn names_uids_times_and_orders_are_no_difference_but_a_wrong_owner_is() {
        let run = |suffix: &str, digit: char, owner: char| {
            let uid = |digit: char| {
                "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx".replace('x', &digit.to_string())
            };
            let mut list = ["a", "3", "é"];
            list.sort_by_key(|item| *item == digit.to_string());
            look(&[
                json!({"metadata": {"name": format!("job-{suffix}"), "generateName": "job-", "uid": uid(digit)}}),
                json!({"metadata": {"name": format!("job-{suffix}-data"), "ownerReferences": [{"uid": uid(owner)}]},
                    "spec": {"list": list, "url": format!("http://job-{suffix}.default:80/é")},
                    "status": {"at": format!("2030-01-0{digit}T00:00:00Z"), "conditions": [{"type": "Ready", "status": "True", "reason": suffix}]}}),
            ])
        };
        let (mask, first) = (Mask::default(), run("abcde", '1', '1'));
        assert_eq!(compare(&mask, &first, &run("fghij", '3', '3')), [""; 0]);
        assert_eq!(
            compare(&mask, &first, &run("fghij", '3', '1')),
            [
                r#"changed: Thing job-*-data: metadata.ownerReferences[].uid: "<uid>", and not "<uid of Thing job-*>""#
            ]
        );
    }

    #[test]
    fn what_chance_decides_is_learnt_and_the_rest_still_counts() {
        let run = |chance: &str, size: u32, copies: usize| {
            let mut objects = vec![
                json!({"metadata": {"name": "fixed"}, "spec": {"size": size, "token": chance, "keys": {chance: 1}}}),
            ];
            objects.extend(
                (0..copies)
                    .map(|copy| json!({"metadata": {"name": format!("own-{chance}{copy}")}})),
            );
            look(&objects)
        };
        let (mut mask, first) = (Mask::default(), [run("a", 1, 1)]);
        assert!(learn(&mut mask, &first, &[run("b", 1, 1)]));
        assert!(!learn(&mut mask, &first, &[run("c", 1, 1)]));
        assert_eq!(
            compare(&mask, &first[0], &run("d", 2, 2)),
            [
                "duplicate: Thing *: 2, and not 1",
                r#"changed: Thing fixed: spec.size: "2", and not "1""#
            ]
        );
    }
}
