//! What changes in a plan when the simulator is placed beside real nodes: on a kind node, or next to someone
//! else's control plane.

mod existing;
mod kind;
mod static_pod;

use kwok_api::kwokctl::{AddedOptions, Component, Options};
use serde_json::Value;

use super::inputs::Inputs;
use super::step::Step;
use crate::names::{EXISTING, SIMULATED, SIMULATOR};
use crate::runtime::kind::Node;
use crate::{Layout, Result};

const SELECTOR_FLAG: &str = "manage-nodes-with-annotation-selector";

pub(crate) fn has_real_nodes(runtime: &str, layout: &Layout) -> bool {
    runtime == EXISTING || Node::of(runtime, layout).is_some()
}

/// Adjusts the options as they were given, and gives warnings of those that can have no effect.
pub(crate) fn configure(
    runtime: &str,
    layout: &Layout,
    options: &mut Options,
    added: &AddedOptions,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if has_real_nodes(runtime, layout) {
        // A controller manager that watches over real nodes keeps its stock patience.
        options.heartbeat_factor.get_or_insert(1.0);
    }
    let is_kind = Node::of(runtime, layout).is_some();
    if is_kind {
        kind::configure(layout, options)?;
    } else if runtime == EXISTING {
        existing::check(options, added)?;
    }
    let given = serde_json::json!(options);
    for field in given.as_object().into_iter().flat_map(|it| it.keys()) {
        let reason = match field.as_str() {
            "kindBinary" | "kindNodeImage" if !is_kind => "the runtime is not kind",
            _ if is_kind && kind::is_idle(field) => "kind's node image and kubeadm decide that",
            _ if runtime == EXISTING && existing::is_idle(field) => {
                "the control plane is someone else's"
            }
            _ => continue,
        };
        warnings.push(format!("{field} has no effect: {reason}"));
    }
    Ok(warnings)
}

/// `hosts` are the names in the servers' certificates.
pub(super) fn adapt(
    inputs: &Inputs,
    hosts: &[String],
    components: &mut [Component],
    steps: &mut Vec<Step>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    if !has_real_nodes(inputs.runtime, inputs.layout) {
        return Ok(());
    }
    if let Some(simulator) = components.iter_mut().find(|it| it.name == SIMULATOR) {
        keep_off_real_nodes(simulator, inputs.documents);
    }
    match inputs.runtime {
        EXISTING => existing::adapt(inputs, components, steps, warnings),
        _ => kind::adapt(inputs, hosts, components, steps),
    }
}

/// A selector of the user's narrows ours, and never replaces it.
fn keep_off_real_nodes(simulator: &mut Component, documents: &[Value]) {
    let prefix = format!("--{SELECTOR_FLAG}=");
    let in_flag = simulator
        .args
        .iter()
        .rev()
        .find_map(|arg| arg.strip_prefix(&prefix));
    let configurations = documents
        .iter()
        .rev()
        .filter(|it| it["kind"] == "KwokConfiguration");
    let mut in_files =
        configurations.filter_map(|it| it["options"]["manageNodesWithAnnotationSelector"].as_str());
    let theirs = in_flag
        .or(in_files.next())
        .filter(|it| !it.trim().is_empty());
    let theirs = theirs.map(|it| format!(",{it}")).unwrap_or_default();
    simulator.args.retain(|arg| !arg.starts_with(&prefix));
    simulator
        .args
        .push(format!("{prefix}{}={}{theirs}", SIMULATED.0, SIMULATED.1));
}

/// Changes the value that we gave a flag, and leaves the user's.
fn replace_own_flag(inputs: &Inputs, component: &mut Component, flag: &str, value: &str) {
    let prefix = format!("--{flag}=");
    if !inputs.settings.user_gives(&component.name, flag) {
        let own = component
            .args
            .iter_mut()
            .filter(|arg| arg.starts_with(&prefix));
        own.for_each(|arg| *arg = format!("{prefix}{value}"));
    }
}
