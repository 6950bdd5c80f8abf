//! What a cluster is doing, at a glance.

mod census;
mod wire;

use std::time::{Duration, SystemTime};

use kwok_api::ErrorKind;
use kwok_cluster::Watched;

pub use self::census::{Census, Failing, Fullness};
use crate::Result;
use crate::cluster::Cluster;
use crate::status::Component;

/// What `kwokctl status` shows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Overview {
    /// In the order of starting.
    pub components: Vec<Component>,
    /// The time in the cluster.
    pub now: SystemTime,
    /// How far a virtual clock is ahead. `None` on the real one.
    pub clock_offset: Option<Duration>,
    /// `None` if the API is stopped or does not answer.
    pub census: Option<Census>,
}

impl Cluster {
    /// Its components, nodes, pods, failures and clock. A cluster that is stopped has an overview too.
    pub async fn overview(&self) -> Result<Overview> {
        Box::pin(async {
            let (components, census) = tokio::join!(self.components(), self.census());
            let census = match census.as_ref().map_err(kwok_api::Error::kind) {
                Err(ErrorKind::ComponentStopped | ErrorKind::Unreachable) => None,
                _ => Some(census?),
            };
            let clock = self.inspect()?.clock()?;
            Ok(Overview {
                components: components?,
                now: clock.as_ref().map_or_else(SystemTime::now, |it| it.now()),
                clock_offset: clock.map(|it| it.offset()),
                census,
            })
        })
        .await
    }

    async fn census(&self) -> Result<Census> {
        let cluster = self.inspect()?;
        // A skip could end the lists.
        let (client, _hold) = (cluster.client().await?, cluster.hold_clock()?);
        cluster
            .watching(Watched::Store, census::take(&client))
            .await
    }
}
