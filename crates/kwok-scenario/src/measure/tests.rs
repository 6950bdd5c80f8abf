use std::collections::HashMap;

use serde_json::{Value, json};

use super::tally::Status;
use super::{Change, Ledger, Round, Seen};
use crate::input::objects::Pods;

fn node(name: &str, ready: &str) -> Seen {
    Seen::node(&json!({
        "metadata": {"name": name, "labels": {"kwok.sim/pool": "p"}},
        "status": {"allocatable": {"cpu": "4", "pods": "9"}, "conditions": [{"type": "Ready", "status": ready}]},
    }))
}

fn two_nodes() -> Ledger {
    let mut ledger = Ledger::new(HashMap::from([("p".to_owned(), 3.0)]), false);
    ledger.observe(
        ["a", "b"]
            .map(|name| (0.0, Change::Added, node(name, "True")))
            .into(),
    );
    ledger
}

/// A pod of the job with this serial number, which runs for 100 s.
fn pod(ledger: &mut Ledger, at: f64, (job, cpu): (u64, u32), node: &str, status: Value) {
    let pod = json!({
        "metadata": {
            "uid": job.to_string(),
            "labels": {"kwok.sim/job": job.to_string()},
            "annotations": {"kwok.sim/run-for": "100s"},
            "ownerReferences": [{"kind": "Job", "controller": true}],
        },
        "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]},
        "status": status,
    });
    ledger.observe(vec![(at, Change::Modified, Seen::pod(&pod))]);
}

fn phase(phase: &str) -> Value {
    json!({"phase": phase})
}

fn refused() -> Value {
    let message = "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available: 2 No preemption victims found for incoming pod.";
    json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]})
}

fn land(ledger: &mut Ledger, serial: u64, began: f64) {
    ledger.begin(Round {
        serial,
        began,
        skipped: 5.0,
    });
}

/// Two jobs, one after the other on one node, with this lag at each start.
fn chain(lag: f64) -> Ledger {
    let mut ledger = two_nodes();
    for serial in [1, 2] {
        ledger.submit(0.0, serial, format!("j{serial}"), 100.0, Pods::each(1));
    }
    pod(&mut ledger, 0.0, (2, 3), "", refused());
    pod(&mut ledger, lag, (1, 3), "a", phase("Running"));
    assert_eq!(ledger.next_end(), Some(100.0 + lag));
    land(&mut ledger, 1, 100.0 + lag);
    pod(&mut ledger, 100.0 + lag, (1, 3), "a", phase("Succeeded"));
    pod(
        &mut ledger,
        100.0 + 2.0 * lag,
        (2, 3),
        "a",
        phase("Running"),
    );
    land(&mut ledger, 2, 200.0 + 2.0 * lag);
    pod(
        &mut ledger,
        200.0 + 2.0 * lag,
        (2, 3),
        "a",
        phase("Succeeded"),
    );
    ledger
}

#[test]
fn each_measure_is_as_defined() {
    let (figures, history) = chain(0.0).conclude(500.0, false);
    let measures = &figures.measures;
    for (path, wanted) in [
        ("completed", 2.0),
        ("makespanSeconds", 200.0),
        ("waitSeconds.mean", 50.0),
        ("slowdown.max", 2.0),
        ("utilisation.cpu", 3.0 / 8.0),
        ("fragmentation.cpu", 1.0 / 5.0),
        ("nodeHours", 400.0 / 3600.0),
        ("busyNodeHours", 200.0 / 3600.0),
        ("cost", 1200.0 / 3600.0),
    ] {
        assert!(
            (measures.get(path).unwrap() - wanted).abs() < 1e-6,
            "{path} in {measures:?}"
        );
    }
    assert_eq!(figures.pending_seconds["Insufficient cpu"], 100.0);
    assert_eq!((history.queue[0].1, history.nodes.len()), (1.0, 2));
}

#[test]
fn lag_adds_up_along_a_queue_and_much_of_it_is_not_valid() {
    let (slight, _) = chain(2.0).conclude(500.0, false);
    assert_eq!(slight.lag_seconds.unwrap().max, 4.0);

    assert_eq!(
        (
            slight.measures.makespan_seconds,
            slight.error.makespan_seconds
        ),
        (204.0, 4.0)
    );
    assert!(slight.invalid_because.is_empty());
    let (heavy, _) = chain(10.0).conclude(500.0, false);
    assert!(
        heavy.invalid_because[0].contains("lag was 15.0 s a job"),
        "{heavy:?}"
    );
}

#[test]
fn a_job_that_never_fits_ends_the_run_and_a_long_one_does_not() {
    let mut ledger = two_nodes();
    ledger.submit(0.0, 1, "long".into(), 100.0, Pods::each(1));
    ledger.submit(0.0, 2, "giant".into(), 100.0, Pods::each(1));
    pod(&mut ledger, 0.0, (1, 1), "a", phase("Running"));
    pod(&mut ledger, 0.0, (2, 5), "", refused());
    assert!(!ledger.is_stuck(90.0, 10.0) && !ledger.is_hopeless());
    pod(&mut ledger, 100.0, (1, 1), "a", phase("Succeeded"));
    assert!(ledger.is_stuck(111.0, 10.0) && ledger.is_hopeless());
    let (figures, history) = ledger.conclude(111.0, false);
    assert_eq!(
        (
            figures.measures.never_fit.0,
            figures.measures.makespan_seconds
        ),
        (1.0, 100.0)
    );
    assert_eq!(history.not_completed[0].status, Status::NeverFits);
}

