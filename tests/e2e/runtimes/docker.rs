//! Engines that cannot be used, creations that fail, and users who are not root.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;

use kwok_tests::{Cluster, Cmd, Components, Sandbox, eventually, kwokctl_path};
use rustix::process::Signal;

use super::{docker, inspect, remains};

const SMALL: &str = "create cluster --wait 5m --runtime docker --components etcd,kube-apiserver";
const NOBODY: u32 = 65534;

/// A sandbox as a user without privileges sees it. If the tests do not run as root, that is their own user.
struct Unprivileged<'a> {
    sandbox: &'a Sandbox,
    group: u32,
}

impl<'a> Unprivileged<'a> {
    fn new(sandbox: &'a Sandbox, group: u32) -> Self {
        std::fs::create_dir_all(sandbox.workdir()).unwrap();
        let _ = std::fs::remove_file(sandbox.workdir().join("cache"));
        if rustix::process::geteuid().is_root() {
            for directory in [sandbox.path(""), sandbox.home(), sandbox.workdir()] {
                std::os::unix::fs::chown(directory, Some(NOBODY), Some(group)).unwrap();
            }
        }
        // The originals may be under root's home.
        std::fs::create_dir(sandbox.path("bin")).unwrap();
        for program in [
            kwokctl_path(),
            Components::get().path("etcd"),
            Components::get().path("kube-apiserver"),
        ] {
            let (original, ours) = (
                program.canonicalize().unwrap(),
                sandbox.path("bin").join(program.file_name().unwrap()),
            );
            if std::fs::hard_link(&original, &ours).is_err() {
                Cmd::new("cp").arg(original).arg(ours).ok();
            }
        }
        Self { sandbox, group }
    }

    fn kwokctl(&self, line: &str) -> Cmd {
        let command = self
            .sandbox
            .command(self.sandbox.path("bin/kwokctl"))
            .words(line);
        let mut command = command
            .env("KUBEBUILDER_ASSETS", self.sandbox.path("bin"))
            .into_std();
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(self.group);
        }
        command.into()
    }
}

#[test]
fn an_unusable_engine_says_why_and_detection_passes_it_over() {
    let sandbox = Sandbox::new();
    let socket = sandbox.path("engine.sock");
    let host = format!("unix://{}", socket.display());
    let create = |runtime: &str| {
        sandbox
            .kwokctl("create cluster --runtime")
            .arg(runtime)
            .env("DOCKER_HOST", &host)
    };
    let assert_says = |command: Cmd, words: &str| {
        let message = command.fails();
        assert!(
            message.contains(words) && message.contains("hint"),
            "{message}"
        );
    };
    for runtime in ["podman", "nerdctl", "lima", "finch", "docker-cli"] {
        assert_says(
            create(runtime).env("PATH", sandbox.path("")),
            "is not installed",
        );
    }
    for runtime in ["docker", "docker-cli", "kind"] {
        assert_says(create(runtime), "docker is not running");
    }
    let detected = sandbox
        .kwokctl("create cluster --dry-run")
        .env_remove("KWOK_RUNTIME");
    assert!(detected.ok().contains("docker run"), "Docker comes first");

    let _listener = UnixListener::bind(&socket).unwrap();
    std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o000)).unwrap();
    std::fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let theirs = Sandbox::new();
    let user = Unprivileged::new(&theirs, NOBODY);
    for runtime in ["docker", "docker-cli"] {
        assert_says(
            user.kwokctl("create cluster --runtime")
                .arg(runtime)
                .env("DOCKER_HOST", &host),
            "refuses permission",
        );
    }
    assert_eq!(sandbox.kwokctl("get clusters").ok(), "");
}

