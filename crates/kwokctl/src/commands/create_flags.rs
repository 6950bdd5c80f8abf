//! The flags of `create cluster` that set options of the KwokctlConfiguration.

use kwok_api::kwokctl::Options;

/// An empty value means that the flag was not given, as when a script's variable is unset.
fn text(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.is_empty())
}

fn list(values: Option<Vec<String>>) -> Option<Vec<String>> {
    values.map(|values| {
        values
            .into_iter()
            .filter(|value| !value.is_empty())
            .collect()
    })
}

#[derive(clap::Args)]
pub(crate) struct OptionFlags {
    /// binary, docker, podman, nerdctl, lima or finch [default: the first of docker, podman, nerdctl and binary that works]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    runtime: Option<String>,
    /// The Kubernetes version [default: v1.34.3]
    #[arg(long, value_name = "VERSION", help_heading = "Cluster")]
    kube_version: Option<String>,
    /// The base set [default: etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kwok-controller]
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    components: Option<Vec<String>>,
    /// Components to add, such as metrics-server or prometheus
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    enable: Option<Vec<String>>,
    /// Components to leave out
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    disable: Option<Vec<String>>,
    /// Same as --disable kube-scheduler
    #[arg(long, help_heading = "Cluster")]
    disable_kube_scheduler: Option<bool>,
    /// Same as --disable kube-controller-manager
    #[arg(long, help_heading = "Cluster")]
    disable_kube_controller_manager: Option<bool>,
    /// Same as --enable metrics-server
    #[arg(long, help_heading = "Cluster")]
    enable_metrics_server: Option<bool>,

