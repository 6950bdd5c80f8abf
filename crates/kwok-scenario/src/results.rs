//! `results.json`. docs/concepts/scenarios.md defines each measure.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use crate::statistics::{margin, mean, percentile, rounded};

pub(crate) const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Results {
    pub(crate) format_version: u32,
    pub(crate) scenario: String,
    /// Not every run was played to its end.
    pub(crate) partial: bool,
    /// As the scenario lists them. The others are compared with the first.
    pub(crate) variant_order: Vec<String>,
    pub(crate) variants: BTreeMap<String, Variant>,
    /// Empty if the results are partial.
    pub(crate) expectations: Vec<Expectation>,
}

impl Results {
    pub(crate) fn new(scenario: &str, runs: Vec<(String, Vec<Run>)>, partial: bool) -> Self {
        let baseline = runs
            .first()
            .map(|(_, runs)| runs.clone())
            .unwrap_or_default();
        let variant_order = runs.iter().map(|(name, _)| name.clone()).collect();
        let variants = runs.into_iter().enumerate().map(|(index, (name, runs))| {
            (
                name,
                Variant::of(runs, if index == 0 { &[] } else { &baseline }),
            )
        });
        Self {
            format_version: FORMAT_VERSION,
            scenario: scenario.to_owned(),
            partial,
            variant_order,
            variants: variants.collect(),
            expectations: Vec::new(),
        }
    }

