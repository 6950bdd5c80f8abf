//! Finds a controller's bugs, by running it with faults and comparing where the cluster ends up.

mod agenda;
mod api;
mod controller;
mod difference;
mod fault;
mod outcome;
mod pace;
mod picture;
mod player;
mod rig;
mod saboteur;
mod search;
mod workload;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use kwok::progress::Reporter;
use kwok::{Cluster, ClusterBuilder, Environment, Error, ErrorKind, Result};
use kwok_api::duration;
use kwok_client::Client;

use self::api::Api;
pub use self::difference::{Difference, Symptom};
use self::fault::{FAMILIES, Fault};
pub use self::outcome::{Finding, Outcome};
use self::picture::Mask;
use self::player::Player;
use self::rig::Rig;
use self::search::{Scope, Search};
use self::workload::Workload;
use crate::bad_input;

/// The defaults of `settle` and `patience`. Both of the second outlast a leader's lease.
const VIRTUAL_WAITS: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(600));
const REAL_WAITS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
const LONGEST_WAIT: Duration = Duration::from_hours(24 * 30);

/// A search for a controller's bugs. Each method stands for a flag of `kwokctl explore`.
///
/// ```no_run
/// use kwok_faults::Explore;
///
/// # async fn example() -> kwok::Result<()> {
/// let explore = Explore::new(["./my-operator"]).setup("crd.yaml")?.apply("sample.yaml")?;
/// let cluster = Explore::cluster(&kwok::Environment::new(), true).nodes(3).create().await?;
/// let outcome = explore.run(&cluster, std::future::pending()).await?;
/// assert!(outcome.findings.is_empty(), "{:#?}", outcome.findings);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Explore {
    words: Vec<OsString>,
    workload: Workload,
    ignored: Vec<String>,
    replay: Option<String>,
    budget: Duration,
    settle: Option<Duration>,
    patience: Option<Duration>,
    scope: Scope,
    reporter: Reporter,
}

