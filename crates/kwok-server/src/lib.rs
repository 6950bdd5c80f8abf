//! The kubelet's HTTP API for simulated nodes.
