//! Plays one run: the steps in turn, each until the cluster rests, with the faults in their places.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use kwok::{Cluster, ErrorKind, Result};
use kwok_api::duration;
use kwok_api::object::{self, text};

use super::api::{Api, are_same};
use super::difference::{self, Difference, Symptom};
use super::fault::{Fault, Write};
use super::picture::{Look, Mask, Picture};
use super::rig::{Ending, Rig, Tick};
use super::workload::Step;
use crate::proxy::Target;

/// What a run is to be.
#[derive(Clone, Copy, Default)]
pub(super) struct Script<'a> {
    pub(super) faults: &'a [Fault],
    /// Undisturbed runs. After each step this one has to be like one of them, if there are any.
    pub(super) references: &'a [&'a [Look]],
    /// Only what the next step does not undo or replace is done, and along with that one.
    pub(super) skipped_step: Option<usize>,
    /// The first run waits long after each step, to learn how long others have to.
    pub(super) is_survey: bool,
}

#[derive(Default)]
pub(super) struct Run {
    /// The cluster at rest after the start, and after each step.
    pub(super) looks: Vec<Look>,
    pub(super) writes: Vec<Write>,
    /// Where it went wrong, if there are differences.
    pub(super) step: usize,
    pub(super) differences: Vec<Difference>,
    /// The objects that did not outlive a restart after this step.
    pub(super) replaced: Option<(usize, Vec<Difference>)>,
    /// Every step was taken, and every fault struck.
    pub(super) is_complete: bool,
    pub(super) log: String,
}

pub(super) struct Player<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) beginning: kwok::State,
    pub(super) rig: Rig,
    pub(super) api: Api,
    pub(super) steps: Vec<Step>,
    pub(super) mask: Mask,
    /// How long a cluster that is as expected must stay so.
    pub(super) settle: Duration,
    /// How long one that is not gets to mend.
    pub(super) patience: Duration,
    /// The longest pause in the survey that a change came after.
    pub(super) longest_pause: Duration,
    /// The writes that go on at rest, such as a heartbeat in a status.
    pub(super) periodic: BTreeSet<(String, Target)>,
}

