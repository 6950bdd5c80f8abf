//! Carries out what the workloads and the timeline ask.

use std::collections::{HashMap, HashSet};

use kwok::{Cluster, Error, ErrorKind, Heal, Hit, Result};
use kwok_api::object;
use serde_json::{Value, json};

use super::agenda::Item;
use super::api::{Address, Api};
use crate::input::Plan;
use crate::input::pools::Pool;
use crate::input::source::Source;
use crate::input::timeline::{Action, Entry};
use crate::input::work::{Work, priority_class};
use crate::measure::Ledger;

pub(super) struct Actor<'a> {
    pub(super) api: Api,
    cluster: &'a Cluster,
    seed: u64,
    /// Each with its present size.
    pools: Vec<(&'a Pool, usize)>,
    submitted: u64,
    /// Those of each unfinished job, by its serial number.
    objects: HashMap<u64, Vec<Address>>,
    /// By the index of the entry that failed them.
    hits: HashMap<usize, Vec<Hit>>,
    /// The time of the last entry so far.
    last_entry: Option<f64>,
}

impl<'a> Actor<'a> {
    pub(super) fn new(api: Api, cluster: &'a Cluster, pools: &'a [Pool], seed: u64) -> Self {
        Self {
            api,
            cluster,
            seed,
            pools: pools.iter().map(|pool| (pool, pool.replicas())).collect(),
            submitted: 0,
            objects: HashMap::new(),
            hits: HashMap::new(),
            last_entry: None,
        }
    }

    /// Makes the priority classes and the nodes, and says how many of those there are.
    pub(super) async fn prepare(&mut self, plan: &Plan) -> Result<usize> {
        for priority in plan.sources.iter().flat_map(|source| &source.priorities) {
            let class = json!({
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": priority_class(*priority)},
                "value": priority,
            });
            self.api.apply(class).await?;
        }
        for (pool, size) in &self.pools {
            self.api
                .create_nodes((0..*size).map(|index| pool.node(index)))
                .await?;
        }
        Ok(self.pools.iter().map(|(_, size)| size).sum())
    }

    pub(super) async fn act(&mut self, at: f64, item: Item<'_>, ledger: &mut Ledger) -> Result<()> {
        if let Item::Entry(_) = item {
            self.last_entry = Some(at);
        }
        let (place, done) = match item {
            Item::Work(source, work) => {
                (&source.place, self.submit(at, source, work, ledger).await)
            }
            Item::Entry(entry) => (
                &entry.place,
                self.perform(entry)
                    .await
                    .map(|nodes| ledger.acted(at, nodes)),
            ),
        };
        done.map_err(|error| error.during(format_args!("{place}: at {at:.0} s")))
    }

    /// Whether the timeline has done nothing since `time`, and no failure of its is in force.
    pub(super) fn is_quiet_since(&self, time: f64) -> bool {
        self.hits.values().all(Vec::is_empty) && self.last_entry.is_none_or(|at| at < time)
    }

    async fn submit(
        &mut self,
        at: f64,
        source: &Source,
        work: Work,
        ledger: &mut Ledger,
    ) -> Result<()> {
        match work {
            Work::Job(row) => {
                self.submitted += 1;
                let (objects, pods) = source.objects(&row, self.submitted)?;
                ledger.submit(at, self.submitted, row.name, row.duration, pods);
                for object in objects {
                    let address = self.api.create(&object).await?;
                    self.objects
                        .entry(self.submitted)
                        .or_default()
                        .push(address);
                }
            }
            Work::Apply(object) => {
                ledger.acted(at, node_name(&object));
                self.api.apply(object).await?;
            }
            Work::Delete(object) => {
                ledger.acted(at, node_name(&object));
                let address = self.api.address(&object).await?;
                self.api.delete(&address).await?;
            }
        }
        Ok(())
    }

    /// Gives the nodes that it touched.
    async fn perform(&mut self, entry: &Entry) -> Result<Vec<String>> {
        match &entry.action {
            Action::Apply(objects) => {
                for object in objects {
                    self.api.apply(object.clone()).await?;
                }
                Ok(objects.iter().filter_map(node_name).collect())
            }
            Action::Patch(object, patch) => {
                let address = self.api.address(object).await?;
                self.api.patch(&address, patch).await?;
                Ok(node_name(object).into_iter().collect())
            }
            Action::Delete(object) => {
                let address = self.api.address(object).await?;
                if !self.api.delete(&address).await? {
                    let message = format!("there is no {} to delete", object::key(object));
                    return Err(Error::of(ErrorKind::NotFound, message));
                }
                Ok(node_name(object).into_iter().collect())
            }
            Action::Resize(name, replicas) => self.resize(name, *replicas).await,
            Action::Fail(failure) => {
                // Two entries with the same share are not to draw the same objects.
                let seed = self
                    .seed
                    .wrapping_mul(1000)
                    .wrapping_add(entry.index as u64);
                let hits = self.cluster.fail(&failure.clone().seed(seed)).await?;
                let nodes = nodes_among(&hits);
                self.hits.insert(entry.index, hits);
                Ok(nodes)
            }
            Action::EndFailure => {
                let hits = self.hits.remove(&entry.index).unwrap_or_default();
                self.heal(&Heal::hits(&hits)).await
            }
            Action::Heal(selected) => {
                let heal = selected.as_ref().map_or_else(Heal::all, Heal::selected);
                self.heal(&heal).await
            }
        }
    }

    async fn heal(&mut self, heal: &Heal) -> Result<Vec<String>> {
        let healed = self.cluster.heal(heal).await?;
        let keys: HashSet<_> = healed
            .iter()
            .map(|hit| (&hit.namespace, &hit.name))
            .collect();
        for hits in self.hits.values_mut() {
            hits.retain(|hit| !keys.contains(&(&hit.namespace, &hit.name)));
        }
        Ok(nodes_among(&healed))
    }

    async fn resize(&mut self, name: &str, replicas: usize) -> Result<Vec<String>> {
        let mut removed = Vec::new();
        for (pool, size) in self
            .pools
            .iter_mut()
            .filter(|(pool, _)| pool.name() == name)
        {
            let old = std::mem::replace(size, replicas);
            self.api
                .create_nodes((old..replicas).map(|index| pool.node(index)))
                .await?;
            for node in (replicas..old).map(|index| pool.node(index)) {
                let address = self.api.address(&node).await?;
                self.api.delete(&address).await?;
                removed.extend(node_name(&node));
            }
        }
        Ok(removed)
    }

    /// Removes a measured job's objects, so that a long trace does not fill the cluster.
    pub(super) async fn remove(&mut self, serial: u64) -> Result<()> {
        for address in self.objects.remove(&serial).unwrap_or_default() {
            self.api.delete(&address).await?;
        }
        Ok(())
    }
}

fn node_name(object: &Value) -> Option<String> {
    (object["kind"] == "Node").then(|| object::name(object).to_owned())
}

fn nodes_among(hits: &[Hit]) -> Vec<String> {
    let nodes = hits.iter().filter(|hit| hit.namespace.is_none());
    nodes.map(|hit| hit.name.clone()).collect()
}
