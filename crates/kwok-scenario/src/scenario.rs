//! Loading a scenario, and running each of its variants with each seed.

use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};

use kwok::progress::Reporter;
use kwok::{Cluster, Environment, Error, Result};

use crate::expect;
use crate::input::Plan;
use crate::input::variant::Variant;
use crate::measure::{History, Record};
use crate::output::{Directory, table};
use crate::play::Player;
use crate::results::{Results, Run};

/// A scenario that has been checked, with all the files that it names.
pub struct Scenario {
    plan: Plan,
    environment: Environment,
}

/// How to run a scenario, as the flags of `kwokctl run`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where `results.json`, `jobs.csv` and `report.html` go.
    pub out: PathBuf,
    /// Replaces those files in a directory that is not empty.
    pub force: bool,
    /// How many seeds each variant is run with. By default 1.
    pub repeat: u64,
    /// Where JUnit XML goes, if anywhere.
    pub junit: Option<PathBuf>,
    /// The name of each run's cluster. By default a random one.
    pub cluster_name: Option<String>,
    /// Receives the scenario's own warnings and progress.
    pub reporter: Reporter,
}

impl Options {
    /// The defaults, with the results in `out`.
    pub fn new(out: impl Into<PathBuf>) -> Self {
        Self {
            out: out.into(),
            force: false,
            repeat: 1,
            junit: None,
            cluster_name: None,
            reporter: Reporter::silent(),
        }
    }
}

/// What the runs came to. The figures are in the results directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The variants side by side.
    pub table: String,
    /// Each reason for which a run is not valid or did not start, and each expectation that is not met.
    pub failures: Vec<String>,
    /// It was stopped, so the results are partial.
    pub was_stopped: bool,
}

/// A future that is polled no more once it has ended.
struct Stop<'a> {
    future: Pin<&'a mut dyn Future<Output = ()>>,
    has_come: bool,
}

impl Stop<'_> {
    async fn unless_first<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        if self.has_come {
            return None;
        }
        tokio::select! {
            biased;
            () = &mut self.future => {
                self.has_come = true;
                None
            }
            done = work => Some(done),
        }
    }
}

impl Scenario {
    /// Reads and checks the scenario at `path`, its traces and its variants' options. Starts no cluster.
    pub async fn load(path: impl AsRef<Path>, environment: &Environment) -> Result<Self> {
        let plan = Plan::read(path.as_ref(), environment).await?;
        expect::check(&plan)?;
        Ok(Self {
            plan,
            environment: environment.clone(),
        })
    }

    /// Checks `options`, reports the warnings, and says what [`run`](Self::run) would do: a line for
    /// each workload of rows or recording, and one for each run.
    pub fn describe(&self, options: &Options) -> Result<Vec<String>> {
        let Plan { file, variants, .. } = &self.plan;
        Directory::check(&options.out, options.junit.as_deref(), options.force, file)?;
        let reasons: Vec<_> = variants
            .iter()
            .filter_map(|it| Some((&it.name, it.no_clock.as_ref()?)))
            .collect();
        for (name, reason) in reasons {
            options.reporter.warn(format_args!(
                "{name} runs in real time, and takes as long as its workload: {reason}"
            ));
        }
        file.warnings()
            .iter()
            .for_each(|warning| options.reporter.warn(warning));
        let line = |(variant, seed): (&Variant, u64)| {
            let nodes: usize = variant.pools.iter().map(|pool| pool.replicas()).sum();
            format!("Run {} with seed {seed} on {nodes} nodes", variant.name)
        };
        let sources = self.plan.sources.iter();
        let workloads = sources.filter_map(|it| Some(format!("{}: {}", it.place, it.summary()?)));
        Ok(workloads.chain(self.runs(options).map(line)).collect())
    }

