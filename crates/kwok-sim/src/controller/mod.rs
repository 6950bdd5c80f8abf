//! One controller per kind: follows its objects, and plays each one's turns, one at a time.
//!
//! This file is the event loop and the bookkeeping of versions; `turn` decides, and `plays` carries it out.

mod endpoint;
mod entry;
mod explain;
mod host;
mod plays;
mod pods;
mod quarantine;
mod turn;

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use jiff::Timestamp;
use kwok_api::object;
use kwok_client::{Mirror, MissingRight, Request, Resource, Unreadable, Update};
use kwok_engine::{ResourceRef, StageSet};
use rand::rngs::StdRng;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use self::entry::{Budget, Entry, Work};
use self::plays::Played;
use self::pods::Pods;
use self::quarantine::Quarantine;
use crate::context::Context;
use crate::explain::Explanation;
use crate::nodes::{Standing, Startup};
use crate::reader::Reader;
use crate::readiness::Pending;
use crate::settings::NodeSelection;
use crate::stats::Load;
use crate::timers::Timers;

/// The controller finishes its plays and ends when the sender is dropped.
pub(crate) enum Command {
    Stages(StageSet),
    Explain(Value, oneshot::Sender<Explanation>),
}

/// Tells the supervisor each time that a kind's watch begins to work, or is refused.
pub(crate) type HealthReports = mpsc::UnboundedSender<(ResourceRef, Result<(), String>)>;

pub(crate) struct Controller {
    context: Arc<Context>,
    reader: Arc<Reader>,
    kind: ResourceRef,
    in_force: StageSet,
    /// Those in force, less the suspended ones.
    stages: StageSet,
    quarantine: Quarantine,
    rng: StdRng,

    entries: HashMap<Arc<str>, Entry>,
    pods: Pods,
    managed: usize,
    budget: Budget,
    timers: Timers,
    /// Objects with something due, and since when.
    queue: VecDeque<(Timestamp, Arc<str>)>,
    slots: Arc<Semaphore>,
    plays: FuturesUnordered<BoxFuture<'static, Played>>,

    mirror: Mirror,
    first_list: Option<Pending>,
    health: Option<Result<(), String>>,
    logged_notes: HashSet<String>,
}

impl Controller {
    pub(crate) fn new(
        context: Arc<Context>,
        resource: Resource,
        stages: StageSet,
        rng: StdRng,
        first_list: Pending,
    ) -> Self {
        let kind = ResourceRef::new(&resource.api_version, &resource.kind);
        Self {
            slots: Arc::new(Semaphore::new(context.settings.parallelism(&kind))),
            pods: Pods::new(context.nodes.clone()),
            reader: Arc::new(Reader::new(context.client.clone(), resource)),
            context,
            kind,
            in_force: stages.clone(),
            stages,
            quarantine: Quarantine::default(),
            rng,
            entries: HashMap::new(),
            managed: 0,
            budget: Budget::default(),
            timers: Timers::default(),
            queue: VecDeque::new(),
            plays: FuturesUnordered::new(),
            mirror: Mirror::default(),
            first_list: Some(first_list),
            health: None,
            logged_notes: HashSet::new(),
        }
    }

