//! Nothing goes backwards, durations take effect, and stages explain themselves.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::*;

const NODE: &str = "node-000000";
const SLOW_START: Duration = Duration::from_secs(3);

#[test]
fn stage_objects_play_true_and_explain_themselves() {
    let cluster = Cluster::create("--nodes 1");
    create_pod(&cluster, &pod("settled", NODE, "jitter"));
    cluster.wait_phase("default", "settled", "Running");
    cluster.apply(include_str!("lifecycle.yaml"));
    for stage in [
        "slow-start",
        "bounded-delete",
        "spinner",
        "refused",
        "endless",
    ] {
        wait_stage(&cluster, stage, "Compiled");
    }
    assert!(wait_stage(&cluster, "misspelt", "CompileFailed").contains("matchExpressions"));
    assert!(wait_stage(&cluster, "short-jitter", "CompiledWithWarnings").contains("jitter"));
    side_by_side(
        &cluster,
        &[
            // New stages reach objects that had already settled.
            |cluster| drop(cluster.wait_phase("default", "settled", "Succeeded")),
            a_failed_pod_stays_failed,
            a_new_pod_never_gets_its_predecessors_stage,
            unrelated_edits_do_not_restart_the_wait,
            a_changed_delay_chooses_again,
            an_unreadable_delay_is_reported,
            a_jitter_below_the_duration_does_not_shorten_it,
            a_bound_from_the_object_cuts_the_wait_short,
            a_stage_that_matches_itself_is_slowed,
            failing_stages_are_reported_and_stall_nothing,
            unmanaged_pods_say_why,
        ],
    );
}

fn slow_pod(name: &str, delay: &str) -> Value {
    let mut pod = pod(name, NODE, "slow");
    pod["metadata"]["annotations"] = json!({"delay": delay});
    pod
}

fn explain(cluster: &Cluster, name: &str) -> Value {
    serde_json::from_str(
        &cluster
            .kwokctl(&format!("stage explain pod/{name} -o json"))
            .ok(),
    )
    .unwrap()
}

fn a_failed_pod_stays_failed(cluster: &Cluster) {
    create_pod(cluster, &pod("failed", NODE, "slow"));
    sleep(Duration::from_secs(1));
    patch_pod(
        cluster,
        "failed",
        "status",
        &json!({"status": {"phase": "Failed"}}),
    );
    // Once a pod made later has started, the first one's stage would have fired.
    create_pod(cluster, &pod("after-failed", NODE, "slow"));
    cluster.wait_phase("default", "after-failed", "Running");
    assert_eq!(
        cluster.get(&pod_path("failed")).unwrap()["status"]["phase"],
        "Failed"
    );
}

fn a_new_pod_never_gets_its_predecessors_stage(cluster: &Cluster) {
    create_pod(cluster, &pod("reborn", NODE, "slow"));
    sleep(Duration::from_secs(2));
    delete_pod(cluster, "reborn", 0);
    let born = Instant::now();
    let second = create_pod(cluster, &pod("reborn", NODE, "slow"));
    let running = cluster.wait_phase("default", "reborn", "Running");
    assert!(born.elapsed() >= SLOW_START);
    assert_eq!(running["status"]["message"], second["metadata"]["uid"]);
}

fn unrelated_edits_do_not_restart_the_wait(cluster: &Cluster) {
    let born = Instant::now();
    create_pod(cluster, &pod("edited", NODE, "slow"));
    eventually("the stage to fire while edits keep coming", || {
        let label = born.elapsed().as_millis().to_string();
        patch_pod(
            cluster,
            "edited",
            "",
            &json!({"metadata": {"labels": {"edit": label}}}),
        );
        sleep(Duration::from_millis(300));
        cluster.get(&pod_path("edited")).unwrap()["status"]["phase"] == "Running"
    });
    assert!(born.elapsed() >= SLOW_START);
    assert_eq!(wait_event(cluster, "edited", "SlowStart")["count"], 1);
}

