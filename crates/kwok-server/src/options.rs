use std::path::PathBuf;

use kwok_api::Document;

use crate::auth::Access;

/// How to serve.
#[derive(Clone, Default)]
pub struct Options {
    /// `host:port`; an empty host is every IPv4 interface.
    pub address: String,
    /// The serving certificate and its key. Without them a self-signed one is made.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Who may use logs, exec, attach, port-forward and `/explain`.
    pub access: Access,
    /// Answers 405 for logs, exec, attach and port-forward.
    pub disable_debugging_handlers: bool,
    /// The configuration's documents. Kinds that are not the server's are passed over.
    pub documents: Vec<Document>,
    /// The kinds that come from the cluster instead, as in `--enable-crds`.
    pub live_kinds: Vec<String>,
    /// Serves `metrics.k8s.io` to these callers: the apiserver, with its front-proxy certificate.
    pub metrics_api: Option<Access>,
    /// Adds the built-in Metric and usage rules for kinds that nothing supplies. `metrics_api` implies it.
    pub default_metrics: bool,
}
