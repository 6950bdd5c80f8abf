//! New credentials for a foreign cluster.

use kwok_api::kwokctl::Additions;

use crate::control_plane::existing::{given_context, greet, stored_context};
use crate::error::bad_input;
use crate::{Cluster, Result, files};

impl Cluster {
    /// Takes the credentials of a second `create cluster`, and stops whatever has the old ones.
    pub(super) async fn renew_credentials(&self, asked: &Additions) -> Result<()> {
        let layout = &self.layout;
        if !self.is_foreign() {
            return Ok(());
        }
        let (Some(new), old) = (
            given_context(layout, &asked.options)?,
            stored_context(layout)?,
        ) else {
            return Ok(());
        };
        if new.server() != old.server() {
            let message = format!(
                "the cluster \"{}\" is beside {}, not {}",
                layout.name(),
                old.server(),
                new.server()
            );
            let delete = layout.command("delete cluster");
            return Err(
                bad_input(message).hint(format!("choose another --name, or first run: {delete}"))
            );
        }
        if new.to_yaml() != old.to_yaml() {
            greet(&new).await?;
            self.stop_all().await?;
            files::write_private(&layout.kubeconfig(), new.to_yaml())?;
        }
        Ok(())
    }
}
