//! What has to be in place before a wave of objects can be created.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use kwok_client::{Request, Resource};
use serde_json::json;

use super::archive::Entry;
use super::restore::Restore;
use crate::{Error, FIELD_MANAGER, text};

const DEFINITION_POLL: Duration = Duration::from_millis(100);
const DEFINITION_POLLS: u32 = 300;

/// A namespace, or with a name a service account in it.
type Prerequisite<'a> = (&'a str, Option<&'a str>);

impl<'a> Restore<'a> {
    /// Waits until the kinds of `wave` that the snapshot has defined are served.
    pub(super) async fn await_definitions(&mut self, wave: &[usize]) -> Result<(), Error> {
        let mut unserved: Vec<usize> = wave
            .iter()
            .copied()
            .filter(|&at| self.resource(at).is_err())
            .collect();
        if unserved.is_empty() {
            return Ok(());
        }
        let is_restored = |entry: &&&Entry| !self.has_failed(entry);
        let definitions = self
            .entries
            .iter()
            .filter(|entry| entry.defines.is_some())
            .filter(is_restored);
        let defined: HashSet<_> = definitions
            .filter_map(|entry| entry.defines.as_deref())
            .map(|names| (text(&names["group"]), text(&names["kind"])))
            .collect();
        unserved.retain(|&at| {
            defined.contains(&(
                &*self.entries[at].identity.group,
                &*self.entries[at].identity.kind,
            ))
        });
        for _ in 0..DEFINITION_POLLS {
            if unserved.iter().all(|&at| self.resource(at).is_ok()) {
                break;
            }
            tokio::time::sleep(DEFINITION_POLL).await;
            self.discovery = self.client.discover().await?;
        }
        Ok(())
    }

    pub(super) fn provided(&self) -> BTreeSet<Prerequisite<'a>> {
        let prerequisite = |entry: &&'a Entry| match &entry.identity {
            identity if identity.is("", "Namespace") => Some((identity.name.as_str(), None)),
            identity if identity.is("", "ServiceAccount") => {
                Some((entry.namespace(), Some(identity.name.as_str())))
            }
            _ => None,
        };
        self.entries.iter().filter_map(prerequisite).collect()
    }

    /// Makes the namespaces and service accounts that `wave` needs and the snapshot lacks. A
    /// failure shows when the objects that need them fail.
    pub(super) async fn provide_for(
        &self,
        wave: &[usize],
        provided: &mut BTreeSet<Prerequisite<'a>>,
    ) {
        for &at in wave
            .iter()
            .filter(|&&at| self.resource(at).is_ok_and(|resource| resource.namespaced))
        {
            let entry = self.entries[at];
            let namespace = entry.namespace();
            for account in [None, entry.service_account.as_deref()] {
                if !provided.insert((namespace, account)) {
                    continue;
                }
                let resource = match account {
                    None => Resource::cluster_scoped("v1", "Namespace", "namespaces"),
                    Some(_) => Resource::namespaced("v1", "ServiceAccount", "serviceaccounts"),
                };
                let name = account.unwrap_or(namespace);
                let request =
                    Request::create(&resource, namespace, &json!({"metadata": {"name": name}}));
                let created = self
                    .client
                    .send_retrying(request.field_manager(FIELD_MANAGER))
                    .await;
                if created.is_ok() && account != Some("default") {
                    self.progress.warn(&format!(
                        "created the {} {name}, which the snapshot lacks",
                        resource.kind
                    ));
                }
            }
        }
    }
}
