//! The `kubelet` step of a Stage, and the values that steer the kubelet model.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// The annotations that other parts set or read, by their whole names.
#[doc(hidden)]
pub mod annotations {
    /// On a Node: `stopped`, `not-ready` or `shutting-down`.
    pub const KUBELET: &str = "kwok.sim/kubelet";
    /// On a Node: the time of its last reboot.
    pub const BOOTED: &str = "kwok.sim/booted";
    /// On a Node: `memory`, `disk` or both, with a comma.
    pub const PRESSURE: &str = "kwok.sim/pressure";
    /// On a Node: `true`.
    pub const STRICT: &str = "kwok.sim/strict";
    /// On a Node or a Pod: `true` leaves its status as it is.
    pub const HOLD: &str = "kwok.sim/hold";
    /// On a Pod: `memory`, `disk`, `empty-dir` or `ephemeral-storage`.
    pub const EVICT: &str = "kwok.sim/evict";
    /// On a Pod: `crash`, `oom`, either with `@TIME`, `unready` or `hang`.
    pub const FAULT: &str = "kwok.sim/fault";
}

/// Hands matching pods to the kubelet model. Its fields are defaults that a pod's
/// `kwok.sim/` annotations override.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeletStep {
    /// Reject pods that do not fit, honour probe delays and wait for readiness gates.
    pub strict: bool,
    /// Send the events that a kubelet sends.
    pub events: bool,
    // Spelt out because `#[serde(flatten)]` would hide misspelt fields from the decoder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_after: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_after: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_for: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<Exits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_after: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_exit_code: Option<Exit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull: Option<ImagePull>,
    /// Defaults for any one container, by name. The fields above reach app containers only.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub containers: BTreeMap<String, ContainerBehaviour>,
}

impl KubeletStep {
    /// The defaults for app containers.
    pub fn apps(&self) -> ContainerBehaviour {
        ContainerBehaviour {
            start_after: self.start_after,
            ready_after: self.ready_after,
            run_for: self.run_for,
            exit_code: self.exit_code.clone(),
            stop_after: self.stop_after,
            stop_exit_code: self.stop_exit_code,
            image_pull: self.image_pull,
        }
    }
}

/// What one container does. Each field has an annotation of the same name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerBehaviour {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_after: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_after: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_for: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<Exits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_after: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_exit_code: Option<Exit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull: Option<ImagePull>,
}

/// A value that is not what its field takes.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct Unreadable {
    text: String,
    expected: &'static str,
}

fn unreadable(text: &str, expected: &'static str) -> Unreadable {
    Unreadable {
        text: text.to_owned(),
        expected,
    }
}

/// A Go duration, a range such as `10s..2m`, or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The lower and the upper bound, which are equal for a plain duration.
    Between(Duration, Duration),
    Never,
}

impl Wait {
    pub const ZERO: Wait = Wait::Between(Duration::ZERO, Duration::ZERO);
}

impl Default for Wait {
    fn default() -> Self {
        Wait::ZERO
    }
}

impl From<Duration> for Wait {
    fn from(duration: Duration) -> Self {
        Wait::Between(duration, duration)
    }
}

impl FromStr for Wait {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        if text.trim() == "never" {
            return Ok(Wait::Never);
        }
        let bound = |part: &str| {
            crate::duration::parse(part.trim()).map_err(|_| {
                unreadable(
                    text,
                    "a duration such as 30s, a range such as 10s..2m, or never",
                )
            })
        };
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        let (low, high) = (bound(low)?, bound(high)?);
        if low > high {
            return Err(unreadable(text, "a range with the shorter duration first"));
        }
        Ok(Wait::Between(low, high))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = crate::duration::format;
        match *self {
            Wait::Never => f.write_str("never"),
            Wait::Between(low, high) if low == high => f.write_str(&text(low)),
            Wait::Between(low, high) => write!(f, "{}..{}", text(low), text(high)),
        }
    }
}

/// How one run of a container ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    OomKilled,
}

impl FromStr for Exit {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        match text.trim() {
            "OOMKilled" => Ok(Exit::OomKilled),
            code => code
                .parse()
                .map(Exit::Code)
                .map_err(|_| unreadable(text, "an exit code from 0 to 255, or OOMKilled")),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "{code}"),
            Exit::OomKilled => f.write_str("OOMKilled"),
        }
    }
}

/// The exits of successive runs, such as `1,1,0`. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exits(Vec<Exit>);

impl Exits {
    /// The exit of a run, counted from 0. The last one repeats.
    pub fn of_run(&self, run: usize) -> Exit {
        self.0[run.min(self.0.len() - 1)]
    }
}

impl FromStr for Exits {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        text.split(',')
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map(Exits)
    }
}

impl fmt::Display for Exits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exits: Vec<_> = self.0.iter().map(Exit::to_string).collect();
        f.write_str(&exits.join(","))
    }
}

/// How pulling a container's image goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImagePull {
    NeverPresent,
    Fail,
}

impl FromStr for ImagePull {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        match text.trim() {
            "never-present" => Ok(ImagePull::NeverPresent),
            "fail" => Ok(ImagePull::Fail),
            _ => Err(unreadable(text, "never-present or fail")),
        }
    }
}

impl fmt::Display for ImagePull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            ImagePull::NeverPresent => "never-present",
            ImagePull::Fail => "fail",
        })
    }
}

/// The annotation text that a YAML value stands for: `1` is "1" and `[1, 0]` is "1,0".
fn annotation_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items
            .iter()
            .map(annotation_text)
            .collect::<Vec<_>>()
            .join(","),
        other => other.to_string(),
    }
}

macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                json_schema!({"anyOf": [String::json_schema(generator), {"type": "array"}]})
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                annotation_text(&Value::deserialize(deserializer)?).parse().map_err(de::Error::custom)
            }
        }
    )*};
}

serde_as_text!(Wait, Exit, Exits, ImagePull);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn waits_read_back_what_they_print() {
        for text in ["0s", "1m30s", "10s..2m0s", "never"] {
            assert_eq!(text.parse::<Wait>().unwrap().to_string(), text);
        }
        for text in ["", "10", "-1s", "2m..10s", "1s..", "1s..never", "soon"] {
            assert!(text.parse::<Wait>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn the_last_exit_repeats() {
        let exits: Exits = "1, OOMKilled,0".parse().unwrap();
        let runs: Vec<_> = (0..4).map(|run| exits.of_run(run)).collect();
        assert_eq!(
            runs,
            [Exit::Code(1), Exit::OomKilled, Exit::Code(0), Exit::Code(0)]
        );
        for text in ["", "1,", "256", "-1", "oom"] {
            assert!(text.parse::<Exits>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_step_takes_numbers_and_lists() {
        let step: KubeletStep =
            serde_json::from_value(json!({"exitCode": [1, 0], "stopExitCode": 0, "runFor": 0}))
                .unwrap();
        assert_eq!(step.exit_code, "1,0".parse().ok());
        assert_eq!(step.stop_exit_code, Some(Exit::Code(0)));
        assert_eq!(step.run_for, Some(Wait::ZERO));
    }
}
