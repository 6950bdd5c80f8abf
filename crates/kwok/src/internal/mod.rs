//! What only kwokctl needs. Nothing here is promised to anyone else.

pub mod artifacts;
pub mod config;
pub mod explain;
pub mod keys;
pub mod stages;

pub use crate::with::{CLUSTER_VARIABLE, Recipient};
pub use kwok_client::{raise_open_file_limit, work_in_bursts};
pub use kwok_clock::{JOIN_COMMAND, join};
pub use kwok_cluster::names::{ROUTER, SIMULATOR};
pub use kwok_cluster::{
    ADMIN_GROUP, ADMIN_USER, Access, DEFAULT_NAME, DEFAULT_WAIT, LogMode, REAPER_COMMAND,
};
pub use kwok_cluster::{RELAY_COMMAND, relay};
pub use kwok_cluster::{RouterSettings, run_router};
pub use kwok_engine::Stage;
pub use kwok_engine::builtin::Named;
pub use kwok_engine::timeline::{Ending, Scenario, Timeline};
