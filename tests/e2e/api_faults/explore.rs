use std::collections::BTreeSet;
use std::time::Duration;

use kwok_api::object::{items, text};
use kwok_api::shell;
use kwok_tests::{Cluster, Cmd, Components, eventually, eventually_within, repository};
use rustix::process::Signal;
use serde_json::{Value, json};

const STEPS: &str = "--setup crd.yaml --apply database.yaml --apply fewer-users.yaml";

/// With the example's files in it.
fn sandbox() -> Cluster {
    let cluster = Cluster::unborn();
    for file in [
        "api.py",
        "controller.py",
        "crd.yaml",
        "database.yaml",
        "fewer-users.yaml",
    ] {
        cluster.write(
            file,
            std::fs::read(repository("examples/explore").join(file)).unwrap(),
        );
    }
    cluster
}

/// The interpreter itself, since a version manager's wrapper is slow to start.
fn python(arguments: &str) -> String {
    let path = Cmd::new("python3")
        .args(["-c", "import sys; print(sys.executable)"])
        .ok();
    format!("{} {arguments}", shell::quote(path.trim()))
}

fn explore(sandbox: &Cluster, controller: &str, flags: &str) -> Cmd {
    sandbox
        .kwokctl("explore --budget 30m --controller")
        .arg(controller)
        .words(flags)
}

/// The exit code must agree with it.
fn outcome(command: Cmd) -> Value {
    let mut running = command.words("-o json").spawn();
    // On an overloaded machine this outlasts the harness's limit for a command.
    eventually_within(Duration::from_mins(35), "it to end", || {
        !running.is_running()
    });
    let output = running.wait();
    let outcome: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}"));
    assert_eq!(
        output.code,
        Some(items(&outcome["findings"]).len().min(1) as i32),
        "{output}"
    );
    outcome
}

/// The faults of each, with its gravest difference.
fn findings(outcome: &Value) -> BTreeSet<String> {
    let line = |it: &Value| {
        let gravest = &it["differences"][0];
        let words = [&it["faults"], &gravest["symptom"], &gravest["object"]].map(text);
        words.join(" ").trim_end().to_owned()
    };
    items(&outcome["findings"]).iter().map(line).collect()
}

fn assert_clean(outcome: &Value, runs: usize) {
    assert_eq!(
        (&outcome["findings"], &outcome["tried"]),
        (&json!([]), &json!(runs)),
        "{outcome:#}"
    );
    assert!(items(&outcome["unreached"]).len() < runs / 2, "{outcome:#}");
}

fn wait_until_nothing_runs(sandbox: &Cluster, mark: &str) {
    eventually("its processes to end", || {
        !sandbox
            .command("ps")
            .words("-A -ww -o args")
            .ok()
            .contains(mark)
    });
}

#[test]
fn the_four_planted_bugs_are_found() {
    let sandbox = sandbox();
    let found = outcome(
        explore(&sandbox, &python("controller.py"), STEPS)
            .words("--temporary --max-findings 4 --settle 10s --patience 2m"),
    );
    let planted = [
        "kill:1:create:secrets:1 missing ConfigMap default/shop-settings",
        "lose:1:create:pods:1 duplicate Pod default/shop-server-*",
        "hide:2 leak Secret default/shop-user-bob",
        "stale:4:3 replaced PersistentVolumeClaim default/shop-data",
    ];
    assert_eq!(
        findings(&found),
        planted.map(str::to_owned).into(),
        "{found:#}"
    );
    assert!(
        items(&found["ignored"]).contains(&json!("Secret default/shop-admin: data.password")),
        "{found:#}"
    );
    wait_until_nothing_runs(
        &sandbox,
        sandbox.workdir().join("clusters").to_str().unwrap(),
    );
}

#[test]
fn the_corrected_controller_passes_and_faults_shrink_to_a_command_that_repeats_them() {
    let cluster = sandbox();
    cluster
        .kwokctl("create cluster --wait 5m --clock virtual --heartbeats off --nodes 1")
        .ok();
    cluster.kubectl("create configmap mine").ok();
    let quick = format!("{STEPS} --settle 10s --patience 1m");
    // As far as the last of the four bugs.
    assert_clean(
        &outcome(
            explore(&cluster, &python("controller.py --fixed"), &quick).words("--max-runs 16"),
        ),
        16,
    );

    let three = "--replay lose:1:create:secrets:1,hide:2,restart:1";
    let output = explore(&cluster, &python("controller.py"), &quick)
        .words(three)
        .run();
    let repeat = output
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("  Repeat: "));
    let repeat = repeat.unwrap_or_else(|| panic!("{output}"));
    assert!(
        repeat.ends_with("--patience 1m --replay hide:2"),
        "{output}"
    );
    let again = cluster.command("sh").args(["-c", repeat]).run();
    assert_eq!(again.code, Some(1), "{again}");
    for words in [
        "leak: Secret default/shop-user-bob",
        "[explore] FAULT hide:2",
        "listing again: 410",
    ] {
        assert!(again.stdout.contains(words), "{again}");
    }
    let ignoring = explore(&cluster, &python("controller.py"), &quick)
        .words("--replay hide:2 --ignore secrets");
    assert_eq!(outcome(ignoring)["findings"], json!([]));

    assert!(
        cluster
            .get("/api/v1/namespaces/default/configmaps/mine")
            .is_some()
    );
    assert!(
        cluster
            .list("/api/v1/namespaces/default/secrets")
            .is_empty()
    );
    assert!(!cluster.kubectl("get crd").ok().contains("databases"));
}

