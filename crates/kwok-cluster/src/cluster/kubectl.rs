//! The kubectl that goes with a cluster.

use std::path::PathBuf;

use kwok_api::kwokctl::policy::Role;

use super::Cluster;
use crate::plan::needs;
use crate::{Result, artifacts, files};

impl Cluster {
    /// A kubectl that suits the cluster.
    pub async fn kubectl(&self) -> Result<PathBuf> {
        let path = self.artifacts()?.get(&self.kubectl_request()).await?.path;
        // Scripts written for upstream look for it here. kubectl itself works without the link.
        let link = self.layout.join("bin/kubectl");
        if !link.exists() {
            let _ = files::create_private_dir(&self.layout.join("bin"));
            let _ = files::remove(&link);
            let _ = std::os::unix::fs::symlink(&path, link);
        }
        Ok(path)
    }

    fn kubectl_request(&self) -> artifacts::Request {
        let mut request = needs::kubectl(self.options());
        request.beside = self
            .component_set()
            .first(Role::Api)
            .and_then(|api| api.binary.clone());
        request
    }

    /// Makes `bin/kubectl` if `PATH` has none. Only a kubectl that the user named is worth a download.
    pub(crate) async fn link_kubectl(&self) -> Result<()> {
        if artifacts::find_executable(&artifacts::search_path(), "kubectl").is_some() {
            return Ok(());
        }
        let request = self.kubectl_request();
        let preview = self.artifacts()?.preview(&request).await;
        let is_at_hand = preview.is_ok_and(|preview| preview.fetch.is_none());
        if (is_at_hand || request.explicit().is_some())
            && let Err(error) = self.kubectl().await
        {
            self.reporter()
                .warn(error.during("there is no bin/kubectl"));
        }
        Ok(())
    }
}
