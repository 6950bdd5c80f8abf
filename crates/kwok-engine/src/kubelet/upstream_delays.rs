//! The annotations by which upstream KWOK's `general` stages are slowed, as waits of the model.

use std::time::Duration;

use kwok_api::duration;
use kwok_api::kubelet_step::Wait;
use serde_json::Value;

use super::clock::{self, Nanos};

const INFIX: &str = ".stage.kwok.x-k8s.io/";

/// A wait whose ends may be given as times.
#[derive(Clone, Copy)]
pub(super) enum Delay {
    Plain(Wait),
    /// `/delay` and `/jitter-delay`.
    Bounded(Option<Bound>, Option<Bound>),
}

#[derive(Clone, Copy)]
pub(super) enum Bound {
    After(Duration),
    At(Nanos),
}

/// One delay for each of upstream's pod stages that the pod has an annotation for.
#[derive(Default)]
pub(super) struct UpstreamDelays {
    pub create: Option<Delay>,
    pub init_running: Option<Delay>,
    pub init_completed: Option<Delay>,
    pub ready: Option<Delay>,
    pub complete: Option<Delay>,
    pub delete: Option<Delay>,
}

impl UpstreamDelays {
    pub(super) fn of(pod: &Value, warnings: &mut Vec<String>) -> Self {
        let mut delays = Self::default();
        let annotations = pod["metadata"]["annotations"].as_object();
        for (name, value) in annotations.into_iter().flatten() {
            let Some((stage, key @ ("delay" | "jitter-delay"))) = name
                .strip_prefix("pod-")
                .and_then(|name| name.split_once(INFIX))
            else {
                continue;
            };
            let slot = match stage {
                "create" => &mut delays.create,
                "init-container-running" => &mut delays.init_running,
                "init-container-completed" => &mut delays.init_completed,
                "ready" => &mut delays.ready,
                "complete" => &mut delays.complete,
                "delete" if key == "delay" => &mut delays.delete,
                _ => continue,
            };
            let bound = match value.as_str() {
                Some("") if key != "delay" => continue,
                text => text.and_then(Bound::parse),
            };
            if bound.is_none() {
                warnings.push(format!(
                    "annotation {name}: {value} is neither a duration such as 30s nor an RFC 3339 time; the default applies"
                ));
            } else if let Delay::Bounded(least, most) =
                slot.get_or_insert(Delay::Bounded(None, None))
            {
                *(if key == "delay" { least } else { most }) = bound;
            }
        }
        delays
    }
}

impl Bound {
    /// An empty or negative duration is no wait.
    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::After(Duration::ZERO));
        }
        match duration::parse_signed(text) {
            Ok(length) => Some(Self::After(length.try_into().unwrap_or_default())),
            Err(_) => text.parse().ok().map(clock::from_timestamp).map(Self::At),
        }
    }

    fn counted_from(self, since: Nanos) -> Duration {
        match self {
            Self::After(length) => length,
            Self::At(time) => {
                Duration::from_nanos(time.saturating_sub(since).try_into().unwrap_or(0))
            }
        }
    }
}

impl Delay {
    /// The wait that begins at `since`. As in a stage, the jitter is the upper bound.
    pub(super) fn counted_from(self, since: Nanos) -> Wait {
        match self {
            Self::Plain(wait) => wait,
            Self::Bounded(least, most) => {
                let least = least.map_or(Duration::ZERO, |bound| bound.counted_from(since));
                let most = most.map_or(least, |bound| bound.counted_from(since));
                Wait::Between(least.min(most), most)
            }
        }
    }
}
