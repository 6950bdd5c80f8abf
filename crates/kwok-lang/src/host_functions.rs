//! The names of the template functions that the simulator answers, by the kind of stage.

pub const ANY_KIND: &[&str] = &["StartTime"];
pub const NODE: &[&str] = &["StartTime", "NodeIP", "NodeName", "NodePort"];
pub const POD: &[&str] = &[
    "StartTime",
    "NodeIP",
    "NodeIPsWith",
    "NodeIPWith",
    "PodIP",
    "PodIPsWith",
    "PodIPWith",
];

/// The kind of stage in which `function` exists, if it is one of these.
pub(crate) fn kind_offering(function: &str) -> Option<&'static str> {
    match (POD.contains(&function), NODE.contains(&function)) {
        (true, true) => Some("Pod and Node"),
        (true, false) => Some("Pod"),
        (false, true) => Some("Node"),
        (false, false) => None,
    }
}
