//! Components as detached host processes.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::kwokctl::Component;
use kwok_api::shell::{self, quote};
use kwok_clock::Clock;
use tokio::io::{AsyncSeekExt, AsyncWrite, AsyncWriteExt};

use super::{Isolation, LogMode, Program, Runtime, State};
use crate::artifacts::{self, Artifacts, Need};
use crate::error::Context;
use crate::process::{self, Identity};
use crate::{Error, Layout, Provider, Result, files};

pub(crate) struct Binary {
    layout: Layout,
    /// On a virtual clock, this has the launcher.
    on_clock: Option<Provider>,
}

impl Binary {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            on_clock: None,
        }
    }

    pub(crate) fn on_clock(layout: &Layout, provider: &Provider) -> Self {
        Self {
            layout: layout.clone(),
            on_clock: Some(provider.clone()),
        }
    }

    fn command(&self, name: &str, binary: &Path) -> Result<std::process::Command> {
        let Some(provider) = &self.on_clock else {
            return Ok(std::process::Command::new(binary));
        };
        let clock = Clock::open(&self.layout.clock())?;
        Ok(clock.command(&provider.launcher()?, name, binary.as_os_str()))
    }

    /// For scripts. We go by the stamp, which has the start time too.
    fn pid_file(&self, name: &str) -> PathBuf {
        self.layout.join("pids").join(format!("{name}.pid"))
    }

    fn stamp_file(&self, name: &str) -> PathBuf {
        self.layout.join("pids").join(format!("{name}.started"))
    }

    fn process(&self, name: &str) -> Option<Identity> {
        Identity::read(&self.stamp_file(name)).filter(Identity::is_running)
    }

    /// The components that were started and not stopped, whether or not they still run.
    fn started(&self) -> Vec<String> {
        let stamps = std::fs::read_dir(self.layout.join("pids"))
            .into_iter()
            .flatten()
            .flatten();
        stamps
            .filter_map(|entry| {
                Some(
                    entry
                        .file_name()
                        .to_str()?
                        .strip_suffix(".started")?
                        .to_owned(),
                )
            })
            .collect()
    }

    pub(crate) fn processes(&self) -> Vec<Identity> {
        self.started()
            .iter()
            .filter_map(|name| self.process(name))
            .collect()
    }

    async fn end(&self, name: &str, grace: Duration) -> Result<()> {
        if let Some(process) = self.process(name) {
            process
                .end(grace)
                .await
                .context(format_args!("cannot stop {name}"))?;
        }
        files::remove(&self.pid_file(name))?;
        files::remove(&self.stamp_file(name))
    }

    fn work_dir(&self, component: &Component) -> PathBuf {
        component
            .work_dir
            .clone()
            .unwrap_or_else(|| self.layout.dir())
    }
}

#[async_trait]
impl Runtime for Binary {
    fn isolation(&self) -> Isolation {
        Isolation::None
    }

    async fn probe(&self) -> Result<String> {
        Ok(format!(
            "{}/{}",
            std::env::consts::OS,
            std::env::consts::ARCH
        ))
    }

    async fn provide(&self, needs: &[Need], artifacts: &Artifacts) -> Result<Vec<Program>> {
        let requests: Vec<_> = needs.iter().map(|need| need.request.clone()).collect();
        Ok(artifacts
            .get_all(&requests)
            .await?
            .into_iter()
            .map(program)
            .collect())
    }

    async fn preview(
        &self,
        needs: &[Need],
        artifacts: &Artifacts,
    ) -> Result<(Vec<Program>, String)> {
        let (mut programs, mut text) = (Vec::new(), String::new());
        for need in needs {
            let preview = artifacts.preview(&need.request).await?;
            text.extend(preview.fetch.map(shell::comment));
            programs.push(program(preview.binary));
        }
        Ok((programs, text))
    }

