//! The engines' command lines.

use std::time::Duration;

use super::dialect::Dialect;
use super::replies::Labels;
use super::spec::{Mount, Restart, Spec, seconds};
use crate::runtime::LogMode;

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
    ListVolumes(&'a str),
    CreateVolume(&'a str, &'a Labels),
    RemoveVolume(&'a str),
    Run(&'a Spec, Restart),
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
            Call::ListVolumes(label) => words(&[
                "volume",
                "ls",
                "--quiet",
                &format!("--filter=label={label}"),
            ]),
            Call::CreateVolume(name, labels) => [
                words(&["volume", "create"]),
                label_flags(labels),
                words(&[name]),
            ]
            .concat(),
            Call::RemoveVolume(name) => words(&["volume", "rm", name]),
            Call::Run(spec, restart) => [
                words(&["run", "--detach"]),
                words(self.run_flags),
                run_arguments(self, spec, restart),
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
        let separator = if matches!(call, Call::Run(..)) {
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

fn run_arguments(dialect: &Dialect, spec: &Spec, restart: Restart) -> Vec<String> {
    let restart = match restart {
        Restart::UnlessStopped => "unless-stopped",
        Restart::Never => "no",
    };
    let mut args = vec![
        format!("--name={}", spec.name),
        "--pull=never".to_owned(),
        format!("--network={}", spec.network),
        format!("--restart={restart}"),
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
    args.extend(spec.mounts.iter().map(|mount| mount_flag(dialect, mount)));
    args.extend(spec.env.iter().map(|variable| format!("--env={variable}")));
    args.push(spec.image.clone());
    args.extend(spec.args.iter().cloned());
    args
}

fn mount_flag(dialect: &Dialect, mount: &Mount) -> String {
    if let Some(volume) = mount.short_form() {
        return format!("--volume={volume}");
    }
    let Mount { source, target, .. } = mount;
    if !dialect.quotes_mounts && (source.contains(',') || target.contains(',')) {
        let access = if mount.read_only { ":ro" } else { "" };
        return format!("--volume={source}:{target}{access}");
    }
    let kind = if mount.is_volume() { "volume" } else { "bind" };
    let field =
        |key: &str, path: &str| match dialect.quotes_mounts && path.contains([',', '"', '\n']) {
            true => format!("\"{key}={}\"", path.replace('"', "\"\"")),
            false => format!("{key}={path}"),
        };
    let access = if mount.read_only { ",readonly" } else { "" };
    format!(
        "--mount=type={kind},{},{}{access}",
        field("source", source),
        field("target", target)
    )
}
