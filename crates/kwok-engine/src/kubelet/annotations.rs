//! Reads a pod's `kwok.sim/` annotations, and says what is wrong with them.

use std::fmt::Display;
use std::str::FromStr;

use jiff::Timestamp;
use kwok_api::kubelet_step::{Exit, Unreadable, Wait};
use serde_json::Value;

use super::clock::{self, Nanos};
use super::role::Role;

const PREFIX: &str = "kwok.sim/";

/// The keys that steer a container, and may have its name as a suffix.
const CONTAINER_KEYS: [&str; 13] = [
    "start-after",
    "ready-after",
    "run-for",
    "exit-code",
    "stop-after",
    "stop-exit-code",
    "image-pull",
    "start-error",
    "live-for",
    "ready-for",
    "unready-for",
    "termination-message",
    "fault",
];
const POD_KEYS: [&str; 2] = ["evict", "hold"];
const NODE_KEYS: [&str; 6] = [
    "kubelet",
    "pressure",
    "booted",
    "boot-after",
    "strict",
    "hold",
];

pub(super) struct Annotations<'a> {
    /// Without the prefix.
    all: Vec<(&'a str, &'a str)>,
    /// For each annotation that needs something of a container: whether any has it, and what.
    needs: Vec<(&'a str, bool, &'static str)>,
    pub warnings: Vec<String>,
}

/// Those that apply to one container.
pub(super) struct OfContainer<'a, 'b> {
    pod: &'b mut Annotations<'a>,
    name: &'b str,
    role: Role,
}

impl<'a> Annotations<'a> {
    pub(super) fn of(object: &'a Value) -> Self {
        let all = object["metadata"]["annotations"].as_object();
        let all = all.into_iter().flatten();
        Self {
            all: all
                .filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value.as_str()?)))
                .collect(),
            needs: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(super) fn of_container<'b>(&'b mut self, name: &'b str, role: Role) -> OfContainer<'a, 'b> {
        OfContainer {
            pod: self,
            name,
            role,
        }
    }

    /// The value of the annotation of just this name.
    pub(super) fn get<T: FromStr<Err: Display>>(&mut self, key: &str) -> Option<T> {
        let (_, value) = self.all.iter().find(|(name, _)| *name == key)?;
        let parsed = value.parse();
        if let Err(error) = &parsed {
            self.warn(key, format_args!("{error}; the default applies"));
        }
        parsed.ok()
    }

    pub(super) fn warn(&mut self, key: &str, problem: impl Display) {
        let warning = format!("annotation {PREFIX}{key}: {problem}");
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// What is wrong with a pod's annotations, once every container has read its own.
    pub(super) fn into_pod_warnings(mut self, has_container: impl Fn(&str) -> bool) -> Vec<String> {
        self.get::<Switch>("hold");
        for (name, _, needed) in std::mem::take(&mut self.needs)
            .iter()
            .filter(|need| !need.1)
        {
            self.warn(
                name,
                format_args!("it has no effect on a container without {needed}"),
            );
        }
        for (name, _) in std::mem::take(&mut self.all) {
            let (key, container) = name
                .split_once('.')
                .map_or((name, None), |(key, container)| (key, Some(container)));
            let problem = match container {
                Some(_) if POD_KEYS.contains(&key) => {
                    Some("it is for the whole pod, so it takes no container's name".to_owned())
                }
                Some(container) if CONTAINER_KEYS.contains(&key) && !has_container(container) => {
                    Some(format!(
                        "the pod has no container {container:?}, so it has no effect unless an ephemeral one gets that name"
                    ))
                }
                _ if is_for_pods(key) => None,
                _ if NODE_KEYS.contains(&key) => {
                    Some("it has no effect on a Pod; put it on a Node".to_owned())
                }
                _ => misspelling(key, CONTAINER_KEYS.iter().chain(&POD_KEYS)),
            };
            if let Some(problem) = problem {
                self.warn(name, problem);
            }
        }
        self.warnings
    }

    /// What is wrong with a node's annotations, once its failures have been read.
    pub(super) fn into_node_warnings(mut self) -> Vec<String> {
        self.get::<Switch>("strict");
        self.get::<Switch>("hold");
        for (name, _) in std::mem::take(&mut self.all) {
            let problem = match name.split('.').next().unwrap_or(name) {
                _ if NODE_KEYS.contains(&name) => None,
                key if is_for_pods(key) => {
                    Some("it has no effect on a Node; put it on a Pod".to_owned())
                }
                _ => misspelling(name, &NODE_KEYS),
            };
            if let Some(problem) = problem {
                self.warn(name, problem);
            }
        }
        self.warnings
    }
}

fn is_for_pods(key: &str) -> bool {
    CONTAINER_KEYS.contains(&key) || POD_KEYS.contains(&key)
}

