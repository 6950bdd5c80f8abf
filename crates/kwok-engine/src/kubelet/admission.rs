//! Admission: a new pod that its node cannot take is rejected.

use kwok_api::LabelSelector;
use kwok_api::object::{items, text};
use serde_json::{Value, json};

use super::conditions::rank;
use super::pod::Pod;
use super::resources::Resources;
use super::surroundings::HostPort;
use super::{Outcome, status};

const REJECTED: &str = "Pod was rejected: ";
const CRITICAL_PRIORITY: i64 = 2_000_000_000;

const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// A reason and its message.
type Refusal = (String, String);

/// The outcome for a new pod that is turned away. Only a node's annotated failures do that unless it is strict.
pub(super) fn reject(pod: &mut Pod<'_>) -> Option<Outcome> {
    if !pod.stored["startTime"].is_null() || pod.is_terminal() || pod.input.stage_wrote_status {
        return None;
    }
    let (reason, message) = under_pressure(pod)
        .or_else(|| pod.is_strict().then(|| unfit(pod))?)
        .or_else(|| {
            let message = "Pod was rejected as the node is shutting down.";
            (pod.failures.is_shutting_down()).then(|| ("NodeShutdown".into(), message.into()))
        })?;
    let mut rejected = status::base(pod, "Failed");
    let mut conditions = items(&pod.stored["conditions"]).to_vec();
    conditions.retain(|condition| rank(condition).is_none());
    match conditions.is_empty() {
        true => rejected.remove("conditions"),
        false => rejected.insert("conditions".into(), conditions.into()),
    };
    rejected.insert("reason".into(), reason.as_str().into());
    rejected.insert("message".into(), format!("{REJECTED}{message}").into());
    pod.notes.event(None, "Warning", &reason, || message);
    Some(Outcome {
        status: Some(status::finish(pod, rejected)),
        events: std::mem::take(&mut pod.notes.events),
        waiting_for: "its rejection to be written".to_owned(),
        ..Outcome::default()
    })
}

/// A rejected pod that is deleted, and stays, is reported once more in full.
pub(super) fn is_rejected_and_deleted(pod: &Pod<'_>) -> bool {
    pod.deletion.is_some()
        && text(&pod.stored["message"]).starts_with(REJECTED)
        && pod.stored["containerStatuses"].is_null()
        && !items(&pod.metadata["finalizers"]).is_empty()
}

/// Whether a kubelet admits and keeps the pod under any pressure.
pub(crate) fn is_critical(pod: &Value) -> bool {
    super::mirror::is_mirror(pod) || pod["spec"]["priority"].as_i64() >= Some(CRITICAL_PRIORITY)
}

/// Whether a resource is one that a device plugin or an administrator adds, such as a GPU.
pub(crate) fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

fn under_pressure(pod: &Pod<'_>) -> Option<Refusal> {
    let conditions = match (pod.failures.pressure.memory, pod.failures.pressure.disk) {
        (false, false) => return None,
        (true, true) => "MemoryPressure DiskPressure",
        (false, true) => "DiskPressure",
        (true, false) => {
            let taint =
                json!({"key": "node.kubernetes.io/memory-pressure", "effect": "NoSchedule"});
            if pod.stored["qosClass"] != "BestEffort" || tolerates(pod.spec, &taint) {
                return None;
            }
            "MemoryPressure"
        }
    };
    (!is_critical(pod.input.pod)).then(|| {
        (
            "Evicted".into(),
            format!("The node had condition: [{conditions}]. "),
        )
    })
}

