//! What a cluster's simulator would do with a new object, and so what `scale` may do in its place.

use std::sync::Arc;

use kwok_api::{Document, KwokConfiguration};
use kwok_client::{Client, Request, Resource};
use kwok_cluster::Cluster;
use kwok_cluster::names::{CONTROLLER_MANAGER, SIMULATOR};
use kwok_engine::builtin::Set;
use kwok_engine::{InForce, ResourceRef, Selection, Stage, in_force};
use kwok_load::scale::{NodeReadiness, ReadyNodes, SimulatorAddress, Spread};

pub(super) struct Simulation {
    pub(super) node_readiness: NodeReadiness,
    /// Absent when it cannot be known from here.
    known: Option<(InForce, SimulatorAddress)>,
}

impl Simulation {
    pub(super) async fn of(cluster: &Cluster, client: &Client) -> anyhow::Result<Self> {
        Ok(Self {
            node_readiness: match cluster.component(CONTROLLER_MANAGER) {
                Ok(_) => NodeReadiness::Schedulable,
                Err(_) => NodeReadiness::Ready,
            },
            known: stages(cluster, client).await?,
        })
    }

    pub(super) fn ready_nodes(&self) -> Option<ReadyNodes> {
        let (stages, address) = self.known.as_ref()?;
        ReadyNodes::new(stages, address.clone())
    }

    pub(super) fn spread(&self) -> Spread {
        let is_the_model_alone = self.known.as_ref().is_some_and(|(stages, _)| {
            let of_pods = stages.of_kind(&ResourceRef::new("v1", "Pod"));
            let sets = || of_pods.stages().iter().map(|stage| stage.builtin_set());
            sets().next().is_some() && sets().all(|set| set == Some(Set::Kubelet))
        });
        if is_the_model_alone {
            Spread::Running
        } else {
            Spread::Bound
        }
    }
}

async fn stages(
    cluster: &Cluster,
    client: &Client,
) -> anyhow::Result<Option<(InForce, SimulatorAddress)>> {
    let (options, config) = (cluster.options(), cluster.simulator_config());
    let Some(simulator) = cluster.simulator() else {
        return Ok(None);
    };
    let (own, _) = config.decode_merged::<KwokConfiguration>("KwokConfiguration")?;
    let flags = &cluster.component(SIMULATOR)?.args;
    let narrows = |flag: &String| {
        [
            "--manage-nodes-with",
            "--manage-single-node",
            "--disregard-status",
        ]
        .iter()
        .any(|name| flag.starts_with(name))
    };
    let is_customised = options.kwok_controller_binary.is_some()
        || options.kwok_controller_image.is_some()
        || flags.iter().any(narrows)
        || flags
            .iter()
            .any(|flag| flag.starts_with("--config=") && !flag.ends_with("/kwok.yaml"))
        || !own.options.disregard_status_with_label_selector.is_empty()
        || !own
            .options
            .disregard_status_with_annotation_selector
            .is_empty();
    if is_customised {
        return Ok(None);
    }

    // The flags, not the options: --extra-args may have replaced them.
    let listed = |name: &'static str| {
        flags
            .iter()
            .filter_map(move |flag| flag.strip_prefix(name))
            .flat_map(|list| list.split(','))
    };
    let selection = Selection {
        sets: listed("--stages=")
            .filter_map(|name| name.parse().ok())
            .collect(),
        defaults: !listed("--enable-crds=")
            .chain(own.options.enable_crds.iter().map(String::as_str))
            .any(|kind| kind == "Stage"),
        leases: simulator.lease_seconds > 0,
        status_frequency: None,
    };
    let objects = match client.list(Request::list(&Resource::stages(), "")).await {
        Err(error) if error.is_not_found() => Vec::new(),
        objects => objects?,
    };
    // The simulator leaves out a Stage object that does not compile, and so does this.
    let compile = |object| {
        Some(Arc::new(
            Stage::compile(&Document::from_value(object, "Stage"))
                .ok()?
                .0,
        ))
    };
    let stages = in_force(config.of_kind("Stage"), &selection)?
        .with(objects.into_iter().filter_map(compile));
    let address = SimulatorAddress {
        name: simulator.node_name,
        ip: listed("--node-ip=").last().unwrap_or_default().to_owned(),
        port: simulator.node_port,
    };
    Ok(Some((stages, address)))
}
