//! `kwokctl stage lint`, `test`, `list` and `show`.

use kwok_tests::{Cluster, Sandbox, eventually, repository};
use serde_json::Value;

const MISSPELT: &str = "apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: reap
spec:
  resourceRef: {kind: Pod}
  selector:
    matchExpresions:
    - {key: .status.phase, operator: In, values: [Failed]}
  next: {delete: true}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: start
spec:
  resourceRef: {kind: Pod}
  selector: {}
  next:
    statusTemplate: |
      phase: Running
      startTime: {{ Now | Qoute }}
";

const CRASHING: &str = "{apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: app}]},
  metadata: {name: flaky, annotations: {kwok.sim/run-for: 5s, kwok.sim/exit-code: '1'}}}";

fn copy_example(sandbox: &Sandbox) {
    for file in ["stages.yaml", "job.yaml"] {
        sandbox.write(
            file,
            std::fs::read(repository("examples/custom-stages").join(file)).unwrap(),
        );
    }
}

/// Each command with its exit code, stdout and stderr.
fn transcript(sandbox: &Sandbox, commands: &[&str]) -> String {
    let run = |line: &&str| {
        let output = sandbox.kwokctl(line).run();
        format!(
            "$ kwokctl {line}\n[exit {}]\n{}[stderr]\n{}\n",
            output.code.unwrap(),
            output.stdout,
            output.stderr
        )
    };
    sandbox.mask(commands.iter().map(run).collect::<String>())
}

#[test]
fn lint_shows_every_broken_stage_and_create_stops_at_the_first() {
    let sandbox = Sandbox::new();
    copy_example(&sandbox);
    sandbox.write("misspelt.yaml", MISSPELT);
    insta::assert_snapshot!(transcript(
        &sandbox,
        &[
            "stage lint misspelt.yaml",
            "create cluster --dry-run --config misspelt.yaml",
            "stage lint stages.yaml --stages kubelet --strict",
            "stage lint stages.yaml",
            "stage lint stages.yaml --strict -o json",
            "stage lint",
            "stage lint absent.yaml",
        ]
    ));
}

#[test]
fn test_plays_stages_and_the_kubelet_model() {
    let sandbox = Sandbox::new();
    copy_example(&sandbox);
    sandbox.write("pod.yaml", CRASHING);
    sandbox.write(
        "failing.yaml",
        MISSPELT
            .split("---\n")
            .nth(1)
            .unwrap()
            .replace("Now | Qoute", "index .status.podIPs 0"),
    );
    sandbox.write(
        "secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: s}}",
    );
    insta::assert_snapshot!(transcript(
        &sandbox,
        &[
            "stage test job.yaml stages.yaml --stages kubelet --seed 1",
            "stage test pod.yaml --seed 1 --delete-after 22s",
            "stage test pod.yaml stages.yaml --seed 1",
            "stage test pod.yaml failing.yaml --seed 1",
            "stage test secret.yaml",
            "stage test stages.yaml job.yaml",
        ]
    ));

    let play = |seed: u32| {
        sandbox
            .kwokctl(&format!(
                "stage test job.yaml --stages general -o json --seed {seed}"
            ))
            .ok()
    };
    assert_eq!(play(1), play(1));
    let [first, second] = [1, 2].map(|seed| serde_json::from_str::<Value>(&play(seed)).unwrap());
    assert_ne!(
        first["entries"][0]["seconds"],
        second["entries"][0]["seconds"]
    );
    assert_eq!(
        [&first["ending"], &first["object"]["status"]["phase"]],
        ["atRest", "Succeeded"]
    );

    sandbox.write(
        "node.yaml",
        "{apiVersion: v1, kind: Node, metadata: {name: node-0}}",
    );
    assert!(
        sandbox
            .kwokctl("stage test node.yaml --once")
            .ok()
            .contains("Port: <NodePort>")
    );
}

#[test]
fn a_shown_set_is_a_sound_stage_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "copy.yaml",
        sandbox
            .kwokctl("stage show general chaos node-initialize")
            .ok(),
    );
    insta::assert_snapshot!(transcript(
        &sandbox,
        &[
            "stage lint copy.yaml --strict",
            "stage list",
            "stage show kubelet",
            "stage show genral"
        ]
    ));
}

