//! The kubelet model under the real apiserver and controllers.

mod failures;
mod jobs;
mod nodes;
#[path = "../../../crates/kwok-engine/tests/kubelet/random_pod.rs"]
mod random_pod;
#[path = "../../../crates/kwok-engine/tests/kubelet/recording.rs"]
mod recording;
mod replay;
mod resize;
mod restart_rules;
mod stages;
mod strict;
mod workloads;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::StreamExt;
use kwok_client::{PatchType, Request, Resource, Update};
use kwok_tests::{Cluster, block_on, eventually, repository};
use serde_json::{Value, json};

/// These wait for clocks, not for the processor, so they share a cluster and run side by side.
#[test]
fn recordings_outages_and_drains() {
    let config = std::fs::read_to_string(repository("examples/node-outage/cluster.yaml")).unwrap();
    let cluster = Cluster::with_config(&config, "--nodes 3");
    let scenarios: [fn(&Cluster); 12] = [
        replay::recordings_end_as_on_a_real_kubelet,
        replay::random_pods_end_when_deleted,
        nodes::outage_example,
        nodes::pods_of_a_returning_node_turn_ready_again,
        nodes::drain_respects_a_disruption_budget,
        failures::a_node_shows_its_failure_until_the_annotation_goes,
        failures::pods_fail_and_recover_by_annotation,
        failures::a_held_pod_stays_as_it_is_but_can_be_deleted,
        resize::the_scheduler_counts_the_new_size,
        jobs::batch_queue_example,
        stages::a_step_steers_the_pods_that_it_selects,
        stages::a_waiting_stage_goes_first_and_its_status_is_left_alone,
    ];
    std::thread::scope(|scope| {
        for scenario in scenarios {
            let cluster = &cluster;
            scope.spawn(move || scenario(cluster));
        }
    });
    let metrics = cluster.kubectl("get --raw /metrics").ok();
    let is_status_write = |line: &&str| {
        line.starts_with("apiserver_request_total")
            && line.contains(r#"resource="pods""#)
            && line.contains(r#"verb="PUT""#)
    };
    let writes: Vec<_> = metrics.lines().filter(is_status_write).collect();
    assert!(
        writes.iter().any(|line| line.contains(r#"code="200""#)),
        "{writes:#?}"
    );
    let is_refused = |line: &&str| line.contains(r#"code="422""#) || line.contains(r#"code="400""#);
    assert!(
        !writes.iter().any(is_refused),
        "the apiserver refused a status: {writes:#?}"
    );
}

/// One version of a pod, as a watcher saw it.
#[derive(Clone, Debug)]
struct Seen {
    at: Instant,
    pod: Value,
    is_deleted: bool,
}

/// A namespace of its own, with every version of its pods on record.
struct Scene<'a> {
    cluster: &'a Cluster,
    namespace: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    watcher: tokio::task::AbortHandle,
}

impl<'a> Scene<'a> {
    fn new(cluster: &'a Cluster, name: &str) -> Self {
        let namespace = cluster.namespace(name);
        let seen = Arc::new(Mutex::new(Vec::new()));
        let mut changes = cluster
            .client()
            .updates::<Value>(Request::list(&Resource::pods(), &namespace));
        let record = seen.clone();
        let watcher = block_on(async {
            while !matches!(changes.next().await, Some(Update::ListEnded)) {}
            let watch = async move {
                while let Some(change) = changes.next().await {
                    let is_deleted = matches!(change, Update::Deleted(_));
                    if let Update::Applied(pod) | Update::Deleted(pod) = change {
                        record.lock().unwrap().push(Seen {
                            at: Instant::now(),
                            pod,
                            is_deleted,
                        });
                    }
                }
            };
            tokio::spawn(watch).abort_handle()
        });
        Scene {
            cluster,
            namespace,
            seen,
            watcher,
        }
    }

    fn kubectl(&self, line: &str) -> kwok_tests::Cmd {
        self.cluster
            .kubectl(&format!("-n {} {line}", self.namespace))
    }

    fn apply(&self, manifest: &str) {
        self.kubectl("apply --validate=false -f -")
            .stdin(manifest)
            .ok();
    }

    fn apply_example(&self, file: &str) {
        self.kubectl("apply -f")
            .arg(repository("examples").join(file))
            .ok();
    }

    /// What `stage explain` says of a pod.
    fn explain(&self, name: &str) -> String {
        let line = format!("stage explain pod/{name} -n {}", self.namespace);
        self.cluster.kwokctl(&line).ok()
    }

    fn create(&self, pod: &Value) {
        self.cluster
            .send(Request::create(&Resource::pods(), &self.namespace, pod))
            .unwrap();
    }

    fn delete(&self, name: &str, grace: Option<u64>) {
        let request = Request::delete(&Resource::pods(), &self.namespace, name);
        self.cluster
            .send(request.json(&json!({"gracePeriodSeconds": grace})))
            .unwrap();
    }

    fn patch(&self, name: &str, patch: &Value) -> Request {
        Request::patch(
            &Resource::pods(),
            &self.namespace,
            name,
            PatchType::Strategic,
            patch,
        )
    }

    fn all(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    fn history(&self, name: &str) -> Vec<Seen> {
        self.history_from(name, 0)
    }

    fn history_from(&self, name: &str, known: usize) -> Vec<Seen> {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .filter(|seen| seen.pod["metadata"]["name"] == name)
            .skip(known)
            .cloned()
            .collect()
    }

    /// The first version of a pod that satisfies `check`.
    #[track_caller]
    fn first(&self, name: &str, what: &str, check: impl Fn(&Seen) -> bool) -> Seen {
        eventually(&format!("pod {name}: {what}"), || {
            let history = self.history(name);
            let last = history.last().map(|seen| seen.pod.to_string());
            history.into_iter().find(&check).ok_or(last)
        })
    }

    fn pods(&self) -> Vec<Value> {
        self.cluster
            .list(&format!("/api/v1/namespaces/{}/pods", self.namespace))
    }

    /// Waits until exactly `count` pods are Ready and staying, and returns those.
    #[track_caller]
    fn ready_pods(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} ready pods in {}", self.namespace), || {
            let ready: Vec<_> = self
                .pods()
                .into_iter()
                .filter(|pod| is_ready(pod) && !is_terminating(pod))
                .collect();
            (ready.len() == count).then_some(ready)
        })
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn minor_version(cluster: &Cluster) -> u32 {
    let version = cluster.get("/version").unwrap();
    version["minor"]
        .as_str()
        .unwrap()
        .trim_end_matches('+')
        .parse()
        .unwrap()
}

fn is_ready(object: &Value) -> bool {
    recording::condition(&object["status"], "Ready")["status"] == "True"
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// Adds a Ready node on which the scheduler puts only pods that ask for its pool.
fn add_node(cluster: &Cluster, pool: &str, mut node: Value) {
    node["metadata"]["labels"]["pool"] = pool.into();
    node["spec"] = json!({"taints": [{"key": "pool", "value": pool, "effect": "NoSchedule"}]});
    node["status"]["conditions"] = Value::Null;
    cluster
        .send(Request::create(&Resource::nodes(), "", &node))
        .unwrap();
    cluster.wait_for(&format!("/api/v1/nodes/{}", name(&node)), "Ready", is_ready);
}

fn plain_node(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}
