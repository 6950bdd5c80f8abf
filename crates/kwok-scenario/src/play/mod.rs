//! Plays one run on its cluster, step by step.

mod actor;
mod agenda;
mod api;
mod health;
mod pace;
mod watch;

use std::cmp::Ordering;
use std::time::Duration;

use kwok::{Cluster, Error, ErrorKind, Result};
use kwok_api::object;
use kwok_client::{Client, Request, Resource};

use self::actor::Actor;
use self::agenda::Agenda;
use self::api::Api;
use self::health::Members;
use self::pace::Pace;
use self::watch::Watcher;
use crate::input::Plan;
use crate::input::variant::Variant;
use crate::measure::{FINE_STEP, History, Ledger, Record};
use crate::results::Run;
use crate::statistics::rounded;

/// Outlasts a node's grace, a pod's toleration of it, and a Job's longest back-off.
const PATIENCE: f64 = 900.0;
/// In real time, for jobs that are too large for every node.
const SHORT_PATIENCE: f64 = 5.0;
/// While a plain scenario's cluster is at rest.
const RESTING_STEP: f64 = 60.0;
/// All the components of a cluster with nothing added.
const STOCK: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kwok-controller",
];
/// Keeps a burst from piling up events in memory.
const MOST_AT_ONCE: usize = 500;

/// Receives each job once it has been measured.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&Record) -> Result<()>;

pub(crate) struct Player<'a> {
    plan: &'a Plan,
    cluster: &'a Cluster,
    seed: u64,
    actor: Actor<'a>,
    pace: Pace,
    watcher: Watcher,
    members: Members,
    ledger: Ledger,
    pod_version: String,
    has_begun: bool,
    /// Nothing in the cluster has timers that we do not know, and the scenario names no step.
    may_rest: bool,
}

impl<'a> Player<'a> {
    /// Returns with the nodes ready, at time 0.
    pub(crate) async fn prepare(
        plan: &'a Plan,
        variant: &'a Variant,
        seed: u64,
        cluster: &'a Cluster,
    ) -> Result<Self> {
        let client = Client::from_kubeconfig(&cluster.kubeconfig_path(), "kwokctl").await?;
        let clock = variant
            .no_clock
            .is_none()
            .then(|| cluster.clock())
            .transpose()?;
        let prices = variant
            .pools
            .iter()
            .filter_map(|pool| Some((pool.name().to_owned(), pool.price_per_hour()?)));
        let is_stock = cluster
            .component_names()?
            .iter()
            .all(|name| STOCK.contains(&&**name));
        let is_plain = is_stock && plan.is_plain && variant.is_plain();
        let mut player = Self {
            plan,
            cluster,
            seed,
            actor: Actor::new(Api::new(client), cluster, &variant.pools, seed),
            members: Members::of(cluster, clock.as_ref())?,
            pace: Pace::new(clock)?,
            watcher: Watcher::start(cluster.kubeconfig_path())?,
            ledger: Ledger::new(prices.collect(), is_plain && !plan.has_failures()),
            pod_version: String::new(),
            has_begun: false,
            may_rest: is_plain && !plan.has_own_step,
        };
        player.catch_up().await?;
        let nodes = player.actor.prepare(plan).await?;
        player.wait_for_nodes(nodes).await?;
        player.members.check_for_children()?;
        player.pace.restart();
        player.has_begun = true;
        Ok(player)
    }

    async fn wait_for_nodes(&mut self, wanted: usize) -> Result<()> {
        self.pace.restart();
        // The controllers start one after another, and a job must not wait for that.
        let warm_up = 10.0 * self.pace.step(FINE_STEP);
        while self.ledger.usable_nodes() < wanted || self.pace.now() < warm_up {
            if self.pace.now() > PATIENCE {
                let message = format!(
                    "only {} of {wanted} nodes became Ready",
                    self.ledger.usable_nodes()
                );
                return Err(Error::of(ErrorKind::TimedOut, message)
                    .hint("look at the variant's Node stages and components"));
            }
            self.pace
                .advance(self.pace.now() + self.pace.step(FINE_STEP))
                .await?;
            self.catch_up().await?;
        }
        Ok(())
    }

    /// Takes in events until the members are idle and have sent no more. A member that could not
    /// write to a full socket looked idle, and reading has woken it.
    async fn catch_up(&mut self) -> Result<()> {
        loop {
            let batch = self.watcher.collect().await?;
            self.pod_version = batch.pod_version;
            if batch.events.is_empty() {
                return Ok(());
            }
            let timed = batch.events.into_iter().map(|(at, change, seen)| {
                (
                    if self.has_begun {
                        self.pace.time_of(at)
                    } else {
                        0.0
                    },
                    change,
                    seen,
                )
            });
            self.ledger.observe(timed.collect());
            if self.pace.clock().is_none() {
                return Ok(());
            }
            self.pace.settle().await?;
        }
    }

    /// Plays to the end. An error makes the run invalid, and what it has measured stays.
    pub(crate) async fn play(&mut self, sink: Sink<'_>) -> Result<()> {
        let (cluster, is_real) = (self.cluster, self.pace.clock().is_none());
        let played = tokio::select! {
            played = self.play_rounds(sink) => played,
            error = health::poll_components(cluster), if is_real => return Err(error),
        };
        // A dead component explains more than the errors that follow from it.
        self.members.check(self.pace.clock())?;
        health::check_components(cluster, false).await?;
        played?;
        self.audit().await
    }

