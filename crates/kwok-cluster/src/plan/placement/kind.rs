//! kind's configuration, kubeadm's patches and our static pods, from the components that containers would be.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use kwok_api::kwokctl::{Component, Options};
use kwok_api::yaml;
use serde_json::{Map, Value, json};

use super::replace_own_flag;
use super::static_pod::{self, Source, literal};
use crate::artifacts::reported_version;
use crate::error::bad_input;
use crate::names::{APISERVER, CONTROL_PLANE, CONTROLLER_MANAGER, ETCD, SCHEDULER, SIMULATOR};
use crate::plan::control_plane;
use crate::plan::inputs::Inputs;
use crate::plan::network::{API, LOOPBACK};
use crate::plan::step::Step;
use crate::runtime::kind::{CONFIG_FILE, DIRECTORY, MANIFESTS, node_image, parked_manifest};
use crate::{Layout, Result};

const PKI: &str = "/etc/kubernetes/pki";
const PATCHES: &str = "kubeadm-patches";
/// The flags of ours that kubeadm's components get too. The rest are kubeadm's to choose.
const KEPT_FLAGS: [&str; 19] = [
    "audit-log-path",
    "audit-policy-file",
    "authorization-always-allow-paths",
    "config",
    "enable-priority-and-fairness",
    "etcd-prefix",
    "kube-api-burst",
    "kube-api-qps",
    "kubelet-preferred-address-types",
    "leader-elect",
    "log-level",
    "max-mutating-requests-inflight",
    "max-requests-inflight",
    "node-monitor-grace-period",
    "node-monitor-period",
    "quota-backend-bytes",
    "token-auth-file",
    "v",
    "contention-profiling",
];
/// With these the controller manager and the scheduler can be asked from outside the node.
const SERVING_FLAGS: [&str; 3] = ["bind-address", "tls-cert-file", "tls-private-key-file"];

fn is_host_name(name: &str) -> bool {
    name.split('.').all(|label| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        (1..=63).contains(&label.len())
            && label.chars().all(is_allowed)
            && label.trim_matches('-') == label
    })
}

pub(super) fn configure(layout: &Layout, options: &mut Options) -> Result<()> {
    if !is_host_name(&layout.project()) {
        return Err(bad_input(format!(
            "kind cannot have a cluster called \"{}\"",
            layout.name()
        ))
        .hint("use lower-case letters, digits and '-'"));
    }
    if options
        .enable
        .iter()
        .flatten()
        .any(|it| it == "scheduler-plugins")
    {
        return Err(bad_input(
            "scheduler-plugins replaces the scheduler, and kind's comes with the node",
        )
        .hint("use a runtime without kind"));
    }
    let image = options.kind_node_image.as_deref().unwrap_or_default();
    let name = image.split('@').next().and_then(|it| it.rsplit('/').next());
    let tag = name.and_then(|it| reported_version(it.split_once(':')?.1));
    // The image decides, and etcd's tools must suit it.
    if let Some(version) = tag.filter(|version| version.major == 1) {
        options.kube_version = Some(format!("v{version}"));
    }
    Ok(())
}

/// Whether the option is about programs or settings that come with the node.
pub(super) fn is_idle(field: &str) -> bool {
    let programs = [
        "etcd",
        "kubeApiserver",
        "kubeControllerManager",
        "kubeScheduler",
    ];
    let mut suffixes = programs
        .iter()
        .filter_map(|program| field.strip_prefix(program));
    suffixes.any(|suffix| suffix == "Image" || (suffix == "Binary" && field != "etcdBinary"))
        || ["kubeAuthorization", "kubeAdmission"].contains(&field)
}

