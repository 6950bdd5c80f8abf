//! The built-in sets, played in virtual time.

use kwok_engine::timeline::Ending;
use serde_json::json;

use crate::{actors, cluster, condition, documents, job_pod, node, play, pod, stage, with};

const WITH_INIT: &str = "spec: {initContainers: [{name: init, image: i}, {name: side, image: i, restartPolicy: Always}], readinessGates: [{conditionType: a/gate}]}";

#[test]
fn a_node_turns_ready_and_keeps_what_it_came_with() {
    let given = node(
        "status: {allocatable: {cpu: '4'}, nodeInfo: {architecture: arm64}, addresses: [{type: InternalIP, address: 10.1.1.1}]}",
    );
    let timeline = play(&cluster(&[], ""), &given, None);
    assert_eq!(
        actors(&timeline),
        ["node-initialize", "node-heartbeat-with-lease"]
    );
    assert!((600..610).contains(&timeline.entries[1].at.as_secs()));
    let status = &timeline.object["status"];
    assert_eq!(condition(&timeline.object, "Ready")["status"], "True");
    assert_eq!(status["allocatable"], json!({"cpu": "4"}));
    assert_eq!(
        status["capacity"],
        json!({"cpu": "1k", "memory": "1Ti", "pods": "1M"})
    );
    assert_eq!(
        [
            &status["nodeInfo"]["architecture"],
            &status["nodeInfo"]["operatingSystem"]
        ],
        ["arm64", "linux"]
    );
    assert_eq!(
        status["addresses"],
        json!([{"type": "Hostname", "address": "localhost"}, {"type": "InternalIP", "address": "10.1.1.1"}])
    );
    assert_eq!(status["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10247);
}

#[test]
fn fast_pods_start_in_one_write() {
    let timeline = play(&cluster(&[], "fast"), &pod(WITH_INIT), None);
    assert_eq!(actors(&timeline), ["pod-ready"]);
    let status = &timeline.object["status"];
    assert_eq!(
        [
            &status["phase"],
            &status["podIP"],
            &status["hostIPs"][0]["ip"]
        ],
        ["Running", "10.0.0.1", "192.0.2.1"]
    );
    assert_eq!(
        status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"],
        0
    );
    assert!(status["initContainerStatuses"][1]["state"]["running"].is_object());
    assert_eq!(condition(&timeline.object, "a/gate")["status"], "True");
    assert_eq!(
        actors(&play(&cluster(&[], "fast"), &job_pod("{}"), None)),
        ["pod-ready", "pod-complete"]
    );
}

#[test]
fn general_pods_take_every_step_and_obey_a_delay_annotation() {
    let object = with(
        job_pod(WITH_INIT),
        "metadata: {annotations: {pod-complete.stage.kwok.x-k8s.io/delay: 30s}}",
    );
    let timeline = play(&cluster(&[], "general"), &object, None);
    assert_eq!(
        actors(&timeline),
        [
            "pod-create",
            "pod-init-container-running",
            "pod-init-container-completed",
            "pod-ready",
            "pod-complete"
        ]
    );
    let [.., ready, _note, complete] = &timeline.entries[..] else {
        panic!("{timeline:#?}")
    };
    assert_eq!((complete.at - ready.at).as_secs_f64(), 30.0);
    assert_eq!(timeline.object["status"]["phase"], "Succeeded");
    assert_eq!(condition(&timeline.object, "Ready").get("reason"), None);
}

#[test]
fn no_set_revives_an_ended_pod_or_takes_a_finalizer() {
    let chaos = "metadata: {labels: {pod-container-running-failed.stage.kwok.x-k8s.io: 'true', pod-init-container-running-failed.stage.kwok.x-k8s.io: 'true'}}";
    for sets in ["", "fast", "general", "fast,chaos"] {
        let stages = cluster(&[], sets);
        for phase in ["Succeeded", "Failed"] {
            let timeline = play(
                &stages,
                &with(job_pod(chaos), &format!("status: {{phase: {phase}}}")),
                None,
            );
            assert_eq!(timeline.object["status"], json!({"phase": phase}), "{sets}");
        }
        assert_eq!(
            play(&stages, &pod("{}"), Some(60)).ending,
            Ending::Gone,
            "{sets}"
        );
        let held = play(
            &stages,
            &pod("metadata: {finalizers: [example.com/theirs]}"),
            Some(60),
        );
        assert_eq!(
            (held.ending, &held.object["metadata"]["finalizers"]),
            (Ending::AtRest, &json!(["example.com/theirs"])),
            "{sets}"
        );
    }
}

#[test]
fn chaos_fails_what_is_labelled() {
    let stages = cluster(&[], "chaos");
    let labelled = |stage: &str, key: &str, value: &str| {
        format!(
            "metadata: {{labels: {{{stage}.stage.kwok.x-k8s.io: 'true'}}, annotations: {{{stage}.stage.kwok.x-k8s.io/{key}: '{value}'}}}}"
        )
    };
    let failed = play(
        &stages,
        &pod(&labelled("pod-container-running-failed", "exit-code", "7")),
        None,
    )
    .object;
    assert_eq!(
        [
            &failed["status"]["phase"],
            &condition(&failed, "Ready")["status"]
        ],
        ["Failed", "False"]
    );
    assert_eq!(
        failed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"],
        7
    );

    let failed = play(
        &stages,
        &with(
            pod(WITH_INIT),
            &labelled(
                "pod-init-container-running-failed",
                "container-name",
                "side",
            ),
        ),
        None,
    )
    .object;
    let reasons = [0, 1].map(|index| {
        &failed["status"]["initContainerStatuses"][index]["state"]["terminated"]["reason"]
    });
    assert_eq!(reasons, ["Completed", "initContainerError"]);

    let broken = play(
        &stages,
        &node(&labelled("node-not-ready", "type", "DiskPressure")),
        None,
    )
    .object;
    assert_eq!(
        ["Ready", "DiskPressure", "PIDPressure"].map(|kind| &condition(&broken, kind)["status"]),
        ["False", "True", "False"]
    );
}

#[test]
fn a_claim_is_bound_and_its_volume_released_and_deleted() {
    let stages = cluster(&[], "volume");
    let spec = "spec: {storageClassName: kwok-volume, accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}";
    let claim = with(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"uid": "u", "finalizers": ["protection"]}}),
        spec,
    );
    let timeline = play(&stages, &claim, Some(5));
    assert_eq!(actors(&timeline), ["pvc-provision", "user", "pvc-delete"]);
    assert_eq!(
        timeline.entries[0].actions[0],
        "apply PersistentVolume pvc-u"
    );
    assert_eq!(
        timeline.object["status"],
        json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "5Gi"}})
    );

    let spec = "spec: {storageClassName: kwok-volume, claimRef: {name: c}, persistentVolumeReclaimPolicy: Delete}";
    let volume = with(
        json!({"apiVersion": "v1", "kind": "PersistentVolume"}),
        spec,
    );
    assert_eq!(
        play(&stages, &volume, None).object["status"]["phase"],
        "Bound"
    );
    assert_eq!(
        play(&stages, &with(volume, "status: {phase: Released}"), None).ending,
        Ending::Gone
    );
}