const APPLY_TO_ITSELF: &str = "apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: self-apply}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {run: itself}
    matchExpressions: [{key: .status.phase, operator: In, values: [Pending]}]
  steps:
  - apply:
      subresource: status
      type: merge
      template: '{apiVersion: v1, kind: Pod, metadata: {name: {{ .metadata.name }} }, status: {phase: Running}}'
";

fn offline_and_live_play_agree(cluster: &Cluster) {
    let pod = cluster.kubectl("run itself --image app --dry-run=client -o yaml");
    cluster.write("itself.yaml", pod.ok());
    cluster.write("self-apply.yaml", APPLY_TO_ITSELF);
    let told = cluster.kwokctl("stage test itself.yaml self-apply.yaml");
    assert!(told.ok().contains("It is at rest, in phase Running."));

    cluster.apply(APPLY_TO_ITSELF);
    cluster
        .kubectl("wait --for condition=Ready stage/self-apply --timeout 120s")
        .ok();
    cluster.kubectl("apply -f itself.yaml").ok();
    let live = cluster.wait_phase("default", "itself", "Running");
    assert!(live["status"]["containerStatuses"].is_null(), "{live}");
}

fn chaos_fails_a_pod_and_holds_a_node_down(cluster: &Cluster) {
    cluster.kubectl("run victim --image app").ok();
    cluster.wait_phase("default", "victim", "Running");
    cluster
        .kubectl("label pod victim pod-container-running-failed.stage.kwok.x-k8s.io=true")
        .ok();
    let failed = cluster.wait_phase("default", "victim", "Failed");
    assert_eq!(
        failed["status"]["containerStatuses"][0]["state"]["terminated"]["reason"],
        "containerFailed"
    );
    for (label, ready) in [("=true", "False"), ("-", "True")] {
        cluster
            .kubectl(&format!(
                "label nodes --all node-not-ready.stage.kwok.x-k8s.io{label}"
            ))
            .ok();
        cluster.wait_for(
            "/api/v1/nodes/node-000000",
            &format!("Ready to be {ready}"),
            |node| {
                let mut conditions = node["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten();
                conditions
                    .any(|condition| condition["type"] == "Ready" && condition["status"] == ready)
            },
        );
    }
}

#[test]
fn the_example_and_the_chaos_set_run_on_a_cluster() {
    let cluster = Cluster::create("--nodes 1 --stages chaos");
    copy_example(&cluster);
    cluster.kubectl("apply -f stages.yaml").ok();
    let listed: Value = serde_json::from_str(&cluster.kwokctl("stage list -o json").ok()).unwrap();
    let source = |name: &str| {
        listed["stages"]
            .as_array()
            .unwrap()
            .iter()
            .find(|stage| stage["name"] == name)
            .map(|stage| stage["source"].clone())
    };
    assert_eq!(source("job-fails"), Some("Stage object".into()));
    assert_eq!(source("node-not-ready"), Some("built-in set chaos".into()));
    assert!(
        cluster
            .kwokctl("stage show job-fails")
            .ok()
            .contains("reason: BadLuck")
    );

    for name in ["job-succeeds", "job-fails"] {
        let path = format!("/apis/kwok.x-k8s.io/v1alpha1/stages/{name}");
        cluster.wait_for(&path, "to be taken up", |stage| {
            stage["status"]["conditions"][0]["status"] == "True"
        });
    }
    cluster.kubectl("apply -f job.yaml").ok();
    let ended = eventually("a stage to end a pod", || {
        let pods = cluster.list("/api/v1/namespaces/default/pods");
        pods.into_iter().find(|pod| {
            matches!(
                pod["status"]["phase"].as_str(),
                Some("Succeeded" | "Failed")
            )
        })
    });
    assert!(
        ended["status"]["containerStatuses"][0]["state"]["running"].is_object(),
        "the model ended it: {ended}"
    );
    offline_and_live_play_agree(&cluster);
    chaos_fails_a_pod_and_holds_a_node_down(&cluster);
}
