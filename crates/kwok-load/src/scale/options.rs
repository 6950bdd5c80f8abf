//! What `scale` is asked, and what it answers.

use std::time::Duration;

use super::ready_node::ReadyNodes;
use super::spread::Spread;
use super::wait::NodeReadiness;
use crate::{Direct, Tally};

#[derive(Default)]
pub struct Options {
    pub replicas: u64,
    /// How long to wait, after the last request, for new objects to be ready and old ones gone.
    pub wait: Option<Duration>,
    pub node_readiness: NodeReadiness,
    /// Set only where it gives what the simulator's own stages would.
    pub ready_nodes: Option<ReadyNodes>,
    pub direct: Option<Direct>,
    /// Binds pods that are loaded directly.
    pub spread: Option<Spread>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub kept: u64,
    pub created: u64,
    pub deleted: u64,
    pub failed: Tally,
    /// Left out after many failures in a row.
    pub not_attempted: u64,
    /// Not ready, or not gone, when the wait ended.
    pub unready: Tally,
}
