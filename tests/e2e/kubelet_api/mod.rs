//! Logs, exec, attach and port-forward, with the real kubectl through the real apiserver.

mod exec;
mod logs;
mod port_forward;

use kwok_tests::{Cluster, Cmd, eventually, free_port};

/// Exec comes live from the cluster, and every other kind from the file.
const FLAGS: &str = "--enable-crds Exec";

/// kubectl's two ways to the apiserver.
const TRANSPORTS: [&str; 2] = ["true", "false"];

const OBJECTS: &str = "
apiVersion: v1
kind: Node
metadata: {name: own-addresses}
status:
  addresses:
    - {type: InternalIP, address: 127.0.0.1}
    - {type: Hostname, address: elsewhere.invalid}
  daemonEndpoints: {kubeletEndpoint: {Port: NODE_PORT}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  nodeName: own-addresses
  containers: [{name: app, image: web}, {name: plain, image: web}]
";

/// `target` is where port 80 leads, from the simulator's point of view.
fn create(flags: &str, target: u16) -> Cluster {
    let cluster = Cluster::unborn();
    cluster.write("logs/app.log", logs::CURRENT);
    cluster.write("logs/before.log", logs::PREVIOUS);
    let rules = [
        (
            "ClusterLogs",
            "logs: [{containers: [app], logsFile: logs/app.log, previousLogsFile: logs/before.log}]",
        ),
        (
            "ClusterAttach",
            "attaches: [{containers: [app], logsFile: logs/app.log}]",
        ),
        (
            "ClusterExec",
            "execs: [{containers: [app], local: {envs: [{name: FROM, value: file}]}}]",
        ),
        (
            "ClusterPortForward",
            &format!(
                "forwards: [{{ports: [7], command: [cat]}}, {{ports: [80], target: {{address: 127.0.0.1, port: {target}}}}}]"
            ),
        ),
    ];
    let documents = rules.map(|(kind, spec)| {
        format!("{{apiVersion: kwok.x-k8s.io/v1alpha1, kind: {kind}, metadata: {{name: all}}, spec: {{{spec}}}}}")
    });
    cluster.write("rules.yaml", documents.join("\n---\n"));
    cluster
        .kwokctl("create cluster --wait 5m --config rules.yaml")
        .words(FLAGS)
        .words(flags)
        .ok();
    cluster
}

/// Adds a pod on a node that claims to be somewhere else: at a socket that only notes callers.
fn populate(cluster: &Cluster) -> std::net::TcpListener {
    let decoy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    decoy.set_nonblocking(true).unwrap();
    cluster.apply(OBJECTS.replace("NODE_PORT", &decoy.local_addr().unwrap().port().to_string()));
    cluster.wait_phase("default", "web", "Running");
    cluster.wait_for(
        "/api/v1/nodes/own-addresses",
        "the simulator's address",
        |node| {
            !node["status"]["addresses"]
                .to_string()
                .contains("elsewhere")
        },
    );
    decoy
}

/// Gives `cluster` the objects of `donor`, whose nodes lead to the donor's simulator.
fn restore(cluster: &Cluster, donor: &Cluster) {
    let node = "/api/v1/nodes/own-addresses";
    let endpoint = |node: &serde_json::Value| {
        (
            node["status"]["addresses"].clone(),
            node["status"]["daemonEndpoints"].clone(),
        )
    };
    let donors = endpoint(&donor.get(node).unwrap());
    donor.kwokctl("snapshot save --path saved.db").ok();
    cluster
        .kwokctl("snapshot restore --path")
        .arg(donor.path("saved.db"))
        .ok();
    cluster.wait_for(node, "this cluster's simulator", |node| {
        endpoint(node) != donors
    });
}

fn over(websockets: &str, kubectl: Cmd) -> Cmd {
    kubectl
        .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
        .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets)
}

fn exercise(cluster: &Cluster) {
    logs::from_files(cluster);
    logs::of_a_simulated_life(cluster);
    for websockets in TRANSPORTS {
        logs::follow_and_attach(cluster, websockets);
        exec::streams_and_exit_codes(cluster, websockets);
        exec::terminal(cluster, websockets);
        port_forward::to_a_command(cluster, websockets);
    }
    exec::over_websocket_all_the_way(cluster);
    exec::live_rules(cluster);
}

#[test]
fn on_native_binaries() {
    let (target, port) = (free_port(), free_port());
    let cluster = create(&format!("--controller-port {port}"), target);
    let decoy = populate(&cluster);
    exercise(&cluster);
    port_forward::past_a_failed_connection(&cluster, target);
    only_the_apiserver_may_call(&cluster, port);

    let other = create("", target);
    restore(&other, &cluster);
    drop(cluster);
    eventually("logs after the restore", || {
        other.kubectl("logs web -c app").run().code == Some(0)
    });
    assert!(
        decoy.accept().is_err(),
        "the node's own address was dialled"
    );
}

#[test]
fn on_docker_after_a_restore_from_native_binaries() {
    let donor = create("", free_port());
    let _decoy = populate(&donor);
    // Inside its container, the only server is the simulator itself.
    let cluster = create("--runtime docker", 10247);
    restore(&cluster, &donor);
    drop(donor);
    exercise(&cluster);
    port_forward::to_the_simulators_health_check(&cluster);
}

fn only_the_apiserver_may_call(cluster: &Cluster, port: u16) {
    let logs = |identity: Option<&str>| {
        let mut client = reqwest::Client::builder()
            .no_proxy()
            .danger_accept_invalid_certs(true);
        if let Some(name) = identity {
            let pem = ["crt", "key"]
                .map(|part| cluster.read(cluster.dir().join(format!("pki/{name}.{part}"))));
            client = client.identity(reqwest::Identity::from_pem(pem.concat().as_bytes()).unwrap());
        }
        let request = client.build().unwrap().get(format!(
            "https://127.0.0.1:{port}/containerLogs/default/web/app"
        ));
        kwok_tests::block_on(async { request.send().await })
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!(
        [
            logs(None),
            logs(Some("admin")),
            logs(Some("kubelet-client"))
        ],
        [401, 401, 200]
    );
}
