//! What the reaper of an ephemeral cluster does.

use std::time::Duration;

use super::delete::{self, Deletion};
use crate::backends::Backends;
use crate::process::Identity;
use crate::record::Record;
use crate::{Layout, Provider, Result};

/// Waits for the end of the cluster's owner, and deletes the cluster.
pub async fn reap(layout: &Layout) -> Result<()> {
    let Some(record) = Record::read(layout)? else {
        return Ok(());
    };
    let backends = Backends::open(&record.runtime, layout)?;
    let current = || {
        Record::read(layout)
            .ok()
            .flatten()
            .filter(|current| current.id == record.id)
    };
    // A test's temporary directory may go before the test does, and take the pid files with it.
    let mut processes: Vec<Identity> = Vec::new();
    while record.owner.as_ref().is_some_and(Identity::is_running) && current().is_some() {
        processes.retain(Identity::is_running);
        let new: Vec<_> = backends
            .host
            .processes()
            .into_iter()
            .filter(|found| !processes.contains(found))
            .collect();
        processes.extend(new);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    if current().is_some() {
        let provider = Provider::default();
        let _lock = provider.acquire(layout).await?;
        if let Some(record) = current() {
            return delete::remove(layout, record, &Deletion::default(), &provider.reporter).await;
        }
    }
    for process in processes {
        process.end(Duration::ZERO).await?;
    }
    // Containers go by name, and the name may belong to a newer cluster by now.
    if layout.record_file().exists() {
        Ok(())
    } else {
        backends.chosen.destroy().await
    }
}
