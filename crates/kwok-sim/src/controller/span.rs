//! Makes each play a span, with its requests as children.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kwok_client::spans::{Kind, Parent, Tracer};

use super::due::{Actor, KUBELET};
use crate::play::Finish;

pub(super) fn around(
    play: impl Future<Output = Finish> + Send + 'static,
    tracer: &Tracer,
    (kind, key): (&str, &Arc<str>),
    actor: &Actor,
) -> BoxFuture<'static, Finish> {
    let player = match actor {
        Actor::Stage(stage) => stage.name(),
        Actor::Kubelet(_) => KUBELET,
        Actor::Agent(_) | Actor::Simulator => "simulator",
    };
    let mut span = tracer.span(Parent::None, Kind::Internal, || format!("{kind} {player}"));
    if let Some(span) = &mut span {
        span.text("kwok.kind", kind);
        span.text("kwok.object", key);
    }
    let play = Parent::scope(span.as_ref(), play);
    play.inspect(move |finish| {
        let Some(mut span) = span else { return };
        let (outcome, failure) = match finish {
            Finish::Played { changed: true, .. } => ("changed", None),
            Finish::Played { .. } => ("unchanged", None),
            Finish::Gone => ("gone", None),
            Finish::Outdated(_) => ("outdated", None),
            Finish::Postponed(error) => ("postponed", error.as_ref().map(ToString::to_string)),
            Finish::Refused { reason, .. } => ("refused", Some(reason.to_string())),
        };
        span.text("kwok.outcome", outcome);
        span.end(failure);
    })
    .boxed()
}
