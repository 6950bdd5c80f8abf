//! Simulated Kubernetes clusters for Rust tests: a real control plane, and no kubelets.
//!
//! ```
//! use std::time::Duration;
//! use kwok::{Cluster, Scale, Snapshot};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::builder().nodes(3).create().await?;
//! assert!(cluster.kubeconfig_path().exists()); // for kube, kubectl or the program under test
//!
//! let directory = tempfile::tempdir()?;
//! let empty = Snapshot::etcd(directory.path().join("empty.db"));
//! cluster.save(&empty).await?;
//!
//! let pods = Scale::pods(10).wait(Duration::from_secs(120));
//! assert_eq!(cluster.scale(&pods).await?.created, 10);
//! cluster.restore(&empty).await?;
//! assert_eq!(cluster.scale(&pods).await?.created, 10);
//! # Ok(())
//! # } // Here the cluster is deleted.
//! ```
//!
//! A cluster's simulator is a process of its own, so `kwokctl` must be installed: see
//! [`Environment::launcher`]. The functions need a tokio runtime with I/O and time enabled.
//!
//! The library prints nothing: warnings and progress go to a [`progress::Reporter`]. It leaves
//! SIGINT and SIGTERM alone, and edits your kubeconfig only if asked to.

#![deny(missing_docs)]

mod access;
mod clock;
mod cluster;
mod create;
mod environment;
mod external;
mod failure;
mod idle_flags;
#[doc(hidden)]
pub mod internal;
mod launcher;
mod overview;
mod recording;
mod reset;
mod route;
mod scale;
mod simulation;
mod snapshot;
mod status;
mod with;

pub use clock::{Advance, Clock, Driver, Hold, Member};
pub use cluster::Cluster;
pub use create::ClusterBuilder;
pub use environment::Environment;
pub use external::ExternalCluster;
pub use failure::{Failure, Heal, Hit};
pub use kwok_api::{Error, ErrorKind};
#[doc(inline)]
pub use kwok_engine::failure::FailureKind;
pub use overview::{Census, Failing, Fullness, Overview};
#[doc(hidden)]
pub use recording::Controls;
pub use recording::{Recorded, Recorder, Recording, Replay, Replayed};
pub use reset::{Reset, State};
pub use route::{Route, Routed};
pub use scale::{Scale, Scaled};
pub use snapshot::{Export, Restored, Saved, Snapshot};
pub use status::{Component, Status};
pub use with::Ran;

/// What slow work reports while it runs. See [`Environment::reporter`].
pub mod progress {
    pub use kwok_api::progress::{Event, Reporter, Unit};
}

/// The result of everything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;