fn a_changed_delay_chooses_again(cluster: &Cluster) {
    create_pod(cluster, &slow_pod("patient", "1h"));
    let waiting = eventually("a waiting stage", || {
        Some(explain(cluster, "patient")["waiting"].clone()).filter(Value::is_object)
    });
    assert_eq!(waiting["stage"], "slow-start");
    let until: jiff::Timestamp = waiting["until"].as_str().unwrap().parse().unwrap();
    assert!(until.duration_since(jiff::Timestamp::now()).as_mins() > 50);
    let text = cluster.kwokctl("stage explain pod/patient").ok();
    for expected in [
        "Managed: yes",
        "slow-start",
        "short-jitter: does not match",
        "found \"Pending\"",
    ] {
        assert!(text.contains(expected), "no {expected:?} in\n{text}");
    }
    patch_pod(
        cluster,
        "patient",
        "",
        &json!({"metadata": {"annotations": {"delay": "0s"}}}),
    );
    cluster.wait_phase("default", "patient", "Running");
}

fn an_unreadable_delay_is_reported(cluster: &Cluster) {
    let born = Instant::now();
    create_pod(cluster, &slow_pod("unreadable", "soon"));
    cluster.wait_phase("default", "unreadable", "Running");
    assert!(born.elapsed() >= SLOW_START);
    assert!(
        wait_event(cluster, "unreadable", "StageWarning")["message"]
            .as_str()
            .unwrap()
            .contains("soon")
    );
}

fn a_jitter_below_the_duration_does_not_shorten_it(cluster: &Cluster) {
    let born = Instant::now();
    create_pod(cluster, &pod("jitter", NODE, "jitter"));
    cluster.wait_phase("default", "jitter", "Succeeded");
    assert!(born.elapsed() >= Duration::from_secs(4));
}

fn a_bound_from_the_object_cuts_the_wait_short(cluster: &Cluster) {
    create_pod(cluster, &pod("bounded", NODE, "bounded"));
    cluster.wait_phase("default", "bounded", "Running");
    let deleted = Instant::now();
    delete_pod(cluster, "bounded", 3);
    cluster.wait_gone(&pod_path("bounded"));
    // The deadline is stored in whole seconds.
    assert!(deleted.elapsed() >= Duration::from_secs(2));
}

fn a_stage_that_matches_itself_is_slowed(cluster: &Cluster) {
    let mut spinning = pod("spin", NODE, "spin");
    spinning["metadata"]["annotations"] = json!({"turns": "0"});
    let born = Instant::now();
    create_pod(cluster, &spinning);
    assert!(
        wait_event(cluster, "spin", "StageWarning")["message"]
            .as_str()
            .unwrap()
            .contains("spinner")
    );
    let turns = |pod: &Value| {
        pod["metadata"]["annotations"]["turns"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let pod = cluster.wait_for(&pod_path("spin"), "nine turns", |pod| turns(pod) >= 9);
    assert!(turns(&pod) <= 6 + born.elapsed().as_secs());
    assert_eq!(pod["status"]["phase"], "Running");
}

fn failing_stages_are_reported_and_stall_nothing(cluster: &Cluster) {
    for (case, cause) in [("refused", "not-an-address"), ("endless", "limit")] {
        create_pod(cluster, &pod(case, NODE, case));
        let event = wait_event(cluster, case, "StageFailed");
        assert_eq!(event["type"], "Warning");
        assert!(
            event["message"].as_str().unwrap().contains(cause),
            "{event}"
        );
        cluster.wait_phase("default", case, "Running");
        let last_error = explain(cluster, case)["lastError"]["message"].clone();
        assert!(
            last_error
                .as_str()
                .is_some_and(|message| message.contains(cause)),
            "{last_error}"
        );
    }
}

fn unmanaged_pods_say_why(cluster: &Cluster) {
    create_pod(cluster, &pod("early", "late-node", "plain"));
    eventually("the reason", || {
        explain(cluster, "early")["unmanagedBecause"] == "its node late-node does not exist"
    });
    create_node(cluster, "late-node", &json!({}));
    cluster.wait_phase("default", "early", "Running");
    assert!(
        cluster
            .kwokctl("stage explain pod/nobody")
            .fails()
            .contains("not found")
    );
    assert!(
        cluster
            .kwokctl("stage explain nokind/x")
            .fails()
            .contains("nokind")
    );
}
