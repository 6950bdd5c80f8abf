//! One workload in real time and fast-forwarded: the objects' own timestamps must agree.

use std::collections::BTreeMap;

use kwok_api::object::{condition, is_ready, items, name, text};
use kwok_tests::{Cluster, Cmd, eventually, timers};
use serde_json::Value;

use super::seconds;

/// Timestamps are in whole seconds, and the tests beside this one hold the real run up.
const NOISE: i64 = 4;

struct Measure {
    seconds: i64,
    /// What Kubernetes' settings allow.
    expected: [i64; 2],
    /// The timers in a row that it waited for, each of which may fire a step late.
    waits: i64,
}

/// `None` until everything has happened.
fn measure(cluster: &Cluster, namespace: &str) -> Option<BTreeMap<String, Measure>> {
    let get =
        |group: &str, rest: &str| cluster.get(&format!("/{group}/namespaces/{namespace}/{rest}"));
    let job = |name: &str| get("apis/batch/v1", &format!("jobs/{name}"));
    let created = |object: &Value| seconds(&object["metadata"]["creationTimestamp"]);
    let set = |time: &Value| time.is_string().then(|| seconds(time));
    let mut measures = BTreeMap::new();
    let mut add = |what: &str, seconds, expected, waits| {
        let measure = Measure {
            seconds,
            expected,
            waits,
        };
        measures.insert(what.to_owned(), measure);
    };

    let node = cluster.get("/api/v1/nodes/node-000000")?;
    let taints = items(&node["spec"]["taints"]);
    let tainted = set(&taints.iter().find(|it| it["effect"] == "NoExecute")?["timeAdded"])?;
    let lease = cluster
        .get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node-000000")?;
    let lost = seconds(&condition(&node, "Ready")["lastTransitionTime"]);
    add(
        "NotReady",
        lost - seconds(&lease["spec"]["renewTime"]),
        [40, 50],
        2,
    );
    let evicted = get("api/v1", "pods/evicted")?;
    let disrupted = set(&condition(&evicted, "DisruptionTarget")["lastTransitionTime"])?;
    add("eviction", disrupted - tainted, [20, 20], 1);

    let runs = get("apis/batch/v1", "jobs?labelSelector=from%3Dcron")?;
    let first_minute = created(&get("apis/batch/v1", "cronjobs/each-minute")?) / 60 + 1;
    let run = items(&runs["items"])
        .iter()
        .find(|run| name(run).ends_with(&first_minute.to_string()))?;
    add("CronJob", created(run) - first_minute * 60, [0, 0], 1);

    let tries = get("api/v1", "pods?labelSelector=job-name%3Dfailing")?;
    let mut tries: Vec<i64> = items(&tries["items"]).iter().map(created).collect();
    tries.sort_unstable();
    for (index, pause) in [10, 20, 40].into_iter().enumerate() {
        add(
            &format!("back-off {pause}"),
            tries.get(index + 1)? - tries[index],
            [pause, pause],
            2,
        );
    }
    let overdue = job("overdue")?;
    let failed = set(&condition(&overdue, "Failed")["lastTransitionTime"])?;
    // The Job fails only after the controller's next look, a second after its pod has gone.
    add(
        "deadline",
        failed - seconds(&overdue["status"]["startTime"]),
        [45, 46],
        3,
    );
    let expiring = job("expiring")?;
    let deleted = set(&expiring["metadata"]["deletionTimestamp"])?;
    add(
        "TTL",
        deleted - seconds(&expiring["status"]["completionTime"]),
        [50, 50],
        1,
    );

    // After its fourth restart it waits for 80 s.
    let crashing = get("api/v1", "pods/crashing")?;
    let container = &crashing["status"]["containerStatuses"][0];
    (container["restartCount"] == 4 && container["state"]["waiting"].is_object()).then_some(())?;
    let last_start = seconds(&container["lastState"]["terminated"]["startedAt"]);
    add(
        "crash loop",
        last_start - seconds(&crashing["status"]["startTime"]),
        [74, 78],
        8,
    );

    let autoscaler = get("apis/autoscaling/v2", "horizontalpodautoscalers/idle")?;
    let scaled = set(&autoscaler["status"]["lastScaleTime"])?;
    assert_eq!(autoscaler["status"]["desiredReplicas"], 1);
    add("scale-down", scaled - created(&autoscaler), [60, 60], 4);
    Some(measures)
}

fn assert_no_false_alarm(cluster: &Cluster, leader: &Value) {
    let events = cluster
        .list("/api/v1/events?fieldSelector=reason%3DNodeNotReady,involvedObject.kind%3DNode");
    let lost: Vec<_> = events
        .iter()
        .map(|it| text(&it["involvedObject"]["name"]))
        .collect();
    assert_eq!(lost, ["node-000000"]);
    assert_eq!(
        cluster
            .list("/api/v1/nodes")
            .iter()
            .filter(|it| is_ready(it))
            .count(),
        2
    );
    let (before, now) = (&leader["spec"], &leader_lease(cluster)["spec"]);
    assert_eq!(now["acquireTime"], before["acquireTime"]);
    assert!(seconds(&now["renewTime"]) > seconds(&before["renewTime"]) + 60);
}

fn leader_lease(cluster: &Cluster) -> Value {
    let path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
    cluster.get(path).unwrap()
}

fn fast_forwarded(hogs: usize) -> BTreeMap<String, Measure> {
    let (cluster, namespace) = timers::start("--heartbeat-factor 1 --clock virtual");
    let leader = leader_lease(&cluster);
    let hog = |_| Cmd::new("sh").args(["-c", "while :; do :; done"]).spawn();
    let _hogs: Vec<_> = (0..hogs).map(hog).collect();
    let measures = (0..15).find_map(|_| {
        cluster.kwokctl("time advance 10s").ok();
        measure(&cluster, &namespace)
    });
    assert_no_false_alarm(&cluster, &leader);
    measures.expect("everything happens within 150 s")
}

#[test]
fn a_fast_forward_gives_the_times_of_a_real_run_also_on_a_busy_machine() {
    let (cluster, namespace) = timers::start("--heartbeat-factor 1");
    let leader = leader_lease(&cluster);
    let real = eventually("everything to happen", || measure(&cluster, &namespace));
    assert_no_false_alarm(&cluster, &leader);
    drop(cluster);

    let cores = std::thread::available_parallelism().unwrap().get();
    for (how, run) in [
        ("alone", fast_forwarded(0)),
        ("beside hogs", fast_forwarded(cores)),
    ] {
        for (
            what,
            Measure {
                seconds,
                expected: [least, most],
                waits,
            },
        ) in &run
        {
            let real = real[what].seconds;
            println!("{what}: {real} s in real time, {seconds} s fast-forwarded {how}");
            assert!(
                (least - 1..=most + waits + NOISE).contains(seconds),
                "{what} {how}"
            );
            assert!(
                (seconds - real).abs() <= most - least + waits + NOISE,
                "{what} {how}"
            );
        }
    }
}
