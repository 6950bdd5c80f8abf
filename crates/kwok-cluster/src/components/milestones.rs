//! How far each part of a starting cluster has come, and what it last said.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use kwok_api::duration;
use kwok_api::kwokctl::policy::Milestone;
use tokio::sync::watch;

use crate::error::ErrorKind;
use crate::{Error, Result};

type Parts = BTreeMap<String, (Option<Milestone>, String)>;

pub(crate) struct Milestones {
    parts: watch::Sender<Parts>,
    /// In the order of starting.
    names: Vec<String>,
    /// For the whole start.
    pub(crate) limit: Duration,
}

impl Milestones {
    pub(super) fn new(names: Vec<String>, limit: Duration) -> Self {
        Self {
            parts: watch::Sender::default(),
            names,
            limit,
        }
    }

    pub(crate) fn set(&self, name: &str, reached: Option<Milestone>, note: impl Display) {
        let part = (reached, note.to_string());
        self.parts
            .send_modify(|parts| drop(parts.insert(name.to_owned(), part)));
    }

    pub(crate) fn have_reached(&self, names: &[String], milestone: Milestone) -> bool {
        have_reached(&self.parts.borrow(), names, milestone)
    }

    pub(crate) async fn wait(&self, names: &[String], milestone: Milestone) {
        let mut parts = self.parts.subscribe();
        // The sender is ours, so the channel cannot close.
        let _ = parts
            .wait_for(|parts| have_reached(parts, names, milestone))
            .await;
    }

    pub(super) async fn all_ready(&self) {
        self.wait(&self.names, Milestone::Ready).await;
    }

    /// Repeats `check` until it passes. Its last error is what a start that is too slow says of `name`.
    pub(super) async fn poll<T, F: Future<Output = Result<T, String>>>(
        &self,
        name: &str,
        interval: Duration,
        mut check: impl FnMut() -> F,
    ) -> Result<T> {
        let noted = kwok_client::wait_for(self.limit, interval, || {
            let checked = check();
            async { checked.await.inspect_err(|why| self.note(name, why)) }
        });
        noted.await.map_err(|_| self.too_slow())
    }

    fn note(&self, name: &str, note: &str) {
        let reached = self.parts.borrow().get(name).and_then(|part| part.0);
        self.set(name, reached, note);
    }

    pub(super) fn too_slow(&self) -> Error {
        let limit = duration::format(self.limit);
        let mut message = format!("the cluster was not ready after {limit}");
        for name in &self.names {
            match self.parts.borrow().get(name) {
                Some((Some(Milestone::Ready), _)) => {}
                Some((_, note)) if !note.is_empty() => message += &format!("\n  {name}: {note}"),
                _ => message += &format!("\n  {name}: not started yet"),
            }
        }
        Error::of(ErrorKind::TimedOut, message).hint("allow more time with --wait")
    }
}

fn have_reached(parts: &Parts, names: &[String], milestone: Milestone) -> bool {
    let has_reached = |name| {
        parts
            .get(name)
            .is_some_and(|part| part.0 >= Some(milestone))
    };
    names.iter().all(has_reached)
}