    /// Plays each variant on a cluster of its own, and writes the results. When `stop` ends, so
    /// does the run under way, and the results so far are written as partial. No cluster is left.
    pub async fn run(&self, options: &Options, stop: impl Future<Output = ()>) -> Result<Outcome> {
        self.describe(options)?;
        let mut directory = Directory::create(&options.out, options.junit.as_deref())?;
        let mut stop = Stop {
            future: pin!(stop),
            has_come: false,
        };
        let (mut runs, mut histories) = (Vec::<(String, Vec<Run>)>::new(), Vec::new());
        let mut failures = Vec::new();
        for (variant, seed) in self.runs(options) {
            match self
                .run_one((variant, seed), options, &mut directory, &mut stop)
                .await
            {
                Ok(Some((run, history))) => match runs.last_mut() {
                    Some((name, earlier)) if *name == variant.name => earlier.push(run),
                    _ => {
                        runs.push((variant.name.clone(), vec![run]));
                        histories.push(history);
                    }
                },
                Ok(None) => break,
                Err(error) if runs.is_empty() => {
                    return Err(error.during(format_args!("cannot run {}", variant.name)));
                }
                Err(error) => {
                    failures.push(format!("cannot run {}: {error}", variant.name));
                    break;
                }
            }
        }
        let mut results =
            Results::new(&self.plan.name, runs, stop.has_come || !failures.is_empty());
        if !results.partial {
            results.expectations = expect::evaluate(&self.plan.expect, &results);
        }
        directory.finish(&results, &histories)?;
        for (name, variant) in results.in_order() {
            let figures = &variant.figures;
            figures
                .warnings
                .iter()
                .for_each(|it| options.reporter.warn(format_args!("{name}: {it}")));
            failures.extend(
                figures
                    .invalid_because
                    .iter()
                    .map(|why| format!("{name} is not valid: {why}")),
            );
        }
        let unmet = results.expectations.iter().filter(|it| !it.met);
        failures.extend(unmet.map(|it| match &*it.detail {
            "" => format!("not met: {}", it.expression),
            detail => format!("not met: {} ({detail})", it.expression),
        }));
        Ok(Outcome {
            table: if results.variants.is_empty() {
                String::new()
            } else {
                table::text(&results)
            },
            failures,
            was_stopped: stop.has_come,
        })
    }

    fn jobs(&self) -> u64 {
        self.plan.sources.iter().map(|source| source.jobs).sum()
    }

    fn runs(&self, options: &Options) -> impl Iterator<Item = (&Variant, u64)> {
        let (first, repeat) = (self.plan.seed, options.repeat.max(1));
        let variants = self.plan.variants.iter();
        variants.flat_map(move |variant| {
            (0..repeat).map(move |more| (variant, first.wrapping_add(more)))
        })
    }

    /// `None` if it was stopped before it began.
    async fn run_one(
        &self,
        (variant, seed): (&Variant, u64),
        options: &Options,
        directory: &mut Directory,
        stop: &mut Stop<'_>,
    ) -> Result<Option<(Run, History)>> {
        let random = || format!("scenario-{:08x}", rand::random::<u32>());
        let builder = variant
            .builder(&self.environment)
            .name(options.cluster_name.clone().unwrap_or_else(random));
        let Some(cluster) = stop.unless_first(builder.create()).await.transpose()? else {
            return Ok(None);
        };
        let played = self
            .play_on(&cluster, (variant, seed), options, directory, stop)
            .await;
        if let Err(error) = cluster.delete().await {
            options.reporter.warn(format_args!(
                "the cluster remains until this process ends: {error}"
            ));
        }
        played
    }

    async fn play_on(
        &self,
        cluster: &Cluster,
        (variant, seed): (&Variant, u64),
        options: &Options,
        directory: &mut Directory,
        stop: &mut Stop<'_>,
    ) -> Result<Option<(Run, History)>> {
        let making = options.reporter.begin("Creating the pools");
        let prepared = stop
            .unless_first(Player::prepare(&self.plan, variant, seed, cluster))
            .await;
        drop(making);
        let Some(mut player) = prepared.transpose()? else {
            return Ok(None);
        };
        let label = format!("Playing {} with seed {seed}", variant.name);
        let task = match self.jobs() {
            0 => options.reporter.begin(label),
            jobs => options.reporter.count(label, jobs),
        };
        let mut sink = |record: &Record| {
            task.advance(1);
            directory.add_job(&variant.name, seed, record)
        };
        let played = stop.unless_first(player.play(&mut sink)).await;
        let played = played.unwrap_or_else(|| Err(Error::new("the run was interrupted")));
        let fault = played.err().map(|error| error.to_string());
        player.conclude(fault, &mut sink).map(Some)
    }
}
