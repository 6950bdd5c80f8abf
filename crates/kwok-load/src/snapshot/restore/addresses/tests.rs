use serde_json::json;

use super::*;
use crate::snapshot::archive::Archive;

fn node(name: &str, address: &str, block: &str) -> Value {
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"podCIDR": block}, "status": status})
}

fn pod(name: &str, node: &str, address: &str, host: &str) -> Value {
    let (metadata, status) = (
        json!({"name": name, "namespace": "default"}),
        json!({"podIP": address, "hostIP": host}),
    );
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": status})
}

fn restored(saved: &[Value], live: &[Value]) -> Vec<Value> {
    let file: String = saved.iter().map(Value::to_string).collect();
    let archive = Archive::read(file.as_bytes(), "f", Default::default()).unwrap();
    let entries: Vec<&Entry> = archive.entries.iter().collect();
    let mut in_use = InUse::default();
    for live in live {
        let kind = if live["kind"] == "Service" {
            "Service"
        } else if live["kind"] == "Node" {
            "Node"
        } else {
            "Pod"
        };
        in_use.add(kind, object::key(live), Held::of(kind, live));
    }
    let moves = Moves::decide(
        &in_use,
        FreeAddresses::default(),
        &entries,
        &Index::new(&entries),
    );
    let mut objects = saved.to_vec();
    for (at, object) in objects.iter_mut().enumerate() {
        moves.apply(at, object);
    }
    objects
}

#[test]
fn a_node_moves_with_its_pods_past_what_the_file_needs_and_then_stays() {
    let saved = [
        node("a", "192.0.2.1", "10.0.0.0/24"),
        node("b", "192.0.2.2", "10.0.1.0/24"),
        pod("on-a", "a", "10.0.0.7", "192.0.2.1"),
        pod("on-b", "b", "10.0.1.1", "192.0.2.2"),
        pod("next", "b", "10.0.1.2", "192.0.2.2"),
    ];
    let live = [
        node("other", "192.0.2.1", "10.0.0.0/24"),
        pod("stray", "other", "10.0.1.1", "192.0.2.1"),
    ];
    let expected = [
        node("a", "192.0.2.3", "10.0.2.0/24"),
        saved[1].clone(),
        pod("on-a", "a", "10.0.2.1", "192.0.2.3"),
        pod("on-b", "b", "10.0.1.3", "192.0.2.2"),
        saved[4].clone(),
    ];
    assert_eq!(restored(&saved, &live), expected);
    assert_eq!(restored(&saved, &expected), expected);
    assert_eq!(restored(&saved, &[]), saved);
}

#[test]
fn a_service_whose_node_port_is_taken_needs_no_write() {
    let service = |name: &str, port: u64| {
        let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
    };
    let live = [service("a", 30002), service("other", 30001)];
    for (saved, expected) in [(30001, 30002), (30003, 30003)] {
        let mut wanted = restored(&[service("a", saved)], &live).remove(0);
        crate::snapshot::restore::compare::keep_the_clusters_own(&mut wanted, &live[0]);
        assert_eq!(wanted, service("a", expected));
    }
}
