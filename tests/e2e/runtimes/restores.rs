//! What an etcd restore means for clients, and for data that is kept inside an engine.

use kwok_tests::{Cluster, Cmd};
use rustix::process::Signal;
use serde_json::Value;

use super::{Afterwards, inspect, remains};

const SMALL: &str = "--wait 5m --components etcd,kube-apiserver";

/// Makes a namespace, and gives the version that a client then holds.
fn write(cluster: &Cluster, name: &str) -> u64 {
    let create = cluster.kubectl("create namespace -o jsonpath={.metadata.resourceVersion}");
    create.arg(name).ok().parse().unwrap()
}

/// A watch from `held` is told to list again, and the list no longer has the namespace `later`.
fn assert_rewound(cluster: &Cluster, held: u64) {
    // The apiserver answers the first from its cache, and leaves the second to etcd.
    for resource in ["namespaces", "events"] {
        let path = format!("/api/v1/{resource}?watch=1&timeoutSeconds=20&resourceVersion={held}");
        let events = cluster.kubectl("get --raw").arg(path).ok();
        let event: Value = serde_json::from_str(&events).expect(&events);
        assert_eq!(event["object"]["code"], 410, "{event}");
    }
    assert!(cluster.get("/api/v1/namespaces/later").is_none());
    assert!(cluster.get("/api/v1/namespaces/saved").is_some());
}

#[test]
fn every_restore_tells_a_held_watch_to_list_again() {
    let (cluster, other) = (Cluster::create(SMALL), Cluster::create(SMALL));
    let restore = |cluster: &Cluster, file: &std::path::Path| {
        let restored = cluster
            .kwokctl("snapshot restore --wait 5m --path")
            .arg(file)
            .run()
            .success();
        assert!(!restored.stderr.contains("warning"), "{restored}");
    };
    let (clean, ahead) = (cluster.path("clean.db"), cluster.path("ahead.db"));
    write(&cluster, "saved");
    cluster.kwokctl("snapshot save --path clean.db").ok();
    for round in 0..3 {
        let held = write(&cluster, "later");
        if round == 2 {
            // Stopped, and with no note of its revision, which earlier versions did not keep.
            cluster.kwokctl("stop cluster").ok();
            std::fs::remove_file(cluster.dir().join("etcd-revision")).unwrap();
        }
        restore(&cluster, &clean);
        assert_rewound(&cluster, held);
    }

    // One file is far ahead of the other cluster, and then the other is far behind it.
    let seen_by_the_file = write(&cluster, "more");
    cluster.kwokctl("snapshot save --path ahead.db").ok();
    restore(&other, &ahead);
    assert_rewound(&other, seen_by_the_file);
    let held = write(&other, "later");
    other.kwokctl("stop cluster").ok();
    std::fs::remove_dir_all(other.dir().join("etcd")).unwrap();
    restore(&other, &clean);
    assert_rewound(&other, held);
}

fn volumes(cluster: &Cluster) -> Vec<String> {
    let filter = format!(
        "--filter=label=com.docker.compose.project=kwok-{}",
        cluster.name()
    );
    let names = super::docker("volume ls --quiet").arg(filter).ok();
    names.lines().map(str::to_owned).collect()
}

