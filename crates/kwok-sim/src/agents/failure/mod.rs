//! Carries out the failure that an object's annotations order, and undoes it when it is healed or
//! its time is over. What a kubelet then reports is the model's work; this only steers it.

mod devices;
mod edit;
mod node;
mod pod;
#[cfg(test)]
mod tests;

use kwok_api::object::annotation;
use kwok_engine::failure::{FAIL, FAILING, FailureKind, ORDER_KEYS, Order, Record};
use serde_json::Value;

use self::edit::Edit;
use super::agent::{Agent, Intent, Look, after};

pub(super) struct Failures {
    of_nodes: bool,
}

impl Failures {
    pub(super) const OF_NODES: Self = Self { of_nodes: true };
    pub(super) const OF_PODS: Self = Self { of_nodes: false };

    fn begin(&self, look: &Look<'_>, order: &Order, under_way: Option<Record>) -> Intent {
        // The same kind again only starts its time anew.
        let is_new = under_way
            .as_ref()
            .is_none_or(|record| record.refused.is_some());
        let record = under_way.filter(|_| !is_new);
        let mut edit = Edit::new(
            look.object,
            record.unwrap_or_else(|| Record::new(order.kind)),
        );
        (edit.record.id, edit.record.since) = (order.id.clone(), Some(look.now));
        match (is_new, self.of_nodes) {
            (false, _) => {}
            (true, true) => node::begin(&mut edit, order),
            (true, false) => pod::begin(&mut edit, order, look),
        }
        Intent::act(format!("the failure {} to begin", order.kind), edit.steps())
    }

    fn end(&self, look: &Look<'_>, record: Record, has_expired: bool) -> Intent {
        let mut edit = Edit::undoing(look.object, record);
        if has_expired {
            (ORDER_KEYS.iter()).for_each(|key| edit.annotate(key, Value::Null));
        }
        match self.of_nodes {
            true => node::end(&mut edit, look.now),
            false => pod::end(&mut edit),
        }
        Intent::act("its failure to be undone", edit.steps())
    }
}

impl Agent for Failures {
    fn intent(&mut self, look: &Look<'_>) -> Option<Intent> {
        let object = look.object;
        annotation(object, FAIL).or_else(|| annotation(object, FAILING))?;
        let (order, record) = match (Order::read(object, self.of_nodes), Record::read(object)) {
            (Err(warning), _) => return Some(Intent::warn(&warning)),
            (Ok(None), record) => return Some(self.end(look, record?, false)),
            (Ok(Some(order)), None) => return Some(self.begin(look, &order, None)),
            (Ok(Some(order)), Some(record)) => (order, record),
        };
        if record.kind() != Some(order.kind) {
            return Some(self.end(look, record, false));
        }
        let lasts = order.lasts.or_else(|| node::usual_time(order.kind, object));
        let is_timed = lasts.is_some() || self.of_nodes && node::has_steps(order.kind);
        if record.id != order.id || is_timed && record.since.is_none() {
            return Some(self.begin(look, &order, Some(record)));
        }
        let ends = record
            .since
            .zip(lasts)
            .map(|(since, lasts)| after(since, lasts));
        if ends.is_some_and(|ends| ends <= look.now) {
            return Some(self.end(look, record, true));
        }
        let kind = order.kind;
        let ending = match (&record.refused, ends) {
            (Some(reason), _) => format!("`kwokctl heal`; it cannot fail as {kind}: {reason}"),
            (_, Some(ends)) => format!("the failure {kind} to end at {ends:.0}"),
            (_, None) => format!("`kwokctl heal` to end the failure {kind}"),
        };
        let next_step = self.of_nodes.then(|| node::go_on(look, &order, &record));
        let mut intent = match next_step.flatten() {
            Some(intent) if kind == FailureKind::Reclaim => intent,
            Some(mut intent) => {
                intent.waits_for = format!("{}, and for {ending}", intent.waits_for);
                intent
            }
            None => Intent::wait(ending, None),
        };
        intent.until = intent.until.into_iter().chain(ends).min();
        // The model lets a held pod go when it is deleted, but this one was saved so.
        intent.holds = record.deleting;
        Some(intent)
    }
}
