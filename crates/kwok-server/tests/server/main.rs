//! The server on loopback, in front of an apiserver in memory. kubectl's side is tested end to end.

mod access;
mod logs;
mod rules;
mod websocket;

use std::net::SocketAddr;
use std::sync::Arc;

use kwok_api::Document;
use kwok_client::{Client, Resource};
use kwok_server::{Access, Options, Server, Simulator};
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Each pod has the containers `app` and `other`.
fn apiserver() -> Client {
    let server = kwok_memory::Apiserver::new([Resource::pods()], jiff::Timestamp::now);
    let app = json!({"name": "app", "image": "app:1", "state": {"running": {"startedAt": "2030-01-01T00:00:05Z"}}});
    for namespace in ["default", "team"] {
        for name in ["pod", "special", "web"] {
            server.put(json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"namespace": namespace, "name": name, "uid": "uid"},
                "spec": {"nodeName": "node", "containers": [{"name": "app"}, {"name": "other"}]},
                "status": {"startTime": "2030-01-01T00:00:00Z", "containerStatuses": [app]},
            }));
        }
    }
    server.client()
}

struct StandIn;

#[async_trait::async_trait]
impl Simulator for StandIn {
    fn is_ready(&self) -> bool {
        false
    }

    fn node_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn metrics(&self) -> String {
        "up 1\n".to_owned()
    }

    async fn explain(&self, query: Vec<(String, String)>) -> Result<Value, String> {
        Ok(json!(query))
    }
}

/// Each item is a kind, and the other fields of its document as YAML.
fn documents(rules: &[(&str, &str)]) -> Vec<Document> {
    let rules = rules.iter().map(|(kind, rest)| {
        format!("{{apiVersion: kwok.x-k8s.io/v1alpha1, kind: {kind}, {rest}}}")
    });
    kwok_api::yaml::read_documents(
        rules.collect::<Vec<_>>().join("\n---\n").as_bytes(),
        "rules.yaml",
    )
    .unwrap()
}

async fn bind(options: Options) -> Result<Server, kwok_server::Error> {
    let options = Options {
        address: "127.0.0.1:0".into(),
        ..options
    };
    Server::bind(options, apiserver(), Arc::new(StandIn)).await
}

struct Running {
    address: SocketAddr,
    _stop: DropGuard,
}

impl Running {
    async fn start(options: Options) -> Self {
        let server = bind(options).await.unwrap();
        let (address, stop) = (server.local_addr().unwrap(), CancellationToken::new());
        tokio::spawn(server.serve(stop.clone()));
        Running {
            address,
            _stop: stop.drop_guard(),
        }
    }

    async fn open_to_all(rules: &[(&str, &str)]) -> Self {
        Self::start(Options {
            access: Access::Anyone,
            documents: documents(rules),
            ..Options::default()
        })
        .await
    }

    async fn request(&self, path: &str) -> reqwest::Response {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client
            .get(format!("http://{}{path}", self.address))
            .send()
            .await
            .unwrap()
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let response = self.request(path).await;
        (response.status().as_u16(), response.text().await.unwrap())
    }
}