    async fn start(&self, component: &Component) -> Result<()> {
        let name = &component.name;
        if self.process(name).is_some() {
            return Ok(());
        }
        let binary = component.binary.as_ref().ok_or_else(|| {
            Error::of(kwok_api::ErrorKind::Input, format!("{name} has no binary"))
        })?;
        for dir in ["bin", "logs", "pids"] {
            files::create_private_dir(&self.layout.join(dir))?;
        }
        let link = self.layout.join("bin").join(name);
        files::remove(&link)?;
        fs_err::os::unix::fs::symlink(binary, link)?;

        // The last run's log says why it ended, so it is kept.
        let log = self.layout.log_file(name);
        if log.exists() {
            fs_err::rename(&log, log.with_extension("log.1"))?;
        }
        let log = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(log)?;
        let stamp = fs_err::File::create(self.stamp_file(name))?;

        let mut command = self.command(name, binary)?;
        command
            .args(&component.args)
            .current_dir(self.work_dir(component));
        // etcd refuses to start when a variable meant for another etcd shadows one of its flags.
        for (variable, _) in std::env::vars_os() {
            if variable.as_encoded_bytes().starts_with(b"ETCD_") {
                command.env_remove(variable);
            }
        }
        command.envs(component.envs.iter().map(|env| (&env.name, &env.value)));
        let pid = process::spawn_detached(command, log.into(), stamp.into())
            .context(format_args!("cannot run {} as {name}", binary.display()))?;
        files::write_private(&self.pid_file(name), pid.to_string())
    }

    async fn stop(&self, component: &Component, grace: Duration) -> Result<()> {
        self.end(&component.name, grace).await
    }

    async fn state(&self, component: &Component) -> Result<State> {
        Ok(self
            .process(&component.name)
            .map_or(State::Stopped, |_| State::Running))
    }

    async fn logs(
        &self,
        component: &Component,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        copy_log(&self.layout.log_file(&component.name), mode, out).await
    }

    async fn destroy(&self) -> Result<()> {
        let names = self.started();
        let ended = names.iter().map(|name| self.end(name, Duration::ZERO));
        futures::future::join_all(ended).await.into_iter().collect()
    }

    fn describe_start(&self, components: &[Component]) -> String {
        let mut text = String::new();
        for component in components {
            let name = &component.name;
            let _ = write!(text, "cd {} &&", shell::path(self.work_dir(component)));
            for env in &component.envs {
                let _ = write!(text, " {}={}", quote(&env.name), quote(&env.value));
            }
            let binary = component.binary.as_deref().and_then(Path::file_name);
            let binary = shell::path(binary.unwrap_or(name.as_ref()));
            if self.on_clock.is_some() {
                let (join, clock) = (kwok_clock::JOIN_COMMAND, shell::path(self.layout.clock()));
                let _ = write!(text, " kwokctl {join} {clock} {} {binary}", quote(name));
            }
            let _ = writeln!(text, " {binary} \\");
            for arg in &component.args {
                let _ = writeln!(text, "  {} \\", quote(arg));
            }
            let _ = writeln!(
                text,
                "  >{} \\\n  2>&1 \\\n  &",
                shell::path(self.layout.log_file(name))
            );
            let _ = writeln!(text, "echo $! >{}", shell::path(self.pid_file(name)));
        }
        text
    }

    fn describe_stop(&self, components: &[Component]) -> String {
        let kill = |component: &Component| {
            format!(
                "kill $(cat {})\n",
                shell::path(self.pid_file(&component.name))
            )
        };
        components.iter().map(kill).collect()
    }

    fn describe_destroy(&self, components: &[Component]) -> String {
        self.describe_stop(components)
    }
}

fn program(binary: artifacts::Binary) -> Program {
    Program {
        binary: Some(binary.path),
        version: binary.version,
        ..Program::default()
    }
}

/// Copies a log file. Following goes on into the new file when a restart replaces it.
pub(crate) async fn copy_log(
    path: &Path,
    mode: LogMode,
    out: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<()> {
    use std::os::unix::fs::MetadataExt;

    let open = || async {
        tokio::fs::File::open(path)
            .await
            .context(format_args!("cannot read {}", path.display()))
    };
    let mut file = open().await?;
    loop {
        tokio::io::copy(&mut file, out).await?;
        out.flush().await?;
        if mode == LogMode::Current {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (opened, position) = (file.metadata().await?, file.stream_position().await?);
        let replaced = path
            .metadata()
            .is_ok_and(|current| current.ino() != opened.ino());
        if (replaced && position == opened.len()) || position > opened.len() {
            file = open().await?;
        }
    }
}
