//! Real programs of each kind as members. Each says `up`, waits for ten minutes, and says `done`.

use std::os::unix::fs::PermissionsExt;

use kwok_tests::{Cluster, Cmd, Components, eventually, repository};

use super::member;

#[test]
fn programs_of_every_kind_follow_the_clock() {
    let cluster = Cluster::unborn();
    // LD_PRELOAD cannot hold such a path.
    let work_dir = cluster.path("a b");
    let kwokctl = |line: &str| cluster.kwokctl(line).env("KWOK_WORKDIR", &work_dir);
    kwokctl("create cluster --clock virtual --ephemeral").ok();
    kwokctl("time advance 5m --step 5s").ok();

    let source = |name: &str| repository("tests/e2e/clock/programs").join(name);
    let rustc = Cmd::new("rustc").arg(source("threads.rs")).arg("-o");
    rustc.arg(cluster.path("threads")).ok();
    let script = cluster.write("script", include_str!("programs/threads.py"));
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o700)).unwrap();
    let exec = || kwokctl("time exec --");
    let mut programs = [
        exec().arg("./threads"),
        exec().arg("./script"),
        exec().arg("python3").arg(source("event_loop.py")),
        exec().arg("node").arg(source("timers.js")),
        exec().arg("java").arg(source("Threads.java")),
    ]
    .map(Cmd::spawn);
    programs.iter_mut().for_each(|it| it.wait_for_output("up"));
    let kubectl = exec()
        .arg(Components::get().path("kubectl"))
        .env_remove("KUBECONFIG");
    let mut go = kubectl
        .words("wait --for delete namespace/default --timeout 10m -v 6")
        .spawn();
    go.wait_for_output("watch=true");

    kwokctl("time advance 6m --step 5s").ok();
    assert!(go.is_running());
    for program in &programs {
        assert_eq!(program.stdout(), "up\n", "{}", program.stderr());
    }
    kwokctl("time advance 5m --step 5s").ok();
    assert!(go.wait().stderr.contains("timed out waiting"));
    for mut program in programs {
        // Then each waits for a moment with nobody driving, which must not take the whole offset.
        eventually("it to end", || !program.is_running());
        assert_eq!(program.wait().success().stdout, "up\ndone\n");
    }
    kwokctl("delete cluster").ok();
}

#[test]
fn a_member_that_leaves_the_clock_is_named() {
    let cluster = Cluster::create("--clock virtual");
    let mut stray = cluster
        .kwokctl("time exec -- env -i /bin/sh -c 'echo up; exec /bin/sleep 1000d'")
        .spawn();
    stray.wait_for_output("up");
    assert_eq!(member(&cluster, "env"), None);
    let refusal = cluster.kwokctl("time advance 1s").fails();
    assert!(
        refusal.contains(&format!("env (process {}) has become", stray.pid())),
        "{refusal}"
    );
}
