//! Creates and manages simulated Kubernetes clusters.

fn main() {}
