//! Plans, PKI, artifacts, kubeconfig and runtimes for local control planes.

pub mod artifacts;
pub mod kubeconfig;
