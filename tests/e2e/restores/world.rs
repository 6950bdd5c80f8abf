//! The objects of the model test: how to change them at random, and how to see them.

use std::collections::BTreeMap;

use kwok_api::addresses;
use kwok_api::object::{is_deleting, is_ready, items, name, namespace, phase, text, uid};
use kwok_tests::{Cluster, eventually};
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::{WEBHOOKS, absent_webhook, delete, patch, post};

/// Objects by their path.
pub(super) type World = BTreeMap<String, Value>;

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
const NODES: &str = "/api/v1/nodes";
const NAMESPACES: &str = "/api/v1/namespaces";
const KINDS: [(&str, &str); 8] = [
    ("Namespace", NAMESPACES),
    ("Node", NODES),
    ("Webhook", WEBHOOKS),
    ("ConfigMap", "/api/v1/configmaps"),
    ("Pod", "/api/v1/pods"),
    ("Service", "/api/v1/services"),
    ("LimitRange", "/api/v1/limitranges"),
    ("ResourceQuota", "/api/v1/resourcequotas"),
];

pub(super) fn observe(cluster: &Cluster) -> World {
    let mut world = World::new();
    for (kind, list) in KINDS {
        for mut object in cluster.list(&format!("{list}?labelSelector=model")) {
            object["kind"] = json!(kind);
            let path = match namespace(&object) {
                "" => format!("{list}/{}", name(&object)),
                space => format!(
                    "{NAMESPACES}/{space}{}/{}",
                    &list["/api/v1".len()..],
                    name(&object)
                ),
            };
            world.insert(path, object);
        }
    }
    world
}

/// What the controllers have yet to do about an object.
pub(super) fn unfinished(world: &World, object: &Value) -> Option<&'static str> {
    let has = |check: &dyn Fn(&Value) -> bool| world.values().any(check);
    let is_held = |it: &Value| {
        is_deleting(it) && it["kind"] == "ConfigMap" && it["metadata"]["finalizers"].is_array()
    };
    let space = world.get(&format!("{NAMESPACES}/{}", namespace(object)));
    let mut owners = items(&object["metadata"]["ownerReferences"]).iter();
    let has_deadline = object["spec"]["activeDeadlineSeconds"].is_number();
    match text(&object["kind"]) {
        _ if is_held(object) => None,
        "Namespace"
            if is_deleting(object) && has(&|it| namespace(it) == name(object) && is_held(it)) =>
        {
            None
        }
        _ if is_deleting(object) || space.is_some_and(is_deleting) => Some("its deletion"),
        _ if owners.any(|owner| !has(&|it| owner["uid"] == uid(it))) => Some("its owner is absent"),
        "Pod" if !world.contains_key(&format!("{NODES}/{}", text(&object["spec"]["nodeName"]))) => {
            Some("its node is absent")
        }
        "Pod"
            if has_deadline
                && (phase(object) != "Failed"
                    || object["status"]["containerStatuses"][0]["state"]["terminated"]
                        .is_null()) =>
        {
            Some("its end")
        }
        "Pod" if !has_deadline && !is_ready(object) => Some("its start"),
        "Node" if !is_ready(object) || object["spec"]["taints"].is_array() => Some("its start"),
        "ResourceQuota" if object["status"]["hard"].is_null() => Some("its count"),
        _ => None,
    }
}

/// The world, once the controllers have no more to do in it.
pub(super) fn settled(cluster: &Cluster) -> World {
    let mut last = World::new();
    eventually("the cluster to settle", || {
        let world = observe(cluster);
        let busy = world
            .iter()
            .find_map(|(path, it)| Some(format!("{path}: {}", unfinished(&world, it)?)));
        let is_still = std::mem::replace(&mut last, world.clone()) == world;
        busy.or((!is_still).then(|| "it still changes".to_owned()))
            .map_or(Ok(world), Err)
    })
}

/// Every address, block and node port that is the object's own.
pub(super) fn addresses(object: &Value) -> Vec<String> {
    let own = addresses::of_node(object)
        .chain(addresses::of_pod(object))
        .chain(addresses::of_service(object));
    let ports = items(&object["spec"]["ports"])
        .iter()
        .filter_map(|port| port.get("nodePort"));
    (own.map(|it| it.to_string()))
        .chain(addresses::pod_blocks(object).map(|it| it.to_string()))
        .chain(ports.map(Value::to_string))
        .collect()
}

/// What a restore has to bring back: all but UIDs, times and addresses.
pub(super) fn essence(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let owners: Vec<&Value> = items(&metadata["ownerReferences"])
        .iter()
        .map(|it| &it["name"])
        .collect();
    let body = match text(&object["kind"]) {
        "Node" | "Namespace" | "Service" => json!(null),
        _ => json!([
            object["spec"],
            object["data"],
            object["immutable"],
            object["webhooks"],
            object["status"]["hard"]
        ]),
    };
    json!([
        metadata["labels"],
        metadata["finalizers"],
        is_deleting(object),
        owners,
        phase(object),
        body
    ])
}