pub(super) fn adapt(
    inputs: &Inputs,
    hosts: &[String],
    components: &mut [Component],
    steps: &mut Vec<Step>,
) -> Result<()> {
    let layout = inputs.layout;
    let mut on_node: Vec<&mut Component> = components.iter_mut().filter(|it| !it.on_host).collect();
    let aliases: Vec<String> = on_node
        .iter()
        .map(|it| layout.container(&it.name))
        .collect();
    let mut write = |file: String, content: String| {
        steps.push(Step::WriteFile {
            path: layout.join(file),
            content,
        })
    };
    if inputs.audit_policy.is_some() {
        // The apiserver would make it root's.
        write("logs/audit.log".to_owned(), String::new());
    }
    for component in &mut on_node {
        let name = component.name.clone();
        if !is_host_name(&layout.container(&name)) || name.contains('.') {
            return Err(bad_input(format!(
                "{name:?} cannot be the name of a pod on a kind node"
            ))
            .hint("use a short name of lower-case letters, digits and '-'"));
        }
        if CONTROL_PLANE.contains(&name.as_str()) {
            leave_to_kubeadm(inputs, component)?;
            let patch = static_pod::additions(layout, component, &aliases);
            write(
                format!("{PATCHES}/{name}+strategic.yaml"),
                yaml::to_string(&patch),
            );
            continue;
        }
        if name == SIMULATOR {
            replace_own_flag(inputs, component, "node-name", "localhost");
        }
        let pod = static_pod::manifest(layout, component, &aliases);
        write(
            format!("manifests/{}", parked_manifest(&name)),
            yaml::to_string(&pod),
        );
    }
    let on_node: Vec<&Component> = on_node.into_iter().map(|it| &*it).collect();
    let names = hosts.iter().chain(&aliases);
    let mut names: Vec<&String> = names
        .filter(|it| is_host_name(it) || it.parse::<IpAddr>().is_ok())
        .collect();
    names.sort();
    names.dedup();
    write(
        CONFIG_FILE.to_owned(),
        yaml::to_string(&kind_config(inputs, &on_node, &names)?),
    );
    Ok(())
}

fn split_flag(arg: &str) -> (&str, &str) {
    let flag = arg.trim_start_matches('-');
    flag.split_once('=').unwrap_or((flag, "true"))
}

/// Cuts a component down to what it has beyond kubeadm's own.
fn leave_to_kubeadm(inputs: &Inputs, component: &mut Component) -> Result<()> {
    let (layout, name) = (inputs.layout, component.name.clone());
    component.image = Some(node_image(&inputs.settings.options)?);
    let plain = control_plane::components(inputs, &mut Vec::new());
    let plain = plain.iter().filter(|it| it.name == name);
    let ours: Vec<&str> = plain
        .flat_map(|it| &it.args)
        .map(|arg| split_flag(arg).0)
        .collect();
    component.args.retain(|arg| {
        let flag = split_flag(arg).0;
        !ours.contains(&flag)
            || KEPT_FLAGS.contains(&flag)
            || (name != APISERVER && SERVING_FLAGS.contains(&flag))
            || inputs.settings.user_gives(&name, flag)
    });
    // All but the scheduler have their certificates already.
    component.volumes.retain(|volume| {
        let is_certificate = Path::new(&volume.mount_path).parent() == Some(Path::new(PKI));
        volume.host_path != layout.etcd_data() && (name == SCHEDULER || !is_certificate)
    });
    // kubeadm's etcd wants a certificate, also on a port that the user asked for.
    if let (ETCD, Some(health), Some(metric)) =
        (name.as_str(), &mut component.health, &mut component.metric)
    {
        health.scheme = "https".to_owned();
        metric.scheme = "https".to_owned();
        metric.cert_path = Some(layout.pki("etcd-client.crt"));
        metric.key_path = Some(layout.pki("etcd-client.key"));
        metric.insecure_skip_verify = true;
    }
    Ok(())
}

