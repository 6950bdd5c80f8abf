//! Makes the Kubernetes API misbehave for one client. A [`Proxy`] is what `kwokctl proxy` runs, and
//! [`Explore`] is `kwokctl explore`.
//!
//! ```
//! use kwok_faults::Proxy;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> kwok::Result<()> {
//! let cluster = kwok::Cluster::builder().create().await?;
//! let faults = "errors=10%,lost-replies=5%:verb=create".parse()?;
//! let proxy = Proxy::to(cluster.kubeconfig_path()).faults(faults).seed(1).start().await?;
//! assert!(proxy.kubeconfig_path().exists()); // for the program under test
//! assert!(proxy.summary().hot_loops.is_empty());
//! # Ok(())
//! # }
//! ```

#![deny(missing_docs)]

mod explore;
mod proxy;

pub use explore::{Difference, Explore, Finding, Outcome, Symptom};
pub use proxy::{Faults, HotLoop, Proxy, ProxyBuilder, Requests, Summary};

fn bad_input(message: impl Into<String>) -> kwok::Error {
    kwok::Error::of(kwok::ErrorKind::Input, message)
}

/// What these locks guard is whole between any two statements, so a holder's panic does no harm.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
