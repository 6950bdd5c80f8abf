//! The rejections that no recording shows.

use kwok_api::yaml;
use serde_json::json;

use super::{APP, pod};
use crate::world::World;

fn reason(mut world: World) -> String {
    world.settle();
    world.status()["reason"]
        .as_str()
        .unwrap_or("admitted")
        .to_owned()
}

fn on_strict_node(spec: &str) -> World {
    let mut world = pod("Always", "", spec);
    world.step.strict = true;
    world.patch_node(&json!({"metadata": {"labels": {"disk": "ssd", "cores": "8"}}}));
    world
}

#[test]
fn affinity_needs_one_whole_term() {
    for (terms, expected) in [
        (
            "{matchExpressions: [{key: disk, operator: In, values: [ssd]}, {key: cores, operator: Gt, values: ['4']}]}",
            "admitted",
        ),
        (
            "{matchExpressions: [{key: disk, operator: Exists}, {key: cores, operator: Lt, values: ['4']}]}",
            "NodeAffinity",
        ),
        (
            "{matchExpressions: [{key: gpu, operator: Exists}]}, {matchFields: [{key: metadata.name, operator: In, values: [node-0]}]}",
            "admitted",
        ),
        (
            "{matchFields: [{key: metadata.name, operator: NotIn, values: [node-0]}]}",
            "NodeAffinity",
        ),
        ("{}", "NodeAffinity"),
    ] {
        let required = format!(
            "requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}"
        );
        let spec = format!("{APP}, affinity: {{nodeAffinity: {{{required}}}}}");
        let mut world = on_strict_node(&spec);
        world.pod["spec"]["nodeName"] = "node-0".into();
        assert_eq!(reason(world), expected, "{terms}");
    }
}

#[test]
fn ports_clash_by_protocol_and_address() {
    let with_port =
        |port: &str| format!("containers: [{{name: app, image: app, ports: [{{{port}}}]}}]");
    for (port, expected) in [
        ("hostPort: 80", "NodePorts"),
        ("hostPort: 80, hostIP: 10.0.0.1", "NodePorts"),
        ("hostPort: 80, hostIP: 10.0.0.2", "admitted"),
        ("hostPort: 80, protocol: UDP", "admitted"),
        ("containerPort: 80", "admitted"),
    ] {
        let mut world = on_strict_node(&with_port(port));
        world.others = vec![pod("Always", "", &with_port("hostPort: 80, hostIP: 10.0.0.1")).pod];
        assert_eq!(reason(world), expected, "{port}");
    }
}

#[test]
fn the_os_sysctls_and_tolerations_are_checked() {
    for (spec, expected) in [
        (
            "os: {name: windows}, tolerations: [{operator: Exists}]",
            "PodOSNotSupported",
        ),
        (
            "os: {name: linux}, tolerations: [{key: a, value: b}]",
            "admitted",
        ),
        ("tolerations: [{key: a, value: c}]", "TaintToleration"),
        (
            "tolerations: [{key: a, operator: Exists, effect: NoSchedule}]",
            "TaintToleration",
        ),
        (
            "securityContext: {sysctls: [{name: net/ipv4/tcp_syncookies}]}, tolerations: [{operator: Exists}]",
            "admitted",
        ),
    ] {
        let mut world = on_strict_node(&format!("{APP}, {spec}"));
        let taints =
            "spec: {taints: [{key: a, value: b, effect: NoExecute}, {key: c, effect: NoSchedule}]}";
        world.patch_node(&yaml::parse(taints).unwrap());
        assert_eq!(reason(world), expected, "{spec}");
    }
}

#[test]
fn pressure_turns_pods_away_without_strictness() {
    for (pressure, class, spec, expected) in [
        ("disk", "Guaranteed", "", "Evicted"),
        ("disk", "BestEffort", "priority: 2000000000", "admitted"),
        ("memory", "Burstable", "", "admitted"),
        ("memory", "BestEffort", "", "Evicted"),
        (
            "memory",
            "BestEffort",
            "tolerations: [{key: node.kubernetes.io/memory-pressure, operator: Exists}]",
            "admitted",
        ),
    ] {
        let mut world = pod("Always", "", &format!("{APP}, {spec}"));
        world.pod["status"]["qosClass"] = class.into();
        world.annotate_node("pressure", Some(pressure));
        assert_eq!(reason(world), expected, "{pressure} {class} {spec}");
    }
}
