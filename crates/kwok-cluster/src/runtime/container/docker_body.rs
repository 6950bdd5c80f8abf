//! A container as Docker's API takes it.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HostConfig, Mount, MountType, PortBinding, RestartPolicy,
    RestartPolicyNameEnum,
};

use super::spec::{Restart, Spec};

pub(super) fn body(spec: &Spec, restart: Restart) -> ContainerCreateBody {
    let mut bindings: HashMap<String, Option<Vec<PortBinding>>> = HashMap::new();
    for port in &spec.ports {
        let binding = PortBinding {
            host_ip: Some(port.host.ip().to_string()),
            host_port: Some(port.host.port().to_string()),
        };
        bindings
            .entry(port.inside.clone())
            .or_default()
            .get_or_insert_default()
            .push(binding);
    }
    let long_mounts = spec
        .mounts
        .iter()
        .filter(|mount| mount.short_form().is_none())
        .map(|mount| Mount {
            typ: Some(if mount.is_volume() {
                MountType::VOLUME
            } else {
                MountType::BIND
            }),
            source: Some(mount.source.clone()),
            target: Some(mount.target.clone()),
            read_only: Some(mount.read_only),
            ..Mount::default()
        });
    ContainerCreateBody {
        image: Some(spec.image.clone()),
        entrypoint: spec.entrypoint.clone().map(|entrypoint| vec![entrypoint]),
        cmd: (!spec.args.is_empty()).then(|| spec.args.clone()),
        env: Some(spec.env.clone()),
        user: Some(spec.user.clone()),
        working_dir: spec.work_dir.clone(),
        labels: Some(spec.labels.clone().into_iter().collect()),
        exposed_ports: Some(bindings.keys().cloned().collect()),
        host_config: Some(HostConfig {
            network_mode: Some(spec.network.clone()),
            port_bindings: Some(bindings),
            binds: Some(
                spec.mounts
                    .iter()
                    .filter_map(|mount| mount.short_form())
                    .collect(),
            ),
            mounts: Some(long_mounts.collect()),
            userns_mode: spec.host_users.then(|| "host".to_owned()),
            restart_policy: Some(RestartPolicy {
                name: Some(match restart {
                    Restart::UnlessStopped => RestartPolicyNameEnum::UNLESS_STOPPED,
                    Restart::Never => RestartPolicyNameEnum::NO,
                }),
                maximum_retry_count: None,
            }),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}
