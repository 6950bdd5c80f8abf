//! `kwok` beside a cluster, with no more rights than its ServiceAccount.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use kwok_tests::{Background, Sandbox, corpus, free_port};
use rustix::process::Signal;

use super::*;

/// Writes `account.yaml`, a kubeconfig with the token of the ServiceAccount `kwok-controller`.
pub(crate) fn use_service_account(cluster: &Cluster) {
    use_account(cluster, "kube-system", "kwok-controller");
}

pub(crate) fn use_account(cluster: &Cluster, namespace: &str, name: &str) {
    let token = cluster
        .kubectl(&format!("-n {namespace} create token {name}"))
        .ok();
    let mut config: Value =
        serde_json::from_str(&cluster.kwokctl("get kubeconfig -o json").ok()).unwrap();
    config["users"][0]["user"] = json!({"token": token.trim()});
    cluster.write("account.yaml", config.to_string());
}

/// Starts `kwok` and waits for its plain-HTTP probes.
pub(crate) fn start(cluster: &Cluster, flags: &str) -> Background {
    start_on(cluster, free_port(), flags)
}

pub(super) fn start_on(cluster: &Cluster, port: u16, flags: &str) -> Background {
    let address = format!("127.0.0.1:{port}");
    let kwok = cluster
        .kwok(&format!(
            "--kubeconfig account.yaml --server-address {address} {flags}"
        ))
        .spawn();
    for path in ["/healthz", "/readyz"] {
        eventually(path, || {
            let mut stream = std::net::TcpStream::connect(&address).ok()?;
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).ok()?;
            (reply.contains(" 200 ") && reply.ends_with("ok")).then_some(())
        });
    }
    kwok
}

pub(crate) fn stop(mut kwok: Background) -> String {
    kwok.signal(Signal::TERM);
    kwok.wait().success().stderr
}

pub(super) fn run_a_pod(cluster: &Cluster, node: &str) {
    let name = format!("on-{node}");
    wait_node_ready(cluster, node);
    create_pod(cluster, &pod(&name, node, "plain"));
    cluster.wait_phase("default", &name, "Running");
    delete_pod(cluster, &name, 30);
    cluster.wait_gone(&pod_path(&name));
}

