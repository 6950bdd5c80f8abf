//! The parts of an outcome that pile up during a step.

use super::Event;
use super::clock::Nanos;
use super::container::Container;

pub(super) struct Notes {
    wants_events: bool,
    pub events: Vec<Event>,
    pub warnings: Vec<String>,
    pub next: Option<(Nanos, String)>,
}

impl Notes {
    pub(super) fn new(wants_events: bool, warnings: Vec<String>) -> Self {
        Self {
            wants_events,
            events: Vec::new(),
            warnings,
            next: None,
        }
    }

    /// Notes something that happens later, or never. The earliest one wakes the pod.
    pub(super) fn expect(&mut self, at: Nanos, what: impl FnOnce() -> String) {
        if self
            .next
            .as_ref()
            .is_none_or(|(earliest, _)| at < *earliest)
        {
            self.next = Some((at, what()));
        }
    }

    /// Sends an event, if the step asks for events.
    pub(super) fn event(
        &mut self,
        about: Option<&Container<'_>>,
        kind: &'static str,
        reason: &str,
        message: impl FnOnce() -> String,
    ) {
        if self.wants_events {
            self.send(about, kind, reason, message());
        }
    }

    pub(super) fn send(
        &mut self,
        about: Option<&Container<'_>>,
        kind: &'static str,
        reason: &str,
        message: String,
    ) {
        let field_path = about.map(|it| format!("spec.{}{{{}}}", it.role.lists().0, it.name));
        self.events.push(Event {
            kind,
            reason: reason.to_owned(),
            message,
            field_path: field_path.unwrap_or_default(),
        });
    }

    /// The events for an image that is there.
    pub(super) fn pulled(&mut self, container: &Container<'_>) {
        let (about, image) = (Some(container), container.image());
        if container.spec["imagePullPolicy"] == "Always" {
            self.event(about, "Normal", "Pulling", || {
                format!("Pulling image {image:?}")
            });
            self.event(about, "Normal", "Pulled", || {
                format!("Successfully pulled image {image:?} in 0s (0s including waiting)")
            });
        } else {
            self.event(about, "Normal", "Pulled", || {
                format!("Container image {image:?} already present on machine")
            });
        }
    }
}
