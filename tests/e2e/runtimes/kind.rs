//! The kind runtime: on a real node where one can start, and everywhere with the real kind and kubeadm.

use std::os::unix::fs::PermissionsExt;

use kwok_tests::{Cluster, Cmd, Components, debian, eventually, skipped};
use serde_json::Value;

use super::{Afterwards, docker, run_pod, uids};

const PODS: &str = "/api/v1/namespaces/default/pods";
const CONFIG: &str = r#"
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options:
  kubeAuditPolicy: audit.yaml
  kubeSchedulerConfig: scheduler.yaml
  kubeFeatureGates: APIServerTracing=true
  kubeRuntimeConfig: batch/v1=true
componentsPatches:
- name: kube-apiserver
  extraArgs: [{key: event-ttl, value: 7m}]
  extraEnvs: [{name: GREETING, value: "$(HOME)"}]
  extraVolumes: [{hostPath: pod-logs, mountPath: /extra, readOnly: true}]
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterLogs
metadata: {name: all}
spec: {logs: [{logsFile: pod-logs/app.log}]}
"#;

/// Everything that a kind cluster must do. `created` is a chance to look at the new one.
fn contract(cluster: &Cluster, prepare: impl Fn(Cmd) -> Cmd, created: impl FnOnce()) {
    let kwokctl = |line: &str| {
        prepare(
            cluster
                .kwokctl(line)
                .env("KWOK_KIND_BINARY", debian::kind()),
        )
    };
    let _deletion = Afterwards(Some(kwokctl("delete cluster --force")));
    cluster.write("config.yaml", CONFIG);
    cluster.write("pod-logs/app.log", "a line of the pod's log\n");
    cluster.write("audit.yaml", "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, resources: [{resources: [pods]}]}]}");
    cluster.write(
        "scheduler.yaml",
        "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}",
    );
    kwokctl("create cluster --runtime kind --wait 8m --nodes 2 --config config.yaml").ok();
    created();

    let project = format!("kwok-{}", cluster.name());
    let as_user = |line| {
        cluster
            .kubectl(line)
            .env("KUBECONFIG", cluster.user_kubeconfig())
            .ok()
    };
    assert_eq!(
        as_user("config get-contexts -o name"),
        format!("kind-{project}\n{project}\n")
    );
    assert_eq!(as_user("config current-context").trim(), project);
    let real = cluster
        .get(&format!("/api/v1/nodes/{project}-control-plane"))
        .unwrap();
    assert_eq!(real["spec"]["unschedulable"], true);
    assert_ne!(
        real["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"],
        10247
    );
    eventually("five Ready components", || {
        kwokctl("get components -o wide")
            .ok()
            .matches(" Ready")
            .count()
            == 5
    });

    run_pod(cluster, "first");
    assert_eq!(
        cluster.kubectl("logs first").ok(),
        "a line of the pod's log\n"
    );
    assert!(
        kwokctl("logs kube-apiserver")
            .ok()
            .contains("Serving securely")
    );
    assert!(kwokctl("logs audit").ok().contains("\"first\""));
    assert!(
        kwokctl("etcdctl get /registry/pods/default --prefix --keys-only")
            .ok()
            .contains("first")
    );
    let saved = uids(cluster, PODS);
    kwokctl("snapshot save --path etcd.db").ok();
    kwokctl("snapshot save --format k8s --filter configmap --path objects.yaml").ok();

    kwokctl("stop cluster").ok();
    assert!(kwokctl("get clusters -o wide").ok().contains("Stopped"));
    kwokctl("start cluster --wait 5m").ok();
    run_pod(cluster, "second");
    kwokctl("snapshot restore --wait 5m --path etcd.db").ok();
    assert_eq!(uids(cluster, PODS), saved);
    kwokctl("snapshot restore --wait 5m --format k8s --path objects.yaml").ok();
    run_pod(cluster, "third");

    kwokctl("delete cluster").ok();
    assert_eq!(as_user("config get-contexts -o name"), "");
    assert!(!cluster.dir().exists());
}

fn nodes(cluster: &Cluster) -> String {
    let filter = format!(
        "--filter=label=io.x-k8s.kind.cluster=kwok-{}",
        cluster.name()
    );
    docker("ps --all --quiet").arg(filter).ok()
}

#[test]
fn on_a_real_node() {
    let image = format!("docker.io/kindest/node:{}", Components::get().kube_version);
    if docker("image inspect").arg(&image).run().code != Some(0) {
        return skipped(&format!(
            "NOT RUN, no kind node can start here: it takes a Docker that runs privileged containers and has {image}"
        ));
    }
    let trial = docker("run --rm --privileged --network none --entrypoint true")
        .arg(&image)
        .run();
    if trial.code != Some(0) {
        return skipped(&format!(
            "NOT RUN, no kind node can start here: {}",
            trial.stderr.trim()
        ));
    }
    let cluster = Cluster::unborn();
    let tools = |command: Cmd| command.env("KWOK_ETCD_VERSION", &Components::get().etcd_version);
    contract(&cluster, tools, || assert!(!nodes(&cluster).is_empty()));
    assert_eq!(nodes(&cluster), "");
}

