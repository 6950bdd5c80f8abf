//! Noticing that a component has stopped while a command waits.

use std::time::Duration;

use futures::future::join_all;
use kwok_api::kwokctl::Component;
use tokio::time::{sleep, timeout};

use crate::error::ErrorKind;
use crate::names::{APISERVER, ETCD};
use crate::record::{Phase, Record};
use crate::runtime::State;
use crate::{Cluster, Error};

/// Each look costs a command-line engine one process for each component.
const INTERVAL: Duration = Duration::from_secs(1);

/// The components that some work cannot do without.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Store,
    /// The apiserver and its store.
    Api,
    /// The work waits for what controllers do.
    All,
}

impl Watched {
    fn includes(self, component: &Component) -> bool {
        match self {
            Self::Store => component.name == ETCD,
            Self::Api => component.name == ETCD || component.name == APISERVER,
            Self::All => true,
        }
    }
}

impl Cluster {
    /// Does `work`, and gives it up as soon as a component that it needs has stopped.
    #[doc(hidden)]
    pub async fn watching<T, E: From<Error>>(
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
        match stopped.find(|component| Watched::Api.includes(component)) {
            Some(component) => Err(self.stop_report(component).await.into()),
            None => Err(failure),
        }
    }

    /// Ends when a component that should run has stopped, with its name and the end of its log. A
    /// controller that was stopped before may have been stopped on purpose, so it gets only a warning.
    #[doc(hidden)]
    pub async fn dead_component(&self, watched: Watched) -> Error {
        let mut stopped = self.stopped(watched).await;
        let mut excused = stopped.clone();
        excused.retain(|component| {
            self.record.phase != Phase::Creating && !Watched::Api.includes(component)
        });
        if excused.len() == stopped.len() {
            let start = self.layout.command("start cluster");
            for Component { name, .. } in &excused {
                self.progress
                    .warn(format_args!("{name} is not running; `{start}` starts it"));
            }
        }
        loop {
            if let Some(dead) = stopped.iter().find(|stopped| !excused.contains(stopped)) {
                return self.stop_report(dead).await;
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
        let components = self.components().iter();
        let mut stopped: Vec<_> = components.filter(|it| watched.includes(it)).collect();
        let before = phase();
        let states = stopped.iter().map(|it| self.backends.of(it).state(it));
        let mut states = join_all(states).await.into_iter();
        // An engine that does not answer says nothing of its containers.
        stopped.retain(|_| matches!(states.next(), Some(Ok(State::Stopped))));
        for phase in [before, phase()] {
            stopped.retain(|component| match phase {
                Some(Phase::Restoring) => false,
                Some(Phase::Paused) => Watched::Api.includes(component),
                _ => true,
            });
        }
        stopped
    }

    async fn stop_report(&self, component: &Component) -> Error {
        let (name, start) = (&component.name, self.layout.command("start cluster"));
        if self.stopped(Watched::All).await.len() == self.components().len() {
            return Error::of(ErrorKind::ComponentStopped, format!("{name} is stopped"))
                .hint(format!("start it with: {start}"));
        }
        let logs = self.layout.command(&format!("logs {name}"));
        self.death(component, "has stopped").await.hint(format!(
            "`{logs}` prints all of it, and `{start}` starts it again"
        ))
    }
}
