use kwok_engine::failure::{FAILING, Record};
use serde_json::{Value, json};

use crate::agents::requests::{patch, patch_status};
use crate::play::Step;

/// One write that changes an object and its record together, so that the two always agree.
pub(super) struct Edit<'a> {
    pub object: &'a Value,
    pub record: Record,
    /// A merge patch. It may have a `spec` or a `status`, but not both.
    pub body: Value,
    pub before: Vec<Step>,
    pub after: Vec<Step>,
    keeps_record: bool,
}

impl<'a> Edit<'a> {
    pub(super) fn new(object: &'a Value, record: Record) -> Self {
        Self {
            object,
            record,
            body: json!({}),
            before: Vec::new(),
            after: Vec::new(),
            keeps_record: true,
        }
    }

    /// Puts back the annotations that the failure has set, and drops its record.
    pub(super) fn undoing(object: &'a Value, record: Record) -> Self {
        Self {
            body: json!({"metadata": {"annotations": record.was}}),
            keeps_record: false,
            ..Self::new(object, record)
        }
    }

    pub(super) fn annotate(&mut self, key: &str, value: impl Into<Value>) {
        self.body["metadata"]["annotations"][key] = value.into();
    }

    /// Sets an annotation until the failure ends.
    pub(super) fn steer(&mut self, key: &str, value: &str) {
        self.record.remember(self.object, key);
        self.annotate(key, value);
    }

    pub(super) fn steps(mut self) -> Vec<Step> {
        self.annotate(FAILING, self.keeps_record.then(|| self.record.text()));
        // A Node's annotations can be written with its status, which is all that upstream's role allows.
        let write = match self.object["kind"] == "Node" && self.body["spec"].is_null() {
            true => patch_status(self.body),
            false => patch(self.body),
        };
        self.before
            .into_iter()
            .chain([write])
            .chain(self.after)
            .collect()
    }
}