    /// What a reader of the differences must know.
    pub(crate) fn caveat(&self) -> Option<&'static str> {
        let rests_on_one_seed = |it: &Variant| it.runs.len() == 1 && !it.comparison.is_empty();
        self.variants.values().any(rests_on_one_seed).then_some(
            "With one seed, chance is not in the error: the scheduler breaks ties at random. Use --repeat before you trust a difference.",
        )
    }

    pub(crate) fn in_order(&self) -> impl Iterator<Item = (&str, &Variant)> {
        let names = self.variant_order.iter();
        names.filter_map(|name| Some((name.as_str(), self.variants.get(name)?)))
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Expectation {
    pub(crate) expression: String,
    pub(crate) met: bool,
    /// The figures that it reads, or why it could not be evaluated.
    pub(crate) detail: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Variant {
    /// The means over the runs.
    #[serde(flatten)]
    pub(crate) figures: Figures,
    /// With several seeds.
    pub(crate) interval: Option<Interval>,
    /// With the first variant, by a measure's path. Empty unless both are valid.
    pub(crate) comparison: BTreeMap<String, Difference>,
    pub(crate) runs: Vec<Run>,
}

/// The 95% confidence interval of each mean.
#[derive(Debug, Serialize)]
pub(crate) struct Interval {
    pub(crate) low: Measures,
    pub(crate) high: Measures,
}

#[derive(Debug, Serialize)]
pub(crate) struct Difference {
    /// This variant's figure less the first's, or 0 if that is within `error`.
    pub(crate) difference: f64,
    pub(crate) error: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    pub(crate) seed: u64,
    #[serde(flatten)]
    pub(crate) figures: Figures,
    pub(crate) simulated_seconds: f64,
    /// Without the making of the cluster and its nodes.
    pub(crate) real_seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Figures {
    pub(crate) valid: bool,
    pub(crate) invalid_because: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// Absent in real time.
    pub(crate) step_seconds: Option<f64>,
    #[serde(flatten)]
    pub(crate) measures: Measures,
    /// How far the step and the lag together can have moved each measure.
    pub(crate) error: Measures,
    /// How late the step can have made a job's start.
    pub(crate) step_error_seconds: Option<Summary>,
    /// How late the machine made a job's start.
    pub(crate) lag_seconds: Option<Summary>,
    /// The time that pods were pending, by reason.
    pub(crate) pending_seconds: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Measures {
    pub(crate) jobs: Count,
    pub(crate) completed: Count,
    pub(crate) failed: Count,
    pub(crate) never_fit: Count,
    pub(crate) unfinished: Count,
    pub(crate) makespan_seconds: f64,
    /// Absent if no job started.
    pub(crate) wait_seconds: Option<Summary>,
    /// Absent if no job completed.
    pub(crate) slowdown: Option<Summary>,
    pub(crate) utilisation: BTreeMap<String, f64>,
    pub(crate) fragmentation: BTreeMap<String, f64>,
    pub(crate) preemptions: Count,
    pub(crate) evictions: Count,
    pub(crate) node_hours: f64,
    pub(crate) busy_node_hours: f64,
    /// Absent if no pool has a price.
    pub(crate) cost: Option<f64>,
}

/// A whole number, unless it is a mean over runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Count(pub(crate) f64);

impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.fract() {
            0.0 => serializer.serialize_i64(self.0 as i64),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Summary {
    pub(crate) mean: f64,
    pub(crate) p50: f64,
    pub(crate) p95: f64,
    pub(crate) max: f64,
}

/// Makes one figure of several.
type Merge<'a> = &'a dyn Fn(&[f64]) -> f64;

impl Summary {
    pub(crate) fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.map(rounded).collect();
        values.sort_by(f64::total_cmp);
        Some(Self {
            max: *values.last()?,
            mean: rounded(mean(&values)),
            p50: percentile(&values, 0.5),
            p95: percentile(&values, 0.95),
        })
    }

    pub(crate) fn merged(
        all: impl Iterator<Item = Option<Self>>,
        merge: Merge<'_>,
    ) -> Option<Self> {
        let all: Vec<Self> = all.collect::<Option<_>>()?;
        let of = |get: fn(&Self) -> f64| rounded(merge(&all.iter().map(get).collect::<Vec<_>>()));
        Some(Self {
            mean: of(|it| it.mean),
            p50: of(|it| it.p50),
            p95: of(|it| it.p95),
            max: of(|it| it.max),
        })
    }
}

fn merged_maps<'a>(
    maps: impl Iterator<Item = &'a BTreeMap<String, f64>> + Clone,
    merge: Merge<'_>,
) -> BTreeMap<String, f64> {
    let keys: BTreeSet<&String> = maps.clone().flat_map(BTreeMap::keys).collect();
    let merged = |key: &String| {
        let values = maps.clone().map(|map| map.get(key).copied().unwrap_or(0.0));
        (key.clone(), rounded(merge(&values.collect::<Vec<_>>())))
    };
    keys.into_iter().map(merged).collect()
}

impl Measures {
    pub(crate) fn merged(all: &[&Self], merge: Merge<'_>) -> Self {
        let each = || all.iter().copied();
        let of = |get: fn(&Self) -> f64| rounded(merge(&each().map(get).collect::<Vec<_>>()));
        let costs: Option<Vec<f64>> = each().map(|it| it.cost).collect();
        Self {
            jobs: Count(of(|it| it.jobs.0)),
            completed: Count(of(|it| it.completed.0)),
            failed: Count(of(|it| it.failed.0)),
            never_fit: Count(of(|it| it.never_fit.0)),
            unfinished: Count(of(|it| it.unfinished.0)),
            makespan_seconds: of(|it| it.makespan_seconds),
            wait_seconds: Summary::merged(each().map(|it| it.wait_seconds), merge),
            slowdown: Summary::merged(each().map(|it| it.slowdown), merge),
            utilisation: merged_maps(each().map(|it| &it.utilisation), merge),
            fragmentation: merged_maps(each().map(|it| &it.fragmentation), merge),
            preemptions: Count(of(|it| it.preemptions.0)),
            evictions: Count(of(|it| it.evictions.0)),
            node_hours: of(|it| it.node_hours),
            busy_node_hours: of(|it| it.busy_node_hours),
            cost: costs.map(|costs| rounded(merge(&costs))),
        }
    }

    /// Each that is present, by its path, in the order of tables.
    pub(crate) fn list(&self) -> Vec<(String, f64)> {
        let plain = |pairs: &[(&str, f64)]| -> Vec<_> {
            pairs
                .iter()
                .map(|(path, value)| ((*path).to_owned(), *value))
                .collect()
        };
        let mut list = plain(&[
            ("jobs", self.jobs.0),
            ("completed", self.completed.0),
            ("failed", self.failed.0),
            ("neverFit", self.never_fit.0),
            ("unfinished", self.unfinished.0),
            ("makespanSeconds", self.makespan_seconds),
        ]);
        for (name, summary) in [
            ("waitSeconds", self.wait_seconds),
            ("slowdown", self.slowdown),
        ] {
            let parts = summary.iter().flat_map(|it| {
                [
                    ("mean", it.mean),
                    ("p50", it.p50),
                    ("p95", it.p95),
                    ("max", it.max),
                ]
            });
            list.extend(parts.map(|(part, value)| (format!("{name}.{part}"), value)));
        }
        for (name, map) in [
            ("utilisation", &self.utilisation),
            ("fragmentation", &self.fragmentation),
        ] {
            list.extend(
                map.iter()
                    .map(|(resource, value)| (format!("{name}.{resource}"), *value)),
            );
        }
        list.extend(plain(&[
            ("preemptions", self.preemptions.0),
            ("evictions", self.evictions.0),
            ("nodeHours", self.node_hours),
            ("busyNodeHours", self.busy_node_hours),
        ]));
        list.extend(self.cost.map(|cost| ("cost".to_owned(), cost)));
        list
    }

    pub(crate) fn get(&self, path: &str) -> Option<f64> {
        let found = self.list().into_iter().find(|(known, _)| known == path);
        found.map(|(_, value)| value)
    }
}

impl Variant {
    fn of(runs: Vec<Run>, baseline: &[Run]) -> Self {
        let each = || runs.iter().map(|run| &run.figures);
        let measures: Vec<_> = each().map(|it| &it.measures).collect();
        let texts = |get: fn(&Figures) -> &Vec<String>| {
            let of_run = |run: &Run| -> Vec<String> {
                let seed = if runs.len() > 1 {
                    format!("seed {}: ", run.seed)
                } else {
                    String::new()
                };
                get(&run.figures)
                    .iter()
                    .map(|text| format!("{seed}{text}"))
                    .collect()
            };
            runs.iter().flat_map(of_run).collect()
        };
        let figures = Figures {
            valid: each().all(|it| it.valid),
            invalid_because: texts(|it| &it.invalid_because),
            warnings: texts(|it| &it.warnings),
            step_seconds: each().find_map(|it| it.step_seconds),
            measures: Measures::merged(&measures, &mean),
            error: Measures::merged(&each().map(|it| &it.error).collect::<Vec<_>>(), &mean),
            step_error_seconds: Summary::merged(each().map(|it| it.step_error_seconds), &mean),
            lag_seconds: Summary::merged(each().map(|it| it.lag_seconds), &mean),
            pending_seconds: merged_maps(each().map(|it| &it.pending_seconds), &mean),
        };
        let interval = (runs.len() > 1).then(|| Interval {
            low: Measures::merged(&measures, &|all| (mean(all) - margin(all)).max(0.0)),
            high: Measures::merged(&measures, &|all| mean(all) + margin(all)),
        });
        let is_comparable = baseline.len() == runs.len()
            && baseline.iter().chain(&runs).all(|run| run.figures.valid);
        let paths = figures
            .measures
            .list()
            .into_iter()
            .filter(|_| is_comparable);
        let comparison =
            paths.filter_map(|(path, _)| Some((path.clone(), difference(&runs, baseline, &path)?)));
        Self {
            comparison: comparison.collect(),
            figures,
            interval,
            runs,
        }
    }
}

/// Runs of one seed had the same jobs, so they are compared in pairs.
fn difference(runs: &[Run], baseline: &[Run], path: &str) -> Option<Difference> {
    let (mut differences, mut errors) = (Vec::new(), Vec::new());
    for (own, first) in runs.iter().zip(baseline) {
        let (own, first) = (&own.figures, &first.figures);
        differences.push(own.measures.get(path)? - first.measures.get(path)?);
        errors.push(own.error.get(path)? + first.error.get(path)?);
    }
    let (difference, error) = (
        rounded(mean(&differences)),
        rounded(mean(&errors) + margin(&differences)),
    );
    Some(Difference {
        difference: if difference.abs() > error {
            difference
        } else {
            0.0
        },
        error,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compared(first: &[f64], second: &[f64]) -> (f64, f64) {
        let runs = |makespans: &[f64]| {
            let run = |makespan: &f64| {
                let mut run = Run::default();
                run.figures.valid = true;
                run.figures.measures.makespan_seconds = *makespan;
                run.figures.error.makespan_seconds = 1.0;
                run
            };
            makespans.iter().map(run).collect()
        };
        let results = Results::new(
            "",
            vec![("z".into(), runs(first)), ("a".into(), runs(second))],
            false,
        );
        assert!(results.variants["z"].comparison.is_empty());
        let found = &results.variants["a"].comparison["makespanSeconds"];
        (found.difference, found.error)
    }

    #[test]
    fn a_difference_within_the_error_is_none() {
        assert_eq!(compared(&[100.0], &[101.5]), (0.0, 2.0));
        assert_eq!(compared(&[100.0], &[97.0]), (-3.0, 2.0));
    }

    #[test]
    fn seeds_are_compared_in_pairs() {
        assert_eq!(compared(&[100.0, 900.0], &[110.0, 910.0]), (10.0, 2.0));
        assert_eq!(compared(&[100.0, 900.0], &[130.0, 890.0]).0, 0.0);
    }
}