#[test]
fn only_a_node_that_the_timeline_did_not_touch_is_lost() {
    let mut ledger = two_nodes();
    ledger.acted(1.0, ["a".to_owned()]);
    ledger.observe(vec![(2.0, Change::Modified, node("a", "Unknown"))]);
    assert_eq!(ledger.lost_node(), None);
    ledger.observe(vec![(3.0, Change::Modified, node("b", "Unknown"))]);
    assert!(
        ledger
            .lost_node()
            .unwrap()
            .contains("b stopped being Ready at 3 s")
    );
}

#[test]
fn a_start_that_no_event_of_its_round_explains_has_the_whole_skip_as_its_error() {
    let mut ledger = two_nodes();
    ledger.submit(0.0, 1, "held".into(), 100.0, Pods::each(1));
    land(&mut ledger, 1, 50.0);
    pod(&mut ledger, 50.0, (1, 1), "a", phase("Running"));
    ledger.submit(50.0, 2, "prompt".into(), 100.0, Pods::each(1));
    pod(&mut ledger, 50.0, (2, 1), "a", phase("Running"));
    let step = ledger.conclude(60.0, true).0.step_error_seconds.unwrap();
    assert_eq!((step.p50, step.max), (0.0, 5.0));
}

#[test]
fn each_timer_between_a_failure_and_an_eviction_adds_its_step() {
    let mut ledger = two_nodes();
    ledger.submit(0.0, 1, "evicted".into(), 100.0, Pods::each(1));
    pod(&mut ledger, 0.0, (1, 1), "a", phase("Running"));
    ledger.acted(1.0, ["a".to_owned()]);
    land(&mut ledger, 1, 40.0);
    ledger.observe(vec![(40.0, Change::Modified, node("a", "Unknown"))]);
    land(&mut ledger, 2, 80.0);
    pod(&mut ledger, 80.0, (1, 1), "a", phase("Failed"));
    assert_eq!(
        ledger.jobs.values().next().unwrap().drift.unwrap().step,
        10.0
    );
}

#[test]
fn a_short_wait_inherits_no_more_lateness_than_it_has() {
    let mut ledger = two_nodes();
    ledger.submit(0.0, 1, "late".into(), 100.0, Pods::each(1));
    pod(&mut ledger, 20.0, (1, 3), "a", phase("Running"));
    land(&mut ledger, 1, 117.0);
    ledger.submit(117.0, 2, "next".into(), 100.0, Pods::each(1));
    pod(&mut ledger, 117.0, (2, 3), "", refused());
    land(&mut ledger, 2, 120.0);
    pod(&mut ledger, 120.0, (1, 3), "a", phase("Succeeded"));
    pod(&mut ledger, 120.0, (2, 3), "a", phase("Running"));
    let lag = ledger.conclude(130.0, true).0.lag_seconds.unwrap();
    assert_eq!((lag.p50, lag.max), (3.0, 20.0));
}

#[test]
fn lag_that_fills_the_wait_is_told_of_and_much_of_it_is_not_valid_though_no_job_has_finished() {
    let figures = |lag| {
        let mut ledger = two_nodes();
        for serial in [1, 2] {
            ledger.submit(0.0, serial, "burst".into(), 100.0, Pods::each(1));
        }
        pod(&mut ledger, lag, (1, 1), "a", phase("Running"));
        ledger.conclude(90.0, true).0
    };
    let (slight, heavy) = (figures(5.0), figures(40.0));
    assert!(slight.invalid_because.is_empty());
    assert!(
        slight.warnings[1].starts_with("waitSeconds leaves out the 1 jobs"),
        "{slight:?}"
    );
    assert!(
        slight.warnings[2].starts_with("5.0 s of the mean wait"),
        "{slight:?}"
    );
    assert!(
        heavy.invalid_because[0].contains("100% of the wait"),
        "{heavy:?}"
    );
}

#[test]
fn the_cluster_is_at_rest_only_while_no_timer_but_a_pods_end_matters() {
    let mut ledger = two_nodes();
    for serial in [1, 2] {
        ledger.submit(0.0, serial, format!("j{serial}"), 100.0, Pods::each(1));
    }
    pod(&mut ledger, 0.0, (1, 3), "a", phase("Running"));
    assert!(!ledger.is_at_rest(1.0), "a job has no pod");
    pod(&mut ledger, 0.0, (2, 3), "", phase("Pending"));
    assert!(!ledger.is_at_rest(1.0), "a pod has not been tried");
    pod(&mut ledger, 0.0, (2, 3), "", refused());
    assert!(ledger.is_at_rest(1.0));
    assert!(!ledger.is_at_rest(101.0), "a pod is overdue");
    ledger.observe(vec![(2.0, Change::Modified, node("b", "False"))]);
    assert!(!ledger.is_at_rest(3.0), "a node is unwell");
}
