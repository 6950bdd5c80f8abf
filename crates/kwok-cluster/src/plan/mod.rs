//! From configuration to components and files, with no I/O. `--dry-run` prints the plan, and a real run
//! carries it out.

mod add_ons;
mod control_plane;
pub(crate) mod draft;
pub(crate) mod host;
mod log_mounts;
mod managed_flags;
pub(crate) mod needs;
mod patches;
mod routing;
pub(crate) mod settings;
pub(crate) mod simulator_flags;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use kwok_api::kwokctl::{Component, KwokctlConfiguration, Status};
use kwok_api::yaml;
use serde_json::{Value, json};

pub(crate) use self::control_plane::ETCD_SOCKET;
use self::draft::{API, Address, ETCD_PEER, HostPorts, KUBELET_API};
use self::host::Host;
use self::settings::Settings;
use crate::error::Context;
use crate::names::{APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, SCHEDULER, SIMULATOR};
use crate::runtime::{Isolation, Program, volumes};
use crate::{Error, Layout, Result};

/// The objects that a cluster gets whenever it starts, as a JSON array.
pub(crate) const MANIFESTS: &str = "manifests/kwok.json";
/// The longest label of a host name.
const MAX_HOST_LABEL: usize = 63;

pub(crate) struct Inputs<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) settings: &'a Settings,
    pub(crate) runtime: &'a str,
    pub(crate) isolation: &'a Isolation,
    pub(crate) host: &'a Host,
    pub(crate) ports: &'a HostPorts,
    /// By component.
    pub(crate) programs: &'a BTreeMap<String, Program>,
    pub(crate) audit_policy: Option<&'a Value>,
    pub(crate) scheduler_config: Option<&'a Value>,
    /// The simulator's configuration: stages and the like.
    pub(crate) documents: &'a [Value],
    /// Objects to create in the cluster.
    pub(crate) manifests: &'a [Value],
    /// As `-v` counts it: 0 is INFO, and lower says more.
    pub(crate) verbosity: i32,
}

impl Inputs<'_> {
    /// What nodes give as their Hostname address and kubelet port.
    pub(crate) fn simulator_address(&self) -> Address {
        let mut address = self.address(APISERVER, KUBELET_API);
        if address.host == draft::LOOPBACK.to_string() {
            address.host = "localhost".to_owned();
        }
        address
    }
}

