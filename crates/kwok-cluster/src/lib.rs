//! Local control planes: plans, PKI, artifacts, kubeconfig, runtimes and etcd snapshots. Never prints.

pub mod artifacts;
mod backends;
mod checkpoint;
mod cluster;
mod components;
mod control_plane;
mod egress;
mod error;
mod etcd;
mod files;
pub mod image;
pub mod kubeconfig;
mod layout;
mod lifecycle;
mod lock;
pub mod names;
mod pki;
mod plan;
mod ports;
mod process;
mod provider;
mod record;
mod released;
mod router;
mod routes;
mod runtime;

pub use cluster::watch::Watched;
pub use cluster::{Cluster, heartbeats};
pub use components::health::Status;
pub use control_plane::Access;
#[doc(hidden)]
pub use egress::{RELAY_COMMAND, relay};
pub use error::{Error, Result};
#[doc(inline)]
pub use kwok_client::{EtcdAccess, EtcdTls};
pub use layout::{ClusterName, DEFAULT_NAME, Layout, WorkDir};
pub use lifecycle::{
    Artifact, ClusterSpec, Created, DEFAULT_WAIT, Deletion, Locked, REAPER_COMMAND, list_artifacts,
    list_artifacts_with, reap,
};
pub use pki::{ADMIN_GROUP, ADMIN_USER};
#[doc(hidden)]
pub use plan::simulator_flags::simulator_flags;
pub use process::Identity;
pub use provider::Provider;
#[allow(deprecated)]
pub use released::{Creation, Simulator, create, delete, describe_create, settle};
#[doc(hidden)]
pub use router::{RouterSettings, run_router, table::Route};
pub use runtime::LogMode;
