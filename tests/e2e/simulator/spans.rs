//! The simulator's spans, as OpenTelemetry's own gRPC service reads them.

use std::io::{Read, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use kwok_tests::{Background, free_port, python_with};

use super::standalone::{run_a_pod, start_on, stop};
use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn collect(cluster: &Cluster, port: u16) -> Background {
    let python = python_with(&["grpcio==1.85.1", "opentelemetry-proto==1.45.2"]).join("python");
    let command = cluster
        .command(python)
        .args(["-c", include_str!("collector.py")]);
    let mut collector = command.arg(port.to_string()).spawn();
    collector.wait_for_output("listening");
    collector
}

fn spans(collector: &Background) -> Vec<Value> {
    // The last line may be half written.
    let read = |line| serde_json::from_str(line).ok();
    let text = collector.stdout();
    text.lines().filter_map(read).collect()
}

#[track_caller]
fn wait_span(collector: &Background, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || spans(collector).into_iter().find(&fits))
}

fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    since.as_nanos() as u64
}

fn ask_for_metrics(port: u16, traceparent: &str) {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let request = format!("GET /metrics HTTP/1.0\r\ntraceparent: {traceparent}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("kwok_writes_total"), "{reply}");
}

#[test]
fn spans_reach_a_collector_and_the_apiservers_join_them() {
    let (cluster, port, began) = (Cluster::unborn(), free_port(), now());
    let collector = collect(&cluster, port);
    // It begins no trace of its own.
    let config = cluster.write(
        "tracing.yaml",
        format!("apiVersion: apiserver.config.k8s.io/v1beta1\nkind: TracingConfiguration\nendpoint: 127.0.0.1:{port}\n"),
    );
    cluster
        .kwokctl("create cluster --wait 5m --disable kube-scheduler")
        .words(&format!(
            "--extra-args kwok-controller=tracing-endpoint=127.0.0.1:{port} \
             --extra-args kwok-controller=tracing-sampling-rate-per-million=1000000 --extra-args"
        ))
        .arg(format!(
            "kube-apiserver=tracing-config-file={}",
            config.display()
        ))
        .ok();
    create_node(&cluster, "plain", &json!({}));
    run_a_pod(&cluster, "plain");

    let play = wait_span(&collector, "the start of the pod", |span| {
        span["name"] == "Pod kubelet" && span["attributes"]["kwok.outcome"] == "changed"
    });
    assert_eq!(play["service"], "kwok-controller");
    assert_eq!(play["attributes"]["kwok.object"], "default/on-plain");
    let is_child = |span: &Value, parent: &Value| {
        span["parent"] == parent["id"] && span["trace"] == parent["trace"]
    };
    let write = wait_span(&collector, "its write", |span| is_child(span, &play));
    assert_eq!(
        [&write["name"], &write["kind"], &write["status"]],
        ["HTTP PUT", "SPAN_KIND_CLIENT", "STATUS_CODE_UNSET"]
    );
    assert_eq!(
        write["attributes"]["url.path"],
        format!("{}/status", pod_path("on-plain"))
    );
    let times = [&play["start"], &write["start"], &write["end"], &play["end"]];
    let [a, b, c, d] = times.map(|time| time.as_u64().unwrap());
    assert!([began, a, b, c, d, now()].is_sorted() && b < c, "{play}");
    let served = wait_span(&collector, "the apiserver's", |it| is_child(it, &write));
    assert_eq!(served["service"], "apiserver");
    wait_span(&collector, "a stage's", |span| {
        span["name"] == "Node node-initialize"
    });

    let spec = json!({
        "resourceRef": {"kind": "ConfigMap"},
        "selector": {"matchLabels": {"case": "refused"}},
        "steps": [{"patch": {"template": "data: {'not a key': x}"}}],
    });
    cluster.apply(json!({"apiVersion": "kwok.x-k8s.io/v1alpha1", "kind": "Stage", "metadata": {"name": "bad"}, "spec": spec}));
    cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m", "labels": {"case": "refused"}}}));
    let refused = wait_span(&collector, "a refused write", |span| {
        span["attributes"]["http.response.status_code"] == 422 && span["name"] == "HTTP PATCH"
    });
    assert_eq!(refused["status"], "STATUS_CODE_ERROR");
    assert!(refused["message"].to_string().contains("not a key"));
    drop(collector);

    a_late_collector_gets_only_what_callers_sample(&cluster);
}

fn a_late_collector_gets_only_what_callers_sample(cluster: &Cluster) {
    let (port, own_port) = (free_port(), free_port());
    std::fs::copy(cluster.kubeconfig(), cluster.path("account.yaml")).unwrap();
    cluster.write(
        "kwok.yaml",
        format!("{{kind: KwokConfiguration, tracing: {{endpoint: '127.0.0.1:{port}'}}}}"),
    );
    let flags = "-c kwok.yaml --manage-nodes-with-label-selector none";
    let mut kwok = start_on(cluster, own_port, flags);
    let sampled = format!("00-{TRACE}-{CALLER}-01");
    for header in [&sampled, &format!("00-{TRACE}-{CALLER}-00"), "nonsense"] {
        ask_for_metrics(own_port, header);
    }
    kwok.wait_for_output("Cannot send spans");
    let collector = collect(cluster, port);
    // The first may have been given up by now.
    ask_for_metrics(own_port, &sampled);
    wait_span(&collector, "a span after the outage", |_| true);
    assert!(stop(kwok).contains("No trace is begun"));
    for span in spans(&collector) {
        assert_eq!(
            [
                &span["name"],
                &span["kind"],
                &span["trace"],
                &span["parent"]
            ],
            ["GET /metrics", "SPAN_KIND_SERVER", TRACE, CALLER]
        );
    }
}
