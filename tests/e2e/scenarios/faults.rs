//! Runs that go wrong say so.

use std::os::unix::fs::PermissionsExt;

use kwok_tests::{Background, Sandbox, eventually};
use rustix::process::{Pid, Signal, kill_process};

use super::{Ran, command};

const ENDLESS: &str = "
  nodePools: [{name: cpu, replicas: 2}]
  workloads:
  - generate: {jobs: 1, duration: {constant: 1m}}
  - generate: {jobs: 1, duration: {constant: 8760h}}
  - manifests: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: under-way}}]}
    at: 5m
  expect: ['false']
";

fn under_way(sandbox: &Sandbox) -> Background {
    let mut running = command(sandbox, ENDLESS, "--name own").spawn();
    running.wait_for_output("Playing default");
    eventually("five minutes to pass", || {
        kubectl(sandbox, "get configmap under-way")
    });
    running
}

fn kubectl(sandbox: &Sandbox, line: &str) -> bool {
    let kubeconfig = sandbox.cluster_dir("own").join("kubeconfig.yaml");
    let command = sandbox.command("kubectl").env("KUBECONFIG", kubeconfig);
    command.words(line).run().code == Some(0)
}

fn pid_of(sandbox: &Sandbox, component: &str) -> Pid {
    let pid = sandbox.read(
        sandbox
            .cluster_dir("own")
            .join(format!("pids/{component}.pid")),
    );
    Pid::from_raw(pid.trim().parse().unwrap()).unwrap()
}

#[track_caller]
fn assert_invalid(ran: &Ran, reason: &str) {
    let variant = &ran.results["variants"]["default"];
    assert_eq!(variant["valid"], false);
    assert!(
        variant["invalidBecause"][0]
            .as_str()
            .unwrap()
            .contains(reason),
        "{}",
        ran.output
    );
    assert!(ran.output.stderr.contains(reason), "{}", ran.output);
}

#[test]
fn ctrl_c_keeps_partial_results_and_leaves_no_cluster() {
    let sandbox = Sandbox::new();
    let mut running = under_way(&sandbox);
    running.signal(Signal::INT);
    let ran = Ran::read(&sandbox, running.wait(), 130);
    assert_invalid(&ran, "interrupted");
    assert_eq!(ran.results["partial"], true);
    assert_eq!(ran.results["expectations"], serde_json::json!([]));
    assert_eq!(ran.job("w0-job-0")["status"], "completed");
    assert_eq!(ran.job("w1-job-0")["status"], "unfinished");
    assert!(
        sandbox
            .read("results/report.html")
            .contains("Partial results")
    );
}

#[test]
fn a_component_that_dies_makes_the_run_invalid() {
    let sandbox = Sandbox::new();
    let running = under_way(&sandbox);
    kill_process(pid_of(&sandbox, "kube-scheduler"), Signal::KILL).unwrap();
    assert_invalid(&Ran::read(&sandbox, running.wait(), 1), "kube-scheduler");
}

#[test]
fn a_component_behind_a_script_is_refused_since_it_would_not_be_on_the_clock() {
    let sandbox = Sandbox::new();
    sandbox.write("in/wrapper", "#!/bin/sh\nsleep 600 &\nwait\n");
    std::fs::set_permissions(sandbox.path("in/wrapper"), PermissionsExt::from_mode(0o755)).unwrap();
    let spec = format!(
        "{ENDLESS}  variants: [{{name: own, components: [{{name: mine, binary: wrapper}}]}}]\n"
    );
    let error = command(&sandbox, &spec, "").fails();
    assert!(
        error.contains("mine has started a program, which is not on the virtual clock"),
        "{error}"
    );
    assert_eq!(sandbox.kwokctl("get clusters").ok(), "");
}

