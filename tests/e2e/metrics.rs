//! Metric and ResourceUsage, `kubectl top`, and autoscaling.

use kwok_tests::{Cluster, corpus, eventually, free_port, http_get, repository};
use serde_json::{Value, json};

const NODE: &str = "node-000000";

fn run_pod(cluster: &Cluster, name: &str, annotations: Value) {
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}, "annotations": annotations},
        "spec": {"nodeName": NODE, "containers": [{"name": "a", "image": "a"}, {"name": "b", "image": "b"}]},
    }));
    cluster.wait_phase("default", name, "Running");
}

fn top(cluster: &Cluster, what: &str) -> String {
    cluster
        .kubectl(&format!("top {what} --no-headers"))
        .ok()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// The value of one series at a path of the simulator.
fn sample(port: u16, path: &str, series: &str) -> Option<f64> {
    let text = http_get(&format!("http://127.0.0.1:{port}{path}")).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn top_works_at_once_on_binary() {
    top_works_at_once("binary");
}

#[test]
fn top_works_at_once_on_docker() {
    top_works_at_once("docker");
}

fn top_works_at_once(runtime: &str) {
    let port = free_port();
    let cluster = Cluster::create(&format!(
        "--runtime {runtime} --enable metrics-server --controller-port {port}"
    ));
    assert_eq!(
        cluster.list("/apis/metrics.k8s.io/v1beta1/nodes"),
        [] as [Value; 0]
    );
    cluster.kwokctl("scale node --replicas 2 --wait 2m").ok();
    run_pod(
        &cluster,
        "busy",
        json!({"kwok.x-k8s.io/usage-cpu": "250m", "kwok.x-k8s.io/usage-memory": "1Gi"}),
    );
    run_pod(&cluster, "idle", json!({}));
    assert_eq!(top(&cluster, "pods"), "busy 500m 2048Mi idle 2m 2Mi");
    assert_eq!(
        top(&cluster, "pods --containers -l app=busy"),
        "busy a 250m 1024Mi busy b 250m 1024Mi"
    );
    assert_eq!(
        top(&cluster, "nodes"),
        "node-000000 502m 1% 2050Mi 0% node-000001 0m 0% 0Mi 0%"
    );
    assert!(
        cluster
            .kubectl("top pod absent")
            .fails()
            .contains("does not exist or is not running")
    );
    assert!(
        cluster
            .kubectl("top pods --as nobody")
            .fails()
            .contains("orbidden")
    );

    // Kubernetes 1.37 has this version, and clusters of 1.37 register it themselves.
    let mut service = cluster
        .get("/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io")
        .unwrap();
    service["metadata"] = json!({"name": "v1.metrics.k8s.io"});
    service["spec"]["version"] = "v1".into();
    cluster.apply(service);
    let busy = cluster.wait_for(
        "/apis/metrics.k8s.io/v1/namespaces/default/pods/busy",
        "served",
        |_| true,
    );
    assert_eq!(busy["apiVersion"], "metrics.k8s.io/v1");
    assert_eq!(busy["containers"][0]["usage"]["cpu"], "250m");

    let path = format!("/metrics/nodes/{NODE}/metrics/resource");
    eventually("CPU time to add up", || {
        sample(
            port,
            &path,
            r#"pod_cpu_usage_seconds_total{namespace="default",pod="busy"}"#,
        ) > Some(0.0)
    });
    let direct = http_get(&format!(
        "http://127.0.0.1:{port}/apis/metrics.k8s.io/v1beta1/pods"
    ));
    assert!(
        !direct.unwrap_or_default().contains("busy"),
        "the API answered a caller without a certificate"
    );

    cluster
        .kubectl("annotate pod idle kwok.x-k8s.io/usage-cpu=lots")
        .ok();
    let output = cluster.kubectl("top pod idle").run().success();
    assert!(
        output
            .stderr
            .contains("the cpu of pod default/idle counts as 0: `lots` is not a quantity"),
        "{}",
        output.stderr
    );
}

#[test]
fn rules_come_live_from_the_cluster() {
    let port = free_port();
    let cluster = Cluster::create(&format!(
        "--nodes 1 --controller-port {port} --enable-crds Metric,ResourceUsage,ClusterResourceUsage"
    ));
    let discovered = || {
        serde_json::from_str::<Value>(
            &http_get(&format!("http://127.0.0.1:{port}/discovery/prometheus")).unwrap(),
        )
        .unwrap()
    };
    assert_eq!(discovered(), json!([]));
    run_pod(
        &cluster,
        "web",
        json!({"kwok.x-k8s.io/usage-memory": "3Mi"}),
    );

    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "kwok.x-k8s.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let metric = |path: &str| {
        object(
            "Metric",
            "mine",
            json!({"path": path, "metrics": [{"name": "gpus", "kind": "gauge", "value": "node.Usage('gpu')"}]}),
        )
    };
    cluster.apply(metric("/metrics/old/{nodeName}"));
    cluster.apply(object(
        "ClusterResourceUsage",
        "all",
        json!({"usages": [{"usage": {"gpu": {"value": "2"}}}]}),
    ));
    let (old, new) = (
        format!("/metrics/old/{NODE}"),
        format!("/metrics/new/{NODE}"),
    );
    eventually("both containers to count", || {
        sample(port, &old, "gpus") == Some(4.0)
    });
    assert_eq!(sample(port, "/metrics/old/absent", "gpus"), None);

    cluster.apply(metric("/metrics/new/{nodeName}"));
    cluster.apply(object("ResourceUsage", "web", json!({"usages": [{"containers": ["a"], "usage": {"gpu": {"expression": "Quantity('1') * 0.5"}}}]})));
    eventually("the pod's own rule to win", || {
        sample(port, &new, "gpus") == Some(0.5)
    });
    assert_eq!(sample(port, &old, "gpus"), None);
    let labels = json!({"metrics_name": "mine", "node": NODE, "__scheme__": "http", "__metrics_path__": new});
    assert_eq!(
        discovered(),
        json!([{"targets": [format!("127.0.0.1:{port}")], "labels": labels}])
    );

    let Some(upstream) = corpus("kwok/metrics") else {
        return;
    };
    cluster
        .kubectl("delete resourceusages,clusterresourceusages --all")
        .ok();
    for directory in ["resource", "usage"] {
        cluster
            .kubectl("apply -k")
            .arg(upstream.join(directory))
            .ok();
    }
    let path = format!("/metrics/nodes/{NODE}/metrics/resource");
    eventually("upstream's rules to be served", || {
        sample(port, &path, "node_memory_working_set_bytes") == Some(f64::from(6 << 20))
    });
}

#[test]
fn an_autoscaler_scales_up_and_down() {
    let example = repository("examples/autoscaling");
    let cluster = Cluster::with_config(
        &std::fs::read_to_string(example.join("cluster.yaml")).unwrap(),
        "--nodes 2 --clock virtual",
    );
    cluster
        .kubectl("apply -f")
        .arg(example.join("web.yaml"))
        .ok();
    for (label, replicas) in [("load=400m", 4), ("load-", 1)] {
        cluster.kubectl("label nodes --all").arg(label).ok();
        cluster.kwokctl("time advance 2m").ok();
        let has_scaled = |web: &Value| {
            web["spec"]["replicas"] == replicas && web["status"]["readyReplicas"] == replicas
        };
        cluster.wait_for(
            "/apis/apps/v1/namespaces/default/deployments/web",
            &format!("{replicas} replicas"),
            has_scaled,
        );
    }
}
