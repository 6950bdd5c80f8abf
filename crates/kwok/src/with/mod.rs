//! Running a command on a cluster of its own.

mod guard;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use kwok_api::{Context as _, Error, ErrorKind, atomic};

use self::guard::Guard;
use crate::Result;
use crate::cluster::Cluster;
use crate::create::ClusterBuilder;
use crate::environment::Environment;

/// Names the cluster that a command is run on.
pub const CLUSTER_VARIABLE: &str = "KWOK_WITH_CLUSTER";

/// How a command ended. Its cluster is gone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ran {
    /// The command's.
    pub status: ExitStatus,
    /// If it failed, the directory that has the cluster's logs.
    pub logs: Option<PathBuf>,
}

/// Where signals for a running command go.
#[derive(Clone, Copy, Debug)]
pub struct Recipient {
    /// As kill(2) takes it: a group is negative.
    pub pid: i32,
    /// It gets the terminal's signals by itself.
    pub shares_terminal: bool,
}

impl ClusterBuilder {
    /// Creates the cluster, runs `command` on it and deletes it, as `kwokctl with` does. The cluster is
    /// temporary even after [`keep`](Self::keep). The command is killed if this future is dropped.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut command = std::process::Command::new("sh");
    /// command.args(["-c", r#"test -f "$KUBECONFIG""#]);
    /// assert!(kwok::Cluster::builder().run(command).await?.status.success());
    /// # Ok(())
    /// # }
    /// ```
    pub async fn run(self, command: Command) -> Result<Ran> {
        Box::pin(async {
            let cluster = self.create_for(&command).await?;
            cluster.run_and_delete(command, |_| Ok(())).await
        })
        .await
    }

    /// A command that could not be run is refused before there is a cluster to wait for.
    #[doc(hidden)]
    pub async fn create_for(self, command: &Command) -> Result<Cluster> {
        check_program(command)?;
        let work_dir = self.environment.directory()?;
        if work_dir.path().to_string_lossy().contains(':') {
            let message = format!(
                "KUBECONFIG cannot name a file in {}",
                work_dir.path().display()
            );
            return Err(Error::of(ErrorKind::Input, message)
                .hint("set KWOK_WORKDIR to a directory with no ':' in its path"));
        }
        Box::pin(self.temporary().create()).await
    }
}

impl Cluster {
    /// The cluster that `kwokctl with` has made for this process. Dropping the handle leaves it as it is.
    pub async fn current() -> Result<Self> {
        match std::env::var(CLUSTER_VARIABLE) {
            Ok(name) => Environment::new().open(&name).await,
            Err(_) => Err(Error::of(
                ErrorKind::NotFound,
                format!("{CLUSTER_VARIABLE} is not set"),
            )
            .hint("run this program under: kwokctl with --")),
        }
    }

    /// What `on_start` returns is kept until the command has ended.
    #[doc(hidden)]
    pub async fn run_and_delete<T>(
        self,
        mut command: Command,
        on_start: impl FnOnce(Recipient) -> Result<T>,
    ) -> Result<Ran> {
        self.point_at(&mut command)?;
        let mut guard = Guard::start().await?;
        // In a group of its own it could not read the terminal, nor be suspended with us.
        let shares_terminal = is_in_foreground();
        if !shares_terminal {
            command.process_group(guard.group());
        }
        let program = Path::new(command.get_program()).display().to_string();
        let child = tokio::process::Command::from(command).spawn();
        let mut child = child.context(format_args!("cannot run {program}"))?;
        let pid = match shares_terminal {
            true => child.id().unwrap_or_default().cast_signed(),
            false => -guard.group(),
        };
        guard.follow(child.id().filter(|_| shares_terminal)).await;
        let forwarding = on_start(Recipient {
            pid,
            shares_terminal,
        })?;
        let status = child.wait().await?;
        drop(forwarding);
        guard.follow(None).await;
        let logs = Box::pin(self.delete_keeping_logs(!status.success())).await;
        guard.end().await;
        Ok(Ran { status, logs })
    }

