//! A cluster whose control plane is someone else's, or that has real nodes.

use std::time::Duration;

use kwok_client::{Method, Request};

use super::Cluster;
use crate::control_plane::ledger::{self, Ours};
use crate::error::ErrorKind;
use crate::names::{ADDED_BY, EXISTING};
use crate::plan::placement;
use crate::{Error, Result};

#[doc(hidden)]
impl Cluster {
    /// It was made with `--runtime existing`: its etcd, authority and controllers are out of our reach.
    pub fn is_foreign(&self) -> bool {
        self.runtime() == EXISTING
    }

    /// Refuses a foreign cluster. `what` is the subject of "needs", such as "an etcd snapshot".
    pub fn require_own(&self, what: &str) -> Result<()> {
        if !self.is_foreign() {
            return Ok(());
        }
        let message = format!(
            "{what} needs a control plane that kwokctl runs, and that of \"{}\" is someone else's",
            self.layout.name()
        );
        Err(Error::of(ErrorKind::Unsupported, message)
            .hint("use a cluster that was created without --from-kubeconfig"))
    }

    /// It may have real nodes, so its simulator plays only those with [`SIMULATED`](crate::names::SIMULATED).
    pub fn has_real_nodes(&self) -> bool {
        placement::has_real_nodes(self.runtime(), &self.layout)
    }

    /// To be called before objects of this API version and kind are created. On a foreign cluster it gives
    /// the label that they must carry in order to be deleted with it.
    pub fn label_for_new(
        &self,
        kind: (&str, &str),
        namespace: &str,
    ) -> Result<Option<(&str, &str)>> {
        if !self.is_foreign() {
            return Ok(None);
        }
        ledger::note(
            &self.layout,
            kind,
            namespace,
            Ours::Labelled(self.id().to_owned()),
        )?;
        Ok(Some((ADDED_BY, self.id())))
    }
}

impl Cluster {
    /// A foreign apiserver is no component, so nothing else would show that it has gone.
    pub(super) async fn ask_foreign_api(&self) -> Result<()> {
        if self.is_foreign() {
            let request = Request::raw(Method::GET, "/version").timeout(Duration::from_secs(10));
            self.client().await?.send_raw(request).await?;
        }
        Ok(())
    }
}
