//! Notices a component that has stopped or been started again.

use std::time::{Duration, Instant};

use kwok::{Clock, Cluster, Error, ErrorKind, Result, Status};

const INTERVAL: Duration = Duration::from_secs(1);

fn stopped(message: String) -> Error {
    Error::of(ErrorKind::ComponentStopped, message)
}

/// The processes that the components began the run with.
pub(super) struct Members {
    first: Vec<kwok::Member>,
    checked: Instant,
}

impl Members {
    pub(super) fn of(cluster: &Cluster, clock: Option<&Clock>) -> Result<Self> {
        let components = cluster.component_names()?;
        let mut first = clock.map(Clock::members).transpose()?.unwrap_or_default();
        first.retain(|member| components.contains(&member.name));
        Ok(Self {
            first,
            checked: Instant::now(),
        })
    }

    /// A script's child is not on the clock, which would skip ahead while it works.
    pub(super) fn check_for_children(&self) -> Result<()> {
        let has_child = |member: &&kwok::Member| {
            let children = std::fs::read(format!("/proc/{0}/task/{0}/children", member.pid));
            children.is_ok_and(|list| !list.is_empty())
        };
        self.first.iter().find(has_child).map_or(Ok(()), |member| {
            let message = format!("{} has started a program, which is not on the virtual clock", member.name);
            let hint = "name that program itself, with no script around it, or set the option `clock: real`";
            Err(Error::of(ErrorKind::Unsupported, message).hint(hint))
        })
    }

    pub(super) fn is_check_due(&self) -> bool {
        self.checked.elapsed() > INTERVAL
    }

    pub(super) fn check(&mut self, clock: Option<&Clock>) -> Result<()> {
        self.checked = Instant::now();
        let present = clock.map(Clock::members).transpose()?.unwrap_or_default();
        match self
            .first
            .iter()
            .find(|old| present.iter().all(|it| it.pid != old.pid))
        {
            Some(gone) => Err(stopped(format!(
                "{} stopped or restarted during the run",
                gone.name
            ))),
            None => Ok(()),
        }
    }
}

/// `is_restarted`: an engine starts a crashed component again, so that it may only be seen as not ready.
pub(super) async fn check_components(cluster: &Cluster, is_restarted: bool) -> Result<()> {
    for component in cluster.components().await? {
        match component.status {
            Status::Stopped => {
                return Err(stopped(format!(
                    "{} stopped during the run",
                    component.name
                )));
            }
            Status::Failed(why) => {
                return Err(stopped(format!("{} failed: {why}", component.name)));
            }
            Status::NotReady if is_restarted => {
                return Err(stopped(format!(
                    "{} restarted or hung during the run",
                    component.name
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

/// For real time, where no clock knows the processes.
pub(super) async fn poll_components(cluster: &Cluster) -> Error {
    let is_restarted = cluster.runtime().is_ok_and(|runtime| runtime != "binary");
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = check_components(cluster, is_restarted).await {
            return error;
        }
    }
}
