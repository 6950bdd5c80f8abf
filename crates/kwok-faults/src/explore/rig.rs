//! The cluster, the proxy and the controller together, and time passing over them.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kwok::{Cluster, Error, ErrorKind, Result};

use super::controller::{Controller, Log};
use super::fault::Fault;
use super::pace::Pace;
use super::saboteur::{Saboteur, State};
use crate::proxy::Proxy;

/// Leaders keep their leases through a step of this length.
const LONGEST_STEP: Duration = Duration::from_secs(5);
const LONGEST_START: Duration = Duration::from_secs(120);
const LONGEST_BUSY: Duration = Duration::from_secs(60);
const MOST_EXITS: usize = 20;

/// How a spell without events ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// They are lost, and the controller has to list.
    Expiry,
    /// They all arrive.
    Replay,
}

pub(super) enum Tick {
    Calm,
    /// The controller was started again, or is kept from seeing.
    Disturbed,
    /// With the reason.
    Restless(String),
}

pub(super) struct Rig {
    // Dropped before the proxy, whose end it need not see.
    controller: Option<Controller>,
    proxy: Proxy,
    pub(super) saboteur: Arc<Saboteur>,
    pub(super) pace: Pace,
    pub(super) log: Arc<Log>,
    words: Vec<OsString>,
    blindness: Option<(Duration, Ending)>,
    pub(super) blind_spell: Duration,
    /// While this is false, an exit is the user's mistake and no bug.
    pub(super) has_worked: bool,
    exits: usize,
}

impl Rig {
    pub(super) async fn new(cluster: &Cluster, words: Vec<OsString>) -> Result<Self> {
        let log = Arc::new(Log::new()?);
        let saboteur = Arc::new(Saboteur::new(log.clone()));
        let proxy = Proxy::to(cluster.kubeconfig_path())
            .start_with(Some(saboteur.clone()), saboteur.gate.clone());
        let proxy = Box::pin(proxy).await?;
        Ok(Self {
            controller: None,
            pace: Pace::new(cluster, proxy.traffic())?,
            proxy,
            saboteur,
            log,
            words,
            blindness: None,
            blind_spell: Duration::ZERO,
            has_worked: false,
            exits: 0,
        })
    }

    /// Forgets the last run.
    pub(super) fn arm(&mut self, faults: &[Fault]) -> Result<()> {
        self.kill();
        self.saboteur.gate.open();
        self.blindness = None;
        *self.saboteur.state() = State {
            pending: faults.to_vec(),
            ..State::default()
        };
        self.log.clear()
    }

    pub(super) fn begin_step(&mut self, number: usize, label: &str) {
        self.log.note(format_args!("step {number}: {label}"));
        (self.saboteur.state().step, self.exits) = (number, 0);
    }

    pub(super) fn kill(&mut self) {
        self.saboteur.state().victim = None;
        self.controller = None;
    }

    /// Ends any that runs. Returns at its first request: until then it may not have joined the clock.
    pub(super) async fn start(&mut self) -> Result<()> {
        self.kill();
        // What the last one had sent must not count for this one.
        self.pace.tick(Duration::ZERO, || false).await?;
        self.log.note("the controller starts");
        let (requests, began) = (self.saboteur.state().requests, Instant::now());
        let controller = Controller::start(
            &self.words,
            self.proxy.kubeconfig_path(),
            self.pace.clock(),
            &self.log,
        )?;
        self.saboteur.state().victim = Some(controller.group());
        let controller = self.controller.insert(controller);
        while self.saboteur.state().requests == requests && controller.exit()?.is_none() {
            if began.elapsed() > LONGEST_START {
                let message = format!(
                    "the controller has sent no request in {}s. {}",
                    LONGEST_START.as_secs(),
                    self.log.last_words()
                );
                return Err(Error::of(ErrorKind::TimedOut, message)
                    .hint("it must read $KUBECONFIG, or be given --kubeconfig {kubeconfig}"));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// The gate, which is shut, opens after a while.
    pub(super) fn blind(&mut self, ending: Ending) {
        self.blindness = Some((self.pace.now() + self.blind_spell, ending));
    }

    /// Lets a spell pass with the gate as it is, or less if the controller cannot bear it.
    pub(super) async fn wait_a_spell(&mut self, length: Duration) -> Result<()> {
        let began = self.pace.now();
        while self.pace.now() < began + length {
            if let Tick::Restless(_) = self.tick(self.pace.now() - began).await? {
                break;
            }
        }
        Ok(())
    }

    /// Moves on, further the longer it has been `calm`. A controller that has ended is started again, as a pod would be.
    pub(super) async fn tick(&mut self, calm: Duration) -> Result<Tick> {
        self.saboteur.state().burst.clear();
        let mut restless = self
            .pass(calm.clamp(Duration::from_secs(1), LONGEST_STEP))
            .await?;
        let mut is_disturbed = false;
        if let Some(exit) = self
            .controller
            .as_mut()
            .map(Controller::exit)
            .transpose()?
            .flatten()
        {
            if !self.has_worked {
                let message = format!(
                    "the controller ended as it started ({exit}). {}",
                    self.log.last_words()
                );
                return Err(Error::of(ErrorKind::Input, message).hint("it must keep running, and read $KUBECONFIG or be given --kubeconfig {kubeconfig}"));
            }
            self.log.note(format_args!("the controller ended ({exit})"));
            (self.exits, is_disturbed) = (self.exits + 1, true);
            if self.exits >= MOST_EXITS {
                restless = Some(format!("the controller keeps ending ({exit})"));
            }
            self.start().await?;
        }
        if std::mem::take(&mut self.saboteur.state().has_blinded) {
            self.blind(Ending::Expiry);
        }
        if let Some((end, ending)) = self.blindness {
            // To fret while its cache is behind is no bug, if it stops afterwards.
            if restless.is_some() || self.pace.now() >= end {
                self.restore_sight(ending);
            }
            return Ok(Tick::Disturbed);
        }
        Ok(match restless {
            Some(reason) => Tick::Restless(reason),
            None if is_disturbed => Tick::Disturbed,
            None => Tick::Calm,
        })
    }

    fn restore_sight(&mut self, ending: Ending) {
        (self.blindness, self.exits, self.saboteur.state().past) = (None, 0, None);
        self.log.note("the controller's watches go on");
        match ending {
            Ending::Expiry => self.saboteur.gate.expire(),
            Ending::Replay => self.saboteur.gate.open(),
        }
    }

    /// Gives the reason if there is no idle moment to skip in.
    async fn pass(&mut self, step: Duration) -> Result<Option<String>> {
        let (began, saboteur, controller) =
            (Instant::now(), &self.saboteur, self.controller.as_ref());
        let spinning = async {
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                let is_overdue = began.elapsed() > LONGEST_BUSY;
                let busy = || {
                    is_overdue.then(|| {
                        format!(
                            "the controller or the cluster was busy for {}s on end",
                            LONGEST_BUSY.as_secs()
                        )
                    })
                };
                if let Some(reason) = saboteur.hot_loop().or_else(busy) {
                    return reason;
                }
            }
        };
        tokio::select! {
            ticked = self.pace.tick(step, move || controller.is_some_and(Controller::has_children)) => ticked.map(|()| None),
            reason = spinning => Ok(Some(reason)),
        }
    }
}
