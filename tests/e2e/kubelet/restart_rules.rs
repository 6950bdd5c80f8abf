//! A container's own restart policy and rules, which the apiserver holds each status against.

use kwok_tests::{Cluster, Components, skipped};
use serde_json::json;

use super::Scene;

#[test]
fn a_container_restarts_on_the_codes_of_its_rule_only() {
    let gate = match Components::get().kube_version.as_str() {
        version if version < "v1.34" => return skipped("restart rules need Kubernetes 1.34"),
        version if version < "v1.35" => "--kube-feature-gates ContainerRestartRules=true",
        _ => "",
    };
    let cluster = Cluster::create(&format!("--nodes 1 --disable kube-scheduler {gate}"));
    let scene = Scene::new(&cluster, "rules");
    let rule = json!({"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}});
    let app = json!({"name": "app", "image": "app", "restartPolicy": "Never", "restartPolicyRules": [rule]});
    for policy in ["Never", "Always"] {
        let name = policy.to_lowercase();
        scene.create(&json!({
            "metadata": {"name": name, "annotations": {"kwok.sim/run-for": "0s", "kwok.sim/exit-code": "42,1"}},
            "spec": {"nodeName": "node-000000", "restartPolicy": policy, "containers": [app]},
        }));
        let ended = scene.first(&name, "Failed", |seen| {
            seen.pod["status"]["phase"] == "Failed"
        });
        let entry = &ended.pod["status"]["containerStatuses"][0];
        assert_eq!(
            (
                &entry["restartCount"],
                &entry["state"]["terminated"]["exitCode"]
            ),
            (&json!(1), &json!(1))
        );
    }
}
