//! The `options` of a `KwokctlConfiguration`, and the `KWOK_*` variables and flags that set them.

use std::time::Duration;

use super::table::options;

pub const DEFAULT_KUBE_VERSION: &str = "v1.34.3";
pub const DEFAULT_COMPONENTS: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kwok-controller",
];

options! {
    /// Every option is absent until a file, a variable, a flag or [`Options::with_defaults`] sets it.
    Options, Self::default().with_defaults();

    runtime "runtime": String = "RUNTIME", "Where components run: binary, docker, podman, nerdctl, lima, finch, kind (also as kind-podman and so on) or existing. By default the first of docker, podman, nerdctl and binary that works." => Cluster "NAME";
    runtimes "runtimes": Vec<String>, "The order of detection.";
    kube_version "kubeVersion": String = "KUBE_VERSION", "The Kubernetes version." => Cluster "VERSION";
    components "components": Vec<String>, "The base set of components." => Cluster "NAMES";
    enable "enable": Vec<String>, "Components to add, such as `metrics-server` or `prometheus`." => Cluster "NAMES";
    disable "disable": Vec<String>, "Components to leave out." => Cluster "NAMES";
    disable_kube_scheduler "disableKubeScheduler": bool = "DISABLE_KUBE_SCHEDULER", "Same as disabling `kube-scheduler`." => Cluster "BOOL";
    disable_kube_controller_manager "disableKubeControllerManager": bool = "DISABLE_KUBE_CONTROLLER_MANAGER", "Same as disabling `kube-controller-manager`." => Cluster "BOOL";
    enable_metrics_server "enableMetricsServer": bool, "Same as enabling `metrics-server`." => Cluster "BOOL";
    enable_crds "enableCRDs": Vec<String>, "Kinds to install as CRDs and read from the cluster, in place of `--config`." => Simulation "KINDS";
    stages "stages": Vec<String>, "Built-in stage sets to add; `kwokctl stage list` names them." => Simulation "SETS";
    job_run_for "jobRunFor": String, "How long the containers of a Job run." => Simulation "DURATION";
    kube_apiserver_port "kubeApiserverPort": u16 = "KUBE_APISERVER_PORT", "The apiserver's host port; by default a free one." => Ports "PORT";
    kube_apiserver_insecure_port "kubeApiserverInsecurePort": u16 = "KUBE_APISERVER_INSECURE_PORT", "Also serves the API on this port, over plain HTTP and with no credentials." => Ports "PORT";
    insecure_kubeconfig "insecureKubeconfig": bool, "Points the user's context at the insecure port.";
    etcd_port "etcdPort": u16 = "ETCD_PORT", "Serves etcd on this port, over plain HTTP and with no credentials." => Ports "PORT";
    etcd_peer_port "etcdPeerPort": u16, "etcd's peer port.";
    kube_controller_manager_port "kubeControllerManagerPort": u16 = "KUBE_CONTROLLER_MANAGER_PORT", "The controller manager's host port; by default a free one." => Ports "PORT";
    kube_scheduler_port "kubeSchedulerPort": u16 = "KUBE_SCHEDULER_PORT", "The scheduler's host port; by default a free one." => Ports "PORT";
    kwok_controller_port "kwokControllerPort": u16 = "CONTROLLER_PORT", "The simulator's host port; by default a free one." => Ports "PORT" as "controller-port";
    prometheus_port "prometheusPort": u16 = "PROMETHEUS_PORT", "Runs Prometheus on this port." => Ports "PORT";
    secure_port "securePort": bool = "SECURE_PORT", "TLS on the control plane. Only `true` is supported." => ControlPlane "BOOL";
    kube_authorization "kubeAuthorization": bool = "KUBE_AUTHORIZATION", "Node and RBAC authorization." => ControlPlane "BOOL";
    kube_admission "kubeAdmission": bool = "KUBE_ADMISSION", "The default admission plugins." => ControlPlane "BOOL";
    kube_feature_gates "kubeFeatureGates": String = "KUBE_FEATURE_GATES", "Such as `A=true,B=false`, for the apiserver, controller manager and scheduler." => ControlPlane "GATES";
    kube_runtime_config "kubeRuntimeConfig": String = "KUBE_RUNTIME_CONFIG", "The apiserver's `--runtime-config`." => ControlPlane "APIS";
    kube_audit_policy "kubeAuditPolicy": String = "KUBE_AUDIT_POLICY", "An audit policy file; `kwokctl logs audit` prints the log." => ControlPlane "FILE";
    kube_scheduler_config "kubeSchedulerConfig": String, "A KubeSchedulerConfiguration file." => ControlPlane "FILE";
    disable_qps_limits "disableQPSLimits": bool, "Unset: no client limits. `true`: no apiserver limits either. `false`: stock limits." => ControlPlane "BOOL";
    etcd_prefix "etcdPrefix": String, "The prefix of the apiserver's keys." => ControlPlane "PREFIX";
    etcd_quota_backend_size "etcdQuotaBackendSize": String, "The most that etcd stores, as a quantity." => ControlPlane "SIZE";
    node_lease_duration_seconds "nodeLeaseDurationSeconds": u64, "The node lease, before the heartbeat factor; the flag's 0 turns leases off." => Simulation "SECONDS";
    node_status_update_frequency_milliseconds "nodeStatusUpdateFrequencyMilliseconds": u64, "The least time between node heartbeats, before the heartbeat factor.";
    kube_controller_manager_node_monitor_period_milliseconds "kubeControllerManagerNodeMonitorPeriodMilliseconds": u64, "How often nodes are checked, before the heartbeat factor.";
    kube_controller_manager_node_monitor_grace_period_milliseconds "kubeControllerManagerNodeMonitorGracePeriodMilliseconds": u64, "How long a node may be silent, before the heartbeat factor.";
    heartbeat_factor "heartbeatFactor": f64, "Multiplies the node lease, the time between heartbeats and the node monitor periods." => Simulation "FACTOR";
    quiet_pull "quietPull": bool = "QUIET_PULL", "Hides the progress of downloads." => Programs "BOOL";
    bind_address "bindAddress": String, "The address of listeners and published ports." => Ports "IP";
    kube_apiserver_cert_sans "kubeApiserverCertSANs": Vec<String>, "Further names in the apiserver's certificate.";
    cache_dir "cacheDir": String, "Where downloads are kept.";
    kube_binary_prefix "kubeBinaryPrefix": String = "KUBE_BINARY_PREFIX", "Where Kubernetes binaries are downloaded from.";
    kube_image_prefix "kubeImagePrefix": String = "KUBE_IMAGE_PREFIX", "The registry of Kubernetes images.";
    kube_apiserver_binary "kubeApiserverBinary": String = "KUBE_APISERVER_BINARY", "A path or URL of kube-apiserver." => Programs "LOCATION";
    kube_apiserver_image "kubeApiserverImage": String = "KUBE_APISERVER_IMAGE", "An image of kube-apiserver." => Programs "IMAGE";
    kube_controller_manager_binary "kubeControllerManagerBinary": String = "KUBE_CONTROLLER_MANAGER_BINARY", "A path or URL of kube-controller-manager." => Programs "LOCATION";
    kube_controller_manager_image "kubeControllerManagerImage": String = "KUBE_CONTROLLER_MANAGER_IMAGE", "An image of kube-controller-manager." => Programs "IMAGE";
    kube_scheduler_binary "kubeSchedulerBinary": String = "KUBE_SCHEDULER_BINARY", "A path or URL of kube-scheduler." => Programs "LOCATION";
    kube_scheduler_image "kubeSchedulerImage": String = "KUBE_SCHEDULER_IMAGE", "An image of kube-scheduler." => Programs "IMAGE";
    kubectl_binary "kubectlBinary": String = "KUBECTL_BINARY", "A path or URL of kubectl.";
    kubectl_image "kubectlImage": String = "KUBECTL_IMAGE", "An image of kubectl.";
    kwok_controller_binary "kwokControllerBinary": String = "CONTROLLER_BINARY", "A path or URL of this project's `kwok`, in place of kwokctl itself." => Programs "LOCATION";
    kwok_controller_image "kwokControllerImage": String = "CONTROLLER_IMAGE", "An image of this project's `kwok`, in place of kwokctl itself." => Programs "IMAGE";
    etcd_version "etcdVersion": String = "ETCD_VERSION", "The version of etcd.";
    etcd_binary_prefix "etcdBinaryPrefix": String = "ETCD_BINARY_PREFIX", "Where etcd is downloaded from.";
    etcd_binary_tar "etcdBinaryTar": String = "ETCD_BINARY_TAR", "An archive that holds etcd." => Programs "LOCATION";
    etcd_image_prefix "etcdImagePrefix": String = "ETCD_IMAGE_PREFIX", "The registry of etcd's image.";
    etcd_binary "etcdBinary": String = "ETCD_BINARY", "A path or URL of etcd." => Programs "LOCATION";
    etcd_image "etcdImage": String = "ETCD_IMAGE", "An image of etcd." => Programs "IMAGE";
    etcdctl_binary "etcdctlBinary": String = "ETCDCTL_BINARY", "A path or URL of etcdctl.";
    etcdutl_binary "etcdutlBinary": String = "ETCDUTL_BINARY", "A path or URL of etcdutl.";
    prometheus_version "prometheusVersion": String = "PROMETHEUS_VERSION", "The version of Prometheus.";
    prometheus_binary_prefix "prometheusBinaryPrefix": String = "PROMETHEUS_BINARY_PREFIX", "Where Prometheus is downloaded from.";
    prometheus_binary_tar "prometheusBinaryTar": String = "PROMETHEUS_BINARY_TAR", "An archive that holds Prometheus." => Programs "LOCATION";
    prometheus_image_prefix "prometheusImagePrefix": String = "PROMETHEUS_IMAGE_PREFIX", "The registry of Prometheus's image.";
    prometheus_binary "prometheusBinary": String = "PROMETHEUS_BINARY", "A path or URL of Prometheus." => Programs "LOCATION";
    prometheus_image "prometheusImage": String = "PROMETHEUS_IMAGE", "An image of Prometheus." => Programs "IMAGE";

    jaeger_port "jaegerPort": u16 = "JAEGER_PORT", "Runs Jaeger, with its interface on this port." => Ports "PORT";
    jaeger_otlp_grpc_port "jaegerOtlpGrpcPort": u16, "The host port on which Jaeger takes traces; by default a free one.";
    metrics_server_port "metricsServerPort": u16;
    kueueviz_port "kueuevizPort": u16, "Runs Kueue and KueueViz, with its interface on this port." => Ports "PORT";
    dashboard_port "dashboardPort": u16 => Ports "PORT";
    mode "mode": String;
    bin_suffix "binSuffix": String;
    kwok_version "kwokVersion": String;
    kwok_binary_prefix "kwokBinaryPrefix": String;
    kwok_image_prefix "kwokImagePrefix": String;
    kind_version "kindVersion": String = "KIND_VERSION", "The version of kind to download.";
    kind_binary_prefix "kindBinaryPrefix": String = "KIND_BINARY_PREFIX", "Where kind is downloaded from.";
    kind_binary "kindBinary": String = "KIND_BINARY", "A path or URL of kind." => Programs "LOCATION";
    kind_node_image_prefix "kindNodeImagePrefix": String = "KIND_NODE_IMAGE_PREFIX", "The registry of kind's node image.";
    kind_node_image "kindNodeImage": String = "KIND_NODE_IMAGE", "An image of a kind node." => Programs "IMAGE";
    kectl_version "kectlVersion": String;
    kectl_binary_prefix "kectlBinaryPrefix": String;
    kectl_binary "kectlBinary": String;
    jaeger_binary_tar "jaegerBinaryTar": String = "JAEGER_BINARY_TAR", "An archive that holds Jaeger." => Programs "LOCATION";
    kueueviz_backend_image "kueuevizBackendImage": String = "KUEUEVIZ_BACKEND_IMAGE", "An image of KueueViz's backend.";
    kueueviz_frontend_image "kueuevizFrontendImage": String = "KUEUEVIZ_FRONTEND_IMAGE", "An image of KueueViz's frontend.";
    scheduler_plugins_controller_image "schedulerPluginsControllerImage": String = "SCHEDULER_PLUGINS_CONTROLLER_IMAGE", "An image of the controller of scheduler-plugins.";
    scheduler_plugins_scheduler_image "schedulerPluginsSchedulerImage": String = "SCHEDULER_PLUGINS_SCHEDULER_IMAGE", "An image of the scheduler of scheduler-plugins.";
    dashboard_metrics_scraper_version "dashboardMetricsScraperVersion": String;
    dashboard_metrics_scraper_image "dashboardMetricsScraperImage": String;
    jaeger_binary_prefix "jaegerBinaryPrefix": String = "JAEGER_BINARY_PREFIX", "Where Jaeger is downloaded from.";
    jaeger_binary "jaegerBinary": String = "JAEGER_BINARY", "A path or URL of Jaeger." => Programs "LOCATION";
    metrics_server_binary_prefix "metricsServerBinaryPrefix": String;
    metrics_server_binary "metricsServerBinary": String => Programs "LOCATION";
    jaeger_version "jaegerVersion": String = "JAEGER_VERSION", "The version of Jaeger.";
    jaeger_image_prefix "jaegerImagePrefix": String = "JAEGER_IMAGE_PREFIX", "The registry from which Jaeger is pulled.";
    jaeger_image "jaegerImage": String = "JAEGER_IMAGE", "An image of Jaeger." => Programs "IMAGE";
    metrics_server_version "metricsServerVersion": String;
    metrics_server_image_prefix "metricsServerImagePrefix": String;
    metrics_server_image "metricsServerImage": String => Programs "IMAGE";
    metrics_server_manifests "metricsServerManifests": Vec<String>;
    kueue_version "kueueVersion": String = "KUEUE_VERSION", "The version of Kueue.";
    kueue_image_prefix "kueueImagePrefix": String = "KUEUE_IMAGE_PREFIX", "The registry from which Kueue is pulled.";
    kueue_image "kueueImage": String = "KUEUE_IMAGE", "An image of Kueue.";
    kueue_manifests "kueueManifests": Vec<String> = "KUEUE_MANIFESTS", "Files or URLs of the manifests of Kueue." => Programs "LOCATIONS";
    jobset_version "jobsetVersion": String = "JOBSET_VERSION", "The version of JobSet.";
    jobset_image_prefix "jobsetImagePrefix": String = "JOBSET_IMAGE_PREFIX", "The registry from which JobSet is pulled.";
    jobset_image "jobsetImage": String = "JOBSET_IMAGE", "An image of JobSet.";
    jobset_manifests "jobsetManifests": Vec<String> = "JOBSET_MANIFESTS", "Files or URLs of the manifests of JobSet." => Programs "LOCATIONS";
    lws_version "lwsVersion": String = "LWS_VERSION", "The version of LeaderWorkerSet.";
    lws_image_prefix "lwsImagePrefix": String = "LWS_IMAGE_PREFIX", "The registry from which LeaderWorkerSet is pulled.";
    lws_image "lwsImage": String = "LWS_IMAGE", "An image of LeaderWorkerSet.";
    lws_manifests "lwsManifests": Vec<String> = "LWS_MANIFESTS", "Files or URLs of the manifests of LeaderWorkerSet." => Programs "LOCATIONS";
    descheduler_version "deschedulerVersion": String = "DESCHEDULER_VERSION", "The version of the descheduler.";
    descheduler_image_prefix "deschedulerImagePrefix": String = "DESCHEDULER_IMAGE_PREFIX", "The registry from which the descheduler is pulled.";
    descheduler_image "deschedulerImage": String = "DESCHEDULER_IMAGE", "An image of the descheduler.";
    descheduler_manifests "deschedulerManifests": Vec<String> = "DESCHEDULER_MANIFESTS", "Files or URLs of the manifests of the descheduler." => Programs "LOCATIONS";
    scheduler_plugins_version "schedulerPluginsVersion": String = "SCHEDULER_PLUGINS_VERSION", "The version of scheduler-plugins.";
    scheduler_plugins_image_prefix "schedulerPluginsImagePrefix": String = "SCHEDULER_PLUGINS_IMAGE_PREFIX", "The registry from which scheduler-plugins is pulled.";
    scheduler_plugins_manifests "schedulerPluginsManifests": Vec<String> = "SCHEDULER_PLUGINS_MANIFESTS", "Files or URLs of the manifests of scheduler-plugins." => Programs "LOCATIONS";
    node_readiness_controller_version "nodeReadinessControllerVersion": String = "NODE_READINESS_VERSION", "The version of the node readiness controller.";
    node_readiness_controller_image_prefix "nodeReadinessControllerImagePrefix": String = "NODE_READINESS_IMAGE_PREFIX", "The registry from which the node readiness controller is pulled.";
    node_readiness_controller_image "nodeReadinessControllerImage": String = "NODE_READINESS_IMAGE", "An image of the node readiness controller.";
    node_readiness_controller_manifests "nodeReadinessControllerManifests": Vec<String> = "NODE_READINESS_MANIFESTS", "Files or URLs of the manifests of the node readiness controller." => Programs "LOCATIONS";
    dashboard_version "dashboardVersion": String;
    dashboard_image_prefix "dashboardImagePrefix": String;
    dashboard_image "dashboardImage": String => Programs "IMAGE";
}

