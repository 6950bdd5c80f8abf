//! The offset survives whatever happens to a cluster, and never goes down.

use kwok_tests::{Cluster, eventually};
use rustix::process::{Pid, Signal};

use super::{clock, member, offset, seconds};

/// The apiserver stamps a new object with the clock's time.
#[track_caller]
fn assert_on_clock(cluster: &Cluster, at_least: f64) {
    assert!(offset(cluster) >= at_least);
    let now = seconds(&clock(cluster)["now"]);
    let namespace = cluster.namespace("stamped");
    let namespace = cluster
        .get(&format!("/api/v1/namespaces/{namespace}"))
        .unwrap();
    assert!(seconds(&namespace["metadata"]["creationTimestamp"]) >= now);
}

#[test]
fn the_offset_survives_interruptions_restarts_and_snapshots() {
    let cluster = Cluster::create("--clock virtual --heartbeats off --nodes 1");
    let mut reached = 0.0;
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let mut run = cluster.kwokctl("time run --step 5s").spawn();
        eventually("the clock to move", || offset(&cluster) > reached + 300.0);
        run.signal(signal);
        assert_eq!(run.wait().code, code);
        reached = offset(&cluster);
        assert_on_clock(&cluster, reached);
        assert_eq!(offset(&cluster), reached);
    }
    cluster.kubectl("create configmap last-write").ok();
    // It does not sync its files, and must still have written them.
    let etcd = Pid::from_raw(member(&cluster, "etcd").unwrap() as i32).unwrap();
    rustix::process::kill_process(etcd, Signal::KILL).unwrap();
    cluster.kwokctl("stop cluster").ok();
    let refusal = cluster.kwokctl("time advance 1s").fails();
    assert!(refusal.contains("etcd is stopped"), "{refusal}");
    cluster.kwokctl("start cluster").ok();
    cluster.kubectl("get configmap last-write").ok();
    assert_on_clock(&cluster, reached);

    // Each is from later than the one before.
    let files = ["--format k8s --path a.yaml", "--path b.db"].map(|file| {
        cluster.kwokctl("time advance 5m --step 5s").ok();
        cluster.kwokctl("snapshot save").words(file).ok();
        (file, offset(&cluster))
    });
    let restore = |target: &Cluster, file: &str| {
        let restore = target.kwokctl("snapshot restore").words(file);
        restore.current_dir(cluster.path("")).run().success().stderr
    };
    // A driver waits for a restore, which restarts the members under it.
    let mut run = cluster.kwokctl("time run --speed 50").spawn();
    run.wait_for_output("Fast-forwarding");
    restore(&cluster, files[1].0);
    let restored = offset(&cluster);
    eventually("the clock to go on", || offset(&cluster) > restored + 5.0);
    drop(run);
    cluster.kwokctl("stop cluster").ok();

    let other = Cluster::create("--clock virtual");
    for (file, saved) in files {
        restore(&other, file);
        assert_eq!(offset(&other), saved);
        assert_on_clock(&other, saved);
    }
    restore(&other, files[0].0);
    assert_eq!(offset(&other), files[1].1);
    drop(other);

    let warning = restore(&Cluster::create(""), files[0].0);
    assert!(warning.contains("is from a virtual clock"), "{warning}");
}
