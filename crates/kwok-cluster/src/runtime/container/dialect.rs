//! How each container engine differs.

use crate::runtime::volumes::Sharing;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// The value of `--runtime`.
    pub(super) name: &'static str,
    pub(super) executable: &'static str,
    /// The name under which a container reaches the host.
    pub(super) host_name: &'static str,
    /// Labels by which the engine's own tools group containers.
    pub(super) project_labels: &'static [&'static str],
    /// Whether `--volume` takes `z`.
    pub(super) relabels: bool,
    /// Whether `--mount` takes a line of CSV. nerdctl splits it at every comma, and its paths at every colon.
    pub(super) quotes_mounts: bool,
    /// What is known without asking the engine.
    pub(super) sharing: Sharing,
    pub(super) run_flags: &'static [&'static str],
    pub(super) remove_flags: &'static [&'static str],
}

pub(super) const DOCKER: Dialect = Dialect {
    name: "docker",
    executable: "docker",
    host_name: "host.docker.internal",
    project_labels: &["com.docker.compose.project"],
    relabels: true,
    quotes_mounts: true,
    sharing: if cfg!(target_os = "linux") {
        Sharing::Local
    } else {
        Sharing::Shared
    },
    run_flags: &[],
    remove_flags: &[],
};

const NERDCTL: Dialect = Dialect {
    name: "nerdctl",
    executable: "nerdctl",
    relabels: false,
    quotes_mounts: false,
    ..DOCKER
};

pub(super) const DIALECTS: &[Dialect] = &[
    DOCKER,
    Dialect {
        name: "docker-cli",
        ..DOCKER
    },
    Dialect {
        name: "podman",
        executable: "podman",
        host_name: "host.containers.internal",
        project_labels: &["com.docker.compose.project", "io.podman.compose.project"],
        // Otherwise the host's proxy is put between the components.
        run_flags: &["--http-proxy=false"],
        // Its forced removal waits for a stop first.
        remove_flags: &["--time=0"],
        ..DOCKER
    },
    NERDCTL,
    Dialect {
        name: "lima",
        executable: "nerdctl.lima",
        host_name: "host.lima.internal",
        sharing: Sharing::ReadOnly,
        ..NERDCTL
    },
    Dialect {
        name: "finch",
        executable: "finch",
        host_name: "host.finch.internal",
        ..NERDCTL
    },
];