pub(crate) struct Plan {
    /// As it is stored, with every component in the order of starting.
    pub(crate) config: KwokctlConfiguration,
    /// The content of the cluster's `kwok.yaml`.
    pub(crate) config_text: String,
    pub(crate) directories: Vec<PathBuf>,
    pub(crate) files: Vec<(PathBuf, String)>,
    /// Each kubeconfig file, with its server.
    pub(crate) kubeconfigs: Vec<(PathBuf, String)>,
    pub(crate) manifests: Vec<Value>,
    /// The names and addresses in the servers' certificates.
    pub(crate) hosts: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn plan(inputs: &Inputs) -> Result<Plan> {
    let Inputs {
        layout, settings, ..
    } = inputs;
    let mut warnings = settings.warnings.clone();
    patches::check(&settings.patches, &settings.own_components, &mut warnings)?;

    for (name, need) in needs::needs(settings) {
        if let Some(image) = need
            .image
            .filter(|_| settings.runs(&name) && !inputs.is_contained(&name))
        {
            warnings.push(format!(
                "the image {image} is not used: {name} runs on the host"
            ));
        }
    }

    let mut components = Vec::new();
    let mut files = Vec::new();
    for &name in &settings.programs {
        components.push(match name {
            ETCD => control_plane::etcd(inputs),
            APISERVER => control_plane::apiserver(inputs),
            INSECURE_PROXY => control_plane::insecure_proxy(inputs),
            CONTROLLER_MANAGER => control_plane::controller_manager(inputs),
            SIMULATOR => control_plane::simulator(inputs),
            SCHEDULER => {
                let (scheduler, kubeconfig) = control_plane::scheduler(inputs);
                if let Some(config) = inputs.scheduler_config {
                    let config = scheduler_config(config.clone(), kubeconfig, settings);
                    files.push((
                        layout.join(control_plane::SCHEDULER_CONFIG),
                        yaml::to_string(&config),
                    ));
                }
                scheduler
            }
            _ => add_ons::find(name)
                .ok_or_else(|| {
                    Error::new(format!(
                        "the add-on {name} is not available in this kwokctl"
                    ))
                })?
                .plan(inputs, &components, &mut files),
        });
    }
    if let Isolation::Containers { sharing, .. } = inputs.isolation {
        volumes::move_data(&mut components, layout, *sharing);
    }
    for own in &settings.own_components {
        components.push(own_component(inputs, own)?);
    }
    for component in &mut components {
        patches::apply(component, &settings.patches);
    }
    let components = patches::in_start_order(components)?;
    if let Some(policy) = inputs.audit_policy {
        files.push((
            layout.join(control_plane::AUDIT_POLICY),
            yaml::to_string(policy),
        ));
    }

    let mut kubeconfigs = vec![(
        layout.kubeconfig(),
        format!("https://{}", inputs.on_host(API)),
    )];
    if *inputs.isolation != Isolation::None {
        let longest = layout.container(SIMULATOR);
        if longest.len() > MAX_HOST_LABEL {
            return Err(Error::new(format!(
                "the name \"{}\" is too long for a container's host name",
                layout.name()
            ))
            .hint(format!(
                "shorten it by {} characters",
                longest.len() - MAX_HOST_LABEL
            )));
        }
        kubeconfigs.push((
            layout.join("kubeconfig"),
            format!("https://{}", inputs.address(SCHEDULER, API)),
        ));
    }
    let manifests = manifests(inputs, &components)?;
    let config = stored_config(inputs, components);
    Ok(Plan {
        config_text: config_text(&config, inputs.documents)?,
        config,
        directories: vec![layout.etcd_data(), layout.join("logs")],
        files,
        kubeconfigs,
        manifests,
        hosts: hosts(inputs),
        warnings,
    })
}

/// The content of a cluster's `kwok.yaml`.
pub(crate) fn config_text<'a>(
    config: &KwokctlConfiguration,
    rest: impl IntoIterator<Item = &'a Value>,
) -> Result<String> {
    let own = serde_json::to_value(config).context("cannot store the configuration")?;
    Ok(rest
        .into_iter()
        .fold(yaml::to_string(&own), |text, document| {
            text + "---\n" + &yaml::to_string(document)
        }))
}

fn own_component(inputs: &Inputs, own: &Component) -> Result<Component> {
    let mut component = own.clone();
    let contained = inputs.is_contained(&own.name);
    if !contained {
        if own.binary.is_none() {
            return Err(
                Error::new(format!("the component {} has no binary to run", own.name))
                    .hint("give it a `binary`, or an `image` and a container runtime"),
            );
        }
        component.image = None;
        component.on_host = *inputs.isolation != Isolation::None;
    }
    for port in &mut component.ports {
        port.host_ip.get_or_insert(inputs.settings.bind_address);
        if !contained {
            port.host_port = port.port;
        }
    }
    Ok(component)
}

/// The user's file, pointed at this cluster, with our defaults for what it leaves open.
fn scheduler_config(mut config: Value, kubeconfig: String, settings: &Settings) -> Value {
    for section in ["clientConnection", "leaderElection"] {
        if !config[section].is_object() {
            config[section] = json!({});
        }
    }
    config["clientConnection"]["kubeconfig"] = kubeconfig.into();
    let mut defaults = vec![("leaderElection", "leaderElect", json!(false))];
    if settings.options.disable_qps_limits != Some(false) {
        defaults.push((
            "clientConnection",
            "qps",
            control_plane::UNLIMITED_QPS.into(),
        ));
        defaults.push((
            "clientConnection",
            "burst",
            control_plane::UNLIMITED_BURST.into(),
        ));
    }
    for (section, field, value) in defaults {
        if config[section][field].is_null() {
            config[section][field] = value;
        }
    }
    config
}

