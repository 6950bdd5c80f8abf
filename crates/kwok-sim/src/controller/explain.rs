//! Answers "why is this object not moving?".

use kwok_api::object;
use kwok_engine::Subject;
use kwok_engine::failure::FAILING;
use serde_json::Value;

use super::Controller;
use super::entry::Work;
use super::host::ObjectHost;
use crate::explain::{Explanation, LastError, WaitingStage};
use crate::nodes::Management;

impl Controller {
    pub(super) fn explain(&mut self, object: &Value) -> Explanation {
        let key = object::key(object);
        let intents = self.intents(&key, object, self.context.clock.now());
        let entry = self
            .entries
            .get(key.as_str())
            .filter(|entry| *entry.uid == *object::uid(object));
        let mut explanation = match entry.map(|entry| entry.management) {
            Some(None) => Explanation::unmanaged("it matches a --disregard-status selector"),
            Some(Some(Management::Managed)) => Explanation {
                managed: true,
                ..Explanation::default()
            },
            other => Explanation::unmanaged(self.kind.why_unmanaged(object, other.flatten())),
        };
        explanation.waits_for = intents.into_iter().map(|(_, it)| it.waits_for).collect();
        explanation.stages = self
            .in_force
            .explain(&Subject::new(object), self.context.clock.now());
        let now = self.context.clock.now();
        let ruling = explanation
            .managed
            .then(|| self.kind.rule(&key, object, now));
        if let Some(reason) = ruling.and_then(|ruling| ruling.waiting_for) {
            // A failure's annotations are for `kwokctl heal` to remove.
            let is_failing = object::annotation(object, FAILING).is_some();
            explanation.kubelet_waits_for = (!is_failing).then(|| reason.to_owned());
        } else if explanation.managed {
            // Worked out afresh, since nothing is kept for a settled pod.
            let held = entry
                .and_then(|entry| entry.activity.as_ref()?.schedule.waiting())
                .is_some();
            let mut host = ObjectHost {
                context: &self.context,
                kind: &mut *self.kind,
                key: &key,
                may_allocate: false,
            };
            let kubelet = self
                .stages
                .matching(&Subject::new(object), now, &mut self.rng)
                .kubelet;
            explanation.kubelet_waits_for = kubelet.map(|kubelet| {
                host.step_kubelet(object, now, (&kubelet.step, held, None))
                    .waiting_for
            });
        }
        let Some(activity) = entry.and_then(|entry| entry.activity.as_ref()) else {
            return explanation;
        };
        Explanation {
            busy: !matches!(activity.work, Work::Idle),
            waiting: activity
                .schedule
                .waiting()
                .map(|(stage, until)| WaitingStage {
                    stage: stage.name().into(),
                    until,
                }),
            next_look: self.timers.due(&key),
            last_error: activity
                .last_error
                .clone()
                .map(|(at, message)| LastError { at, message }),
            ..explanation
        }
    }
}
