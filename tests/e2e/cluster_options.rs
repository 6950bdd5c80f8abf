//! The options of `create cluster` at work, and what is closed without them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kwok_tests::{Cluster, Sandbox, eventually, free_port};

use crate::traces::{host_port, pid_of};

/// The whole reply to a plain HTTP request, or whatever came before the connection broke.
fn http_get(port: impl std::fmt::Display, path: &str) -> String {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())
        .unwrap();
    let mut reply = Vec::new();
    let _ = stream.read_to_end(&mut reply);
    String::from_utf8_lossy(&reply).into_owned()
}

fn assert_private(path: &Path) {
    let metadata = path.symlink_metadata().unwrap();
    assert_eq!(
        metadata.permissions().mode() & 0o077,
        0,
        "others have access to {}",
        path.display()
    );
    for entry in std::fs::read_dir(path).into_iter().flatten() {
        assert_private(&entry.unwrap().path());
    }
}

#[test]
fn closed_by_default() {
    let cluster = Cluster::shared();
    let sockets = cluster
        .command("ss")
        .words("--listening --tcp --udp --numeric --processes --no-header")
        .ok();
    for component in cluster.kwokctl("get components").ok().lines() {
        let owner = format!("pid={},", pid_of(cluster, component));
        let own = sockets.lines().filter(|line| line.contains(&owner));
        let addresses: Vec<&str> = own
            .map(|line| line.split_whitespace().nth(4).unwrap())
            .collect();
        assert!(
            !addresses.is_empty()
                && addresses
                    .iter()
                    .all(|address| address.starts_with("127.0.0.1:")),
            "{component}: {addresses:?}"
        );
    }
    assert_eq!(
        cluster.dir().metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    for path in [
        cluster.dir().join("pki"),
        cluster.kubeconfig(),
        cluster.user_kubeconfig(),
    ] {
        assert_private(&path);
    }

    let pki = |file: &str| cluster.dir().join("pki").join(file);
    let api = format!(
        "https://127.0.0.1:{}",
        host_port(cluster, "kube-apiserver", "https")
    );
    let curl = || {
        cluster.command("curl").words(
            "--silent --http1.1 --noproxy * --insecure --output /dev/null --write-out %{http_code}",
        )
    };
    let as_holder_of = |pair: &str| {
        curl()
            .arg("--cert")
            .arg(pki(&format!("{pair}.crt")))
            .arg("--key")
            .arg(pki(&format!("{pair}.key")))
    };
    let status = |curl: kwok_tests::Cmd, url: String| curl.arg(url).run().stdout;
    assert_eq!(
        status(as_holder_of("admin"), format!("{api}/api/v1/secrets")),
        "200"
    );
    assert_eq!(status(curl(), format!("{api}/api/v1/secrets")), "403");
    for pair in ["etcd-client", "kubelet-client"] {
        assert_eq!(
            status(as_holder_of(pair), format!("{api}/api/v1/secrets")),
            "401",
            "{pair}"
        );
    }
    for port in ["http", "peer-http"] {
        let port = host_port(cluster, "etcd", port);
        let url = || format!("https://127.0.0.1:{port}/version");
        assert_eq!(status(as_holder_of("etcd-client"), url()), "200");
        assert_eq!(status(as_holder_of("admin"), url()), "000");
        assert_eq!(status(curl(), url()), "000");
        assert!(!http_get(port, "/version").contains("etcdserver"));
    }
}

#[test]
fn kubeconfigs_and_wrapped_programs() {
    let cluster = Cluster::shared();
    let whoami = |flags: &str| {
        let printed = cluster
            .kwokctl("get kubeconfig")
            .words(flags)
            .run()
            .success();
        assert_eq!(printed.stderr, "");
        let file = cluster.write("whoami.kubeconfig", printed.stdout);
        let kubectl = cluster.command("kubectl").arg("--kubeconfig").arg(file);
        kubectl
            .words(
                "auth whoami -o 'jsonpath={.status.userInfo.username} {.status.userInfo.groups}'",
            )
            .ok()
    };
    assert_eq!(
        whoami("--host localhost"),
        r#"kwok-admin ["system:masters","system:authenticated"]"#
    );
    assert_eq!(
        whoami("--user 'Ann O' --group a,b --group c"),
        r#"Ann O ["a","b","c","system:authenticated"]"#
    );
    assert_eq!(
        whoami("--user bo --group '' --insecure-skip-tls-verify -o json"),
        r#"bo ["system:authenticated"]"#
    );

    let differs = cluster
        .kwokctl("kubectl diff -f -")
        .stdin("{apiVersion: v1, kind: Nonsense, metadata: {name: x}}".replace('{', "\n{"));
    assert_eq!(differs.run().code, Some(2), "kubectl's own exit code");
    let key = "/registry/namespaces/default";
    assert_eq!(
        cluster
            .kwokctl("etcdctl get --keys-only")
            .arg(key)
            .ok()
            .trim(),
        key
    );

    let local = free_port();
    let mut forward = cluster
        .kwokctl(&format!("port-forward kwok-controller {local}:http"))
        .spawn();
    forward.wait_for_output("Forwarding from 127.0.0.1:");
    assert!(http_get(local, "/healthz").ends_with("ok"));
    cluster
        .kwokctl("logs kube-apiserver --follow")
        .spawn()
        .wait_for_output("Serving securely");
}

#[test]
fn options_take_effect() {
    let cluster = Cluster::unborn();
    let (api, insecure, etcd) = (free_port(), free_port(), free_port());
    cluster.write("audit.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{resources: [pods]}]}]\n");
    cluster.write(
        "scheduler.yaml",
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles: [{schedulerName: mine}]\n",
    );
    let config = "
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options:
  insecureKubeconfig: true
  kubeApiserverCertSANs: [api.example.com]
componentsPatches:
- name: kube-apiserver
  extraArgs: [{key: service-cluster-ip-range, value: 10.96.0.0/12}]
- name: greeter
  extraEnvs: [{name: GREETING, value: 'hello $there'}]
components:
- name: greeter
  binary: sh
  links: [kube-apiserver]
  args: [-c, 'echo \"$GREETING\"; sleep 3600']
  manifestContents:
  - |
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: greeting}
";
    let flags = format!(
        "create cluster --wait 5m --nodes 1 --config - --kubeconfig mine/config --kube-apiserver-port {api} \
         --kube-apiserver-insecure-port {insecure} --etcd-port {etcd} --etcd-prefix /other --enable-crds Logs \
         --kube-audit-policy audit.yaml --kube-scheduler-config scheduler.yaml --kube-admission=false \
         --kube-feature-gates APIResponseCompression=false --kube-runtime-config batch/v1=false \
         --node-lease-duration-seconds 30 --heartbeat-factor 2 --disable-qps-limits"
    );
    cluster.kwokctl(&flags).stdin(config).ok();

    assert!(!cluster.user_kubeconfig().exists());
    assert!(
        cluster
            .read("mine/config")
            .contains(&format!("server: http://127.0.0.1:{insecure}"))
    );
    assert!(http_get(insecure, "/api/v1/nodes").contains("node-000000"));
    assert!(http_get(etcd, "/version").contains("etcdserver"));
    assert!(
        cluster
            .kwokctl("etcdctl get --keys-only /other/namespaces/default")
            .ok()
            .contains("default")
    );
    let metrics = cluster
        .kubectl(&format!(
            "--server https://127.0.0.1:{api} --tls-server-name api.example.com get --raw /metrics"
        ))
        .ok();
    assert!(
        metrics
            .lines()
            .any(|line| line.contains(r#"name="APIResponseCompression""#) && line.ends_with(" 0"))
    );
    assert!(cluster.get("/apis/batch/v1").is_none());
    assert!(cluster.get("/apis/kwok.x-k8s.io/v1alpha1/logs").is_some());
    assert!(
        cluster
            .get("/api/v1/namespaces/default/configmaps/greeting")
            .is_some()
    );
    cluster.wait_for(
        "/api/v1/namespaces/default/services/kubernetes",
        "its address",
        |service| service["spec"]["clusterIP"] == "10.96.0.1",
    );
    cluster.wait_for(
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node-000000",
        "60 s",
        |lease| lease["spec"]["leaseDurationSeconds"] == 60,
    );
    eventually("the greeting", || {
        cluster.kwokctl("logs greeter").ok() == "hello $there\n"
    });

    // Admission would refuse this ServiceAccount, and the stock scheduler would pass the pod over.
    cluster.apply(
        "apiVersion: v1\nkind: Pod\nmetadata: {name: audited}\n\
         spec: {schedulerName: mine, serviceAccountName: absent, containers: [{name: c, image: i}]}",
    );
    cluster.wait_phase("default", "audited", "Running");
    eventually("the audit entry", || {
        cluster
            .kwokctl("logs audit")
            .ok()
            .contains(r#""name":"audited""#)
    });

    cluster.kwokctl("delete cluster").ok();
    assert!(
        !cluster.read("mine/config").contains(cluster.name()),
        "the file that got the context is remembered"
    );
}

/// Runs a shell script as root of new user and other namespaces.
pub(crate) fn unshared(sandbox: &Sandbox, namespaces: &str, script: &str) -> kwok_tests::Cmd {
    sandbox
        .command("unshare")
        .arg("--map-root-user")
        .words(namespaces)
        .args(["sh", "-euc", script])
}

#[test]
#[cfg(target_os = "linux")]
fn loopback_alone_is_enough_and_a_wider_address_is_warned_of() {
    let cluster = Cluster::unborn();
    // In a network of its own, every interface is loopback.
    let script = "
        ip link set lo up
        kwokctl create cluster --wait 5m --nodes 1 --kubeconfig '' --bind-address 0.0.0.0
        kwokctl kubectl run p --image i
        kwokctl kubectl wait pod/p --for condition=Ready --timeout 3m
        ss --listening --tcp --numeric --no-header
        kwokctl delete cluster";
    let output = unshared(&cluster, "--net", script).run().success();
    assert!(
        output
            .stderr
            .contains("warning: the cluster listens on 0.0.0.0"),
        "{output}"
    );
    let on_loopback = output
        .stdout
        .lines()
        .filter(|line| line.contains(" 127.0.0.1:"))
        .count();
    assert_eq!(
        (output.stdout.matches("LISTEN").count(), on_loopback),
        (6, 2),
        "only etcd stays private:\n{output}"
    );
    assert!(!cluster.user_kubeconfig().exists());
}
