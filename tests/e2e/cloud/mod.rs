//! `--stages cloud`, beside the real scheduler and controller manager.

pub(crate) mod devices;
pub(crate) mod volumes;

use kwok_api::object::{self, condition, label, text};
use kwok_tests::{Cluster, eventually, repository};
use serde_json::{Value, json};

const ZONE: &str = "topology.kubernetes.io/zone";

/// An address for each, and none twice.
pub(crate) fn services_and_ingresses_get_addresses(cluster: &Cluster) {
    let address = |path: String| {
        let has_one = |object: &Value| object["status"]["loadBalancer"]["ingress"].is_array();
        let object = cluster.wait_for(&path, "an address", has_one);
        text(&object["status"]["loadBalancer"]["ingress"][0]["ip"]).to_owned()
    };
    let [one, other] = ["one", "other"].map(|name| {
        let create = format!("create service loadbalancer {name} --tcp 80");
        cluster.kubectl(&create).ok();
        address(format!("/api/v1/namespaces/default/services/{name}"))
    });
    assert!(
        one != other && one.starts_with("203.0.113."),
        "{one} {other}"
    );
    cluster
        .kubectl("create ingress site --rule site.example/=one:80")
        .ok();
    let site = address("/apis/networking.k8s.io/v1/namespaces/default/ingresses/site".into());
    assert!(site.starts_with("198.51.100."), "{site}");
    let plain = cluster.get("/api/v1/namespaces/default/services/kubernetes");
    assert_eq!(plain.unwrap()["status"]["loadBalancer"], json!({}));
}

fn nodes_are_machines_from_their_creation(cluster: &Cluster) {
    for (node, zone) in cluster.list("/api/v1/nodes").iter().zip(["a", "b", "c"]) {
        assert_eq!(label(node, ZONE), Some(zone));
        assert_eq!(label(node, "topology.kubernetes.io/region"), Some("sim-1"));
        assert_eq!(
            label(node, "node.kubernetes.io/instance-type"),
            Some("sim.32c.256g")
        );
        assert_eq!(
            node["spec"]["providerID"],
            format!("kwok://{}", object::name(node))
        );
    }
}

fn a_node_takes_its_time_to_boot(cluster: &Cluster) {
    let path = "/api/v1/nodes/slow-000000";
    cluster
        .kwokctl("scale node slow --param")
        .arg(format!(
            r#".annotations={{"kwok.sim/boot-after": "never"}} | .labels={{"{ZONE}": "mine"}}"#
        ))
        .ok();
    cluster.wait_for(path, "to be booting", |node| {
        condition(node, "Ready")["message"] == "node is booting"
    });
    let explained = cluster.kwokctl("stage explain node/slow-000000").ok();
    assert!(
        explained.contains("waits for the node to boot"),
        "{explained}"
    );
    cluster
        .kubectl("annotate node slow-000000 --overwrite kwok.sim/boot-after=1s")
        .ok();
    let node = cluster.wait_for(path, "Ready", object::is_ready);
    assert_eq!(label(&node, ZONE), Some("mine"));
    cluster.kwokctl("scale node slow --replicas 0").ok();
}

fn the_example_chart_installs_upgrades_and_goes(cluster: &Cluster) {
    let namespace = cluster.namespace("shop");
    let (program, chart) = (
        kwok_tests::helm().unwrap(),
        repository("examples/helm-chart/shop"),
    );
    let helm = |line: &str| {
        let helm = cluster
            .command(&program)
            .env("KUBECONFIG", cluster.kubeconfig());
        helm.words(line).args(["--wait", "--namespace", &namespace])
    };
    let of = |kind: &str| cluster.list(&format!("/api/v1/namespaces/{namespace}/{kind}"));
    let assert_up = |replicas: usize| {
        let (claims, pods) = (of("persistentvolumeclaims"), of("pods"));
        let count = |objects: &[Value], phase| {
            objects
                .iter()
                .filter(|it| object::phase(it) == phase)
                .count()
        };
        assert_eq!(
            (count(&claims, "Bound"), count(&pods, "Running")),
            (replicas, replicas)
        );
        let job = cluster.get(&format!(
            "/apis/batch/v1/namespaces/{namespace}/jobs/shop-migrate"
        ));
        assert!(object::has_condition(&job.unwrap(), "Complete"));
        assert!(of("services")[0]["status"]["loadBalancer"]["ingress"][0]["ip"].is_string());
    };
    helm("install shop").arg(&chart).ok();
    assert_up(2);
    helm("upgrade shop --set replicas=3").arg(&chart).ok();
    assert_up(3);
    helm("uninstall shop").ok();
    eventually("the chart's volumes to go", || {
        let volumes = cluster.list("/api/v1/persistentvolumes");
        volumes
            .iter()
            .all(|volume| volume["spec"]["claimRef"]["namespace"] != *namespace)
    });
}

#[test]
fn the_cloud_serves_what_charts_ask_for() {
    let cluster = Cluster::create("--nodes 3 --stages cloud");
    nodes_are_machines_from_their_creation(&cluster);
    volumes::every_class_binds_and_keeps_its_policy(&cluster);
    volumes::a_claim_follows_its_pod_and_is_attached_grown_and_reclaimed(&cluster);
    volumes::a_strict_pod_waits_for_its_claim_and_its_attachment(&cluster);
    services_and_ingresses_get_addresses(&cluster);
    a_node_takes_its_time_to_boot(&cluster);
    devices::devices_are_allocated_released_and_lost(&cluster, "");
    the_example_chart_installs_upgrades_and_goes(&cluster);
}
