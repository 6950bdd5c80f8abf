//! Nodes: each version goes into the table that pods and leases are judged by.

use std::sync::Arc;

use kwok_engine::StageSet;
use serde_json::Value;
use tokio::sync::mpsc;

use super::kind::Kind;
use super::node_addresses;
use crate::context::Context;
use crate::nodes::Startup;
use crate::play::Write;
use crate::reader::named;
use crate::settings::NodeSelection;

pub(super) struct NodeKind(pub(super) Arc<Context>);

impl Kind for NodeKind {
    fn parallelism(&self) -> usize {
        self.0.settings.node_parallelism
    }

    fn field_selector(&self) -> Option<String> {
        match &self.0.settings.selection {
            NodeSelection::Single(name) => Some(named(name)),
            _ => None,
        }
    }

    fn first_list_ended(&self) {
        self.0.nodes.reach(Startup::NodesListed);
    }

    fn stages_in_force(&self, stages: &StageSet) {
        if stages.stages().is_empty() {
            tracing::warn!(
                hint = "apply the built-in ones, which `kwokctl stage show node kubelet` prints, or pass --stages node,kubelet",
                "No Node stage is in force, so nodes will not turn Ready"
            );
        }
    }

    fn observe(&mut self, key: &Arc<str>, node: &Value) -> Vec<Arc<str>> {
        self.0.nodes.observe(key, node);
        Vec::new()
    }

    fn forget(&mut self, key: &Arc<str>) {
        self.0.nodes.forget(key);
    }

    fn node_of<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        Some(key)
    }

    fn node_changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        self.0.nodes.changes()
    }

    fn on_node(&self, node: &Arc<str>) -> Vec<Arc<str>> {
        vec![node.clone()]
    }

    fn plans_while_acquiring(&self) -> bool {
        true
    }

    fn repair(&mut self, _key: &Arc<str>, node: &Value, awaits_stage: bool) -> Option<Write> {
        node_addresses::repair(node, awaits_stage, &self.0.nodes, &self.0.settings)
            .map(Write::Patch)
    }
}
