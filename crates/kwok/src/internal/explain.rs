//! Asks a simulator why an object is, or is not, moving. The answer is a `kwok_sim::Explanation`.

use kwok_api::{Error, ErrorKind};
use kwok_client::{Client, Method, Request, Resource};
use serde_json::Value;

use crate::Result;
use crate::cluster::Cluster;
use crate::external::ExternalCluster;

/// The object in question.
pub struct Subject<'a> {
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Subject<'a> {
    /// `object` is as in `pod/web-0`.
    pub fn new(object: &'a str, namespace: &'a str) -> Result<Self> {
        let (kind, name) = object.split_once('/').ok_or_else(|| {
            Error::of(ErrorKind::Input, format!("{object:?} names no object"))
                .hint("write KIND/NAME, as in pod/web-0")
        })?;
        Ok(Self {
            kind,
            namespace,
            name,
        })
    }

    /// Asks on the simulator's own port.
    pub async fn explain(&self, cluster: &Cluster) -> Result<Value> {
        let (opened, client) = cluster.connect().await?;
        let simulator = opened.simulator_client().await?;
        let (resource, _) = self.find(&client).await?;
        let request = self.question(Request::raw(Method::GET, "/explain"), &resource);
        simulator.send(request).await.map_err(|error| {
            let status = cluster.command("get components -o wide");
            let error = Error::from(error).during("the simulator does not answer");
            error.hint(format!("see `{status}`"))
        })
    }

    /// Asks through the apiserver's proxy to the node `via`, or else to the object's own.
    pub async fn explain_external(
        &self,
        cluster: &ExternalCluster,
        via: Option<&str>,
    ) -> Result<Value> {
        let client = cluster.client().await?;
        let (resource, object) = self.find(&client).await?;
        let node = via.or_else(|| own_node(&object)).ok_or_else(|| {
            Error::of(ErrorKind::Input, "the object is on no node")
                .hint("name a simulated node with --via")
        })?;
        let proxy = Request::get(&Resource::nodes(), "", node).subresource("proxy");
        let request = self.question(proxy.subresource("explain"), &resource);
        client.send(request).await.map_err(|error| {
            // The apiserver gives this refusal no reason of its own, only its words.
            let hint = if error.to_string().contains("address not allowed") {
                "the apiserver does not proxy to loopback; leave out --kubeconfig for a cluster \
                 of kwokctl's, or give `kwok` another --node-ip"
            } else {
                "name a node that it manages with --via"
            };
            let error =
                Error::from(error).during(format_args!("no simulator answers for node {node}"));
            error.hint(hint)
        })
    }

    /// Its kind, and the request that reads it.
    pub(crate) async fn locate(&self, client: &Client) -> Result<(Resource, Request)> {
        let discovery = client.discover().await?;
        let resource = discovery.by_name(self.kind).ok_or_else(|| {
            let message = format!("the cluster has no kind {:?}", self.kind);
            Error::of(ErrorKind::NotFound, message).hint("`kubectl api-resources` lists them")
        })?;
        let request = Request::get(resource, self.namespace, self.name);
        Ok((resource.clone(), request))
    }

    async fn find(&self, client: &Client) -> Result<(Resource, Value)> {
        let (resource, request) = self.locate(client).await?;
        Ok((resource, client.send(request).await?))
    }

    fn question(&self, request: Request, resource: &Resource) -> Request {
        request
            .query("apiVersion", &resource.api_version)
            .query("kind", &resource.kind)
            .query("namespace", self.namespace)
            .query("name", self.name)
    }
}

fn own_node(object: &Value) -> Option<&str> {
    if object["kind"] == "Node" {
        object["metadata"]["name"].as_str()
    } else {
        object["spec"]["nodeName"].as_str()
    }
}
