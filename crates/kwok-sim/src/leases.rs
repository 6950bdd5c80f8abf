//! Takes and renews node leases. It has its own connections and its own bound on requests,
//! so that no burst of pods can make a node look dead.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kwok_api::object::{self, text};
use kwok_client::{Backoff, Client, Error, Mirror, Request, Resource, Update};
use rand::{Rng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::nodes::{Holder, Management, Node, Nodes, Startup};
use crate::reader::Reader;
use crate::readiness::Pending;
use crate::settings::{LEASE_NAMESPACE as NAMESPACE, LeaseSettings};
use crate::sharing::{Group, Task};
use crate::stats::Stats;
use crate::timers::Timers;

const RELEASE_TIME: Duration = Duration::from_secs(5);

/// A node's name, and its Lease after our write.
type Reply = (Arc<str>, Result<Value, Error>);

/// A Lease as we last saw it.
struct Lease {
    version: String,
    holder: Holder,
    /// The holder's identity, if it is another.
    another: Box<str>,
    node_uid: String,
    /// Stated in the Lease, or `None` if it cannot expire because it never began.
    term: Option<(Timestamp, Duration)>,
    transitions: i64,
    /// The labels and annotations of others, which our updates must carry along.
    foreign: Option<Box<(Value, Value)>>,
}

pub(crate) struct LeaseController {
    client: Client,
    reader: Arc<Reader>,
    settings: LeaseSettings,
    group: Option<Group>,
    /// Nodes whose next write names this peer as holder, so that they are never without one.
    handovers: HashMap<Arc<str>, Arc<str>>,
    nodes: Arc<Nodes>,
    node_changes: mpsc::UnboundedReceiver<Arc<str>>,
    stats: Arc<Stats>,
    clock: Clock,
    rng: StdRng,
    leases: HashMap<Arc<str>, Lease>,
    timers: Timers,
    /// Failures in a row, for nodes whose last write failed.
    failures: HashMap<Arc<str>, u32>,
    writing: HashSet<Arc<str>>,
    writes: FuturesUnordered<BoxFuture<'static, Reply>>,
    /// Nodes that we no longer select, and whose lease we have given up. Another instance with
    /// our identity may hold it by now.
    released: HashSet<Arc<str>>,
    mirror: Mirror,
}

impl LeaseController {
    pub(crate) fn new(
        client: Client,
        settings: LeaseSettings,
        group: Option<Group>,
        nodes: Arc<Nodes>,
        stats: Arc<Stats>,
        clock: Clock,
        rng: StdRng,
    ) -> Self {
        Self {
            node_changes: nodes.changes(),
            reader: Arc::new(Reader::new(client.clone(), Resource::leases())),
            client,
            settings,
            group,
            handovers: HashMap::new(),
            nodes,
            stats,
            clock,
            rng,
            leases: HashMap::new(),
            timers: Timers::default(),
            failures: HashMap::new(),
            writing: HashSet::new(),
            writes: FuturesUnordered::new(),
            released: HashSet::new(),
            mirror: Mirror::default(),
        }
    }

    pub(crate) async fn run(mut self, first_list: Pending, stop: CancellationToken) {
        let mut first_list = Some(first_list);
        if stop
            .run_until_cancelled(self.nodes.reached(Startup::NodesListed))
            .await
            .is_none()
        {
            return;
        }
        let mut updates = self
            .client
            .updates(Request::list(&Resource::leases(), NAMESPACE));
        loop {
            let listed = first_list.is_none();
            let has_room = self.writes.len() < self.settings.parallelism;
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(task) = OptionFuture::from(self.group.as_mut().map(Group::work)), if listed => match task {
                    Task::Replan => self.replan(),
                    Task::Rebalance => self.rebalance(),
                },
                Some((name, reply)) = self.writes.next() => self.written(&name, reply),
                () = self.clock.sleep_until(self.timers.earliest()), if listed && has_room => self.write_next(),
                Some(name) = self.node_changes.recv(), if listed => self.plan(&name),
                Some(update) = updates.next() => {
                    let of_group = self.group.iter().flat_map(Group::lease_names);
                    let held = (self.leases.keys().map(ToString::to_string).chain(of_group))
                        .map(|name| object::join_key(NAMESPACE, &name));
                    for update in self.mirror.apply(update, held) {
                        self.apply(update);
                    }
                    if self.mirror.has_listed() && first_list.take().is_some() {
                        self.nodes.reach(Startup::LeasesListed);
                    }
                }
            }
        }
        if self.settings.release_on_exit {
            let _ = tokio::time::timeout(RELEASE_TIME, self.release_all()).await;
        }
    }

    fn apply(&mut self, update: Update) {
        if self.group.as_mut().is_some_and(|group| group.take(&update)) {
            return;
        }
        match update {
            Update::ListStarted | Update::ListEnded => {}
            Update::Applied(lease) => self.observe(&lease),
            Update::Unreadable(lease) => tracing::warn!("{lease}"),
            Update::Deleted(lease) => {
                let name = object::name(&lease);
                let outdated = |known: &Lease| {
                    object::compare_versions(object::version(&lease), &known.version)
                        == Ordering::Less
                };
                if !self.leases.get(name).is_some_and(outdated) {
                    self.forget(&name.into());
                }
            }
            Update::Gone(key) => self.forget(&object::split_key(&key).1.into()),
            Update::Failed(error) => self.stats.warn_retrying("Cannot watch node leases", &error),
        }
    }

    fn observe(&mut self, lease: &Value) {
        let name: Arc<str> = object::name(lease).into();
        let version = object::version(lease);
        if self
            .leases
            .get(&name)
            .is_some_and(|known| object::compare_versions(version, &known.version).is_le())
        {
            return;
        }
        let (metadata, spec) = (&lease["metadata"], &lease["spec"]);
        let renewed = text(&spec["renewTime"]).parse().ok();
        let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
        let (holder, another) = match text(&spec["holderIdentity"]) {
            "" => (Holder::Nobody, ""),
            holder if holder == self.settings.identity => (Holder::Us, ""),
            holder => (Holder::Another, holder),
        };
        let seen = Lease {
            version: version.to_owned(),
            holder,
            another: another.into(),
            node_uid: text(&metadata["ownerReferences"][0]["uid"]).to_owned(),
            term: renewed.zip(
                spec["leaseDurationSeconds"]
                    .as_u64()
                    .map(Duration::from_secs),
            ),
            transitions: spec["leaseTransitions"].as_i64().unwrap_or(0),
            foreign: (!labels.is_null() || !annotations.is_null())
                .then(|| Box::new((labels.clone(), annotations.clone()))),
        };
        if seen.holder == Holder::Nobody && !self.writing.contains(&name) {
            // Taken back by `plan` if the node is ours.
            self.released.insert(name.clone());
        }
        self.leases.insert(name.clone(), seen);
        self.failures.remove(&name);
        self.plan(&name);
    }

    fn forget(&mut self, name: &Arc<str>) {
        self.leases.remove(name);
        self.plan(name);
    }

    /// Peers have come or gone.
    fn replan(&mut self) {
        self.handovers.clear();
        let others = (self.leases.iter()).filter(|(_, lease)| lease.holder != Holder::Us);
        let names: Vec<_> = others.map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| self.plan(name));
    }

    fn rebalance(&mut self) {
        let Some(group) = self.group.as_ref().filter(|_| self.handovers.is_empty()) else {
            return;
        };
        let running = (self.leases.iter()).filter(|(name, _)| {
            (self.nodes.get(name)).is_some_and(|it| it.selected && !it.stopped)
        });
        self.handovers = group.handovers(running.map(|(name, lease)| match lease.holder {
            Holder::Us => (name, &*self.settings.identity),
            Holder::Nobody | Holder::Another => (name, &*lease.another),
        }));
        let names: Vec<_> = self.handovers.keys().cloned().collect();
        names.iter().for_each(|name| self.plan(name));
    }

    /// Tells the others who holds the node, and sets the time of its next write.
    fn plan(&mut self, name: &Arc<str>) {
        let node = self.nodes.get(name);
        if node.as_ref().is_none_or(|node| node.selected) {
            self.released.remove(name);
        }
        let lease = self.leases.get(name);
        // A lease that went missing leaves the node with whoever had it, until someone makes a new one.
        if let Some(lease) = lease {
            self.nodes.set_holder(name, lease.holder);
        }
        let is_running = node.as_ref().is_some_and(|it| it.selected && !it.stopped);
        if !is_running || lease.is_none_or(|lease| lease.holder != Holder::Us) {
            self.handovers.remove(name);
        }
        let Some(node) = node.filter(|node| self.wanted_holder(name, node).is_some()) else {
            self.failures.remove(name);
            return self.timers.cancel(name);
        };
        let now = self.clock.now();
        let due = match lease {
            _ if !node.selected || self.handovers.contains_key(name) => Ok(now),
            Some(Lease {
                holder: Holder::Us,
                term: Some((renewed, _)),
                node_uid,
                ..
            }) if *node_uid == node.uid => {
                let interval =
                    (self.settings.duration / 4).mul_f64(self.rng.random_range(1.0..1.04));
                (*renewed).min(now).saturating_add(interval)
            }
            Some(Lease {
                holder: Holder::Another,
                term: Some((renewed, duration)),
                another,
                ..
            }) if !(self.group.iter()).any(|group| group.has_left(another, *renewed)) => {
                let expiry = renewed.saturating_add(*duration);
                expiry.and_then(|expiry| expiry.max(now).saturating_add(self.deference(name)))
            }
            Some(Lease {
                holder: Holder::Us, ..
            }) => Ok(now),
            _ => now.saturating_add(self.deference(name)),
        };
        let backing_off = self.failures.contains_key(name) && self.timers.due(name).is_some();
        if !self.writing.contains(name) && !backing_off {
            self.timers
                .set(name, due.unwrap_or(Timestamp::MAX).max(now));
        }
    }

    /// How long a node that is free is left to a peer.
    fn deference(&self, name: &str) -> Duration {
        match &self.group {
            Some(group) if self.nodes.management(name) != Management::Managed => {
                group.deference(name)
            }
            _ => Duration::ZERO,
        }
    }

    /// What our next write puts into `holderIdentity`; `None` if we have nothing to write.
    fn wanted_holder(&self, name: &str, node: &Node) -> Option<&str> {
        if node.selected {
            let peer = self.handovers.get(name).map(|peer| &**peer);
            return (!node.stopped).then_some(peer.unwrap_or(&self.settings.identity));
        }
        let is_ours = self.leases.get(name)?.holder == Holder::Us;
        (is_ours && !self.released.contains(name)).then_some("")
    }

    fn write_next(&mut self) {
        let Some((due, name)) = self.timers.pop_due(self.clock.now()) else {
            return;
        };
        let Some(request) = self
            .nodes
            .get(&name)
            .and_then(|node| Some(self.request(&name, &node, self.wanted_holder(&name, &node)?)))
        else {
            return;
        };
        self.stats.lease_lateness.record(self.clock.lateness(due));
        let (client, stats) = (self.client.clone(), self.stats.clone());
        let reader = self.reader.clone();
        self.writing.insert(name.clone());
        self.writes.push(
            async move {
                let reply = match stats.count_write("Lease", client.send_lean(request).await) {
                    // The watch may be behind, or broken.
                    Err(error) if error.code() == Some(409) => {
                        let fresh = reader.read(NAMESPACE, &name).await;
                        fresh.and_then(|lease| lease.ok_or_else(|| Error::from_reply(404, b"")))
                    }
                    reply => reply,
                };
                (name, reply)
            }
            .boxed(),
        );
    }

    fn request(&self, name: &str, node: &Node, holder: &str) -> Request {
        let mut body = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid}],
            },
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self.settings.duration.as_secs(),
                "renewTime": format!("{:.6}", self.clock.now()),
            },
        });
        let request = match self.leases.get(name) {
            None => Request::create(&Resource::leases(), NAMESPACE, &body),
            Some(lease) => {
                body["metadata"]["resourceVersion"] = lease.version.as_str().into();
                let passes_on = lease.holder != Holder::Us
                    || !holder.is_empty() && holder != self.settings.identity;
                let transitions = lease.transitions + i64::from(passes_on);
                if transitions > 0 {
                    body["spec"]["leaseTransitions"] = transitions.into();
                }
                // A new time would count as a heartbeat.
                if let Some((renewed, _)) = lease.term.filter(|_| node.stopped) {
                    body["spec"]["renewTime"] = format!("{renewed:.6}").into();
                }
                if let Some(foreign) = &lease.foreign {
                    body["metadata"]["labels"] = foreign.0.clone();
                    body["metadata"]["annotations"] = foreign.1.clone();
                }
                Request::update(&Resource::leases(), NAMESPACE, name, &body)
            }
        };
        let [shortest, longest] = [5, 60].map(Duration::from_secs);
        request.timeout((self.settings.duration / 4).clamp(shortest, longest))
    }

    fn written(&mut self, name: &Arc<str>, reply: Result<Value, Error>) {
        self.writing.remove(name);
        match reply {
            Ok(lease) => {
                // The reply is the truth, even if a restore has turned versions back.
                self.leases.remove(name);
                self.observe(&lease);
            }
            Err(error) => {
                if error.is_not_found() {
                    // Either the lease is gone, or a new cluster has yet to make its namespace.
                    self.leases.remove(name);
                } else {
                    self.stats
                        .warn_retrying("Cannot write a node lease", &error);
                }
                let failures = self.failures.entry(name.clone()).or_default();
                *failures += 1;
                let longest = (self.settings.duration / 8).min(Duration::from_secs(7));
                let pause = Backoff::new(Duration::from_millis(50), longest).pause(*failures);
                self.timers.set(name, self.clock.after(pause));
            }
        }
    }

    /// Lets a successor with another identity take over at once, not when the leases expire.
    async fn release_all(&mut self) {
        // First, so that no peer leaves a free node to us.
        OptionFuture::from(self.group.as_mut().map(Group::leave)).await;
        while let Some((name, reply)) = self.writes.next().await {
            self.written(&name, reply);
        }
        let ours = self
            .leases
            .iter()
            .filter(|(_, lease)| lease.holder == Holder::Us);
        let live = ours.filter_map(|(name, _)| {
            Some((name, self.nodes.get(name).filter(|node| !node.stopped)?))
        });
        let requests: Vec<_> = live
            .map(|(name, node)| self.request(name, &node, ""))
            .collect();
        let client = self.client.clone();
        futures::stream::iter(requests)
            .for_each_concurrent(32, |request| client.send_retrying(request).map(drop))
            .await;
    }
}
