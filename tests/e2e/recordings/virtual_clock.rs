//! A recording of virtual time, made through the library, then replayed and run as a scenario.

use std::time::Duration;

use kwok::{Advance, Environment, Recording, Replay};
use kwok_api::object;
use kwok_tests::{Cluster, block_on, kwokctl_path};
use serde_json::{Value, json};

use super::wait_ready_replicas;

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const SCENARIO: &str = "
apiVersion: kwok.sim/v1alpha1
kind: Scenario
spec:
  nodePools: [{name: recorded, path: run.yaml.gz, replicas: 1, allocatable: {cpu: 1}}]
  workloads: [{trace: {path: run.yaml.gz}}]
";

fn job(name: &str, annotations: Value) -> Value {
    let container = json!({"name": "a", "image": "a", "resources": {"requests": {"cpu": "1"}}});
    let pod = json!({"metadata": {"annotations": annotations}, "spec": {"restartPolicy": "Never", "containers": [container]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": pod}})
}

#[test]
fn virtual_time_is_recorded_replayed_and_run_as_a_scenario() {
    let cluster = Cluster::create("--nodes 2 --clock virtual --heartbeats off");
    let environment = Environment::new()
        .work_dir(cluster.workdir())
        .launcher(kwokctl_path());
    let handle = block_on(environment.open(cluster.name())).unwrap();
    let (clock, path) = (handle.clock().unwrap(), cluster.path("run.yaml.gz"));
    let recorder = block_on(handle.record(&Recording::to(&path))).unwrap();
    cluster.kubectl("create deployment web --image nginx").ok();
    cluster
        .kubectl("expose deployment web --port 80 --type NodePort")
        .ok();
    wait_ready_replicas(&cluster, 1);
    for name in ["a", "b"] {
        cluster.apply(job(name, json!({"kwok.sim/run-for": "100s"})));
    }
    let advance = Advance::by(Duration::from_secs(120)).step(Duration::from_secs(5));
    block_on(clock.advance(advance)).unwrap();
    cluster.apply(job("quick", json!({})));
    for name in ["a", "b", "quick"] {
        cluster.wait_for(&format!("{JOBS}/{name}"), "complete", |it| {
            object::has_condition(it, "Complete")
        });
    }
    cluster.kubectl("scale deployment web --replicas 2").ok();
    cluster.kubectl("delete job a").ok();
    let recorded = block_on(recorder.finish()).unwrap();
    assert!(recorded.length >= Duration::from_secs(120), "{recorded:?}");
    assert_eq!(recorded.unread, [""; 0]);

    cluster.kubectl("delete job --all").ok();
    let before = clock.now();
    let replayed = block_on(handle.replay(&Replay::of(&path))).unwrap();
    assert_eq!(
        (replayed.objects, replayed.changes),
        (recorded.objects, recorded.changes)
    );
    assert!(clock.now() >= before + Duration::from_secs(119));
    assert!(
        clock.offset() > Duration::from_secs(150),
        "it waited in place of skipping"
    );
    let jobs = cluster.list(JOBS);
    assert_eq!(
        jobs.iter().map(object::name).collect::<Vec<_>>(),
        ["b", "quick"]
    );
    let [first, last] = [0, 1].map(|at| object::created(&jobs[at]));
    assert!(last.duration_since(first).as_secs() >= 120);
    assert!(last <= clock.now().try_into().unwrap());
    block_on(handle.stop()).unwrap();

    // The two jobs ran side by side, and now have room for one.
    cluster.write("scenario.yaml", SCENARIO);
    let run = |flags: &str| {
        kwok_tests::Sandbox::kwokctl(&cluster, &format!("run scenario.yaml {flags}")).run()
    };
    let plan = run("--dry-run").success();
    assert!(
        plan.stdout
            .contains("users submitted 5 objects, 1 updates and 0 deletions"),
        "{plan}"
    );
    let output = run("");
    let results: Value = serde_json::from_str(&cluster.read("results/results.json")).unwrap();
    let measures = &results["variants"]["default"];
    assert_eq!(
        [&measures["jobs"], &measures["completed"]],
        [3, 3],
        "{output}"
    );
    assert!(
        measures["waitSeconds"]["max"].as_f64() > Some(50.0),
        "{output}"
    );
    assert!(
        measures["makespanSeconds"].as_f64() >= Some(199.0),
        "{output}"
    );
}
