//! Workloads, the timeline, variants and expectations.

use kwok_tests::{Sandbox, corpus, repository};

use super::{Ran, assert_near, command, number};

#[test]
fn priorities_templates_manifests_and_the_timeline_play_out_and_a_failed_expectation_exits_1() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in/jobs.csv",
        "name,submit,duration,cpu,replicas,priority
low,0,10m,4,,-1
high,100,2m,4,,10
giant,0,1m,64,,
after-resize,20m,5m,4,3,
",
    );
    sandbox.write("in/held.csv", "name,submit,duration,team\nheld,0,60,red\n");
    sandbox.write(
        "in/plain.yaml",
        "{apiVersion: batch/v1, kind: Job, metadata: {name: plain, namespace: other}, spec: {completions: 2, template: {
          metadata: {annotations: {kwok.sim/run-for: 3m}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}",
    );
    let spec = r#"
  step: 30s
  nodePools: [{name: cpu, replicas: 1, allocatable: {cpu: 4}}]
  workloads:
  - trace: {path: jobs.csv}
  - manifests: {path: plain.yaml}
    at: 1m
  - trace: {path: held.csv}
    template: |
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: {{ .name }}}
      ---
      apiVersion: batch/v1
      kind: Job
      metadata: {name: {{ .columns.team }}}
      spec: {suspend: true, template: {{ toJson .job.spec.template }}}
  timeline:
  - {at: 5m, patch: {apiVersion: batch/v1, kind: Job, name: red, merge: {spec: {suspend: false}}}}
  - {at: 21m, resize: {pool: cpu, replicas: 3}}
  - at: 22m
    apply:
      objects:
      - apiVersion: v1
        kind: Pod
        metadata: {name: lone, annotations: {kwok.sim/run-for: 1h}}
        spec: {restartPolicy: Never, containers: [{name: a, image: a}]}
  - {at: 23m, delete: {apiVersion: v1, kind: Pod, name: lone}}
  - {at: 30m, resize: {pool: cpu, replicas: 2}}
  expect:
  - variants.default.preemptions == 1
  - variants.default.waitSeconds.max < 10
"#;
    let ran = Ran::read(
        &sandbox,
        command(&sandbox, spec, "--junit out/junit.xml").run(),
        1,
    );
    let stderr = &ran.output.stderr;
    assert_eq!(
        ran.results["variants"]["default"]["valid"], true,
        "{stderr}"
    );
    assert!(
        stderr.contains(
            "not met: variants.default.waitSeconds.max < 10 (variants.default.waitSeconds.max is 3"
        ),
        "{stderr}"
    );
    assert!(
        stderr.contains(
            r#"1 of 7 jobs can never fit on any node, such as "giant" (Insufficient cpu)"#
        ),
        "{stderr}"
    );
    let junit = sandbox.read("out/junit.xml");
    assert!(
        junit.contains(r#"tests="3" failures="1""#) && junit.contains("max &lt; 10"),
        "{junit}"
    );

    assert_eq!(ran.job("giant")["status"], "never-fits");
    assert_eq!(ran.job("default/lone")["status"], "failed");
    assert_eq!(ran.job("low")["preemptions"], "1");
    // A loaded machine adds its lag to all of these.
    for (name, column, seconds) in [
        ("high", "startSeconds", 100.0),
        ("low", "finishSeconds", 100.0 + 120.0 + 600.0),
        ("held", "waitSeconds", 300.0),
        ("after-resize", "waitSeconds", 60.0),
        ("other/plain", "finishSeconds", 60.0 + 2.0 * 180.0),
    ] {
        assert_near(number(ran.job(name), column), seconds + 20.0, 21.0);
    }
    let pending = &ran.results["variants"]["default"]["pendingSeconds"];
    assert!(
        pending["Insufficient cpu"].as_f64().unwrap() > 1800.0,
        "{pending}"
    );
}

