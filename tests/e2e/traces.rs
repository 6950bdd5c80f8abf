//! What a cluster has put on this machine, seen from outside kwokctl.

use kwok_tests::{Cluster, Sandbox, eventually};
use rustix::process::{Pid, Signal};

/// The living processes that have `word` in an argument.
pub(crate) fn processes_mentioning(sandbox: &Sandbox, word: &str) -> Vec<String> {
    let table = sandbox.command("ps").words("-A -ww -o pid= -o args=").ok();
    table
        .lines()
        .filter(|line| line.contains(word))
        .map(str::to_owned)
        .collect()
}

/// The cluster's components and its reaper.
pub(crate) fn processes_of(cluster: &Cluster) -> Vec<String> {
    let mut found = processes_mentioning(cluster, &format!("{}/", cluster.dir().display()));
    let reapers = processes_mentioning(cluster, "reap-cluster --name ");
    found.extend(
        reapers
            .into_iter()
            .filter(|line| line.ends_with(&format!(" {}", cluster.name()))),
    );
    found
}

#[track_caller]
pub(crate) fn assert_nothing_left(cluster: &Cluster) {
    assert_eq!(processes_of(cluster), [""; 0], "processes are left");
    let entries = std::fs::read_dir(cluster.workdir().join("clusters"))
        .into_iter()
        .flatten();
    let names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    assert!(names.is_empty(), "files are left: {names:?}");
    let kubeconfig = std::fs::read_to_string(cluster.user_kubeconfig()).unwrap_or_default();
    assert!(
        !kubeconfig.contains(cluster.name()),
        "the context is left:\n{kubeconfig}"
    );
}

pub(crate) fn pid_of(cluster: &Cluster, component: &str) -> i32 {
    cluster
        .read(cluster.dir().join(format!("pids/{component}.pid")))
        .trim()
        .parse()
        .unwrap()
}

/// Sends SIGKILL to a component, and waits until it is gone.
pub(crate) fn kill(cluster: &Cluster, component: &str) {
    let pid = pid_of(cluster, component);
    let process = kwok_cluster::Identity::of(pid).unwrap();
    rustix::process::kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    eventually("the component's end", || !process.is_running());
}

/// The host port of a component's port of this name.
pub(crate) fn host_port(cluster: &Cluster, component: &str, port: &str) -> u64 {
    let components: Vec<serde_json::Value> =
        serde_json::from_str(&cluster.kwokctl("get components -o json").ok()).unwrap();
    let ports = &components
        .iter()
        .find(|known| known["name"] == component)
        .unwrap()["ports"];
    ports
        .as_array()
        .unwrap()
        .iter()
        .find(|known| known["name"] == port)
        .unwrap()["hostPort"]
        .as_u64()
        .unwrap()
}
