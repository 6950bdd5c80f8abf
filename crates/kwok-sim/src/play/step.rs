use std::sync::Arc;

use kwok_engine::{Apply, Effect, timeline};
use serde_json::Value;

use super::errand::Errand;
use super::write::Write;
use crate::context::Context;
use crate::events::Event;

#[derive(Debug)]
pub(crate) enum Step {
    Event(Event),
    Write(Write),
    Apply(Apply),
    /// Goes on only if the server confirms that this node does not exist.
    WithoutNode(String),
    /// Creates this object, in the place of the one that the play has deleted.
    Successor(serde_json::Value),
    /// Gives the steps that come next.
    Errand(Errand<Vec<Step>>),
}

impl Step {
    pub(crate) fn errand<F>(run: impl Fn(Arc<Context>, Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Self>, kwok_client::Error>> + Send + 'static,
    {
        Self::Errand(Errand::new(run))
    }

    /// As a timeline tells it.
    pub(crate) fn effect(&self) -> Option<Effect> {
        Some(match self {
            Self::Event(event) => event.effect(),
            Self::Write(Write::Patch(patch)) => Effect::Patch(patch.clone()),
            Self::Write(Write::Finalizers(edit)) => Effect::Finalizers(edit.clone()),
            Self::Write(Write::Delete | Write::KubeletDelete) => Effect::Delete,
            Self::Write(Write::KubeletStatus(_)) => timeline::status_write(),
            Self::Apply(apply) => Effect::Apply(apply.clone()),
            Self::WithoutNode(_) | Self::Successor(_) | Self::Errand(_) => return None,
        })
    }
}
