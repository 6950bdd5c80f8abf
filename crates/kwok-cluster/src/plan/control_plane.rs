//! The arguments of etcd, the Kubernetes servers and the simulator. docs/reference/tuning.md gives the reason for
//! each choice that is made for speed.

use kwok_api::kwokctl::Component;
use kwok_api::{duration, yaml};
use serde_json::{Value, json};

use super::built_in::ETCD_SOCKET;
use super::draft::Draft;
use super::inputs::Inputs;
use super::log_mounts::log_mounts;
use super::network::{
    API, CONTROLLER_MANAGER_API, ETCD_CLIENT, ETCD_PEER, INSECURE_API, KUBELET_API, LOOPBACK,
    Listener, SCHEDULER_API, reachable,
};
use super::settings::Settings;
use super::step::Step;
use super::{simulator_flags, tuning};
use crate::names::{APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, SCHEDULER, SIMULATOR};
use crate::pki::FRONT_PROXY_USER;

const AUDIT_POLICY: &str = "audit.yaml";
const SCHEDULER_CONFIG: &str = "scheduler.yaml";
/// More than an apiserver can answer, and so no limit.
const UNLIMITED_QPS: u32 = 5000;
const UNLIMITED_BURST: u32 = 10_000;

/// The enabled ones of these, in listing order. The files that they read are added to `steps`.
pub(super) fn components(inputs: &Inputs, steps: &mut Vec<Step>) -> Vec<Component> {
    let mut write = |file, content: &Value| {
        steps.push(Step::WriteFile {
            path: inputs.layout.join(file),
            content: yaml::to_string(content),
        });
    };
    if let Some(config) = inputs
        .scheduler_config
        .filter(|_| inputs.settings.runs(SCHEDULER))
    {
        let kubeconfig = Draft::new(inputs, SCHEDULER, &[]).own_kubeconfig();
        write(
            SCHEDULER_CONFIG,
            &scheduler_config(config.clone(), kubeconfig, inputs.settings),
        );
    }
    if let Some(policy) = inputs.audit_policy {
        write(AUDIT_POLICY, policy);
    }
    let builders = [
        (ETCD, etcd as fn(&Inputs) -> Component),
        (APISERVER, apiserver),
        (INSECURE_PROXY, insecure_proxy),
        (CONTROLLER_MANAGER, controller_manager),
        (SCHEDULER, scheduler),
        (SIMULATOR, simulator),
    ];
    let enabled = builders
        .into_iter()
        .filter(|(name, _)| inputs.settings.runs(name));
    enabled.map(|(_, build)| build(inputs)).collect()
}

fn etcd_socket(inputs: &Inputs) -> Option<String> {
    (!inputs.is_contained(ETCD)).then(|| format!("unix://{ETCD_SOCKET}"))
}