fn kind_config(inputs: &Inputs, components: &[&Component], names: &[&String]) -> Result<Value> {
    let options = &inputs.settings.options;
    let mut gates = Map::new();
    for (gate, value) in pairs(&options.kube_feature_gates) {
        let is_on: bool = value.to_lowercase().parse().map_err(|_| {
            bad_input(format!("the feature gate {gate} is {value:?}"))
                .hint("write gates like A=true,B=false")
        })?;
        gates.insert(gate.to_owned(), is_on.into());
    }
    let apis: BTreeMap<_, _> = pairs(&options.kube_runtime_config).collect();
    // Without a version, a patch fits whichever API of kubeadm's kind uses, and kind converts its maps.
    let init = json!({"kind": "InitConfiguration", "patches": {"directory": format!("{DIRECTORY}/{PATCHES}")}});
    let patches = [cluster_configuration(components, names)?, init].map(|it| yaml::to_string(&it));
    Ok(json!({
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "networking": {"apiServerAddress": inputs.settings.bind_address, "apiServerPort": inputs.on_host(API).port},
        "featureGates": gates,
        "runtimeConfig": apis,
        "nodes": [{
            "role": "control-plane",
            "extraMounts": mounts(inputs.layout, components)?,
            "extraPortMappings": port_mappings(components)?,
            "kubeadmConfigPatches": patches,
        }],
    }))
}

/// Of a list such as `A=true,B`.
fn pairs(list: &Option<String>) -> impl Iterator<Item = (&str, &str)> {
    let items = list.iter().flat_map(|list| list.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(split_flag)
}

fn cluster_configuration(components: &[&Component], names: &[&String]) -> Result<Value> {
    let mut config = json!({"kind": "ClusterConfiguration", "apiServer": {"certSANs": names}});
    for Component { name, args, .. } in components {
        let section = match name.as_str() {
            ETCD => &mut config["etcd"]["local"],
            APISERVER => &mut config["apiServer"],
            CONTROLLER_MANAGER => &mut config["controllerManager"],
            SCHEDULER => &mut config["scheduler"],
            _ => continue,
        };
        let mut extra = Map::new();
        for (flag, value) in args.iter().map(|arg| split_flag(arg)) {
            if extra
                .insert(flag.to_owned(), literal(value).into())
                .is_some()
            {
                return Err(
                    bad_input(format!("under kind, {name} takes --{flag} only once"))
                        .hint("join the values with commas"),
                );
            }
        }
        section["extraArgs"] = extra.into();
    }
    Ok(config)
}

fn mounts(layout: &Layout, components: &[&Component]) -> Result<Vec<Value>> {
    let mut mounts = vec![
        (layout.dir(), DIRECTORY.into(), false),
        (layout.join("manifests"), MANIFESTS.into(), false),
        (layout.join("pki"), PKI.into(), false),
    ];
    for Component { name, volumes, .. } in components {
        for volume in volumes {
            if let Source::Mounted(inside) = static_pod::source(layout, name, volume) {
                mounts.push((volume.host_path.clone(), inside, volume.read_only));
            }
        }
    }
    let mount = |(host, inside, read_only): (std::path::PathBuf, std::path::PathBuf, bool)| match [
        &host, &inside,
    ]
    .into_iter()
    .find(|path| path.to_string_lossy().contains(':'))
    {
        Some(path) => Err(bad_input(format!(
            "kind cannot mount {}, which has a colon",
            path.display()
        ))),
        None => Ok(
            json!({"hostPath": host.to_string_lossy(), "containerPath": inside, "readOnly": read_only}),
        ),
    };
    mounts.into_iter().map(mount).collect()
}

fn port_mappings(components: &[&Component]) -> Result<Vec<Value>> {
    let (mut mappings, mut taken) = (Vec::new(), BTreeMap::new());
    for Component { name, ports, .. } in components {
        for port in ports {
            let protocol = port.protocol.as_deref().unwrap_or("TCP").to_uppercase();
            let other = taken.insert((port.port, protocol.clone()), name);
            if let Some(other) = other.filter(|other| *other != name) {
                let message = format!(
                    "{other} and {name} both listen on port {}, and a kind node has one network",
                    port.port
                );
                return Err(bad_input(message).hint("leave one out, or use a runtime without kind"));
            }
            // kind publishes the apiserver itself.
            if port.host_port != 0 && port.port != API.in_container {
                mappings.push(json!({
                    "containerPort": port.port,
                    "hostPort": port.host_port,
                    "listenAddress": port.host_ip.unwrap_or(LOOPBACK),
                    "protocol": protocol,
                }));
            }
        }
    }
    Ok(mappings)
}
