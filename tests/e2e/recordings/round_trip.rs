//! What one cluster went through happens again in another.

use kwok_api::object::items;
use kwok_api::yaml;
use kwok_tests::{Cluster, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    CACTI, CACTUS, DEPLOYMENT, PODS, identities, recorder, wait_ready_replicas, wait_recorded,
};

const SECRET: &str = "/api/v1/namespaces/default/secrets/web";
const SETTINGS: &str = "/api/v1/namespaces/default/configmaps/web";

/// Kubernetes' own strategic merge, which upstream's replay uses, takes the Deployment to its last state.
fn kubectl_applies_the_patches(cluster: &Cluster, recording: &str) {
    let mut pieces = recording.split("$(time-offset-nanosecond ");
    let mut text = pieces.next().unwrap().to_owned();
    text.extend(
        pieces.flat_map(|piece| ["2030-01-01T00:00:00Z", piece.split_once(')').unwrap().1]),
    );
    let mut state = Value::Null;
    for document in yaml::read_documents(text.as_bytes(), "the recording").unwrap() {
        let (change, template) = (&document.value, &document.value["template"]);
        if change["resource"]["resource"] != "deployments" {
            continue;
        }
        let patch = || {
            cluster
                .kubectl("patch --local -f - -o json -p")
                .arg(template.to_string())
        };
        state = match change["method"] == "create" {
            true => template.clone(),
            false => serde_json::from_str(&patch().stdin(state.to_string()).ok()).unwrap(),
        };
    }
    let live = cluster.get(DEPLOYMENT).unwrap();
    assert_eq!(state["spec"], live["spec"]);
    let reasons = |it: &Value| -> Vec<Value> {
        items(&it["status"]["conditions"])
            .iter()
            .map(|it| it["reason"].clone())
            .collect()
    };
    assert_eq!(reasons(&state), reasons(&live));
}

