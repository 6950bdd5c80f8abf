//! Command lines and files that were written for upstream kwokctl.

use kwok_tests::{Cluster, Components, Sandbox, free_port, kwok_path, prometheus};

const AGGREGATOR_ROUTING: &str = "--extra-args kube-apiserver=enable-aggregator-routing=true";

/// The flags with which upstream's end-to-end suite creates its cluster, on free ports.
#[test]
fn the_create_line_of_upstreams_suite() {
    let cluster = Cluster::unborn();
    let ports = [
        "controller",
        "prometheus",
        "etcd",
        "kube-scheduler",
        "kube-controller-manager",
        "dashboard",
        "jaeger",
    ];
    let created = cluster
        .kwokctl("create cluster --wait 5m --runtime=binary --enable=metrics-server --nodes 1")
        .args(ports.map(|name| format!("--{name}-port={}", free_port())))
        .words("--extra-args kube-apiserver=etcd-prefix=/elsewhere")
        .arg("--kwok-controller-binary")
        .arg(kwok_path())
        .env(
            "KWOK_JAEGER_BINARY",
            kwok_tests::repository("tests/e2e/operators/collector.py"),
        )
        .env("KWOK_PROMETHEUS_BINARY", prometheus().unwrap())
        .env("KWOK_KUBECTL_BINARY", Components::get().path("kubectl"))
        .env("PATH", "/nonexistent")
        .run()
        .success();
    let warning = "warning: the add-on dashboard is left out";
    assert!(created.stderr.contains(warning), "{created}");
    let kubectl = cluster.command(cluster.dir().join("bin/kubectl"));
    let top = kubectl
        .env("KUBECONFIG", cluster.kubeconfig())
        .words("top node");
    assert!(top.ok().contains("node-000000"));

    // kwokctl itself knows of the prefix.
    cluster.kwokctl("scale node --replicas 2 --direct").ok();
    cluster.wait_for("/api/v1/nodes/node-000001", "to exist", |_| true);
}

fn metrics_with_aggregator_routing(runtime: &str) {
    let cluster = Cluster::unborn();
    let create = cluster
        .kwokctl("create cluster --wait 5m --nodes 1 --enable metrics-server --runtime")
        .arg(runtime)
        .words("--disable kube-scheduler,kube-controller-manager")
        .words(AGGREGATOR_ROUTING);
    if Components::get().kube_version.as_str() < "v1.34" {
        assert!(create.fails().contains("--enable-aggregator-routing"));
    } else {
        create.ok();
        assert!(cluster.kubectl("top node").ok().contains("node-000000"));
    }
}

#[test]
fn aggregator_routing_on_binary() {
    metrics_with_aggregator_routing("binary");
}

#[test]
#[cfg(target_os = "linux")]
fn aggregator_routing_on_docker() {
    metrics_with_aggregator_routing("docker");
}

#[test]
fn a_pasted_dry_run_means_what_kwokctl_does() {
    let sandbox = Sandbox::new();
    let config = r#"
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options: {components: [etcd, kube-apiserver], kubeAuditPolicy: audit.yaml}
components:
- name: mine
  binary: sh
  args: [-c, 'printf "%s|%s" "$NOTE" "$0"', "a b; echo $(echo no) it's"]
  envs: [{name: NOTE, value: "x y`echo no`"}]
"#;
    sandbox.write(
        "audit.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None, users: [$HOME]}]\n",
    );
    let plan = sandbox
        .kwokctl("create cluster --dry-run --config -")
        .env("KWOK_WORKDIR", sandbox.path("it's my dir"))
        .stdin(config)
        .ok();
    let servers = "etcd() { :; }; kube-apiserver() { :; }";
    let script = format!("{servers}\nmkdir -p \"it's my dir/clusters/kwok/pids\"\n{plan}wait");
    sandbox.command("bash").args(["-ec", &script]).ok();
    let read = |file: &str| sandbox.read(format!("it's my dir/clusters/kwok/{file}"));
    assert_eq!(
        read("logs/mine.log"),
        "x y`echo no`|a b; echo $(echo no) it's"
    );
    assert!(read("audit.yaml").contains("$HOME"));
}
