//! What can and cannot be put beside someone else's control plane.

use kwok_api::kwokctl::policy::{Manifests, Role};
use kwok_api::kwokctl::{AddedOptions, Component, Options};

use super::replace_own_flag;
use crate::artifacts::short_hash;
use crate::error::ErrorKind;
use crate::names::{CONTROL_PLANE, SIMULATOR};
use crate::plan::inputs::Inputs;
use crate::plan::manifests::Batch;
use crate::plan::settings::lease_seconds;
use crate::plan::step::Step;
use crate::{Error, Result};

/// A lease is renewed at a quarter of this, and a stock controller manager waits 40 seconds.
const LONGEST_LEASE_SECONDS: u64 = 120;
/// They act on every claim and Service, and add a default StorageClass.
const CLUSTER_WIDE_SETS: [&str; 2] = ["cloud", "volume"];

fn refusal(what: &str, why: &str) -> Error {
    let message = format!("{what} cannot be used on someone else's cluster: {why}");
    Error::of(ErrorKind::Unsupported, message)
}

pub(super) fn check(options: &Options, added: &AddedOptions) -> Result<()> {
    let mut disabled = options.disable.iter().flatten();
    let error = if added.has_virtual_clock() {
        refusal(
            "--clock virtual",
            "its control plane runs on the real clock",
        )
    } else if !added.has_heartbeats() {
        refusal(
            "--heartbeats off",
            "its controller manager would find the nodes dead",
        )
    } else if let Some(name) = disabled.find(|name| CONTROL_PLANE.contains(&name.as_str())) {
        refusal(&format!("--disable {name}"), "only its owner can stop that")
    } else {
        return Ok(());
    };
    Err(error.hint("leave that out, or --from-kubeconfig"))
}

/// Whether the option is about a control plane of our own.
pub(super) fn is_idle(field: &str) -> bool {
    let starts = [
        "etcd",
        "disableKube",
        "disableQPSLimits",
        "kubeAdmission",
        "kubeApiserver",
        "kubeAuditPolicy",
        "kubeAuthorization",
        "kubeControllerManager",
        "kubeFeatureGates",
        "kubeRuntimeConfig",
        "kubeScheduler",
        "insecureKubeconfig",
        "kwokControllerImage",
    ];
    field != "kubeApiserverInsecurePort" && starts.iter().any(|start| field.starts_with(start))
}

pub(super) fn adapt(
    inputs: &Inputs,
    components: &mut [Component],
    steps: &[Step],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let selection = &inputs.settings.components;
    for declared in selection.declared.iter().chain(&selection.served) {
        let (name, policy) = (&declared.component.name, &declared.policy);
        let batches = [Batch::BeforeStartOf(name), Batch::AfterStartOf(name)]
            .map(|it| it.path(inputs.layout));
        let is_batch = |step: &Step| matches!(step, Step::WriteManifests { path, .. } if batches.contains(path));
        if steps.iter().any(is_batch)
            || policy.manifests != Manifests::default()
            || policy.role == Role::Webhook
        {
            let why = "it installs objects of its own, and that apiserver cannot call back to this machine";
            return Err(refusal(name, why).hint("install it into that cluster in its usual way"));
        }
    }
    let seconds = lease_seconds(&inputs.settings.options);
    if seconds > LONGEST_LEASE_SECONDS {
        warnings.push(format!(
            "with leases of {seconds}s, a stock controller manager will find the nodes NotReady"
        ));
    }
    let Some(simulator) = components.iter_mut().find(|it| it.name == SIMULATOR) else {
        return Ok(());
    };
    let lists = simulator
        .args
        .iter()
        .filter_map(|arg| arg.strip_prefix("--stages="));
    if let Some(set) = lists
        .flat_map(|list| list.split(','))
        .find(|set| CLUSTER_WIDE_SETS.contains(&set.trim()))
    {
        let why = "it would act on real claims too, and change the default StorageClass";
        return Err(refusal(&format!("--stages {set}"), why).hint("leave out that set"));
    }
    // The cluster may have other simulators, kwokctl's among them.
    let place = format!("{:?} {:?}", inputs.host.names, inputs.layout.dir());
    let identity = format!(
        "kwokctl-{}-{}",
        inputs.layout.name(),
        &short_hash(place.as_bytes())[..8]
    );
    replace_own_flag(inputs, simulator, "lease-identity", &identity);
    Ok(())
}
