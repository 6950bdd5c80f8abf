//! A StatefulSet, a pod group and single pods, on the default cluster.

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::{Scene, is_ready, is_terminating, name};

#[test]
fn a_stateful_set_rolls_one_pod_at_a_time() {
    let scene = Scene::new(Cluster::shared(), "stateful");
    scene.apply(
        "
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations: {kwok.sim/ready-after: 500ms, kwok.sim/stop-after: 500ms}
    spec:
      containers: [{name: db, image: 'db:1'}]
",
    );
    scene.ready_pods(3);
    scene.kubectl("set image statefulset/db db=db:2").ok();
    let is_new_and_ready = |pod: &Value| {
        is_ready(pod) && pod["status"]["containerStatuses"][0]["image"] == "docker.io/library/db:2"
    };
    scene.first("db-0", "the new image", |seen| is_new_and_ready(&seen.pod));
    let mut story = Vec::new();
    for seen in scene.all() {
        let what = match &seen.pod {
            pod if is_new_and_ready(pod) => "ready",
            pod if pod["status"]["phase"] == "Failed" => "ended",
            pod if is_terminating(pod) => "stopping",
            _ => continue,
        };
        story.push(format!("{} {what}", name(&seen.pod)));
    }
    story.dedup();
    let expected =
        [2, 1, 0].map(|pod| ["stopping", "ended", "ready"].map(|what| format!("db-{pod} {what}")));
    assert_eq!(story, expected.concat());
}

const GROUP_FINALIZER: &str = "example.com/group";

/// What Kueue does for a pod group: once all have succeeded it marks the group finished, and from
/// then on lets go of whichever members are left.
struct GroupController<'a> {
    scene: &'a Scene<'a>,
    size: usize,
    finished: bool,
}

impl GroupController<'_> {
    /// Fails after `working_requests` releases. Says whether the group is done with.
    fn reconcile(&mut self, working_requests: usize) -> Result<bool, &'static str> {
        let members = self.scene.pods();
        self.finished |= members
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Succeeded")
            .count()
            == self.size;
        if !self.finished {
            return Ok(false);
        }
        for (released, member) in members.iter().enumerate() {
            if released == working_requests {
                return Err("the connection broke");
            }
            let release =
                json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [GROUP_FINALIZER]}});
            self.scene
                .cluster
                .send(self.scene.patch(name(member), &release))
                .unwrap();
        }
        Ok(true)
    }
}

#[test]
fn a_pod_group_stays_succeeded_through_a_half_failed_release() {
    let scene = Scene::new(Cluster::shared(), "group");
    let members = ["a", "b", "c", "d"];
    let mut controller = GroupController {
        scene: &scene,
        size: members.len(),
        finished: false,
    };
    for member in members {
        assert_eq!(controller.reconcile(0), Ok(false));
        scene.create(&json!({
            "metadata": {"name": member, "finalizers": [GROUP_FINALIZER], "annotations": {"kwok.sim/run-for": "0s..2s"}},
            "spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]},
        }));
    }
    let succeeded = members.map(|member| {
        scene
            .first(member, "Succeeded", |seen| {
                seen.pod["status"]["phase"] == "Succeeded"
            })
            .pod
    });
    for member in members {
        scene.delete(member, None);
    }
    assert_eq!(scene.pods().len(), 4);

    assert_eq!(controller.reconcile(2), Err("the connection broke"));
    let left = scene.pods();
    assert_eq!(left.iter().map(name).collect::<Vec<_>>(), ["c", "d"]);
    assert!(
        left.iter()
            .all(|pod| pod["metadata"]["finalizers"] == json!([GROUP_FINALIZER]))
    );

    assert_eq!(controller.reconcile(usize::MAX), Ok(true));
    for pod in succeeded {
        assert_eq!(
            scene
                .first(name(&pod), "its removal", |seen| seen.is_deleted)
                .pod["status"],
            pod["status"]
        );
    }
}

#[test]
fn crash_loop_example() {
    let scene = Scene::new(Cluster::shared(), "crash");
    scene.apply_example("crash-loop/pod.yaml");
    let app = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
    let looping = scene.first("flaky", "a back-off", |seen| {
        app(&seen.pod)["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    });
    assert_eq!(
        app(&looping.pod)["lastState"]["terminated"]["reason"],
        "OOMKilled"
    );
    let log = scene.kubectl("logs flaky --previous").ok();
    assert!(
        log.ends_with("container app exited with code 137 (OOMKilled)\n"),
        "{log}"
    );
    scene.kubectl("annotate pod flaky kwok.sim/run-for-").ok();
    let mended = scene.first("flaky", "a lasting run", |seen| {
        is_ready(&seen.pod) && seen.pod["metadata"]["annotations"]["kwok.sim/run-for"].is_null()
    });
    assert!(app(&mended.pod)["restartCount"].as_u64() >= Some(2));
}

#[test]
fn an_unreadable_annotation_gives_a_warning_and_no_other_event() {
    let scene = Scene::new(Cluster::shared(), "unreadable");
    scene.create(&json!({
        "metadata": {"name": "typo", "annotations": {"kwok.sim/start-after": "ten seconds"}},
        "spec": {"nodeName": "node-000000", "containers": [{"name": "app", "image": "app"}]},
    }));
    scene.ready_pods(1);
    let path = format!("/api/v1/namespaces/{}/events", scene.namespace);
    let events = eventually("an event", || {
        Some(scene.cluster.list(&path)).filter(|events| !events.is_empty())
    });
    let [event] = &events[..] else {
        panic!("{events:?}")
    };
    assert_eq!(
        (&event["type"], &event["reason"]),
        (&json!("Warning"), &json!("InvalidAnnotation"))
    );
    assert!(
        event["message"]
            .as_str()
            .unwrap()
            .contains("kwok.sim/start-after"),
        "{event}"
    );
}