    /// Built-in stage sets to add; `kwokctl stage list` names them
    #[arg(
        long,
        value_name = "SETS",
        value_delimiter = ',',
        help_heading = "Simulation"
    )]
    stages: Option<Vec<String>>,
    /// How long the containers of a Job run
    #[arg(long, value_name = "DURATION", help_heading = "Simulation")]
    job_run_for: Option<String>,
    /// Kinds to install as CRDs and read from the cluster, in place of --config
    #[arg(
        long,
        value_name = "KINDS",
        value_delimiter = ',',
        help_heading = "Simulation"
    )]
    enable_crds: Option<Vec<String>>,
    /// The node lease, before the heartbeat factor; 0 turns leases off [default: 40]
    #[arg(long, value_name = "SECONDS", help_heading = "Simulation")]
    node_lease_duration_seconds: Option<u64>,
    /// Multiplies the lease and the node monitor periods [default: 5]
    #[arg(long, value_name = "FACTOR", help_heading = "Simulation")]
    heartbeat_factor: Option<f64>,

    /// The address of listeners and published ports [default: 127.0.0.1]
    #[arg(long, value_name = "IP", help_heading = "Ports")]
    bind_address: Option<String>,
    /// The apiserver's port [default: a free one]
    #[arg(long, value_name = "PORT", help_heading = "Ports")]
    kube_apiserver_port: Option<u16>,
    /// Also serve the API here, over plain HTTP and with no credentials
    #[arg(long, value_name = "PORT", help_heading = "Ports")]
    kube_apiserver_insecure_port: Option<u16>,
    /// Serve etcd here, over plain HTTP and with no credentials
    #[arg(long, value_name = "PORT", help_heading = "Ports")]
    etcd_port: Option<u16>,
    /// The controller manager's port [default: a free one]
    #[arg(long, value_name = "PORT", help_heading = "Ports")]
    kube_controller_manager_port: Option<u16>,
    /// The scheduler's port [default: a free one]
    #[arg(long, value_name = "PORT", help_heading = "Ports")]
    kube_scheduler_port: Option<u16>,
    /// The simulator's port [default: a free one]
    #[arg(long = "controller-port", value_name = "PORT", help_heading = "Ports")]
    kwok_controller_port: Option<u16>,
    /// Run Prometheus on this port
    #[arg(long, value_name = "PORT", help_heading = "Ports")]
    prometheus_port: Option<u16>,

    /// TLS on the control plane; only true is supported
    #[arg(long, help_heading = "Control plane")]
    secure_port: Option<bool>,
    /// Node and RBAC authorization [default: true]
    #[arg(long, help_heading = "Control plane")]
    kube_authorization: Option<bool>,
    /// The default admission plugins [default: true]
    #[arg(long, help_heading = "Control plane")]
    kube_admission: Option<bool>,
    /// Such as A=true,B=false, for the apiserver, controller manager and scheduler
    #[arg(long, value_name = "GATES", help_heading = "Control plane")]
    kube_feature_gates: Option<String>,
    /// The apiserver's --runtime-config
    #[arg(long, value_name = "APIS", help_heading = "Control plane")]
    kube_runtime_config: Option<String>,
    /// An audit policy; `kwokctl logs audit` prints the log
    #[arg(long, value_name = "FILE", help_heading = "Control plane")]
    kube_audit_policy: Option<String>,
    /// A KubeSchedulerConfiguration
    #[arg(long, value_name = "FILE", help_heading = "Control plane")]
    kube_scheduler_config: Option<String>,
    /// Lift the apiserver's limits as well as the controllers'; =false keeps all the stock limits
    #[arg(long, help_heading = "Control plane")]
    disable_qps_limits: Option<bool>,
    /// The prefix of the apiserver's keys [default: /registry]
    #[arg(long, value_name = "PREFIX", help_heading = "Control plane")]
    etcd_prefix: Option<String>,
    /// The most that etcd stores [default: 8Gi]
    #[arg(long, value_name = "SIZE", help_heading = "Control plane")]
    etcd_quota_backend_size: Option<String>,

    /// Hide the progress of downloads
    #[arg(long, help_heading = "Programs")]
    quiet_pull: Option<bool>,
    /// A path or URL of etcd
    #[arg(long, value_name = "LOCATION", help_heading = "Programs")]
    etcd_binary: Option<String>,
    /// An image of etcd
    #[arg(long, value_name = "IMAGE", help_heading = "Programs")]
    etcd_image: Option<String>,
    /// A path or URL of kube-apiserver
    #[arg(long, value_name = "LOCATION", help_heading = "Programs")]
    kube_apiserver_binary: Option<String>,
    /// An image of kube-apiserver
    #[arg(long, value_name = "IMAGE", help_heading = "Programs")]
    kube_apiserver_image: Option<String>,
    /// A path or URL of kube-controller-manager
    #[arg(long, value_name = "LOCATION", help_heading = "Programs")]
    kube_controller_manager_binary: Option<String>,
    /// An image of kube-controller-manager
    #[arg(long, value_name = "IMAGE", help_heading = "Programs")]
    kube_controller_manager_image: Option<String>,
    /// A path or URL of kube-scheduler
    #[arg(long, value_name = "LOCATION", help_heading = "Programs")]
    kube_scheduler_binary: Option<String>,
    /// An image of kube-scheduler
    #[arg(long, value_name = "IMAGE", help_heading = "Programs")]
    kube_scheduler_image: Option<String>,
    /// A path or URL of this project's `kwok`, in place of kwokctl itself
    #[arg(long, value_name = "LOCATION", help_heading = "Programs")]
    kwok_controller_binary: Option<String>,
    /// An image of this project's `kwok`, in place of kwokctl itself
    #[arg(long, value_name = "IMAGE", help_heading = "Programs")]
    kwok_controller_image: Option<String>,
    /// A path or URL of Prometheus
    #[arg(long, value_name = "LOCATION", help_heading = "Programs")]
    prometheus_binary: Option<String>,
    /// An image of Prometheus
    #[arg(long, value_name = "IMAGE", help_heading = "Programs")]
    prometheus_image: Option<String>,

    #[arg(long, hide = true)]
    jaeger_port: Option<u16>,
    #[arg(long, hide = true)]
    kueueviz_port: Option<u16>,
    #[arg(long, hide = true)]
    dashboard_port: Option<u16>,
    #[arg(long, hide = true)]
    etcd_binary_tar: Option<String>,
    #[arg(long, hide = true)]
    prometheus_binary_tar: Option<String>,
    #[arg(long, hide = true)]
    jaeger_binary_tar: Option<String>,
    #[arg(long, hide = true)]
    jaeger_binary: Option<String>,
    #[arg(long, hide = true)]
    jaeger_image: Option<String>,
    #[arg(long, hide = true)]
    metrics_server_binary: Option<String>,
    #[arg(long, hide = true)]
    metrics_server_image: Option<String>,
    #[arg(long, hide = true)]
    dashboard_image: Option<String>,
    #[arg(long, hide = true)]
    kind_binary: Option<String>,
    #[arg(long, hide = true)]
    kind_node_image: Option<String>,
}

