//! A configuration, checked and turned into the values that the plan uses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use kwok_api::Quantity;
use kwok_api::kwokctl::{Component, ComponentPatch, KwokctlConfiguration, Options};

use super::managed_flags;
use crate::artifacts::{Program, Request};
use crate::error::unknown;
use crate::names::{
    APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, METRICS_SERVER, MISSING_ADD_ONS, PROGRAMS,
    PROMETHEUS, SCHEDULER, SIMULATOR,
};
use crate::{ClusterName, Error, Result};

const TESTED_MINORS: std::ops::RangeInclusive<u64> = 29..=34;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// With defaults.
    pub(crate) options: Options,
    pub(crate) patches: Vec<ComponentPatch>,
    /// The built-in programs to run, in listing order.
    pub(crate) programs: Vec<&'static str>,
    pub(crate) own_components: Vec<Component>,
    pub(crate) metrics_api: bool,
    /// It has Exec or PortForward rules, or may get them.
    pub(crate) simulator_runs_commands: bool,
    pub(crate) bind_address: IpAddr,
    pub(crate) etcd_quota: i64,
    pub(crate) warnings: Vec<String>,
}

impl Settings {
    pub(crate) fn resolve(
        config: KwokctlConfiguration,
        documents: &[serde_json::Value],
    ) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut options = config.options.with_defaults();
        managed_flags::absorb(&config.components_patches, &mut options, &mut warnings)?;
        let text = |option: &Option<String>| option.clone().unwrap_or_default();

        let kube_version =
            Request::new(Program::KUBE_APISERVER, text(&options.kube_version)).release_version()?;
        if kube_version.major != 1 || !TESTED_MINORS.contains(&kube_version.minor) {
            warnings.push(format!(
                "Kubernetes v{kube_version} is untested; 1.{} to 1.{} are tested",
                TESTED_MINORS.start(),
                TESTED_MINORS.end()
            ));
        }
        if options.secure_port == Some(false) {
            return Err(Error::new(
                "--secure-port=false is not supported: Kubernetes 1.20 removed its plain-HTTP port",
            )
            .hint("for plain HTTP, pass --kube-apiserver-insecure-port PORT"));
        }
        if options.insecure_kubeconfig == Some(true)
            && options.kube_apiserver_insecure_port.unwrap_or(0) == 0
        {
            warnings.push(
                "insecureKubeconfig has no effect without kubeApiserverInsecurePort".to_owned(),
            );
        }
        let address = text(&options.bind_address);
        let bind_address: IpAddr = address.parse().map_err(|_| {
            Error::new(format!("the bind address {address:?} is not an IP address"))
                .hint("use 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface")
        })?;
        if let Some(factor) = options
            .heartbeat_factor
            .filter(|factor| !(0.0..=1e6).contains(factor))
        {
            return Err(Error::new(format!(
                "the heartbeat factor {factor} is not between 0 and 1000000"
            )));
        }
        if !text(&options.etcd_prefix).starts_with('/') {
            return Err(Error::new(format!(
                "the etcd prefix {:?} does not start with \"/\"",
                text(&options.etcd_prefix)
            )));
        }
        for kind in options.enable_crds.iter().flatten() {
            let kinds = kwok_api::config::RESOURCE_KINDS;
            if !kinds.contains(&kind.as_str()) {
                return Err(unknown("kind in --enable-crds", kind, &kinds));
            }
        }

        let (own_components, built_in): (Vec<_>, Vec<_>) = config
            .components
            .into_iter()
            .partition(|component| !PROGRAMS.contains(&component.name.as_str()));
        for component in built_in {
            warnings.push(format!(
                "the entry for {} under components is ignored; change a built-in component with componentsPatches",
                component.name
            ));
        }
        for component in &own_components {
            if component.name.parse::<ClusterName>().is_err() || component.name == "audit" {
                return Err(Error::new(format!(
                    "{:?} cannot be a component's name",
                    component.name
                ))
                .hint("use letters, digits, '.', '_' and '-'"));
            }
        }
        let enabled = enabled(&options, &own_components, &mut warnings)?;
        let given_kinds = documents
            .iter()
            .filter_map(|document| document["kind"].as_str());
        let live_kinds = options.enable_crds.iter().flatten().map(String::as_str);
        if let Some(kind) = given_kinds
            .clone()
            .find(|kind| live_kinds.clone().any(|live| live == *kind))
        {
            return Err(Error::new(format!(
                "{kind} is in --enable-crds and also in the configuration"
            ))
            .hint(
                "drop one of them, or apply those documents with kubectl once the cluster is up",
            ));
        }
        let mut kinds = given_kinds.chain(live_kinds);
        let mut settings = Self {
            simulator_runs_commands: kinds
                .any(|kind| kind.ends_with("Exec") || kind.ends_with("PortForward")),
            programs: PROGRAMS
                .into_iter()
                .filter(|name| enabled.contains(*name))
                .collect(),
            metrics_api: enabled.contains(METRICS_SERVER),
            own_components: own_components
                .into_iter()
                .filter(|own| enabled.contains(&own.name))
                .collect(),
            etcd_quota: parse_quota(&text(&options.etcd_quota_backend_size))?,
            patches: config.components_patches,
            options,
            bind_address,
            warnings,
        };
        settings.warn_of_exposure();
        Ok(settings)
    }

    pub(crate) fn runs(&self, name: &str) -> bool {
        self.programs.contains(&name)
    }

    /// The user asked for etcd's port, and so for a way in without credentials.
    pub(crate) fn etcd_is_open(&self) -> bool {
        self.options.etcd_port.is_some_and(|port| port != 0)
    }

    fn warn_of_exposure(&mut self) {
        if self.bind_address.is_loopback() {
            return;
        }
        let mut warning = format!(
            "the cluster listens on {}, so other machines can reach it",
            self.bind_address
        );
        for (open, what) in [
            (self.etcd_is_open(), "etcd"),
            (self.runs(INSECURE_PROXY), "the insecure API port"),
        ] {
            if open {
                warning.push_str(&format!("; {what} asks for no credentials"));
            }
        }
        self.warnings.push(warning);
    }
}

