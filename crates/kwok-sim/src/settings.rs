//! The options after checking, in the forms in which the simulator uses them.

use std::time::Duration;

use ipnet::IpNet;
use kwok_api::kubelet_step::Wait;
use kwok_api::{Error, ErrorKind, KwokOptions, LabelSelector, object};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const LEASE_NAMESPACE: &str = "kube-node-lease";

#[derive(Clone, Debug)]
pub(crate) enum NodeSelection {
    All,
    Single(String),
    /// Both must hold.
    Selectors(Selectors),
}

#[derive(Clone, Debug)]
pub(crate) struct Selectors {
    annotations: Option<LabelSelector>,
    labels: Option<LabelSelector>,
}

/// What nodes advertise as their kubelet's address; empty or 0 where not set.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Endpoint {
    pub name: String,
    pub ip: String,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub(crate) struct LeaseSettings {
    pub duration: Duration,
    pub identity: String,
    /// A successor will have another identity, and would have to wait for our leases to expire.
    pub release_on_exit: bool,
    pub parallelism: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TracingSettings {
    /// `host:port`.
    pub collector: Option<String>,
    pub rate_per_million: u32,
    /// An endpoint was given, usable or not.
    pub is_asked_for: bool,
}

/// How much of a cloud the simulator plays.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cloud {
    /// `--stages cloud`.
    pub whole: bool,
    /// `--stages volume`, whose provisioner may be named by other classes than its stages know.
    pub volume_set: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub cloud: Cloud,
    pub selection: NodeSelection,
    disregarded: Selectors,
    pub endpoint: Endpoint,
    pub pod_blocks: Vec<IpNet>,
    pub leases: Option<LeaseSettings>,
    /// The name of those with whom it shares its work, if it keeps leases.
    pub group: Option<String>,
    pub pod_parallelism: usize,
    pub node_parallelism: usize,
    pub job_run_for: Wait,
    /// Where the controller manager would not, we report a node that has been stopped for this long.
    pub not_ready_after: Option<Duration>,
    /// Every node is strict, whatever its annotation says.
    pub strict: bool,
    /// Points each Node's Hostname address and kubelet port at [`Self::endpoint`].
    pub repair_endpoints: bool,
    /// The Stage CRD is installed while the simulator starts, so its absence is worth no warning.
    pub stage_crd_comes_later: bool,
}

impl Settings {
    pub(crate) fn new(
        options: &KwokOptions,
        lease_identity: Option<String>,
    ) -> Result<Self, Error> {
        let parallelism = |name, value: u16| match value {
            0 => Err(wrong(format!(
                "{name} is 0; leave it out, or set it to 1 or more"
            ))),
            _ => Ok(usize::from(value)),
        };
        let leases = LeaseSettings {
            duration: Duration::from_secs(
                options
                    .node_lease_duration_seconds
                    .min(i32::MAX as u32)
                    .into(),
            ),
            release_on_exit: lease_identity.is_none(),
            identity: lease_identity.unwrap_or_else(|| {
                format!(
                    "{}_{}",
                    rustix::system::uname().nodename().to_string_lossy(),
                    uuid::Uuid::new_v4()
                )
            }),
            parallelism: parallelism("nodeLeaseParallelism", options.node_lease_parallelism)?,
        };
        if !options.node_ip.is_empty() && options.node_ip.parse::<std::net::IpAddr>().is_err() {
            return Err(wrong(format!(
                "--node-ip {:?} is not an IP address; for a host name use --node-name",
                options.node_ip
            )));
        }
        let cidr = if options.cidr.is_empty() {
            &KwokOptions::default().cidr
        } else {
            &options.cidr
        };
        let block = |text: &str| {
            text.trim().parse().map_err(|_| {
                wrong(format!(
                    "--cidr {text:?} is not a block such as 10.0.0.0/16"
                ))
            })
        };
        let pod_blocks: Vec<IpNet> = cidr.split(',').map(block).collect::<Result<_, _>>()?;
        if pod_blocks.len() > 2
            || matches!(&pod_blocks[..], [a, b] if a.addr().is_ipv4() == b.addr().is_ipv4())
        {
            return Err(wrong(format!(
                "--cidr {cidr:?} has more than one block of an IP family"
            )));
        }
        Ok(Self {
            cloud: Cloud::default(),
            selection: NodeSelection::new(options)?,
            disregarded: Selectors::new(
                "--disregard-status",
                &options.disregard_status_with_annotation_selector,
                &options.disregard_status_with_label_selector,
            )?,
            endpoint: Endpoint {
                name: options.node_name.clone(),
                ip: options.node_ip.clone(),
                port: options.node_port,
            },
            pod_blocks,
            leases: Some(leases).filter(|leases| !leases.duration.is_zero()),
            group: group(options),
            pod_parallelism: parallelism(
                "podPlayStageParallelism",
                options.pod_play_stage_parallelism,
            )?,
            node_parallelism: parallelism(
                "nodePlayStageParallelism",
                options.node_play_stage_parallelism,
            )?,
            job_run_for: Wait::default(),
            not_ready_after: None,
            strict: options.strict,
            repair_endpoints: false,
            stage_crd_comes_later: false,
        })
    }

