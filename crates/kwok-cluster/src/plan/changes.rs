//! What a component changes in others, where that depends on their version.

use kwok_api::kwokctl::policy::Change;
use kwok_api::kwokctl::{ComponentPatch, Options};

use super::add_ons::NamedOptions;
use super::inputs::Inputs;
use super::selection::{Declared, Selection};
use crate::Result;
use crate::artifacts::{Program, Request};
use crate::error::{bad_input, unknown};
use crate::names::SCHEDULER;

/// Those that are for the versions that this cluster has.
pub(super) fn in_force<'a>(inputs: &'a Inputs) -> Result<Vec<&'a Change>> {
    let mut in_force = Vec::new();
    for Declared {
        component, policy, ..
    } in &inputs.settings.components.declared
    {
        for change in &policy.changes {
            let program = inputs.programs.get(&change.component);
            let version = program.and_then(|it| it.version.as_ref());
            // An unknown version counts as the newest.
            let is_reached = |bound: &String| -> Result<bool> {
                let parts = bound
                    .trim_start_matches('v')
                    .split('.')
                    .map(str::parse::<u64>);
                let parts = parts.collect::<Result<Vec<_>, _>>().map_err(|_| {
                    bad_input(format!("{}: {bound:?} is not a version", component.name))
                        .hint("write it like \"1.34\" or \"3.5.11\"")
                })?;
                Ok(version.is_none_or(|it| [it.major, it.minor, it.patch][..] >= parts[..]))
            };
            let since = change.since.as_ref().map(is_reached).transpose()?;
            let before = change.before.as_ref().map(is_reached).transpose()?;
            if since != Some(false) && before != Some(true) {
                in_force.push(change);
            }
        }
    }
    Ok(in_force)
}

pub(super) fn as_patch(change: &Change) -> ComponentPatch {
    ComponentPatch {
        name: change.component.clone(),
        extra_args: change.extra_args.clone(),
        ..ComponentPatch::default()
    }
}

/// Checks the changes, and takes the scheduler's image from one that has it, unless the user has chosen.
pub(super) fn resolve(
    selection: &Selection,
    (options, named): (&mut Options, &NamedOptions),
    has_containers: bool,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let known: Vec<&str> = selection.known.iter().map(String::as_str).collect();
    for Declared {
        component, policy, ..
    } in &selection.declared
    {
        let name = &component.name;
        for change in &policy.changes {
            let target = change.component.as_str();
            if !known.contains(&target) {
                return Err(unknown("component to change", target, &known).during(name));
            }
            let warning = format!("{name} cannot change {target}, which kwokctl does not run");
            if selection.provided.contains(&target) && !warnings.contains(&warning) {
                warnings.push(warning);
            }
            let Some(pattern) = &change.image else {
                continue;
            };
            let Some(program) = policy.program.as_ref().filter(|_| target == SCHEDULER) else {
                return Err(bad_input(format!(
                    "{name}: only a component with a `program` can change an image, and only that of {SCHEDULER}"
                )));
            };
            if !selection.built_in.contains(&SCHEDULER) {
                return Err(
                    bad_input(format!("{name} replaces {SCHEDULER}, which does not run"))
                        .hint("enable the scheduler"),
                );
            }
            if options.kube_scheduler_binary.is_some() || options.kube_scheduler_image.is_some() {
                continue;
            }
            if !has_containers {
                return Err(bad_input(format!("{name} needs a scheduler of its own"))
                    .hint("name its program with --kube-scheduler-binary"));
            }
            let version = named.text(name, "version");
            let version = version.unwrap_or_else(|| program.version.clone());
            let version = Request::new(Program::KUBE_SCHEDULER, version).release_version()?;
            let image = pattern.replace("{n}", &version.to_string());
            let mirrored = named.text(name, "image-prefix").map(|prefix| {
                let last = image.rsplit('/').next().unwrap_or_default();
                format!("{}/{last}", prefix.trim_end_matches('/'))
            });
            let chosen = named.text(name, "scheduler-image");
            options.kube_scheduler_image = chosen.or(mirrored).or(Some(image));
        }
    }
    Ok(())
}
