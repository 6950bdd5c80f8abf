//! Which runs are made, and what it takes for a difference to become a finding.

use std::collections::HashMap;

use kwok::Result;
use kwok::progress::Reporter;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::agenda;
use super::difference::{self, Symptom, telling};
use super::fault::{Fault, Write, notation};
use super::outcome::{Finding, Outcome};
use super::picture::Look;
use super::player::{Player, Run, Script};

/// Undisturbed runs after the survey.
const FIRST_CONTROLS: usize = 2;
/// Before a field is blamed on a fault. It may have few values, and have had the same so far by chance.
const FIELD_CONTROLS: usize = 3;
const REPEATS: usize = 2;

/// How far to go.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    /// Empty for all.
    pub(super) families: Vec<String>,
    pub(super) combinations: usize,
    pub(super) seed: u64,
    pub(super) max_runs: usize,
    pub(super) max_findings: usize,
}

pub(super) struct Search<'a> {
    player: Player<'a>,
    reporter: Reporter,
    /// Empty until the undisturbed runs are over.
    reference: Vec<Look>,
    /// Undisturbed runs that leave one step out. `None` if the others cannot do without it.
    shortcuts: HashMap<usize, Option<Vec<Look>>>,
    outcome: Outcome,
}

impl<'a> Search<'a> {
    pub(super) fn new(player: Player<'a>, reporter: Reporter) -> Self {
        let steps = (0..=player.steps.len()).map(|step| player.label(step).to_owned());
        Self {
            outcome: Outcome {
                steps: steps.collect(),
                ..Outcome::default()
            },
            player,
            reporter,
            reference: Vec::new(),
            shortcuts: HashMap::new(),
        }
    }

    /// What is known so far, wherever [`Self::run`] was dropped.
    pub(super) fn finish(mut self) -> Outcome {
        let (mask, ignored) = (&self.player.mask, &mut self.outcome.ignored);
        ignored.extend(
            mask.fixed_names
                .keys()
                .map(|kind| format!("{kind}: some names")),
        );
        ignored.extend(
            mask.drifting
                .iter()
                .map(|(kind, path)| format!("{kind}: {path}")),
        );
        for (identity, paths) in &mask.learnt {
            let paths = match paths.contains("") {
                true => "all of it".to_owned(),
                false => paths.iter().cloned().collect::<Vec<_>>().join(", "),
            };
            ignored.push(format!("{identity}: {paths}"));
        }
        self.outcome
    }

    pub(super) async fn run(&mut self, scope: &Scope, replay: Option<Vec<Fault>>) -> Result<()> {
        let Some(writes) = self.run_undisturbed().await? else {
            return Ok(());
        };
        if let Some(faults) = replay {
            let _task = self.reporter.begin("Replaying");
            self.outcome.planned = 1;
            return self.examine(faults).await.map(drop);
        }
        if writes.is_empty() {
            let message = "the controller wrote nothing in an undisturbed run, so there is nothing to explore";
            return Err(crate::bad_input(format!(
                "{message}. {}",
                self.player.rig.log.last_words()
            ))
            .hint("give --apply an object that it acts on, in a namespace that it watches"));
        }
        let mut singles = agenda::singles(&writes, self.player.steps.len());
        singles.retain(|fault| {
            scope.families.is_empty() || scope.families.iter().any(|it| it == fault.family())
        });
        self.outcome.planned = singles.len().saturating_add(scope.combinations);
        let task = self.reporter.count(
            "Trying faults",
            self.outcome.planned.min(scope.max_runs) as u64,
        );
        let (mut singles, mut harmless) = (singles.into_iter(), Vec::new());
        let mut random = ChaCha8Rng::seed_from_u64(scope.seed);
        while self.outcome.tried < self.outcome.planned.min(scope.max_runs)
            && self.outcome.findings.len() < scope.max_findings
        {
            if let Some(fault) = singles.next() {
                if self.examine(vec![fault.clone()]).await? {
                    harmless.push(fault);
                }
            } else {
                let faults = agenda::combination(&harmless, &mut random);
                if faults.len() < 2 {
                    self.outcome.planned = self.outcome.tried;
                    break;
                }
                self.examine(faults).await?;
            }
            task.advance(1);
        }
        Ok(())
    }

    async fn play(&mut self, script: Script<'_>) -> Result<Run> {
        Box::pin(self.player.play(script)).await
    }

    /// Returns the controller's writes, unless it goes wrong with no fault at all.
    async fn run_undisturbed(&mut self) -> Result<Option<Vec<Write>>> {
        let _task = self.reporter.begin("Running the controller undisturbed");
        let script = Script {
            is_survey: true,
            ..Script::default()
        };
        let mut survey = self.play(script).await?;
        if !survey.differences.is_empty() {
            survey = self.play(script).await?;
            if !survey.differences.is_empty() {
                self.report(&[], survey);
                return Ok(None);
            }
            self.outcome.unconfirmed.push(notation(&[]));
        }
        self.reference = survey.looks;
        let mut writes = survey.writes;
        for _ in 0..FIRST_CONTROLS {
            // These wait no longer than runs with faults will, so they have fewer writes at rest.
            match self.control().await? {
                Some((run, _)) => writes = run.writes,
                None => self.reporter.warn("an undisturbed run did not finish as the first did, so real bugs may go unconfirmed"),
            }
        }
        Ok(Some(writes))
    }

