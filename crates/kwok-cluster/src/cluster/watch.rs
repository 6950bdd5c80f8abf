//! Noticing that a component has stopped while a command waits.

use std::time::Duration;

use futures::future::join_all;
use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::Role;
use tokio::time::{sleep, timeout};

use super::Cluster;
use crate::Error;
use crate::error::ErrorKind;
use crate::record::{Phase, Record};
use crate::runtime::State;

/// Each look costs a command-line engine one process for each component.
const INTERVAL: Duration = Duration::from_secs(1);

/// The components that some work cannot do without.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Store,
    /// The apiserver, its store and its webhooks.
    Api,
    /// The work waits for what controllers do.
    All,
}

impl Watched {
    fn includes(self, role: Role) -> bool {
        match self {
            Self::Store => role == Role::Store,
            Self::Api => matches!(role, Role::Store | Role::Api | Role::Webhook),
            Self::All => role != Role::Service,
        }
    }
}

impl Cluster {
    /// Does `work`, and gives it up as soon as a component that it needs has stopped.
    #[doc(hidden)]
    pub fn watching<T, E: From<Error>>(
        &self,
        watched: Watched,
        work: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        // A debug build copies a future into each frame above it, and a test's thread has 2 MiB.
        self.watch_over(watched, Box::pin(work))
    }

    async fn watch_over<T, E: From<Error>>(
        &self,
        watched: Watched,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let failure = tokio::select! {
            biased;
            error = self.dead_component(watched) => return Err(error.into()),
            result = work => match result {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            },
        };
        // A refused connection is often the first sign, and says less.
        let stopped = timeout(INTERVAL * 2, self.stopped(watched)).await;
        let mut stopped = stopped.unwrap_or_default().into_iter();
        match stopped.find(|component| Watched::Api.includes(self.component_set().role(component)))
        {
            Some(component) => Err(self.name_stopped(component).await.into()),
            None => Err(failure),
        }
    }

    /// Ends when a component that should run has stopped, with its name and the end of its log. A
    /// controller or webhook that was stopped before may have been stopped on purpose, so it gets only a warning.
    #[doc(hidden)]
    pub async fn dead_component(&self, watched: Watched) -> Error {
        let mut stopped = self.stopped(watched).await;
        let mut excused = stopped.clone();
        excused.retain(|component| {
            self.record.phase != Phase::Creating
                && !matches!(
                    self.component_set().role(component),
                    Role::Store | Role::Api
                )
        });
        if excused.len() == stopped.len() {
            let start = self.layout.command("start cluster");
            for Component { name, .. } in &excused {
                self.reporter()
                    .warn(format_args!("{name} is not running; `{start}` starts it"));
            }
        }
        loop {
            if let Some(dead) = stopped.iter().find(|stopped| !excused.contains(stopped)) {
                return self.name_stopped(dead).await;
            }
            excused = stopped;
            sleep(INTERVAL).await;
            stopped = self.stopped(watched).await;
        }
    }

    /// In the order of starting, so that a cause comes before its effects. Leaves out what a restore, of
    /// this process or another, has stopped and will start again.
    async fn stopped(&self, watched: Watched) -> Vec<&Component> {
        let phase = || Some(Record::read(&self.layout).ok()??.phase);
        let components = self.component_set();
        let mut stopped = components.by_role(|role| watched.includes(role));
        let before = phase();
        let states = join_all(stopped.iter().map(|it| components.state(it)));
        let mut states = states.await.into_iter();
        // An engine that does not answer says nothing of its containers.
        stopped.retain(|_| matches!(states.next(), Some(Ok(State::Stopped))));
        for phase in [before, phase()] {
            stopped.retain(|component| match phase {
                Some(Phase::Restoring) => false,
                Some(Phase::Paused) => !components.role(component).acts_on_objects(),
                _ => true,
            });
        }
        stopped
    }

    async fn name_stopped(&self, component: &Component) -> Error {
        let (name, start) = (&component.name, self.layout.command("start cluster"));
        let all = self
            .component_set()
            .by_role(|role| Watched::All.includes(role));
        if self.stopped(Watched::All).await.len() == all.len() {
            return Error::of(ErrorKind::ComponentStopped, format!("{name} is stopped"))
                .hint(format!("start it with: {start}"));
        }
        let logs = self.layout.command(&format!("logs {name}"));
        self.component_set()
            .stop_report(component, "has stopped")
            .await
            .hint(format!(
                "`{logs}` prints all of it, and `{start}` starts it again"
            ))
    }
}
