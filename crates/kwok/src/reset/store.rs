//! The apiserver's keys in etcd.

use futures::stream::{self, StreamExt, TryStreamExt};
use kwok_client::etcd::{Etcd, MAX_CALLS};

use super::plan::{Plan, Write};
use super::rules;
use super::state::Live;
use crate::Result;

pub(super) struct Store {
    etcd: Etcd,
    prefix: String,
}

impl Store {
    pub(super) fn of(cluster: &kwok_cluster::Cluster) -> Result<Self> {
        let access = cluster.etcd().map_err(|error| {
            error
                .during("marks and resets work on etcd")
                .hint("use `snapshot save` and `snapshot restore --replace`, with --format k8s")
        })?;
        let prefix = format!("/{}", access.prefix.trim_matches('/'));
        Ok(Self {
            prefix: prefix.trim_end_matches('/').to_owned(),
            etcd: Etcd::new(access),
        })
    }

    /// Whatever a reset may touch.
    pub(super) async fn read(&self) -> Result<Live> {
        let entries = self.etcd.entries(&self.prefix).await?.into_iter();
        let ours = entries.filter(|(key, entry)| !rules::is_left_alone(key, entry));
        Ok(ours.collect())
    }

    /// Each write has a revision of its own, so that a watch can resume between any two.
    pub(super) async fn carry_out(&self, plan: &Plan) -> Result<()> {
        for wave in plan.waves.values() {
            let writes: Vec<_> = wave.iter().map(|write| self.write(write)).collect();
            let writes = stream::iter(writes).buffer_unordered(MAX_CALLS);
            writes.try_collect::<()>().await?;
        }
        Ok(())
    }

    /// If a controller came first, the next round sees it.
    async fn write(&self, write: &Write) -> Result<()> {
        let key = format!("{}/{}", self.prefix, write.key);
        match &write.put {
            Some((value, expected)) => self.etcd.put_if(&key, value, *expected).await.map(drop),
            None => self.etcd.remove_key(&key).await.map(drop),
        }
    }
}