impl Explore {
    /// Takes the controller's program and arguments. It gets `KUBECONFIG`, and that path in place of
    /// `{kubeconfig}` in an argument.
    pub fn new(controller: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            words: controller.into_iter().map(Into::into).collect(),
            workload: Workload::default(),
            ignored: Vec::new(),
            replay: None,
            budget: Duration::from_secs(600),
            settle: None,
            patience: None,
            scope: Scope {
                families: Vec::new(),
                combinations: 10,
                seed: 1,
                max_runs: usize::MAX,
                max_findings: usize::MAX,
            },
            reporter: Reporter::silent(),
        }
    }

    /// Takes one line, split as a shell would, with nothing expanded. The path of a file is taken whole.
    pub fn of_command_line(line: &str) -> Result<Self> {
        match shlex::split(line) {
            _ if Path::new(line).is_file() => Ok(Self::new([line])),
            Some(words) => Ok(Self::new(words)),
            None => Err(bad_input(format!(
                "the controller's command has an open quote: {line}"
            ))),
        }
    }

    /// Starts on a temporary cluster that suits an exploration. [`Environment::check_virtual_clock`]
    /// tells whether this machine can have the virtual clock.
    pub fn cluster(environment: &Environment, has_virtual_clock: bool) -> ClusterBuilder {
        let builder = environment.builder().option("heartbeats", "off");
        // A stale view is read from etcd's history.
        let builder = builder.extra_arg("kube-apiserver", "etcd-compaction-interval", "0");
        builder.option("clock", if has_virtual_clock { "virtual" } else { "real" })
    }

    /// Reads objects that are in place before the controller starts, from a file or kustomization directory.
    pub fn setup(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.workload.add_setup(path.as_ref())?;
        Ok(self)
    }

    /// Adds a step that applies these objects. CRDs and Namespaces among them go to the [setup](Self::setup).
    pub fn apply(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.workload.add_step(path.as_ref(), false)?;
        Ok(self)
    }

    /// Adds a step that deletes these objects. With no such step, two are added at the end: one
    /// deletes all that was applied, and one repeats the first.
    pub fn delete(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.workload.add_step(path.as_ref(), true)?;
        Ok(self)
    }

    /// Leaves `KIND`, or `KIND:PATH` as a finding prints it, out of all comparisons.
    pub fn ignore(mut self, what: impl Into<String>) -> Self {
        self.ignored.push(what.into());
        self
    }

    /// Tries only the families of faults that are named so: `kill`, `lose`, `hide`, `stale` or `restart`.
    pub fn only(mut self, family: impl Into<String>) -> Self {
        self.scope.families.push(family.into());
        self
    }

    /// Makes only the run with [these faults](Finding::faults).
    pub fn replay(mut self, faults: impl Into<String>) -> Self {
        self.replay = Some(faults.into());
        self
    }

    /// Stops after this much real time. By default ten minutes.
    pub fn budget(mut self, limit: Duration) -> Self {
        self.budget = limit;
        self
    }

    /// Stops after this many runs with faults.
    pub fn max_runs(mut self, count: usize) -> Self {
        self.scope.max_runs = count;
        self
    }

    /// Stops at this many findings.
    pub fn max_findings(mut self, count: usize) -> Self {
        self.scope.max_findings = count;
        self
    }

    /// After each fault alone, makes this many runs with several, which `seed` chooses. By default 10, and 1.
    pub fn combinations(mut self, count: usize, seed: u64) -> Self {
        (self.scope.combinations, self.scope.seed) = (count, seed);
        self
    }

    /// A step is over when the cluster has been as expected for this long. By default 30 seconds, or 2 on the real clock.
    pub fn settle(mut self, length: Duration) -> Self {
        self.settle = Some(length);
        self
    }

    /// A cluster that is not as expected must stay so for this long. By default ten minutes, or 30 seconds on the real clock.
    pub fn patience(mut self, length: Duration) -> Self {
        self.patience = Some(length);
        self
    }

    /// Receives warnings and progress.
    pub fn reporter(mut self, reporter: Reporter) -> Self {
        self.reporter = reporter;
        self
    }

    /// Reports the mistakes that need no cluster to find, and otherwise says what each step does.
    pub fn check(&self) -> Result<Vec<String>> {
        let program = self
            .words
            .first()
            .ok_or_else(|| bad_input("the controller's command is empty"))?;
        controller::check_program(program)?;
        let steps = self.workload.steps();
        if steps.is_empty() {
            return Err(
                bad_input("there is nothing to apply but CRDs and Namespaces")
                    .hint("give --apply an object that the controller acts on"),
            );
        }
        if let Some(family) = self
            .scope
            .families
            .iter()
            .find(|it| !FAMILIES.contains(&it.as_str()))
        {
            return Err(
                bad_input(format!("there is no family of faults {family:?}"))
                    .hint(format!("the families are {}", FAMILIES.join(", "))),
            );
        }
        let waits = [
            ("budget", Some(self.budget)),
            ("settle", self.settle),
            ("patience", self.patience),
        ];
        if let Some((name, _)) = waits.iter().find(|(_, it)| {
            it.is_some_and(|it| !(Duration::from_secs(1)..=LONGEST_WAIT).contains(&it))
        }) {
            return Err(bad_input(format!(
                "--{name} must be between 1s and {}",
                duration::format(LONGEST_WAIT)
            )));
        }
        self.faults_to_replay()?;
        Ok(steps.into_iter().map(|step| step.label).collect())
    }

    fn faults_to_replay(&self) -> Result<Option<Vec<Fault>>> {
        let parse = |text| Fault::parse_all(text, self.workload.steps().len());
        self.replay.as_deref().map(parse).transpose()
    }

    /// Explores until it is done, a limit is reached or `stop` ends, and then resets the cluster to
    /// where it was. Nothing else should write to the cluster meanwhile, or drive its clock.
    pub async fn run(&self, cluster: &Cluster, stop: impl Future<Output = ()>) -> Result<Outcome> {
        self.check()?;
        let original = cluster.state().await?;
        let explored = Box::pin(self.explore(cluster, stop)).await;
        let reset = cluster.reset_to(&original).await;
        if let Err(error) = reset {
            self.reporter
                .warn(error.during("the cluster is not as it was before"));
        }
        explored
    }

    async fn explore(&self, cluster: &Cluster, stop: impl Future<Output = ()>) -> Result<Outcome> {
        let (mut search, mut is_spent) = (None, false);
        let work = async {
            let player = Box::pin(self.prepare(cluster)).await?;
            let search = search.insert(Search::new(player, self.reporter.clone()));
            Box::pin(search.run(&self.scope, self.faults_to_replay()?)).await
        };
        tokio::select! {
            done = work => done?,
            () = stop => {}
            () = tokio::time::sleep(self.budget) => is_spent = true,
        }
        let outcome = search.map(Search::finish).unwrap_or_default();
        if is_spent {
            let message = format!("the budget of {} is spent", duration::format(self.budget));
            // Otherwise a pass would say nothing.
            if outcome.tried == 0 {
                let message = format!("{message}, and no fault has been tried");
                return Err(
                    Error::of(ErrorKind::TimedOut, message).hint("give it more with --budget")
                );
            }
            self.reporter
                .warn(format_args!("{message}; --budget gives more"));
        }
        Ok(outcome)
    }

    async fn prepare<'a>(&self, cluster: &'a Cluster) -> Result<Player<'a>> {
        let mut rig = Rig::new(cluster, self.words.clone()).await?;
        let defaults = if rig.pace.clock().is_some() {
            VIRTUAL_WAITS
        } else {
            REAL_WAITS
        };
        let settle = self.settle.unwrap_or(defaults.0);
        let patience = self.patience.unwrap_or(defaults.1.max(settle * 2));
        if patience < settle * 2 {
            let message = format!(
                "--patience must be at least twice --settle, which is {}",
                duration::format(settle)
            );
            return Err(bad_input(message));
        }
        rig.blind_spell = settle;
        let mut api =
            Api::new(Client::from_kubeconfig(&cluster.kubeconfig_path(), "kwokctl").await?).await?;
        let setup = self.workload.setup();
        for document in &setup {
            api.apply(document).await?;
        }
        // The garbage collector looks for new kinds every 30 seconds.
        let has_kinds = setup
            .iter()
            .any(|it| it.kind() == "CustomResourceDefinition");
        let least = Duration::from_secs(if has_kinds { 35 } else { 0 });
        rig.wait_a_spell(settle.max(least)).await?;
        api.note_beginning().await?;
        let mut mask = Mask::default();
        for ignored in &self.ignored {
            let (name, path) = ignored.split_once(':').unwrap_or((ignored, ""));
            let kind = api
                .discovery
                .by_name(name)
                .map(|resource| resource.kind.clone());
            if kind.is_none() {
                self.reporter.warn(format_args!(
                    "--ignore names {name:?}, and the cluster has no such kind yet"
                ));
            }
            mask.given.push((
                kind.unwrap_or_else(|| name.to_owned()),
                path.trim_start_matches('.').to_owned(),
            ));
        }
        Ok(Player {
            cluster,
            beginning: cluster.state().await?,
            rig,
            api,
            steps: self.workload.steps(),
            mask,
            settle,
            patience,
            longest_pause: Duration::ZERO,
            periodic: BTreeSet::new(),
        })
    }
}
