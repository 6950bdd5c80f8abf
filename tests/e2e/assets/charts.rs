//! The charts and manifests, on a real apiserver.

use kwok_api::object;
use kwok_tests::{Cluster, Cmd, Reply, Sandbox, WebServer, eventually, helm, http_get};
use serde_json::{Value, json};

use super::{VERSION, asset};
use crate::simulator::standalone;

fn helm_in(sandbox: &Sandbox, line: &str) -> Cmd {
    sandbox
        .command(helm().unwrap())
        .env("NO_PROXY", "127.0.0.1")
        .words(line)
}

#[test]
fn the_charts_install_on_a_new_cluster_and_the_simulator_runs_as_they_say() {
    let site = WebServer::start(|target, _| {
        std::fs::read(asset(&target[1..])).map_or(Reply::status(404), Reply::ok)
    });
    let cluster = Cluster::create("--disable kwok-controller");
    cluster.kubectl("delete crd --all").ok();
    helm_in(&cluster, &format!("repo add kwok http://{}", site.address)).ok();
    for _ in 0..2 {
        for chart in ["kwok", "stage-fast", "metrics-usage"] {
            helm_in(
                &cluster,
                &format!("upgrade --install -n sim --create-namespace {chart} kwok/{chart}"),
            )
            .ok();
        }
    }

    let deployment = cluster
        .get("/apis/apps/v1/namespaces/sim/deployments/kwok-controller")
        .unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    standalone::use_account(&cluster, "sim", &text(&pod["serviceAccountName"]));
    let map = text(&pod["volumes"][0]["configMap"]["name"]);
    let map = cluster
        .get(&format!("/api/v1/namespaces/sim/configmaps/{map}"))
        .unwrap();
    cluster.write("mounted/kwok.yaml", text(&map["data"]["kwok.yaml"]));
    let container = &pod["containers"][0];
    let args: Vec<_> = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect();
    let args = args
        .join(" ")
        .replace(&text(&container["volumeMounts"][0]["mountPath"]), "mounted");
    let address = format!("127.0.0.1:{}", kwok_tests::free_port());
    let kwok = cluster
        .kwok(&format!(
            "--kubeconfig account.yaml --server-address {address}"
        ))
        .words(&args.replace("$(POD_IP)", "127.0.0.1"))
        .spawn();

    let scale = |line: &str| {
        cluster
            .kwokctl(line)
            .arg("--config")
            .arg(asset("kwokctl.yaml"))
            .ok()
    };
    scale("scale node --replicas 1 --wait 3m");
    scale("scale pod --replicas 1 --wait 3m");
    let stage = "/apis/kwok.x-k8s.io/v1alpha1/stages/pod-ready";
    cluster.wait_for(stage, "is in force", |stage| {
        object::has_condition(stage, "Ready")
    });
    let metrics = format!("http://{address}/metrics/nodes/node-000000/metrics/resource");
    eventually("the chart's metrics", || {
        let metrics = http_get(&metrics).unwrap_or_default();
        metrics
            .contains("pod=\"pod-000000\"")
            .then_some(())
            .ok_or(metrics)
    });
    // Its own pod would be reported Running, and never run.
    assert!(cluster.list("/api/v1/namespaces/sim/pods")[0]["spec"]["nodeName"].is_null());
    let log = standalone::stop(kwok);
    assert!(!log.contains("forbidden"), "{log}");

    helm_in(&cluster, "uninstall -n sim kwok stage-fast metrics-usage").ok();
    assert_eq!(cluster.get(stage), None);
    cluster.kubectl("delete crd --all").ok();
    for manifest in ["kwok.yaml", "stage-fast.yaml", "metrics-usage.yaml"] {
        cluster.kubectl("apply -f").arg(asset(manifest)).ok();
        cluster
            .kubectl("wait --for condition=Established crd --all")
            .ok();
    }
    assert!(cluster.get(stage).is_some());
}

#[test]
fn the_chart_takes_upstreams_values() {
    let sandbox = Sandbox::new();
    let render = |values: &Value| {
        sandbox.write("values.json", values.to_string());
        let text = helm_in(&sandbox, "template one -n sim -f values.json")
            .arg(asset(&format!("kwok-{VERSION}.tgz")))
            .ok();
        let documents = kwok_api::yaml::read_documents(text.as_bytes(), "rendered").unwrap();
        documents.into_iter().map(|it| it.value).collect::<Vec<_>>()
    };
    let is_deployment = |object: &&Value| object["kind"] == "Deployment";
    assert!(
        !render(&json!({"enableDeployment": false}))
            .iter()
            .any(|it| is_deployment(&it))
    );

    let values = json!({
        "image": {"repository": "example.com:5000/kwok", "tag": 7, "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "pull"}],
        "nameOverride": "other", "fullnameOverride": "", "replicas": 3, "hostNetwork": true,
        "env": [{"name": "POD_IP", "value": "{{ .Values }}: \"x\"\n"}],
        "volumes": [{"name": "logs", "emptyDir": {}}],
        "volumeMounts": [{"name": "logs", "mountPath": "/logs"}],
        "resources": {"limits": {"memory": "1Gi"}},
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "nodeSelector": {"pool": "real"},
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {"runAsUser": 1000670000},
        "podSecurityContext": {"fsGroup": 2000},
    });
    let objects = render(&values);
    assert!(
        objects
            .iter()
            .all(|it| it["metadata"]["name"] == "one-other")
    );
    assert!(
        !json!(objects)
            .to_string()
            .contains("\"name\":\"kwok-controller\"")
    );
    let spec = &objects.iter().find(is_deployment).unwrap()["spec"];
    let pod = &spec["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        spec["selector"]["matchLabels"],
        json!({"app.kubernetes.io/name": "other", "app.kubernetes.io/instance": "one"})
    );
    assert_eq!(container["image"], "example.com:5000/kwok:7");
    assert_eq!(container["imagePullPolicy"], "Always");
    assert_eq!(pod["securityContext"], values["podSecurityContext"]);
    assert!(
        pod["affinity"]["nodeAffinity"].is_object()
            && pod["affinity"]["podAntiAffinity"].is_object()
    );
    for (holder, field) in [
        (spec, "replicas"),
        (pod, "imagePullSecrets"),
        (pod, "hostNetwork"),
        (pod, "nodeSelector"),
        (pod, "tolerations"),
        (container, "resources"),
        (container, "securityContext"),
    ] {
        assert_eq!(holder[field], values[field], "{field}");
    }
    for (holder, field) in [
        (pod, "volumes"),
        (container, "volumeMounts"),
        (container, "env"),
    ] {
        let items = holder[field].as_array().unwrap();
        assert_eq!((items.len(), &items[1]), (2, &values[field][0]), "{field}");
    }
}
