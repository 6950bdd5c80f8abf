//! `kwokctl with`, and the library under it.

use std::os::unix::process::CommandExt;
use std::path::Path;

use kwok_tests::{Cluster, Cmd, Sandbox, block_on, eventually, python_with, repository};
use rustix::process::{Pid, Signal, kill_process};

/// In a group of its own, so that it has no terminal even if the tests have one.
fn with(sandbox: &Sandbox, flags: &str) -> Cmd {
    let mut command = sandbox.kwokctl("with --wait 5m").words(flags).into_std();
    command.process_group(0);
    Cmd::from(command).arg("--")
}

fn is_running(sandbox: &Sandbox, pid: &str) -> bool {
    let state = sandbox.command("ps").words("-o state= -p").arg(pid.trim());
    state.run().stdout.starts_with(['R', 'S', 'D', 'T'])
}

#[track_caller]
fn assert_leaves_nothing(sandbox: &Sandbox) {
    let clusters = sandbox.workdir().join("clusters");
    eventually("the components to end", || {
        let processes = sandbox.command("ps").words("-A -ww -o args").ok();
        !processes.contains(clusters.to_str().unwrap())
    });
    eventually("the directories to go", || {
        let mut entries = std::fs::read_dir(&clusters).into_iter().flatten();
        !entries.any(|entry| entry.unwrap().path().is_dir())
    });
    assert!(!sandbox.user_kubeconfig().exists());
}

#[test]
fn pythons_client_runs_its_tests() {
    let python = python_with(&["kubernetes==37.0.2", "pytest==8.4.2"]).join("python");
    let sandbox = Cluster::unborn();
    let pytest = with(&sandbox, "--nodes 1")
        .arg(python)
        .words("-B -m pytest -p no:cacheprovider");
    let said = pytest.arg(repository("examples/python-tests")).ok();
    assert!(said.contains("3 passed"), "{said}");
    assert!(!sandbox.workdir().join("failed").exists());
    assert_leaves_nothing(&sandbox);
}

#[test]
fn two_run_at_once_and_neither_a_signal_nor_a_kill_leaves_anything() {
    let sandbox = Cluster::unborn();
    let script = r#"trap 'kubectl get nodes -o name; exit 7' TERM; trap 'echo got-int' INT
        (trap '' INT TERM; exec sleep 900) & echo $! > "$1"
        echo "$USE_EXISTING_CLUSTER [$KUBERNETES_SERVICE_HOST] started"; while :; do wait; done"#;
    let start = |flags, file| {
        let with = with(&sandbox, flags).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        with.args(["sh", "-c", script, "sh", file]).spawn()
    };
    let (mut ended, mut killed) = (start("--nodes 1", "ended"), start("", "killed"));
    ended.wait_for_output("true [] started");
    killed.wait_for_output("started");
    assert_eq!(
        Sandbox::kwokctl(&sandbox, "get clusters")
            .ok()
            .lines()
            .count(),
        2
    );
    assert!(is_running(&sandbox, &sandbox.read("killed")));
    killed.signal(Signal::KILL);

    ended.signal(Signal::INT);
    ended.wait_for_output("got-int");
    ended.signal(Signal::TERM);
    let ended = ended.wait();
    assert_eq!(ended.code, Some(7), "{ended}");
    assert!(
        ended
            .stdout
            .ends_with("started\ngot-int\nnode/node-000000\n"),
        "{ended}"
    );
    let logs = ended.stderr.split("logs are in ").nth(1).unwrap().trim();
    assert!(
        Path::new(logs)
            .join("components/kube-apiserver.log")
            .exists()
    );
    for file in ["ended", "killed"] {
        eventually("the command's child to end", || {
            !is_running(&sandbox, &sandbox.read(file))
        });
    }
    assert_leaves_nothing(&sandbox);
}