/// Other parts have keys under the same prefix, so only one that is a slip away from ours counts.
fn misspelling<'a>(key: &str, known: impl IntoIterator<Item = &'a &'a str>) -> Option<String> {
    let slips = if key.len() > 5 { 2 } else { 1 };
    let lower = key.to_ascii_lowercase();
    let (_, meant) = known
        .into_iter()
        .filter(|known| known.len().abs_diff(key.len()) <= slips)
        .map(|known| (strsim::osa_distance(&lower, known), known))
        .min()
        .filter(|(distance, _)| *distance <= slips)?;
    Some(format!(
        "there is no such key; did you mean {PREFIX}{meant}?"
    ))
}

impl<'a> OfContainer<'a, '_> {
    /// The container's own annotation, then the one for all app containers.
    fn names(&self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let names = || self.pod.all.iter().map(|(name, _)| *name);
        let own = names().find(|name| name.split_once('.') == Some((key, self.name)));
        let shared = names().find(|name| self.role == Role::App && *name == key);
        own.into_iter().chain(shared)
    }

    pub(super) fn get<T: FromStr<Err: Display>>(&mut self, key: &str) -> Option<T> {
        self.names(key).find_map(|name| self.pod.get(name))
    }

    /// Passes `has_it` on. An annotation gets a warning if no container that it reaches has what it needs.
    pub(super) fn requires(&mut self, key: &str, has_it: bool, needed: &'static str) -> bool {
        if let Some(name) = self.names(key).next() {
            match self.pod.needs.iter_mut().find(|need| need.0 == name) {
                Some(need) => need.1 |= has_it,
                None => self.pod.needs.push((name, has_it, needed)),
            }
        }
        has_it
    }
}

/// The value for one of a few words.
pub(super) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| *word == text.trim());
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        format!("{text:?} is not one of {}", words.join(", "))
    })
}

/// `true` or `false`, exactly as the functions that test for it read it.
struct Switch;

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "true" | "false" => Ok(Self),
            _ => Err(format!("{text:?} is neither true nor false")),
        }
    }
}

/// An RFC 3339 time.
#[derive(Clone, Copy)]
pub(super) struct Time(pub Nanos);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<Timestamp>() {
            Ok(time) => Ok(Self(clock::from_timestamp(time))),
            Err(_) => Err(format!(
                "{text:?} is not a time such as 2030-01-01T12:00:00Z"
            )),
        }
    }
}

/// The waits of successive runs. The last one repeats.
pub(super) struct Waits(Vec<Wait>);

impl Waits {
    pub(super) fn of_run(&self, run: u32) -> Wait {
        let wait = self.0.get(run as usize).or(self.0.last());
        wait.copied().unwrap_or(Wait::Never)
    }
}

impl FromStr for Waits {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        let waits = text.split(',').map(str::parse);
        waits.collect::<Result<_, _>>().map(Self)
    }
}

/// Why a container does not come up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StartError {
    Command,
    RootImage,
    PostStart,
    StartupProbe,
}

impl StartError {
    /// Whether the container has what this needs in order to happen, and what that is.
    pub(super) fn precondition(self, container: &Value, pod: &Value) -> (bool, &'static str) {
        match self {
            Self::Command => (true, ""),
            Self::RootImage => (
                *security("runAsNonRoot", container, pod) == true,
                "runAsNonRoot",
            ),
            Self::PostStart => (
                container["lifecycle"]["postStart"].is_object(),
                "a postStart hook",
            ),
            Self::StartupProbe => (container["startupProbe"].is_object(), "a startupProbe"),
        }
    }
}

/// A field of the container's security context, or else of the pod's.
pub(super) fn security<'a>(field: &str, container: &'a Value, pod: &'a Value) -> &'a Value {
    let own = container["securityContext"].get(field);
    own.unwrap_or(&pod["securityContext"][field])
}

impl FromStr for StartError {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = [
            ("command", Self::Command),
            ("root-image", Self::RootImage),
            ("post-start", Self::PostStart),
            ("startup-probe", Self::StartupProbe),
        ];
        one_of(text, &choices)
    }
}

/// What goes wrong with a container from the moment that it is annotated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// Ends every run, or only the one under way at that time.
    Exit(Exit, Option<Nanos>),
    Unready,
    Hang,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = [
            ("crash", Self::Exit(Exit::Code(1), None)),
            ("oom", Self::Exit(Exit::OomKilled, None)),
            ("unready", Self::Unready),
            ("hang", Self::Hang),
        ];
        let Some((word, time)) = text.split_once('@') else {
            return one_of(text, &choices);
        };
        match one_of(word, &choices)? {
            Self::Exit(exit, _) => Ok(Self::Exit(exit, Some(time.parse::<Time>()?.0))),
            _ => Err(format!(
                "{text:?} has a time, which only crash and oom take"
            )),
        }
    }
}