#[test]
fn a_stage_goes_before_the_kubelet_model() {
    let spec = "selector: {matchExpressions: [{key: .status.phase, operator: In, values: [Running]}]}, \
                delay: {durationMilliseconds: 10000}, next: {statusTemplate: 'phase: Succeeded'}";
    let timeline = play(
        &cluster(&documents(&stage("pod-complete", "Pod", spec)), "kubelet"),
        &job_pod("{}"),
        None,
    );
    assert_eq!(actors(&timeline), ["kubelet", "pod-complete"]);
    assert_eq!(timeline.entries[1].at.as_secs(), 10);
}

#[test]
fn another_groups_job_does_not_end_its_pods_unless_they_ask() {
    let foreign = job_pod(
        "metadata: {ownerReferences: [{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, name: j, uid: u}]}",
    );
    let phase = |sets, pod| play(&cluster(&[], sets), pod, None).object["status"]["phase"].clone();
    let native = job_pod("{}");
    for sets in ["", "fast", "general"] {
        assert_eq!(phase(sets, &foreign), "Running", "{sets}");
        assert_eq!(phase(sets, &native), "Succeeded", "{sets}");
    }
    let asking = with(
        foreign.clone(),
        "metadata: {annotations: {pod-complete.stage.kwok.x-k8s.io/delay: 10m}}",
    );
    assert_eq!(phase("", &asking), "Succeeded");
}
