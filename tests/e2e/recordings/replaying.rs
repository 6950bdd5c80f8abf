//! Upstream's files, failures, and the keys.

use std::time::{Duration, Instant};

use kwok_api::object;
use kwok_tests::{Cluster, corpus, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{DEPLOYMENT, PODS};

const MAPS: &str = "/api/v1/namespaces/lost/configmaps";

/// One line of JSON, after a separator.
fn change(seconds: u64, method: &str, name: &str, data: Value) -> String {
    let mut template = json!({"data": data});
    if method == "create" {
        json_patch::merge(
            &mut template,
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "lost"}}),
        );
    }
    let change = json!({
        "apiVersion": "action.kwok.x-k8s.io/v1alpha1",
        "kind": "ResourcePatch",
        "durationNanosecond": seconds * 1_000_000_000,
        "method": method,
        "resource": {"version": "v1", "resource": "configmaps"},
        "target": {"name": name, "namespace": "lost"},
        "template": template,
    });
    format!("---\n{change}\n")
}

#[test]
fn upstreams_recording_replays() {
    let Some(path) = corpus("recordings/recording.yaml") else {
        return;
    };
    let cluster = Cluster::create("");
    let began = Instant::now();
    let output = cluster
        .kwokctl("snapshot replay --speed 4 --path")
        .arg(path)
        .run()
        .success();
    assert!(began.elapsed() > Duration::from_millis(3500));
    assert!(
        output
            .stderr
            .contains("Replayed 2 objects and 28 changes in"),
        "{output}"
    );
    let (nodes, pods) = (cluster.list("/api/v1/nodes"), cluster.list(PODS));
    assert_eq!(
        nodes.iter().map(object::is_ready).collect::<Vec<_>>(),
        [true; 2]
    );
    let pods: Vec<_> = pods
        .iter()
        .map(|pod| (object::name(pod), object::phase(pod)))
        .collect();
    assert_eq!(pods, [("web-64c966cf88-xhbk5", "Running")]);
    let deployment = cluster.get(DEPLOYMENT).unwrap();
    assert_eq!(
        [
            &deployment["spec"]["replicas"],
            &deployment["status"]["readyReplicas"]
        ],
        [1, 1]
    );
    assert!(object::created(&deployment) <= jiff::Timestamp::now());
}

#[test]
fn a_replay_tells_what_failed_and_obeys_keys() {
    let cluster = Cluster::create("--nodes 1");
    let good = change(0, "create", "good", json!({"a": "1"}));
    for (file, words) in [
        (
            good.clone() + &change(1, "destroy", "good", json!({})),
            "bad.yaml:4",
        ),
        (
            good.clone() + "---\n{apiVersion: v1, kind: Node, metadata: {name: a}}",
            "an object follows the first change",
        ),
        (String::new(), "holds no object"),
    ] {
        cluster.write("bad.yaml", file);
        let error = cluster.kwokctl("snapshot replay --path bad.yaml").fails();
        assert!(error.contains(words), "{error}");
    }
    let error = cluster
        .kwokctl("snapshot replay --path bad.yaml --speed 0")
        .fails();
    assert!(error.contains("a speed of 0"), "{error}");
    assert!(cluster.list(MAPS).is_empty());

    let file = [
        "--- {apiVersion: example.com/v1, kind: Unknown, metadata: {name: a}}\n".to_owned(),
        "--- {apiVersion: v1, kind: Node, metadata: {name: twin}, spec: {podCIDR: 10.0.0.0/24}}\n"
            .to_owned(),
        change(1, "patch", "good", json!({"b": "2"})),
        good,
        change(0, "create", "undecodable", json!({"a": 1})),
        change(0, "patch", "absent", json!({})),
    ];
    cluster.write(
        "failing.yaml",
        format!("\u{feff}{}", file.concat().replace('\n', "\r\n")),
    );
    let error = cluster
        .kwokctl("snapshot replay --path failing.yaml")
        .fails();
    for words in [
        "1 objects and 2 changes were replayed, and 3 failed",
        "failing.yaml:1: Unknown a: the cluster has no kind Unknown",
        "failing.yaml:7: create configmaps lost/undecodable: ",
        "failing.yaml:9: patch configmaps lost/absent: neither",
        "lacks the namespace lost",
        "has 10.0.0.0/24 too",
    ] {
        assert!(error.contains(words), "no {words:?} in {error}");
    }
    let data = || cluster.get(&format!("{MAPS}/good")).unwrap()["data"].clone();
    assert_eq!(data(), json!({"a": "1", "b": "2"}));
    assert!(
        cluster
            .list(MAPS)
            .iter()
            .all(|map| object::name(map) != "undecodable")
    );

    // An interrupted replay starts the controllers again.
    cluster.write(
        "long.yaml",
        change(0, "patch", "good", json!({"c": "3"})) + &change(9999, "delete", "good", json!({})),
    );
    let mut replay = cluster.kwokctl("snapshot replay --path long.yaml").spawn();
    eventually("the first change", || data()["c"] == "3");
    replay.signal(Signal::INT);
    assert_eq!(replay.wait().code, Some(130));
    cluster.kubectl("run after --image nginx").ok();
    cluster.wait_phase("default", "after", "Running");

    cluster.write("keys.yaml", change(3, "patch", "good", json!({"d": "4"})));
    let terminal = cluster
        .kwokctl("kectl snapshot replay --path keys.yaml --speed 0.001")
        .env("TERM", "dumb")
        .on_terminal();
    let press = |keys: &str, text: &str| {
        terminal.press(keys);
        terminal.read_until(text);
    };
    press("", "Replaying changes");
    press(" ", "Paused");
    press(&"u".repeat(360), "Speed 10");
    press("d", "Speed 9.9");
    // Unpaused, it would take a third of that.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(data()["d"], Value::Null);
    press("\r", "Replayed 0 objects and 1 changes");
    assert_eq!(terminal.exit_code(), Some(0));
    assert_eq!(data()["d"], "4");
}