fn etcd(inputs: &Inputs) -> Component {
    let mut etcd = Draft::new(inputs, ETCD, &[]);
    let is_open = inputs.settings.etcd_is_open();
    let scheme = if is_open { "http" } else { "https" };
    let (client, peer) = (etcd.listen(ETCD_CLIENT), etcd.listen(ETCD_PEER));
    let advertised = std::net::SocketAddr::new(reachable(client.ip()), client.port());
    let peer_url = format!("https://{LOOPBACK}:{}", peer.port());
    let socket = etcd_socket(inputs)
        .map(|url| format!(",{url}"))
        .unwrap_or_default();
    let data = etcd.directory(&inputs.layout.etcd_data(), "/etcd-data");
    etcd.flag("name", "node0")
        .flag("auto-compaction-retention", 1)
        .flag("quota-backend-bytes", inputs.settings.etcd_quota)
        .flag("data-dir", data)
        .flag(
            "listen-client-urls",
            format_args!("{scheme}://{client}{socket}"),
        )
        .flag(
            "advertise-client-urls",
            format_args!("{scheme}://{advertised}"),
        )
        .flag("listen-peer-urls", format_args!("https://{peer}"))
        .flag("initial-advertise-peer-urls", &peer_url)
        .flag("initial-cluster", format_args!("node0={peer_url}"))
        .flag("heartbeat-interval", 20)
        .flag("election-timeout", 100);
    for prefix in if is_open {
        &["peer-"][..]
    } else {
        &["peer-", ""]
    } {
        etcd.flag(&format!("{prefix}client-cert-auth"), true)
            .file_flag(&format!("{prefix}trusted-ca-file"), "pki/etcd-ca.crt")
            .file_flag(&format!("{prefix}cert-file"), "pki/etcd.crt")
            .file_flag(&format!("{prefix}key-file"), "pki/etcd.key");
    }
    if !etcd.is_at_least(3, 5) {
        etcd.flag("logger", "zap");
        if inputs.host.architecture != "amd64" {
            etcd.env("ETCD_UNSUPPORTED_ARCH", &inputs.host.architecture);
        }
    }
    let level = match inputs.verbosity {
        ..0 => Some("debug"),
        0..4 => None,
        4..8 => Some("warn"),
        8.. => Some("error"),
    };
    etcd.optional_flag("log-level", level);
    etcd.health(scheme, ETCD_CLIENT, "/health");
    etcd.component.metric =
        Some(etcd.endpoint(ETCD_CLIENT, "/metrics", (!is_open).then_some("etcd-client")));
    tuning::etcd(&mut etcd);
    tuning::collect_garbage_rarely(&mut etcd, 8);
    etcd.component
}

fn apiserver(inputs: &Inputs) -> Component {
    let options = &inputs.settings.options;
    let mut server = Draft::new(inputs, APISERVER, &[ETCD]);
    let etcd = inputs.for_peers(ETCD_CLIENT);
    server.optional_flag("etcd-prefix", options.etcd_prefix.as_ref());
    if let Some(socket) = etcd_socket(inputs) {
        server.flag("etcd-servers", socket);
    } else if inputs.settings.etcd_is_open() {
        server.flag("etcd-servers", format_args!("http://{etcd}"));
    } else {
        server
            .flag("etcd-servers", format_args!("https://{etcd}"))
            .file_flag("etcd-cafile", "pki/etcd-ca.crt")
            .file_flag("etcd-certfile", "pki/etcd-client.crt")
            .file_flag("etcd-keyfile", "pki/etcd-client.key");
    }
    serve(&mut server, API, "/readyz", 3);
    server
        .flag("allow-privileged", true)
        .flag("endpoint-reconciler-type", "none")
        // Left alone it looks for a default route, which a machine need not have.
        .flag("advertise-address", LOOPBACK)
        // Clear of the pod blocks, which begin at 10.0.0.0.
        .flag("service-cluster-ip-range", "10.96.0.0/16")
        .file_flag("client-ca-file", "pki/ca.crt")
        .file_flag("service-account-key-file", "pki/sa.pub")
        .file_flag("service-account-signing-key-file", "pki/sa.key")
        .flag(
            "service-account-issuer",
            "https://kubernetes.default.svc.cluster.local",
        )
        .file_flag("proxy-client-cert-file", "pki/front-proxy-client.crt")
        .file_flag("proxy-client-key-file", "pki/front-proxy-client.key")
        .file_flag("requestheader-client-ca-file", "pki/front-proxy-ca.crt")
        .flag("requestheader-allowed-names", FRONT_PROXY_USER)
        .flag("requestheader-username-headers", "X-Remote-User")
        .flag("requestheader-group-headers", "X-Remote-Group")
        .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .file_flag("kubelet-client-certificate", "pki/kubelet-client.crt")
        .file_flag("kubelet-client-key", "pki/kubelet-client.key")
        // A simulated node's IP addresses may be a real neighbour's. Its Hostname names the simulator.
        .flag("kubelet-preferred-address-types", "Hostname")
        .optional_flag(
            "authorization-mode",
            (options.kube_authorization == Some(true)).then_some("Node,RBAC"),
        )
        .optional_flag(
            "admission-control",
            (options.kube_admission == Some(false)).then_some(""),
        )
        .optional_flag("runtime-config", options.kube_runtime_config.as_ref());
    tuning::apiserver(&mut server);
    if options.disable_qps_limits == Some(true) {
        server
            .flag("max-requests-inflight", 0)
            .flag("max-mutating-requests-inflight", 0)
            .flag("enable-priority-and-fairness", false);
    }
    if inputs.audit_policy.is_some() {
        let logs = server.directory(&inputs.layout.join("logs"), "/var/log/kubernetes");
        server
            .file_flag("audit-policy-file", AUDIT_POLICY)
            .flag("audit-log-path", format_args!("{logs}/audit.log"));
    }
    server.component
}

