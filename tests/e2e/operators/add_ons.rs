//! Add-ons that are installed from manifests, and Jaeger.

use kwok_api::object::{annotation, has_condition, items, label};
use kwok_tests::{
    Cluster, Cmd, Reply, WebServer, corpus, eventually, free_port, http_get, repository,
};
use serde_json::{Value, json};

use super::{BARE, OPERATOR, WIDGETS, check_widget};
use crate::traces::pid_of;

const ADD_ON: &str = include_str!("add_on.yaml");

fn url(site: &WebServer, path: &str) -> String {
    format!("http://{}{path}", site.address)
}

fn with_widgets(cluster: &Cluster, flags: &str) -> Cmd {
    cluster.write(cluster.workdir().join("add-ons/widgets.yaml"), ADD_ON);
    cluster.write("widgets.yaml", WIDGETS);
    let create = cluster.kwokctl("create cluster --wait 5m --enable widgets");
    create
        .words(BARE)
        .words(flags)
        .env("KWOK_WIDGETS_BINARY", OPERATOR)
}

/// The operator suspends it on admission, and lets it go.
fn run_queued_job(cluster: &Cluster, name: &str) {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "work", "image": "work"}]});
    cluster.apply(json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}},
        "spec": {"template": {"spec": pod}},
    }));
    let path = format!("/apis/batch/v1/namespaces/default/jobs/{name}");
    let job = cluster.wait_for(&path, "complete", |job| has_condition(job, "Complete"));
    assert_eq!(label(&job, "dequeued"), Some("yes"));
    let pods = cluster.list(&format!(
        "/api/v1/namespaces/default/pods?labelSelector=job-name%3D{name}"
    ));
    assert_eq!(annotation(&pods[0], "admitted"), Some("yes"));
}

fn check_conversion(cluster: &Cluster) {
    cluster.apply("{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: main}, spec: {}}");
    let old = cluster.get("/apis/kueue.x-k8s.io/v1beta1/clusterqueues/main");
    assert_eq!(annotation(&old.unwrap(), "converted"), Some("yes"));
}

/// It would not, with an aggregated API that does not answer.
fn check_that_a_namespace_goes(cluster: &Cluster) {
    let namespace = cluster.namespace("brief");
    cluster
        .kubectl("delete namespace --wait=false")
        .arg(&namespace)
        .ok();
    cluster.wait_gone(&format!("/api/v1/namespaces/{namespace}"));
}

