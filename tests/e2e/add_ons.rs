//! An add-on that is only a file, and components of the user's own that say the same things.

use kwok_tests::{Cluster, kwok_path};

use crate::traces::pid_of;

/// A second `kwok` that serves the metrics API. The apiserver checks its certificate.
const ADD_ON: &str = r#"
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: my-metrics
  role: webhook
  program: {name: kwok, version: 0.1.0, image: "localhost/never-pulled:{n}"}
  links: [kube-apiserver]
  args:
  - --kubeconfig=$(kwok.kubeconfig)
  - --config=$(kwok.file my-metrics.yaml)
  - --server-address=$(kwok.listen https)
  - --tls-cert-file=$(kwok.certificate serving)/tls.crt
  - --tls-private-key-file=$(kwok.certificate serving)/tls.key
  - --requestheader-client-ca-file=$(kwok.pki front-proxy-ca.crt)
  - --enable-metrics-api
  files:
    my-metrics.yaml:
      apiVersion: config.kwok.x-k8s.io/v1alpha1
      kind: KwokConfiguration
      options: {manageAllNodes: true}
  ports: [{name: https, port: 8443}]
  freePorts: true
  certificates: [{name: serving, hosts: [my-metrics.mine.svc]}]
  health: {scheme: https, port: https, path: /readyz}
  readiness: {apis: [metrics.k8s.io/v1beta1]}
  manifests:
    beforeStart:
    - {apiVersion: v1, kind: Namespace, metadata: {name: mine}}
    afterStart:
    - apiVersion: v1
      kind: Service
      metadata: {name: my-metrics, namespace: mine}
      spec: {type: ExternalName, externalName: $(kwok.host https)}
    - apiVersion: apiregistration.k8s.io/v1
      kind: APIService
      metadata: {name: v1beta1.metrics.k8s.io}
      spec:
        group: metrics.k8s.io
        version: v1beta1
        groupPriorityMinimum: 100
        versionPriority: 100
        caBundle: $(kwok.caBundle)
        service: {name: my-metrics, namespace: mine, port: $(kwok.port https)}
"#;

/// It ends at once if its object is missing.
const OWN: &str = r#"
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
components:
- name: reader
  binary: sh
  args: [-c, 'kubectl get configmap needed && exec sleep 3600']
  envs: [{name: KUBECONFIG, value: $(kwok.kubeconfig)}]
  manifests:
    beforeStart: [{apiVersion: v1, kind: ConfigMap, metadata: {name: needed}}]
"#;

fn with_the_add_on(runtime: &str) -> Cluster {
    let cluster = Cluster::unborn();
    cluster.write(cluster.workdir().join("add-ons/my-metrics.yaml"), ADD_ON);
    let created = cluster
        .kwokctl("create cluster --wait 5m --components etcd,kube-apiserver --enable my-metrics")
        .args(["--config", "-", "--runtime", runtime])
        .env("KWOK_MY_METRICS_BINARY", kwok_path())
        .stdin(OWN)
        .run()
        .success();
    assert!(!created.stderr.contains("unknown field"), "{created}");
    cluster.kubectl("get nodes.metrics.k8s.io").ok();
    kwok_tests::eventually("the reader's log", || {
        cluster.kwokctl("logs reader").ok().contains("needed")
    });
    cluster
}

#[test]
fn an_add_on_is_a_file_and_its_role_decides_what_a_restore_stops() {
    let cluster = with_the_add_on("binary");
    let pids = || ["my-metrics", "reader"].map(|name| pid_of(&cluster, name));
    let before = pids();
    let object = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: more, namespace: default}\n";
    cluster.write("objects.yaml", object);
    cluster
        .kwokctl("snapshot restore --format k8s --path objects.yaml")
        .ok();
    assert_eq!(pids()[0], before[0], "a webhook runs on");
    assert_ne!(pids()[1], before[1], "a controller is paused");

    // Manifests are applied again to data that lacks them.
    cluster
        .kubectl("delete configmap/needed apiservice/v1beta1.metrics.k8s.io")
        .ok();
    cluster.kwokctl("snapshot save --path bare.db").ok();
    cluster
        .kwokctl("snapshot restore --wait 5m --path bare.db")
        .ok();
    cluster.kubectl("get nodes.metrics.k8s.io,configmaps").ok();
    cluster.kubectl("get configmap needed").ok();
}

#[test]
#[cfg(target_os = "linux")]
fn the_same_file_runs_in_a_container_and_so_does_an_image_on_a_detected_runtime() {
    let first = with_the_add_on("docker");
    let image = kwok_tests::Cmd::new("docker")
        .words("inspect --format {{.Config.Image}}")
        .arg(format!("kwok-{}-my-metrics", first.name()))
        .ok();
    drop(first);

    let cluster = Cluster::unborn();
    let config = format!(
        "apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options: {{runtimes: [docker-cli], components: [etcd, kube-apiserver]}}
components:
- name: mine
  image: {image}
  links: [kube-apiserver]
  args: [--kubeconfig=$(kwok.kubeconfig), --manage-all-nodes]
"
    );
    let create = cluster.kwokctl("create cluster --wait 5m --config -");
    create.env_remove("KWOK_RUNTIME").stdin(config).ok();
    cluster.apply("apiVersion: v1\nkind: Node\nmetadata: {name: played}");
    cluster.wait_for("/api/v1/nodes/played", "Ready", |node| {
        node["status"]["conditions"]
            .to_string()
            .contains("KubeletReady")
    });
}
