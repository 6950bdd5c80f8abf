//! Sending the apiserver's calls for a Service to a program on this machine.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kwok_api::{Error, ErrorKind};

use crate::Result;
use crate::cluster::Cluster;

/// Where the apiserver's calls for one Service go: admission webhooks, conversions and aggregated APIs.
/// As `kwokctl route`.
///
/// ```no_run
/// # async fn example(cluster: kwok::Cluster) -> kwok::Result<()> {
/// let to = std::net::SocketAddr::from(([127, 0, 0, 1], 9443));
/// let route = kwok::Route::new("default", "web", to).certificate_directory("certs");
/// cluster.route(&route).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    namespace: String,
    service: String,
    port: Option<u16>,
    to: SocketAddr,
    certificate_directory: Option<PathBuf>,
}

/// A route that a cluster has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Routed {
    /// The Service's namespace.
    pub namespace: String,
    /// The Service's name.
    pub service: String,
    /// The Service's port, if the route is for only one.
    pub port: Option<u16>,
    /// `HOST:PORT`, where the host may be a container.
    pub to: String,
    /// The component that serves it, unless it is a [`Route`].
    pub component: Option<String>,
}

impl Route {
    /// Neither the Service nor the program has to be there yet.
    pub fn new(namespace: &str, service: &str, to: SocketAddr) -> Self {
        Self {
            namespace: namespace.to_owned(),
            service: service.to_owned(),
            port: None,
            to,
            certificate_directory: None,
        }
    }

    /// Only the calls for this port of the Service.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Writes `tls.crt`, `tls.key` and `ca.crt` there, and has the apiserver trust them. Without
    /// it, the program and the objects' `caBundle` must agree on a certificate of their own.
    pub fn certificate_directory(mut self, directory: impl AsRef<Path>) -> Self {
        self.certificate_directory = Some(directory.as_ref().to_owned());
        self
    }

    fn stored(&self) -> Result<kwok_cluster::Route> {
        if self.to.port() == 0 || self.port == Some(0) {
            return Err(Error::of(
                ErrorKind::Input,
                "a route cannot have the port 0",
            ));
        }
        let mut to = self.to;
        if to.ip().is_unspecified() {
            to.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        Ok(kwok_cluster::Route {
            namespace: self.namespace.clone(),
            service: self.service.clone(),
            port: self.port,
            to: to.to_string(),
            certificate_directory: self.certificate_directory.clone(),
            ..kwok_cluster::Route::default()
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(port) = self.port {
            write!(f, "port {port} of ")?;
        }
        let (namespace, service) = (&self.namespace, &self.service);
        write!(f, "the Service {namespace}/{service} to {}", self.to)
    }
}

impl Cluster {
    /// Adds a route, in place of any for the same Service and port. It holds for objects that are
    /// applied later, and through stops and restores.
    ///
    /// A cluster's first route restarts its apiserver, unless it was created with the component
    /// `kwok-router`.
    pub async fn route(&self, route: &Route) -> Result<()> {
        let route = route.stored()?;
        Box::pin(async { self.lock().await?.route(route).await }).await
    }

    /// Removes a Service's routes, or that of one `port`. Says whether there was any.
    pub async fn unroute(&self, namespace: &str, service: &str, port: Option<u16>) -> Result<bool> {
        Box::pin(async { self.lock().await?.unroute((namespace, service), port).await }).await
    }

    /// Every route, those of add-ons included.
    pub fn routes(&self) -> Result<Vec<Routed>> {
        let routed = |route: kwok_cluster::Route| Routed {
            namespace: route.namespace,
            service: route.service,
            port: route.port,
            to: route.to,
            component: route.component,
        };
        Ok(self.inspect()?.routes()?.into_iter().map(routed).collect())
    }

    #[doc(hidden)]
    pub fn check_route(&self, route: &Route) -> Result<()> {
        self.inspect()?.check_route(&route.stored()?)
    }
}
