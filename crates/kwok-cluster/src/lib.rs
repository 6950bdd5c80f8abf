//! Local control planes: plans, PKI, artifacts, kubeconfig, runtimes and etcd snapshots. Never prints.

pub mod artifacts;
mod backends;
mod checkpoint;
mod cluster;
mod error;
mod etcd;
mod files;
mod health;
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
mod record;
mod runtime;

pub use cluster::{Access, Cluster, Simulator, heartbeats};
pub use error::{Error, Result};
pub use etcd::{EtcdAccess, EtcdTls};
pub use health::Status;
pub use layout::{ClusterName, DEFAULT_NAME, Layout, WorkDir};
pub use lifecycle::{
    Artifact, Created, Creation, DEFAULT_WAIT, Deletion, Locked, REAPER_COMMAND, create, delete,
    describe_create, list_artifacts, reap, settle,
};
pub use pki::{ADMIN_GROUP, ADMIN_USER};
#[doc(hidden)]
pub use plan::simulator_flags::simulator_flags;
pub use process::Identity;
pub use runtime::LogMode;