    fn point_at(&self, command: &mut Command) -> Result<()> {
        // A copy, so that `kubectl config` cannot spoil the one that we use.
        let kubeconfig = self.layout.dir().join("command.kubeconfig");
        atomic::write(&kubeconfig, fs_err::read(self.kubeconfig_path())?)
            .context(format_args!("cannot write {}", kubeconfig.display()))?;
        command
            .env("KUBECONFIG", kubeconfig)
            .env("USE_EXISTING_CLUSTER", "true")
            .env(CLUSTER_VARIABLE, self.name())
            .env("KWOK_WORKDIR", self.layout.work_dir().path())
            // Where CI runs in a pod, some clients would prefer that pod's cluster.
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env_remove("KUBERNETES_SERVICE_PORT");
        if let Some(launcher) = self.environment.launcher.path() {
            command.env("KWOK_LAUNCHER", std::path::absolute(launcher)?);
        }
        Ok(())
    }

    /// Only warns, so that the command's own result is never lost.
    async fn delete_keeping_logs(self, keeps_logs: bool) -> Option<PathBuf> {
        let environment = self.environment.clone();
        let warn = |what: &str, error: Error| environment.warn_of(&error.during(what));
        let failed = self.layout.work_dir().path().join("failed");
        // Deleting a cluster clears the place where they are to be.
        let (aside, logs) = (
            failed.join(format!(".{}", self.name())),
            failed.join(self.name()),
        );
        let mut saved = None;
        if keeps_logs {
            // It warns of any that has died, which may be why the command failed.
            let _ = self.components().await;
            let _ = fs_err::remove_dir_all(&aside);
            saved = Some(self.export_logs(&aside).await);
        }
        if let Err(error) = self.delete().await {
            warn("the cluster remains until this process ends", error);
        }
        let kept = saved?.and_then(|()| Ok(fs_err::rename(&aside, &logs)?));
        kept.map_err(|error| warn("the logs are not kept", error))
            .ok()?;
        Some(logs)
    }
}

fn is_in_foreground() -> bool {
    let terminal = std::fs::File::open("/dev/tty");
    terminal.is_ok_and(|it| rustix::termios::tcgetpgrp(it) == Ok(rustix::process::getpgrp()))
}

fn check_program(command: &Command) -> Result<()> {
    let program = Path::new(command.get_program());
    let own_path = command.get_envs().find(|(name, _)| *name == "PATH");
    let path = own_path.map_or_else(|| std::env::var_os("PATH"), |it| it.1.map(Into::into));
    let is_searched = !program.as_os_str().as_encoded_bytes().contains(&b'/');
    let directories = match (is_searched, path) {
        (true, Some(path)) => std::env::split_paths(&path).collect(),
        (true, None) => return Ok(()),
        (false, _) => vec![PathBuf::new()],
    };
    let here = command.get_current_dir().unwrap_or(Path::new(""));
    let files = directories.iter().map(|it| here.join(it).join(program));
    let files: Vec<_> = files.filter_map(|file| file.metadata().ok()).collect();
    let runs = |file: &std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    let failed = |kind, why| Error::of(kind, format!("cannot run {program:?}: {why}"));
    Err(match (files.iter().any(runs), files.is_empty()) {
        (true, _) => return Ok(()),
        (false, false) => failed(ErrorKind::Input, "it is not an executable file"),
        (false, true) if program.to_string_lossy().contains(' ') => {
            failed(ErrorKind::NotFound, "there is no such program")
                .hint("give each argument as a word of its own, or the whole line to `sh -c`")
        }
        (false, true) if is_searched => failed(ErrorKind::NotFound, "it is not on PATH"),
        (false, true) => failed(ErrorKind::NotFound, "there is no such file"),
    })
}
