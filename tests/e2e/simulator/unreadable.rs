//! Objects that the apiserver stores and no JSON parser of ours reads.

use super::*;

const THINGS: &str = "/apis/example.com/v1/things";

const SETUP: &str = r#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Thing, plural: things}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: see}
spec:
  resourceRef: {apiGroup: example.com/v1, kind: Thing}
  selector: {matchExpressions: [{key: .seen, operator: DoesNotExist}]}
  steps: [{patch: {template: 'seen: true'}}]
"#;

fn create(cluster: &Cluster, head: &str, name: &str, spec: &str, depth: usize) {
    let nested = r#"{"a":"#.repeat(depth) + "1" + &"}".repeat(depth);
    let object =
        format!(r#"{{{head},"metadata":{{"name":"{name}"}},"spec":{{{spec}"x":{nested}}}}}"#);
    cluster.kubectl("create -f -").stdin(object).ok();
}

#[test]
fn an_unreadable_object_is_named_and_holds_nothing_up() {
    let cluster = Cluster::create("--nodes 1");
    cluster.apply(SETUP);
    wait_stage(&cluster, "see", "Compiled");
    let stage = |name, depth| {
        let head = r#""apiVersion":"kwok.x-k8s.io/v1alpha1","kind":"Stage""#;
        let spec = r#""resourceRef":{"kind":"Pod"},"selector":{"matchLabels":{"a":"b"}},"#;
        create(&cluster, head, name, spec, depth);
    };
    let thing = |name, depth| {
        let head = r#""apiVersion":"example.com/v1","kind":"Thing""#;
        create(&cluster, head, name, "", depth);
    };
    let wait_seen = |name: &str| {
        cluster.wait_for(&format!("{THINGS}/{name}"), "to be seen", |thing| {
            thing["seen"] == true
        })
    };
    stage("deep", 200);
    thing("deep", 200);
    for round in ["watched", "listed"] {
        stage(round, 1);
        thing(round, 1);
        wait_stage(&cluster, round, "CompiledWithWarnings");
        wait_seen(round);
        let log = cluster.kwokctl("logs kwok-controller").ok();
        for kind in ["Stage", "Thing"] {
            let named = format!("{kind} deep cannot be read: it is nested");
            assert!(log.contains(&named), "{log}");
        }
        if round == "watched" {
            cluster.kwokctl("stop cluster").ok();
            cluster.kwokctl("start cluster --wait 120s").ok();
        }
    }
    let reason = "get stage deep -o jsonpath={.status.conditions[0].reason}";
    eventually("the Stage to say so", || {
        cluster.kubectl(reason).ok() == "CompileFailed"
    });
    cluster
        .kubectl(r#"patch thing deep --type merge -p '{"spec":null}'"#)
        .ok();
    wait_seen("deep");
}
