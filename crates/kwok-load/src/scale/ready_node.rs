//! Gives a new node the status that the simulator would, which saves the apiserver a write.

use std::sync::Arc;

use jiff::Timestamp;
use kwok_engine::{
    Effect, Host, InForce, ResourceRef, Stage, StageSet, Subject, kubelet, machine, patch,
};
use serde_json::Value;

use crate::Error;
use crate::direct::in_seconds;

/// The simulator's `--node-name`, `--node-ip` and `--node-port`.
#[derive(Clone, Debug, Default)]
pub struct SimulatorAddress {
    pub name: String,
    pub ip: String,
    pub port: u16,
}

pub struct ReadyNodes {
    stages: StageSet,
    address: SimulatorAddress,
    in_cloud: bool,
}

impl ReadyNodes {
    /// `None` unless every Node stage is a built-in one, since a user's must see the node first.
    pub fn new(in_force: &InForce, address: SimulatorAddress) -> Option<Self> {
        let stages = in_force.of_kind(&ResourceRef::new("v1", "Node"));
        let is_builtin = |stage: &Arc<Stage>| stage.builtin_set().is_some();
        stages.stages().iter().all(is_builtin).then_some(Self {
            stages,
            address,
            in_cloud: false,
        })
    }

    /// Whether nodes also get their zone and the like, so that no pod is scheduled without.
    #[doc(hidden)]
    #[must_use]
    pub fn in_cloud(self, in_cloud: bool) -> Self {
        Self { in_cloud, ..self }
    }

    /// Applies `node-initialize` to a node that it alone matches. Leaves other objects as they are.
    pub(super) fn initialize(&self, node: &mut Value, now: Timestamp) -> Result<(), Error> {
        if !ResourceRef::of(node).is_node() {
            return Ok(());
        }
        if self.in_cloud {
            machine::add_missing_facts(node);
        }
        if kubelet::is_stopped(node) || machine::boot_time(node).is_some() {
            return Ok(());
        }
        let failed = |error: &dyn std::fmt::Display| {
            kwok_api::Error::new(format!("cannot make the node Ready: {error}"))
        };
        let rng = &mut rand::rng();
        let mut created = node.clone();
        created["metadata"]["creationTimestamp"] = in_seconds(now).into();
        let subject = Subject::new(&created);
        let stage = match &self.stages.matching(&subject, now, rng).stages[..] {
            [stage] if stage.name() == "node-initialize" => Arc::clone(stage),
            _ => return Ok(()),
        };
        let effects = stage.render(&subject, &mut &self.address, now, rng);
        for effect in effects.map_err(|error| failed(&error))? {
            if let Effect::Patch(change) = effect {
                *node = patch::apply(node, &change).map_err(|error| failed(&error))?;
            }
        }
        Ok(())
    }
}

impl Host for &SimulatorAddress {
    fn start_time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn node_name(&self) -> String {
        self.name.clone()
    }

    fn node_ip(&self) -> String {
        self.ip.clone()
    }

    fn node_port(&self) -> u16 {
        self.port
    }

    fn node_ips(&mut self, _node: &str) -> Vec<String> {
        Vec::new()
    }

    fn pod_ip(&mut self) -> Result<String, String> {
        Err("a node has no pod address".into())
    }

    fn pod_ips(&mut self, _node: &str) -> Result<Vec<String>, String> {
        self.pod_ip().map(|address| vec![address])
    }
}
