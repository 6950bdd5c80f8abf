//! Gives the agents their turn on an object, before its stages.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::Controller;
use super::due::{AgentTurn, Due};
use super::entry::Activity;
use crate::agents::{Intent, Look};
use crate::nodes::Management;

impl Controller {
    /// Each with the position of its agent.
    pub(super) fn intents(
        &mut self,
        key: &str,
        object: &Value,
        now: Timestamp,
    ) -> Vec<(usize, Intent)> {
        let look = Look {
            context: &self.context,
            stages: &self.stages,
            key,
            object,
            now,
        };
        let agents = self.agents.iter_mut().enumerate();
        let mut intents: Vec<_> = agents
            .filter_map(|(position, agent)| Some((position, agent.intent(&look)?)))
            .collect();
        // Unlike stages, agents act while a kubelet is stopped: it is they who start it again.
        intents.retain(|_| {
            let management = self.management(key, object);
            !matches!(
                management,
                None | Some(Management::Unselected | Management::LeasedByAnother)
            )
        });
        intents
    }

    /// What an agent has to do, or else what `others` find due.
    pub(super) fn agents_first(
        &mut self,
        key: &Arc<str>,
        object: &Value,
        activity: &mut Activity,
        others: impl FnOnce(&mut Self, &mut Activity) -> Due,
    ) -> Due {
        let now = self.context.clock.now();
        let intents = self.intents(key, object, now);
        if intents.is_empty() {
            return others(self, activity);
        }
        let management = self.management(key, object);
        self.set_management(key, management);
        if management == Some(Management::Acquiring) {
            return Due::Parked;
        }
        let (mut wakes, mut holds) = (Vec::new(), false);
        activity.resting.retain(|(_, until)| now < *until);
        for (agent, intent) in intents {
            if let Some(warning) = intent.warning {
                (self.context).to_timeline(|timeline| timeline.warning("simulator", &warning));
                self.report(object, activity, "InvalidAnnotation", warning);
            }
            let rest = activity
                .resting
                .iter()
                .find(|(resting, _)| *resting == agent);
            if rest.is_none() && !intent.steps.is_empty() {
                // What is due at `until` must not wait for the end of the pause.
                let left = |until| now.duration_until(until).try_into().ok();
                let pause = (intent.until.and_then(left))
                    .map_or(intent.pause, |left| intent.pause.min(left));
                return Due::Agent(AgentTurn { agent, pause }, intent.steps);
            }
            let rest = rest.filter(|_| !intent.steps.is_empty());
            wakes.extend(
                intent
                    .until
                    .into_iter()
                    .chain(rest.map(|(_, until)| *until)),
            );
            holds |= intent.holds;
        }
        let due = if holds {
            activity.schedule = Default::default();
            Due::Nothing
        } else {
            others(self, activity)
        };
        match (due, wakes.into_iter().min()) {
            (Due::Later(theirs), Some(ours)) => Due::Later(theirs.min(ours)),
            (Due::Nothing | Due::Parked, Some(ours)) => Due::Later(ours),
            (due, _) => due,
        }
    }
}