impl Player<'_> {
    pub(super) fn label(&self, step: usize) -> &str {
        step.checked_sub(1)
            .map_or("the controller's start", |index| &self.steps[index].label)
    }

    pub(super) async fn play(&mut self, script: Script<'_>) -> Result<Run> {
        self.rig.kill();
        self.cluster.reset_to(&self.beginning).await?;
        self.rig.arm(script.faults)?;
        let (mut run, mut versions) = (Run::default(), HashMap::new());
        for number in 0..=self.steps.len() {
            run.step = number;
            match Box::pin(self.play_step(number, script, &mut run, &mut versions)).await {
                // A step that the first run took is refused, as by a webhook whose controller is down.
                Err(error) if error.kind() == ErrorKind::Input && !script.is_survey => break,
                played => played?,
            }
            self.rig.has_worked = true;
            if !run.differences.is_empty() {
                break;
            }
        }
        self.rig.kill();
        run.log = self.rig.log.tail();
        let mut state = self.rig.saboteur.state();
        let wants_past = script
            .faults
            .iter()
            .any(|fault| matches!(fault, Fault::Stale { .. }));
        run.is_complete = run.looks.len() > self.steps.len()
            && state.pending.is_empty()
            && state.has_shown_past == wants_past;
        run.writes = std::mem::take(&mut state.writes);
        Ok(run)
    }

    /// `versions` has the store's version from just after the action of a step.
    async fn play_step(
        &mut self,
        number: usize,
        script: Script<'_>,
        run: &mut Run,
        versions: &mut HashMap<usize, String>,
    ) -> Result<()> {
        let (label, saboteur) = (self.label(number).to_owned(), self.rig.saboteur.clone());
        self.rig.begin_step(number, &label);
        let mut references = script.references;
        if number == 0 {
            self.rig.start().await?;
        } else if script.skipped_step != Some(number) {
            // So that the controller sees the whole step at once, in every run.
            saboteur.gate.shut();
            if script.skipped_step == Some(number - 1) {
                let rest = self.steps[number - 2].apart_from(&self.steps[number - 1]);
                act(&mut self.api, &rest).await?;
            }
            act(&mut self.api, &self.steps[number - 1]).await?;
            if script
                .faults
                .iter()
                .any(|it| matches!(it, Fault::Stale { view, .. } if *view == number))
            {
                versions.insert(number, self.api.version().await?);
            }
            let is_hidden_with_last = script.faults.contains(&Fault::HideBoth(number - 1));
            if saboteur.take(|it| *it == Fault::HideBoth(number)).is_some() {
                self.rig.wait_a_spell(self.settle).await?;
                // A user waits for an object to go before making it again, and that takes the controller.
                if self
                    .api
                    .lingering(&self.steps[number].objects)
                    .await?
                    .is_empty()
                {
                    run.looks.push(Look::new());
                    return Ok(());
                }
                references = &references[..references.len().min(1)];
                self.rig.blind(Ending::Expiry);
            } else if saboteur.take(|it| *it == Fault::Hide(number)).is_some()
                || is_hidden_with_last
            {
                self.rig.blind(Ending::Expiry);
            } else {
                saboteur.gate.open();
            }
        }
        let expected: Vec<&Look> = references.iter().map(|looks| &looks[number]).collect();
        let mut look;
        (look, run.differences) = self.rest(&expected, script.is_survey).await?;
        if script.is_survey && run.differences.is_empty() {
            self.api.include_all_changed().await?;
            look = self.api.look().await?;
            run.differences = self.stuck(number).await?;
        }
        let restarts_here = |it: &Fault| matches!(it, Fault::Restart(step) | Fault::Stale { step, .. } if *step == number);
        while run.differences.is_empty()
            && let Some(fault) = saboteur.take(restarts_here)
        {
            self.rig.kill();
            if let Fault::Stale { view, .. } = fault {
                saboteur.gate.shut();
                saboteur.state().past = versions.remove(&view);
                self.rig.blind(Ending::Replay);
            }
            self.rig.start().await?;
            let before = self.mask.uids(&look);
            (look, run.differences) = self.rest(&expected, false).await?;
            let after = self.mask.uids(&look).into_iter();
            let replaced =
                after.filter(|(identity, uid)| before.get(identity).is_some_and(|old| old != uid));
            let replaced = replaced.map(|(it, _)| {
                Difference::new(
                    Symptom::Replaced,
                    it,
                    "deleted while in use, and made again",
                )
            });
            if run.replaced.is_none() || fault.blinds() {
                run.replaced = Some((number, replaced.collect()));
            }
        }
        run.looks.push(look);
        Ok(())
    }

    async fn stuck(&mut self, number: usize) -> Result<Vec<Difference>> {
        let Some(step) = number
            .checked_sub(1)
            .map(|index| &self.steps[index])
            .filter(|step| step.deletes)
        else {
            return Ok(Vec::new());
        };
        let stuck = |it: &serde_json::Value| {
            let name = format!("{} {}", text(&it["kind"]), object::key(it));
            Difference::new(
                Symptom::StuckFinalizer,
                name,
                object::finalizers(it).join(", "),
            )
        };
        Ok(self
            .api
            .lingering(&step.objects)
            .await?
            .iter()
            .map(stuck)
            .collect())
    }

    /// Lets time pass until nothing has changed for long enough. Returns what is not as expected then.
    async fn rest(
        &mut self,
        expected: &[&Look],
        is_survey: bool,
    ) -> Result<(Look, Vec<Difference>)> {
        let began = self.rig.pace.now();
        let (mut seen, mut stir) = (Seen::default(), String::new());
        let (mut stirred, mut looked, mut longest_pause) = (began, began, Duration::ZERO);
        // Each with its time.
        let (mut writes, mut pictures) = (Vec::new(), Vec::new());
        loop {
            let calm = self.rig.pace.now() - stirred;
            let tick = self.rig.tick(calm).await?;
            let now = self.rig.pace.now();
            let news = {
                let mut state = self.rig.saboteur.state();
                let told = state.told;
                state.told = state.writes.len();
                state.writes[told..].to_vec()
            };
            let needed = |seen: &Seen| match expected {
                _ if is_survey => self.patience / 2,
                [] => self.settle + self.longest_pause,
                _ if seen.differences.is_empty() => self.settle,
                _ => self.patience,
            };
            let is_due = now - stirred >= needed(&seen)
                || now - looked >= calm.min(self.settle)
                || !news.is_empty();
            let mut is_stirred = !matches!(tick, Tick::Calm);
            for Write { verb, target, .. } in news {
                self.api.include(target.kind()).await?;
                let write = (verb, target);
                if !is_survey && !self.periodic.contains(&write) {
                    (is_stirred, stir) = (
                        true,
                        format!("the controller keeps writing: {} {}", write.0, write.1),
                    );
                }
                writes.push((now, write));
            }
            if let Tick::Restless(reason) = tick {
                return Ok((
                    seen.look,
                    vec![Difference::new(Symptom::NoRest, "", reason)],
                ));
            }
            if is_due {
                looked = now;
                if let Some(earlier) =
                    seen.update(self.api.look().await?, expected, &self.api, &self.mask)
                {
                    let change = difference::between(&earlier, &seen.picture);
                    stir = change.first().map_or(stir, |it| {
                        format!(
                            "{} keeps changing",
                            format!("{} {}", it.object, it.field).trim_end()
                        )
                    });
                    (is_stirred, longest_pause) = (true, longest_pause.max(now - stirred));
                    if is_survey && now - began > self.patience {
                        pictures.push(earlier);
                    }
                }
            }
            if is_stirred {
                stirred = now;
            } else if is_due && now - stirred >= needed(&seen) {
                if is_survey {
                    self.longest_pause = self.longest_pause.max(longest_pause);
                    let late = writes
                        .into_iter()
                        .filter(|(time, _)| *time > stirred + self.settle.min(self.patience / 4));
                    self.periodic.extend(late.map(|(_, write)| write));
                }
                return Ok((seen.look, seen.differences));
            }
            if stirred - began > self.patience * 2 {
                if is_survey && self.learn_drift(&pictures, &seen.picture) {
                    let late = writes
                        .into_iter()
                        .filter(|(time, _)| *time > began + self.patience);
                    self.periodic.extend(late.map(|(_, write)| write));
                    return Ok((seen.look, Vec::new()));
                }
                let reason = format!("after {}, {stir}", duration::format(self.patience * 2));
                return Ok((
                    seen.look,
                    vec![Difference::new(Symptom::NoRest, "", reason)],
                ));
            }
        }
    }

    /// Masks fields that never stop changing, such as a count of syncs. Objects that come and go are no such thing.
    fn learn_drift(&mut self, earlier: &[Picture], last: &Picture) -> bool {
        let changes = earlier.iter().flat_map(|it| difference::between(it, last));
        let changes: Vec<Difference> = changes.collect();
        let is_drift =
            !changes.is_empty() && changes.iter().all(|it| it.symptom == Symptom::Changed);
        if is_drift {
            let field = |it: Difference| Some((it.object.split_once(' ')?.0.to_owned(), it.field));
            self.mask
                .drifting
                .extend(changes.into_iter().filter_map(field));
        }
        is_drift
    }
}

