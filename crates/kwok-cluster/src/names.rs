//! The names of the built-in components.

pub const ETCD: &str = "etcd";
pub const APISERVER: &str = "kube-apiserver";
pub const INSECURE_PROXY: &str = "kube-apiserver-insecure-proxy";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const SCHEDULER: &str = "kube-scheduler";
pub const SIMULATOR: &str = "kwok-controller";
/// Also the launcher's command that runs it and its relay.
#[doc(hidden)]
pub const ROUTER: &str = "kwok-router";
pub(crate) const ROUTER_RELAY: &str = "kwok-router-relay";
pub const PROMETHEUS: &str = "prometheus";
/// Served by the simulator, so it can be enabled but is no program of its own.
pub const METRICS_SERVER: &str = "metrics-server";

/// Those that a Kubernetes cluster has without us.
pub(crate) const CONTROL_PLANE: [&str; 4] = [ETCD, APISERVER, CONTROLLER_MANAGER, SCHEDULER];

/// The runtime that puts the simulator beside someone else's control plane.
pub(crate) const EXISTING: &str = "existing";
/// The label of what we add to such a cluster. Its value is the id of ours.
pub(crate) const ADDED_BY: &str = "kwok.sim/added-by";
/// The annotation, and its value, that tells a simulated node from a real one.
#[doc(hidden)]
pub const SIMULATED: (&str, &str) = ("kwok.x-k8s.io/node", "fake");

/// Those whose arguments kwokctl works out, in the order in which they are listed.
pub(crate) const BUILT_IN: [&str; 6] = [
    ETCD,
    APISERVER,
    INSECURE_PROXY,
    CONTROLLER_MANAGER,
    SCHEDULER,
    SIMULATOR,
];

/// Upstream's add-ons that have no file in `templates/add-ons`. They are left out with a warning.
pub(crate) const MISSING_ADD_ONS: [&str; 2] = ["dashboard", "dashboard-metrics-scraper"];
