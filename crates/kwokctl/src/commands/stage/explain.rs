//! `kwokctl stage explain`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use jiff::Timestamp;
use kwok_client::{Client, Method, Request, Resource};
use kwok_sim::Explanation;
use serde_json::Value;

use crate::commands::bulk;
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The object, as in pod/web-0
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// Ask the `kwok` that plays this cluster, in place of a cluster of kwokctl's
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// With --kubeconfig, a node of that simulator to ask through [default: the object's own]
    #[arg(long, value_name = "NODE", requires = "kubeconfig")]
    via: Option<String>,
    /// The format to print in
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (kind, name) = args.object.split_once('/').with_context(|| {
        format!(
            "{:?} names no object\nhint: write KIND/NAME, as in pod/web-0",
            args.object
        )
    })?;
    let (api, simulator) = match &args.kubeconfig {
        Some(path) => (Client::from_kubeconfig(path, "kwokctl").await?, None),
        None => {
            let cluster = context.cluster().await?;
            (
                bulk::connect(&cluster).await?,
                Some(cluster.simulator_client().await?),
            )
        }
    };
    let discovery = api.discover().await?;
    let resource = discovery.by_name(kind).with_context(|| {
        format!("the cluster has no kind {kind:?}\nhint: `kubectl api-resources` lists them")
    })?;
    let object = api
        .send(Request::get(resource, &args.namespace, name))
        .await?;
    let ask = |request: Request| {
        let request = request
            .query("apiVersion", &resource.api_version)
            .query("kind", &resource.kind);
        request
            .query("namespace", &args.namespace)
            .query("name", name)
    };
    let answer = match simulator {
        Some(simulator) => simulator
            .send(ask(Request::raw(Method::GET, "/explain")))
            .await
            .map_err(|error| {
                anyhow!(
                    "the simulator does not answer: {error}\nhint: see `{}`",
                    context.layout().command("get components -o wide")
                )
            }),
        None => {
            let node = args.via.as_deref().or_else(|| own_node(&object));
            let node =
                node.context("the object is on no node\nhint: name a simulated node with --via")?;
            let request = Request::get(&Resource::nodes(), "", node)
                .subresource("proxy")
                .subresource("explain");
            api.send(ask(request)).await.map_err(|error| {
                let hint = if error.to_string().contains("address not allowed") {
                    "the apiserver does not proxy to loopback; leave out --kubeconfig for a cluster \
                     of kwokctl's, or give `kwok` another --node-ip"
                } else {
                    "name a node that it manages with --via"
                };
                anyhow!("no simulator answers for node {node}: {error}\nhint: {hint}")
            })
        }
    }?;
    match args.output.as_str() {
        "json" => context.printer.json(&answer),
        _ => context.printer.data(describe(
            &serde_json::from_value(answer)?,
            Timestamp::now(),
        )?),
    }
    Ok(())
}

fn own_node(object: &Value) -> Option<&str> {
    if object["kind"] == "Node" {
        object["metadata"]["name"].as_str()
    } else {
        object["spec"]["nodeName"].as_str()
    }
}

fn describe(explanation: &Explanation, now: Timestamp) -> Result<String, std::fmt::Error> {
    let moment = |time: Timestamp| {
        let seconds = time.duration_since(now).as_secs();
        let span =
            kwok_api::duration::format(std::time::Duration::from_secs(seconds.unsigned_abs()));
        if seconds < 0 {
            format!("{time:.0} ({span} ago)")
        } else {
            format!("{time:.0} (in {span})")
        }
    };
    let mut text = String::new();
    match &explanation.unmanaged_because {
        Some(reason) => writeln!(text, "Managed: no, {reason}")?,
        None => writeln!(text, "Managed: yes")?,
    }
    if explanation.busy {
        writeln!(text, "Now: a write is queued or under way")?;
    }
    if let Some(waiting) = &explanation.waiting {
        writeln!(
            text,
            "Waiting: stage {} until {}",
            waiting.stage,
            moment(waiting.until)
        )?;
    } else if let Some(next) = explanation.next_look {
        writeln!(text, "Waiting: until {}", moment(next))?;
    } else if explanation.managed && !explanation.busy {
        writeln!(
            text,
            "Waiting: for the object or the stages to change; nothing is due"
        )?;
    }
    if let Some(reason) = &explanation.kubelet_waits_for {
        writeln!(text, "Kubelet model: waits for {reason}")?;
    }
    if let Some(error) = &explanation.last_error {
        writeln!(
            text,
            "Last error: at {}: {}",
            moment(error.at),
            error.message
        )?;
    }
    writeln!(
        text,
        "Stages:{}",
        if explanation.stages.is_empty() {
            " none"
        } else {
            ""
        }
    )?;
    for report in &explanation.stages {
        report
            .to_string()
            .lines()
            .try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    Ok(text)
}
