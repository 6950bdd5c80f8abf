//! Writes objects of any kind.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kwok::{Error, ErrorKind, Result};
use kwok_api::object::{self, text};
use kwok_client::{Client, PatchType, Request, Resource, wait_for};
use serde_json::{Value, json};

const MANAGER: &str = "kwok-scenario";
const NODES_AT_ONCE: usize = 16;

/// Where an object is.
pub(super) struct Address {
    resource: Resource,
    namespace: String,
    name: String,
}

impl Address {
    fn failed(&self, verb: &str, error: kwok_client::Error) -> Error {
        let (kind, key) = (
            &self.resource.kind,
            object::join_key(&self.namespace, &self.name),
        );
        Error::from(error).during(format_args!("cannot {verb} the {kind} {key}"))
    }
}

pub(super) struct Api {
    pub(super) client: Client,
    resources: HashMap<(String, String), Resource>,
    namespaces: HashSet<String>,
}

impl Api {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            resources: HashMap::new(),
            namespaces: HashSet::from(["", "default"].map(str::to_owned)),
        }
    }

    pub(super) async fn address(&mut self, object: &Value) -> Result<Address> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let key = (api_version.to_owned(), kind.to_owned());
        if !self.resources.contains_key(&key) {
            // Its definition may have been applied a moment ago.
            let resolve = async || {
                self.client
                    .resolve(api_version, kind)
                    .await
                    .ok()
                    .flatten()
                    .ok_or(())
            };
            let resource = wait_for(Duration::from_secs(10), Duration::from_millis(20), || {
                resolve()
            })
            .await;
            let unknown = |_| {
                Error::of(
                    ErrorKind::NotFound,
                    format!("the cluster has no kind {kind} of {api_version}"),
                )
            };
            self.resources
                .insert(key.clone(), resource.map_err(unknown)?);
        }
        let resource = self.resources[&key].clone();
        let namespace = match object::namespace(object) {
            _ if !resource.namespaced => "",
            "" => "default",
            named => named,
        };
        Ok(Address {
            resource,
            namespace: namespace.to_owned(),
            name: object::name(object).to_owned(),
        })
    }

    /// As [`Self::address`], and makes the namespace if there is none.
    async fn prepare(&mut self, object: &Value) -> Result<Address> {
        let address = self.address(object).await?;
        if self.namespaces.insert(address.namespace.clone()) {
            let namespaces = Resource::cluster_scoped("v1", "Namespace", "namespaces");
            let namespace = json!({"metadata": {"name": address.namespace}});
            match self
                .client
                .send_retrying(Request::create(&namespaces, "", &namespace))
                .await
            {
                Err(error) if !error.is_already_exists() => {
                    return Err(address.failed("make a namespace for", error));
                }
                _ => {}
            }
        }
        Ok(address)
    }

    pub(super) async fn create(&mut self, object: &Value) -> Result<Address> {
        let address = self.prepare(object).await?;
        let request = Request::create(&address.resource, &address.namespace, object);
        let sent = self
            .send_create(request.query("fieldValidation", "Strict"))
            .await;
        sent.map_err(|error| address.failed("create", error))?;
        Ok(address)
    }

    /// The server closes idle connections by its own clock, so a first attempt can find one closed.
    async fn send_create(&self, request: Request) -> Result<(), kwok_client::Error> {
        match self.client.send_raw(request.clone()).await {
            Err(error) if error.is_transient() => match self.client.send_retrying(request).await {
                Err(error) if error.is_already_exists() => Ok(()),
                again => again.map(drop),
            },
            first => first.map(drop),
        }
    }

    pub(super) async fn apply(&mut self, mut object: Value) -> Result<()> {
        let at = self.prepare(&object).await?;
        for field in ["uid", "resourceVersion", "managedFields"] {
            object::remove(&mut object, "/metadata", field);
        }
        let request = Request::patch(
            &at.resource,
            &at.namespace,
            &at.name,
            PatchType::Apply,
            &object,
        );
        let sent = self
            .client
            .send_retrying(request.field_manager(MANAGER).query("force", true))
            .await;
        sent.map(drop).map_err(|error| at.failed("apply", error))
    }

    pub(super) async fn patch(&self, at: &Address, patch: &Value) -> Result<()> {
        let request = Request::patch(
            &at.resource,
            &at.namespace,
            &at.name,
            PatchType::Merge,
            patch,
        );
        let sent = self
            .client
            .send_retrying(request.query("fieldValidation", "Strict"))
            .await;
        sent.map(drop).map_err(|error| at.failed("patch", error))
    }

    /// Whether it was there. What it owns goes too.
    pub(super) async fn delete(&self, at: &Address) -> Result<bool> {
        let request = Request::delete(&at.resource, &at.namespace, &at.name);
        match self
            .client
            .send_retrying(request.json(&json!({"propagationPolicy": "Background"})))
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(at.failed("delete", error)),
        }
    }

    pub(super) async fn create_nodes(&self, nodes: impl Iterator<Item = Value>) -> Result<()> {
        let create = async |node: Value| {
            let created = self
                .send_create(Request::create(&Resource::nodes(), "", &node))
                .await;
            let what = format!("cannot create the node {}", object::name(&node));
            created.map_err(|error| Error::from(error).during(what))
        };
        let creations = futures::stream::iter(nodes).map(create);
        creations
            .buffer_unordered(NODES_AT_ONCE)
            .try_collect()
            .await
    }
}
