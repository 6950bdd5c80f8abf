//! Instances with the same selectors form a group, which shares out nodes and kinds.
//!
//! The group's Leases lie among those of the nodes. So they need no further right, and one watch
//! shows both in the order in which they were written.

mod balance;
mod roster;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use jiff::Timestamp;
use kwok_api::object::{self, text};
use kwok_client::{Backoff, Client, Error, Request, Resource, Update};
use kwok_engine::machine::lot;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use self::roster::{Post, Roster, later};
use crate::clock::Clock;
use crate::duties::Application;
use crate::nodes::Nodes;
use crate::settings::{LEASE_NAMESPACE, Settings};
use crate::stats::Stats;

/// Has the group's name.
const GROUP_LABEL: &str = "kwok.sim/group";
/// What an instance has its nodes advertise, as JSON.
const ENDPOINT_ANNOTATION: &str = "kwok.sim/endpoint";
/// How long a free node is left to the instance that it falls to.
const DEFERENCE: Duration = Duration::from_secs(3);
/// Replicas start together, and nodes should move only once.
const SETTLING: Duration = Duration::from_secs(1);
/// In one round, so that renewals are not held up.
const MOST_HANDOVERS: usize = 1000;
const REFUSED: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));
const FAILED: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// What the lease controller has to do next.
pub(crate) enum Task {
    /// Peers have come or gone, so leases may be free.
    Replan,
    Rebalance,
}

/// Of the last writes to a post.
struct Failures {
    count: u32,
    retry_at: Timestamp,
    is_refusal: bool,
}

pub(crate) struct Group {
    client: Client,
    nodes: Arc<Nodes>,
    stats: Arc<Stats>,
    clock: Clock,
    name: String,
    /// That of our seat.
    term: Duration,
    endpoint: String,
    roster: Roster,
    /// When the list under way began.
    listing_since: Option<Timestamp>,
    applications: mpsc::UnboundedReceiver<Application>,
    /// The controllers of each kind.
    applicants: BTreeMap<Post, Vec<watch::Sender<bool>>>,
    write: Option<BoxFuture<'static, (Post, Result<Value, Error>)>>,
    failures: BTreeMap<Post, Failures>,
    rebalance_at: Option<Timestamp>,
    /// A list has ended, or a Lease of the group has changed, since peers were counted.
    has_news: bool,
}

impl Group {
    /// `None` for an instance that works alone.
    pub(crate) fn new(
        client: Client,
        settings: &Settings,
        (nodes, stats): (Arc<Nodes>, Arc<Stats>),
        clock: Clock,
        applications: mpsc::UnboundedReceiver<Application>,
    ) -> Option<Self> {
        let (leases, name) = settings.leases.as_ref().zip(settings.group.clone())?;
        // So that a dead instance's nodes have a new one well before their leases run out.
        let term = Duration::from_secs((leases.duration.as_secs() * 3 / 8).clamp(3, 15));
        Some(Self {
            client,
            nodes,
            stats,
            clock,
            name,
            term,
            endpoint: json!(settings.endpoint).to_string(),
            roster: Roster::new(&leases.identity),
            listing_since: None,
            applications,
            applicants: BTreeMap::new(),
            write: None,
            failures: BTreeMap::new(),
            rebalance_at: None,
            has_news: false,
        })
    }

    fn lease_name(&self, post: &Post) -> String {
        format!("kwok.{}.{post}", self.name)
    }

    fn post_of(&self, lease_name: &str) -> Option<Post> {
        let rest = lease_name.strip_prefix("kwok.")?.strip_prefix(&self.name)?;
        rest.strip_prefix('.').map(Post::named)
    }

    pub(crate) fn lease_names(&self) -> impl Iterator<Item = String> {
        self.roster.records.keys().map(|post| self.lease_name(post))
    }

    /// Sees each update of the list and the watch. Returns whether it was about a Lease of the group.
    pub(crate) fn take(&mut self, update: &Update) -> bool {
        let name = match update {
            Update::Applied(lease) | Update::Deleted(lease) => object::name(lease),
            Update::Gone(key) => object::split_key(key).1,
            Update::ListStarted => {
                self.listing_since = Some(self.clock.now());
                return false;
            }
            Update::ListEnded => {
                if let Some(since) = self.listing_since.take() {
                    self.roster.heard(since, self.clock.now());
                }
                self.has_news = true;
                return false;
            }
            Update::Unreadable(_) | Update::Failed(_) => return false,
        };
        let Some(post) = self.post_of(name) else {
            return false;
        };
        match update {
            Update::Applied(lease) => self.observe(post, lease),
            Update::Deleted(lease) if self.age_of(&post, lease).is_lt() => {}
            _ => drop(self.roster.records.remove(&post)),
        }
        self.has_news = true;
        true
    }

