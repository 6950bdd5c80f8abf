//! One controller per kind: follows its objects, and plays each one's turns, one at a time.
//!
//! This file is the event loop. `watch` keeps track of versions, `turn` decides, and `plays` carries it out.

mod due;
mod entry;
mod explain;
mod host;
mod intents;
mod plays;
mod span;
mod throttle;
mod turn;
mod watch;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kwok_client::{Mirror, Request, Resource, Update};
use kwok_engine::{ResourceRef, StageSet};
use rand::rngs::StdRng;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use self::entry::{Budget, Entry, Work};
use self::plays::Played;
use self::throttle::Throttle;
use crate::agents::{self, Agent};
use crate::context::Context;
use crate::explain::Explanation;
use crate::kinds::{self, Kind};
use crate::nodes::Management;
use crate::reader::Reader;
use crate::readiness::Pending;
use crate::stats::Load;
use crate::timers::Timers;
use crate::wakeups::Inbox;

/// For a thread that runs controllers: templates and expressions recurse up to their depth limits.
pub(crate) const STACK_SIZE: usize = 16 << 20;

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
    resource: ResourceRef,
    kind: Box<dyn Kind>,
    agents: Vec<Box<dyn Agent>>,
    /// Whether the objects that are on no node are ours to play.
    on_duty: tokio::sync::watch::Receiver<bool>,
    in_force: StageSet,
    /// Those in force, less the suspended ones.
    stages: StageSet,
    throttle: Throttle,
    rng: StdRng,

    entries: HashMap<Arc<str>, Entry>,
    managed: usize,
    budget: Budget,
    timers: Timers,
    /// Objects with something due, and since when.
    queue: VecDeque<(Timestamp, Arc<str>)>,
    slots: Arc<Semaphore>,
    plays: FuturesUnordered<BoxFuture<'static, Played>>,
    /// Objects that another one has woken.
    woken: mpsc::UnboundedReceiver<Arc<str>>,
    inbox: Inbox,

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
        let reader = Arc::new(Reader::new(context.client.clone(), resource));
        let resource = ResourceRef::new(&reader.resource.api_version, &reader.resource.kind);
        let kind = kinds::of(&resource, context.clone());
        kind.stages_in_force(&stages);
        let (inbox, woken) = mpsc::unbounded_channel();
        let on_duty = match kind.is_on_nodes() {
            true => tokio::sync::watch::channel(false).1,
            false => context.duties.apply_for(&reader.resource),
        };
        Self {
            on_duty,
            slots: Arc::new(Semaphore::new(kind.parallelism())),
            agents: agents::of(&resource, &context.settings),
            context,
            reader,
            resource,
            kind,
            in_force: stages.clone(),
            stages,
            throttle: Throttle::default(),
            rng,
            entries: HashMap::new(),
            managed: 0,
            budget: Budget::default(),
            timers: Timers::default(),
            queue: VecDeque::new(),
            plays: FuturesUnordered::new(),
            woken,
            inbox,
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
        let clock = self.context.clock;
        let mut node_changes = self.kind.node_changes();
        let mut changes = self.follow();
        let mut next_slot = None;
        let mut duty = self.on_duty.clone();
        let mut has_peers = duty.has_changed().is_ok();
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
                        self.throttle = Throttle::default();
                        self.kind.stages_in_force(&stages);
                        self.in_force = stages;
                        changes = self.start_over();
                    }
                },
                changed = duty.changed(), if has_peers => match changed {
                    // Settled objects are not kept.
                    Ok(()) if *duty.borrow() => changes = self.follow(),
                    Ok(()) => self.stand_down(),
                    Err(_) => has_peers = false,
                },
                Some(played) = self.plays.next() => self.finish(played),
                Some(Ok(slot)) = futures::future::OptionFuture::from(next_slot.as_mut()) => {
                    next_slot = None;
                    self.dequeue(slot);
                }
                Some(node) = node_changes.recv() => self.node_changed(&node),
                key = std::future::poll_fn(|cx| self.kind.poll_news(cx)) => self.enqueue(&key, clock.now()),
                Some(key) = self.woken.recv() => self.retry_now(&key),
                () = clock.sleep_until(self.timers.earliest()) => self.fire_timer(),
                () = clock.sleep_until(self.throttle.suspension_ends) => {
                    self.throttle.end_suspensions();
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
            .set_load(&self.resource.kind, Load::default());
    }

    /// Settled objects are not kept, so new stages need a new list.
    fn start_over(&mut self) -> BoxStream<'static, Update> {
        self.stages = self.in_force.clone();
        self.follow()
    }

    fn follow(&self) -> BoxStream<'static, Update> {
        let mut list = Request::list(&self.reader.resource, "");
        if let Some(selector) = self.kind.field_selector() {
            list = list.query("fieldSelector", selector);
        }
        let updates = self.context.client.updates(list);
        let ready = self.kind.ready_to_list();
        ready.map(|()| updates).flatten_stream().boxed()
    }

    /// `None` if the object is disregarded.
    fn management(&self, key: &str, object: &Value) -> Option<Management> {
        (!self.context.settings.disregards(object)).then(|| match self.kind.node_of(key) {
            Some(node) => self.context.nodes.management(node),
            None if *self.on_duty.borrow() => Management::Managed,
            None => Management::LeasedByAnother,
        })
    }

    fn set_management(&mut self, key: &str, management: Option<Management>) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let before = std::mem::replace(&mut entry.management, management);
        if management == Some(Management::Stopped) {
            self.kind.kubelet_stopped(key);
        }
        self.managed += usize::from(management == Some(Management::Managed));
        self.managed -= usize::from(before == Some(Management::Managed));
    }

    /// Another instance plays the kind now. What waits is dropped when its turn comes.
    fn stand_down(&mut self) {
        for entry in self.entries.values_mut() {
            entry.management = entry.management.map(|_| Management::LeasedByAnother);
        }
        self.managed = 0;
    }

    fn node_changed(&mut self, node: &Arc<str>) {
        let management = self.context.nodes.management(node);
        for key in self.kind.on_node(node) {
            let Some(entry) = self.entries.get(&key) else {
                continue;
            };
            if entry.management.is_none_or(|known| known == management) {
                continue;
            }
            let orphaned = management == Management::Absent && self.kind.may_need_release(&key);
            let planned = self.kind.plans_while_acquiring()
                && (entry.management, management)
                    == (Some(Management::Acquiring), Management::Managed)
                && entry
                    .activity
                    .as_ref()
                    .is_none_or(|activity| !activity.parked);
            if !planned
                && (management == Management::Managed || orphaned || entry.activity.is_some())
            {
                self.wake(&key, None);
            } else if management != Management::Acquiring
                || entry.management == Some(Management::Managed)
            {
                // One that passes from another's hands must not count as planned when it is ours.
                self.set_management(&key, Some(management));
            }
        }
    }

    fn fire_timer(&mut self) {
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
                .record(self.context.clock.lateness(since));
            self.wake(&key, Some(slot));
        }
    }

    fn report_load(&self) {
        let load = Load {
            managed: self.managed,
            queued: self.queue.len(),
            waiting: self.timers.len(),
            addresses: self.kind.addresses_in_use(),
        };
        self.context.stats.set_load(&self.resource.kind, load);
    }
}