fn holder(cluster: &Cluster, node: &str) -> String {
    let lease = cluster.get(&format!("{LEASES}/{node}")).unwrap_or_default();
    lease["spec"]["holderIdentity"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

#[track_caller]
fn wait_shares(cluster: &Cluster, shares: &[usize]) {
    eventually(&format!("shares of {shares:?}"), || {
        let held = super::sharing::holders(cluster);
        let is_shared = held.values().eq(shares) && !held.contains_key("");
        is_shared.then_some(()).ok_or(held)
    });
}

#[test]
fn kwok_runs_under_our_manifests_and_instances_share_nodes() {
    let cluster = Cluster::create("--disable kwok-controller,kube-scheduler");
    cluster.apply(cluster.kwokctl("get manifests").ok());
    cluster
        .kubectl("wait --for condition=Established crd --all")
        .ok();
    cluster.apply(cluster.kwokctl("get manifests --stages fast").ok());
    use_service_account(&cluster);
    let config = cluster
        .get("/api/v1/namespaces/kube-system/configmaps/kwok")
        .unwrap();
    cluster.write("kwok.yaml", config["data"]["kwok.yaml"].as_str().unwrap());

    // By lease: each has some nodes, and one takes over when the other stops.
    let (first, second) = (
        start(&cluster, "-c kwok.yaml"),
        start(&cluster, "-c kwok.yaml"),
    );
    let nodes: Vec<_> = (0..8).map(|index| format!("shared-{index}")).collect();
    nodes
        .iter()
        .for_each(|node| drop(create_node(&cluster, node, &json!({}))));
    nodes.iter().for_each(|node| run_a_pod(&cluster, node));
    wait_shares(&cluster, &[4, 4]);
    for stage in [
        "node-initialize",
        "node-heartbeat-with-lease",
        "pod-ready",
        "pod-complete",
        "pod-delete",
    ] {
        wait_stage(&cluster, stage, "Compiled");
    }
    let mut logs = stop(first);
    eventually("one instance to hold every node", || {
        let holders: BTreeSet<_> = nodes.iter().map(|node| holder(&cluster, node)).collect();
        holders.len() == 1 && !holders.contains("")
    });
    nodes.iter().for_each(|node| run_a_pod(&cluster, node));
    logs += &stop(second);
    assert!(!logs.contains("forbidden"), "{logs}");

    // By selector, with the empty values that charts write.
    let empty = "--manage-all-nodes=false --manage-single-node= --cidr= --node-ip= --node-port= --enable-crds= --master=";
    let team = |name: &str| {
        create_node(&cluster, name, &json!({"team": name}));
        let own = format!("--manage-nodes-with-label-selector team={name} --lease-identity {name}");
        start(
            &cluster,
            &format!("{empty} {own} --node-lease-duration-seconds 40"),
        )
    };
    create_node(&cluster, "nobodys", &json!({"team": "none"}));
    let _instances = [team("red"), team("blue")];
    for name in ["red", "blue"] {
        run_a_pod(&cluster, name);
        assert_eq!(holder(&cluster, name), name);
    }
    assert_eq!(holder(&cluster, "nobodys"), "");
    assert_ne!(
        condition(&cluster.get("/api/v1/nodes/nobodys").unwrap(), "Ready")["status"],
        "True"
    );
}

#[test]
fn kwok_runs_under_upstreams_install() {
    let Some(upstream) = corpus("kwok") else {
        return;
    };
    let cluster = Cluster::create("--disable kwok-controller,kube-scheduler");
    cluster.kubectl("delete crd --all").ok();
    cluster
        .kubectl("create -f")
        .arg(upstream.join("crd/bases"))
        .ok();
    cluster
        .kubectl("wait --for condition=Established crd --all")
        .ok();
    cluster.kubectl("apply -k").arg(upstream.join("rbac")).ok();
    cluster
        .kubectl("apply -k")
        .arg(upstream.join("stage/fast"))
        .ok();
    use_service_account(&cluster);
    std::fs::copy(upstream.join("kwok/kwok.yaml"), cluster.path("kwok.yaml")).unwrap();

    let kwok = start(&cluster, "--config=kwok.yaml --node-ip=127.0.0.1");
    create_node(&cluster, "plain", &json!({}));
    run_a_pod(&cluster, "plain");
    assert_eq!(
        wait_node_ready(&cluster, "plain")["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"],
        10247
    );
    wait_stage(&cluster, "pod-ready", "Compiled");

    cluster
        .kubectl("apply -k")
        .arg(upstream.join("stage/volume/fast"))
        .ok();
    super::rights::claims_bind_and_go(&cluster);
    assert!(
        !kwok.stderr().contains("verbs: [patch]"),
        "{}",
        kwok.stderr()
    );

    // Upstream's RBAC does not reach ConfigMaps.
    let spec = json!({"resourceRef": {"kind": "ConfigMap"}, "selector": {}, "next": {}});
    cluster.apply(json!({"apiVersion": "kwok.x-k8s.io/v1alpha1", "kind": "Stage", "metadata": {"name": "maps"}, "spec": spec}));
    let message = wait_stage(&cluster, "maps", "KindNotWatched");
    assert!(message.ends_with("resources: [configmaps], verbs: [list, watch]}"));
    cluster
        .kubectl("delete stage maps pod-ready pod-complete pod-delete")
        .ok();
    stop(kwok);

    // Upstream's CRD has no kubelet step, so the model comes by flag.
    let kwok = start(&cluster, "--config=kwok.yaml --stages kubelet");
    create_pod(&cluster, &pod("modelled", "plain", "plain"));
    let running = cluster.wait_phase("default", "modelled", "Running");
    assert!(running["status"]["containerStatuses"][0]["containerID"].is_string());

    // Upstream's stage gives a node its own address, and Services are out of sight.
    create_node(&cluster, "unaddressed", &json!({}));
    let node = wait_node_ready(&cluster, "unaddressed");
    assert!(kwok_api::addresses::internal_ip(&node).is_some(), "{node}");
    assert_ne!(running["status"]["podIP"], "10.0.0.1");

    // Sharing needs no right that upstream's role lacks.
    let second = start(&cluster, "--config=kwok.yaml --stages kubelet");
    wait_shares(&cluster, &[1, 1]);
    let log = stop(kwok);
    wait_shares(&cluster, &[2]);
    assert!(!stop(second).contains("leases"));
    assert_eq!(log.matches("resources: [services").count(), 1);
}

#[test]
fn kwok_refuses_mistakes_before_it_connects() {
    let sandbox = Sandbox::new();
    sandbox.write("stage.yaml", "apiVersion: kwok.x-k8s.io/v1alpha1\nkind: Stage\nmetadata: {name: s}\nspec: {resourceRef: {kind: Pod}}\n");
    sandbox.write(
        "zero.yaml",
        "kind: KwokConfiguration\noptions: {podPlayStageParallelism: 0}\n",
    );
    for (flags, expected) in [
        ("", "--manage-all-nodes"),
        (
            "--manage-all-nodes --manage-single-node a",
            "more than one way",
        ),
        (
            "--manage-nodes-with-label-selector 'a in'",
            "--manage-nodes-with-label-selector",
        ),
        ("--manage-all-nodes --cidr 10.0.0.0", "--cidr"),
        ("--manage-all-nodes --enable-crds stage", "the kinds are"),
        (
            "--manage-all-nodes --enable-crds Stage -c stage.yaml",
            "stage.yaml:2",
        ),
        (
            "--manage-all-nodes -c zero.yaml",
            "podPlayStageParallelism is 0",
        ),
        (
            "--manage-all-nodes --tracing-endpoint jaeger --kubeconfig absent",
            "No spans are sent, since --tracing-endpoint is not HOST:PORT",
        ),
        ("--manage-all-nodes -c absent.yaml", "absent.yaml"),
        ("--manage-all-nodes --no-such-flag", "--no-such-flag"),
    ] {
        let output = sandbox.kwok(flags).run();
        assert!(
            output.code == Some(1) && output.stderr.contains(expected),
            "{output}"
        );
    }
    assert!(sandbox.kwok("--version").ok().starts_with("kwok version v"));
}