impl Options {
    /// An option in milliseconds, times the heartbeat factor.
    #[doc(hidden)]
    pub fn slowed(&self, milliseconds: Option<u64>) -> Duration {
        let factor = self.heartbeat_factor.filter(|&factor| factor > 0.0);
        let milliseconds = milliseconds.unwrap_or(0) as f64 * factor.unwrap_or(1.0);
        Duration::from_millis(milliseconds.round() as u64)
    }

    /// The least time between node heartbeats, if one is set.
    #[doc(hidden)]
    pub fn status_frequency(&self) -> Option<Duration> {
        let milliseconds = self.node_status_update_frequency_milliseconds;
        milliseconds.map(|_| self.slowed(milliseconds))
    }

    /// Fills in the defaults that do not depend on the machine. Ports and artifacts stay absent.
    #[must_use]
    pub fn with_defaults(mut self) -> Self {
        if let Some(version) = self
            .kube_version
            .as_mut()
            .filter(|text| text.starts_with(|c: char| c.is_ascii_digit()))
        {
            version.insert(0, 'v');
        }
        let strings = |names: &[&str]| Some(names.iter().map(|&name| name.to_owned()).collect());
        let authorization = self.kube_authorization.unwrap_or(true);
        self.or(Self {
            runtimes: match cfg!(target_os = "linux") {
                true => strings(&["docker", "podman", "nerdctl", "binary"]),
                false => strings(&["docker", "podman", "binary"]),
            },
            kube_version: Some(DEFAULT_KUBE_VERSION.to_owned()),
            components: strings(&DEFAULT_COMPONENTS),
            secure_port: Some(true),
            kube_authorization: Some(authorization),
            kube_admission: Some(authorization),
            etcd_prefix: Some("/registry".to_owned()),
            etcd_quota_backend_size: Some("8Gi".to_owned()),
            node_lease_duration_seconds: Some(40),
            node_status_update_frequency_milliseconds: Some(10_000),
            kube_controller_manager_node_monitor_period_milliseconds: Some(5_000),
            kube_controller_manager_node_monitor_grace_period_milliseconds: Some(40_000),
            heartbeat_factor: Some(5.0),
            bind_address: Some("127.0.0.1".to_owned()),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_beat_files_unless_empty_or_unreadable() {
        let file = Options {
            runtime: Some("docker".to_owned()),
            kube_version: Some("1.30.3".to_owned()),
            etcd_port: Some(2379),
            node_lease_duration_seconds: Some(0),
            ..Options::default()
        };
        let options = file
            .with_variables(|name| match name {
                "KWOK_RUNTIME" => Some("binary\n".to_owned()),
                "KWOK_KUBE_VERSION" => Some(String::new()),
                "KWOK_ETCD_PORT" => Some("70000".to_owned()),
                "KWOK_KUBE_AUTHORIZATION" => Some("False".to_owned()),
                _ => None,
            })
            .with_defaults();
        assert_eq!(options.runtime.as_deref(), Some("binary"));
        assert_eq!(options.kube_version.as_deref(), Some("v1.30.3"));
        assert_eq!(options.etcd_port, Some(2379));
        assert_eq!(options.node_lease_duration_seconds, Some(40));
        assert_eq!(
            options.kube_admission,
            Some(false),
            "admission follows authorization"
        );
    }
}
