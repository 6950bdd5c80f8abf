//! Runs a Deployment on a simulated cluster with kube, and rewinds the cluster between two rounds.
//!
//! With kwokctl installed: `cargo run -p kwok --example deployment`

use std::error::Error;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use kwok::{Cluster, Snapshot};
use serde_json::json;

const REPLICAS: i32 = 20;

#[tokio::main]
pub(crate) async fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::builder().nodes(3).create().await?;
    let directory = tempfile::tempdir()?;
    let empty = Snapshot::etcd(directory.path().join("empty.db"));
    cluster.save(&empty).await?;

    for round in 1..=2 {
        let kubeconfig = Kubeconfig::from_yaml(&cluster.kubeconfig()?)?;
        let options = KubeConfigOptions::default();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        // kube would send loopback traffic through $HTTPS_PROXY too.
        config.proxy_url = None;
        let deployments = Api::default_namespaced(Client::try_from(config)?);
        tokio::time::timeout(Duration::from_secs(120), deploy(&deployments)).await??;
        println!("round {round}: {REPLICAS} pods are ready");
        cluster.restore(&empty).await?;
    }
    Ok(())
}

async fn deploy(deployments: &Api<Deployment>) -> Result<(), Box<dyn Error>> {
    let web = serde_json::from_value(json!({
        "metadata": {"name": "web"},
        "spec": {
            "replicas": REPLICAS,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web"}},
                "spec": {"containers": [{"name": "web", "image": "nginx"}]},
            },
        },
    }))?;
    let mut web = deployments.create(&PostParams::default(), &web).await?;
    while web.status.and_then(|status| status.ready_replicas) != Some(REPLICAS) {
        tokio::time::sleep(Duration::from_millis(100)).await;
        web = deployments.get("web").await?;
    }
    Ok(())
}
