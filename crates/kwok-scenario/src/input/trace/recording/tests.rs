use kwok_api::yaml;

use super::*;

fn time(seconds: i64) -> String {
    format!("$(time-offset-nanosecond {})", seconds * 1_000_000_000)
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "a", "uid": format!("uid-{name}")});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &rest);
    object
}

fn change(seconds: i64, method: &str, resource: &str, name: &str, template: Value) -> Value {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    json!({
        "apiVersion": "action.kwok.x-k8s.io/v1alpha1",
        "kind": "ResourcePatch",
        "durationNanosecond": seconds * 1_000_000_000,
        "method": method,
        "resource": {"group": group, "version": "v1", "resource": resource},
        "target": {"name": name, "namespace": "a"},
        "template": template,
    })
}

fn pod_spec(restart: &str) -> Value {
    json!({"restartPolicy": restart, "containers": [{"name": "a"}]})
}

fn pod(name: &str, owner: Option<(&str, &str)>, restart: &str, began: i64) -> Value {
    let owners = owner.map(|(kind, name)| json!([{"kind": kind, "name": name, "uid": format!("uid-{name}"), "controller": true}]));
    let status = json!({"phase": "Running", "containerStatuses": [{"state": {"running": {"startedAt": time(began)}}}]});
    let mut spec = pod_spec(restart);
    spec["nodeName"] = "old-node".into();
    object(
        "v1",
        "Pod",
        name,
        json!({"metadata": {"ownerReferences": owners}, "spec": spec, "status": status}),
    )
}

fn ended(began: i64, at: i64, code: i64) -> Value {
    let state =
        json!({"terminated": {"startedAt": time(began), "finishedAt": time(at), "exitCode": code}});
    json!({"status": {"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [{"state": state}]}})
}

/// A line for each piece of work, and the warnings.
fn work_of(documents: &[Value]) -> (Vec<String>, String) {
    let directory = tempfile::tempdir().unwrap();
    let [scenario, path] = ["scenario.yaml", "recording.yaml"].map(|it| directory.path().join(it));
    std::fs::write(
        &scenario,
        "apiVersion: kwok.sim/v1alpha1\nkind: Scenario\nspec: {}",
    )
    .unwrap();
    std::fs::write(&path, yaml::to_stream(documents)).unwrap();
    let (file, mut spool) = (File::read(&scenario).unwrap().0, Spool::new().unwrap());
    read(&path, &mut spool, &file).unwrap();
    spool.finish().unwrap();
    let line = |(at, work): (f64, Work)| match work {
        Work::Apply(mut object) => {
            let mut line = format!("{at} apply {}", object::name(&object));
            line.extend(
                object["spec"]["replicas"]
                    .as_u64()
                    .map(|it| format!(" x{it}")),
            );
            edit_pods(&mut object, &mut |pod| {
                assert!(pod["spec"]["nodeName"].is_null());
                let notes = [RUN_FOR, EXIT_CODE]
                    .into_iter()
                    .filter_map(|it| object::annotation(pod, it));
                line.extend(notes.map(|it| format!(" {it}")));
            });
            line
        }
        Work::Delete(object) => format!("{at} delete {}", object::name(&object)),
        Work::Job(_) => unreachable!(),
    };
    (
        spool.iter().map(|it| line(it.unwrap())).collect(),
        file.warnings().join("\n"),
    )
}

#[test]
fn jobs_take_their_pods_run_times_and_are_not_cleared_away() {
    let job = |name: &str, uid: &str| {
        let spec = json!({"template": {"spec": pod_spec("Never")}});
        object(
            "batch/v1",
            "Job",
            name,
            json!({"metadata": {"uid": uid}, "spec": spec}),
        )
    };
    let complete = json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
    let mut old = job("old", "uid-old");
    json_patch::merge(&mut old, &complete);
    let (work, warnings) = work_of(&[
        old,
        pod("halfway", None, "Never", -100),
        change(5, "create", "jobs.batch", "j", job("j", "uid-j")),
        change(
            6,
            "create",
            "pods",
            "j-1",
            pod("j-1", Some(("Job", "j")), "Never", 10),
        ),
        change(20, "patch", "pods", "halfway", ended(-100, 20, 3)),
        change(40, "patch", "pods", "j-1", ended(10, 40, 0)),
        change(41, "patch", "jobs.batch", "j", complete),
        change(50, "delete", "jobs.batch", "j", Value::Null),
        change(
            60,
            "create",
            "pods",
            "cut",
            pod("cut", Some(("Job", "unseen")), "Never", 60),
        ),
        change(100, "create", "jobs.batch", "j", job("j", "uid-2")),
    ]);
    let expected = [
        "0 apply halfway 20s 3",
        "5 apply j 30s",
        "60 apply cut 40s",
        "100 apply j-again-2 never",
    ];
    assert_eq!(work, expected);
    for warning in [
        "1 objects have an owner",
        "1 jobs did not end",
        "1 jobs have no pod",
    ] {
        assert!(warnings.contains(warning), "{warnings}");
    }
}

#[test]
fn what_controllers_did_is_left_to_them() {
    let deployment = |name| {
        object(
            "apps/v1",
            "Deployment",
            name,
            json!({"spec": {"replicas": 2}}),
        )
    };
    let target = json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "auto"}}});
    let scaled = json!({"spec": {"replicas": 5}});
    let revised = json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "1"}}, "status": {"replicas": 2}});
    let preempted =
        json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
    let (work, warnings) = work_of(&[
        object("v1", "Node", "node", json!({})),
        deployment("web"),
        deployment("auto"),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", target),
        pod("web-1-a", Some(("ReplicaSet", "web-1")), "Always", 0),
        pod("victim", None, "Always", 0),
        pod("lone", None, "Always", 0),
        change(1, "patch", "deployments.apps", "web", revised),
        change(2, "patch", "deployments.apps", "web", scaled.clone()),
        change(3, "patch", "deployments.apps", "auto", scaled),
        change(4, "patch", "pods", "victim", preempted),
        change(5, "delete", "pods", "victim", Value::Null),
        change(
            6,
            "patch",
            "pods",
            "lone",
            json!({"metadata": {"deletionTimestamp": time(36)}}),
        ),
        change(36, "delete", "pods", "lone", Value::Null),
    ]);
    let expected = [
        "0 apply web x2",
        "0 apply auto x2",
        "0 apply hpa",
        "0 apply victim",
        "0 apply lone",
        "2 apply web x5",
        "6 delete lone",
    ];
    assert_eq!(work, expected);
    assert_eq!(warnings, "");
}
