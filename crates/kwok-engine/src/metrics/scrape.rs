//! Evaluates a Metric for one node, in Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use kwok_api::Quantity;
use kwok_api::object::name;
use kwok_lang::cel::{Program, Value};
use kwok_lang::go::format_float;
use kwok_lang::schema::Schema;
use kwok_lang::{Result, bail};
use rand::RngCore;
use serde_json::Value as Json;

use super::metric::{Family, Samples};
use super::{Dimension, Metric, Usage, as_number, containers};

/// One node as it stands.
pub struct Scrape<'a> {
    pub node: &'a Json,
    /// The pods on it.
    pub pods: &'a [Json],
    /// The usage rule for a pod and one of its containers.
    pub rule_for: &'a dyn Fn(&Json, &Json) -> Option<Usage>,
    pub now: Timestamp,
}

/// What is kept of one node from scrape to scrape. It forgets pods that are gone.
#[derive(Debug, Default)]
pub struct Totals {
    cumulative: HashMap<Meter, (f64, Timestamp)>,
    pods: HashSet<String>,
    started_containers: usize,
}

/// The usage of one resource by a node, by a pod on it, or by one container of that pod.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Meter {
    resource: String,
    pod: Option<String>,
    container: Option<String>,
}

pub struct Exposition {
    pub text: String,
    /// Families that were left out, and usage that counted as 0.
    pub errors: BTreeSet<String>,
}

struct Run<'a> {
    scrape: &'a Scrape<'a>,
    totals: &'a mut Totals,
    /// So that a pod's usage is the sum of its containers', even when a rule draws at random.
    measured: HashMap<Meter, Quantity>,
    errors: BTreeSet<String>,
}

impl Metric {
    pub fn scrape(
        &self,
        scrape: &Scrape,
        totals: &mut Totals,
        rng: &mut dyn RngCore,
    ) -> Exposition {
        let Meters(mut run) = Meters::new(scrape, totals);
        let mut text = String::new();
        for entries in self.families.chunk_by(|a, b| a.name == b.name) {
            let Family {
                name, help, kind, ..
            } = &entries[0];
            // Keyed by labels: of two series with the same ones, the last stands.
            let mut series = BTreeMap::new();
            match entries
                .iter()
                .try_for_each(|family| run.family(family, &mut series, rng))
            {
                Ok(()) if series.is_empty() => {}
                Ok(()) => {
                    text += &format!(
                        "# HELP {name} {}\n# TYPE {name} {kind}\n",
                        escape(help.trim_end())
                    );
                    text.extend(series.into_values());
                }
                Err(error) => drop(
                    run.errors
                        .insert(format!("Metric {}: {name} is left out: {error}", self.name)),
                ),
            }
        }
        text.extend(
            run.errors
                .iter()
                .map(|error| format!("# error: {}\n", escape(error))),
        );
        Exposition {
            text,
            errors: run.errors,
        }
    }
}

/// Reads usage as a Metric's expressions would.
pub struct Meters<'a>(Run<'a>);

impl<'a> Meters<'a> {
    pub fn new(scrape: &'a Scrape<'a>, totals: &'a mut Totals) -> Self {
        totals.observe(scrape.pods);
        Self(Run {
            scrape,
            totals,
            measured: HashMap::new(),
            errors: BTreeSet::new(),
        })
    }

    /// The usage of the node, of a pod or of one of its containers: now, and times the seconds so far.
    pub fn read(
        &mut self,
        resource: &str,
        pod: Option<&Json>,
        container: Option<&str>,
        rng: &mut dyn RngCore,
    ) -> (f64, f64) {
        let usage = self.0.usage(resource, pod, container, rng).as_f64();
        let (meter, now) = (Meter::new(resource, pod, container), self.0.scrape.now);
        (usage, self.0.totals.accumulate(meter, usage, now))
    }

    /// Usage that counted as 0.
    pub fn failures(self) -> BTreeSet<String> {
        self.0.errors
    }
}

impl Totals {
    fn observe(&mut self, pods: &[Json]) {
        let new = pods
            .iter()
            .filter(|pod| !self.pods.contains(&identity(pod)));
        self.started_containers += new.map(|pod| containers(pod).len()).sum::<usize>();
        self.pods = pods.iter().map(identity).collect();
        self.cumulative
            .retain(|meter, _| meter.pod.as_ref().is_none_or(|pod| self.pods.contains(pod)));
    }

    fn accumulate(&mut self, meter: Meter, usage: f64, now: Timestamp) -> f64 {
        let (total, since) = self.cumulative.entry(meter).or_insert((0.0, now));
        if now > *since {
            *total += usage * now.duration_since(*since).as_secs_f64();
            *since = now;
        }
        *total
    }
}

