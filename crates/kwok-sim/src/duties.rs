//! Tells the controller of a kind that is on no node whether this instance is the one to play it.

use kwok_client::Resource;
use tokio::sync::{mpsc, watch};

/// A kind as `plural.group`, and where its controller listens for as long as it runs.
pub(crate) type Application = (String, watch::Sender<bool>);

/// The default is that of an instance with no peers: it plays every kind.
#[derive(Clone, Default)]
pub(crate) struct Duties(Option<mpsc::UnboundedSender<Application>>);

impl Duties {
    pub(crate) fn shared() -> (Self, mpsc::UnboundedReceiver<Application>) {
        let (sender, applications) = mpsc::unbounded_channel();
        (Self(Some(sender)), applications)
    }

    /// True while the kind is ours to play.
    pub(crate) fn apply_for(&self, resource: &Resource) -> watch::Receiver<bool> {
        let (sender, is_ours) = watch::channel(self.0.is_none());
        if let Some(applications) = &self.0 {
            let kind = match resource.api_version.split_once('/') {
                Some((group, _)) => format!("{}.{group}", resource.plural),
                None => resource.plural.clone(),
            };
            let _ = applications.send((kind, sender));
        }
        is_ours
    }
}