#[test]
fn stuck_finalizers_and_hot_loops_are_found_and_mistakes_leave_nothing() {
    let cluster = sandbox();
    cluster.write("unruly.py", include_str!("unruly.py"));
    cluster.write(
        "nameless.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {}\n",
    );
    for (controller, flags, words) in [
        ("./absent", STEPS, "there is no such file"),
        ("./api.py", STEPS, "not an executable file"),
        ("sh 'open", STEPS, "open quote"),
        ("sh", "--apply nameless.yaml", "nameless.yaml:3"),
        ("sh", "--apply crd.yaml", "nothing to apply"),
        (
            "sh",
            "--apply database.yaml --only crash",
            "the families are",
        ),
        (
            "sh",
            "--apply database.yaml --replay hide:4",
            "a run with 3 steps",
        ),
        (
            "sh",
            "--apply database.yaml --settle 0s",
            "--settle must be",
        ),
        ("sh", STEPS, "there is no cluster"),
    ] {
        let error = explore(&cluster, controller, flags).fails();
        assert!(error.contains(words), "{controller} {flags}: {error}");
    }
    cluster
        .kwokctl("create cluster --wait 5m --clock virtual --heartbeats off")
        .ok();
    let error = explore(&cluster, "sh -c 'echo no licence; exit 3'", STEPS).fails();
    assert!(
        error.contains("ended as it started (exit status: 3)") && error.contains("no licence"),
        "{error}"
    );
    assert!(!cluster.kubectl("get crd").ok().contains("databases"));

    let flags =
        "--apply crd.yaml --apply database.yaml --delete database.yaml --settle 20s --patience 1m";
    let found = outcome(
        explore(&cluster, &python("unruly.py"), flags).words("--only kill,lose --max-findings 2"),
    );
    let planted = [
        "kill:2:delete:configmaps:1 stuck-finalizer Database default/shop",
        "lose:1:create:configmaps:1 no-rest",
    ];
    assert_eq!(
        findings(&found),
        planted.map(str::to_owned).into(),
        "{found:#}"
    );

    cluster.write(
        "held.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: held, finalizers: [example.com/nobody]}}",
    );
    let held = explore(
        &cluster,
        &python("controller.py"),
        "--setup crd.yaml --apply held.yaml --settle 5s --patience 20s",
    );
    assert_eq!(
        findings(&outcome(held)),
        ["none stuck-finalizer Secret default/held".to_owned()].into()
    );

    let mark = format!("controller.py {}", cluster.name());
    for signal in [Signal::INT, Signal::KILL] {
        let mut running = explore(&cluster, &python(&mark), STEPS).spawn();
        eventually("the controller to act", || {
            !cluster
                .list("/api/v1/namespaces/default/secrets")
                .is_empty()
        });
        running.signal(signal);
        let output = running.wait();
        wait_until_nothing_runs(&cluster, &mark);
        if signal == Signal::INT {
            assert_eq!(output.code, Some(130), "{output}");
            assert!(
                cluster
                    .list("/api/v1/namespaces/default/secrets")
                    .is_empty()
            );
        }
    }
}

#[test]
fn the_deployment_and_job_controllers_raise_no_false_alarm() {
    let cluster = Cluster::unborn();
    let without = "kube-controller-manager=controllers=*,-deployment-controller,-job-controller";
    cluster
        .kwokctl("create cluster --wait 5m --clock virtual --heartbeats off --nodes 2 --extra-args")
        .arg(without)
        .ok();
    let template = |image: &str, policy: &str| json!({"metadata": {"labels": {"app": policy}}, "spec": {"restartPolicy": policy, "containers": [{"name": "main", "image": image}]}});
    let deployment = |image: &str| {
        let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "Always"}}, "template": template(image, "Always")});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    };
    let spec = json!({"completions": 2, "template": template("work", "Never")});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec});
    cluster.write("first.yaml", format!("{}\n---\n{job}", deployment("web:1")));
    cluster.write("second.yaml", deployment("web:2").to_string());
    let manager = format!(
        "{} --kubeconfig {{kubeconfig}} --controllers deployment-controller,job-controller --leader-elect=false --secure-port 0",
        shell::path(Components::get().path("kube-controller-manager"))
    );
    let flags = "--apply first.yaml --apply second.yaml --settle 15s --patience 6m";
    let explore = || explore(&cluster, &manager, flags);
    assert_clean(
        &outcome(explore().words("--only kill,lose,hide --max-runs 15")),
        15,
    );

    // This one is real: shown a Job from before its pods, the controller runs the finished Job again.
    let found = outcome(explore().words("--replay stale:2:1 --patience 1m"));
    let again = "stale:2:1 duplicate Pod default/work-*".to_owned();
    assert_eq!(findings(&found), [again].into(), "{found:#}");
    let (_, after_restart) = text(&found["findings"][0]["log"])
        .split_once("FAULT")
        .unwrap();
    assert!(after_restart.contains("wrote: create pods"), "{found:#}");
}
