//! `kwokctl time`, and the other commands on a virtual clock.

use std::time::Instant;

use kwok_api::object::{condition, items, text};
use kwok_tests::{Cluster, Sandbox, free_port, http_get, prometheus};
use rustix::process::{Pid, Signal};
use serde_json::Value;

use super::{clock, member, offset, seconds};

const OWN_COMPONENT: &str = "
kind: KwokctlConfiguration
apiVersion: config.kwok.x-k8s.io/v1alpha1
components: [{name: own, binary: sleep, args: [1000d]}]
";

#[test]
fn every_command_works_on_a_virtual_clock() {
    let (cluster, port) = (Cluster::unborn(), free_port());
    cluster.write("own.yaml", OWN_COMPONENT);
    let create =
        format!("create cluster --clock virtual --nodes 1 -c own.yaml --prometheus-port {port}");
    let create = cluster.kwokctl(&create).env_remove("KWOK_RUNTIME");
    create
        .env("KWOK_PROMETHEUS_BINARY", prometheus().unwrap())
        .ok();
    let members = clock(&cluster)["members"].take();
    let names: Vec<_> = items(&members).iter().map(|it| text(&it["name"])).collect();
    let components = "etcd kube-apiserver kube-apiserver-egress kube-controller-manager kube-scheduler kwok-controller own prometheus";
    assert_eq!(names.join(" "), components);

    cluster.kwokctl("time advance 20m --step 5s").ok();
    assert_eq!(offset(&cluster), 1200.0);
    let now = seconds(&clock(&cluster)["now"]);
    let scraped = http_get(&format!("http://127.0.0.1:{port}/api/v1/query?query=up")).unwrap();
    let scraped: Value = serde_json::from_str(&scraped).unwrap();
    assert!(scraped["data"]["result"][0]["value"][0].as_f64().unwrap() >= now as f64);

    commands_write_virtual_times(&cluster, now);
    an_advance_ends_at_its_goal(&cluster);
    a_program_keeps_its_id_signals_and_code(&cluster);
    nothing_skips_past_a_hold_or_a_busy_member(&cluster);
    mistakes_skip_nothing(&cluster);

    let began = Instant::now();
    cluster.kwokctl("time advance 19s --speed 20").ok();
    assert!(began.elapsed().as_secs_f64() >= 1.0);

    let mut run = cluster.kwokctl("time run").spawn();
    run.wait_for_output("Fast-forwarding");
    // Its own limit is real, and its writes are not disturbed.
    cluster
        .kwokctl("scale pod beside --replicas 20 --wait 3m")
        .ok();
    let scheduler = member(&cluster, "kube-scheduler").unwrap();
    rustix::process::kill_process(Pid::from_raw(scheduler as i32).unwrap(), Signal::KILL).unwrap();
    let ended = run.wait();
    assert!(
        ended.code == Some(1) && ended.stderr.contains("kube-scheduler is stopped"),
        "{ended}"
    );
}

fn commands_write_virtual_times(cluster: &Cluster, earliest: i64) {
    cluster.kwokctl("scale node api --wait 3m").ok();
    cluster.kwokctl("scale node direct --direct --wait 3m").ok();
    cluster
        .kwokctl("scale pod direct --direct --spread --wait 3m")
        .ok();
    for path in [
        "nodes/api-000000",
        "nodes/direct-000000",
        "namespaces/default/pods/direct-000000",
    ] {
        let object = cluster.get(&format!("/api/v1/{path}")).unwrap();
        assert!(
            seconds(&object["metadata"]["creationTimestamp"]) >= earliest,
            "{path}"
        );
        assert!(
            seconds(&condition(&object, "Ready")["lastTransitionTime"]) >= earliest,
            "{path}"
        );
    }
    // kubectl works out the ages of events itself.
    cluster.kwokctl("time advance 1m").ok();
    let described = cluster.kwokctl("kubectl describe node api-000000").ok();
    assert!(
        described.contains("RegisteredNode") && !described.contains("<invalid>"),
        "{described}"
    );
}