    fn observe(&mut self, post: Post, lease: &Value) {
        let (is_listing, spec) = (self.listing_since.is_some(), &lease["spec"]);
        if !is_listing
            && spec["holderIdentity"] == *self.roster.identity
            && let Ok(renewed) = text(&spec["renewTime"]).parse()
        {
            self.roster.heard(renewed, self.clock.now());
        }
        // A list is the truth, even if a restore has turned versions back.
        if is_listing || self.age_of(&post, lease).is_gt() {
            self.store(post, lease);
        }
    }

    fn age_of(&self, post: &Post, lease: &Value) -> std::cmp::Ordering {
        (self.roster.records.get(post)).map_or(std::cmp::Ordering::Greater, |known| {
            object::compare_versions(object::version(lease), &known.version)
        })
    }

    fn store(&mut self, post: Post, lease: &Value) {
        let endpoint = object::annotation(lease, ENDPOINT_ANNOTATION);
        if let Some(Ok(endpoint)) =
            (endpoint.filter(|it| *it != self.endpoint)).map(serde_json::from_str)
        {
            self.nodes.add_peer_endpoint(endpoint);
        }
        self.failures.remove(&post);
        self.roster.store(post, lease, self.clock.now());
    }

    /// Keeps our seat and our kinds until there is a task. It may be cancelled at any time, and
    /// must not be called before the first list has ended.
    pub(crate) async fn work(&mut self) -> Task {
        loop {
            let now = self.clock.now();
            if std::mem::take(&mut self.has_news) && self.roster.count_peers() {
                let instances = self.roster.peers.len() + 1;
                tracing::info!(
                    instances,
                    "The instances that share these nodes have changed"
                );
                self.nodes.expect_peers();
                self.rebalance_at = (instances > 1).then(|| later(now, SETTLING));
                return Task::Replan;
            }
            self.tell_applicants(now);
            if self.rebalance_at.take_if(|at| *at <= now).is_some() {
                self.rebalance_at = Some(later(now, self.term / 3));
                return Task::Rebalance;
            }
            let next_write = self.write.is_none().then(|| self.next_write(now)).flatten();
            if let Some((due, post, holder)) = &next_write
                && *due <= now
            {
                let (client, stats, post) = (self.client.clone(), self.stats.clone(), post.clone());
                let request = self.request(&post, holder);
                let write = async move {
                    let reply = client.send_lean(request).await;
                    (post, stats.count_write("Lease", reply))
                };
                self.write = Some(write.boxed());
                continue;
            }
            let seat = self.roster.held_by_us(&self.roster.seat());
            let lapse = seat.map(|seat| seat.expires).filter(|at| *at > now);
            let wake = [next_write.map(|it| it.0), self.rebalance_at, lapse];
            tokio::select! {
                biased;
                Some((post, reply)) = OptionFuture::from(self.write.as_mut()) => {
                    self.write = None;
                    self.written(post, reply);
                }
                Some((kind, applicant)) = self.applications.recv() => {
                    self.applicants.entry(post_for(kind)).or_default().push(applicant);
                }
                () = self.clock.sleep_until(wake.into_iter().flatten().min()) => {}
            }
        }
    }

    fn is_refused(&self, post: &Post) -> bool {
        self.failures.get(post).is_some_and(|it| it.is_refusal)
    }

    /// Without a seat we are unknown to the others, and work as if there were none.
    fn is_outsider(&self) -> bool {
        !self.failures.is_empty() && self.is_refused(&self.roster.seat())
    }

    fn is_seated(&self, now: Timestamp) -> bool {
        let seat = self.roster.held_by_us(&self.roster.seat());
        seat.is_some_and(|seat| seat.expires > now)
    }

    fn tell_applicants(&mut self, now: Timestamp) {
        self.applicants.retain(|_, applicants| {
            applicants.retain(|applicant| !applicant.is_closed());
            !applicants.is_empty()
        });
        // Once our seat has lapsed, a peer may take our kinds before we hear of it.
        let is_safe = self.roster.peers.is_empty() || self.is_seated(now);
        for (post, applicants) in &self.applicants {
            let is_ours = self.is_outsider()
                || self.is_refused(post)
                || is_safe && self.roster.held_by_us(post).is_some();
            for applicant in applicants {
                applicant.send_if_modified(|was| std::mem::replace(was, is_ours) != is_ours);
            }
        }
    }

    /// When it is due, to which post, and the holder that it names.
    fn next_write(&self, now: Timestamp) -> Option<(Timestamp, Post, Arc<str>)> {
        let Roster {
            identity,
            records,
            peers,
            ..
        } = &self.roster;
        let seat = self.roster.seat();
        let held = self.roster.held_by_us(&seat);
        let renewal = held.map_or(now, |seat| later(seat.renewed.min(now), self.term / 3));
        let mut writes = vec![(renewal, seat, identity.clone())];
        if self.is_seated(now) {
            let is_vacant = |post: &&Post| {
                let record = records.get(*post);
                record.is_none_or(|it| it.holder != *identity && !peers.contains(&it.holder))
            };
            let vacant = self.applicants.keys().filter(is_vacant);
            writes.extend(vacant.map(|post| (now, post.clone(), identity.clone())));
            let unplayed = records.keys().filter(|post| {
                matches!(post, Post::Kind(_))
                    && self.roster.held_by_us(post).is_some()
                    && !self.applicants.contains_key(*post)
            });
            writes.extend(unplayed.map(|post| (now, post.clone(), "".into())));
        }
        for (due, post, _) in &mut writes {
            *due = (self.failures.get(post)).map_or(*due, |it| it.retry_at.max(*due));
        }
        writes.into_iter().min()
    }

