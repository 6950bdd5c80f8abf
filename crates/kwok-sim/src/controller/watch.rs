//! Takes what the list and the watch report, and tells news from echoes by their versions.

use std::cmp::Ordering;
use std::sync::Arc;

use kwok_api::object;
use kwok_client::{MissingRight, Unreadable, Update};
use serde_json::Value;

use super::entry::{Entry, Work};
use super::{Controller, HealthReports};

impl Controller {
    pub(super) fn apply(&mut self, update: Update, health: &HealthReports) {
        let mut state = Ok(());
        match update {
            Update::ListStarted => return,
            Update::Applied(object) => self.arrived(object),
            Update::Unreadable(object) => self.skip(&object),
            Update::Gone(key) => self.forget(&key),
            Update::Deleted(object) => {
                let key = object::key(&object);
                if self
                    .entries
                    .get(key.as_str())
                    .is_some_and(|entry| *entry.uid == *object::uid(&object))
                {
                    self.forget(&key);
                }
            }
            Update::ListEnded => self.list_ended(),
            Update::Failed(error) => {
                self.context.stats.warn_retrying(
                    "Cannot watch objects",
                    &format_args!("{}: {error}", self.resource),
                );
                if error.is_transient() {
                    return;
                }
                let message = error.to_string();
                state = Err(match MissingRight::named_in(&message) {
                    Some(right) => format!("{message}; {right}"),
                    None => message,
                });
            }
        }
        if (state.is_err() || !self.mirror.is_listing()) && self.health.as_ref() != Some(&state) {
            self.health = Some(state.clone());
            let _ = health.send((self.resource.clone(), state));
        }
    }

    fn list_ended(&mut self) {
        if self.first_list.take().is_some() {
            // They were queued under their creation times, since a strict node admits the oldest first.
            self.queue.make_contiguous().sort();
            let now = self.context.clock.now();
            self.queue.iter_mut().for_each(|(since, _)| *since = now);
            self.kind.first_list_ended();
        }
    }

    /// Only the list and the watch introduce objects; replies just update those that are known.
    fn arrived(&mut self, object: Value) {
        let name = object::key(&object);
        let key = self
            .entries
            .get_key_value(name.as_str())
            .map_or_else(|| name.as_str().into(), |(key, _)| Arc::clone(key));
        if let Some(entry) = self.entries.get_mut(&key) {
            let age = object::compare_versions(object::version(&object), &entry.version);
            let same = *entry.uid == *object::uid(&object);
            match age {
                Ordering::Less | Ordering::Equal if !self.mirror.is_listing() => return,
                // Either our own write overtook the list, or the cluster was restored. Only the server knows.
                Ordering::Less if same => {
                    entry.unreadable = false;
                    return self.read_again(&key);
                }
                _ if same => {}
                _ => self.forget(&key),
            }
        }
        let entry = self.entries.entry(key.clone());
        let entry = entry.or_insert_with(|| Entry::new(object::uid(&object)));
        entry.unreadable = false;
        if let Some(Work::Playing(newer)) =
            entry.activity.as_mut().map(|activity| &mut activity.work)
        {
            entry.version = object::version(&object).into();
            *newer = Some(object);
            return;
        }
        self.take_version(&key, &object);
        self.decide(&key, object, None);
    }

    /// The object keeps what it holds, such as an address or a lease, until it is readable again or gone.
    fn skip(&mut self, object: &Unreadable) {
        let key: Arc<str> = object.key().into();
        if let Some(entry) = self.entries.get(&key) {
            let age = object::compare_versions(&object.version, &entry.version);
            if age.is_le() && !self.mirror.is_listing() {
                return;
            } else if *entry.uid != *object.uid {
                self.forget(&key);
            }
        }
        self.timers.cancel(&key);
        self.set_management(&key, None);
        let entry = self.entries.entry(key);
        let entry = entry.or_insert_with(|| Entry::new(&object.uid));
        entry.version = object.version.as_str().into();
        if !std::mem::replace(&mut entry.unreadable, true) {
            tracing::warn!("{object}; it is skipped");
        }
    }

    /// Takes `object` as the newest version.
    pub(super) fn take_version(&mut self, key: &Arc<str>, object: &Value) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        if *entry.version != *object::version(object) {
            entry.version = object::version(object).into();
            if let Some(activity) = &mut entry.activity {
                if std::mem::take(&mut activity.unanswered) {
                    activity.schedule.stage_ran(true);
                }
                activity.schedule.object_changed();
                activity.not_before = None;
                activity.resting.clear();
            }
        }
        (self.agents.iter_mut()).for_each(|agent| agent.observe(key, object));
        for other in self.kind.observe(key, object) {
            self.enqueue(&other, self.context.clock.now());
        }
        self.context.wakeups.changed(&self.resource, key);
    }

    pub(super) fn forget(&mut self, key: &str) {
        self.set_management(key, None);
        let Some((key, _)) = self.entries.remove_entry(key) else {
            return;
        };
        self.timers.cancel(&key);
        self.kind.forget(&key);
        self.agents.iter_mut().for_each(|agent| agent.forget(&key));
    }
}