#[test]
fn a_user_who_is_not_root_owns_every_file() {
    let cluster = Cluster::unborn();
    let endpoint = docker("context inspect --format {{.Endpoints.docker.Host}}").ok();
    let socket = Path::new(endpoint.trim().trim_start_matches("unix://"))
        .metadata()
        .unwrap();
    let user = Unprivileged::new(&cluster, socket.gid());
    user.kwokctl(SMALL).args(["--name", cluster.name()]).ok();
    let owner = cluster.dir().metadata().unwrap().uid();
    assert_ne!(owner, 0);
    assert!(cluster.dir().join("etcd/member/snap/db").exists());
    assert_eq!(
        Cmd::new("find")
            .arg(cluster.dir())
            .args(["!", "-uid", &owner.to_string()])
            .ok(),
        ""
    );
    user.kwokctl("delete cluster --name")
        .arg(cluster.name())
        .ok();
    assert!(!cluster.dir().exists());
    assert_eq!(remains("docker", &cluster), "");
}

#[test]
fn a_failed_or_interrupted_creation_is_undone() {
    let cluster = Cluster::unborn();
    let assert_undone = || {
        assert_eq!(remains("docker", &cluster), "");
        assert!(!cluster.dir().exists());
    };
    let message = cluster
        .kwokctl(SMALL)
        .arg("--extra-args=kube-apiserver=no-such-flag=1")
        .fails();
    assert!(
        message.contains("unknown flag: --no-such-flag"),
        "{message}"
    );
    assert_undone();

    let patch = |patch: &str| {
        let head = "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\n";
        cluster
            .kwokctl(SMALL)
            .args(["--config", "-"])
            .stdin(format!("{head}componentsPatches: [{patch}]"))
    };
    let message = patch(
        "{name: kube-apiserver, extraVolumes: [{hostPath: typo, mountPath: /x, pathType: Directory}]}",
    )
    .fails();
    assert!(message.contains("typo"), "{message}");
    assert!(!cluster.path("typo").exists());
    assert_undone();

    // This apiserver never finds its etcd, so the creation cannot finish before the signal comes.
    let mut creation = patch(
        "{name: kube-apiserver, extraArgs: [{key: etcd-servers, value: 'http://127.0.0.1:1'}]}",
    )
    .spawn();
    eventually("a network and a container", || {
        remains("docker", &cluster).lines().count() >= 2 || !creation.is_running()
    });
    creation.signal(Signal::INT);
    assert_ne!(creation.wait().code, Some(0));
    assert_undone();
}

#[test]
fn a_cluster_keeps_to_its_own_containers_and_revives_them() {
    let cluster = Cluster::unborn();
    cluster.kwokctl(SMALL).ok();
    let id = |component| inspect("docker", &cluster, component)["Id"].clone();
    let etcd = id("etcd");

    let elsewhere = Sandbox::new();
    let message = elsewhere
        .kwokctl(SMALL)
        .args(["--name", cluster.name()])
        .fails();
    assert!(
        message.contains("does not belong to the cluster"),
        "{message}"
    );
    assert_eq!(id("etcd"), etcd);

    docker("rm --force")
        .arg(id("kube-apiserver").as_str().unwrap())
        .ok();
    assert!(cluster.kwokctl("get clusters -o wide").ok().contains("1/2"));
    cluster.kwokctl("start cluster --wait 5m").ok();
    assert!(cluster.get("/api/v1/namespaces/kube-system").is_some());
    assert_eq!(id("etcd"), etcd);

    // With the engine out of reach, only --force gives up on the containers.
    let without_engine = |line| {
        cluster.kwokctl(line).env(
            "DOCKER_HOST",
            format!("unix://{}", cluster.path("absent.sock").display()),
        )
    };
    assert!(without_engine("delete cluster").fails().contains("--force"));
    assert!(cluster.dir().exists());
    without_engine("delete cluster --force").ok();
    assert!(!cluster.dir().exists());
    // A cluster made in its place clears away what was left.
    cluster.kwokctl(SMALL).ok();
    assert_ne!(id("etcd"), etcd);
}
