//! Strict admission: a pod that does not fit its node is rejected.

use kwok_api::Quantity;
use kwok_api::object::items;
use serde_json::Value;

use super::pod::Pod;
use super::{Outcome, status};

/// The resources that nearly every pod and node has, in the order in which they are checked.
const COMMON: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];

/// Amounts of resources: millicores of cpu, whole units of the rest. Small enough to keep for
/// every live pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    common: [i64; 4],
    others: Vec<(Box<str>, i64)>,
}

impl Resources {
    /// What a pod takes from its node: its requests at their peak, its overhead, and one pod.
    pub fn requests(pod: &Value) -> Self {
        let spec = &pod["spec"];
        let of = |owner: &Value| Self::read(&owner["resources"]["requests"]);
        let (mut running, mut init_peak) = (Self::default(), Self::default());
        for container in items(&spec["initContainers"]) {
            let mut own = of(container);
            if container["restartPolicy"] == "Always" {
                running.add(&own);
            } else {
                own.add(&running);
                init_peak.combine(&own, i64::max);
            }
        }
        for container in items(&spec["containers"]) {
            running.add(&of(container));
        }
        running.combine(&init_peak, i64::max);
        running.combine(
            &of(spec),
            |summed, whole_pod| if whole_pod > 0 { whole_pod } else { summed },
        );
        running.add(&Self::read(&spec["overhead"]));
        *running.slot("pods") = 1;
        running
    }

    /// What a Node offers to pods.
    pub fn allocatable(node: &Value) -> Self {
        Self::read(&node["status"]["allocatable"])
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |own, taken| own.saturating_sub(taken).max(0));
    }

    fn read(list: &Value) -> Self {
        let mut resources = Self::default();
        for (name, amount) in list.as_object().into_iter().flatten() {
            let amount: Result<Quantity, _> = match amount {
                Value::String(text) => text.parse(),
                number => number.to_string().parse(),
            };
            let amount = amount.unwrap_or(Quantity::ZERO);
            *resources.slot(name) = if name == "cpu" {
                amount.millis()
            } else {
                amount.value()
            };
        }
        resources
    }

    fn amounts(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (&**name, *amount));
        COMMON.into_iter().zip(self.common).chain(others)
    }

    fn get(&self, name: &str) -> Option<i64> {
        self.amounts()
            .find(|(known, _)| *known == name)
            .map(|(_, amount)| amount)
    }

    fn slot(&mut self, name: &str) -> &mut i64 {
        if let Some(position) = COMMON.iter().position(|common| *common == name) {
            return &mut self.common[position];
        }
        let position = self
            .others
            .iter()
            .position(|(known, _)| &**known == name)
            .unwrap_or_else(|| {
                self.others.push((name.into(), 0));
                self.others.len() - 1
            });
        &mut self.others[position].1
    }

    fn combine(&mut self, other: &Self, with: impl Fn(i64, i64) -> i64) {
        for (name, amount) in other.amounts() {
            let own = self.slot(name);
            *own = with(*own, amount);
        }
    }
}

/// The outcome for a new pod that its strict node has no room for.
pub(super) fn reject(pod: &Pod<'_>) -> Option<Outcome> {
    let is_new = pod.stored["startTime"].is_null() && pod.deletion.is_none() && !pod.is_terminal();
    let room = pod
        .input
        .node
        .room
        .filter(|_| is_new && pod.is_strict() && !pod.input.stage_wrote_status)?;
    let requests = Resources::requests(pod.input.pod);
    let (name, message) = requests.amounts().find_map(|(name, requested)| {
        let is_extended = name.contains('/') && !name.contains("kubernetes.io/");
        let capacity = room.allocatable.get(name).or((!is_extended).then_some(0))?;
        let used = room.used.get(name).unwrap_or(0);
        (requested > 0 && requested > capacity.saturating_sub(used)).then(|| {
            let figures = format!("requested: {requested}, used: {used}, capacity: {capacity}");
            (
                name,
                format!("Node didn't have enough resource: {name}, {figures}"),
            )
        })
    })?;
    let reason = format!("OutOf{name}");
    let mut rejected = status::base(pod, "Failed");
    rejected.remove("conditions");
    rejected.insert("reason".into(), reason.as_str().into());
    rejected.insert(
        "message".into(),
        format!("Pod was rejected: {message}").into(),
    );
    let event = super::Event {
        kind: "Warning",
        reason,
        message,
        field_path: String::new(),
    };
    Some(Outcome {
        status: Some(status::finish(pod, rejected)),
        events: pod.input.step.events.then_some(event).into_iter().collect(),
        waiting_for: "its rejection to be written".to_owned(),
        ..Outcome::default()
    })
}
