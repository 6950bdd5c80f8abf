//! Other projects' Stage files, unchanged, and our own sets, on a live cluster.

use kwok_tests::corpus;

use super::*;

fn drive_a_deployment_and_a_job(cluster: &Cluster) {
    cluster.kwokctl("scale node --replicas 2 --wait 3m").ok();
    cluster
        .kubectl("create deployment web --image web --replicas 3")
        .ok();
    cluster.kubectl("create job once --image once").ok();
    cluster
        .kubectl("wait --timeout 3m --for jsonpath={.status.availableReplicas}=3 deployment/web")
        .ok();
    cluster
        .kubectl("wait --timeout 3m --for condition=Complete job/once")
        .ok();
    let pods = cluster.list(PODS);
    assert_addresses_are_unique(&pods);
    // The kubelet model would have given each container an ID.
    assert!(
        pods.iter()
            .all(|pod| pod["status"]["containerStatuses"][0]["containerID"].is_null())
    );
    cluster.kubectl("delete deployment/web job/once").ok();
    eventually("the pods to go", || cluster.list(PODS).is_empty());
}

#[test]
fn upstreams_sets_drive_a_deployment_and_a_job() {
    let Some(stages) = corpus("kwok/stage") else {
        return;
    };
    for sets in [
        &["fast"][..],
        &["node/fast", "node/heartbeat-with-lease", "pod/general"],
    ] {
        let cluster = Cluster::unborn();
        let configs = sets
            .iter()
            .flat_map(|set| ["--config".into(), stages.join(set)]);
        cluster.kwokctl("create cluster").args(configs).ok();
        drive_a_deployment_and_a_job(&cluster);
    }
}

#[test]
fn our_general_and_volume_sets_work_live() {
    let cluster = Cluster::create("--stages general,volume");
    let spec = json!({"storageClassName": "kwok-volume", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}));
    drive_a_deployment_and_a_job(&cluster);
    let claim = cluster.wait_for(
        "/api/v1/namespaces/default/persistentvolumeclaims/data",
        "Bound",
        |claim| claim["status"]["phase"] == "Bound",
    );
    let volume = format!(
        "/api/v1/persistentvolumes/{}",
        claim["spec"]["volumeName"].as_str().unwrap()
    );
    cluster.wait_for(&volume, "Bound", |volume| {
        volume["status"]["phase"] == "Bound"
    });
    cluster.kubectl("delete pvc data").ok();
    cluster.wait_gone(&volume);
    crate::cloud::volumes::a_class_that_waits_for_its_pod_binds(&cluster);

    create_node(&cluster, "staged", &json!({}));
    create_pod(&cluster, &pod("staged", "staged", "plain"));
    let refusal = cluster.kwokctl("fail pod staged --as oom").fails();
    assert!(refusal.contains("not from the kubelet model"), "{refusal}");
    cluster.wait_for(&pod_path("staged"), "no trace of it", |pod| {
        pod["metadata"]["annotations"].is_null()
    });
}

const KUBEVIRT: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: virtualmachineinstances.kubevirt.io}
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {kind: VirtualMachineInstance, plural: virtualmachineinstances}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

#[test]
fn a_custom_resource_is_played_as_another_user_once_its_kind_is_served() {
    let Some(stage) = corpus("users/kubevirt__kubevirt__vmi-ready.yaml") else {
        return;
    };
    let cluster = Cluster::create("--disable kube-scheduler");
    cluster.kubectl("apply -f").arg(stage).ok();
    assert!(wait_stage(&cluster, "vmi-ready", "KindNotWatched").contains("does not serve"));
    cluster.apply(KUBEVIRT);
    wait_stage(&cluster, "vmi-ready", "Compiled");
    cluster.apply(json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": "vm"},
        "spec": {"nodeSelector": {"type": "kwok"}},
        "status": {
            "phase": "Scheduled",
            "nodeName": "a",
            "activePods": {"uid": "a"},
            "memory": {"guestCurrent": "1Gi"},
            "phaseTransitionTimestamps": [{"phase": "Scheduled"}],
            "volumeStatus": [{"name": "disk"}],
        },
    }));

    // The impersonated account has no rights yet, which shows that it is the one being used.
    let user = "system:serviceaccount:kubevirt:kubevirt-controller";
    assert!(
        wait_event(&cluster, "vm", "StageFailed")["message"]
            .as_str()
            .unwrap()
            .contains(user)
    );
    cluster
        .kubectl(&format!(
            "create clusterrolebinding kubevirt --clusterrole cluster-admin --user {user}"
        ))
        .ok();
    let path = "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances/vm";
    let running = cluster.wait_for(path, "Running", |vm| vm["status"]["phase"] == "Running");
    assert_eq!(
        running["status"]["phaseTransitionTimestamps"][1]["phase"],
        "Running"
    );
}
