//! A Kubernetes API client for untyped objects.
//!
//! Objects are plain JSON, so fields that this build has never heard of survive a round trip.
//! Nothing is retried unless the caller asks: only the caller knows whether a write is safe to repeat.

mod bursts;
mod client;
mod discovery;
mod error;
mod follow;
mod https;
mod lean;
mod list;
mod request;
mod resource;
mod watch;

pub use bursts::work_in_bursts;
pub use client::{Client, Transport};
pub use discovery::Discovery;
pub use error::Error;
pub use follow::Change;
pub use https::install_crypto;
pub use list::{Page, Pages};
pub use request::{Method, PatchType, Request};
pub use resource::Resource;
pub use watch::{Watch, WatchEvent};
