//! Which stages match an object, and which of them runs when.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::kubelet_step::KubeletStep;
use rand::{Rng, RngCore};

use crate::stage::Reading;
use crate::{Stage, StageError, StageReport, Subject};

/// The stages of one kind.
#[derive(Debug, Clone, Default)]
pub struct StageSet {
    stages: Vec<Arc<Stage>>,
}

/// The result of matching one version of an object.
#[derive(Debug, Clone, Default)]
pub struct Matches {
    /// The ordinary stages that match.
    pub stages: Vec<Arc<Stage>>,
    /// The `kubelet` step in charge: that of the heaviest matching stage which has one.
    pub kubelet: Option<KubeletStage>,
    /// Selectors that could not be evaluated. Their stages do not match; the others are unaffected.
    pub errors: Vec<StageError>,
    /// The stages whose selector, weight or delay was stopped for looping or growing.
    pub(crate) at_limit: Vec<Arc<Stage>>,
    fingerprint: u64,
}

#[derive(Debug, Clone)]
pub struct KubeletStage {
    pub stage: Arc<Stage>,
    pub step: Arc<KubeletStep>,
}

/// The stage to run next.
#[derive(Debug, Clone)]
pub struct Choice {
    pub stage: Arc<Stage>,
    pub wait: Duration,
    /// Values on the object that could not be read as a weight or delay: worth an event.
    pub warnings: Vec<StageError>,
    /// Set when the wait is longer than upstream KWOK's would be: worth one log line per stage.
    pub note: Option<String>,
}

impl StageSet {
    pub fn new(stages: impl IntoIterator<Item = Arc<Stage>>) -> Self {
        Self {
            stages: stages.into_iter().collect(),
        }
    }

    pub fn stages(&self) -> &[Arc<Stage>] {
        &self.stages
    }

    /// The finalizers that these stages add or name in `remove`.
    pub fn finalizers(&self) -> BTreeSet<String> {
        let edits = self.stages.iter().flat_map(|stage| stage.finalizer_edits());
        edits
            .flat_map(|edit| edit.add.iter().chain(&edit.remove))
            .cloned()
            .collect()
    }

    pub fn matching(&self, subject: &Subject, now: Timestamp, rng: &mut dyn RngCore) -> Matches {
        let mut matches = Matches::default();
        let mut kubelet_rank = None;
        for stage in &self.stages {
            match (stage.matches(subject, now, rng), stage.kubelet()) {
                (Ok(false), _) => {}
                (Err(error), _) => {
                    matches
                        .at_limit
                        .extend(error.is_limit().then(|| stage.clone()));
                    matches.errors.push(stage.error(error));
                }
                (Ok(true), Some(step)) => {
                    matches.read_inputs(stage, subject, |_| {});
                    // No draw here: a pod must stay with one step from event to event.
                    let weight = stage.weight(subject, now, rng, &mut matches.errors);
                    let rank = Some((
                        weight,
                        stage.builtin_set().is_none(),
                        std::cmp::Reverse(stage.name()),
                    ));
                    if rank > kubelet_rank {
                        kubelet_rank = rank;
                        matches.kubelet = Some(KubeletStage {
                            stage: stage.clone(),
                            step: step.clone(),
                        });
                    }
                }
                (Ok(true), None) => {
                    let mut hasher = DefaultHasher::new();
                    stage.content_hash().hash(&mut hasher);
                    matches.read_inputs(stage, subject, |reading| reading.hash_into(&mut hasher));
                    // A sum, so that the order of the stages does not count.
                    matches.fingerprint = matches.fingerprint.wrapping_add(hasher.finish());
                    matches.stages.push(stage.clone());
                }
            }
        }
        matches
    }

    /// For every stage, whether each of its requirements holds and on which value.
    pub fn explain(&self, subject: &Subject, now: Timestamp) -> Vec<StageReport> {
        self.stages
            .iter()
            .map(|stage| StageReport::new(stage, subject, now))
            .collect()
    }
}

impl Matches {
    fn read_inputs(
        &mut self,
        stage: &Arc<Stage>,
        subject: &Subject,
        mut each: impl FnMut(&Reading),
    ) {
        let mut at_limit = false;
        for reading in stage.readings(subject) {
            at_limit |= matches!(reading, Reading::Limit(_));
            each(&reading);
        }
        self.at_limit.extend(at_limit.then(|| stage.clone()));
    }

    /// Changes when the ordinary stages that match, their content, or the values that their weights
    /// and delays read change. Time and chance do not change it.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Draws one of the ordinary stages by weight, and its wait.
    pub fn choose(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Option<Choice> {
        let mut warnings = Vec::new();
        let stage = match self.stages.as_slice() {
            [] => return None,
            [only] => only,
            _ => draw(&self.candidates(subject, now, rng, &mut warnings), rng)?,
        };
        let wait = stage.wait(subject, now, rng, &mut warnings);
        Some(Choice {
            stage: stage.clone(),
            wait: wait.draw(rng),
            warnings,
            note: wait.note,
        })
    }

    /// The stages that can be drawn, with their weights; `None` is an invalid weight.
    pub(crate) fn candidates(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
        warnings: &mut Vec<StageError>,
    ) -> Vec<(&Arc<Stage>, Option<u64>)> {
        let all: Vec<_> = self
            .stages
            .iter()
            .map(|stage| (stage, stage.weight(subject, now, rng, warnings)))
            .collect();
        let heaviest = all.iter().map(|(_, weight)| *weight).max().flatten();
        let can_win = |weight: Option<u64>| weight == heaviest || weight > Some(0);
        // Drawing a ten-minute heartbeat would hold up the stage that the user wrote.
        let yields = |stage: &Stage, weight| {
            stage.is_heartbeat()
                && all
                    .iter()
                    .any(|(other, theirs)| !other.is_heartbeat() && *theirs == weight)
        };
        all.iter()
            .copied()
            .filter(|(stage, weight)| can_win(*weight) && !yields(stage, *weight))
            .collect()
    }
}

fn draw<'a>(
    candidates: &[(&'a Arc<Stage>, Option<u64>)],
    rng: &mut dyn RngCore,
) -> Option<&'a Arc<Stage>> {
    // Either every candidate's weight is positive or none is, and then they share equally.
    let share = |weight: Option<u64>| u128::from(weight.unwrap_or(0).max(1));
    let total: u128 = candidates.iter().map(|(_, weight)| share(*weight)).sum();
    let mut ticket = rng.random_range(0..total.max(1));
    candidates
        .iter()
        .find_map(|(stage, weight)| match ticket.checked_sub(share(*weight)) {
            Some(rest) => {
                ticket = rest;
                None
            }
            None => Some(*stage),
        })
}