    pub(crate) async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Command>,
        health: HealthReports,
    ) {
        let (nodes, clock) = (self.context.nodes.clone(), self.context.clock);
        let mut node_changes = if self.kind.is_pod() || self.kind.is_node() {
            nodes.changes()
        } else {
            mpsc::unbounded_channel().1
        };
        let mut changes = self.follow();
        let mut next_slot = None;
        loop {
            if next_slot.is_none() && !self.queue.is_empty() && self.first_list.is_none() {
                // Kept from round to round, so that it keeps its place among those waiting for a slot.
                next_slot = Some(Box::pin(self.slots.clone().acquire_owned()));
            }
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    None => break,
                    Some(Command::Explain(object, reply)) => drop(reply.send(self.explain(&object))),
                    Some(Command::Stages(stages)) => {
                        self.quarantine = Quarantine::default();
                        self.in_force = stages;
                        changes = self.start_over();
                    }
                },
                Some(played) = self.plays.next() => self.finish(played),
                Some(Ok(slot)) = futures::future::OptionFuture::from(next_slot.as_mut()) => {
                    next_slot = None;
                    self.dequeue(slot);
                }
                Some(node) = node_changes.recv() => self.node_changed(&node),
                () = clock.sleep_until(self.timers.earliest()) => self.ring(),
                () = clock.sleep_until(self.quarantine.suspension_ends) => {
                    self.quarantine.end_suspensions();
                    changes = self.start_over();
                }
                Some(update) = changes.next() => {
                    for update in self.mirror.apply(update, self.entries.keys()) {
                        self.apply(update, &health);
                    }
                }
            }
            self.report_load();
            // A list arrives faster than it is handled, and must not keep other kinds off the thread.
            tokio::task::coop::consume_budget().await;
        }
        drop(next_slot);
        while self.plays.next().await.is_some() {}
        self.context
            .stats
            .set_load(&self.kind.kind, Load::default());
    }

    /// Settled objects are not kept, so new stages need a new list.
    fn start_over(&mut self) -> BoxStream<'static, Update> {
        self.stages = self.in_force.clone();
        self.follow()
    }

    fn follow(&self) -> BoxStream<'static, Update> {
        let list = Request::list(&self.reader.resource, "");
        let single = match &self.context.settings.selection {
            NodeSelection::Single(name) => name.as_str(),
            _ => "",
        };
        let client = self.context.client.clone();
        if !self.kind.is_pod() {
            let narrowed = self.kind.is_node() && !single.is_empty();
            return client.updates(if narrowed {
                list.query("fieldSelector", format!("metadata.name={single}"))
            } else {
                list
            });
        }
        let bound = if single.is_empty() {
            "spec.nodeName!=".to_owned()
        } else {
            format!("spec.nodeName={single}")
        };
        let nodes = self.context.nodes.clone();
        let after_nodes = async move {
            nodes.ready_for_pods().await;
            client.updates(list.query("fieldSelector", bound))
        };
        futures::stream::once(after_nodes).flatten().boxed()
    }

    fn apply(&mut self, update: Update, health: &HealthReports) {
        let mut state = Ok(());
        match update {
            Update::ListStarted => return,
            Update::Applied(object) => self.arrived(object),
            Update::Unreadable(object) => self.skip(&object),
            Update::Gone(key) => self.forget(&key),
            Update::Deleted(object) => {
                let key = object::key(&object);
                if self
                    .entries
                    .get(key.as_str())
                    .is_some_and(|entry| *entry.uid == *object::uid(&object))
                {
                    self.forget(&key);
                }
            }
            Update::ListEnded => self.list_ended(),
            Update::Failed(error) => {
                self.context.stats.complain(
                    "Cannot watch objects",
                    &format_args!("{}: {error}", self.kind),
                );
                if error.is_transient() {
                    return;
                }
                let message = error.to_string();
                state = Err(match MissingRight::named_in(&message) {
                    Some(right) => format!("{message}; {right}"),
                    None => message,
                });
            }
        }
        if (state.is_err() || !self.mirror.is_listing()) && self.health.as_ref() != Some(&state) {
            self.health = Some(state.clone());
            let _ = health.send((self.kind.clone(), state));
        }
    }

    fn list_ended(&mut self) {
        if self.first_list.take().is_some() {
            // They were queued under their creation times, since a strict node admits the oldest first.
            self.queue.make_contiguous().sort();
            let now = self.context.clock.now();
            self.queue.iter_mut().for_each(|(since, _)| *since = now);
            if self.kind.is_node() {
                self.context.nodes.reach(Startup::NodesListed);
            }
        }
    }

    /// Only the list and the watch introduce objects; replies just update those that are known.
    fn arrived(&mut self, object: Value) {
        let name = object::key(&object);
        let key = self
            .entries
            .get_key_value(name.as_str())
            .map_or_else(|| name.as_str().into(), |(key, _)| Arc::clone(key));
        if let Some(entry) = self.entries.get_mut(&key) {
            let age = object::compare_versions(object::version(&object), &entry.version);
            let same = *entry.uid == *object::uid(&object);
            match age {
                Ordering::Less | Ordering::Equal if !self.mirror.is_listing() => return,
                // Either our own write overtook the list, or the cluster was restored. Only the server knows.
                Ordering::Less if same => {
                    entry.unreadable = false;
                    return self.read_again(&key);
                }
                _ if same => {}
                _ => self.forget(&key),
            }
        }
        let entry = self.entries.entry(key.clone());
        let entry = entry.or_insert_with(|| Entry::new(object::uid(&object)));
        entry.unreadable = false;
        if let Some(Work::Playing(newer)) =
            entry.activity.as_mut().map(|activity| &mut activity.work)
        {
            entry.version = object::version(&object).into();
            *newer = Some(object);
            return;
        }
        self.absorb(&key, &object);
        self.decide(&key, object, None);
    }

    /// The object keeps what it holds, such as an address or a lease, until it is readable again or gone.
    fn skip(&mut self, object: &Unreadable) {
        let key: Arc<str> = object.key().into();
        if let Some(entry) = self.entries.get(&key) {
            let age = object::compare_versions(&object.version, &entry.version);
            if age.is_le() && !self.mirror.is_listing() {
                return;
            } else if *entry.uid != *object.uid {
                self.forget(&key);
            }
        }
        self.timers.cancel(&key);
        self.set_standing(&key, None);
        let entry = self.entries.entry(key);
        let entry = entry.or_insert_with(|| Entry::new(&object.uid));
        entry.version = object.version.as_str().into();
        if !std::mem::replace(&mut entry.unreadable, true) {
            tracing::warn!("{object}; it is skipped");
        }
    }

    /// Takes `object` as the newest version.
    fn absorb(&mut self, key: &Arc<str>, object: &Value) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        if *entry.version != *object::version(object) {
            entry.version = object::version(object).into();
            if let Some(activity) = &mut entry.activity {
                if std::mem::take(&mut activity.unanswered) {
                    activity.schedule.stage_ran(true);
                }
                activity.schedule.object_changed();
                activity.not_before = None;
            }
        }
        if self.kind.is_pod() {
            for loser in self.pods.observe(key, object) {
                self.enqueue(&loser, self.context.clock.now());
            }
        } else if self.kind.is_node() {
            self.context.nodes.observe(key, object);
        }
    }

    fn forget(&mut self, key: &str) {
        self.set_standing(key, None);
        let Some((key, _)) = self.entries.remove_entry(key) else {
            return;
        };
        self.timers.cancel(&key);
        self.pods.forget(&key);
        if self.kind.is_node() {
            self.context.nodes.forget(&key);
        }
    }

    fn set_standing(&mut self, key: &str, standing: Option<Standing>) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let before = std::mem::replace(&mut entry.standing, standing);
        self.managed += usize::from(standing == Some(Standing::Managed));
        self.managed -= usize::from(before == Some(Standing::Managed));
    }

    fn node_changed(&mut self, node: &Arc<str>) {
        let standing = self.context.nodes.standing(node);
        let keys = if self.kind.is_pod() {
            self.pods.on_node(node).cloned().collect()
        } else {
            vec![node.clone()]
        };
        for key in keys {
            let Some(entry) = self.entries.get(&key) else {
                continue;
            };
            if entry.standing.is_none_or(|known| known == standing) {
                continue;
            }
            let orphaned = standing == Standing::Absent && self.pods.is_deleting(&key);
            let planned = self.kind.is_node()
                && (entry.standing, standing) == (Some(Standing::Acquiring), Standing::Managed)
                && entry
                    .activity
                    .as_ref()
                    .is_none_or(|activity| !activity.parked);
            if !planned && (standing == Standing::Managed || orphaned || entry.activity.is_some()) {
                self.wake(&key, None);
            } else {
                self.set_standing(&key, Some(standing));
            }
        }
    }

    fn ring(&mut self) {
        let Some((due, key)) = self.timers.pop_due(self.context.clock.now()) else {
            return;
        };
        if let Some(activity) = self
            .entries
            .get_mut(&key)
            .and_then(|entry| entry.activity.as_mut())
        {
            activity.schedule.woke();
        }
        self.enqueue(&key, due);
    }

    fn dequeue(&mut self, slot: OwnedSemaphorePermit) {
        let Some((since, key)) = self.queue.pop_front() else {
            return;
        };
        let activity = self
            .entries
            .get_mut(&key)
            .and_then(|entry| entry.activity.as_mut());
        if let Some(activity) = activity.filter(|activity| matches!(activity.work, Work::Queued)) {
            activity.work = Work::Idle;
            self.context
                .stats
                .stage_lateness
                .record(self.context.clock.since(since));
            self.wake(&key, Some(slot));
        }
    }

    fn report_load(&self) {
        let load = Load {
            managed: self.managed,
            queued: self.queue.len(),
            waiting: self.timers.len(),
            addresses: self.pods.addresses_in_use(),
        };
        self.context.stats.set_load(&self.kind.kind, load);
    }
}
