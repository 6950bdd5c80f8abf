//! What the cluster commands print, and what they refuse.

use std::net::TcpListener;

use kwok_tests::{Cluster, Cmd, Output, Sandbox, eventually, free_port};

use crate::traces::assert_nothing_left;

fn transcript(sandbox: &Sandbox, lines: &[&str], run: impl Fn(&str) -> Cmd) -> String {
    let entry = |line: &&str| {
        // On a busy machine a healthy component can miss one probe.
        let output = eventually("a settled status", || {
            Some(run(line).run()).filter(|output| !output.stdout.contains("NotReady"))
        });
        format!("$ kwokctl {line}\n{output}\n")
    };
    sandbox.mask(lines.iter().map(entry).collect::<String>())
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "malformed.yaml",
        "kind: KwokctlConfiguration\noptions:\n  runtime: [binary\n",
    );
    sandbox.write(
        "mistyped.yaml",
        "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\noptions:\n  etcdPort: high\n",
    );
    sandbox.write("pod.yaml", "apiVersion: v1\nkind: Pod\n");
    sandbox.write(
        "stage.yaml",
        "apiVersion: kwok.x-k8s.io/v1alpha1\nkind: Stage\nmetadata: {name: typo}\nspec:\n  \
         resourceRef: {apiGroup: v1, kind: Pod}\n  selector:\n    matchExpresions: []\n  next: {delete: true}\n",
    );
    let lines = [
        "start cluster",
        "stop cluster --name other",
        "get components",
        "get kubeconfig",
        "logs etcd",
        "kubectl get nodes",
        "etcdctl version",
        "export logs",
        "delete cluster",
        "get clusters -o wide",
        "create cluster --name ../up",
        "create cluster --config absent.yaml",
        "create cluster --config malformed.yaml",
        "create cluster --config mistyped.yaml",
        "create cluster --config stage.yaml",
        "create cluster --config stage.yaml --dry-run",
        "create cluster --runtime kind --name Upper",
        "create cluster --runtime dokcer",
        "create cluster --enable promethus",
        "create cluster --stages genral",
        "create cluster --kube-version latest",
        "create cluster --kube-audit-policy pod.yaml",
        "create cluster --extra-args etcd",
        "create cluster --extra-args ectd=a=b",
        "create cluster --wait soon",
        "create cluster --ephemeral=0",
        "kectl list pods",
    ];
    insta::assert_snapshot!(transcript(&sandbox, &lines, |line| sandbox.kwokctl(line)));

    let busy = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let port = busy.local_addr().unwrap().port();
    let error = sandbox
        .kwokctl(&format!("create cluster --kube-apiserver-port {port}"))
        .fails();
    assert!(
        error.starts_with(&format!(
            "error: port {port}, for kube-apiserver, is already in use\n"
        )),
        "{error}"
    );
    assert_eq!(
        std::fs::read_dir(sandbox.home()).unwrap().count(),
        0,
        "something was written"
    );
}

#[test]
fn commands_that_need_no_cluster() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .kwokctl("--version")
            .ok()
            .starts_with("kwokctl version v")
    );
    assert!(
        sandbox.kwokctl("get").ok().contains("kubeconfig"),
        "a group prints its help"
    );
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(
            sandbox
                .kwokctl("completion")
                .arg(shell)
                .ok()
                .contains("kube-apiserver-port")
        );
    }
    let images = sandbox
        .kwokctl("get artifacts --runtime docker --filter image")
        .env("KWOK_KUBE_VERSION", "1.31.4");
    assert_eq!(
        images
            .env("KWOK_KUBE_SCHEDULER_IMAGE", "example.com/mine:1")
            .ok(),
        "example.com/mine:1\nregistry.k8s.io/etcd:3.5.24-0\nregistry.k8s.io/kube-apiserver:v1.31.4\n\
         registry.k8s.io/kube-controller-manager:v1.31.4\n"
    );
    let binaries = sandbox.kwokctl("get artifacts --runtime binary").ok();
    assert_eq!(
        binaries
            .lines()
            .filter(|line| line.starts_with("https://"))
            .count(),
        5,
        "{binaries}"
    );
}

