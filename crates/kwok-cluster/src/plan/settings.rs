//! A configuration, checked and turned into the values that the plan uses.

use std::net::IpAddr;
use std::time::Duration;

use kwok_api::Quantity;
use kwok_api::kwokctl::{AddedOptions, Additions, ComponentPatch, KwokctlConfiguration, Options};

use super::add_ons::NamedOptions;
use super::selection::{Declared, Platform, Selection};
use super::{change_targets, heartbeats, managed_flags};
use crate::Result;
use crate::artifacts::{Program, Request};
use crate::error::{Error, ErrorKind, bad_input, unknown};
use crate::names::{APISERVER, INSECURE_PROXY, ROUTER, ROUTER_RELAY, SIMULATOR};
use crate::runtime::Isolation;

pub(super) const TOKEN_FLAG: &str = "token-auth-file";
const TESTED_MINORS: std::ops::RangeInclusive<u64> = 29..=34;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// With defaults.
    pub(crate) options: Options,
    pub(crate) added: AddedOptions,
    /// With heartbeats off, how long a stopped node stays Ready.
    pub(crate) not_ready_after: Option<Duration>,
    pub(crate) patches: Vec<ComponentPatch>,
    pub(crate) components: Selection,
    /// It has Exec or PortForward rules, or may get them.
    pub(crate) simulator_runs_commands: bool,
    pub(crate) bind_address: IpAddr,
    pub(crate) etcd_quota: i64,
    pub(crate) warnings: Vec<String>,
}

impl Settings {
    pub(crate) fn resolve(
        config: KwokctlConfiguration,
        Additions {
            options: added,
            policies,
        }: &Additions,
        documents: &[serde_json::Value],
        platform: &Platform,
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
            return Err(Error::of(
                ErrorKind::Unsupported,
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
            bad_input(format!("the bind address {address:?} is not an IP address"))
                .hint("use 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface")
        })?;
        if let Some(factor) = options
            .heartbeat_factor
            .filter(|factor| !(0.0..=1e6).contains(factor))
        {
            return Err(bad_input(format!(
                "the heartbeat factor {factor} is not between 0 and 1000000"
            )));
        }
        let not_ready_after = (!added.has_heartbeats()).then(|| heartbeats::stretch(&mut options));
        if added.has_virtual_clock() && platform.has_containers {
            let message = "a virtual clock cannot reach into containers";
            return Err(Error::of(ErrorKind::Unsupported, message).hint("pass --runtime binary"));
        }
        if !text(&options.etcd_prefix).starts_with('/') {
            return Err(bad_input(format!(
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

        let own = (config.components, policies);
        let named = NamedOptions::new(&options, added);
        let components = Selection::new((&options, &named), own, platform, &mut warnings)?;
        change_targets::resolve(
            &components,
            (&mut options, &named),
            platform.has_containers,
            &mut warnings,
        )?;
        let given_kinds = documents
            .iter()
            .filter_map(|document| document["kind"].as_str());
        let live_kinds = options.enable_crds.iter().flatten().map(String::as_str);
        if let Some(kind) = given_kinds
            .clone()
            .find(|kind| live_kinds.clone().any(|live| live == *kind))
        {
            return Err(bad_input(format!(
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
            components,
            etcd_quota: parse_quota(&text(&options.etcd_quota_backend_size))?,
            patches: config.components_patches,
            options,
            added: added.clone(),
            not_ready_after,
            bind_address,
            warnings,
        };
        settings.warn_of_exposure();
        Ok(settings)
    }

    /// Whether kwokctl runs this built-in component.
    pub(crate) fn runs(&self, name: &str) -> bool {
        self.components.built_in.contains(&name)
    }

    pub(super) fn declared(&self, name: &str) -> Option<&Declared> {
        let mut declared = self.components.declared.iter();
        declared.find(|declared| declared.component.name == name)
    }

    /// Whether kwokctl finds the component's program, where others name their own.
    pub(crate) fn fetches(&self, name: &str) -> bool {
        self.declared(name)
            .is_none_or(|it| it.policy.program.is_some())
    }

    /// Whether a component runs in a container.
    pub(crate) fn is_contained(&self, isolation: &Isolation, name: &str) -> bool {
        let Isolation::Containers {
            runs_own_executable,
            ..
        } = isolation
        else {
            return false;
        };
        match self.declared(name) {
            Some(Declared {
                component, policy, ..
            }) => !component.on_host && (component.image.is_some() || policy.program.is_some()),
            None if name == SIMULATOR => {
                *runs_own_executable || self.options.kwok_controller_image.is_some()
            }
            None if name == ROUTER => *runs_own_executable,
            None => name != ROUTER_RELAY,
        }
    }

    /// Whether the apiserver takes our token. It would check a certificate's signature at every request.
    pub(crate) fn has_token(&self) -> bool {
        self.runs(APISERVER) && !self.user_gives(APISERVER, TOKEN_FLAG)
    }

    pub(super) fn user_gives(&self, component: &str, flag: &str) -> bool {
        let patches = self.components.add_on_patches.iter().chain(&self.patches);
        patches
            .filter(|patch| patch.name == component)
            .flat_map(|patch| &patch.extra_args)
            .any(|arg| managed_flags::key_and_value(arg).0 == flag)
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
        bad_input(format!("the etcd quota {text:?} is not a size"))
            .hint("write it like 8Gi or 512Mi")
    })
}