fn manifests(inputs: &Inputs, components: &[Component]) -> Result<Vec<Value>> {
    let mut manifests = inputs.manifests.to_vec();
    if inputs.settings.metrics_api {
        let Address { host, port } = inputs.simulator_address();
        // Whoever may view pods may also see their usage, as with metrics-server.
        manifests.push(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {
                "name": "system:aggregated-metrics-reader",
                "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"},
            },
            "rules": [{"apiGroups": ["metrics.k8s.io"], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}],
        }));
        manifests.push(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "metrics-server", "namespace": "kube-system"},
            "spec": {"type": "ExternalName", "externalName": host, "ports": [{"name": "https", "port": port}]},
        }));
        manifests.push(json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.metrics.k8s.io"},
            "spec": {
                "group": "metrics.k8s.io",
                "version": "v1beta1",
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "insecureSkipTLSVerify": true,
                "service": {"name": "metrics-server", "namespace": "kube-system", "port": port},
            },
        }));
        if let Some(api) = components.iter().find(|it| it.name == APISERVER) {
            let version = inputs.settings.options.kube_version.as_deref();
            let version = api.version.as_deref().or(version).unwrap_or_default();
            manifests = routing::reachable(manifests, api, version, inputs.layout)?;
        }
    }
    for component in components {
        for text in &component.manifest_contents {
            let label = format!("manifestContents of {}", component.name);
            let documents = yaml::read_documents(text.as_bytes(), &label)?;
            for document in documents
                .into_iter()
                .flat_map(kwok_api::Document::into_items)
            {
                if [document.api_version(), document.kind(), document.name()].contains(&"") {
                    return Err(document
                        .error("", "an object needs an apiVersion, a kind and a name")
                        .into());
                }
                manifests.push(document.value);
            }
        }
    }
    Ok(manifests)
}

fn hosts(inputs: &Inputs) -> Vec<String> {
    let service = [
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ];
    // etcd's HTTP gateway dials etcd at its listening address, which in a container is 0.0.0.0.
    let local = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];
    let mut hosts: BTreeSet<String> = service
        .into_iter()
        .chain(local)
        .map(str::to_owned)
        .collect();
    hosts.insert(inputs.settings.bind_address.to_string());
    hosts.extend(inputs.host.names.iter().cloned());
    hosts.extend(
        inputs
            .settings
            .options
            .kube_apiserver_cert_sans
            .iter()
            .flatten()
            .cloned(),
    );
    if let Isolation::Containers { host_name, .. } = inputs.isolation {
        hosts.insert(host_name.clone());
        hosts.extend(
            inputs
                .settings
                .programs
                .iter()
                .map(|name| inputs.layout.container(name)),
        );
    }
    hosts.into_iter().collect()
}

fn stored_config(inputs: &Inputs, components: Vec<Component>) -> KwokctlConfiguration {
    let mut options = inputs.settings.options.clone();
    options.runtime = Some(inputs.runtime.to_owned());
    // Scripts read the ports here. etcdPort stays as it was given, since giving it opens etcd.
    for (option, listener) in [
        (&mut options.etcd_peer_port, ETCD_PEER),
        (&mut options.kube_apiserver_port, API),
        (&mut options.kwok_controller_port, KUBELET_API),
        (
            &mut options.kube_controller_manager_port,
            draft::CONTROLLER_MANAGER_API,
        ),
        (&mut options.kube_scheduler_port, draft::SCHEDULER_API),
    ] {
        *option = inputs.ports.get(&listener).copied().or(*option);
    }
    KwokctlConfiguration {
        options,
        components,
        components_patches: inputs.settings.patches.clone(),
        status: Some(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }),
        ..KwokctlConfiguration::default()
    }
}
