//! A Kubernetes API client for untyped objects.
//!
//! Objects are plain JSON, so fields that this build has never heard of survive a round trip.
//! Nothing is retried unless the caller asks: only the caller knows whether a write is safe to repeat.

mod client;
mod discovery;
mod error;
#[doc(hidden)]
pub mod etcd;
mod exec_plugin;
mod follow;
mod https;
mod kubeconfig;
mod lean;
mod list;
mod mirror;
mod process;
mod proxy;
mod released;
mod request;
mod resource;
mod retry;
mod rights;
mod service_ranges;
#[doc(hidden)]
pub mod set_aside;
#[doc(hidden)]
pub mod spans;
mod traced;
mod transport;
mod unreadable;
mod watch;

pub use client::Client;
pub use discovery::Discovery;
pub use error::Error;
#[doc(inline)]
pub use etcd::{EtcdAccess, EtcdTls};
pub use https::install_crypto;
pub use list::{Page, Pages};
pub use process::work_in_bursts;
#[allow(deprecated)]
pub use released::Change;
pub use request::{Method, PatchType, Request};
pub use resource::Resource;
pub use transport::Transport;
pub use watch::{Watch, WatchEvent};
#[doc(hidden)]
pub use {
    follow::{Followed, Update},
    lean::Lean,
    mirror::Mirror,
    process::raise_open_file_limit,
    proxy::proxy_for,
    retry::{Backoff, TimedOut, wait_for},
    rights::MissingRight,
    unreadable::Unreadable,
};