/// Create, save, restore, stop, start and delete, with the data in a volume.
fn data_stays_in_the_engine(cluster: &Cluster, kwokctl: impl Fn(&str) -> Cmd, runtime: &str) {
    let policy =
        "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, verbs: [create]}]}";
    cluster.write("audit.yaml", policy);
    let create =
        format!("create cluster {SMALL} --kube-audit-policy audit.yaml --runtime {runtime}");
    assert!(
        kwokctl(&create)
            .arg("--dry-run")
            .ok()
            .contains("volume create")
    );
    kwokctl(&create).ok();
    let first = volumes(cluster);
    assert_eq!(first.len(), 1);
    assert_eq!(cluster.dir().join("etcd").read_dir().unwrap().count(), 0);
    write(cluster, "saved");
    let audit = kwokctl("logs audit").ok();
    assert!(audit.contains("\"saved\"") && audit.lines().all(|line| line.starts_with('{')));
    kwokctl("snapshot save --path saved.db").ok();

    // A restore that is killed once the new volume is in use goes back to the old one.
    let held = write(cluster, "later");
    let restore = || kwokctl("snapshot restore --wait 5m --path saved.db");
    let mut killed = restore().env("KWOK_TEST_HOLD_AT", "etcd-listening").spawn();
    killed.wait_for_output("holding at");
    killed.signal(Signal::KILL);
    killed.wait();
    kwokctl("start cluster --wait 5m").ok();
    assert!(cluster.get("/api/v1/namespaces/later").is_some());
    assert_eq!(volumes(cluster), first);

    restore().ok();
    assert_rewound(cluster, held);
    let held = write(cluster, "later");
    kwokctl("stop cluster").ok();
    restore().ok();
    assert_rewound(cluster, held);
    let last = volumes(cluster);
    assert!(last.len() == 1 && last != first, "{last:?}");

    write(cluster, "kept");
    kwokctl("stop cluster").ok();
    kwokctl("start cluster --wait 5m").ok();
    assert!(cluster.get("/api/v1/namespaces/kept").is_some());
    // A new quota takes a new container, around the same volume.
    kwokctl("start cluster --wait 5m --etcd-quota-backend-size 1Gi").ok();
    let arguments = inspect("docker", cluster, "etcd")["Args"].to_string();
    assert!(arguments.contains("quota-backend-bytes=1073741824"));
    assert!(cluster.get("/api/v1/namespaces/kept").is_some());
}

fn assert_deletion_leaves_nothing(cluster: &Cluster, delete: Cmd) {
    delete.ok();
    assert_eq!(remains("docker", cluster) + &volumes(cluster).concat(), "");
}

#[test]
fn an_engine_with_a_shared_folder_keeps_the_data_in_a_volume() {
    let cluster = Cluster::unborn();
    // Only a creation asks where the engine is.
    let kwokctl = |line: &str| match line.starts_with("create") {
        true => cluster.kwokctl(line).env("KWOK_ENGINE_FILES", "shared"),
        false => cluster.kwokctl(line),
    };
    data_stays_in_the_engine(&cluster, kwokctl, "docker");
    assert!(cluster.dir().join("logs/audit.log").exists());
    assert_deletion_leaves_nothing(&cluster, kwokctl("delete cluster"));
}

#[test]
fn under_lima_no_container_writes_to_this_machine() {
    let cluster = Cluster::unborn();
    // Docker, with nerdctl's meaning of `Restarting`.
    let script = r#"#!/bin/sh
[ "$1" = inspect ] || exec docker "$@"
reply=$(docker "$@") || exit
printf '%s\n' "$reply" | sed 's/"Restarting": false/"Restarting": true/'
"#;
    cluster.write("script", script);
    cluster
        .command("install")
        .args(["-D", "script", "lima/nerdctl.lima"])
        .ok();
    let path = format!(
        "{}:{}",
        cluster.path("lima").display(),
        std::env::var("PATH").unwrap()
    );
    let kwokctl = |line: &str| cluster.kwokctl(line).env("PATH", &path);
    let _cluster = Afterwards(Some(kwokctl("delete cluster")));
    data_stays_in_the_engine(&cluster, kwokctl, "lima");
    for component in ["etcd", "kube-apiserver"] {
        for mount in inspect("docker", &cluster, component)["Mounts"]
            .as_array()
            .unwrap()
        {
            assert!(mount["Type"] == "volume" || mount["RW"] == false, "{mount}");
        }
    }
    assert_deletion_leaves_nothing(&cluster, kwokctl("delete cluster"));
}
