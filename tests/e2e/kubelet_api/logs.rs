use std::io::Write;

use kwok_tests::{Cluster, eventually};

use super::over;

pub(super) const CURRENT: &str =
    "2020-01-01T00:00:00Z stdout F one\n2020-01-01T00:01:00Z stderr F two\n";
pub(super) const PREVIOUS: &str = "plain text\n";

pub(super) fn from_files(cluster: &Cluster) {
    for (flags, expected) in [
        ("", "one\ntwo\n"),
        (
            "--tail 1 --timestamps",
            "2020-01-01T00:01:00.000000000Z two\n",
        ),
        ("--since-time 2020-01-01T00:00:30Z", "two\n"),
        ("--since 1h", ""),
        ("--previous", PREVIOUS),
    ] {
        assert_eq!(
            cluster.kubectl("logs web -c app").words(flags).ok(),
            expected,
            "{flags}"
        );
    }
    std::fs::remove_file(cluster.path("logs/before.log")).unwrap();
    let error = cluster.kubectl("logs web -c app --previous").fails();
    assert!(error.contains("before.log: No such file"), "{error}");
}

pub(super) fn of_a_simulated_life(cluster: &Cluster) {
    cluster.apply("---\n{apiVersion: v1, kind: Pod, metadata: {name: task}, spec: {nodeName: own-addresses, restartPolicy: Never, containers: [{name: task, image: task}]}}");
    cluster.wait_phase("default", "task", "Running");
    let mut follow = cluster.kubectl("logs task --follow").spawn();
    follow.wait_for_output("container task started");
    cluster
        .kubectl("annotate pod task kwok.sim/run-for=0s kwok.sim/exit-code=5")
        .ok();
    let log = follow.wait().success().stdout;
    assert!(
        log.ends_with("container task exited with code 5 (Error)\n"),
        "{log}"
    );
    assert_eq!(cluster.kubectl("logs task").ok(), log);
}

pub(super) fn follow_and_attach(cluster: &Cluster, websockets: &str) {
    let mut file = std::fs::File::options()
        .append(true)
        .open(cluster.path("logs/app.log"))
        .unwrap();
    let mut follow = cluster.kubectl("logs web -c app --follow").spawn();
    follow.wait_for_output("two\n");
    let attach = over(websockets, cluster.kubectl("attach web -c app")).spawn();
    // Nothing says when the attachment begins, so the lines are repeated until it has.
    let (out, error) = (
        format!("out {websockets}\n"),
        format!("error {websockets}\n"),
    );
    eventually("attach to show both streams", || {
        write!(
            file,
            "2020-01-02T00:00:00Z stdout F {out}2020-01-02T00:00:00Z stderr F {error}"
        )
        .unwrap();
        attach.stdout().contains(&out) && attach.stderr().contains(&error)
    });
    assert!(!attach.stdout().contains("one\n"));
    follow.wait_for_output(&error);
    let refused = over(websockets, cluster.kubectl("attach web -c plain")).fails();
    assert!(
        refused.contains("no Attach or ClusterAttach rule"),
        "{refused}"
    );
}
