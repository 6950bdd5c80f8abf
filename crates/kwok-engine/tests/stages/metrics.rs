//! Metric and ResourceUsage.

use std::time::Duration;

use kwok_api::Document;
use kwok_api::metrics::UsageSpec;
use kwok_api::pod_rules::RuleObject;
use kwok_engine::metrics::{self, Metric, Scrape, Totals, Usage};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

use crate::{NOW, documents, node, pod};

fn metric(families: &str) -> Document {
    documents(&format!("{{kind: Metric, metadata: {{name: m}}, spec: {{path: '/metrics/{{nodeName}}/m', metrics: [{families}]}}}}")).remove(0)
}

struct Scraper {
    metric: Metric,
    usage: Usage,
    totals: Totals,
}

impl Scraper {
    /// Takes the first Metric and the first ClusterResourceUsage among these and the built-in ones.
    fn new(mut given: Vec<Document>) -> Self {
        given.extend(metrics::defaults().unwrap());
        let first = |kind| {
            given
                .iter()
                .find(|document| document.kind() == kind)
                .unwrap()
        };
        let (mut rules, _) = first("ClusterResourceUsage")
            .decode::<RuleObject<UsageSpec>>()
            .unwrap();
        let usage = Usage::compile(
            rules.spec.usages.remove(0),
            0,
            first("ClusterResourceUsage"),
        )
        .unwrap();
        let mut warnings = Vec::new();
        let metric = Metric::compile(first("Metric"), &mut warnings).unwrap();
        assert!(warnings.is_empty(), "{warnings:?}");
        Self {
            metric,
            usage,
            totals: Totals::default(),
        }
    }

    fn scrape(&mut self, pods: &[Value], seconds: u64) -> String {
        let scrape = Scrape {
            node: &node("{}"),
            pods,
            rule_for: &|_, _| Some(self.usage.clone()),
            now: NOW + Duration::from_secs(seconds),
        };
        self.metric
            .scrape(&scrape, &mut self.totals, &mut StdRng::seed_from_u64(0))
            .text
    }
}

fn busy(uid: &str, cpu: &str) -> Value {
    pod(&format!(
        "metadata: {{uid: '{uid}', namespace: ns, creationTimestamp: '2023-11-14T22:13:00Z', annotations: {{kwok.x-k8s.io/usage-cpu: '{cpu}'}}}}"
    ))
}

#[track_caller]
fn assert_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(
            text.lines().any(|found| found == *line),
            "no {line} in\n{text}"
        );
    }
}

fn assert_usage_adds_up(given: Vec<Document>) {
    let mut scraper = Scraper::new(given);
    assert_lines(
        &scraper.scrape(&[busy("1", "500m")], 0),
        &[
            "node_cpu_usage_seconds_total 0",
            "node_memory_working_set_bytes 1048576",
        ],
    );
    let container =
        r#"container_cpu_usage_seconds_total{container="app",namespace="ns",pod="web"} 5"#;
    assert_lines(
        &scraper.scrape(&[busy("1", "500m")], 10),
        &[container, "node_cpu_usage_seconds_total 5"],
    );
    // A new pod of the same name starts from zero, and the node goes on.
    let successor = r#"pod_cpu_usage_seconds_total{namespace="ns",pod="web"} 0"#;
    assert_lines(
        &scraper.scrape(&[busy("2", "2")], 20),
        &[successor, "node_cpu_usage_seconds_total 25"],
    );
    assert!(!scraper.scrape(&[], 30).contains("pod="));
}

#[test]
fn the_built_in_rules_add_up_usage() {
    assert_usage_adds_up(Vec::new());
}

#[test]
fn upstreams_and_users_rules_add_up_usage() {
    let Some(corpus) = crate::corpus::corpus() else {
        return;
    };
    let read = |path: &str| crate::corpus::read(&corpus.join(path));
    assert_usage_adds_up(
        [
            read("kwok/metrics/resource/metrics-resource.yaml"),
            read("kwok/metrics/usage/usage-from-annotation.yaml"),
        ]
        .concat(),
    );
    assert_usage_adds_up(read("users/robertobado__netsk8-navigator__metrics.yaml"));
}

#[test]
fn a_histogram_is_cumulative_and_ends_at_infinity() {
    let families = r#"{name: h, kind: histogram, help: "Two\nlines", labels: [{name: l, value: '"a\"b"'}],
        buckets: [{le: 4, value: '2.9'}, {le: 0.5, value: '1'}, {le: 2, value: '3', hidden: true}, {le: 10, value: 'true', hidden: true}]}"#;
    let expected = r#"# HELP h Two\nlines
# TYPE h histogram
h_bucket{l="a\"b",le="0.5"} 1
h_bucket{l="a\"b",le="4"} 6
h_bucket{l="a\"b",le="+Inf"} 7
h_sum{l="a\"b"} 24.5
h_count{l="a\"b"} 7
"#;
    assert_eq!(
        Scraper::new(vec![metric(families)]).scrape(&[], 0),
        expected
    );
}

#[test]
fn a_failure_costs_only_its_own_family_and_says_why() {
    let families = "{name: broken, kind: gauge, value: 'int(node.metadata.labels.x)'}, \
                    {name: cpu, kind: gauge, dimension: pod, value: 'Usage(pod, \"cpu\")'}, \
                    {name: started, kind: counter, value: 'node.StartedContainersTotal()'}";
    let mut scraper = Scraper::new(vec![metric(families)]);
    scraper.scrape(&[busy("0", "1")], 0);
    let text = scraper.scrape(&[busy("1", "lots"), busy("2", "3")], 1);
    assert_lines(
        &text,
        &[
            "cpu 3",
            "started 3",
            "# error: Metric m: broken is left out: `int(node.metadata.labels.x)`: no such key: \"x\"",
        ],
    );
    assert!(
        text.contains("the cpu of pod ns/web counts as 0") && !text.contains("TYPE broken"),
        "{text}"
    );
}

#[test]
fn a_path_gives_its_node() {
    let metric = Metric::compile(&metric(""), &mut Vec::new()).unwrap();
    assert_eq!(
        [
            "/metrics/n1/m",
            "/metrics/a/b/m",
            "/metrics//m",
            "/metrics/m"
        ]
        .map(|path| metric.node_in(path)),
        [Some("n1"), None, None, None]
    );
}

#[test]
fn a_metric_that_cannot_be_served_is_refused() {
    for (families, expected) in [
        (
            "{name: a-b, kind: gauge, value: '1'}",
            "is not a metric name",
        ),
        ("{name: a, kind: summary}", "unknown kind `summary`"),
        (
            "{name: a, kind: gauge, value: pod.SinceSecond()}",
            "unknown name `pod`; the variables here are: node",
        ),
        (
            "{name: a, kind: gauge, value: node.metadata.name}",
            "gives string, but a number or Quantity is needed",
        ),
        (
            "{name: a, kind: histogram, labels: [{name: le, value: '\"\"'}]}",
            "is taken",
        ),
        (
            "{name: a, kind: histogram, buckets: [{le: 1, value: '1'}, {le: 1, value: '1'}]}",
            "negative, infinite or repeated",
        ),
    ] {
        let error = Metric::compile(&metric(families), &mut Vec::new())
            .err()
            .unwrap();
        assert!(error.message().contains(expected), "{families}: {error}");
    }
}
