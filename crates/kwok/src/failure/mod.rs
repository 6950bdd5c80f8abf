//! Making nodes and pods fail, and healing them. This only asks: the simulator does both.

mod request;
mod select;
mod write;

use kwok_api::{Error, ErrorKind};
use kwok_client::Client;
use kwok_cluster::Watched;

pub use self::request::{Failure, Heal, Hit};
pub(crate) use self::select::POOL_LABELS;
use self::select::Simulated;
use crate::Result;
use crate::cluster::Cluster;
use crate::external::ExternalCluster;
use crate::simulation::Simulation;

impl Cluster {
    /// Makes the selected nodes or pods fail, and returns them once the simulator has begun on each.
    ///
    /// If nothing is selected, the error is [`ErrorKind::NotFound`]. After any error, the failure
    /// is withdrawn from all of them.
    pub async fn fail(&self, failure: &Failure) -> Result<Vec<Hit>> {
        failure.check()?;
        let (cluster, client) = self.connect().await?;
        let reporter = &self.environment.reporter;
        let Some(simulation) = Simulation::of(&cluster, reporter)? else {
            let hint = "if a `kwok` of your own plays it, use --kubeconfig in place of --name";
            return Err(
                Error::of(ErrorKind::Unsupported, "the cluster has no simulator").hint(hint),
            );
        };
        let work = async {
            let simulated = Simulated::By(&simulation.configuration);
            let victims = select::victims(&client, failure, &simulated, reporter).await?;
            write::inflict(&client, failure, victims).await
        };
        cluster.watching(Watched::Api, work).await
    }

    /// Ends failures, and returns those that it ended once the simulator has undone each.
    pub async fn heal(&self, heal: &Heal) -> Result<Vec<Hit>> {
        heal.check()?;
        let (cluster, client) = self.connect().await?;
        cluster.watching(Watched::Api, cure(&client, heal)).await
    }
}

impl ExternalCluster {
    /// As [`Cluster::fail`]. It passes over real nodes and their pods, and refuses one that is named.
    pub async fn fail(&self, failure: &Failure) -> Result<Vec<Hit>> {
        failure.check()?;
        let (client, reporter) = (self.client().await?, &self.environment.reporter);
        let simulated = Simulated::find_out(&client).await?;
        let victims = select::victims(&client, failure, &simulated, reporter).await?;
        write::inflict(&client, failure, victims).await
    }

    /// As [`Cluster::heal`].
    pub async fn heal(&self, heal: &Heal) -> Result<Vec<Hit>> {
        heal.check()?;
        cure(&self.client().await?, heal).await
    }
}

async fn cure(client: &Client, heal: &Heal) -> Result<Vec<Hit>> {
    write::cure(client, heal, select::patients(client, heal).await?).await
}
