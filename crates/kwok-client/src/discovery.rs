use futures::StreamExt;
use kwok_api::object::items;
use serde::Deserialize;
use serde_json::Value;

use crate::client::RETRY;
use crate::request::group_version_path;
use crate::{Client, Error, Method, Request, Resource};

/// Each request in flight holds a connection, and a cluster can have hundreds of API versions.
const CONCURRENCY: usize = 8;

#[derive(Deserialize)]
struct ServedList {
    #[serde(default)]
    resources: Vec<Served>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    name: String,
    singular_name: String,
    kind: String,
    namespaced: bool,
    short_names: Vec<String>,
    verbs: Vec<String>,
}

#[derive(Debug)]
struct Entry {
    resource: Resource,
    served: Served,
    subresources: Vec<String>,
    preferred: bool,
}

/// The kinds that a server serves.
#[derive(Debug, Default)]
pub struct Discovery {
    entries: Vec<Entry>,
    unavailable: Vec<(String, Error)>,
}

impl Discovery {
    /// The API versions that the server lists but would not describe, each with its answer.
    #[doc(hidden)]
    pub fn unavailable(&self) -> &[(String, Error)] {
        &self.unavailable
    }

    /// Each kind once, in its preferred version, core kinds first.
    pub fn preferred(&self) -> impl Iterator<Item = &Resource> {
        self.entries
            .iter()
            .filter(|entry| entry.preferred)
            .map(|entry| &entry.resource)
    }

    pub fn by_kind(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        let mut resources = self.entries.iter().map(|entry| &entry.resource);
        resources.find(|resource| resource.api_version == api_version && resource.kind == kind)
    }

    /// Resolves a name as kubectl does: `pod`, `po`, `deployments.apps` or `jobs.v1.batch`.
    pub fn by_name(&self, name: &str) -> Option<&Resource> {
        let name = name.to_ascii_lowercase();
        let (short, scope) = name.split_once('.').unwrap_or((&name, ""));
        let found = self.entries.iter().find(
            |Entry {
                 resource,
                 served,
                 preferred,
                 ..
             }| {
                let named = [&served.name, &served.singular_name, &served.kind]
                    .into_iter()
                    .chain(&served.short_names)
                    .any(|candidate| candidate.eq_ignore_ascii_case(short));
                let version = resource.api_version.rsplit('/').next().unwrap_or_default();
                let in_group = *preferred && (scope.is_empty() || scope == resource.group());
                named
                    && (in_group
                        || scope.split_once('.').unwrap_or((scope, ""))
                            == (version, resource.group()))
            },
        );
        found.map(|entry| &entry.resource)
    }

    /// Whether the kind takes a verb such as `list`.
    pub fn allows(&self, resource: &Resource, verb: &str) -> bool {
        self.entry(resource)
            .is_some_and(|entry| entry.served.verbs.iter().any(|allowed| allowed == verb))
    }

    pub fn has_subresource(&self, resource: &Resource, name: &str) -> bool {
        self.entry(resource)
            .is_some_and(|entry| entry.subresources.iter().any(|served| served == name))
    }

    fn entry(&self, resource: &Resource) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.resource == *resource)
    }

    /// Versions of a group must be added best first.
    fn add(&mut self, api_version: &str, served: Vec<Served>) {
        let (subresources, kinds): (Vec<_>, Vec<_>) =
            served.into_iter().partition(|item| item.name.contains('/'));
        for served in kinds {
            let resource = Resource {
                namespaced: served.namespaced,
                ..Resource::cluster_scoped(api_version, &served.kind, &served.name)
            };
            let subresources = subresources
                .iter()
                .filter_map(|item| {
                    Some(
                        item.name
                            .strip_prefix(&served.name)?
                            .strip_prefix('/')?
                            .to_owned(),
                    )
                })
                .collect();
            let preferred = !self
                .preferred()
                .any(|known| known.plural == resource.plural && known.group() == resource.group());
            self.entries.push(Entry {
                resource,
                served,
                subresources,
                preferred,
            });
        }
    }
}

