use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use kwok_engine::StageSet;
use kwok_engine::kubelet::Resources;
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

    /// The node whose management decides whether the object is played; `None` if it always is.
    fn node_of<'a>(&'a self, _key: &'a str) -> Option<&'a str> {
        None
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
        management.map_or(UNSEEN.to_owned(), |management| {
            format!("it {}", management.describe())
        })
    }

    /// The object's address in the family of each block, the same every time.
    fn addresses_for(&mut self, _key: &str, _blocks: &[IpNet]) -> Vec<String> {
        Vec::new()
    }

    fn addresses_in_use(&self) -> usize {
        0
    }

    /// The kubelet model is about to write this status.
    fn kubelet_writes(&mut self, _key: &str, _status: &Value) {}

    /// What the other objects on its node ask of that node.
    fn used_beside(&self, _key: &str) -> Resources {
        Resources::default()
    }
}

pub(super) const UNSEEN: &str = "the simulator's watch has not shown it";

pub(super) struct Plain;

impl Kind for Plain {}
