//! What `scale` and `snapshot` share: the way into a cluster, and a progress bar for objects.

use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use kwok_client::{Client, Method, Request};
use kwok_cluster::{Cluster, Watched};
use kwok_load::{Direct, LeaseTerms, Progress};

use crate::printer::Printer;
use crate::simulation::Simulation;

/// A client for a cluster that answers. Requests are retried, so a stopped one would be slow to tell.
pub(super) async fn connect(cluster: &Cluster) -> anyhow::Result<Client> {
    let client = cluster.client().await?;
    let greet = async {
        match client.send_raw(Request::raw(Method::GET, "/version")).await {
            Err(error @ kwok_client::Error::Transport(_)) => Err(kwok_api::Error::from(error)
                .hint(format!(
                    "if the cluster is stopped, run: {}",
                    cluster.layout().command("start cluster")
                ))),
            _ => Ok(()),
        }
    };
    cluster.watching(Watched::Api, greet).await?;
    Ok(client)
}

pub(super) fn direct(cluster: &Cluster, printer: &Printer) -> anyhow::Result<Direct> {
    let leases = Simulation::of(cluster, &printer.warnings())?.and_then(|simulation| {
        let (holder, duration) = simulation.configuration.leases()?;
        Some(LeaseTerms {
            holder: holder.to_owned(),
            seconds: duration.as_secs(),
        })
    });
    Ok(Direct::with_access(cluster.etcd()?, leases))
}

pub(super) struct Meter<'a> {
    printer: &'a Printer,
    bar: Mutex<ProgressBar>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(printer: &'a Printer) -> Self {
        Self {
            printer,
            bar: Mutex::new(ProgressBar::hidden()),
        }
    }

    fn bar(&self) -> MutexGuard<'_, ProgressBar> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Meter<'_> {
    fn begin(&self, activity: &str, total: Option<u64>) {
        *self.bar() = match total {
            Some(total) => self.printer.counter(activity, total),
            None => self.printer.spinner(activity),
        };
    }

    fn advance(&self, objects: u64) {
        self.bar().inc(objects);
    }

    fn warn(&self, message: &str) {
        self.printer.warn(message);
    }
}
