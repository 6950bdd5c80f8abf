//! The stage sets that are embedded in the program.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use kwok_api::{Diagnostic, Document, yaml};
use kwok_lang::{Error, did_you_mean};

pub(crate) const HEARTBEAT_PREFIX: &str = "node-heartbeat";

/// A value of `--stages`.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Named {
    Stages(Set),
    /// It looks at several objects together, which no stage can, so it is code in the simulator.
    Cloud,
}

/// A set of stages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Set {
    Node,
    Kubelet,
    Fast,
    Heartbeat,
    General,
    Chaos,
    Volume,
}

/// One embedded YAML file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct File {
    name: &'static str,
    pub(crate) text: &'static str,
}

macro_rules! embedded {
    ($name:literal) => {
        File {
            name: $name,
            text: include_str!(concat!("../../../templates/stages/", $name)),
        }
    };
}

const NODE_INITIALIZE: File = embedded!("node-initialize.yaml");
const HEARTBEAT: File = embedded!("node-heartbeat.yaml");
const HEARTBEAT_WITH_LEASE: File = embedded!("node-heartbeat-with-lease.yaml");
const CLOUD_OBJECTS: File = embedded!("cloud-objects.yaml");
const VOLUME_OBJECTS: File = embedded!("volume-objects.yaml");

impl Set {
    pub const ALL: [Self; 7] = [
        Self::Node,
        Self::Kubelet,
        Self::Fast,
        Self::Heartbeat,
        Self::General,
        Self::Chaos,
        Self::Volume,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Kubelet => "kubelet",
            Self::Fast => "fast",
            Self::Heartbeat => "heartbeat",
            Self::General => "general",
            Self::Chaos => "chaos",
            Self::Volume => "volume",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Node => "Nodes turn Ready at once and stay so (the default for Nodes)",
            Self::Kubelet => "Pods report what a real kubelet reports (the default for Pods)",
            Self::Fast => "The node set, and pods that start, complete and go at once",
            Self::Heartbeat => "A Node status heartbeat every 20 to 25 s, also with leases",
            Self::General => "Pods pass through creation, init and start, 1 to 5 s each",
            Self::Chaos => "Labelled nodes and pods fail",
            Self::Volume => "Claims of the class kwok-volume are provisioned, bound and released",
        }
    }

    fn files(self, leases: bool) -> Vec<File> {
        let heartbeat = if leases {
            HEARTBEAT_WITH_LEASE
        } else {
            HEARTBEAT
        };
        match self {
            Self::Node => vec![NODE_INITIALIZE, heartbeat],
            Self::Kubelet => vec![embedded!("pod-kubelet.yaml")],
            Self::Fast => vec![NODE_INITIALIZE, heartbeat, embedded!("pod-fast.yaml")],
            Self::Heartbeat => vec![HEARTBEAT],
            Self::General => vec![embedded!("pod-general.yaml")],
            Self::Chaos => vec![embedded!("chaos.yaml")],
            Self::Volume => vec![embedded!("volume.yaml")],
        }
    }

    /// The set's Stage documents, for nodes that hold leases.
    pub fn documents(self) -> Result<Vec<Document>, Diagnostic> {
        read(&self.files(true))
    }

    /// The same as YAML text, with its comments.
    pub fn text(self) -> String {
        self.files(true)
            .iter()
            .map(|file| file.text)
            .collect::<Vec<_>>()
            .join("---\n")
    }

    /// Other objects that the set needs in the cluster: the volume set's StorageClass and RBAC.
    pub fn objects(self) -> Result<Vec<Document>, Diagnostic> {
        read(if self == Self::Volume {
            &[VOLUME_OBJECTS]
        } else {
            &[]
        })
    }
}

impl Named {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Set::ALL.map(Self::Stages).into_iter().chain([Self::Cloud])
    }

    /// Those of `names` that are stages.
    pub fn sets(names: &[Self]) -> Vec<Set> {
        let set = |name: &Self| match *name {
            Self::Stages(set) => Some(set),
            Self::Cloud => None,
        };
        names.iter().filter_map(set).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stages(set) => set.name(),
            Self::Cloud => "cloud",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Stages(set) => set.description(),
            Self::Cloud => "Volumes of any class, load balancers, zones and devices",
        }
    }

    /// As YAML: the stages, or for the cloud the objects that it needs.
    pub fn text(self) -> String {
        match self {
            Self::Stages(set) => set.text(),
            Self::Cloud => CLOUD_OBJECTS.text.to_owned(),
        }
    }

    pub fn objects(self) -> Result<Vec<Document>, Diagnostic> {
        match self {
            Self::Stages(set) => set.objects(),
            Self::Cloud => read(&[CLOUD_OBJECTS]),
        }
    }
}

impl FromStr for Named {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        find(name, Self::all(), Self::name)
    }
}

impl FromStr for Set {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        find(name, Self::ALL.into_iter(), Self::name)
    }
}

fn find<T: Copy>(
    name: &str,
    mut all: impl Iterator<Item = T> + Clone,
    name_of: fn(T) -> &'static str,
) -> Result<T, Error> {
    let names: Vec<_> = all.clone().map(name_of).collect();
    all.find(|set| name_of(*set) == name.trim()).ok_or_else(|| {
        let sets = names.join(", ");
        Error::new(format!(
            "unknown stage set `{name}` (the sets are {sets}){}",
            did_you_mean(name, names)
        ))
    })
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn read(files: &[File]) -> Result<Vec<Document>, Diagnostic> {
    let mut documents = Vec::new();
    for file in files {
        documents.extend(yaml::read_documents(
            file.text.as_bytes(),
            &format!("built-in {}", file.name),
        )?);
    }
    Ok(documents)
}

/// The set's Stage documents, with heartbeats no closer together than `status_frequency`.
pub(crate) fn configured(
    set: Set,
    leases: bool,
    status_frequency: Option<Duration>,
) -> Result<Vec<Document>, Diagnostic> {
    let mut documents = read(&set.files(leases))?;
    for document in &mut documents {
        if let Some(frequency) = status_frequency
            && document.name().starts_with(HEARTBEAT_PREFIX)
        {
            let least = u64::try_from(frequency.as_millis())
                .unwrap_or(u64::MAX)
                .min(u64::from(u32::MAX));
            for (field, least) in [
                ("durationMilliseconds", least),
                ("jitterDurationMilliseconds", least + least / 10),
            ] {
                let value = &mut document.value["spec"]["delay"][field];
                *value = value.as_u64().unwrap_or(0).max(least).into();
            }
        }
    }
    Ok(documents)
}
