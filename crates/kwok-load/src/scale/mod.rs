//! Brings a labelled set of objects to a given size.

mod address_functions;
mod address_lock;
mod blueprint;
mod change;
mod load;
mod neighbours;
mod node_addresses;
mod node_ttl;
mod options;
mod parameters;
mod prefetch;
mod ready_node;
mod released;
mod run;
mod set;
mod spread;
mod stall;
mod wait;

pub use self::blueprint::{Blueprint, Naming, SET_LABEL};
pub use self::options::{Options, Report};
pub use self::ready_node::{ReadyNodes, SimulatorAddress};
#[allow(deprecated)]
pub use self::released::scale;
#[doc(hidden)]
pub use self::run::run;
pub use self::spread::Spread;
pub use self::wait::NodeReadiness;
