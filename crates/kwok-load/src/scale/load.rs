//! `scale --direct`: the server checks and defaults a sample, and its like are written to etcd.

use std::net::IpAddr;

use futures::{StreamExt, stream::FuturesUnordered};
use kwok_api::object::{self, is_ready, remove};
use kwok_api::progress::{Reporter, Task};
use kwok_client::{Request, Resource};
use serde_json::Value;

use super::options::Report;
use super::set::Set;
use super::spread::{Placer, Spread};
use crate::direct::{BATCH, BATCHES_IN_FLIGHT, Record, Written};
use crate::{Direct, Error, FIELD_MANAGER};

/// Templates that vary more than this cost a dry run for each further object.
const MAX_SAMPLES: usize = 64;

/// An object as we rendered it, and as the server would store it.
struct Sample {
    rendered: Value,
    stored: Value,
}

pub(super) struct Loader<'a> {
    set: &'a Set<'a>,
    direct: &'a Direct,
    directory: String,
    placer: Option<Placer>,
    samples: Vec<Sample>,
}

impl<'a> Loader<'a> {
    pub(super) async fn new(
        set: &'a Set<'a>,
        direct: &'a Direct,
        directory: String,
        spread: Option<Spread>,
    ) -> Result<Self, Error> {
        let placer = match spread.filter(|_| set.resource == Resource::pods()) {
            Some(spread) => Some(Placer::survey(&set.client, spread).await?),
            None => None,
        };
        Ok(Self {
            set,
            direct,
            directory,
            placer,
            samples: Vec::new(),
        })
    }

    pub(super) async fn load(
        mut self,
        mut objects: impl ExactSizeIterator<Item = Result<Value, Error>>,
        report: &mut Report,
        task: &Task,
        reporter: &Reporter,
    ) -> Result<(), Error> {
        let (direct, client) = (self.direct, &self.set.client);
        let mut writes = FuturesUnordered::new();
        let mut refused = false;
        loop {
            let (mut names, mut records) = (Vec::new(), Vec::new());
            while !refused
                && records.len() < BATCH
                && let Some(object) = objects.next()
            {
                let object = object?;
                let name = object::name(&object).to_owned();
                match self.record(object).await {
                    Ok(record) => {
                        names.push(name);
                        records.push(record);
                    }
                    Err(error) => {
                        refused = !matches!(&error, Error::Api(error) if error.is_already_exists());
                        report.failed.add(&name, error);
                    }
                }
            }
            let more = !records.is_empty();
            if more {
                writes.push(async move { (direct.write(client, &records).await, names) });
            }
            if more && writes.len() < BATCHES_IN_FLIGHT {
                continue;
            }
            let Some((outcomes, names)) = writes.next().await else {
                break;
            };
            task.advance(names.len() as u64);
            for (outcome, name) in outcomes?.into_iter().zip(names) {
                match outcome {
                    Written::Created => report.created += 1,
                    Written::AlreadyExists => {
                        report.failed.add(&name, "exists, but is not in the set")
                    }
                }
            }
        }
        report.not_attempted += objects.len() as u64;
        if let Some(warning) = self.placer.as_ref().and_then(Placer::warning) {
            reporter.warn(warning);
        }
        Ok(())
    }

    async fn record(&mut self, rendered: Value) -> Result<Record, Error> {
        let known = self
            .samples
            .iter()
            .find_map(|sample| sample.adapt(&rendered));
        let mut object = match known {
            Some(object) => object,
            None => self.dry_run(rendered).await?,
        };
        if let Some(placer) = &mut self.placer {
            placer.place(&mut object, self.direct.now());
        }
        Ok(self
            .direct
            .record(&self.set.resource, &self.directory, object))
    }

    async fn dry_run(&mut self, rendered: Value) -> Result<Value, Error> {
        let request = Request::create(&self.set.resource, self.set.namespace, &rendered);
        let request = request.query("dryRun", "All").field_manager(FIELD_MANAGER);
        let mut stored: Value =
            serde_json::from_slice(&self.set.client.send_retrying(request).await?)?;
        for field in ["uid", "creationTimestamp", "managedFields"] {
            remove(&mut stored, "/metadata", field);
        }
        // Admission taints every new node, only for a controller to find it Ready and undo that.
        if self.set.resource == Resource::nodes()
            && is_ready(&stored)
            && let Some(Value::Array(taints)) = stored.pointer_mut("/spec/taints")
        {
            taints.retain(|taint| taint["key"] != "node.kubernetes.io/not-ready");
        }
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push(Sample {
                rendered,
                stored: stored.clone(),
            });
        }
        Ok(stored)
    }
}

impl Sample {
    /// What the server would store for `rendered`, if that differs from the sample only in ways
    /// that neither validation nor defaulting depends on: its name, addresses and times.
    fn adapt(&self, rendered: &Value) -> Option<Value> {
        let names = (object::name(&self.rendered), object::name(rendered));
        if names.0.len() != names.1.len() || !alike(&self.rendered, rendered, names) {
            return None;
        }
        let mut object = self.stored.clone();
        carry_over(&self.rendered, rendered, &mut object)?;
        Some(object)
    }
}

fn alike(sample: &Value, other: &Value, names: (&str, &str)) -> bool {
    let family = |text: &str| {
        let (address, length) = text.split_once('/').unwrap_or((text, ""));
        Some((address.parse::<IpAddr>().ok()?.is_ipv4(), length.to_owned()))
    };
    let is_time = |text: &str| text.parse::<jiff::Timestamp>().is_ok();
    match (sample, other) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| alike(a, b, names)))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b, names))
        }
        (Value::String(a), Value::String(b)) => {
            a == b
                || a.replace(names.0, names.1) == *b
                || family(a).is_some_and(|family_of_a| family(b) == Some(family_of_a))
                || (is_time(a) && is_time(b))
        }
        _ => sample == other,
    }
}

/// Puts into `stored` each value in which `other` differs from `sample`; `None` where the server
/// has changed or moved that value.
fn carry_over(sample: &Value, other: &Value, stored: &mut Value) -> Option<()> {
    match (sample, other) {
        (Value::Object(sample), _) => (sample.iter().filter(|(key, value)| other[key] != **value))
            .try_for_each(|(key, value)| carry_over(value, &other[key], stored.get_mut(key)?)),
        (Value::Array(sample), _) => (sample
            .iter()
            .enumerate()
            .filter(|(at, value)| other[at] != **value))
        .try_for_each(|(at, value)| carry_over(value, &other[at], stored.get_mut(at)?)),
        _ => (stored == sample).then(|| *stored = other.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sample_stands_only_for_objects_that_the_server_would_treat_alike() {
        let pod = |name: &str, image: &str, ip: &str| json!({"metadata": {"name": name}, "spec": {"ip": ip, "containers": [{"image": image}]}});
        let defaulted = |mut pod: Value| {
            pod["spec"]["containers"][0]["imagePullPolicy"] = "Always".into();
            pod
        };
        let rendered = pod("p-0", "web", "10.0.0.0/24");
        let sample = Sample {
            stored: defaulted(rendered.clone()),
            rendered,
        };

        let next = pod("p-1", "web", "10.0.1.0/24");
        assert_eq!(sample.adapt(&next), Some(defaulted(next)));
        assert_eq!(sample.adapt(&pod("p-1", "web:1", "10.0.1.0/24")), None);
        assert_eq!(sample.adapt(&pod("p-1", "web", "10.0.256.0/24")), None);
    }
}
