//! What every runtime must do, as one scenario.

use std::path::PathBuf;

use kwok_tests::{Cluster, Cmd, eventually, skipped};
use rustix::process::{Resource, getrlimit};

use super::{inspect, remains, run_pod, uids};

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";
const COMPONENTS: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kwok-controller",
];

/// The volume's name has every character that means something in an engine's flags.
const CONFIG: &str = r#"
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
componentsPatches:
- name: kwok-controller
  extraEnvs: [{name: GREETING, value: "a b,c=$d"}]
  extraVolumes: [{hostPath: 'odd: "a,b"', mountPath: /extra, readOnly: true}]
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterExec
metadata: {name: all}
spec: {execs: [{local: {}}]}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterLogs
metadata: {name: all}
spec: {logs: [{logsFile: pod-logs/app.log}]}
"#;

#[test]
fn on_binary() {
    contract("binary", None, |_| Vec::new());
}

#[test]
fn on_docker_through_its_api() {
    contract("docker", Some("docker"), |_| Vec::new());
}

#[test]
fn on_docker_through_its_command_line() {
    contract("docker-cli", Some("docker"), |_| Vec::new());
}

#[test]
fn on_podman() {
    let is_installed = |program| {
        Cmd::new("sh")
            .args(["-c", "command -v \"$0\"", program])
            .run()
            .code
            == Some(0)
    };
    if !is_installed("podman") {
        return skipped("Podman is not installed");
    }
    contract("podman", Some("podman"), |cluster| {
        // By default Podman asks for higher limits than a build machine may grant, and crun refuses mixed cgroups.
        let files = getrlimit(Resource::Nofile)
            .maximum
            .unwrap_or(65536)
            .min(65536);
        let runtime = if is_installed("runc") { "runc" } else { "crun" };
        let limits = format!("['nofile={files}:{files}', 'nproc=4096:4096']");
        let config =
            format!("[containers]\ndefault_ulimits = {limits}\n[engine]\nruntime = '{runtime}'\n");
        vec![("CONTAINERS_CONF", cluster.write("containers.conf", config))]
    });
}

fn contract(
    runtime: &str,
    engine: Option<&str>,
    environment: impl Fn(&Cluster) -> Vec<(&'static str, PathBuf)>,
) {
    let cluster = Cluster::unborn();
    let environment = environment(&cluster);
    let kwokctl = |line: &str| {
        environment
            .iter()
            .fold(cluster.kwokctl(line), |command, (name, value)| {
                command.env(name, value)
            })
    };
    cluster.write("config.yaml", CONFIG);
    cluster.write("odd: \"a,b\"/note", "mounted\n");
    cluster.write("pod-logs/app.log", "a line of the pod's log\n");

    kwokctl("create cluster --wait 5m --config config.yaml --runtime")
        .arg(runtime)
        .ok();
    assert_eq!(
        kwokctl("get components").ok().lines().collect::<Vec<_>>(),
        COMPONENTS
    );
    kwokctl("scale node --replicas 5 --wait 3m").ok();
    run_pod(&cluster, "first");
    assert_eq!(kwokctl("kubectl get nodes -o name").ok().lines().count(), 5);
    assert!(
        kwokctl("etcdctl get /registry/pods --prefix --keys-only")
            .ok()
            .contains("/registry/pods/default/first")
    );
    assert!(
        kwokctl("logs kube-apiserver")
            .ok()
            .contains("Serving securely")
    );
    kwokctl("logs --follow kube-scheduler")
        .spawn()
        .wait_for_output("Serving securely");

    // The apiserver reaches the simulator, which has a shell and the log file.
    assert_eq!(
        cluster.kubectl("logs first").ok(),
        "a line of the pod's log\n"
    );
    let exec = cluster
        .kubectl("exec first -- sh -c 'echo hello | tr h j; exit 3'")
        .run();
    assert_eq!(
        (exec.code, exec.stdout.as_str()),
        (Some(3), "jello\n"),
        "{exec}"
    );
    for question in ["pod/first", "namespace/default --via node-000000"] {
        let line = format!("stage explain {question} --kubeconfig");
        let through_proxy = kwokctl(&line).arg(cluster.kubeconfig());
        assert!(through_proxy.ok().starts_with("Managed: "));
    }
    if let Some(engine) = engine {
        let simulator = format!("kwok-{}-kwok-controller", cluster.name());
        let inside = Cmd::new(engine).args([
            "exec",
            &simulator,
            "sh",
            "-c",
            "echo \"$GREETING\"; cat /extra/note; ! touch /extra/new",
        ]);
        assert_eq!(inside.ok(), "a b,c=$d\nmounted\n");
        for component in COMPONENTS {
            let settings = &inspect(engine, &cluster, component)["HostConfig"];
            assert_eq!(settings["RestartPolicy"]["Name"], "unless-stopped");
            for bindings in settings["PortBindings"].as_object().unwrap().values() {
                assert_eq!(bindings[0]["HostIp"], "127.0.0.1", "{component}");
            }
        }
    }

    let saved = (uids(&cluster, NODES), uids(&cluster, PODS));
    kwokctl("snapshot save --path saved.db").ok();
    kwokctl("stop cluster").ok();
    assert!(kwokctl("get clusters -o wide").ok().contains("Stopped"));
    kwokctl("start cluster --wait 5m").ok();
    assert_eq!((uids(&cluster, NODES), uids(&cluster, PODS)), saved);
    run_pod(&cluster, "after-start");

    kwokctl("scale node --replicas 2").ok();
    let etcd = || engine.map(|engine| inspect(engine, &cluster, "etcd")["Id"].take());
    let old_etcd = etcd();
    kwokctl("snapshot restore --path saved.db").ok();
    assert!(engine.is_none() || etcd() != old_etcd, "a new container");
    assert_eq!((uids(&cluster, NODES), uids(&cluster, PODS)), saved);
    run_pod(&cluster, "after-restore");

    let containers: Vec<_> = engine
        .iter()
        .flat_map(|engine| COMPONENTS.map(|name| inspect(engine, &cluster, name)))
        .collect();
    for container in &containers {
        assert!(
            container["Mounts"]
                .as_array()
                .unwrap()
                .iter()
                .all(|mount| mount["Type"] == "bind"),
            "a volume: {container}"
        );
    }
    kwokctl("delete cluster").ok();
    assert!(!cluster.dir().exists());
    assert!(
        !cluster
            .read(cluster.user_kubeconfig())
            .contains(cluster.name())
    );
    assert_eq!(
        engine
            .map(|engine| remains(engine, &cluster))
            .unwrap_or_default(),
        ""
    );
    let version = kwok_client::Request::raw(kwok_client::Method::GET, "/version");
    eventually("the apiserver to be gone", || {
        cluster.send(version.clone()).is_err()
    });
}

#[test]
fn a_snapshot_moves_between_runtimes() {
    let native = Cluster::create("--nodes 2");
    let contained = Cluster::create("--runtime docker");
    for (from, to, pod) in [
        (&native, &contained, "from-binary"),
        (&contained, &native, "from-docker"),
    ] {
        run_pod(from, pod);
        from.kwokctl("snapshot save --path moved.db").ok();
        to.kwokctl("snapshot restore --path")
            .arg(from.path("moved.db"))
            .ok();
        assert_eq!(uids(to, PODS), uids(from, PODS));
        // The nodes still name the other cluster's simulator, until this one has put that right.
        eventually("kubectl logs to work", || {
            let logs = to.kubectl("logs").arg(pod).run();
            if logs.code == Some(0) {
                Ok(())
            } else {
                Err(logs.stderr)
            }
        });
    }
}
