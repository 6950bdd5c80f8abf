//! The components that others change: whether they are there, and the scheduler's replacement.

use kwok_api::kwokctl::Options;

use super::add_ons::NamedOptions;
use super::selection::{Declared, Selection};
use crate::Result;
use crate::artifacts::{Program, Request};
use crate::error::{bad_input, unknown};
use crate::names::SCHEDULER;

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
