//! The engines' command lines: one set of commands, and a table of how each engine differs.

use std::time::Duration;

use super::engine::{Labels, seconds};
use super::spec::{Mount, Spec};
use crate::runtime::LogMode;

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
    run_flags: &'static [&'static str],
    remove_flags: &'static [&'static str],
}

pub(super) const DOCKER: Dialect = Dialect {
    name: "docker",
    executable: "docker",
    host_name: "host.docker.internal",
    project_labels: &["com.docker.compose.project"],
    relabels: true,
    run_flags: &[],
    remove_flags: &[],
};

const NERDCTL: Dialect = Dialect {
    name: "nerdctl",
    executable: "nerdctl",
    relabels: false,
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
        relabels: true,
        // Otherwise the host's proxy is put between the components.
        run_flags: &["--http-proxy=false"],
        // Its forced removal waits for a stop first.
        remove_flags: &["--time=0"],
    },
    NERDCTL,
    Dialect {
        name: "lima",
        executable: "nerdctl.lima",
        host_name: "host.lima.internal",
        ..NERDCTL
    },
    Dialect {
        name: "finch",
        executable: "finch",
        host_name: "host.finch.internal",
        ..NERDCTL
    },
];

pub(super) enum Call<'a> {
    Info,
    InspectImage(&'a str),
    Pull(&'a str),
    /// Reads the archive from stdin, which also reaches an engine inside a virtual machine.
    Load,
    InspectNetwork(&'a str),
    CreateNetwork(&'a str, &'a Labels),
    RemoveNetwork(&'a str),
    Inspect(&'a str),
    List(&'a str),
    Run(&'a Spec),
    Start(&'a str),
    Stop(&'a str, Duration),
    Remove(&'a str),
    Logs(&'a str, LogMode),
}

impl Dialect {
    pub(super) fn arguments(&self, call: &Call) -> Vec<String> {
        let words = |words: &[&str]| {
            words
                .iter()
                .map(|&word| word.to_owned())
                .collect::<Vec<_>>()
        };
        match *call {
            Call::Info => words(&["info", "--format={{json .}}"]),
            Call::InspectImage(image) => words(&["image", "inspect", image]),
            Call::Pull(image) => words(&["pull", "--quiet", image]),
            Call::Load => words(&["load"]),
            Call::InspectNetwork(name) => words(&["network", "inspect", name]),
            Call::CreateNetwork(name, labels) => [
                words(&["network", "create"]),
                label_flags(labels),
                words(&[name]),
            ]
            .concat(),
            Call::RemoveNetwork(name) => words(&["network", "rm", name]),
            Call::Inspect(name) => words(&["inspect", "--type=container", name]),
            Call::List(label) => {
                words(&["ps", "--all", "--quiet", &format!("--filter=label={label}")])
            }
            Call::Run(spec) => [
                words(&["run", "--detach"]),
                words(self.run_flags),
                run_arguments(spec),
            ]
            .concat(),
            Call::Start(name) => words(&["start", name]),
            // Docker has renamed the long form.
            Call::Stop(name, grace) => words(&["stop", "-t", &seconds(grace).to_string(), name]),
            Call::Remove(name) => {
                words(&[&["rm", "--force", "--volumes"], self.remove_flags, &[name]].concat())
            }
            Call::Logs(name, LogMode::Current) => words(&["logs", name]),
            Call::Logs(name, LogMode::Follow) => words(&["logs", "--follow", name]),
        }
    }

    /// The call as `--dry-run` shows it.
    pub(super) fn describe(&self, call: &Call) -> String {
        let separator = if matches!(call, Call::Run(_)) {
            " \\\n  "
        } else {
            " "
        };
        let arguments = self.arguments(call);
        let words: Vec<_> = arguments
            .iter()
            .map(|word| kwok_api::shell::quote(word))
            .collect();
        format!("{} {}\n", self.executable, words.join(separator))
    }
}

fn label_flags(labels: &Labels) -> Vec<String> {
    labels
        .iter()
        .map(|(key, value)| format!("--label={key}={value}"))
        .collect()
}

fn run_arguments(spec: &Spec) -> Vec<String> {
    let mut args = vec![
        format!("--name={}", spec.name),
        "--pull=never".to_owned(),
        format!("--network={}", spec.network),
        "--restart=unless-stopped".to_owned(),
        format!("--user={}", spec.user),
    ];
    args.extend(spec.host_users.then(|| "--userns=host".to_owned()));
    args.extend(
        spec.entrypoint
            .iter()
            .map(|entrypoint| format!("--entrypoint={entrypoint}")),
    );
    args.extend(
        spec.work_dir
            .iter()
            .map(|directory| format!("--workdir={directory}")),
    );
    args.extend(label_flags(&spec.labels));
    args.extend(
        spec.ports
            .iter()
            .map(|port| format!("--publish={}:{}", port.host, port.inside)),
    );
    args.extend(spec.mounts.iter().map(mount_flag));
    args.extend(spec.env.iter().map(|variable| format!("--env={variable}")));
    args.push(spec.image.clone());
    args.extend(spec.args.iter().cloned());
    args
}

fn mount_flag(mount: &Mount) -> String {
    if let Some(volume) = mount.short_form() {
        return format!("--volume={volume}");
    }
    // The value is a line of CSV.
    let field = |key: &str, path: &str| match path.contains([',', '"', '\n']) {
        true => format!("\"{key}={}\"", path.replace('"', "\"\"")),
        false => format!("{key}={path}"),
    };
    let access = if mount.read_only { ",readonly" } else { "" };
    format!(
        "--mount=type=bind,{},{}{access}",
        field("source", &mount.source),
        field("target", &mount.target)
    )
}
