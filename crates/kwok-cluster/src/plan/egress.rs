//! Gives an apiserver on the host its relay; `crate::egress` says why.

use kwok_api::kwokctl::Component;

use super::inputs::Inputs;
use super::managed_flags::key_and_value;
use super::step::Step;
use crate::names::APISERVER;
use crate::runtime::Isolation;

/// `components` have their patches.
pub(super) fn point_at_relay(inputs: &Inputs, components: &mut [Component]) -> Option<Step> {
    (*inputs.isolation == Isolation::None).then_some(())?;
    let settings = inputs.settings;
    let patches = (settings.components.add_on_patches.iter()).chain(&settings.patches);
    let of_apiserver = patches.filter(|patch| patch.name == APISERVER);
    let flags = (of_apiserver.flat_map(|patch| &patch.extra_args)).map(|arg| key_and_value(arg).0);
    let (path, content) = crate::egress::plan(components, inputs.layout, flags)?;
    Some(Step::WriteFile { path, content })
}
