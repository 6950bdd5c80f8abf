//! From a configuration to components and steps, changing nothing. `--dry-run` prints the plan, and a real
//! run carries it out.

pub(crate) mod add_ons;
pub(crate) mod built_in;
mod change_targets;
mod changes;
mod control_plane;
mod declared;
mod draft;
mod egress;
mod heartbeats;
pub(crate) mod host;
pub(crate) mod inputs;
mod log_mounts;
mod managed_flags;
pub(crate) mod manifests;
pub(crate) mod needs;
pub(crate) mod network;
mod patches;
pub(crate) mod placeholders;
pub(crate) mod placement;
mod published;
pub(crate) mod router;
mod routing;
mod scrape;
pub(crate) mod selection;
pub(crate) mod settings;
pub(crate) mod simulator_flags;
pub(crate) mod step;
#[cfg(test)]
mod tests;
mod tuning;

use std::collections::BTreeSet;

use kwok_api::kwokctl::policy::{Change, Policy};
use kwok_api::kwokctl::{self, Additions, Component, KwokctlConfiguration, Status};
use kwok_api::yaml;
use serde_json::Value;

use self::inputs::Inputs;
use self::network::{API, CONTROLLER_MANAGER_API, ETCD_PEER, KUBELET_API, SCHEDULER_API};
use self::selection::Declared;
use self::step::Step;
use crate::Result;
use crate::error::{Context, bad_input};
use crate::names::SIMULATOR;
use crate::runtime::{Isolation, volumes};

/// The longest label of a host name.
const MAX_HOST_LABEL: usize = 63;

pub(crate) struct Plan {
    /// As it is stored, with every component in the order of starting.
    pub(crate) config: KwokctlConfiguration,
    /// The content of the cluster's `kwok.yaml`.
    pub(crate) config_text: String,
    /// Those that fill the cluster's directory.
    pub(crate) steps: Vec<Step>,
    pub(crate) warnings: Vec<String>,
}

/// `provision` are the control plane's own steps, which can use the cluster's certificates.
pub(crate) fn plan(inputs: &Inputs, provision: Vec<Step>) -> Result<Plan> {
    let Inputs {
        layout, settings, ..
    } = inputs;
    let mut warnings = settings.warnings.clone();
    check(inputs, &mut warnings)?;
    let hosts = hosts(inputs);
    let mut steps = vec![
        Step::CreateDirectory(layout.join("logs")),
        Step::GeneratePki(hosts.clone()),
    ];
    if settings.added.has_virtual_clock() {
        steps.push(Step::CreateClock);
    }
    steps.extend(provision);

    let changes = changes::in_force(inputs)?;
    let mut components = components(inputs, &changes, &mut steps)?;
    let mut policies: Vec<Policy> = components
        .iter()
        .map(|it| policy(inputs, &changes, &it.name))
        .collect();
    steps.extend(declared::complete(
        inputs,
        &mut components,
        &mut policies,
        &hosts,
    )?);
    steps.extend(router::add(inputs, &mut components, &mut policies)?);
    steps.extend(manifests::steps(inputs, &components, &mut policies)?);
    placement::adapt(inputs, &hosts, &mut components, &mut steps, &mut warnings)?;

    let stored = |(component, mut policy): (&Component, Policy)| {
        // They have files of their own.
        policy.files.clear();
        // These have done their work.
        (policy.install, policy.changes, policy.log_args) = Default::default();
        (component.name.clone(), policy)
    };
    let additions = Additions {
        options: settings.added.clone(),
        policies: components.iter().zip(policies).map(stored).collect(),
    };
    let config = stored_config(inputs, components);
    let config_text = config_text(&config, &additions, inputs.documents)?;
    steps.push(Step::WriteConfig(config_text.clone()));
    let contained = config.components.iter().filter(|it| it.image.is_some());
    let mounts = contained.flat_map(|component| component.volumes.clone());
    steps.extend(
        mounts
            .filter(|it| !volumes::is_in_engine(it))
            .map(Step::PrepareVolume),
    );
    Ok(Plan {
        config,
        config_text,
        steps,
        warnings,
    })
}

/// The content of a cluster's `kwok.yaml`.
pub(crate) fn config_text<'a>(
    config: &KwokctlConfiguration,
    additions: &Additions,
    rest: impl IntoIterator<Item = &'a Value>,
) -> Result<String> {
    let own = kwokctl::to_value(config, additions).context("cannot store the configuration")?;
    Ok(rest
        .into_iter()
        .fold(yaml::to_string(&own), |text, document| {
            text + "---\n" + &yaml::to_string(document)
        }))
}