#[test]
fn the_timeline_fails_and_heals_pods_and_nodes() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in/jobs.csv",
        "name,submit,duration,cpu\ncrashed,0,5m,1\nblocked,15m,1m,1\nrebooted,22m1s,1m,1\n",
    );
    let spec = "
  step: 30s
  nodePools: [{name: cpu, replicas: 1}]
  workloads: [{trace: {path: jobs.csv}}]
  timeline:
  - {at: 2m, fail: {kind: crash, share: 100%}}
  - {at: 14m, fail: {kind: not-ready, name: cpu-000000}}
  - {at: 20m, heal: {pool: cpu}}
  - {at: 22m, fail: {kind: reboot, pool: cpu}, for: 2m}
";
    let ran = Ran::ok(&sandbox, spec, "");
    assert_near(
        number(ran.job("crashed"), "finishSeconds"),
        120.0 + 300.0 + 30.0,
        30.0,
    );
    assert_near(
        number(ran.job("blocked"), "waitSeconds"),
        300.0 + 20.0,
        20.0,
    );
    assert_near(
        number(ran.job("rebooted"), "startSeconds"),
        24.0 * 60.0 + 20.0,
        20.0,
    );
}

#[test]
fn with_no_virtual_clock_it_runs_in_real_time_and_says_so_first() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in/jobs.csv",
        "name,submit,duration,cpu\na,0,2,1\nb,1,2,1\ngiant,0,1,2\n",
    );
    let spec = "
  options: {clock: real}
  nodePools: [{name: cpu, replicas: 1, allocatable: {cpu: 1}}]
  workloads: [{trace: {path: jobs.csv}}]
";
    let output = command(&sandbox, spec, "").run();
    // Jobs this short are rightly not valid on a machine that is busy.
    let code = i32::from(output.stderr.contains("the machine's own lag"));
    let ran = Ran::read(&sandbox, output, code);
    assert!(
        ran.output
            .stderr
            .starts_with("warning: default runs in real time"),
        "{}",
        ran.output
    );
    assert_eq!(
        (
            ran.figure("default/completed"),
            ran.figure("default/neverFit")
        ),
        (2.0, 1.0)
    );
    assert!(ran.figure("default/makespanSeconds") >= 3.9);
    assert!(ran.results["variants"]["default"]["stepSeconds"].is_null());
}

#[test]
fn public_traces_play() {
    let Some(traces) = corpus("traces") else {
        return;
    };
    let sandbox = Sandbox::new();
    let spec = "
  duration: 6m
  nodePools:
  - {name: openb, path: TRACES/openb_nodes.csv, replicas: 3}
  - {name: gpu, replicas: 1, allocatable: {nvidia.com/gpu: 8}}
  workloads:
  - trace: {path: TRACES/openb_pods_day148.csv}
  - trace: {path: TRACES/simkube_bare-pods.sktrace}
  - trace: {path: TRACES/simkube_cronjob.sktrace}
  - {trace: {path: TRACES/evalys_easy_mediumWL_head.swf}, at: 5m50s}
";
    let output = command(
        &sandbox,
        &spec.replace("TRACES", traces.to_str().unwrap()),
        "",
    )
    .run();
    let code = i32::from(output.stderr.contains("the machine's own lag"));
    let ran = Ran::read(&sandbox, output, code);
    assert_eq!(ran.job("openb-pod-7389")["submitSeconds"], "186.000");
    assert_eq!(ran.job("openb-pod-7389")["durationSeconds"], "85.000");
    assert_eq!(
        ran.job("testing/bare-pod-1781282509")["durationSeconds"],
        "30.000"
    );
    assert_eq!(ran.job("10")["pods"], "2");
    let of_cron = ran
        .jobs
        .iter()
        .filter(|job| job["name"].starts_with("default/hello-simkube-"));
    assert!(of_cron.filter(|job| job["status"] == "completed").count() >= 2);
}

/// Each has expectations of its own. The report's test runs the third.
#[test]
fn the_examples_meet_their_expectations() {
    for example in ["packing", "sizing"] {
        let sandbox = Sandbox::new();
        let path = repository(&format!("examples/{example}/scenario.yaml"));
        let ran = Ran::read(&sandbox, sandbox.kwokctl("run").arg(path).run(), 0);
        assert_eq!(ran.results["expectations"][0]["met"], true);
    }
}
