//! A kubelet's metrics through the apiserver's node proxy.

use kwok_api::object::{items, text};
use kwok_client::{Method, Request};
use kwok_tests::{Cluster, Reply, WebServer, block_on, eventually, free_port, http_get};
use serde_json::{Value, json};

use crate::traces::kill;

const CADVISOR: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Metric
metadata: {name: cadvisor}
spec:
  path: /metrics/nodes/{nodeName}/metrics/cadvisor
  metrics:
  - {name: machine_up, kind: gauge, value: '1', labels: [{name: node, value: node.metadata.name}]}
";

fn proxied(cluster: &Cluster, node: &str, path: &str) -> Result<String, kwok_client::Error> {
    let request = Request::raw(Method::GET, format!("/api/v1/nodes/{node}/proxy{path}"));
    let reply = block_on(cluster.client().send_raw(request))?;
    Ok(String::from_utf8_lossy(&reply).into_owned())
}

fn summary(cluster: &Cluster, node: &str, query: &str) -> Value {
    let path = format!("/stats/summary{query}");
    serde_json::from_str(&eventually(&path, || proxied(cluster, node, &path))).unwrap()
}

fn answers(runtime: &str) -> Cluster {
    let port = free_port();
    let flags = format!("--runtime {runtime} --controller-port {port}");
    let cluster = Cluster::with_config(CADVISOR, &flags);
    for name in ["busy", "idle"] {
        cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
        let path = format!("/api/v1/nodes/{name}");
        cluster.wait_for(&path, "Ready", kwok_api::object::is_ready);
    }
    for (name, start_after, phase) in [("late", "1h", "Pending"), ("web", "0s", "Running")] {
        let annotations = json!({"kwok.x-k8s.io/usage-cpu": "250m", "kwok.x-k8s.io/usage-memory": "1Mi", "kwok.sim/start-after": start_after});
        let limited =
            json!({"name": "a", "image": "a", "resources": {"limits": {"memory": "3Mi"}}});
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"nodeName": "busy", "containers": [limited, {"name": "b", "image": "b"}]},
        }));
        cluster.wait_phase("default", name, phase);
    }

    let resource = eventually("the pod's series", || {
        let text = proxied(&cluster, "busy", "/metrics/resource").unwrap();
        text.contains("pod=\"web\"").then_some(text)
    });
    let value = |series: &str| {
        let mut values = resource.lines().filter_map(|it| it.strip_prefix(series));
        values.next().map(|it| it.trim().parse::<f64>().unwrap())
    };
    assert_eq!(value("node_memory_working_set_bytes "), Some(2097152.0));
    assert!(!resource.contains("late"), "{resource}");
    let idle = cluster.kubectl("get --raw /api/v1/nodes/idle/proxy/metrics/resource");
    assert!(idle.ok().contains("\nnode_memory_working_set_bytes 0\n"));

    let stats = summary(&cluster, "busy", "");
    let (node, pods) = (&stats["node"], items(&stats["pods"]));
    assert_eq!(node["nodeName"], "busy");
    assert_eq!(node["cpu"]["usageNanoCores"], 500_000_000);
    assert!(node["cpu"]["usageCoreNanoSeconds"].as_u64() > Some(0));
    assert_eq!(node["fs"]["usedBytes"], 0);
    let [pod] = pods else { panic!("{stats}") };
    assert_eq!(pod["podRef"]["name"], "web");
    assert_eq!(pod["memory"]["workingSetBytes"], 2 << 20);
    let container = &pod["containers"][0];
    assert_eq!(container["name"], "a");
    assert_eq!(container["memory"]["availableBytes"], 2 << 20);
    assert!(text(&container["startTime"]).ends_with('Z'));
    let stats = summary(&cluster, "idle", "?only_cpu_and_memory=true");
    assert!(stats["pods"] == json!([]) && stats["node"]["fs"].is_null());

    let idle = cluster.get("/api/v1/nodes/idle").unwrap();
    let kubelet = &idle["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"];
    for target in [format!("idle:{kubelet}"), format!("https:idle:{kubelet}")] {
        let own = proxied(&cluster, &target, "/metrics/cadvisor").unwrap();
        assert!(own.ends_with("machine_up{node=\"idle\"} 1\n"), "{own}");
    }
    let unknown = proxied(&cluster, "idle", "/metrics/probes").unwrap_err();
    assert!(unknown.is_not_found());
    let as_nobody = cluster.kubectl("get --raw /api/v1/nodes/idle/proxy/stats/summary --as nobody");
    assert!(as_nobody.fails().contains("orbidden"));
    let direct = http_get(&format!("http://127.0.0.1:{port}/stats/summary"));
    assert!(!direct.unwrap_or_default().contains("web"));
    cluster
}

#[test]
fn answers_on_docker() {
    answers("docker");
}

#[test]
fn answers_on_binary_also_after_restarts_and_behind_an_http_proxy() {
    let cluster = answers("binary");
    kill(&cluster, "kube-apiserver-egress");
    cluster.kwokctl("start cluster").ok();
    assert_eq!(summary(&cluster, "busy", "")["node"]["nodeName"], "busy");

    cluster.kwokctl("stop cluster").ok();
    let pids = std::fs::read_dir(cluster.dir().join("pids")).unwrap();
    assert_eq!(pids.count(), 0);
    let proxy = WebServer::start(|_, _| Reply::status(502));
    let start = cluster.kwokctl("start cluster");
    start
        .env("HTTPS_PROXY", format!("http://{}", proxy.address))
        .env("NO_PROXY", "example.com")
        .ok();
    assert_eq!(summary(&cluster, "busy", "")["node"]["nodeName"], "busy");
    assert!(cluster.kubectl("logs web -c a").ok().contains("simulated"));
    let asked = proxy.targets();
    let is_address = |target: &String| target.parse::<std::net::SocketAddr>().is_ok();
    assert!(!asked.iter().any(is_address), "{asked:?}");
}
