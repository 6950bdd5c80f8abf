//! Answers what templates and the kubelet model ask about one object's node and addresses.

use ipnet::IpNet;
use jiff::Timestamp;
use kwok_api::kubelet_step::KubeletStep;
use kwok_api::object;
use kwok_engine::Host;
use kwok_engine::kubelet::{self, Input, Memory, NodeView, Outcome};
use serde_json::Value;

use crate::context::Context;
use crate::kinds::Kind;
use crate::nodes::Node;

pub(super) struct ObjectHost<'a> {
    pub context: &'a Context,
    pub kind: &'a mut dyn Kind,
    pub key: &'a str,
    /// Until the first list ends, we do not know which addresses are taken.
    pub may_allocate: bool,
}

impl ObjectHost<'_> {
    pub(super) fn step_kubelet(
        &mut self,
        pod: &Value,
        now: Timestamp,
        (step, hold_exit, memory): (&KubeletStep, bool, Option<&Memory>),
    ) -> Outcome {
        let name = object::text(&pod["spec"]["nodeName"]);
        let node = self.context.nodes.get(name);
        let strict = self.context.settings.strict || node.as_ref().is_some_and(|node| node.strict);
        let input = Input {
            pod,
            node: NodeView {
                ips: &self.node_ips(name),
                strict,
                room: None,
            },
            step,
            now,
            hold_exit,
            stage_wrote_status: kubelet::written_by_stage(pod),
            job_run_for: self.context.settings.job_run_for,
            memory,
        };
        let node = node.as_deref().filter(|_| self.may_allocate);
        let blocks = node.map(|node| pod_blocks(node, self.context));
        self.kind
            .step_kubelet(self.key, input, blocks.unwrap_or_default())
    }
}

impl Host for ObjectHost<'_> {
    fn start_time(&self) -> Timestamp {
        self.context.started
    }

    fn node_name(&self) -> String {
        self.context.settings.endpoint.name.clone()
    }

    fn node_ip(&self) -> String {
        let node = self.kind.node_of(self.key).unwrap_or_default();
        self.context.nodes.internal_ip(node).unwrap_or_default()
    }

    fn node_port(&self) -> u16 {
        self.context.settings.endpoint.port
    }

    fn node_ips(&mut self, node: &str) -> Vec<String> {
        self.context.nodes.host_ips(node)
    }

    fn pod_ip(&mut self) -> Result<String, String> {
        Ok(self
            .kind
            .addresses_for(self.key, &self.context.settings.pod_blocks)
            .into_iter()
            .next()
            .unwrap_or_default())
    }

    fn pod_ips(&mut self, node: &str) -> Result<Vec<String>, String> {
        if !self.may_allocate {
            return Ok(Vec::new());
        }
        Ok(match self.context.nodes.get(node) {
            None => self.node_ips(node),
            Some(node) => self
                .kind
                .addresses_for(self.key, pod_blocks(&node, self.context)),
        })
    }
}

/// The node's own, or else `--cidr`.
fn pod_blocks<'a>(node: &'a Node, context: &'a Context) -> &'a [IpNet] {
    match node.pod_blocks.is_empty() {
        true => &context.settings.pod_blocks,
        false => &node.pod_blocks,
    }
}
