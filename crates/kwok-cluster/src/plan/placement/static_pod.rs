//! A component as a pod on the kind node's own network.

use std::path::PathBuf;

use kwok_api::kwokctl::{Component, Volume};
use serde_json::{Value, json};

use crate::Layout;
use crate::names::{APISERVER, CONTROLLER_MANAGER, SCHEDULER, SIMULATOR};
use crate::runtime::kind::Node;

/// A kubelet expands `$(NAME)` in arguments and variables, and makes one `$` of two.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// Where the node has a volume's files.
pub(super) enum Source {
    /// The cluster's directory, or the node's own disk.
    Present(PathBuf),
    /// It needs a mount of its own.
    Mounted(PathBuf),
}

pub(super) fn source(layout: &Layout, component: &str, volume: &Volume) -> Source {
    let path = &volume.host_path;
    // Written as root, it could not be deleted from this machine.
    if !volume.read_only && *path == layout.join(component) {
        return Source::Present(PathBuf::from("/var/lib/kwok").join(component));
    }
    if let Some(inside) = Node::path_of(layout, path) {
        return Source::Present(inside);
    }
    let short = match component {
        APISERVER => "apiserver",
        CONTROLLER_MANAGER => "controller-manager",
        SCHEDULER => "scheduler",
        SIMULATOR => "controller",
        other => other,
    };
    let mount_path = volume.mount_path.trim_start_matches('/');
    Source::Mounted(
        PathBuf::from("/var/components")
            .join(short)
            .join(mount_path),
    )
}

/// What we add to one of kubeadm's pods, as a strategic merge patch. `aliases` become names of loopback.
pub(super) fn additions(layout: &Layout, component: &Component, aliases: &[String]) -> Value {
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (index, volume) in component.volumes.iter().enumerate() {
        let name = format!("kwok-{index}");
        let (Source::Present(path) | Source::Mounted(path)) =
            source(layout, &component.name, volume);
        let kind = if path.starts_with("/var/lib") {
            "DirectoryOrCreate"
        } else {
            ""
        };
        volumes.push(json!({"name": name, "hostPath": {"path": path, "type": kind}}));
        mounts.push(
            json!({"name": name, "mountPath": volume.mount_path, "readOnly": volume.read_only}),
        );
    }
    let variables = component.envs.iter();
    let variables: Value = variables
        .map(|it| json!({"name": it.name, "value": literal(&it.value)}))
        .collect();
    json!({"spec": {
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": aliases}],
        "containers": [{"name": component.name, "env": variables, "volumeMounts": mounts}],
        "volumes": volumes,
    }})
}

pub(super) fn manifest(layout: &Layout, component: &Component, aliases: &[String]) -> Value {
    let mut pod = additions(layout, component, aliases);
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"] = json!({"name": component.name, "namespace": "kube-system"});
    let spec = &mut pod["spec"];
    spec["hostNetwork"] = true.into();
    spec["terminationGracePeriodSeconds"] = 10.into();
    // The cluster's files are private to their owner, whom only root can stand in for.
    spec["securityContext"] = json!({"runAsUser": 0, "runAsGroup": 0});
    let container = &mut spec["containers"][0];
    container["image"] = json!(component.image);
    container["imagePullPolicy"] = "Never".into();
    for (field, words) in [("command", &component.command), ("args", &component.args)] {
        if !words.is_empty() {
            container[field] = words.iter().map(|word| literal(word)).collect();
        }
    }
    if let Some(directory) = &component.work_dir {
        container["workingDir"] = json!(directory);
    }
    pod
}
