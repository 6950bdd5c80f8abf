//! The names of the built-in components.

pub const ETCD: &str = "etcd";
pub const APISERVER: &str = "kube-apiserver";
pub const INSECURE_PROXY: &str = "kube-apiserver-insecure-proxy";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const SCHEDULER: &str = "kube-scheduler";
pub const SIMULATOR: &str = "kwok-controller";
pub const PROMETHEUS: &str = "prometheus";
/// Served by the simulator, so it can be enabled but is no program of its own.
pub const METRICS_SERVER: &str = "metrics-server";

/// Those whose arguments kwokctl works out, in the order in which they are listed.
pub(crate) const BUILT_IN: [&str; 6] = [
    ETCD,
    APISERVER,
    INSECURE_PROXY,
    CONTROLLER_MANAGER,
    SCHEDULER,
    SIMULATOR,
];

/// Upstream's add-ons. One that has no file in `templates/add-ons` is left out with a warning.
pub(crate) const MISSING_ADD_ONS: [&str; 12] = [
    "jaeger",
    "dashboard",
    "dashboard-metrics-scraper",
    "scheduler-plugins",
    "kueue",
    "kueueviz",
    "kueueviz-backend",
    "kueueviz-frontend",
    "jobset",
    "lws",
    "descheduler",
    "node-readiness-controller",
];