/// Lifts the rules, changes many objects, and then adds rules that many of them break.
pub(super) fn changes(cluster: &Cluster, random: &mut StdRng) -> World {
    for (path, object) in observe(cluster) {
        let unlabel = json!({"metadata": {"labels": {POD_SECURITY: null}}});
        match text(&object["kind"]) {
            "Webhook" | "LimitRange" | "ResourceQuota" => drop(cluster.send(delete(&path))),
            "Namespace" => drop(cluster.send(patch(&path, &unlabel))),
            _ => {}
        }
    }
    for (count, choices) in [(60, 0..15), (4, 15..20)] {
        for _ in 0..count {
            let choice = random.random_range(choices.clone());
            println!("{}", change(cluster, random, choice));
        }
    }
    settled(cluster)
}

/// One creation, change or deletion. The cluster may refuse it, which is part of the history.
fn change(cluster: &Cluster, random: &mut StdRng, choice: u32) -> String {
    let world = observe(cluster);
    // The lowest that is free, so that what is deleted is soon another's.
    let free = |address: &dyn Fn(u32) -> String| {
        let is_free = |it: &String| !world.values().any(|object| addresses(object).contains(it));
        (1..).map(address).find(is_free).unwrap()
    };
    let [space, serial, node, value, action] =
        [2, 3, 3, 1000, 10].map(|end| random.random_range(0..end));
    let (space, node) = (format!("m{space}"), format!("n{node}"));
    let (inside, value) = (
        |plural: &str| format!("{NAMESPACES}/{space}/{plural}"),
        value.to_string(),
    );
    let mut update = json!({"metadata": {"labels": {"model": value}}});
    if !world.contains_key(&format!("{NAMESPACES}/{space}")) {
        cluster
            .send(post(
                NAMESPACES,
                &json!({"metadata": {"name": space, "labels": {"model": value}}}),
            ))
            .unwrap();
        cluster.wait_for(&inside("serviceaccounts/default"), "exists", |_| true);
    }
    let has_node = world.contains_key(&format!("{NODES}/{node}"));
    let (list, name, mut object) = match choice {
        0..=5 if has_node => {
            if action >= 8 {
                update["spec"] = json!({"activeDeadlineSeconds": 1});
            }
            let spec = json!({"nodeName": node, "restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [{"name": "a", "image": value}]});
            (inside("pods"), format!("p{serial}"), json!({"spec": spec}))
        }
        0..=6 => {
            let status = json!({"addresses": [{"type": "InternalIP", "address": free(&|n| format!("192.0.2.{n}"))}]});
            (
                NODES.to_owned(),
                node,
                json!({"spec": {"podCIDR": free(&|n| format!("10.0.{n}.0/24"))}, "status": status}),
            )
        }
        7..=8 => {
            let port = json!({"port": 80, "nodePort": free(&|n| (30000 + n).to_string()).parse::<u32>().unwrap()});
            let spec = json!({"type": "NodePort", "clusterIP": free(&|n| format!("10.96.0.{}", n + 1)), "ports": [port]});
            (
                inside("services"),
                format!("s{serial}"),
                json!({"spec": spec}),
            )
        }
        9..=12 => {
            let mut map = json!({"data": {"a": value}, "immutable": choice == 9});
            let name = match world.get(&inside("configmaps/owner")) {
                _ if choice == 9 => "immutable",
                Some(owner) if serial > 0 => {
                    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid(owner)});
                    map["metadata"] = json!({"ownerReferences": [reference]});
                    "dependent"
                }
                _ => "owner",
            };
            (inside("configmaps"), name.to_owned(), map)
        }
        13..=14 => {
            update["metadata"]["finalizers"] = json!(null);
            let map = json!({"metadata": {"finalizers": ["example.com/hold"]}});
            (inside("configmaps"), format!("held-{serial}"), map)
        }
        15 => (
            WEBHOOKS.to_owned(),
            "absent".to_owned(),
            absent_webhook("absent", &["services", "configmaps"]),
        ),
        16 => (
            inside("resourcequotas"),
            "few".to_owned(),
            json!({"spec": {"hard": {"pods": "1"}}}),
        ),
        17 => {
            let limits = json!([{"type": "Container", "default": {"cpu": format!("1{value}m")}}]);
            (
                inside("limitranges"),
                "defaults".to_owned(),
                json!({"spec": {"limits": limits}}),
            )
        }
        _ => {
            update["metadata"]["labels"][POD_SECURITY] = json!("restricted");
            (NAMESPACES.to_owned(), space.clone(), json!({}))
        }
    };
    object["metadata"]["name"] = json!(name);
    object["metadata"]["labels"] = json!({"model": value});
    let path = format!("{list}/{name}");
    let deletes = match choice {
        13..=14 => true,
        // A namespace takes all with it, so it goes seldom.
        18.. => action < 2,
        _ => action < 4,
    };
    let request = match world.get(&path) {
        None => post(&list, &object),
        Some(live) if deletes && !is_deleting(live) => {
            // The pod garbage collector would take a minute.
            for (pod, _) in world
                .iter()
                .filter(|(_, it)| it["spec"]["nodeName"] == *name)
            {
                cluster.send(delete(pod)).ok();
            }
            delete(&path)
        }
        Some(_) => patch(&path, &update),
    };
    let method = request.method.clone();
    let outcome = cluster.send(request).map_or("refused", |_| "done");
    format!("{method} {path}: {outcome}")
}