impl From<OptionFlags> for Options {
    fn from(flags: OptionFlags) -> Self {
        Self {
            runtime: text(flags.runtime),
            kube_version: text(flags.kube_version),
            components: list(flags.components),
            enable: list(flags.enable),
            disable: list(flags.disable),
            disable_kube_scheduler: flags.disable_kube_scheduler,
            disable_kube_controller_manager: flags.disable_kube_controller_manager,
            enable_metrics_server: flags.enable_metrics_server,
            stages: list(flags.stages),
            job_run_for: text(flags.job_run_for),
            enable_crds: list(flags.enable_crds),
            node_lease_duration_seconds: flags.node_lease_duration_seconds,
            heartbeat_factor: flags.heartbeat_factor,
            bind_address: text(flags.bind_address),
            kube_apiserver_port: flags.kube_apiserver_port,
            kube_apiserver_insecure_port: flags.kube_apiserver_insecure_port,
            etcd_port: flags.etcd_port,
            kube_controller_manager_port: flags.kube_controller_manager_port,
            kube_scheduler_port: flags.kube_scheduler_port,
            kwok_controller_port: flags.kwok_controller_port,
            prometheus_port: flags.prometheus_port,
            secure_port: flags.secure_port,
            kube_authorization: flags.kube_authorization,
            kube_admission: flags.kube_admission,
            kube_feature_gates: text(flags.kube_feature_gates),
            kube_runtime_config: text(flags.kube_runtime_config),
            kube_audit_policy: text(flags.kube_audit_policy),
            kube_scheduler_config: text(flags.kube_scheduler_config),
            disable_qps_limits: flags.disable_qps_limits,
            etcd_prefix: text(flags.etcd_prefix),
            etcd_quota_backend_size: text(flags.etcd_quota_backend_size),
            quiet_pull: flags.quiet_pull,
            etcd_binary: text(flags.etcd_binary),
            etcd_image: text(flags.etcd_image),
            kube_apiserver_binary: text(flags.kube_apiserver_binary),
            kube_apiserver_image: text(flags.kube_apiserver_image),
            kube_controller_manager_binary: text(flags.kube_controller_manager_binary),
            kube_controller_manager_image: text(flags.kube_controller_manager_image),
            kube_scheduler_binary: text(flags.kube_scheduler_binary),
            kube_scheduler_image: text(flags.kube_scheduler_image),
            kwok_controller_binary: text(flags.kwok_controller_binary),
            kwok_controller_image: text(flags.kwok_controller_image),
            prometheus_binary: text(flags.prometheus_binary),
            prometheus_image: text(flags.prometheus_image),
            jaeger_port: flags.jaeger_port,
            kueueviz_port: flags.kueueviz_port,
            dashboard_port: flags.dashboard_port,
            etcd_binary_tar: text(flags.etcd_binary_tar),
            prometheus_binary_tar: text(flags.prometheus_binary_tar),
            jaeger_binary_tar: text(flags.jaeger_binary_tar),
            jaeger_binary: text(flags.jaeger_binary),
            jaeger_image: text(flags.jaeger_image),
            metrics_server_binary: text(flags.metrics_server_binary),
            metrics_server_image: text(flags.metrics_server_image),
            dashboard_image: text(flags.dashboard_image),
            kind_binary: text(flags.kind_binary),
            kind_node_image: text(flags.kind_node_image),
            ..Self::default()
        }
    }
}
