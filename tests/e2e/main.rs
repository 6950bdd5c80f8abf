//! End-to-end tests on real components. They are one program, so that it is linked once.

mod config;
mod harness;
mod kubelet;
mod kubelet_api;
mod metrics;
mod runtimes;
mod scale;
mod simulator;
mod stage_commands;
mod yaml_snapshots;