async fn act(api: &mut Api, step: &Step) -> Result<()> {
    for document in &step.objects {
        let kind = match step.deletes {
            true => api.delete(document).await?,
            false => api.apply(document).await?,
        };
        api.include(kind).await?;
    }
    Ok(())
}

/// The latest look, and what follows from it.
#[derive(Default)]
struct Seen {
    look: Look,
    picture: Picture,
    differences: Vec<Difference>,
}

impl Seen {
    /// Returns the former picture if this one is different.
    fn update(
        &mut self,
        look: Look,
        expected: &[&Look],
        api: &Api,
        mask: &Mask,
    ) -> Option<Picture> {
        if look.iter().all(|(kind, objects)| {
            self.look
                .get(kind)
                .is_some_and(|old| are_same(old, objects))
        }) {
            return None;
        }
        let picture = mask.picture(&look);
        let compare = |it: &&Look| difference::between(&mask.picture(&api.completed(it)), &picture);
        let mut comparisons = expected.iter().map(compare);
        self.differences = comparisons.next().unwrap_or_default();
        // Each object may be as in any of them.
        for others in comparisons {
            self.differences
                .retain(|it| others.iter().any(|other| other.object == it.object));
        }
        self.look = look;
        Some(std::mem::replace(&mut self.picture, picture)).filter(|former| *former != self.picture)
    }
}
