//! A cluster that is known only by its kubeconfig.

use std::path::{Path, PathBuf};

use kwok_api::config::expand_home;
use kwok_client::Client;

use crate::Result;
use crate::environment::Environment;

/// Any cluster, whoever made it. It can be [scaled](Self::scale) and [exported](Self::export), and
/// its simulated nodes and their pods can [fail](Self::fail).
#[derive(Clone, Debug)]
pub struct ExternalCluster {
    pub(crate) environment: Environment,
    kubeconfigs: Vec<PathBuf>,
}

impl Environment {
    /// The cluster of a kubeconfig's current context. Nothing is read or sent yet.
    pub fn external(&self, kubeconfig: impl Into<PathBuf>) -> ExternalCluster {
        self.external_of_all(vec![kubeconfig.into()])
    }

    /// Merges the files as kubectl does. With none, it is the cluster that this process runs in.
    #[doc(hidden)]
    pub fn external_of_all(&self, kubeconfigs: Vec<PathBuf>) -> ExternalCluster {
        ExternalCluster {
            environment: self.clone(),
            kubeconfigs: kubeconfigs.into_iter().map(expand_home).collect(),
        }
    }
}

impl ExternalCluster {
    pub(crate) async fn client(&self) -> Result<Client> {
        let kubeconfigs: Vec<&Path> = self.kubeconfigs.iter().map(PathBuf::as_path).collect();
        Ok(Client::connect(&kubeconfigs, None, "kwokctl").await?)
    }
}