/// The node lease in force; 0 when leases are off.
pub(crate) fn lease_seconds(options: &Options) -> u64 {
    let milliseconds = options
        .node_lease_duration_seconds
        .map(|seconds| seconds.saturating_mul(1000));
    options
        .slowed(milliseconds)
        .as_secs_f64()
        .ceil()
        .min(f64::from(i32::MAX)) as u64
}

pub(crate) fn parse_quota(text: &str) -> Result<i64> {
    let bytes = text
        .parse::<Quantity>()
        .ok()
        .map(Quantity::value)
        .filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| {
        Error::new(format!("the etcd quota {text:?} is not a size"))
            .hint("write it like 8Gi or 512Mi")
    })
}

/// Base set, plus what is enabled, minus what is disabled.
fn enabled(
    options: &Options,
    own: &[Component],
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<String>> {
    let port = |port: Option<u16>| port.is_some_and(|port| port != 0);
    let listed = |names: &Option<Vec<String>>, implied: &[(bool, &str)]| -> BTreeSet<String> {
        let implied = implied
            .iter()
            .filter(|(on, _)| *on)
            .map(|(_, name)| (*name).to_owned());
        names
            .iter()
            .flatten()
            .filter(|name| !name.is_empty())
            .cloned()
            .chain(implied)
            .collect()
    };
    let mut added = listed(&options.components, &[]);
    added.extend(own.iter().map(|component| component.name.clone()));
    added.extend(listed(
        &options.enable,
        &[
            (options.enable_metrics_server == Some(true), METRICS_SERVER),
            (port(options.kube_apiserver_insecure_port), INSECURE_PROXY),
            (port(options.prometheus_port), PROMETHEUS),
            (port(options.jaeger_port), "jaeger"),
            (port(options.kueueviz_port), "kueueviz"),
            (port(options.dashboard_port), "dashboard"),
        ],
    ));
    let removed = listed(
        &options.disable,
        &[
            (options.disable_kube_scheduler == Some(true), SCHEDULER),
            (
                options.disable_kube_controller_manager == Some(true),
                CONTROLLER_MANAGER,
            ),
        ],
    );

    let mut known = PROGRAMS.to_vec();
    known.push(METRICS_SERVER);
    known.extend(own.iter().map(|component| component.name.as_str()));
    let is_missing = |name: &str| MISSING_ADD_ONS.contains(&name) && !known.contains(&name);
    for name in removed
        .iter()
        .filter(|name| !known.contains(&name.as_str()) && !is_missing(name))
    {
        warnings.push(format!("there is no component {name:?} to disable"));
    }
    let enabled: BTreeSet<String> = added.difference(&removed).cloned().collect();
    for name in &enabled {
        if is_missing(name) {
            warnings.push(format!(
                "the add-on {name} is left out: this kwokctl cannot run it"
            ));
        } else if !known.contains(&name.as_str()) {
            return Err(unknown("component", name, &known));
        }
    }
    if let Some(name) = [ETCD, APISERVER]
        .into_iter()
        .find(|name| !enabled.contains(*name))
    {
        return Err(Error::new(format!("a cluster cannot do without {name}")));
    }
    if enabled.contains(METRICS_SERVER) && !enabled.contains(SIMULATOR) {
        return Err(Error::new(format!(
            "{METRICS_SERVER} is served by {SIMULATOR}, which is disabled"
        )));
    }
    Ok(enabled)
}
