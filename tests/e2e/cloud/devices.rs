use kwok_api::object::{self, items, text};
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

const API: &str = "/apis/resource.k8s.io/v1";
const TEMPLATE: &str = r#"
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gpus}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 2
          selectors:
          - cel: {expression: 'device.attributes["gpu.nvidia.com"].productName == "H100" && device.capacity["gpu.nvidia.com"].memory.isGreaterThan(quantity("40Gi"))'}
"#;

fn add_pod(cluster: &Cluster, name: &str, resources: Value) {
    let claims = resources["claims"]
        .is_array()
        .then(|| json!([{"name": "gpus", "resourceClaimTemplateName": "two-gpus"}]));
    let spec = json!({
        "restartPolicy": "Never",
        "containers": [{"name": "train", "image": "train", "resources": resources}],
        "resourceClaims": claims,
    });
    cluster.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
    );
}

fn wait_unschedulable(cluster: &Cluster, pod: &str) {
    let path = format!("/api/v1/namespaces/default/pods/{pod}");
    cluster.wait_for(&path, "Unschedulable", |pod| {
        object::condition(pod, "PodScheduled")["reason"] == "Unschedulable"
    });
}

/// `flags` tell kwokctl how to reach the cluster.
pub(crate) fn devices_are_allocated_released_and_lost(cluster: &Cluster, flags: &str) {
    if cluster.get(API).is_none() {
        return kwok_tests::skipped("devices: this Kubernetes does not serve resource.k8s.io/v1");
    }
    let kwokctl = |line: &str| cluster.kwokctl(line).words(flags);
    let parameters = r#".allocatable["nvidia.com/gpu"]=2 | .labels={"nvidia.com/gpu.product": "H100", "nvidia.com/gpu.memory": "81920"}"#;
    kwokctl("scale node gpu --wait 3m")
        .args(["--param", parameters])
        .ok();
    let offered = || -> usize {
        let slices = cluster.list(&format!("{API}/resourceslices"));
        slices
            .iter()
            .map(|slice| items(&slice["spec"]["devices"]).len())
            .sum()
    };
    let allocated = || -> Vec<String> {
        let claims = cluster.list(&format!("{API}/resourceclaims"));
        let results = claims
            .iter()
            .flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]));
        results
            .map(|result| text(&result["device"]).to_owned())
            .collect()
    };
    let by_claim = json!({"claims": [{"name": "gpus"}]});
    cluster.apply(TEMPLATE);
    add_pod(cluster, "first", by_claim.clone());
    let first = cluster.wait_phase("default", "first", "Running");
    assert_eq!(first["spec"]["nodeName"], "gpu-000000");
    assert_eq!(allocated(), ["gpu-0", "gpu-1"]);

    add_pod(cluster, "second", by_claim.clone());
    wait_unschedulable(cluster, "second");
    cluster
        .kubectl("annotate pod first kwok.sim/run-for=0s")
        .ok();
    cluster.wait_phase("default", "second", "Running");
    cluster.kubectl("delete pod second").ok();
    eventually("the devices to be released", || allocated().is_empty());

    let hit = kwokctl("fail node --all --as device-loss").ok();
    assert_eq!(
        (&*hit, offered()),
        ("node/gpu-000000 fails as device-loss\n", 0)
    );
    add_pod(cluster, "third", by_claim);
    add_pod(
        cluster,
        "classic",
        json!({"limits": {"nvidia.com/gpu": "1"}}),
    );
    for pod in ["third", "classic"] {
        wait_unschedulable(cluster, pod);
    }
    kwokctl("heal node --pool gpu").ok();
    for pod in ["third", "classic"] {
        cluster.wait_phase("default", pod, "Running");
    }

    let resize = json!({"status": {"capacity": {"nvidia.com/gpu": "130"}}});
    cluster
        .kubectl("patch node gpu-000000 --subresource status -p")
        .arg(resize.to_string())
        .ok();
    eventually("the new devices", || offered() == 130);
    cluster.kubectl("delete pod first third classic").ok();
    kwokctl("scale node gpu --replicas 0").ok();
    eventually("the slices to go with their node", || offered() == 0);
}
