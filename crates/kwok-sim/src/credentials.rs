//! Where `kwok` finds its cluster.

use std::path::PathBuf;

use kwok_api::{Error, config};
use kwok_client::Client;

#[derive(Clone)]
pub(crate) struct Credentials {
    kubeconfigs: Vec<PathBuf>,
    master: Option<String>,
}

impl Credentials {
    pub(crate) fn find(kubeconfig: Option<&str>, master: Option<String>) -> Self {
        let from_variable = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let (wanted, named): (Vec<_>, _) = match (kubeconfig, from_variable) {
            (Some(""), _) => (Vec::new(), false),
            (Some(path), _) => (vec![config::expand_home(path)], true),
            (None, Some(list)) => (std::env::split_paths(&list).collect(), true),
            (None, None) => (vec![config::expand_home("~/.kube/config")], false),
        };
        let (kubeconfigs, missing): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|path| path.exists());
        if let Some(path) = missing.first().filter(|_| named && kubeconfigs.is_empty()) {
            tracing::warn!(
                "The kubeconfig {} does not exist; trying in-cluster credentials",
                path.display()
            );
        }
        Self {
            kubeconfigs,
            master,
        }
    }

    /// Each client has connections of its own.
    pub(crate) async fn connect(self) -> Result<Client, Error> {
        let kubeconfigs: Vec<_> = self.kubeconfigs.iter().map(PathBuf::as_path).collect();
        Ok(Client::connect(&kubeconfigs, self.master.as_deref(), "kwok").await?)
    }
}
