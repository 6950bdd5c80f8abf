//! Amounts of resources, and what a pod takes from its node.

use kwok_api::Quantity;
use kwok_api::object::items;
use serde_json::Value;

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
        Self::allocated(&pod["spec"], &Value::Null)
    }

    /// The same by a pod's status, which differs while a resize waits for room.
    #[doc(hidden)]
    pub fn allocated(spec: &Value, status: &Value) -> Self {
        let of = |owner: &Value, status: &Value| {
            Self::read(allocation(status).unwrap_or(&owner["resources"]["requests"]))
        };
        let of_container = |container: &Value, list: &str| {
            let mut entries = items(&status[list]).iter();
            let entry = entries.find(|entry| entry["name"] == container["name"]);
            of(container, entry.unwrap_or(&Value::Null))
        };
        let (mut running, mut init_peak) = (Self::default(), Self::default());
        for container in items(&spec["initContainers"]) {
            let mut own = of_container(container, "initContainerStatuses");
            if container["restartPolicy"] == "Always" {
                running.add(&own);
            } else {
                own.add(&running);
                init_peak.raise_to(&own);
            }
        }
        for container in items(&spec["containers"]) {
            running.add(&of_container(container, "containerStatuses"));
        }
        running.raise_to(&init_peak);
        if spec["resources"].is_object() {
            running.combine(&of(spec, status), |summed, whole_pod| {
                if whole_pod > 0 { whole_pod } else { summed }
            });
        }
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

    /// Makes each amount at least the other's.
    #[doc(hidden)]
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    fn read(list: &Value) -> Self {
        let mut resources = Self::default();
        for (name, amount) in list.as_object().into_iter().flatten() {
            let amount = quantity(amount);
            *resources.slot(name) = if name == "cpu" {
                amount.millis()
            } else {
                amount.value()
            };
        }
        resources
    }

    #[doc(hidden)]
    pub fn amounts(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (&**name, *amount));
        COMMON.into_iter().zip(self.common).chain(others)
    }

    pub(super) fn get(&self, name: &str) -> Option<i64> {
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

/// What cannot be read is zero.
pub(super) fn quantity(amount: &Value) -> Quantity {
    let amount = match amount {
        Value::String(text) => text.parse(),
        number => number.to_string().parse(),
    };
    amount.unwrap_or(Quantity::ZERO)
}

/// The requests that a container's or a pod's status says are set aside for it, once it has any.
pub(super) fn allocation(status: &Value) -> Option<&Value> {
    let applied = || Some(&status.get("resources")?["requests"]);
    status.get("allocatedResources").or_else(applied)
}