/// The first of a kubelet's checks that the pod fails, in their order.
fn unfit(pod: &Pod<'_>) -> Option<Refusal> {
    let predicate = |name: &str, text: &str| {
        Some((
            name.into(),
            format!("Predicate {name} failed: node(s) {text}"),
        ))
    };
    let mut sysctls = items(&pod.spec["securityContext"]["sysctls"])
        .iter()
        .map(|it| text(&it["name"]));
    if let Some(name) =
        sysctls.find(|name| !SAFE_SYSCTLS.contains(&name.replace('/', ".").as_str()))
    {
        return Some((
            "SysctlForbidden".into(),
            format!("forbidden sysctl: {name:?} not allowlisted"),
        ));
    }
    let traits = pod.around.node.map(|node| node.traits());
    if let Some(([labels, _, reported], wanted)) =
        traits.as_ref().zip(pod.spec["os"]["name"].as_str())
    {
        let os = [text(&labels["kubernetes.io/os"]), text(reported)]
            .into_iter()
            .find(|os| !os.is_empty());
        if wanted != os.unwrap_or("linux") {
            let message = "Failed to admit pod as the OS field doesn't match node OS";
            return Some(("PodOSNotSupported".into(), message.into()));
        }
    }
    let (allocatable, neighbours) = pod.room();
    if let Some(refusal) =
        allocatable.and_then(|allocatable| too_large(pod, allocatable, &neighbours.used))
    {
        return Some(refusal);
    }
    let [labels, taints, _] = traits?;
    if !wants_node(pod.spec, &labels) {
        return predicate("NodeAffinity", "didn't match Pod's node affinity/selector");
    }
    let is_taken = |port: &HostPort| {
        neighbours
            .ports
            .iter()
            .any(|other| other.clashes_with(port))
    };
    if HostPort::of(pod.spec).iter().any(is_taken) {
        return predicate(
            "NodePorts",
            "didn't have free ports for the requested pod ports",
        );
    }
    let repels = |taint: &Value| taint["effect"] == "NoExecute" && !tolerates(pod.spec, taint);
    if !pod.is_mirror() && items(&taints).iter().any(repels) {
        return predicate("TaintToleration", "had taints that the pod didn't tolerate");
    }
    None
}

fn too_large(pod: &Pod<'_>, allocatable: &Resources, used: &Resources) -> Option<Refusal> {
    Resources::requests(pod.input.pod)
        .amounts()
        .find_map(|(name, requested)| {
            let capacity = allocatable
                .get(name)
                .or((!is_extended(name)).then_some(0))?;
            let shortage = shortage(name, requested, used.get(name).unwrap_or(0), capacity)?;
            Some((format!("OutOf{name}"), shortage))
        })
}

/// The kubelet's message, if `requested` does not fit beside `used`.
pub(super) fn shortage(name: &str, requested: i64, used: i64, capacity: i64) -> Option<String> {
    (requested > 0 && requested > capacity.saturating_sub(used)).then(|| {
        format!("Node didn't have enough resource: {name}, requested: {requested}, used: {used}, capacity: {capacity}")
    })
}

/// By `nodeSelector` and the required node affinity.
fn wants_node(spec: &Value, labels: &Value) -> bool {
    let holds = |requirements: &Value, against: &Value| {
        let selector = json!({"matchExpressions": items(requirements)});
        serde_json::from_value::<LabelSelector>(selector).is_ok_and(|it| it.matches(against))
    };
    let matches = |term: &Value| {
        let (expressions, fields) = (&term["matchExpressions"], &term["matchFields"]);
        !(items(expressions).is_empty() && items(fields).is_empty())
            && holds(expressions, labels)
            && holds(fields, &json!({"metadata.name": spec["nodeName"]}))
    };
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    selector.all(|(key, value)| labels[key] == *value)
        && (required.is_null() || items(&required["nodeSelectorTerms"]).iter().any(matches))
}

/// Whether a pod with this spec has a toleration for the taint.
pub fn tolerates(spec: &Value, taint: &Value) -> bool {
    items(&spec["tolerations"]).iter().any(|toleration| {
        let agrees =
            |field| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
        let number = |owner: &Value| text(&owner["value"]).parse::<i64>().ok();
        let order = number(taint)
            .zip(number(toleration))
            .map(|(taint, own)| taint.cmp(&own));
        agrees("key")
            && agrees("effect")
            && match text(&toleration["operator"]) {
                "Exists" => true,
                "Gt" => order.is_some_and(|order| order.is_gt()),
                "Lt" => order.is_some_and(|order| order.is_lt()),
                _ => text(&toleration["value"]) == text(&taint["value"]),
            }
    })
}
