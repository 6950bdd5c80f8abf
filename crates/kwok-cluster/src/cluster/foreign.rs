//! A cluster whose control plane is someone else's.

use super::Cluster;
use crate::error::ErrorKind;
use crate::{Error, Result};

#[doc(hidden)]
impl Cluster {
    /// It was made with `--runtime existing`: its etcd, authority and controllers are out of our reach.
    pub fn is_foreign(&self) -> bool {
        self.runtime() == "existing"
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
}