    fn request(&self, post: &Post, holder: &str) -> Request {
        let name = self.lease_name(post);
        let mut body = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "namespace": LEASE_NAMESPACE, "labels": {GROUP_LABEL: self.name}},
            "spec": {"holderIdentity": holder, "renewTime": format!("{:.6}", self.clock.now())},
        });
        if matches!(post, Post::Seat(_)) {
            body["metadata"]["annotations"] = json!({ENDPOINT_ANNOTATION: self.endpoint});
            body["spec"]["leaseDurationSeconds"] = self.term.as_secs().into();
        }
        let request = match self.roster.records.get(post) {
            None => Request::create(&Resource::leases(), LEASE_NAMESPACE, &body),
            Some(record) => {
                body["metadata"]["resourceVersion"] = record.version.as_str().into();
                Request::update(&Resource::leases(), LEASE_NAMESPACE, &name, &body)
            }
        };
        request.timeout(Duration::from_secs(5))
    }

    fn written(&mut self, post: Post, reply: Result<Value, Error>) {
        let error = match reply {
            Ok(lease) if self.age_of(&post, &lease).is_gt() => return self.store(post, &lease),
            Ok(_) => return,
            Err(error) => error,
        };
        match error.code() {
            Some(404) => drop(self.roster.records.remove(&post)),
            // We wait for the watch. A read could show a holder whose seat we have yet to see.
            Some(409) => {}
            _ => (self.stats).warn_retrying("Cannot agree with other instances", &error),
        }
        let count = self.failures.get(&post).map_or(0, |it| it.count);
        let count = count.saturating_add(1);
        let is_refusal = matches!(error.code(), Some(400 | 403 | 422));
        let pause = if is_refusal { REFUSED } else { FAILED }.pause(count);
        let failures = Failures {
            count,
            retry_at: self.clock.after(pause),
            is_refusal,
        };
        self.failures.insert(post, failures);
    }

    /// How long we leave this node to another instance, once it is free.
    pub(crate) fn deference(&self, node: &str) -> Duration {
        let draw = |instance: &str| lot(&[instance, node]);
        let Roster {
            identity, peers, ..
        } = &self.roster;
        match peers.iter().any(|peer| draw(peer) > draw(identity)) && !self.is_outsider() {
            true => DEFERENCE,
            false => Duration::ZERO,
        }
    }

    /// Whether a node's lease is free before its time, since its holder has left the group.
    pub(crate) fn has_left(&self, holder: &str, renewed: Timestamp) -> bool {
        self.roster.has_left(holder, renewed)
    }

    /// Which of our nodes are to go to which peer. `held` has each running node, and its holder.
    pub(crate) fn handovers<'a>(
        &self,
        held: impl Iterator<Item = (&'a Arc<str>, &'a str)>,
    ) -> HashMap<Arc<str>, Arc<str>> {
        let (now, identity) = (self.clock.now(), &self.roster.identity);
        if !self.is_seated(now) || self.roster.has_overdue_peer(now) {
            return HashMap::new();
        }
        let instances: BTreeSet<_> = self.roster.peers.iter().chain([identity]).collect();
        let instances: Vec<_> = instances.into_iter().collect();
        let position = |holder: &str| instances.binary_search_by(|it| (***it).cmp(holder)).ok();
        let (mut loads, mut ours) = (vec![0; instances.len()], Vec::new());
        for (node, holder) in held {
            if let Some(index) = position(holder) {
                loads[index] += 1;
            }
            if *holder == **identity {
                ours.push(node.clone());
            }
        }
        let transfers = position(identity).map(|us| balance::transfers(&loads, us));
        let receivers = (transfers.into_iter().flatten())
            .flat_map(|(to, count)| std::iter::repeat_n(Arc::clone(instances[to]), count));
        (ours.into_iter().zip(receivers))
            .take(MOST_HANDOVERS)
            .collect()
    }

    /// Gives up our seat, and with it our kinds.
    pub(crate) async fn leave(&mut self) {
        if let Some((post, reply)) = OptionFuture::from(self.write.take()).await {
            self.written(post, reply);
        }
        let seat = self.roster.seat();
        if self.roster.held_by_us(&seat).is_some() {
            let _ = self.client.send_retrying(self.request(&seat, "")).await;
        }
    }
}

/// A Lease's name has at most 253 characters.
fn post_for(kind: String) -> Post {
    Post::Kind(match kind.len() > 200 {
        true => format!("kind-{:016x}", lot(&[&kind])),
        false => kind,
    })
}
