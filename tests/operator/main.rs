//! A small operator for tests of add-ons and routes, with admission and conversion webhooks and an
//! aggregated API. It suspends Jobs that name a queue, and lets them go.
//!
//! With `--config` it reads Kueue's kind of file, and makes the demands that Kueue makes of its surroundings.
//! With `--listen` and `--cert-dir` it only serves.

mod certificate;
mod server;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use kwok_api::object::{label, name, namespace, text};
use kwok_client::{Client, PatchType, Request, Resource, Update};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    kwok_client::install_crypto();
    let flag = |arg: String| match arg.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
        None => Err(format!("flag provided but not defined: {arg}")),
    };
    let flags = std::env::args().skip(1).map(flag);
    let flags = flags.collect::<std::result::Result<BTreeMap<_, _>, _>>()?;
    if let Some(address) = flags.get("--listen") {
        server::start(address.parse()?, Some(flags["--cert-dir"].clone().into())).await?;
        println!("serving");
        return std::future::pending().await;
    }

    let config = std::fs::read_to_string(&flags["--config"])?;
    let config = kwok_api::yaml::parse(&config).map_err(|error| error.message)?;
    let client = Client::from_kubeconfig(Path::new(&flags["--kubeconfig"]), "operator").await?;
    let is_kueue = text(&config["apiVersion"]).contains("kueue");
    let election = &config["leaderElection"];
    if election["leaderElect"] == true && election["resourceNamespace"].is_null() {
        return Err("unable to find leader election namespace".into());
    }
    let webhook = &config["webhook"];
    let directory = PathBuf::from(text(&webhook["certDir"]));
    if config["internalCertManagement"]["enable"] != false {
        certificate::manage(&client, std::env::var("NAMESPACE")?).await?;
        while !directory.join("tls.crt").exists() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    } else if is_kueue {
        std::fs::read("/etc/kueue/metrics/certs/tls.crt")?;
    }
    if is_kueue && config["featureGates"]["VisibilityOnDemand"] != false {
        std::fs::read("/visibility/tls.crt")?;
        server::start(([0; 4], 8082).into(), Some("/visibility".into())).await?;
    }
    let port = webhook["port"].as_u64().ok_or("the port is no number")?;
    let address = SocketAddr::new(text(&webhook["host"]).parse()?, port.try_into()?);
    server::start(address, Some(directory)).await?;
    server::start(text(&config["metrics"]["bindAddress"]).parse()?, None).await?;
    server::start(
        text(&config["health"]["healthProbeBindAddress"]).parse()?,
        None,
    )
    .await?;
    admit_jobs(&client).await;
    Ok(())
}

async fn admit_jobs(client: &Client) {
    let jobs = Resource::namespaced("batch/v1", "Job", "jobs");
    let mut updates = client.updates::<Value>(Request::list(&jobs, ""));
    while let Some(update) = updates.next().await {
        if let Update::Applied(job) = update
            && label(&job, QUEUE).is_some()
            && job["spec"]["suspend"] == true
        {
            let patch =
                json!({"metadata": {"labels": {"dequeued": "yes"}}, "spec": {"suspend": false}});
            let request =
                Request::patch(&jobs, namespace(&job), name(&job), PatchType::Merge, &patch);
            if let Err(error) = client.send_retrying(request).await {
                println!("cannot admit {}: {error}", name(&job));
            }
        }
    }
}
