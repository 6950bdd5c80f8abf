//! The user's changes to components, and the order in which components start.

use kwok_api::kwokctl::{Component, ComponentPatch};

use super::managed_flags::{self, key_and_value};
use super::selection::Selection;
use crate::Result;
use crate::error::{bad_input, unknown};

/// Refuses patches that cannot work, and warns of those that do nothing.
pub(super) fn check(
    patches: &[ComponentPatch],
    selection: &Selection,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let known: Vec<&str> = selection.known.iter().map(String::as_str).collect();
    for patch in selection.add_on_patches.iter().chain(patches) {
        let name = patch.name.as_str();
        if selection.without_process.contains(&patch.name) || selection.provided.contains(&name) {
            warnings.push(format!(
                "the patch for {name} has no effect: no such program runs"
            ));
        } else if !known.contains(&name) {
            return Err(unknown("component to patch", name, &known));
        }
        for arg in &patch.extra_args {
            if key_and_value(arg).0.is_empty() || arg.value.is_array() || arg.value.is_object() {
                return Err(bad_input(format!(
                    "an extra argument of {name} needs a key, and text as its value"
                )));
            }
        }
    }
    Ok(())
}

fn flag_name(arg: &str) -> Option<&str> {
    arg.strip_prefix("--")?.split('=').next()
}

pub(super) fn apply(component: &mut Component, patches: &[ComponentPatch]) {
    let mut extra: Vec<String> = Vec::new();
    for patch in patches.iter().filter(|patch| patch.name == component.name) {
        for arg in &patch.extra_args {
            let (key, value) = key_and_value(arg);
            if managed_flags::is_managed(&patch.name, key) {
                continue;
            }
            component
                .args
                .retain(|default| flag_name(default) != Some(key));
            // Extra arguments of one name add up, since some flags are meant to be repeated.
            let earlier = extra
                .iter()
                .rposition(|earlier| flag_name(earlier) == Some(key));
            if let Some(index) = earlier.filter(|_| arg.r#override) {
                extra.remove(index);
            }
            extra.push(match value {
                Some(value) => format!("--{key}={value}"),
                None => format!("--{key}"),
            });
        }
        for env in &patch.extra_envs {
            component.envs.retain(|default| default.name != env.name);
            component.envs.push(env.clone());
        }
        for volume in &patch.extra_volumes {
            component
                .volumes
                .retain(|default| default.mount_path != volume.mount_path);
            component.volumes.push(volume.clone());
        }
    }
    component.args.extend(extra);
}

/// Puts every component after those that it links to, and otherwise keeps their order. A link may
/// also name one that the control plane has `provided`.
pub(super) fn in_start_order(
    mut waiting: Vec<Component>,
    provided: &[&str],
) -> Result<Vec<Component>> {
    let names: Vec<&str> = waiting
        .iter()
        .map(|component| component.name.as_str())
        .collect();
    for (index, component) in waiting.iter().enumerate() {
        if names[..index].contains(&names[index]) {
            return Err(bad_input(format!(
                "there are two components named {}",
                component.name
            )));
        }
        if let Some(link) = component
            .links
            .iter()
            .find(|link| !names.contains(&link.as_str()) && !provided.contains(&link.as_str()))
        {
            return Err(unknown(
                &format!("component in the links of {}", component.name),
                link,
                &names,
            ));
        }
    }
    let mut ordered: Vec<Component> = Vec::new();
    while !waiting.is_empty() {
        let is_placed = |link: &String| {
            provided.contains(&link.as_str()) || ordered.iter().any(|placed| placed.name == *link)
        };
        let Some(next) = waiting
            .iter()
            .position(|component| component.links.iter().all(is_placed))
        else {
            let names: Vec<&str> = waiting
                .iter()
                .map(|component| component.name.as_str())
                .collect();
            return Err(bad_input(format!(
                "the links of these components form a cycle: {}",
                names.join(", ")
            )));
        };
        ordered.push(waiting.remove(next));
    }
    Ok(ordered)
}
