//! `kwokctl kectl get`, `put` and `delete`.

use std::path::Path;

use kwok_api::Context as _;
use kwok_api::config::expand_home;
use kwok_api::progress::Reporter;
pub use kwok_load::keys::{Detail, Item, Keys, Selection};
use kwok_load::recording::Tape;

use crate::{Cluster, Result};

/// With no `prefix`, those of the cluster's apiserver.
pub async fn open(cluster: &Cluster, prefix: Option<&str>) -> Result<Keys> {
    let (cluster, client) = cluster.connect().await?;
    let mut access = cluster.etcd()?;
    access.prefix = prefix.map_or(access.prefix, str::to_owned);
    Keys::open(client, access, cluster.clock_offset()?).await
}

/// The objects of a file, or of standard input for `-`.
pub async fn read(path: &Path, reporter: &Reporter) -> Result<Tape> {
    let path = expand_home(path);
    let read = tokio::task::spawn_blocking(move || Tape::open(&path));
    let tape = read.await.context("cannot read the file")??;
    tape.warnings()
        .iter()
        .for_each(|warning| reporter.warn(warning));
    if tape.changes() > 0 {
        reporter.warn("the file's recorded changes are left out; `snapshot replay` plays them");
    }
    Ok(tape)
}
