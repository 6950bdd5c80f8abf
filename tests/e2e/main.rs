//! End-to-end tests on real components. They are one program, so that it is linked once.

mod add_ons;
mod addresses;
mod clock;
mod cluster_commands;
mod cluster_faults;
mod cluster_options;
mod config;
mod connecting;
mod harness;
mod kubelet;
mod kubelet_api;
mod library;
mod main_job;
mod metrics;
mod released;
mod restores;
mod runtimes;
mod scale;
mod simulator;
mod simulator_configuration;
mod stage_commands;
mod traces;
mod tuning;
mod upstream_lines;
mod yaml_snapshots;
