//! What is special about Pods and Nodes. Controllers know it only through [`Kind`].

mod kind;
mod node;
mod node_addresses;
mod pod;
mod pod_sources;

use std::sync::Arc;

use kwok_client::Resource;
use kwok_engine::ResourceRef;

pub(crate) use self::kind::Kind;
use crate::context::Context;

pub(crate) fn of(kind: &ResourceRef, context: Arc<Context>) -> Box<dyn Kind> {
    match (kind.api_version.as_str(), kind.kind.as_str()) {
        ("v1", "Pod") => Box::new(pod::PodKind::new(context)),
        ("v1", "Node") => Box::new(node::NodeKind::new(context)),
        _ => Box::new(kind::Plain),
    }
}

/// These are followed even without stages, to keep leases and to know which addresses are taken.
/// The simulator is ready once they are listed.
pub(crate) fn essential() -> [Resource; 2] {
    [Resource::nodes(), Resource::pods()]
}
