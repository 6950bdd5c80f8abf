//! The pod and container that a request's path names.

use http::StatusCode;
use kwok_client::{Client, Request, Resource};
use serde_json::Value;

use crate::refusal::Refusal;

/// The three lists of containers in a pod's spec, each with its list in the status.
const LISTS: [(&str, &str); 3] = [
    ("containers", "containerStatuses"),
    ("initContainers", "initContainerStatuses"),
    ("ephemeralContainers", "ephemeralContainerStatuses"),
];

/// A pod that exists.
pub(crate) struct Pod {
    pub namespace: String,
    pub name: String,
    pub object: Value,
}

impl Pod {
    /// Finds `NAMESPACE/POD[/UID]`.
    pub(crate) async fn find(client: &Client, path: &str) -> Result<Self, Refusal> {
        let parts: Vec<_> = path.split('/').collect();
        let (&[namespace, name] | &[namespace, name, _]) = parts.as_slice() else {
            return Err(bad_path());
        };
        if parts.iter().any(|part| matches!(*part, "" | "." | "..")) {
            return Err(bad_path());
        }
        let missing = || {
            Refusal::not_found(format!(
                "pod {name:?} does not exist in namespace {namespace:?}"
            ))
        };
        let object = client
            .send(Request::get(&Resource::pods(), namespace, name))
            .await
            .map_err(|error| {
                if error.is_not_found() {
                    return missing();
                }
                Refusal::new(
                    StatusCode::BAD_GATEWAY,
                    format!("the simulator cannot read pod {namespace}/{name}: {error}"),
                )
            })?;
        if parts
            .get(2)
            .is_some_and(|uid| object["metadata"]["uid"] != *uid)
        {
            return Err(missing());
        }
        Ok(Pod {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            object,
        })
    }

    /// Finds `NAMESPACE/POD[/UID]/CONTAINER`.
    pub(crate) async fn find_container(
        client: &Client,
        path: &str,
    ) -> Result<(Self, String), Refusal> {
        let (pod, container) = path.rsplit_once('/').ok_or_else(bad_path)?;
        let pod = Pod::find(client, pod).await?;
        if !LISTS
            .iter()
            .any(|(list, _)| named(&pod.object["spec"][list], container).is_some())
        {
            return Err(Refusal::not_found(format!(
                "container {container:?} is not in pod {pod}"
            )));
        }
        Ok((pod, container.to_owned()))
    }

    /// Says that no rule of a kind covers `what` of this pod, and how to add one.
    pub(crate) fn lacks_rule(&self, kind: &str, what: &str) -> String {
        format!(
            "no {kind} or Cluster{kind} rule covers {what} of simulated pod {self}; give the simulator one with --config"
        )
    }
}

impl std::fmt::Display for Pod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A container's entry in a pod's status, or null.
pub(crate) fn container_status<'a>(pod: &'a Value, container: &str) -> &'a Value {
    LISTS
        .iter()
        .find_map(|(_, list)| named(&pod["status"][list], container))
        .unwrap_or(&Value::Null)
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item["name"] == name)
}

fn bad_path() -> Refusal {
    Refusal::not_found(
        "the path must name a namespace and a pod, and a container unless it forwards a port",
    )
}