    async fn play_rounds(&mut self, sink: Sink<'_>) -> Result<()> {
        let mut agenda = Agenda::new(self.plan, self.seed);
        let end = self.plan.duration.unwrap_or(f64::INFINITY);
        loop {
            let events = [agenda.next_time(), self.ledger.next_end()];
            let time = self.next_stop(events.into_iter().flatten().fold(end, f64::min));
            let round = self.pace.advance(time).await?;
            self.ledger.begin(round);
            self.ledger.landed_on(time);
            self.catch_up().await?;
            // What came due while the last round ran is late already, and must not wait for another.
            let due = self
                .pace
                .now()
                .min(end.next_down())
                .max(time.min(end.next_down()));
            let mut has_written = false;
            for item in std::iter::from_fn(|| agenda.take_due(due)).take(MOST_AT_ONCE) {
                let (at, item) = item?;
                self.actor.act(at, item, &mut self.ledger).await?;
                has_written = true;
            }
            while self.hand_over(sink).await? | std::mem::take(&mut has_written) {
                self.pace.settle().await?;
                self.catch_up().await?;
            }
            if self.members.is_check_due() {
                self.members.check(self.pace.clock())?;
            }
            if let Some(loss) = self.ledger.lost_node() {
                return Err(Error::new(loss));
            }
            if time >= end || agenda.next_time().is_none() && self.is_over() {
                return Ok(());
            }
        }
    }

    /// Where the next step goes: to `event`, if nothing before it needs the time to move.
    fn next_stop(&self, event: f64) -> f64 {
        let (now, step) = (self.pace.now(), self.plan.step);
        let step = if self.ledger.needs_fine_steps(now) {
            step.min(FINE_STEP)
        } else if self.may_rest
            && event > now + step
            && self.actor.is_quiet_since(now - PATIENCE)
            && self.ledger.is_at_rest(now)
        {
            RESTING_STEP
        } else {
            step
        };
        event.min(now + self.pace.step(step))
    }

    /// Gives finished jobs to `sink`, removes their objects, and says whether there were any.
    async fn hand_over(&mut self, sink: Sink<'_>) -> Result<bool> {
        let finished = self.ledger.take_finished();
        finished.iter().try_for_each(|(_, record)| sink(record))?;
        for serial in finished.iter().filter_map(|(serial, _)| *serial) {
            self.actor.remove(serial).await?;
        }
        Ok(!finished.is_empty())
    }

    /// For a run that has nothing more to submit or do.
    fn is_over(&mut self) -> bool {
        if self.plan.duration.is_some() || !self.pace.is_idle() {
            return false;
        }
        self.ledger.drain();
        let (now, is_real) = (self.pace.now(), self.pace.clock().is_none());
        self.ledger.is_done()
            || self.ledger.is_stuck(now, PATIENCE)
            || is_real && self.ledger.is_stuck(now, SHORT_PATIENCE) && self.ledger.is_hopeless()
    }

    /// Fails if the cluster has a pod in a state that the watch never told of.
    async fn audit(&mut self) -> Result<()> {
        let mut pages = self
            .actor
            .api
            .client
            .pages(Request::list(&Resource::pods(), "").metadata_only());
        let mut newest = String::new();
        let is_newer =
            |a: &str, b: &str| !a.is_empty() && object::compare_versions(a, b) == Ordering::Greater;
        while let Some(page) = pages.next().await? {
            for pod in page.into_objects() {
                let pod = pod?;
                if is_newer(object::version(&pod), &newest) {
                    object::version(&pod).clone_into(&mut newest);
                }
            }
        }
        for _ in 0..100 {
            if !is_newer(&newest, &self.pod_version) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.pod_version = self.watcher.collect().await?.pod_version;
        }
        Err(Error::new(
            "events were missed: the cluster has newer pods than the watch told of",
        ))
    }

    /// `fault` is why the run did not reach its end.
    pub(crate) fn conclude(
        mut self,
        fault: Option<String>,
        sink: Sink<'_>,
    ) -> Result<(Run, History)> {
        let end = self
            .pace
            .now()
            .min(self.plan.duration.unwrap_or(f64::INFINITY));
        let is_cut = fault.is_some() || self.plan.duration.is_some();
        let (mut figures, history) = self.ledger.conclude(end, is_cut);
        self.ledger
            .take_finished()
            .iter()
            .try_for_each(|(_, record)| sink(record))?;
        figures.invalid_because.splice(..0, fault);
        figures.valid = figures.invalid_because.is_empty();
        figures.step_seconds = self.pace.clock().map(|_| self.plan.step);
        if figures.measures.jobs.0 == 0.0 && !is_cut {
            let advice = "for services and CronJobs, set spec.duration";
            figures.warnings.push(format!(
                "there was no job, so the run ended after {end:.0} s; {advice}"
            ));
        }
        let run = Run {
            seed: self.seed,
            figures,
            simulated_seconds: rounded(end),
            real_seconds: rounded(self.pace.real_seconds()),
        };
        Ok((run, history))
    }
}
