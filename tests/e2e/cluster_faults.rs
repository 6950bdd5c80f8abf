//! Interruptions, crashes, races and exhaustion, and the way back from each.

use std::os::unix::fs::PermissionsExt;

use kwok_client::{Request, Resource};
use kwok_tests::{Background, Cluster, Cmd, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::traces::{assert_nothing_left, kill, pid_of, processes_mentioning, processes_of};

/// The least that is a cluster, and so the quickest to start.
const SMALL: &str = "create cluster --wait 5m --components etcd,kube-apiserver";

fn held_at(command: Cmd, step: &str) -> Background {
    let mut command = command.env("KWOK_TEST_HOLD_AT", step).spawn();
    command.wait_for_output(&format!("holding at {step}"));
    command
}

fn interrupt(command: Cmd, step: &str, signal: Signal) {
    let mut command = held_at(command, step);
    command.signal(signal);
    let expected = (signal == Signal::INT).then_some(130);
    let output = command.wait();
    assert_eq!(output.code, expected, "at {step}: {output}");
}

/// Ctrl-C cleans up by itself; after kill -9 the next command does.
fn assert_cleaned_up(cluster: &Cluster, signal: Signal) {
    if signal == Signal::KILL {
        let error = cluster.kwokctl("get components").fails();
        assert!(error.contains("there is no cluster"), "{error}");
    }
    assert_nothing_left(cluster);
}

#[test]
fn an_interrupted_creation_is_undone() {
    let cluster = Cluster::unborn();
    for step in [
        "claimed",
        "written",
        "etcd-listening",
        "kube-apiserver-listening",
        "ready",
        "context-added",
    ] {
        for signal in [Signal::INT, Signal::KILL] {
            interrupt(cluster.kwokctl(SMALL), step, signal);
            assert_cleaned_up(&cluster, signal);
        }
    }
    interrupt(
        cluster.kwokctl(SMALL),
        "kube-apiserver-listening",
        Signal::KILL,
    );
    cluster.kwokctl(SMALL).ok();
    assert_eq!(
        processes_of(&cluster).len(),
        2,
        "a second creation starts afresh"
    );
}

#[test]
fn an_interrupted_deletion_is_finished() {
    let cluster = Cluster::unborn();
    for step in ["marked", "destroyed", "context-removed", "renamed"] {
        for signal in [Signal::INT, Signal::KILL] {
            cluster.kwokctl(SMALL).ok();
            interrupt(cluster.kwokctl("delete cluster"), step, signal);
            assert_cleaned_up(&cluster, signal);
        }
    }
}

#[test]
fn a_restore_happens_wholly_or_not_at_all() {
    let cluster = Cluster::unborn();
    cluster.kwokctl(SMALL).ok();
    cluster.kwokctl("snapshot save --path saved.db").ok();
    let saved = std::fs::read(cluster.path("saved.db")).unwrap();
    assert_eq!(
        cluster
            .path("saved.db")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert!(
        cluster
            .kwokctl("snapshot save --path saved.db")
            .fails()
            .contains("already exists")
    );
    assert!(saved == std::fs::read(cluster.path("saved.db")).unwrap());
    let has_newer_data = || {
        cluster
            .kwokctl("kubectl get namespaces -o name")
            .ok()
            .contains("newer")
    };
    let restore = || cluster.kwokctl("snapshot restore --path saved.db");
    cluster.kwokctl("kubectl create namespace newer").ok();

    let etcd = pid_of(&cluster, "etcd");
    cluster.write("cut.db", &saved[..saved.len() - 4096]);
    assert!(
        cluster
            .kwokctl("snapshot restore --path cut.db")
            .fails()
            .contains("cut off or damaged")
    );
    assert_eq!(pid_of(&cluster, "etcd"), etcd, "a bad file stops nothing");

    // etcd dies on the new data.
    let mut failing = restore()
        .env("KWOK_TEST_HOLD_AT", "kube-apiserver-listening")
        .spawn();
    failing.wait_for_output("holding at");
    kill(&cluster, "etcd");
    let failed = failing.wait();
    assert!(
        failed.code == Some(1)
            && failed
                .stderr
                .contains("runs on the data that it had before"),
        "{failed}"
    );
    assert!(has_newer_data());

    for step in [
        "unpacked",
        "stopped",
        "set-aside",
        "etcd-listening",
        "serving",
        "committed",
    ] {
        for signal in [Signal::INT, Signal::KILL] {
            interrupt(restore(), step, signal);
            assert_eq!(
                has_newer_data(),
                step != "committed",
                "after {signal:?} at {step}"
            );
            assert!(
                !cluster.dir().join("etcd-old").exists()
                    && !cluster.dir().join("etcd-scratch").exists()
            );
        }
    }
}

#[test]
fn eight_clusters_at_once_share_one_kubeconfig() {
    let cluster = Cluster::unborn();
    let sandbox: &kwok_tests::Sandbox = &cluster;
    let at_once = |line: &str| {
        let commands: Vec<_> = (0..8)
            .map(|index| sandbox.kwokctl(&format!("{line} --name c{index}")).spawn())
            .collect();
        commands
            .into_iter()
            .for_each(|command| drop(command.wait().success()));
    };
    at_once("create cluster --wait 10m");
    for index in 0..8 {
        let kubectl = sandbox.command("kubectl").words(&format!(
            "--context kwok-c{index} get serviceaccount default"
        ));
        kubectl.ok();
    }
    at_once("delete cluster");
    assert!(!sandbox.read(sandbox.user_kubeconfig()).contains("kwok-c"));
    assert_eq!(
        processes_mentioning(sandbox, &sandbox.workdir().to_string_lossy()),
        [""; 0]
    );
}

#[test]
fn commands_on_one_cluster_take_turns_and_dead_components_come_back() {
    let cluster = Cluster::unborn();
    let create = || cluster.kwokctl("create cluster --wait 5m --nodes 1");
    let twins = [create().spawn(), create().spawn()].map(|twin| twin.wait().success().stderr);
    assert_eq!(
        twins
            .iter()
            .filter(|said| said.contains("already exists"))
            .count(),
        1,
        "{twins:?}"
    );
    assert_eq!(processes_of(&cluster).len(), 6, "five and the relay");

    kill(&cluster, "kwok-controller");
    kill(&cluster, "kube-scheduler");
    // A stranger now has the scheduler's id.
    let mut stranger = cluster.command("setsid").words("sleep 3600").spawn();
    let pids = cluster.dir().join("pids");
    let stamp = cluster.read(pids.join("kube-scheduler.started"));
    let old = pid_of(&cluster, "kube-scheduler");
    let reuse = |stranger: &Background| {
        cluster.write(
            pids.join("kube-scheduler.started"),
            stamp.replacen(&format!("\n{old} "), &format!("\n{} ", stranger.pid()), 1),
        );
        cluster.write(pids.join("kube-scheduler.pid"), stranger.pid().to_string());
    };
    reuse(&stranger);
    eventually("the report of two dead components", || {
        let report = cluster.kwokctl("get clusters -o wide").run().success();
        report.stdout.contains("3/5     NotReady") && report.stderr.contains("kube-scheduler")
    });

    let apiserver = pid_of(&cluster, "kube-apiserver");
    cluster.kwokctl("start cluster --wait 5m").ok();
    assert_eq!(
        pid_of(&cluster, "kube-apiserver"),
        apiserver,
        "what runs is left alone"
    );
    cluster.kwokctl("kubectl run revived --image i").ok();
    cluster.wait_phase("default", "revived", "Running");

    kill(&cluster, "kube-scheduler");
    reuse(&stranger);
    cluster.kwokctl("stop cluster").ok();
    assert_eq!(processes_of(&cluster), [""; 0]);
    let mut start = held_at(cluster.kwokctl("start cluster"), "etcd-listening");
    let mut delete = cluster.kwokctl("delete cluster").spawn();
    delete.wait_for_output("Waiting for another command");
    reuse(&stranger);
    start.signal(Signal::KILL);
    delete.wait().success();
    assert_nothing_left(&cluster);
    assert!(stranger.is_running());
}

#[test]
fn a_command_that_waits_names_a_dead_component() {
    let cluster = Cluster::create("--disable kube-controller-manager --kube-admission=false");
    // With no node, the pod waits for ever.
    let waiting = || {
        let mut scale = cluster.kwokctl("scale pod --wait 1h").spawn();
        scale.wait_for_output("Waiting for pods");
        scale
    };
    let names = |scale: Background, component: &str| {
        let output = scale.wait();
        let report = format!("error: {component} has stopped. Its log ends:\n  | ");
        assert!(
            output.code == Some(1) && output.stderr.contains(&report),
            "{output}"
        );
    };
    let scale = waiting();
    kill(&cluster, "kube-scheduler");
    names(scale, "kube-scheduler");

    // What was stopped before may have been stopped on purpose.
    let output = cluster.kwokctl("scale node other --replicas 0 --wait 1h");
    assert!(output.run().success().stderr.contains("Scaled"));
    let mut scale = waiting();
    scale.wait_for_output("warning: kube-scheduler is not running");
    kill(&cluster, "etcd");
    names(scale, "etcd");
    for line in ["scale node", "snapshot save --format k8s --path x.yaml"] {
        names(cluster.kwokctl(line).spawn(), "etcd");
    }
    assert!(!cluster.path("x.yaml").exists());
}

#[test]
fn an_ephemeral_cluster_ends_with_its_owner() {
    let cluster = Cluster::unborn();
    let is_gone = || processes_of(&cluster).is_empty() && !cluster.dir().exists();
    let script = format!(
        "kwokctl --name {} {SMALL} --ephemeral && echo created && exec sleep 3600",
        cluster.name()
    );
    let mut test_run = cluster.command("sh").args(["-c", &script]).spawn();
    test_run.wait_for_output("created");
    assert_eq!(processes_of(&cluster).len(), 3);
    test_run.signal(Signal::KILL);
    eventually("the cluster to go", is_gone);
    assert_nothing_left(&cluster);

    // Nor does anything stay when the work directory goes first.
    let owner = cluster.command("sleep").arg("3600").spawn();
    cluster
        .kwokctl(&format!(
            "{SMALL} --kubeconfig '' --ephemeral={}",
            owner.pid()
        ))
        .ok();
    std::fs::rename(cluster.dir(), cluster.path("removed")).unwrap();
    eventually("the cluster to go", is_gone);
}

#[test]
fn a_full_etcd_is_diagnosed_and_has_a_way_back() {
    let cluster = Cluster::unborn();
    cluster
        .kwokctl(&format!("{SMALL} --etcd-quota-backend-size 16Mi"))
        .ok();
    let maps = Resource::namespaced("v1", "ConfigMap", "configmaps");
    let write = |name: &str, round: usize| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": round.to_string().repeat(200_000)}});
        let request = Request::patch(
            &maps,
            "kube-system",
            name,
            kwok_client::PatchType::Apply,
            &map,
        );
        cluster.send(request.field_manager("test")).map(drop)
    };
    let fill = |name: &dyn Fn(usize) -> String| {
        let refusal = (100..999)
            .find_map(|round| write(&name(round), round).err())
            .expect("etcd never filled");
        assert!(
            refusal.to_string().contains("database space exceeded"),
            "{refusal}"
        );
        eventually("the diagnosis", || {
            cluster
                .kwokctl("get clusters -o wide")
                .ok()
                .contains("Error:etcd is full")
        });
    };

    fill(&|_| "rewritten".to_owned());
    assert!(
        cluster
            .kwokctl("scale node --replicas 1")
            .fails()
            .contains("etcd is full")
    );
    cluster.kwokctl("start cluster --wait 5m").ok();
    write("after-compaction", 1).unwrap();

    // Defragmenting wins a little room each time, until the objects themselves fill it.
    let error = eventually("a fill that cannot be undone", || {
        fill(&|round| format!("kept-{round}"));
        Some(cluster.kwokctl("start cluster --wait 5m").run()).filter(|start| start.code != Some(0))
    });
    assert!(
        error
            .stderr
            .contains("start cluster --etcd-quota-backend-size"),
        "{error}"
    );
    cluster
        .kwokctl("start cluster --wait 5m --etcd-quota-backend-size 64Mi")
        .ok();
    eventually("a write", || write("after-growth", 1));
    assert!(
        cluster
            .get("/api/v1/namespaces/kube-system/configmaps/kept-100")
            .is_some()
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_loses_nothing() {
    let cluster = Cluster::unborn();
    let script = format!(
        r#"
        mkdir disk; mount -t tmpfs -o size=400m none disk
        export KWOK_WORKDIR="$PWD/disk/work" KUBECONFIG="$PWD/disk/kubeconfig"
        trap 'kwokctl delete cluster --force' EXIT
        fill() {{ cat /dev/zero >disk/filler 2>/dev/null || true; }}
        refused() {{ if "$@" 2>said; then echo "not refused: $*"; exit 1; fi; grep -i 'no space left' said || {{ cat said; exit 1; }}; }}

        kwokctl {SMALL}
        kwokctl snapshot save --path saved.db
        kwokctl kubectl create namespace newer
        mkdir tiny; mount -t tmpfs -o size=64k none tiny
        refused kwokctl snapshot save --path tiny/partial.db
        test -z "$(ls -A tiny)"
        fill
        refused kwokctl snapshot restore --path saved.db
        refused kwokctl --name second {SMALL}
        test "$(ls -A disk disk/work/clusters | xargs)" = "disk: filler kubeconfig work disk/work/clusters: kwok"
        kwokctl stop cluster
        rm disk/filler
        kwokctl start cluster --wait 5m
        kwokctl kubectl get namespace newer
        fill
        kwokctl delete cluster
        test -z "$(ls -A disk/work/clusters)"
        if grep kwok-kwok disk/kubeconfig; then exit 1; fi"#
    );
    crate::cluster_options::unshared(&cluster, "--mount", &script).ok();
}
