use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kwok_engine::Stage;
use kwok_engine::kubelet::{Memory, Outcome};

use crate::play::Step;

/// What an object needs next.
pub(super) enum Due {
    Stage(Arc<Stage>),
    Kubelet(Outcome),
    /// The simulator's own corrections.
    Repair(Vec<Step>),
    Agent(AgentTurn, Vec<Step>),
    Later(Timestamp),
    /// Nothing for now, but its node is likely to change that soon, so keep the object.
    Parked,
    Nothing,
}

/// Who acts in a play.
pub(super) enum Actor {
    Stage(Arc<Stage>),
    Kubelet(Option<Memory>),
    Agent(AgentTurn),
    /// A repair, or just a read.
    Simulator,
}

#[derive(Clone, Copy)]
pub(super) struct AgentTurn {
    /// Its position among the kind's agents.
    pub agent: usize,
    /// How long it then rests, unless the object changes.
    pub pause: Duration,
}

/// The kubelet model's name in a timeline.
pub(super) const KUBELET: &str = "kubelet";