#[test]
fn on_a_terminal_the_command_reads_it_and_hears_ctrl_c_once() {
    // A Python handler would not run for a signal that comes just before a read. The pipe gets a byte for each.
    const SCRIPT: &str = r#"
import os, select, signal, subprocess
signals, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
signal.signal(signal.SIGINT, lambda *_: None)
child = subprocess.Popen(["sleep", "900"], start_new_session=True)
with open("pids", "w") as pids:
    print(os.getppid(), child.pid, file=pids)
print("started", flush=True)
heard = 0
while True:
    if signals in select.select([signals, 0], [], [])[0]:
        heard += len(os.read(signals, 1))
        print("heard", flush=True)
    else:
        print(f"{input()}:{heard}.", flush=True)
"#;
    let sandbox = Cluster::unborn();
    // The shell stays, or the terminal would hang up on the command and do kwokctl's work.
    let terminal = sandbox
        .command("sh")
        .args(["-c", r#"trap : INT; "$@"; read -r _"#, "sh"])
        .words("kwokctl with --wait 5m -- python3 -c")
        .arg(SCRIPT)
        .on_terminal();
    let exchange = |keys: &str, until: &str| {
        terminal.press(keys);
        terminal.read_until(until)
    };
    exchange("", "started");
    let pids = sandbox.read("pids");
    let (kwokctl, child) = pids.split_once(' ').unwrap();
    let kwokctl = Pid::from_raw(kwokctl.parse().unwrap()).unwrap();
    exchange("\x03", "heard");
    assert!(exchange("typed\n", ".").ends_with("typed:1."));
    kill_process(kwokctl, Signal::INT).unwrap();
    exchange("", "heard");
    assert!(exchange("sent\n", ".").ends_with("sent:2."));

    assert!(is_running(&sandbox, child));
    kill_process(kwokctl, Signal::KILL).unwrap();
    eventually("the command's child to end", || {
        !is_running(&sandbox, child)
    });
    drop(terminal);
    assert_leaves_nothing(&sandbox);
}

#[test]
fn mistakes_get_a_message_and_leave_nothing() {
    let sandbox = Cluster::unborn();
    sandbox.write("script.sh", "");
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = busy.local_addr().unwrap().port().to_string();
    let busy_port = format!("--kube-apiserver-port {port}");
    for (flags, command, message) in [
        ("", "", "<COMMAND>"),
        ("--nodez 3", "true", "--nodes"),
        ("--ephemeral", "true", "takes no --ephemeral"),
        ("--kubeconfig mine", "true", "takes no --kubeconfig"),
        ("", "no-such-program", "not on PATH"),
        ("", "./script.sh", "not an executable file"),
        ("", "'make test'", "sh -c"),
        (&busy_port, "true", &port),
    ] {
        let said = with(&sandbox, flags).words(command).fails();
        assert!(said.contains(message), "{flags} -- {command}: {said}");
    }
    let plan = with(&sandbox, "--dry-run").words("make 'a test'").ok();
    assert!(
        plan.ends_with("make 'a test'\n# Delete the cluster\n"),
        "{plan}"
    );
    assert_leaves_nothing(&sandbox);
}

/// It runs itself again under `with`, and there finds the cluster.
#[test]
fn a_rust_test_finds_its_cluster() {
    const INSIDE: &str = "KWOK_TEST_UNDER_WITH";
    if std::env::var_os(INSIDE).is_none() {
        let sandbox = Cluster::unborn();
        let name = std::thread::current().name().unwrap().to_owned();
        let this_test = with(&sandbox, "--nodes 1").arg(std::env::current_exe().unwrap());
        let said = this_test.args([&name, "--exact"]).env(INSIDE, "1").ok();
        assert!(said.contains("1 passed"), "{said}");
        return assert_leaves_nothing(&sandbox);
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(async {
        let cluster = kwok::Cluster::current().await.unwrap();
        let pods = kwok::Scale::pods(3).wait(kwok_tests::DEADLINE);
        cluster.scale(&pods).await.unwrap();
        let busy = cluster.state().await.unwrap();
        assert_eq!(cluster.reset().await.unwrap().removed, 3);
        assert_eq!(cluster.reset_to(&busy).await.unwrap().recreated, 3);
        let census = || block_on(cluster.overview()).unwrap().census.unwrap();
        eventually("three pods", || census().pods.get("Running") == Some(&3));

        // One inside another has a cluster of its own, and a signal is reported as a shell would.
        let inner = Cmd::new("kwokctl").words("with --wait 5m -- sh -c");
        let inner = inner
            .arg("kwokctl kubectl get nodes -o name; kill -USR1 $$")
            .run();
        let signalled = Some(128 + Signal::USR1.as_raw());
        assert_eq!(
            (inner.code, inner.stdout.as_str()),
            (signalled, ""),
            "{inner}"
        );
    });
}