/// The real kind merges our patches, the real kubeadm makes its pods from them with our authority, and the
/// real servers run with those pods' arguments. Only the node is played, with processes, by `kind_node.py`.
#[test]
fn with_kind_and_kubeadm_on_a_played_node() {
    let (cluster, components) = (Cluster::unborn(), Components::get());
    let kubeadm = components
        .path("kube-apiserver")
        .canonicalize()
        .unwrap()
        .with_file_name("kubeadm");
    if !kubeadm.exists() {
        return skipped(
            "there is no kubeadm beside kube-apiserver, as there is in conda-forge's package",
        );
    }
    // It is run hundreds of times, so without a version manager's wrapper or site packages.
    let python = Cmd::new("python3")
        .args(["-c", "import sys; print(sys.executable)"])
        .ok();
    let script = format!("#!{} -S\n{}", python.trim(), include_str!("kind_node.py"));
    let engine = cluster.write("engine/docker", script);
    std::fs::set_permissions(engine, PermissionsExt::from_mode(0o755)).unwrap();
    let inherited = cluster
        .command("sh")
        .args(["-c", "printf %s \"$PATH\""])
        .ok();
    let played = |command: Cmd| {
        command
            .env(
                "PATH",
                format!("{}:{inherited}", cluster.path("engine").display()),
            )
            .env("KUBEADM", &kubeadm)
            .env("KUBE_VERSION", &components.kube_version)
            .env("KWOK_ETCD_VERSION", &components.etcd_version)
    };
    contract(&cluster, played, || {
        let kubeadm_said = cluster.read("engine/node/kubeadm.log");
        for adopted in [
            "existing ca cert",
            "existing etcd/ca",
            "existing front-proxy-ca",
            "existing \"sa\" key",
        ] {
            assert!(kubeadm_said.contains(adopted), "{adopted}: {kubeadm_said}");
        }
        let accepted = |name: &str| -> Value {
            let create = cluster.kubectl("create --dry-run=server --validate=strict -o json -f");
            serde_json::from_str(
                &create
                    .arg(cluster.dir().join(format!("manifests/{name}.yaml")))
                    .ok(),
            )
            .unwrap()
        };
        eventually("the account that a pod from the API needs", || {
            cluster.get("/api/v1/namespaces/kube-system/serviceaccounts/default")
        });
        for name in [
            "etcd",
            "kube-controller-manager",
            "kube-scheduler",
            "kwok-controller",
        ] {
            assert_eq!(accepted(name)["spec"]["hostNetwork"], true);
        }
        let apiserver = accepted("kube-apiserver")["spec"].to_string();
        for given in [
            "--event-ttl=7m",
            "--feature-gates=APIServerTracing=true",
            "--runtime-config=batch/v1=true",
            "$$(HOME)",
            "/var/components/apiserver/extra",
        ] {
            assert!(apiserver.contains(given), "{given}: {apiserver}");
        }
    });
    assert!(!cluster.path("engine/node").exists());
}

/// The image is no node's, so the creation fails on any machine, after kind has made its network.
#[test]
fn a_failed_creation_leaves_nothing_and_takes_nothing() {
    let cluster = Cluster::unborn();
    let (name, image) = (
        format!("kwok-{}", cluster.name()),
        format!("localhost/no-node:{}", cluster.name()),
    );
    docker("import -").arg(&image).stdin([0; 1024]).ok();
    let _image = Afterwards(Some(docker("image rm").arg(&image)));
    let _network = Afterwards(Some(docker("network rm").arg(&name)));
    let create = || {
        let create = cluster
            .kwokctl("create cluster --runtime kind --kind-node-image")
            .arg(&image);
        create
            .arg("--kind-binary")
            .arg(debian::kind())
            .env("KIND_EXPERIMENTAL_DOCKER_NETWORK", &name)
            .fails()
    };
    let has_network = || docker("network inspect").arg(&name).run().code == Some(0);

    let error = create();
    assert!(
        error.contains("kind create cluster failed") && error.contains("docker run"),
        "{error}"
    );
    assert!(nodes(&cluster).is_empty() && !has_network() && !cluster.dir().exists());
    assert!(!cluster.user_kubeconfig().exists());
    let log = cluster
        .workdir()
        .join("failed")
        .join(cluster.name())
        .join("kind.log");
    assert!(cluster.read(log).contains("Preparing nodes"));

    docker("network create").arg(&name).ok();
    create();
    assert!(has_network());

    let node = format!("{name}-control-plane");
    let label = format!("--label=io.x-k8s.kind.cluster={name}");
    docker("create --name")
        .args([&node, &label, &image, "absent"])
        .ok();
    let _node = Afterwards(Some(docker("rm").arg(&node)));
    assert!(create().contains("kind already has a cluster"));
    assert!(!nodes(&cluster).is_empty());
}

#[test]
fn each_engine_is_named_to_kind() {
    let cluster = Cluster::unborn();
    for (runtime, engine) in [
        ("kind-podman", "podman"),
        ("kind-nerdctl", "nerdctl"),
        ("kind-lima", "nerdctl.lima"),
        ("kind-finch", "finch"),
    ] {
        let plan = cluster
            .kwokctl("create cluster --dry-run --runtime")
            .arg(runtime)
            .ok();
        assert!(
            plan.contains(&format!(
                "KIND_EXPERIMENTAL_PROVIDER={engine} kind create cluster"
            )),
            "{plan}"
        );
    }
    let artifacts = cluster
        .kwokctl("get artifacts --runtime kind")
        .env("KWOK_KIND_VERSION", "0.30.0")
        .ok();
    assert!(
        artifacts.contains("docker.io/kindest/node:v1.")
            && artifacts.contains("/v0.30.0/kind-linux-"),
        "{artifacts}"
    );
    assert!(
        !artifacts.contains("kube-apiserver") && !artifacts.contains('#'),
        "{artifacts}"
    );
}
