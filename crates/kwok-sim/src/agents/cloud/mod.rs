//! What a cloud's controllers and drivers do. Kubernetes' own controllers do the rest, as they
//! would there: they bind claims, ask for attachments and allocate devices.

mod balancers;
mod claims;
mod devices;
mod placement;
mod volumes;

use kwok_engine::machine;

pub(super) use self::balancers::Balancers;
pub(super) use self::claims::Claims;
pub(super) use self::devices::Devices;
pub(crate) use self::volumes::name_when_attached;
pub(super) use self::volumes::{Attachments, Volumes};
use super::agent::{Agent, Intent, Look};
use super::requests::patch;

/// Gives each node the provider ID and labels that it lacks.
pub(super) struct Machines;

impl Agent for Machines {
    fn intent(&mut self, look: &Look<'_>) -> Option<Intent> {
        let facts = machine::missing_facts(look.object)?;
        Some(Intent::act(
            "its provider ID and labels",
            vec![patch(facts)],
        ))
    }
}