#[test]
fn a_machine_that_stalls_among_short_jobs_makes_the_run_invalid() {
    let sandbox = Sandbox::new();
    let spec = "
  options: {clock: real}
  nodePools: [{name: cpu, replicas: 1}]
  workloads: [{at: 5, generate: {jobs: 2, duration: {constant: 1s}}}]
";
    let mut running = command(&sandbox, spec, "--name own").spawn();
    running.wait_for_output("Playing default");
    let simulator = pid_of(&sandbox, "kwok-controller");
    kill_process(simulator, Signal::STOP).unwrap();
    eventually("the pods to have waited", || {
        let pods = sandbox
            .kwokctl("--name own kubectl get pods --no-headers")
            .run();
        let age = pods
            .stdout
            .split_whitespace()
            .last()
            .and_then(|age| age.strip_suffix('s')?.parse().ok());
        age >= Some(3u32)
    });
    kill_process(simulator, Signal::CONT).unwrap();
    assert_invalid(
        &Ran::read(&sandbox, running.wait(), 1),
        "the machine's own lag",
    );
}

#[test]
fn a_node_that_is_lost_unasked_makes_the_run_invalid() {
    let sandbox = Sandbox::new();
    let running = under_way(&sandbox);
    // The run may delete its cluster before kubectl has its answer.
    kubectl(&sandbox, "delete node cpu-000001 --wait=false");
    assert_invalid(
        &Ran::read(&sandbox, running.wait(), 1),
        "the node cpu-000001 was deleted",
    );
}

#[test]
fn a_mistake_names_its_line_before_any_cluster_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("in/jobs.csv", "name,submit,duration\na,0,60\n");
    let good = "
  nodePools: [{name: cpu, replicas: 1, zones: [a]}]
  workloads: [{trace: {path: jobs.csv}}]
";
    for (more, said) in [
        ("timelin: []", "did you mean `timeline`?"),
        ("step: 1d", "`1d` is not a length of time"),
        ("timeline: [{at: 1h, fail: {zone: z}}]", "has no zone `z`"),
        ("timeline: [{at: 1h, fail: {kind: meteor}}]", "reboot"),
        (
            "timeline: [{at: 1h, resize: {pool: gpu, replicas: 2}}]",
            "has no pool `gpu`",
        ),
        ("timeline: [{at: 1h}]", "an entry has one of"),
        (
            "variants: [{name: a}, {name: a}]",
            "two variants are named `a`",
        ),
        (
            "variants: [{name: a, options: {kubeSchedulerConfg: x}}]",
            "did you mean kubeSchedulerConfig?",
        ),
        (
            "variants: [{name: a, options: {kubeSchedulerConfig: x.yaml}}]",
            "cannot read in/x.yaml",
        ),
        (
            "variants: [{name: a, options: {kubeSchedulerConfig: scenario.yaml}}]",
            "must be a KubeSchedulerConfiguration",
        ),
        (
            "variants: [{name: a, components: [{name: mine, binry: x}]}]",
            "did you mean `binary`?",
        ),
        (
            "variants: [{name: a, components: [{name: mine, binary: ./x}]}]",
            "in/x, is not a file",
        ),
        (
            "variants: [{name: a, nodePools: [{name: cpu, allocatable: {gpu: 1}}]}]",
            "nvidia.com/gpu",
        ),
        (
            "expect: [variants.defalt.jobs > 0]",
            "did you mean `default`?",
        ),
        ("expect: [variants.default.waitSeconds.p99 > 0]", "p99"),
    ] {
        let error = command(&sandbox, &format!("{good}  {more}\n"), "").fails();
        assert!(
            error.contains("in/scenario.yaml:7") && error.contains(said),
            "{more}: {error}"
        );
    }
    let error = command(&sandbox, good, "--out in --force").fails();
    assert!(error.contains("a file that the scenario reads"), "{error}");
    let plan = command(&sandbox, good, "--dry-run --repeat 2").ok();
    assert_eq!(plan.lines().count(), 3, "{plan}");
    assert!(
        plan.contains("1 jobs with 1 pods, the last at 0.0 s, for 0.017 pod hours"),
        "{plan}"
    );
    assert!(!sandbox.path("results").exists() && !sandbox.workdir().join("clusters").exists());
}
