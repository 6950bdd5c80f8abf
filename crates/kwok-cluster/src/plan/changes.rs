//! What a component changes in others, where that depends on their version.

use kwok_api::kwokctl::ComponentPatch;
use kwok_api::kwokctl::policy::Change;

use super::inputs::Inputs;
use super::selection::Declared;
use crate::Result;
use crate::error::bad_input;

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
