use std::fmt;
use std::str::FromStr;

use kwok_api::{Error, ErrorKind};
use kwok_lang::did_you_mean;

/// A way to fail. Its text is that of `kwokctl fail --as`, such as `memory-pressure`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// A node's kubelet says nothing more.
    Silent,
    /// A node's kubelet reports NotReady. Its pods go on.
    NotReady,
    /// A node stops its pods gracefully, and powers off.
    Shutdown,
    /// A node goes silent, comes back, and restarts its containers.
    Reboot,
    /// The cloud gives notice, shuts a node down and deletes it.
    Reclaim,
    /// A node is short of memory, and evicts pods.
    MemoryPressure,
    /// A node is short of disk space, and evicts pods.
    DiskPressure,
    /// A node's GPUs and other devices can no longer be allocated.
    DeviceLoss,
    /// A pod's containers exit with 1 whenever they run.
    Crash,
    /// A pod's containers are killed for lack of memory whenever they run.
    Oom,
    /// A pod runs, and is not ready.
    Unready,
    /// A pod ignores SIGTERM, and so takes its whole grace to stop.
    HangOnStop,
    /// The status of a node or pod stays as it is.
    AsSaved,
}

impl FailureKind {
    const ALL: [Self; 13] = [
        Self::Silent,
        Self::NotReady,
        Self::Shutdown,
        Self::Reboot,
        Self::Reclaim,
        Self::MemoryPressure,
        Self::DiskPressure,
        Self::DeviceLoss,
        Self::Crash,
        Self::Oom,
        Self::Unready,
        Self::HangOnStop,
        Self::AsSaved,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::NotReady => "not-ready",
            Self::Shutdown => "shutdown",
            Self::Reboot => "reboot",
            Self::Reclaim => "reclaim",
            Self::MemoryPressure => "memory-pressure",
            Self::DiskPressure => "disk-pressure",
            Self::DeviceLoss => "device-loss",
            Self::Crash => "crash",
            Self::Oom => "oom",
            Self::Unready => "unready",
            Self::HangOnStop => "hang-on-stop",
            Self::AsSaved => "as-saved",
        }
    }

    /// Whether a node, or else a pod, can fail in this way.
    pub(super) fn fits(self, node: bool) -> bool {
        match self {
            Self::AsSaved => true,
            Self::Crash | Self::Oom | Self::Unready | Self::HangOnStop => !node,
            _ => node,
        }
    }

    /// The kinds for nodes or else for pods, as a list for people.
    pub(super) fn listed(node: bool) -> String {
        let fitting = Self::ALL.into_iter().filter(|kind| kind.fits(node));
        fitting.map(Self::name).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for FailureKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL
            .into_iter()
            .find(|kind| kind.name() == text.trim());
        found.ok_or_else(|| {
            let message = format!(
                "there is no failure {text:?} (for nodes: {}; for pods: {}){}",
                Self::listed(true),
                Self::listed(false),
                did_you_mean(text, Self::ALL.map(Self::name))
            );
            Error::of(ErrorKind::Input, message)
        })
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