impl Client {
    /// Finds every kind. An API that is down or forbidden is left out, as kubectl leaves it out.
    pub async fn discover(&self) -> Result<Discovery, Error> {
        let groups: Value = serde_json::from_slice(
            &self
                .send_retrying(Request::raw(Method::GET, "/apis"))
                .await?,
        )?;
        let mut versions = vec!["v1"];
        for group in items(&groups["groups"]) {
            let listed = items(&group["versions"]);
            for version in std::iter::once(&group["preferredVersion"]).chain(listed) {
                versions.extend(
                    version["groupVersion"]
                        .as_str()
                        .filter(|name| !versions.contains(name)),
                );
            }
        }
        let asks: Vec<_> = versions
            .iter()
            .map(|version| self.served_patiently(version))
            .collect();
        let replies: Vec<_> = futures::stream::iter(asks)
            .buffered(CONCURRENCY)
            .collect()
            .await;
        let mut discovery = Discovery::default();
        for (version, reply) in versions.into_iter().zip(replies) {
            match reply {
                Ok(served) => discovery.add(version, served),
                Err(error @ (Error::Status { .. } | Error::Reply(_))) if version != "v1" => {
                    discovery.unavailable.push((version.to_owned(), error));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(discovery)
    }

    /// Finds one kind with one request; `None` if the server does not serve it.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Option<Resource>, Error> {
        let mut discovery = Discovery::default();
        discovery.add(api_version, self.served(api_version).await?);
        Ok(discovery.by_kind(api_version, kind).cloned())
    }

    async fn served(&self, api_version: &str) -> Result<Vec<Served>, Error> {
        read_served(self.send_raw(served_request(api_version)).await)
    }

    /// Waits for a busy apiserver, but not for one broken API behind it.
    async fn served_patiently(&self, api_version: &str) -> Result<Vec<Served>, Error> {
        match self.served(api_version).await {
            Err(error) if matches!(error.code(), None | Some(429)) && error.is_transient() => {
                tokio::time::sleep(RETRY.after(1, &error)).await;
                read_served(self.send_retrying(served_request(api_version)).await)
            }
            Err(error) if error.is_transient() && error.code() != Some(503) => {
                self.served(api_version).await
            }
            reply => reply,
        }
    }
}

fn served_request(api_version: &str) -> Request {
    Request::raw(Method::GET, group_version_path(api_version))
}

fn read_served(reply: Result<bytes::Bytes, Error>) -> Result<Vec<Served>, Error> {
    match reply {
        Ok(reply) => Ok(serde_json::from_slice::<ServedList>(&reply)?.resources),
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_as_in_kubectl() {
        let served = |name: &str, kind: &str, short: &str| Served {
            name: name.into(),
            kind: kind.into(),
            short_names: vec![short.into()],
            ..Served::default()
        };
        let mut discovery = Discovery::default();
        discovery.add(
            "v1",
            vec![
                served("events", "Event", "ev"),
                served("events/status", "Event", ""),
            ],
        );
        discovery.add("events.k8s.io/v2", vec![served("events", "Event", "ev")]);
        discovery.add("events.k8s.io/v1", vec![served("events", "Event", "ev")]);
        let version = |name| {
            discovery
                .by_name(name)
                .map(|resource| resource.api_version.as_str())
        };
        assert_eq!(version("ev"), Some("v1"));
        assert_eq!(version("Event.events.k8s.io"), Some("events.k8s.io/v2"));
        assert_eq!(version("events.v1.events.k8s.io"), Some("events.k8s.io/v1"));
        assert_eq!(version("events.apps"), None);
        assert_eq!(discovery.preferred().count(), 2);
        assert!(discovery.has_subresource(discovery.by_name("ev").unwrap(), "status"));
    }
}