fn an_advance_ends_at_its_goal(cluster: &Cluster) {
    cluster.apply(
        "{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {template: {
          metadata: {annotations: {kwok.sim/run-for: 5m}},
          spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}",
    );
    let until = "--step 5s --until job/train:condition=Complete";
    let early = cluster.kwokctl(&format!("time advance 1m {until}")).fails();
    assert!(early.contains("did not come about within 1m0s"), "{early}");
    cluster.kwokctl(&format!("time advance 2h {until}")).ok();
    let (reached, job) = (
        clock(cluster),
        cluster.get("/apis/batch/v1/namespaces/default/jobs/train"),
    );
    let started = seconds(&job.unwrap()["status"]["startTime"]);
    assert!((300..420).contains(&(seconds(&reached["now"]) - started)));
    cluster.kwokctl(&format!("time advance 2h {until}")).ok();
    assert_eq!(clock(cluster)["offsetSeconds"], reached["offsetSeconds"]);
}

fn a_program_keeps_its_id_signals_and_code(cluster: &Cluster) {
    for action in ["exec", "hold"] {
        let shell = |script: &str| {
            cluster
                .kwokctl(&format!("time {action} -- sh -c"))
                .arg(script)
        };
        let program = shell("echo $$ $KUBECONFIG; exit 7")
            .env_remove("KUBECONFIG")
            .spawn();
        let expected = format!("{} {}\n", program.pid(), cluster.kubeconfig().display());
        let ended = program.wait();
        assert_eq!((ended.code, ended.stdout), (Some(7), expected));

        let mut program = shell("echo up; exec sleep 1000d").spawn();
        program.wait_for_output("up");
        program.signal(Signal::TERM);
        assert_eq!(program.wait().code, None);
        let absent = cluster
            .kwokctl(&format!("time {action} -- ./absent"))
            .fails();
        assert!(absent.contains("cannot run ./absent"), "{absent}");
    }
}

fn nothing_skips_past_a_hold_or_a_busy_member(cluster: &Cluster) {
    for (action, script, cause) in [
        ("hold", "echo up; exec sleep 1000d", "holds it"),
        ("exec", "echo up; while :; do :; done", "is busy"),
    ] {
        let mut program = cluster
            .kwokctl(&format!("time {action} -- sh -c"))
            .arg(script)
            .spawn();
        program.wait_for_output("up");
        let before = offset(cluster);
        let mut advance = cluster.kwokctl("time advance 10s").spawn();
        advance.wait_for_output(&format!("sh (process {}) {cause}", program.pid()));
        assert_eq!(offset(cluster), before);
        let second = cluster.kwokctl("time advance 1s").fails();
        assert!(second.contains("already has a driver"), "{second}");
        // Killed, and not yet reaped.
        program.signal(Signal::KILL);
        advance.wait().success();
        assert_eq!(offset(cluster), before + 10.0);
    }
}

fn mistakes_skip_nothing(cluster: &Cluster) {
    let before = offset(cluster);
    for (line, message) in [
        ("-1h", "is negative"),
        ("1day", "is not a duration"),
        ("1h --step 0s", "is not between"),
        ("1h --step 1h", "is not between"),
        ("1h --speed 0.5", "is not above 1"),
        ("1h --until job/train", "is nothing to wait for"),
        ("1h --until jbo/train:delete", "has no kind"),
        ("999999h", "50 years"),
    ] {
        let refusal = cluster.kwokctl("time advance").words(line).fails();
        assert!(refusal.contains(message), "{line}: {refusal}");
    }
    let planned = cluster.kwokctl("time advance 1h --dry-run").ok();
    assert_eq!(planned, "# Skip 1h0m0s, in steps of 1s\n");
    assert_eq!(offset(cluster), before);
}

#[test]
fn where_the_clock_cannot_work_it_is_refused_at_once() {
    let sandbox = Sandbox::new();
    let refusal = sandbox
        .kwokctl("create cluster --clock virtual --runtime docker")
        .fails();
    assert!(
        refusal.contains("cannot reach into containers"),
        "{refusal}"
    );

    let script = sandbox.write("forbid.py", include_str!("programs/forbid_ptrace.py"));
    let forbidden = sandbox.command("python3").arg(script);
    let refusal = forbidden
        .words("kwokctl create cluster --clock virtual")
        .fails();
    assert!(
        refusal.contains("cannot trace the program") && refusal.contains("seccomp"),
        "{refusal}"
    );
    assert!(!sandbox.cluster_dir("kwok").exists());

    let real = Cluster::shared();
    assert_eq!((offset(real), member(real, "etcd")), (0.0, None));
    let refusal = real.kwokctl("time advance 1s").fails();
    assert!(refusal.contains("is on the real clock"), "{refusal}");
}