    /// One more undisturbed run, and whether anything was learnt from it.
    async fn control(&mut self) -> Result<Option<(Run, bool)>> {
        let run = self.play(Script::default()).await?;
        if !run.is_complete || !run.differences.is_empty() {
            return Ok(None);
        }
        let has_learnt = learn(&mut self.player, &self.reference, &run.looks);
        Ok(Some((run, has_learnt)))
    }

    /// Whether the faults struck, and did no harm.
    async fn examine(&mut self, mut faults: Vec<Fault>) -> Result<bool> {
        let first = self.attempt(&faults).await?;
        self.outcome.tried += 1;
        let Some(gravest) = first.differences.first() else {
            if !first.is_complete {
                self.outcome.unreached.push(notation(&faults));
            }
            return Ok(first.is_complete);
        };
        let is_known = |known: &&mut Finding| {
            telling(&first.differences)
                .iter()
                .all(|it| known.differences.iter().any(|other| it.is_like(other)))
        };
        if let Some(known) = self.outcome.findings.iter_mut().find(is_known) {
            known.also.push(notation(&faults));
            return Ok(false);
        }
        // It stays there if the budget ends meanwhile.
        self.outcome.unconfirmed.push(notation(&faults));
        let mut has_learnt = false;
        for _ in 0..if gravest.symptom == Symptom::Changed {
            FIELD_CONTROLS
        } else {
            1
        } {
            match self.control().await? {
                Some((_, is_news)) => has_learnt |= is_news,
                None => return Ok(false),
            }
        }
        let is_repeat = |run: &Run| {
            telling(&first.differences)
                .iter()
                .any(|it| run.differences.iter().any(|other| it.is_like(other)))
        };
        for index in (0..faults.len()).rev() {
            let mut fewer = faults.clone();
            fewer.remove(index);
            if !fewer.is_empty() && is_repeat(&self.attempt(&fewer).await?) {
                faults = fewer;
            }
        }
        // A real bug may need a race to go its way, so one repeat may miss.
        let (mut repeats, mut misses) = (0, 0);
        while misses < 2 {
            let run = self.attempt(&faults).await?;
            if is_repeat(&run) {
                repeats += 1;
            } else if has_learnt && repeats == 0 && run.differences.is_empty() {
                self.outcome.unconfirmed.pop();
                return Ok(run.is_complete);
            } else {
                misses += 1;
            }
            if repeats == REPEATS {
                self.outcome.unconfirmed.pop();
                self.report(&faults, run);
                break;
            }
        }
        Ok(false)
    }

    fn report(&mut self, faults: &[Fault], run: Run) {
        if let Some(gravest) = run.differences.first() {
            self.reporter
                .note(format_args!("Found with {}: {gravest}", notation(faults)));
        }
        self.outcome.findings.push(Finding {
            faults: notation(faults),
            explanation: faults.iter().map(Fault::in_words).collect(),
            step: run.step,
            differences: run.differences,
            also: Vec::new(),
            log: run.log,
        });
    }

    /// One run with faults, less the differences that a sound controller would show too.
    async fn attempt(&mut self, faults: &[Fault]) -> Result<Run> {
        let unseen = faults.iter().find_map(|fault| match fault {
            Fault::HideBoth(step) => Some(*step),
            _ => None,
        });
        let mut run = self.play_against_references(faults, unseen).await?;
        // A step that was never seen may as well never have been, as with a Deployment's history.
        if let Some(step) =
            unseen.filter(|step| !run.differences.is_empty() && !self.shortcuts.contains_key(step))
        {
            let shortcut = self.shortcut(step).await?;
            self.shortcuts.insert(step, shortcut);
            run = self.play_against_references(faults, unseen).await?;
        }
        let is_stale = faults
            .iter()
            .any(|fault| matches!(fault, Fault::Stale { .. }));
        if let Some((step, mut replaced)) = run
            .replaced
            .take()
            .filter(|(_, it)| is_stale && !it.is_empty() && run.differences.is_empty())
        {
            let plain = self
                .play_against_references(&[Fault::Restart(step)], None)
                .await?;
            let anyway = plain.replaced.unwrap_or_default().1;
            replaced.retain(|it| !anyway.iter().any(|other| it.is_like(other)));
            (run.step, run.differences) = (step, replaced);
        }
        Ok(run)
    }

    async fn play_against_references(
        &mut self,
        faults: &[Fault],
        unseen: Option<usize>,
    ) -> Result<Run> {
        let mut references = vec![self.reference.as_slice()];
        references.extend(unseen.and_then(|step| self.shortcuts.get(&step)?.as_deref()));
        let script = Script {
            faults,
            references: &references,
            ..Script::default()
        };
        Box::pin(self.player.play(script)).await
    }

    async fn shortcut(&mut self, step: usize) -> Result<Option<Vec<Look>>> {
        let script = Script {
            skipped_step: Some(step),
            ..Script::default()
        };
        let (one, other) = (self.play(script).await?, self.play(script).await?);
        if [&one, &other]
            .iter()
            .any(|run| !run.is_complete || !run.differences.is_empty())
        {
            return Ok(None);
        }
        learn(&mut self.player, &one.looks, &other.looks);
        Ok(Some(one.looks))
    }
}

fn learn(player: &mut Player, one: &[Look], other: &[Look]) -> bool {
    let [one, other] = [one, other].map(|looks| {
        looks
            .iter()
            .map(|look| player.api.completed(look))
            .collect::<Vec<_>>()
    });
    difference::learn(&mut player.mask, &one, &other)
}