fn check(inputs: &Inputs, warnings: &mut Vec<String>) -> Result<()> {
    let settings = inputs.settings;
    patches::check(&settings.patches, &settings.components, warnings)?;
    for (name, need) in needs::needs(settings)? {
        if let Some(image) = need
            .image
            .filter(|_| settings.fetches(&name) && !inputs.is_contained(&name))
        {
            warnings.push(format!(
                "the image {image} is not used: {name} runs on the host"
            ));
        }
    }
    let excess = inputs
        .layout
        .container(SIMULATOR)
        .len()
        .saturating_sub(MAX_HOST_LABEL);
    if *inputs.isolation != Isolation::None && excess > 0 {
        let name = inputs.layout.name();
        return Err(bad_input(format!(
            "the name \"{name}\" is too long for a container's host name"
        ))
        .hint(format!("shorten it by {excess} characters")));
    }
    Ok(())
}

/// Every process, patched and in the order of starting.
fn components(
    inputs: &Inputs,
    changes: &[&Change],
    steps: &mut Vec<Step>,
) -> Result<Vec<Component>> {
    let selection = &inputs.settings.components;
    let mut components = control_plane::components(inputs, steps);
    if let Isolation::Containers { sharing, .. } = inputs.isolation {
        volumes::move_data(&mut components, inputs.layout, *sharing);
    }
    for declared in &selection.declared {
        components.push(declared::process(inputs, declared)?);
    }
    let changes: Vec<_> = changes.iter().map(|it| changes::as_patch(it)).collect();
    for component in &mut components {
        patches::apply(component, &changes);
        patches::apply(component, &selection.add_on_patches);
        patches::apply(component, &inputs.settings.patches);
    }
    steps.extend(egress::point_at_relay(inputs, &mut components));
    patches::in_start_order(components, selection.provided)
}

/// With what it takes on for the components that it serves.
fn policy(inputs: &Inputs, changes: &[&Change], name: &str) -> Policy {
    let declared = inputs.settings.declared(name).map(|it| it.policy.clone());
    let mut policy = built_in::policy(name).or(declared).unwrap_or_default();
    for change in changes.iter().filter(|it| it.component == name) {
        policy.files.extend(change.files.clone());
    }
    for Declared { policy: served, .. } in inputs.settings.components.served.clone() {
        if served.served_by.as_deref() == Some(name) {
            policy
                .manifests
                .after_start
                .extend(served.manifests.after_start);
            policy.readiness.apis.extend(served.readiness.apis);
        }
    }
    policy
}

fn hosts(inputs: &Inputs) -> Vec<String> {
    let service = [
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ];
    // etcd's HTTP gateway dials etcd at its listening address, which in a container is 0.0.0.0.
    let local = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];
    let mut hosts: BTreeSet<String> = service
        .into_iter()
        .chain(local)
        .map(str::to_owned)
        .collect();
    hosts.insert(inputs.settings.bind_address.to_string());
    hosts.extend(inputs.host.names.iter().cloned());
    hosts.extend(
        inputs
            .settings
            .options
            .kube_apiserver_cert_sans
            .iter()
            .flatten()
            .cloned(),
    );
    if let Isolation::Containers { host_name, .. } = inputs.isolation {
        hosts.insert(host_name.clone());
        hosts.extend(
            inputs
                .settings
                .components
                .built_in
                .iter()
                .map(|name| inputs.layout.container(name)),
        );
    }
    hosts.into_iter().collect()
}

fn stored_config(inputs: &Inputs, components: Vec<Component>) -> KwokctlConfiguration {
    let mut options = inputs.settings.options.clone();
    options.runtime = Some(inputs.runtime.to_owned());
    // Scripts read the ports here. etcdPort stays as it was given, since giving it opens etcd.
    for (option, listener) in [
        (&mut options.etcd_peer_port, ETCD_PEER),
        (&mut options.kube_apiserver_port, API),
        (&mut options.kwok_controller_port, KUBELET_API),
        (
            &mut options.kube_controller_manager_port,
            CONTROLLER_MANAGER_API,
        ),
        (&mut options.kube_scheduler_port, SCHEDULER_API),
    ] {
        if inputs.settings.runs(listener.component) {
            *option = Some(inputs.on_host(listener).port);
        }
    }
    KwokctlConfiguration {
        options,
        components,
        components_patches: inputs.settings.patches.clone(),
        status: Some(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }),
        ..KwokctlConfiguration::default()
    }
}
