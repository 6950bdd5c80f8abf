//! What the apiserver would refuse, and what a kubelet never reports.

use serde_json::Value;

use crate::recording::{condition, containers, is_terminal, items};

/// The first rule that writing `new` over the pod's status would break.
pub(crate) fn broken_rule(
    pod: &Value,
    new: &Value,
    stage_wrote_status: bool,
) -> Option<&'static str> {
    let (old, spec) = (&pod["status"], &pod["spec"]);
    let holds = |kind| condition(new, kind)["status"] == "True";
    let is_running = |entry: &Value| entry["state"]["running"].is_object();
    let spec_of = |entry: &Value| {
        let mut all = items(&spec["initContainers"])
            .iter()
            .chain(items(&spec["containers"]));
        all.find(|it| it["name"] == entry["name"])
            .unwrap_or(&Value::Null)
    };
    let is_sidecar = |entry: &Value| spec_of(entry)["restartPolicy"] == "Always";
    let sidecars = items(&new["initContainerStatuses"])
        .iter()
        .filter(|it| is_sidecar(it));
    let serving: Vec<_> = sidecars.chain(items(&new["containerStatuses"])).collect();
    let all_ready = !serving.is_empty() && serving.iter().all(|it| it["ready"] == true);
    let is_ending = condition(new, "ContainersReady")["reason"]
        .as_str()
        .is_some_and(|it| it.starts_with("Pod"));
    let restarts_all =
        spec["containers"][0]["restartPolicyRules"][0]["action"] == "RestartAllContainers";
    let has_hook = items(&spec["containers"])
        .iter()
        .any(|it| it["lifecycle"].is_object());
    let stays = |field: &&str| old[field].is_null() || old[field] == new[field];

    let mut rules = vec![
        (
            !is_terminal(old) || old["phase"] == new["phase"],
            "a terminal phase is final",
        ),
        (
            old["phase"] != "Running" || new["phase"] != "Pending",
            "Running never goes back",
        ),
        (
            new["phase"] != "Succeeded" || old["phase"] != "Pending" || has_hook,
            "Running comes before Succeeded",
        ),
        (
            ["startTime", "podIP", "hostIP"].iter().all(stays),
            "start time and addresses stay",
        ),
        (
            !is_terminal(new) || !holds("ContainersReady"),
            "ended yet ready",
        ),
        (
            !is_terminal(new) || is_terminal(old) || !containers(new).any(is_running),
            "ended yet running",
        ),
        (
            is_ending || holds("ContainersReady") == all_ready,
            "ContainersReady agrees with the containers",
        ),
        (
            !holds("Ready") || holds("ContainersReady"),
            "Ready needs ContainersReady",
        ),
        (
            serving
                .iter()
                .all(|it| it["ready"] != true || is_running(it) && it["started"] == true),
            "ready needs started",
        ),
        (
            !items(&new["containerStatuses"]).iter().any(is_running) || holds("Initialized"),
            "apps run after initialisation",
        ),
        (
            !containers(new).any(is_running) || holds("PodReadyToStartContainers"),
            "containers run in a sandbox",
        ),
    ];
    for before in containers(old) {
        let after = containers(new)
            .find(|it| it["name"] == before["name"])
            .unwrap();
        let counts = [before, after].map(|it| it["restartCount"].as_u64().unwrap_or(0));
        let is_new_run = after["containerID"] != before["containerID"] && !stage_wrote_status;
        let is_restart = is_new_run && before["containerID"].is_string();
        let exit = &before["state"]["terminated"];
        let policy = spec_of(before)
            .get("restartPolicy")
            .unwrap_or(&spec["restartPolicy"]);
        let may_restart = policy == "Always"
            || policy == "OnFailure" && exit["exitCode"] != 0
            || restarts_all
            || spec_of(before)["restartPolicyRules"].is_array();
        rules.extend([
            (
                counts[1] == counts[0] + u64::from(is_restart),
                "each restart, and nothing else, is counted",
            ),
            (
                !is_new_run || pod["metadata"]["deletionTimestamp"].is_null(),
                "nothing starts after deletion",
            ),
            (
                exit.is_null() || after["state"]["terminated"].is_object() || may_restart,
                "restarted against its policy",
            ),
        ]);
    }
    rules
        .into_iter()
        .find(|(holds, _)| !holds)
        .map(|(_, rule)| rule)
}