    pub(crate) fn manages_everything(&self) -> bool {
        matches!(self.selection, NodeSelection::All) && self.disregarded.is_empty()
    }

    pub(crate) fn disregards(&self, object: &Value) -> bool {
        self.disregarded.verdicts(object).any(|matches| matches)
    }
}

impl NodeSelection {
    fn new(options: &KwokOptions) -> Result<Self, Error> {
        let selectors = Selectors::new(
            "--manage-nodes",
            &options.manage_nodes_with_annotation_selector,
            &options.manage_nodes_with_label_selector,
        )?;
        let by_selector = !selectors.is_empty();
        const WAYS: &str = "--manage-all-nodes, --manage-single-node, or --manage-nodes-with-annotation-selector \
                            and --manage-nodes-with-label-selector";
        match (
            options.manage_all_nodes,
            options.manage_single_node.as_str(),
            by_selector,
        ) {
            (true, "", false) => Ok(Self::All),
            (false, "", true) => Ok(Self::Selectors(selectors)),
            (false, "", false) => Err(wrong(format!("no nodes are chosen; pass one of {WAYS}"))),
            (false, name, false) => Ok(Self::Single(name.to_owned())),
            _ => Err(wrong(format!(
                "nodes are chosen in more than one way, by flags and configuration together; keep one of {WAYS}"
            ))),
        }
    }

    pub(crate) fn selects(&self, node: &Value) -> bool {
        match self {
            Self::All => true,
            Self::Single(name) => object::meta(node, "name") == name,
            Self::Selectors(selectors) => selectors.verdicts(node).all(|matches| matches),
        }
    }
}

impl Selectors {
    fn new(flag: &str, annotations: &str, labels: &str) -> Result<Self, Error> {
        let parse = |text: &str, field| {
            let selector = Some(text)
                .filter(|text| !text.trim().is_empty())
                .map(str::parse::<LabelSelector>);
            selector
                .transpose()
                .map_err(|error| wrong(format!("{flag}-with-{field}-selector: {error}")))
        };
        Ok(Self {
            annotations: parse(annotations, "annotation")?,
            labels: parse(labels, "label")?,
        })
    }

    fn is_empty(&self) -> bool {
        self.annotations.is_none() && self.labels.is_none()
    }

    /// One for each selector that is set. An object without the map matches none, as in upstream KWOK.
    fn verdicts<'a>(&'a self, object: &'a Value) -> impl Iterator<Item = bool> + 'a {
        [(&self.annotations, "annotations"), (&self.labels, "labels")]
            .into_iter()
            .filter_map(|(selector, field)| {
                let selector = selector.as_ref()?;
                let map = &object["metadata"][field];
                Some(map.as_object().is_some_and(|map| !map.is_empty()) && selector.matches(map))
            })
    }
}

/// The same for instances whose selectors are written alike. A single node cannot be shared.
fn group(options: &KwokOptions) -> Option<String> {
    let selectors = [
        &options.manage_nodes_with_annotation_selector,
        &options.manage_nodes_with_label_selector,
        &options.disregard_status_with_annotation_selector,
        &options.disregard_status_with_label_selector,
    ];
    let text = selectors.map(|selector| selector.trim()).join("\n");
    (options.manage_single_node.is_empty())
        .then(|| format!("{:016x}", kwok_engine::machine::lot(&[&text])))
}

fn wrong(message: String) -> Error {
    Error::of(ErrorKind::Input, message)
}
