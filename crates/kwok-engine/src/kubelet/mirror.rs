//! Mirror pods. A static pod lives in a file on its node, so deleting its mirror stops nothing.

use kwok_api::object::{self, annotation, items};
use serde_json::{Value, json};

const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn is_mirror(pod: &Value) -> bool {
    annotation(pod, MIRROR).is_some()
}

/// The mirror that a kubelet creates in place of this deleted one.
pub fn next_mirror(pod: &Value, node_uid: &str) -> Value {
    let mut annotations = json!({
        "kubernetes.io/config.hash": annotation(pod, MIRROR),
        "kubernetes.io/config.seen": object::meta(pod, "creationTimestamp"),
        "kubernetes.io/config.source": "file",
    });
    json_patch::merge(&mut annotations, &pod["metadata"]["annotations"]);
    let node = json!({"apiVersion": "v1", "kind": "Node", "name": pod["spec"]["nodeName"], "uid": node_uid, "controller": true});
    let others = items(&pod["metadata"]["ownerReferences"]).iter();
    let others = others.filter(|owner| owner["kind"] != "Node" && owner["controller"] != true);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": object::name(pod),
            "namespace": object::namespace(pod),
            "labels": pod["metadata"]["labels"],
            "annotations": annotations,
            "ownerReferences": others.chain([&node]).collect::<Vec<_>>(),
        },
        "spec": pod["spec"],
    })
}
