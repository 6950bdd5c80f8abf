//! The library `kwok`, in a program that is not kwokctl.

#[path = "../../crates/kwok/examples/deployment.rs"]
mod example;

use std::sync::mpsc;
use std::time::Duration;

use kwok::progress::{Event, Reporter};
use kwok::{Environment, ErrorKind, Export, Scale, Snapshot, Status};
use kwok_tests::{Cluster, Cmd, DEADLINE, eventually};
use rustix::process::Signal;
use tokio::runtime::{Builder, Runtime};

const INSIDE: &str = "KWOK_TEST_INSIDE_SANDBOX";

/// The library reads the process's variables, so each test runs itself again inside a sandbox.
fn this_test(sandbox: &Cluster) -> Cmd {
    let name = std::thread::current().name().unwrap().to_owned();
    let test = sandbox.command(std::env::current_exe().unwrap());
    test.args([&name, "--exact", "--nocapture"])
        .env(INSIDE, "1")
        // Less than a thread's usual 2 MiB, so that room is left for a user's own frames.
        .env("RUST_MIN_STACK", (1536 * 1024).to_string())
}

fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn builder(environment: &Environment) -> kwok::ClusterBuilder {
    environment.builder().wait(Duration::from_secs(300))
}

/// Nothing runs from the sandbox any more but its janitor, and no cluster is left.
fn assert_clean(sandbox: &Cluster) {
    let clusters = sandbox.workdir().join("clusters");
    eventually("the components to end", || {
        let processes = sandbox.command("ps").words("-A -ww -o args").ok();
        !processes.contains(clusters.to_str().unwrap())
    });
    eventually("the directories to go", || {
        let mut entries = std::fs::read_dir(&clusters).unwrap();
        !entries.any(|entry| entry.unwrap().path().is_dir())
    });
}

#[test]
fn the_example_runs() {
    if is_inside() {
        return example::main().unwrap();
    }
    let sandbox = Cluster::unborn();
    assert!(
        this_test(&sandbox)
            .ok()
            .contains("round 2: 20 pods are ready")
    );
    assert_clean(&sandbox);
}

#[test]
fn the_main_job_runs_twice_beside_another_cluster() {
    if !is_inside() {
        let sandbox = Cluster::unborn();
        let output = this_test(&sandbox).run().success();
        assert_eq!(output.stderr, "");
        let is_of_harness = |line: &&str| {
            ["running ", "test "]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let mut printed = output.stdout.lines().filter(|line| !line.is_empty());
        assert_eq!(printed.find(|line| !is_of_harness(line)), None);
        assert!(output.stdout.contains("1 passed"));
        assert!(!sandbox.user_kubeconfig().exists());
        return assert_clean(&sandbox);
    }
    let (sender, events) = mpsc::channel();
    let environment =
        Environment::new().reporter(Reporter::new(move |event| drop(sender.send(event))));
    let names = || one_thread().block_on(environment.cluster_names()).unwrap();
    let create = builder(&environment).name("other").nodes(1).create();
    let other = one_thread().block_on(create).unwrap();

    // Spawned and dropped on a worker of one runtime, then in the only thread of another.
    let pool = Runtime::new().unwrap();
    let job = pool.spawn(main_job(environment.clone(), "first"));
    pool.block_on(job).unwrap().unwrap();
    assert_eq!(names(), ["other"]);
    one_thread()
        .block_on(main_job(environment.clone(), "second"))
        .unwrap();
    assert_eq!(names(), ["other"]);

    one_thread().block_on(async {
        let twin = builder(&environment).name("other").create().await;
        assert_eq!(twin.unwrap_err().kind(), ErrorKind::AlreadyExists);
        drop(environment.open("other").await.unwrap());
        assert_eq!(other.status().await.unwrap(), Status::Ready);
        assert_eq!(other.scale(&Scale::nodes(1)).await.unwrap().kept, 1);
        other.stop().await.unwrap();
        assert_eq!(other.status().await.unwrap(), Status::Stopped);
        let stopped = other.scale(&Scale::nodes(2)).await.unwrap_err();
        assert_eq!(stopped.kind(), ErrorKind::ComponentStopped);
        other.start().await.unwrap();
    });
    // Outside any runtime.
    drop(other);
    assert!(names().is_empty());

    let counts_pods = |event| matches!(event, Event::Started { total: Some(5), .. });
    assert!(events.try_iter().any(counts_pods));
    if let Ok(status) = std::fs::read_to_string("/proc/self/status") {
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        let caught = u64::from_str_radix(caught.unwrap().trim(), 16).unwrap();
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            assert_eq!(caught & 1 << (signal.as_raw() - 1), 0, "{signal:?}");
        }
    }
}

async fn main_job(environment: Environment, round: &str) -> kwok::Result<()> {
    let cluster = builder(&environment)
        .nodes(2)
        .option("stages", "fast")
        .extra_arg("kwok-controller", "v", "DEBUG")
        .create()
        .await?;
    assert!(cluster.logs("kwok-controller").await?.contains("pod-ready"));
    let empty = Snapshot::etcd(format!("{round}.db"));
    cluster.save(&empty).await?;
    let pods = Scale::pods(5).wait(DEADLINE);
    assert_eq!(cluster.scale(&pods).await?.created, 5);
    let full = Snapshot::yaml(format!("{round}.yaml")).filter(["pod"]);
    assert_eq!(cluster.save(&full).await?.objects, Some(5));

    cluster.restore(&empty).await?;
    let listed = cluster
        .kubectl()
        .await?
        .args(["get", "pods", "-o", "name"])
        .output()?;
    assert!(listed.status.success() && listed.stdout.is_empty());
    assert_eq!(cluster.restore(&full).await?.restored, 5);
    let external = environment.external(cluster.kubeconfig_path());
    assert_eq!(external.scale(&pods).await?.kept, 5);
    let nodes = Export::yaml(format!("{round}-nodes.yaml")).filter(["node"]);
    assert_eq!(external.export(&nodes).await?.objects, Some(2));

    let nobody = format!("{round}-nobody");
    std::fs::write(&nobody, cluster.kubeconfig_for("nobody", &[])?)?;
    let refused = environment.external(nobody).scale(&pods).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Refused, "{refused}");
    Ok(())
}

#[test]
fn nothing_is_left_by_a_wrong_launcher_a_cancelled_creation_or_a_killed_process() {
    if !is_inside() {
        let sandbox = Cluster::unborn();
        let mut test = this_test(&sandbox).spawn();
        test.wait_for_output("ready to be killed");
        test.signal(Signal::KILL);
        return assert_clean(&sandbox);
    }
    one_thread().block_on(async {
        let stranger = Environment::new()
            .launcher("/bin/sh")
            .builder()
            .create()
            .await;
        assert_eq!(stranger.unwrap_err().kind(), ErrorKind::Unsupported);

        let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
        let environment =
            Environment::new().reporter(Reporter::new(move |event| drop(sender.send(event))));
        let directory = kwok_api::config::workdir().join("clusters/cancelled");
        let has_begun = async { while events.recv().await.is_some() && !directory.exists() {} };
        tokio::select! {
            created = builder(&environment).name("cancelled").create() => panic!("{created:?}"),
            () = has_begun => {}
        }
        assert!(!directory.exists());

        let _cluster = builder(&environment).create().await.unwrap();
        println!("ready to be killed");
        tokio::time::sleep(DEADLINE).await;
    });
}
