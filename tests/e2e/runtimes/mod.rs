//! Runtimes, images and the sources of programs.

mod contract;
#[cfg(target_os = "linux")]
mod docker;
mod existing;
#[cfg(target_os = "linux")]
mod images;
#[cfg(target_os = "linux")]
mod kind;
mod prometheus;
#[cfg(target_os = "linux")]
mod restores;
#[cfg(target_os = "linux")]
mod sources;

use kwok_tests::{Cluster, Cmd};
use serde_json::{Value, json};

fn docker(line: &str) -> Cmd {
    Cmd::new("docker").words(line)
}

/// The containers and networks that carry the cluster's name.
fn remains(engine: &str, cluster: &Cluster) -> String {
    let filter = format!(
        "--filter=label=com.docker.compose.project=kwok-{}",
        cluster.name()
    );
    ["ps --all --quiet", "network ls --quiet"]
        .map(|line| Cmd::new(engine).words(line).arg(&filter).ok())
        .concat()
}

fn inspect(engine: &str, cluster: &Cluster, component: &str) -> Value {
    let output = Cmd::new(engine)
        .arg("inspect")
        .arg(format!("kwok-{}-{component}", cluster.name()))
        .ok();
    serde_json::from_str::<Value>(&output).unwrap()[0].take()
}

/// Makes a pod, and waits until it has been scheduled and runs.
fn run_pod(cluster: &Cluster, name: &str) {
    let containers = json!([{"name": "app", "image": "app"}]);
    cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers}}));
    cluster.wait_phase("default", name, "Running");
}

fn uids(cluster: &Cluster, path: &str) -> Vec<Value> {
    cluster
        .list(path)
        .iter()
        .map(|object| object["metadata"]["uid"].clone())
        .collect()
}

/// Runs a clean-up command when the test ends, however it ends.
#[cfg(target_os = "linux")]
struct Afterwards(Option<Cmd>);

#[cfg(target_os = "linux")]
impl Drop for Afterwards {
    fn drop(&mut self) {
        self.0.take().map(Cmd::run);
    }
}