fn insecure_proxy(inputs: &Inputs) -> Component {
    let mut proxy = Draft::new(inputs, INSECURE_PROXY, &[APISERVER]);
    let (address, kubeconfig) = (proxy.listen(INSECURE_API), proxy.kubeconfig());
    let host = if address.is_ipv6() {
        format!("[{}]", address.ip())
    } else {
        address.ip().to_string()
    };
    proxy.component.args.push("proxy".to_owned());
    proxy
        .flag("accept-hosts", "^*$")
        .flag("address", host)
        .flag("port", address.port())
        .flag("kubeconfig", kubeconfig);
    proxy.health("http", INSECURE_API, "/readyz");
    proxy.component
}

fn controller_manager(inputs: &Inputs) -> Component {
    let options = &inputs.settings.options;
    let mut manager = controller(inputs, CONTROLLER_MANAGER_API, "/healthz", 6);
    let period = options.slowed(options.kube_controller_manager_node_monitor_period_milliseconds);
    let grace =
        options.slowed(options.kube_controller_manager_node_monitor_grace_period_milliseconds);
    connect(&mut manager);
    manager
        .flag("leader-elect", false)
        .flag("node-monitor-period", duration::format(period))
        .flag("node-monitor-grace-period", duration::format(grace))
        .file_flag("root-ca-file", "pki/ca.crt")
        .file_flag("service-account-private-key-file", "pki/sa.key");
    if !inputs.is_contained(CONTROLLER_MANAGER) {
        // It creates this directory, by default under /usr/libexec.
        manager.flag(
            "flex-volume-plugin-dir",
            inputs.layout.join("volume-plugins").display(),
        );
    }
    manager.component
}

fn scheduler(inputs: &Inputs) -> Component {
    // Its /readyz waits for its caches, but only from 1.31.
    let has_readyz = Draft::new(inputs, SCHEDULER, &[]).is_at_least(1, 31);
    let mut scheduler = controller(
        inputs,
        SCHEDULER_API,
        if has_readyz { "/readyz" } else { "/healthz" },
        8,
    );
    if inputs.scheduler_config.is_some() {
        scheduler.file_flag("config", SCHEDULER_CONFIG);
        // The file names it, so a container must have it.
        scheduler.own_kubeconfig();
    } else {
        connect(&mut scheduler);
        scheduler
            .flag("leader-elect", false)
            .flag("contention-profiling", false);
    }
    scheduler.component
}

/// The user's file, pointed at this cluster, with our defaults for what it leaves open.
fn scheduler_config(mut config: Value, kubeconfig: String, settings: &Settings) -> Value {
    for section in ["clientConnection", "leaderElection"] {
        if !config[section].is_object() {
            config[section] = json!({});
        }
    }
    config["clientConnection"]["kubeconfig"] = kubeconfig.into();
    if config["enableContentionProfiling"].is_null() {
        config["enableContentionProfiling"] = false.into();
    }
    let mut defaults = vec![("leaderElection", "leaderElect", json!(false))];
    if settings.options.disable_qps_limits != Some(false) {
        defaults.push(("clientConnection", "qps", UNLIMITED_QPS.into()));
        defaults.push(("clientConnection", "burst", UNLIMITED_BURST.into()));
    }
    for (section, field, value) in defaults {
        if config[section][field].is_null() {
            config[section][field] = value;
        }
    }
    config
}

