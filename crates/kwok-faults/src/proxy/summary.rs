//! What a proxy has seen of its client.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

pub(super) const HOT_WINDOW: Duration = Duration::from_secs(10);

/// What a [`Proxy`](crate::Proxy) has seen. It displays as `kwokctl proxy` prints it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The seed that gives the same faults again.
    pub seed: u64,
    /// How often each fault struck, by its text.
    pub faults: BTreeMap<String, u64>,
    /// Sorted by kind and verb.
    pub requests: Vec<Requests>,
    /// Requests that were repeated 30 times or more within 10 seconds.
    pub hot_loops: Vec<HotLoop>,
    /// The least ClusterRole and Roles that allow all the requests.
    pub roles: Vec<Value>,
}

/// The requests of one verb and kind.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Requests {
    /// As RBAC names it.
    pub verb: String,
    /// Such as `deployments.apps/status`, or the start of another path, such as `/apis`.
    pub kind: String,
    /// How many the client sent.
    pub sent: u64,
    /// How many the apiserver itself refused.
    pub refused: u64,
    /// How many writes succeeded and changed nothing.
    pub unchanged: u64,
}

/// One request, repeated fast.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HotLoop {
    /// Such as `get pods default/web`.
    pub request: String,
    /// The most within 10 seconds.
    pub peak: u64,
}

impl Summary {
    /// The [`roles`](Self::roles), for `kubectl apply`.
    pub fn rbac(&self) -> String {
        kwok_api::yaml::to_stream(&self.roles)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.requests.is_empty() {
            return writeln!(f, "No request came.");
        }
        let width = self
            .requests
            .iter()
            .map(|row| row.kind.len())
            .fold(4, usize::max);
        writeln!(
            f,
            "{:width$}   {:16}   {:>7}   REFUSED",
            "KIND", "VERB", "SENT"
        )?;
        for Requests {
            verb,
            kind,
            sent,
            refused,
            ..
        } in &self.requests
        {
            writeln!(f, "{kind:width$}   {verb:16}   {sent:7}   {refused:7}")?;
        }
        if !self.faults.is_empty() {
            let struck = self
                .faults
                .iter()
                .map(|(fault, count)| format!("{fault}: {count}"));
            section(f, &format!("Faults, with --seed {}", self.seed), struck)?;
        }
        let seconds = HOT_WINDOW.as_secs();
        let hot = |it: &HotLoop| format!("{}: {} times in {seconds}s", it.request, it.peak);
        section(f, "Hot loops", self.hot_loops.iter().map(hot))?;
        let idle = self.requests.iter().filter(|row| row.unchanged > 0);
        let idle = idle.map(|row| {
            format!(
                "{} {}: {} of {}",
                row.verb, row.kind, row.unchanged, row.sent
            )
        });
        section(f, "Writes that changed nothing", idle)?;
        section(f, "The least RBAC", self.rbac().lines().map(str::to_owned))
    }
}

fn section(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    lines: impl Iterator<Item = String>,
) -> fmt::Result {
    let mut lines = lines.peekable();
    writeln!(
        f,
        "\n{title}:{}",
        if lines.peek().is_none() { " none" } else { "" }
    )?;
    lines.try_for_each(|line| writeln!(f, "  {line}"))
}
