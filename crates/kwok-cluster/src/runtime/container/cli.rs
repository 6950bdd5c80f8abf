//! An engine driven through its command line.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::ErrorKind;
use kwok_api::progress::Task;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::Command;

use super::call::Call;
use super::dialect::Dialect;
use super::engine::{Engine, Streams, Unusable};
use super::replies::{Labels, labels};
use super::spec::{Restart, Spec};
use crate::runtime::LogMode;
use crate::{Error, Result};

/// How the engines say that something is not there, in lower case.
const ABSENCE: [&str; 8] = [
    "no such container",
    "no such image",
    "no such network",
    "no such object",
    "no such volume",
    "image not known",
    "network not found",
    "no network found",
];

pub(super) struct Cli(pub(super) &'static Dialect);

impl Cli {
    fn command(&self, call: &Call) -> Command {
        let mut command = Command::new(self.0.executable);
        // In its own group a Ctrl-C does not cut it off half-way, which can leave an engine's store in disorder.
        command
            .args(self.0.arguments(call))
            .stdin(Stdio::null())
            .process_group(0);
        command.kill_on_drop(matches!(call, Call::Info | Call::Pull(_) | Call::Logs(..)));
        command
    }

    fn not_started(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => {
                Unusable::Absent.error(self.0.executable, "it is not on PATH")
            }
            _ => Error::new(format!("cannot run {}: {error}", self.0.executable)),
        }
    }

    /// Stdout, or else what the engine complained of.
    async fn finish(&self, mut command: Command) -> Result<Result<String, String>> {
        let output = command
            .output()
            .await
            .map_err(|error| self.not_started(error))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        Ok(if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&output.stderr))
        })
    }

    fn failed(&self, call: &Call, complaint: &str) -> Error {
        Error::of(
            ErrorKind::Refused,
            format!(
                "{} {} failed: {complaint}",
                self.0.executable,
                self.0.arguments(call)[0]
            ),
        )
    }

    async fn call(&self, call: Call<'_>) -> Result<String> {
        self.finish(self.command(&call))
            .await?
            .map_err(|complaint| self.failed(&call, &complaint))
    }

    /// `None` if what the call names is not there.
    async fn call_if_present(&self, call: Call<'_>) -> Result<Option<String>> {
        match self.finish(self.command(&call)).await? {
            Ok(output) => Ok(Some(output)),
            Err(complaint) if means_absent(&complaint) => Ok(None),
            Err(complaint) => Err(self.failed(&call, &complaint)),
        }
    }

    async fn lines(&self, call: Call<'_>) -> Result<Vec<String>> {
        let output = self.call(call).await?;
        Ok(output.split_whitespace().map(str::to_owned).collect())
    }

    /// The one object in the list that an `inspect` prints.
    async fn object(&self, call: Call<'_>) -> Result<Option<Value>> {
        // For a missing image, nerdctl 2.0 prints nothing and succeeds.
        let output = self.call_if_present(call).await?;
        let Some(output) = output.filter(|output| !output.is_empty()) else {
            return Ok(None);
        };
        let objects: Option<Vec<Value>> = serde_json::from_str(&output).map_err(|error| {
            Error::new(format!(
                "cannot read what {} inspect printed: {error}",
                self.0.executable
            ))
        })?;
        Ok(objects.into_iter().flatten().next())
    }
}

pub(super) fn means_absent(complaint: &str) -> bool {
    let complaint = complaint.to_lowercase();
    ABSENCE.iter().any(|phrase| complaint.contains(phrase))
        || complaint
            .split_once(": network ")
            .is_some_and(|(_, rest)| rest.contains(" not found"))
}

#[async_trait]
impl Engine for Cli {
    async fn info(&self) -> Result<Value> {
        let answer = self
            .finish(self.command(&Call::Info))
            .await?
            .and_then(|output| {
                let info: Value = serde_json::from_str(&output)
                    .map_err(|error| format!("its info is not JSON: {error}"))?;
                // Docker's command line reports a missing daemon here, and may still exit 0.
                info["ServerErrors"][0]
                    .as_str()
                    .map(str::to_owned)
                    .map_or(Ok(info), Err)
            });
        answer.map_err(|complaint| {
            let denied = complaint.to_lowercase().contains("permission denied");
            if denied {
                Unusable::Denied
            } else {
                Unusable::Stopped
            }
            .error(self.0.executable, &complaint)
        })
    }

    async fn has_image(&self, image: &str) -> Result<bool> {
        Ok(self.object(Call::InspectImage(image)).await?.is_some())
    }

    async fn pull(&self, image: &str, _task: &Task) -> Result<()> {
        self.call(Call::Pull(image)).await.map(drop)
    }

    async fn load(&self, archive: File) -> Result<()> {
        let mut command = self.command(&Call::Load);
        command.stdin(archive);
        self.finish(command)
            .await?
            .map(drop)
            .map_err(|complaint| self.failed(&Call::Load, &complaint))
    }

    async fn network_labels(&self, name: &str) -> Result<Option<Labels>> {
        let network = self.object(Call::InspectNetwork(name)).await?;
        Ok(network.map(|network| labels(network.get("Labels").unwrap_or(&network["labels"]))))
    }

    async fn create_network(&self, name: &str, labels: &Labels) -> Result<()> {
        self.call(Call::CreateNetwork(name, labels)).await.map(drop)
    }

    async fn remove_network(&self, name: &str) -> Result<()> {
        self.call_if_present(Call::RemoveNetwork(name))
            .await
            .map(drop)
    }

    async fn inspect(&self, container: &str) -> Result<Option<Value>> {
        self.object(Call::Inspect(container)).await
    }

    async fn list(&self, label: &str) -> Result<Vec<String>> {
        self.lines(Call::List(label)).await
    }

    async fn list_volumes(&self, label: &str) -> Result<Vec<String>> {
        self.lines(Call::ListVolumes(label)).await
    }

    async fn create_volume(&self, name: &str, labels: &Labels) -> Result<()> {
        self.call(Call::CreateVolume(name, labels)).await.map(drop)
    }

    async fn remove_volume(&self, name: &str) -> Result<()> {
        self.call_if_present(Call::RemoveVolume(name))
            .await
            .map(drop)
    }

    async fn run(&self, spec: &Spec, restart: Restart) -> Result<()> {
        self.call(Call::Run(spec, restart)).await.map(drop)
    }

    async fn start(&self, container: &str) -> Result<()> {
        self.call(Call::Start(container)).await.map(drop)
    }

    async fn stop(&self, container: &str, grace: Duration) -> Result<()> {
        self.call_if_present(Call::Stop(container, grace))
            .await
            .map(drop)
    }

    async fn remove(&self, container: &str) -> Result<()> {
        self.call_if_present(Call::Remove(container))
            .await
            .map(drop)
    }

    async fn logs(
        &self,
        container: &str,
        mode: LogMode,
        streams: Streams,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        let call = Call::Logs(container, mode);
        // One pipe for both streams keeps their order.
        let (reader, writer) = io::pipe()?;
        let stderr = match streams {
            Streams::Both => writer.try_clone()?.into(),
            Streams::Stdout => Stdio::null(),
        };
        let spawned = self.command(&call).stdout(writer).stderr(stderr).spawn();
        let mut child = spawned.map_err(|error| self.not_started(error))?;
        let mut reader = tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?;
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = reader.read(&mut buffer).await? {
            out.write_all(&buffer[..count]).await?;
            out.flush().await?;
        }
        let status = child.wait().await?;
        if status.success() {
            Ok(())
        } else {
            Err(self.failed(&call, &status.to_string()))
        }
    }
}
