//! The user's changes to components, and the order in which components start.

use kwok_api::kwokctl::{Component, ComponentPatch};

use super::managed_flags::{self, key_and_value};
use crate::error::unknown;
use crate::names::{METRICS_SERVER, MISSING_ADD_ONS, PROGRAMS};
use crate::{Error, Result};

/// Refuses patches that cannot work, and warns of those that do nothing.
pub(super) fn check(
    patches: &[ComponentPatch],
    own: &[Component],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut known = PROGRAMS.to_vec();
    known.extend(own.iter().map(|component| component.name.as_str()));
    for patch in patches {
        let name = patch.name.as_str();
        if !known.contains(&name) {
            if name != METRICS_SERVER && !MISSING_ADD_ONS.contains(&name) {
                return Err(unknown("component to patch", name, &known));
            }
            warnings.push(format!(
                "the patch for {name} has no effect: no such program runs"
            ));
        }
        for arg in &patch.extra_args {
            if key_and_value(arg).0.is_empty() || arg.value.is_array() || arg.value.is_object() {
                return Err(Error::new(format!(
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

/// Puts every component after those that it links to, and otherwise keeps their order.
pub(super) fn in_start_order(mut waiting: Vec<Component>) -> Result<Vec<Component>> {
    let names: Vec<&str> = waiting
        .iter()
        .map(|component| component.name.as_str())
        .collect();
    for (index, component) in waiting.iter().enumerate() {
        if names[..index].contains(&names[index]) {
            return Err(Error::new(format!(
                "there are two components named {}",
                component.name
            )));
        }
        if let Some(link) = component
            .links
            .iter()
            .find(|link| !names.contains(&link.as_str()))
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
        let is_placed = |link: &String| ordered.iter().any(|placed| placed.name == *link);
        let Some(next) = waiting
            .iter()
            .position(|component| component.links.iter().all(is_placed))
        else {
            let names: Vec<&str> = waiting
                .iter()
                .map(|component| component.name.as_str())
                .collect();
            return Err(Error::new(format!(
                "the links of these components form a cycle: {}",
                names.join(", ")
            )));
        };
        ordered.push(waiting.remove(next));
    }
    Ok(ordered)
}
