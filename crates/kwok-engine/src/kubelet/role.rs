//! The kinds of container in a pod.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    Sidecar,
    App,
    Ephemeral,
}

impl Role {
    /// The list in the pod's spec, and the one in its status.
    pub(super) fn lists(self) -> (&'static str, &'static str) {
        match self {
            Role::Init | Role::Sidecar => ("initContainers", "initContainerStatuses"),
            Role::App => ("containers", "containerStatuses"),
            Role::Ephemeral => ("ephemeralContainers", "ephemeralContainerStatuses"),
        }
    }
}
