use std::sync::Arc;
use std::task::{self, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use jiff::Timestamp;
use kwok_engine::StageSet;
use kwok_engine::kubelet::{self, Input, Outcome, Ruling};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::nodes::Management;
use crate::play::{Step, Write};

/// What is special about one kind of object. The defaults are those of a kind with nothing special.
pub(crate) trait Kind: Send {
    /// How many of its objects may have a request in flight.
    fn parallelism(&self) -> usize {
        8
    }

    /// Narrows its list and watch.
    fn field_selector(&self) -> Option<String> {
        None
    }

    /// Ends once everything that its objects are judged by is known.
    fn ready_to_list(&self) -> BoxFuture<'static, ()> {
        std::future::ready(()).boxed()
    }

    fn first_list_ended(&self) {}

    /// Called when its controller starts, and whenever its stages change.
    fn stages_in_force(&self, _stages: &StageSet) {}

    /// Sees each version of each object. Returns others of the kind that now need a turn.
    fn observe(&mut self, _key: &Arc<str>, _object: &Value) -> Vec<Arc<str>> {
        Vec::new()
    }

    fn forget(&mut self, _key: &Arc<str>) {}

    /// The node whose management decides whether the object is played; `None` if it is on none.
    fn node_of<'a>(&'a self, _key: &'a str) -> Option<&'a str> {
        None
    }

    /// Whether [`Self::node_of`] gives a node. If not, one instance plays the whole kind.
    fn is_on_nodes(&self) -> bool {
        false
    }

    /// Names each node whose management changes, if that matters to the kind.
    fn node_changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        mpsc::unbounded_channel().1
    }

    /// The objects that [`Self::node_of`] gives this node for.
    fn on_node(&self, _node: &Arc<str>) -> Vec<Arc<str>> {
        Vec::new()
    }

    /// Whether waits begin before the node's lease is ours, so that getting it needs no second look.
    fn plans_while_acquiring(&self) -> bool {
        false
    }

    /// Whether [`Self::release_orphan`] may have work on a settled object whose node goes.
    fn may_need_release(&self, _key: &str) -> bool {
        false
    }

    /// What to do for an object whose node does not exist.
    fn release_orphan(&self, _object: &Value, _stages: &StageSet) -> Option<Vec<Step>> {
        None
    }

    /// What the simulator itself corrects while no stage is due. `awaits_stage`: a delayed one will be.
    fn repair(&mut self, _key: &Arc<str>, _object: &Value, _awaits_stage: bool) -> Option<Write> {
        None
    }

    /// Why the object is not played. `management` is `None` if the watch has not shown it.
    fn why_unmanaged(&self, _object: &Value, management: Option<Management>) -> String {
        match management {
            None => UNSEEN.to_owned(),
            Some(_) if !self.is_on_nodes() => "another instance plays its kind".to_owned(),
            Some(management) => format!("it {}", management.describe()),
        }
    }

    /// The object's address in the family of each block, the same every time.
    fn addresses_for(&mut self, _key: &str, _blocks: &[IpNet]) -> Vec<String> {
        Vec::new()
    }

    fn addresses_in_use(&self) -> usize {
        0
    }

    /// An object that needs a turn although it has not changed. Asked again after everything that the controller does.
    fn poll_news(&mut self, _cx: &mut task::Context<'_>) -> Poll<Arc<str>> {
        Poll::Pending
    }

    /// What the object's annotations make of it, ahead of any stage.
    fn rule(&mut self, _key: &str, _object: &Value, _now: Timestamp) -> Ruling {
        Ruling::default()
    }

    /// Steps the kubelet model. A pod that needs addresses gets one from each of `blocks`.
    fn step_kubelet(&mut self, _key: &str, input: Input<'_>, _blocks: &[IpNet]) -> Outcome {
        kubelet::step(input, &mut Vec::new)
    }

    /// The kubelet model is about to write this status, or else to delete. Returns what is to follow.
    fn kubelet_writes(
        &mut self,
        _key: &str,
        _pod: &Value,
        _status: Option<&Value>,
    ) -> Option<Step> {
        None
    }

    /// The kubelet of the object's node has stopped.
    fn kubelet_stopped(&mut self, _key: &str) {}
}

pub(super) const UNSEEN: &str = "the simulator's watch has not shown it";

pub(super) struct Plain;

impl Kind for Plain {}
