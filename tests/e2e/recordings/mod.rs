//! `snapshot record`, `snapshot replay` and `kectl`.

mod kectl;
mod replaying;
mod round_trip;
mod virtual_clock;

use kwok_tests::{Background, Cluster, Cmd, eventually};
use serde_json::Value;

const CACTI: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cacti.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Cactus, plural: cacti}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";
const CACTUS: &str = "/apis/example.com/v1/namespaces/default/cacti/web";
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn recorder(command: Cmd) -> Background {
    let mut recorder = command.spawn();
    recorder.wait_for_output("Ctrl-C ends it");
    recorder
}

/// Waits until a recording under way has `text`.
#[track_caller]
fn wait_recorded(cluster: &Cluster, file: &str, text: &str) {
    eventually(&format!("{text:?} in {file}"), || {
        let content = cluster.command("gzip").args(["-dcf", file]).run().stdout;
        (content.split_once(text)).is_some_and(|(_, rest)| rest.contains("# recorded for "))
    });
}

fn wait_ready_replicas(cluster: &Cluster, count: u64) -> Value {
    cluster.wait_for(DEPLOYMENT, "its replicas", |it| {
        it["status"]["readyReplicas"] == count && it["status"]["replicas"] == count
    })
}

/// The name, UID and node of each object.
fn identities(cluster: &Cluster, path: &str) -> Vec<[Value; 3]> {
    let identity = |it: Value| {
        [
            &it["metadata"]["name"],
            &it["metadata"]["uid"],
            &it["spec"]["nodeName"],
        ]
        .map(Value::clone)
    };
    cluster.list(path).into_iter().map(identity).collect()
}