#[test]
fn a_flag_beats_a_variable_beats_files_in_order() {
    let sandbox = Sandbox::new();
    let config = |gate: &str| {
        format!(
            "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\noptions: {{kubeFeatureGates: {gate}=true}}\n"
        )
    };
    let dry_run = |flags: &str| sandbox.kwokctl("create cluster --dry-run").words(flags);
    let winner = |command: Cmd| {
        let plan = command.ok();
        // The last is the scheduler's. The apiserver's has gates of ours too.
        plan.rsplit_once("--feature-gates=")
            .unwrap()
            .1
            .split_once('=')
            .unwrap()
            .0
            .to_owned()
    };
    sandbox.write(sandbox.workdir().join("kwok.yaml"), config("Home"));
    sandbox.write("a.yaml", config("First"));
    assert_eq!(winner(dry_run("")), "Home");
    assert_eq!(winner(dry_run("-c a.yaml")), "First");
    assert_eq!(
        winner(dry_run("-c a.yaml,-").stdin(config("Piped"))),
        "Piped"
    );
    let substituted = sandbox
        .command("bash")
        .args(["-c", "kwokctl create cluster --dry-run -c <(cat a.yaml)"]);
    assert_eq!(winner(substituted), "First");
    let with_variable = |flags| dry_run(flags).env("KWOK_KUBE_FEATURE_GATES", "Variable=true");
    assert_eq!(winner(with_variable("-c a.yaml")), "Variable");
    assert_eq!(
        winner(with_variable("-c a.yaml --kube-feature-gates Flag=true")),
        "Flag"
    );
    assert_eq!(
        std::fs::read_dir(sandbox.workdir()).unwrap().count(),
        1,
        "a dry run wrote something"
    );
    assert!(!sandbox.user_kubeconfig().exists());
}

#[test]
fn directories_that_are_not_ours_are_never_touched() {
    let sandbox = Sandbox::new();
    let upstream = "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\nstatus: {version: 0.8.0}\n";
    let files = [
        (sandbox.cluster_dir("kwok").join("kwok.yaml"), upstream),
        (
            sandbox.cluster_dir("newer").join("cluster.json"),
            r#"{"format": 99}"#,
        ),
        (sandbox.cluster_dir("notes").join("todo.txt"), "mine"),
    ];
    for (path, content) in &files {
        sandbox.write(path, content);
    }
    let lines = [
        "get clusters -o wide",
        "create cluster",
        "start cluster",
        "delete cluster --force",
        "delete cluster --force --name newer",
        "create cluster --name notes",
        "delete cluster --name notes",
    ];
    insta::assert_snapshot!(transcript(&sandbox, &lines, |line| sandbox.kwokctl(line)));
    for (path, content) in &files {
        assert_eq!(sandbox.read(path), *content);
        assert_eq!(
            std::fs::read_dir(path.parent().unwrap()).unwrap().count(),
            1
        );
    }
}

#[test]
fn a_cluster_from_creation_to_deletion() {
    let cluster = Cluster::unborn();
    let lines = [
        "create cluster --wait 5m",
        "get clusters",
        "get clusters -o wide",
        "get components",
        "get components -o wide",
        "create cluster",
        "create cluster --etcd-prefix /other --disable-qps-limits --extra-args etcd=log-level=warn --nodes 2",
        "logs kube-schedular",
        "logs audit",
        "port-forward etcd 0:web",
        "kubectl get serviceaccount default -o name",
        "export logs out",
        "export logs out",
        "stop cluster --dry-run",
        "delete cluster --dry-run",
        "stop cluster",
        "get clusters -o wide",
        "snapshot save --path x.db",
        "start cluster --wait 5m",
        "get clusters -o wide",
        "delete cluster",
    ];
    let text =
        transcript(&cluster, &lines, |line| cluster.kwokctl(line)).replace(cluster.name(), "demo");
    let filters = vec![
        (r"after [\d.]+m?s", "after [TIME]"),
        (r"(?m)^(NAME) +(READY)", "$1   $2"),
        (r"\(\d{5}\)", "([PORT])"),
        (r"warning: Kubernetes.*untested.*\n", ""),
    ];
    insta::with_settings!({filters => filters}, { insta::assert_snapshot!(text) });
    assert_nothing_left(&cluster);
    let exported = cluster.path("out").join(cluster.name());
    assert!(
        cluster
            .read(exported.join("components/etcd.log"))
            .contains("node0")
    );
    assert!(exported.join("kwok.yaml").exists() && exported.join("binary-info.txt").exists());
}

#[test]
fn a_component_that_dies_is_named_with_its_log_and_the_creation_is_undone() {
    let cluster = Cluster::unborn();
    for component in ["etcd", "kube-apiserver"] {
        let error = cluster
            .kwokctl(&format!(
                "create cluster --wait 5m --extra-args {component}=no-such-flag=1"
            ))
            .fails();
        assert!(
            error.contains(&format!("error: {component} stopped while starting")),
            "{error}"
        );
        assert!(
            error.contains("no-such-flag") && error.contains("the creation was undone"),
            "{error}"
        );
        let log = cluster
            .workdir()
            .join(format!("failed/{}/{component}.log", cluster.name()));
        assert!(cluster.read(log).contains("no-such-flag"));
        assert_nothing_left(&cluster);
    }
    for limit in ["--wait", "--timeout"] {
        let Output { code, stderr, .. } = cluster
            .kwokctl(&format!("create cluster {limit} 300ms"))
            .env("KWOK_TEST_HOLD_AT", "etcd-listening")
            .run();
        assert!(code == Some(1) && stderr.contains("300ms"), "{stderr}");
        assert_nothing_left(&cluster);
    }
}