#[test]
fn the_manifests_of_kueue_and_jobset_work_through_a_stop_and_restores() {
    let (Some(kueue), Some(jobset)) = (
        corpus("addons/kueue.yaml.gz"),
        corpus("addons/jobset.yaml.gz"),
    ) else {
        return;
    };
    let jobset = Cmd::new("gzip").arg("-dc").arg(jobset).ok();
    let site = WebServer::start(move |_, _| Reply::ok(jobset.clone()));
    let cluster = Cluster::unborn();
    let created = cluster
        .kwokctl("create cluster --wait 5m --nodes 1 --enable kueue,jobset")
        .args(["--kueue-binary", OPERATOR, "--jobset-binary", OPERATOR])
        .arg("--kueue-manifests")
        .arg(kueue)
        .env("KWOK_JOBSET_MANIFESTS", url(&site, "/manifests.yaml"))
        .run()
        .success();
    assert!(!created.stderr.contains("warning"), "{created}");
    run_queued_job(&cluster, "first");
    check_conversion(&cluster);
    check_that_a_namespace_goes(&cluster);
    assert_eq!(cluster.list("/apis/apps/v1/deployments"), [Value::Null; 0]);
    let hooks = ["mutating", "validating"].map(|it| {
        let path = "/apis/admissionregistration.k8s.io/v1";
        cluster.get(&format!(
            "{path}/{it}webhookconfigurations/kueue-{it}-webhook-configuration"
        ))
    });
    let count = hooks
        .iter()
        .flatten()
        .map(|it| items(&it["webhooks"]).len());
    assert_eq!(count.sum::<usize>(), 43);
    let config = cluster.read(cluster.dir().join("kueue.yaml"));
    assert!(
        config.contains("- pod\n"),
        "its own settings stay: {config}"
    );
    let job = json!({"template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}});
    let set = json!({
        "apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "refused"},
        "spec": {"replicatedJobs": [{"name": "a", "template": {"spec": job}}]},
    });
    let refusal = cluster
        .kubectl("create --validate=false -f -")
        .stdin(set.to_string())
        .fails();
    assert!(refusal.contains("the operator says no"), "{refusal}");
    let refusal = cluster
        .kwokctl("route service/kueue-webhook-service -n kueue-system --to 1")
        .fails();
    assert!(refusal.contains("belongs to kueue"), "{refusal}");

    cluster.kwokctl("snapshot save --path saved.db").ok();
    cluster
        .kwokctl("snapshot save --format k8s --path saved.yaml")
        .ok();
    for (commands, job) in [
        (&["stop cluster", "start cluster --wait 5m"][..], "started"),
        (&["snapshot restore --wait 5m --path saved.db"], "restored"),
        (
            &["snapshot restore --format k8s --path saved.yaml"],
            "loaded",
        ),
    ] {
        for command in commands {
            cluster.kwokctl(command).ok();
        }
        run_queued_job(&cluster, job);
        check_conversion(&cluster);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn kueue_in_a_container_also_serves_its_visibility_api() {
    let Some(manifests) = corpus("addons/kueue.yaml.gz") else {
        return;
    };
    let cluster = Cluster::unborn();
    cluster
        .kwokctl("create cluster --wait 5m --runtime docker --nodes 1 --enable kueue")
        .env("KWOK_KUEUE_BINARY", OPERATOR)
        .env("KWOK_KUEUE_MANIFESTS", manifests)
        .ok();
    let api = cluster
        .get("/apis/visibility.kueue.x-k8s.io/v1beta2")
        .unwrap();
    assert_eq!(api["resources"][0]["name"], "answers");
    run_queued_job(&cluster, "first");
    check_conversion(&cluster);
    check_that_a_namespace_goes(&cluster);
}

#[test]
#[cfg(target_os = "linux")]
fn an_add_on_of_ones_own_joins_the_clock_and_its_snapshot_opens_in_another_cluster() {
    let first = Cluster::unborn();
    with_widgets(&first, "--clock virtual").ok();
    check_widget(&first, "early");
    assert_eq!(first.list("/apis/apps/v1/deployments"), [Value::Null; 0]);
    first.kwokctl("time advance 2m").ok();
    let clock = first.kwokctl("time").ok();
    assert!(
        clock.contains("widgets") && clock.contains("kwok-router"),
        "{clock}"
    );
    check_widget(&first, "late");
    first.kwokctl("snapshot save --path saved.db").ok();
    first.kwokctl("stop cluster").ok();

    // It has other ports and another certificate.
    let second = Cluster::unborn();
    with_widgets(&second, "--clock virtual").ok();
    let restore = second.kwokctl("snapshot restore --wait 5m --path");
    restore.arg(first.path("saved.db")).ok();
    check_widget(&second, "moved");
    assert_eq!(second.list("/apis/example.com/v1beta1/widgets").len(), 3);

    // The operator is stopped for a YAML restore, unless the file needs its webhooks.
    for (version, metadata, is_stopped) in [
        ("v1", "{name: plain}", false),
        ("v1beta1", "{name: old, uid: a}", false),
        ("v1", "{name: saved, uid: b}", true),
    ] {
        let widget =
            format!("apiVersion: example.com/{version}\nkind: Widget\nmetadata: {metadata}");
        second.write("widget.yaml", widget);
        let before = pid_of(&second, "widgets");
        second
            .kwokctl("snapshot restore --format k8s --path widget.yaml")
            .ok();
        assert_eq!(
            pid_of(&second, "widgets") != before,
            is_stopped,
            "{metadata}"
        );
    }
    check_widget(&second, "last");
}

#[test]
fn wrong_manifests_are_refused_before_anything_is_made() {
    let cluster = Cluster::unborn();
    let site = WebServer::start(|target, _| match target {
        "/page" => Reply::ok("<html>Log in first</html>"),
        _ => Reply::status(404),
    });
    cluster.write(
        "other.yaml",
        WIDGETS.replace(
            "name: widgets-webhook-service, path: /convert",
            "name: other",
        ),
    );
    cluster.write("bare.yaml", WIDGETS.replace("widgets-config", "renamed"));
    for (source, expected) in [
        (
            "missing.yaml".to_owned(),
            &["missing.yaml", "cannot be read"][..],
        ),
        (
            "other.yaml".to_owned(),
            &[
                "other.yaml:",
                "widgets-system/other, which widgets does not serve",
            ],
        ),
        ("bare.yaml".to_owned(), &["no ConfigMap widgets-config"]),
        (url(&site, "/gone"), &["404", "KWOK_WIDGETS_MANIFESTS"]),
        (url(&site, "/page"), &["/page", "holds no manifests"]),
        (url(&site, "/page"), &["holds no manifests"]),
    ] {
        let create = with_widgets(&cluster, "").env("KWOK_WIDGETS_MANIFESTS", &source);
        let error = create.fails();
        assert!(
            expected.iter().all(|it| error.contains(it)),
            "{source}: {error}"
        );
        assert!(!cluster.dir().exists());
    }
    assert_eq!(
        site.targets(),
        ["/gone", "/page", "/page"],
        "a page is not kept"
    );
    let dry =
        with_widgets(&cluster, "--dry-run").env("KWOK_WIDGETS_MANIFESTS", url(&site, "/later"));
    assert!(
        dry.ok()
            .contains(&format!("# Download {}", url(&site, "/later")))
    );
    assert_eq!(site.targets().len(), 3);
}

#[test]
fn the_apiserver_sends_its_traces_to_jaegers_port() {
    let (cluster, port) = (Cluster::unborn(), free_port());
    let created = cluster
        .kwokctl("create cluster --wait 5m --components etcd,kube-apiserver,kwok-controller")
        .arg("--kueue-binary=idle")
        .arg(format!("--jaeger-port={port}"))
        .env(
            "KWOK_JAEGER_BINARY",
            repository("tests/e2e/operators/collector.py"),
        )
        .run()
        .success();
    assert!(
        created.stderr.contains("kueueBinary has no effect"),
        "{created}"
    );
    http_get(&format!("http://127.0.0.1:{port}/api/services")).unwrap();
    eventually("traces", || {
        cluster.get("/api/v1/nodes");
        cluster
            .kwokctl("logs jaeger")
            .ok()
            .contains("traces from the apiserver")
    });
}