fn simulator(inputs: &Inputs) -> Component {
    let options = &inputs.settings.options;
    let mut kwok = Draft::new(inputs, SIMULATOR, &[APISERVER]);
    let has_own_image = inputs.is_contained(SIMULATOR) && options.kwok_controller_image.is_some();
    if options.kwok_controller_binary.is_none() && !has_own_image {
        // The program is kwokctl itself, and this is its subcommand.
        kwok.component.args.push(SIMULATOR.to_owned());
    }
    let (address, kubeconfig) = (kwok.listen(KUBELET_API), kwok.own_kubeconfig());
    let node = inputs.simulator_address();
    kwok.component
        .args
        .extend(simulator_flags::OF_EVERY_CLUSTER.map(str::to_owned));
    kwok.flag("kubeconfig", kubeconfig)
        .file_flag("config", "kwok.yaml")
        .file_flag("tls-cert-file", "pki/admin.crt")
        .file_flag("tls-private-key-file", "pki/admin.key")
        .file_flag("client-ca-file", "pki/kubelet-ca.crt")
        .flag("node-ip", "")
        .flag("node-name", node.host)
        .flag("node-port", node.port)
        .flag("server-address", address);
    kwok.component
        .args
        .extend(simulator_flags::of_options(options, &inputs.settings.added));
    // Only the controller manager would have noticed.
    let not_ready_after = inputs.settings.not_ready_after;
    let not_ready_after = not_ready_after.filter(|_| inputs.settings.runs(CONTROLLER_MANAGER));
    kwok.optional_flag("not-ready-after", not_ready_after.map(duration::format));
    kwok.optional_flag("v", (inputs.verbosity != 0).then_some(inputs.verbosity));
    if inputs.is_contained(SIMULATOR) {
        kwok.component.volumes.extend(log_mounts(inputs.documents));
    }
    kwok.health("http", KUBELET_API, "/readyz");
    kwok.component.metric = Some(kwok.endpoint(KUBELET_API, "/metrics", None));
    kwok.component.metrics_discovery =
        Some(kwok.endpoint(KUBELET_API, "/discovery/prometheus", None));
    kwok.component
}

/// What the controller manager and the scheduler have in common.
fn controller<'a>(
    inputs: &'a Inputs,
    listener: Listener,
    health: &str,
    memory_divisor: u64,
) -> Draft<'a> {
    let mut draft = Draft::new(inputs, listener.component, &[APISERVER]);
    serve(&mut draft, listener, health, memory_divisor);
    draft.flag(
        "authorization-always-allow-paths",
        "/healthz,/readyz,/livez,/metrics",
    );
    draft
}

fn connect(draft: &mut Draft) {
    let kubeconfig = draft.own_kubeconfig();
    draft.flag("kubeconfig", kubeconfig);
    if draft.inputs.settings.options.disable_qps_limits != Some(false) {
        draft
            .flag("kube-api-qps", UNLIMITED_QPS)
            .flag("kube-api-burst", UNLIMITED_BURST);
    }
}

/// What all three Kubernetes servers have in common.
fn serve(draft: &mut Draft, listener: Listener, health: &str, memory_divisor: u64) {
    let inputs = draft.inputs;
    let (address, feature_gates) = (draft.listen(listener), tuning::feature_gates(draft));
    draft
        .flag("bind-address", address.ip())
        .flag("secure-port", address.port())
        .file_flag("tls-cert-file", "pki/admin.crt")
        .file_flag("tls-private-key-file", "pki/admin.key")
        .optional_flag("feature-gates", feature_gates)
        .optional_flag(
            "v",
            (inputs.verbosity != 0).then(|| inputs.verbosity.saturating_neg().max(0)),
        );
    draft.health("https", listener, health);
    draft.component.metric = Some(draft.endpoint(listener, "/metrics", Some("admin")));
    tuning::collect_garbage_rarely(draft, memory_divisor);
}
