//! `--prometheus-port`.

use kwok_tests::{Cluster, eventually, free_port, http_get, prometheus};
use serde_json::Value;

const CONFIG: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Metric
metadata: {name: weather}
spec:
  path: /metrics/nodes/{nodeName}/weather
  metrics:
  - {name: node_temperature, kind: gauge, dimension: node, help: Degrees., value: '21.5'}
";

#[test]
fn scrapes_everything_on_binary() {
    scrapes_everything("binary");
}

#[test]
fn scrapes_everything_on_docker() {
    scrapes_everything("docker");
}

fn scrapes_everything(runtime: &str) {
    let (cluster, port) = (Cluster::unborn(), free_port());
    cluster.write("config.yaml", CONFIG);
    let flags = format!(
        "--wait 5m --config config.yaml --nodes 2 --runtime {runtime} --prometheus-port {port}"
    );
    cluster
        .kwokctl("create cluster")
        .words(&flags)
        .arg("--prometheus-binary")
        .arg(prometheus().unwrap())
        .ok();
    let query = |expression: &str| {
        let answer = http_get(&format!(
            "http://127.0.0.1:{port}/api/v1/query?query={expression}"
        ))
        .unwrap_or_default();
        let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
        answer["data"]["result"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    };
    let components = cluster.kwokctl("get components").ok();
    assert_eq!(components.lines().count(), 6);
    eventually("every component to be scraped", || {
        let up = query("up%3D%3D1");
        let is_up = |job| up.iter().any(|series| series["metric"]["job"] == job);
        components
            .lines()
            .find(|&job| !is_up(job))
            .map_or(Ok(()), Err)
    });
    eventually("the simulated metric of both nodes", || {
        query("node_temperature%3D%3D21.5").len() == 2
    });
}
