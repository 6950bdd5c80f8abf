//! What the nodes offer and the pods take, summed over time.

use std::collections::BTreeMap;

use kwok_engine::kubelet::Resources;

use super::drift::Drift;
use super::series::Series;
use crate::statistics::ratio;

pub(super) const LINE_BUCKETS: usize = 480;
const NODE_BUCKETS: usize = 160;

/// At a moment, or multiplied by seconds and summed.
#[derive(Clone, Debug, Default)]
pub(super) struct Totals {
    pub(super) resources: BTreeMap<String, Amounts>,
    pub(super) nodes: f64,
    pub(super) busy_nodes: f64,
    pub(super) price: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amounts {
    pub(super) offered: f64,
    pub(super) taken: f64,
    /// Free on nodes where some is taken.
    pub(super) scattered: f64,
}

impl Totals {
    pub(super) fn add(&mut self, other: &Self, times: f64) {
        self.nodes += other.nodes * times;
        self.busy_nodes += other.busy_nodes * times;
        self.price += other.price * times;
        for (name, amounts) in &other.resources {
            let own = self.resources.entry(name.clone()).or_default();
            own.offered += amounts.offered * times;
            own.taken += amounts.taken * times;
            own.scattered += amounts.scattered * times;
        }
    }
}

pub(super) struct Node {
    /// Absent while it does not exist, though pods may name it.
    pub(super) allocatable: Option<Resources>,
    pub(super) taken: Resources,
    pub(super) price: f64,
    pub(super) is_ready: bool,
    pub(super) is_usable: bool,
    pub(super) taints: usize,
    /// What the changes of its state have gathered since the timeline touched it.
    pub(super) drift: Drift,
    busy: Series,
    absent: Series,
}

impl Node {
    fn new() -> Self {
        let mut absent = Series::new(NODE_BUCKETS);
        absent.set(0.0, 1.0);
        Self {
            allocatable: None,
            taken: Resources::default(),
            price: 0.0,
            is_ready: false,
            is_usable: false,
            taints: 0,
            drift: Drift::default(),
            busy: Series::new(NODE_BUCKETS),
            absent,
        }
    }

    fn totals(&self) -> Totals {
        let Some(allocatable) = &self.allocatable else {
            return Totals::default();
        };
        let amounts = |(name, offered): (&str, i64)| {
            let taken = amount(&self.taken, name).min(offered);
            let amounts = Amounts {
                offered: offered as f64,
                taken: taken as f64,
                scattered: if taken > 0 {
                    (offered - taken) as f64
                } else {
                    0.0
                },
            };
            (name.to_owned(), amounts)
        };
        let offers = allocatable.amounts().filter(|(_, offered)| *offered > 0);
        Totals {
            resources: offers.map(amounts).collect(),
            nodes: 1.0,
            busy_nodes: f64::from(amount(&self.taken, "pods") > 0),
            price: self.price,
        }
    }
}

fn amount(resources: &Resources, name: &str) -> i64 {
    let found = resources.amounts().find(|(known, _)| *known == name);
    found.map_or(0, |(_, amount)| amount)
}

/// Neighbouring nodes over time.
pub(crate) struct NodeRow {
    pub(crate) first: String,
    pub(crate) nodes: usize,
    /// A bucket's start, the share taken of the scarcest resource, and the share of nodes absent or not ready.
    pub(crate) cells: Vec<(f64, f64, f64)>,
}

#[derive(Default)]
pub(super) struct Usage {
    pub(super) nodes: BTreeMap<String, Node>,
    present: Totals,
    integral: Totals,
    since: f64,
    shares: BTreeMap<String, Series>,
}

impl Usage {
    /// The integral from the start to `at`.
    pub(super) fn until(&mut self, at: f64) -> &Totals {
        self.integral.add(&self.present, (at - self.since).max(0.0));
        self.since = self.since.max(at);
        &self.integral
    }

    pub(super) fn change(&mut self, at: f64, name: &str, edit: impl FnOnce(&mut Node)) {
        self.until(at);
        let node = self.nodes.entry(name.to_owned()).or_insert_with(Node::new);
        self.present.add(&node.totals(), -1.0);
        edit(node);
        let totals = node.totals();
        self.present.add(&totals, 1.0);
        let shares = totals
            .resources
            .values()
            .map(|it| ratio(it.taken, it.offered));
        node.busy.set(at, shares.fold(0.0, f64::max));
        node.absent.set(at, f64::from(!node.is_ready));
        for (name, amounts) in &self.present.resources {
            let series = self.shares.entry(name.clone());
            let series = series.or_insert_with(|| Series::new(LINE_BUCKETS));
            series.set(at, ratio(amounts.taken, amounts.offered));
        }
    }

    /// Whether some node would be large enough if it were empty.
    pub(super) fn could_hold(&self, requests: &Resources) -> bool {
        let mut offers = self
            .nodes
            .values()
            .filter_map(|node| node.allocatable.as_ref());
        offers.any(|offer| {
            requests
                .amounts()
                .all(|(name, wanted)| wanted <= amount(offer, name))
        })
    }

    pub(super) fn shares(&self, end: f64) -> BTreeMap<String, Vec<(f64, f64)>> {
        let shares = self.shares.iter();
        shares
            .map(|(name, series)| (name.clone(), series.clone().points(end)))
            .collect()
    }

    pub(super) fn rows(&self, end: f64) -> Vec<NodeRow> {
        const MOST_ROWS: usize = 50;
        let nodes: Vec<_> = self.nodes.iter().collect();
        let row = |group: &[(&String, &Node)]| {
            let mut cells = Vec::new();
            for (_, node) in group {
                let (busy, absent) = (
                    node.busy.clone().points(end),
                    node.absent.clone().points(end),
                );
                cells.resize(busy.len(), (0.0, 0.0, 0.0));
                let size = group.len() as f64;
                for (cell, ((begins, busy), (_, absent))) in
                    cells.iter_mut().zip(busy.into_iter().zip(absent))
                {
                    *cell = (begins, cell.1 + busy / size, cell.2 + absent / size);
                }
            }
            NodeRow {
                first: group[0].0.clone(),
                nodes: group.len(),
                cells,
            }
        };
        nodes
            .chunks(nodes.len().div_ceil(MOST_ROWS).max(1))
            .map(row)
            .collect()
    }
}