impl Run<'_> {
    fn family(
        &mut self,
        family: &Family,
        series: &mut BTreeMap<Vec<String>, String>,
        rng: &mut dyn RngCore,
    ) -> Result<()> {
        let Scrape { node, pods, .. } = *self.scrape;
        let subjects: Vec<Vec<&Json>> = match family.dimension {
            Dimension::Node => vec![vec![node]],
            Dimension::Pod => pods.iter().map(|pod| vec![node, pod]).collect(),
            Dimension::Container => pods
                .iter()
                .flat_map(|pod| {
                    containers(pod)
                        .iter()
                        .map(move |container| vec![node, pod, container])
                })
                .collect(),
        };
        for objects in &subjects {
            let mut labels = Vec::new();
            for (label, program) in &family.labels {
                match self.evaluate(program, objects, rng)? {
                    Value::String(text) => labels.push(format!(
                        "{label}=\"{}\"",
                        escape(&text).replace('"', "\\\"")
                    )),
                    other => bail!("the label {label} is {}, not a string", other.type_name()),
                }
            }
            let lines = self.samples(family, &labels, objects, rng)?;
            series.insert(labels, lines);
        }
        Ok(())
    }

    fn samples(
        &mut self,
        family: &Family,
        labels: &[String],
        objects: &[&Json],
        rng: &mut dyn RngCore,
    ) -> Result<String> {
        let line = |suffix: &str, bound: Option<f64>, value: f64| {
            let labels: Vec<String> = labels
                .iter()
                .cloned()
                .chain(bound.map(|bound| format!("le=\"{}\"", format_float(bound))))
                .collect();
            let labels = if labels.is_empty() {
                String::new()
            } else {
                format!("{{{}}}", labels.join(","))
            };
            format!("{}{suffix}{labels} {}\n", family.name, format_float(value))
        };
        let buckets = match &family.samples {
            Samples::One(program) => {
                return Ok(line(
                    "",
                    None,
                    as_number(&self.evaluate(program, objects, rng)?)?,
                ));
            }
            Samples::Histogram(buckets) => buckets,
        };
        let (mut lines, mut count, mut sum) = (String::new(), 0.0, 0.0);
        for bucket in buckets {
            let own = as_number(&self.evaluate(&bucket.count, objects, rng)?)?.trunc();
            if own < 0.0 || !own.is_finite() {
                bail!("the bucket le={} counts {own}", bucket.bound);
            }
            (count, sum) = (count + own, sum + bucket.bound * own);
            lines.extend((!bucket.hidden).then(|| line("_bucket", Some(bucket.bound), count)));
        }
        Ok(lines
            + &line("_bucket", Some(f64::INFINITY), count)
            + &line("_sum", None, sum)
            + &line("_count", None, count))
    }

    fn evaluate<'v>(
        &mut self,
        program: &'v Program,
        objects: &[&'v Json],
        rng: &mut dyn RngCore,
    ) -> Result<Value<'v>> {
        let now = self.scrape.now;
        let value = program.evaluate(
            objects,
            &mut |function, args, rng| self.call(function, args, rng),
            now,
            rng,
        );
        value.map_err(|error| error.within(format_args!("`{program}`")))
    }

    fn call(&mut self, function: &str, args: &[Value], rng: &mut dyn RngCore) -> Result<f64> {
        use Value::{Object, String as Text};
        let (resource, pod, container) = match args {
            _ if function.ends_with("ContainersTotal") => {
                return match args {
                    [Text(node)] if node != name(self.scrape.node) => {
                        bail!("{function} knows only the node that is scraped, not {node:?}")
                    }
                    [Text(_) | Object(_, Schema::Struct("Node", _))] => {
                        Ok(self.totals.started_containers as f64)
                    }
                    _ => bail!("{function} takes a node or its name"),
                };
            }
            [Object(_, Schema::Struct("Node", _)), Text(resource)] => (resource, None, None),
            [Object(pod, Schema::Struct("Pod", _)), Text(resource)] => (resource, Some(*pod), None),
            [
                Object(pod, Schema::Struct("Pod", _)),
                Text(resource),
                Text(container),
            ] => (resource, Some(*pod), Some(&**container)),
            _ => bail!(
                "call it as node.{function}(resource), pod.{function}(resource) or pod.{function}(resource, container.name)"
            ),
        };
        let usage = self.usage(resource, pod, container, rng).as_f64();
        Ok(match function {
            "Usage" => usage,
            _ => {
                self.totals
                    .accumulate(Meter::new(resource, pod, container), usage, self.scrape.now)
            }
        })
    }

    fn usage(
        &mut self,
        resource: &str,
        pod: Option<&Json>,
        container: Option<&str>,
        rng: &mut dyn RngCore,
    ) -> Quantity {
        let meter = Meter::new(resource, pod, container);
        if let Some(amount) = self.measured.get(&meter) {
            return *amount;
        }
        let Scrape {
            node,
            pods,
            rule_for,
            now,
        } = *self.scrape;
        let amount = match (pod, container) {
            (None, _) => pods
                .iter()
                .map(|pod| self.usage(resource, Some(pod), None, rng))
                .sum(),
            (Some(pod), None) => containers(pod)
                .iter()
                .filter_map(|each| each["name"].as_str())
                .map(|each| self.usage(resource, Some(pod), Some(each), rng))
                .sum(),
            (Some(pod), Some(wanted)) => {
                let found = containers(pod).iter().find(|each| each["name"] == wanted);
                let amount = found.and_then(|found| {
                    Some(rule_for(pod, found)?.of(resource, [node, pod, found], now, rng))
                });
                amount
                    .and_then(|amount| {
                        amount
                            .map_err(|error| self.errors.insert(error.to_string()))
                            .ok()
                    })
                    .unwrap_or_default()
            }
        };
        self.measured.insert(meter, amount);
        amount
    }
}

impl Meter {
    fn new(resource: &str, pod: Option<&Json>, container: Option<&str>) -> Self {
        Self {
            resource: resource.to_owned(),
            pod: pod.map(identity),
            container: container.map(String::from),
        }
    }
}

/// A new pod of an old name starts from zero.
fn identity(pod: &Json) -> String {
    pod["metadata"]["uid"]
        .as_str()
        .unwrap_or(name(pod))
        .to_owned()
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}