#[test]
fn a_recording_outlasts_a_restart_and_replays_elsewhere() {
    let source = Cluster::create("--nodes 2");
    let other = Cluster::create("");
    source
        .kubectl("create secret generic web --from-literal key=first-password")
        .ok();
    source.kubectl("create configmap doomed").ok();
    let mut whole = recorder(source.kwokctl("snapshot record --path whole.yaml.gz"));
    let export = |flags: &str| {
        source
            .kwokctl("snapshot export --record --kubeconfig")
            .arg(source.kubeconfig())
            .words(flags)
    };
    let mut killed = recorder(export("--path killed.yaml --filter cm,cacti"));
    assert!(
        killed
            .stderr()
            .contains("--filter cacti: the cluster has no such")
    );
    let error = source.kwokctl("snapshot record --path killed.yaml").fails();
    assert!(error.contains("killed.yaml already exists"), "{error}");

    // Several kinds have an object named web, and one of them is defined only now.
    source.apply(CACTI);
    source
        .kubectl("create deployment web --image nginx --replicas 3")
        .ok();
    source.kubectl("expose deployment web --port 80").ok();
    source
        .kubectl("create configmap web --from-literal since=2020-01-01T00:00:00Z")
        .ok();
    let cactus = |spines| json!({"apiVersion": "example.com/v1", "kind": "Cactus", "metadata": {"name": "web"}, "spines": spines});
    eventually("the kind to be served", || {
        source.get("/apis/example.com/v1/cacti")
    });
    source.apply(cactus(json!([{"name": "first-spine"}, {"name": "b"}])));
    wait_recorded(&source, "whole.yaml.gz", "first-spine");
    wait_ready_replicas(&source, 3);

    source.kwokctl("stop cluster").ok();
    source.kwokctl("start cluster --wait 5m").ok();
    source.kubectl("delete configmap doomed").ok();
    source
        .kubectl("patch secret web -p")
        .arg(r#"{"stringData": {"more": "second-password"}}"#)
        .ok();
    source.kubectl("scale deployment web --replicas 1").ok();
    wait_ready_replicas(&source, 1);
    eventually("one pod", || source.list(PODS).len() == 1);
    // Each kind has a watch of its own, so each gets a last change to wait for.
    source.apply(cactus(json!([{"name": "last-spine"}])));
    wait_recorded(&source, "whole.yaml.gz", "last-spine");
    for kind in [
        "configmap",
        "secret",
        "service",
        "pod",
        "replicaset",
        "deployment",
    ] {
        source
            .kubectl(&format!("annotate {kind} --all last=of-{kind}"))
            .ok();
        wait_recorded(&source, "whole.yaml.gz", &format!("last: of-{kind}"));
    }
    wait_recorded(&source, "killed.yaml", "last-spine");
    wait_recorded(&source, "killed.yaml", "last: of-configmap");
    killed.signal(Signal::KILL);
    whole.signal(Signal::INT);
    let ended = whole.wait().success();
    assert!(ended.stderr.contains("Recorded "), "{ended}");
    let text = source.command("gzip").args(["-dc", "whole.yaml.gz"]).ok();
    assert!(text.contains("creationTimestamp: \"$(time-offset-nanosecond "));
    kubectl_applies_the_patches(&source, &text);
    // The values, and the first in base64.
    assert!(!text.contains("-password") && !text.contains("Zmlyc3QtcGFzc3dvcmQ"));

    let replay = |file: &str| {
        other
            .kwokctl("snapshot replay --speed 100 --path")
            .arg(source.path(file))
    };
    for _ in 0..2 {
        replay("whole.yaml.gz").ok();
        for path in [
            PODS,
            "/api/v1/nodes",
            "/api/v1/namespaces/default/services?fieldSelector=metadata.name%3Dweb",
        ] {
            assert_eq!(identities(&other, path), identities(&source, path));
        }
        assert_eq!(
            other.get(CACTUS).unwrap()["spines"],
            json!([{"name": "last-spine"}])
        );
        assert_eq!(
            other.get(DEPLOYMENT).unwrap()["spec"],
            source.get(DEPLOYMENT).unwrap()["spec"]
        );
        assert_eq!(
            other.get(SETTINGS).unwrap()["data"]["since"],
            "2020-01-01T00:00:00Z"
        );
        assert_eq!(
            other.get(SECRET).unwrap()["data"],
            json!({"key": "", "more": ""})
        );
        assert_eq!(
            other.get("/api/v1/namespaces/default/configmaps/doomed"),
            None
        );
    }
    // The controllers are back, and take the objects for their own.
    other.kubectl("scale deployment web --replicas 2").ok();
    wait_ready_replicas(&other, 2);

    other.kubectl("delete cactus,configmap web").ok();
    replay("killed.yaml").arg("--live").ok();
    assert_eq!(
        other.get(CACTUS).unwrap()["spines"][0]["name"],
        "last-spine"
    );
    assert_eq!(
        other.get(SETTINGS).unwrap()["metadata"]["annotations"]["last"],
        "of-configmap"
    );

    source
        .kwokctl("snapshot replay --snapshot --live --path whole.yaml.gz")
        .ok();
    assert_eq!(
        source.get(SECRET).unwrap()["data"]["key"],
        "Zmlyc3QtcGFzc3dvcmQ="
    );
    other
        .kwokctl("snapshot restore --format k8s --path")
        .arg(source.path("killed.yaml"))
        .ok();
    assert!(
        other
            .get("/api/v1/namespaces/default/configmaps/doomed")
            .is_some()
    );

    source
        .kubectl("create clusterrole reader --verb list,watch --resource configmaps")
        .ok();
    source
        .kubectl("create clusterrolebinding reader --clusterrole reader --user reader")
        .ok();
    eventually("the role to hold", || {
        source
            .kubectl("auth can-i watch configmaps -A --as reader")
            .run()
            .code
            == Some(0)
    });
    let mut limited = recorder(export("--path limited.yaml --as reader"));
    source.kubectl("create configmap seen-by-reader").ok();
    wait_recorded(&source, "limited.yaml", "seen-by-reader");
    limited.signal(Signal::TERM);
    assert!(
        limited
            .wait()
            .success()
            .stderr
            .contains("not recorded: you may not list ")
    );
    let error = export("--path none.yaml --as reader --filter pods").fails();
    assert!(
        error.contains("no resource that can be recorded"),
        "{error}"
    );
    assert!(!source.path("none.yaml").exists());
}
