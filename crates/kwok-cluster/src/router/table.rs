//! `router/routes.json`: where each Service's calls go. A router reads it when it starts.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, ErrorKind};
use crate::{Error, Result};

/// In the cluster's directory.
pub(crate) const DIRECTORY: &str = "router";
pub(crate) const FILE: &str = "router/routes.json";
const VERSION: u64 = 1;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Table {
    version: u64,
    pub(crate) routes: Vec<Route>,
    pub(crate) secrets: Vec<SecretDirectory>,
}

#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    pub namespace: String,
    pub service: String,
    /// The Service's port. Without one, all that have no route of their own.
    pub port: Option<u16>,
    /// `HOST:PORT`
    pub to: String,
    /// `to` is as the host sees it, and otherwise as the router does.
    pub on_host: bool,
    /// It serves a certificate of the cluster's authority.
    pub has_our_certificate: bool,
    pub certificate_directory: Option<PathBuf>,
    /// The component that declares it. The others are the user's.
    pub component: Option<String>,
}

/// A directory that follows a Secret, as a pod's volume would.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct SecretDirectory {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// As the router sees it.
    pub(crate) directory: PathBuf,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            version: VERSION,
            routes: Vec::new(),
            secrets: Vec::new(),
        }
    }
}

impl Table {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let damaged = format!("{} is damaged", path.display());
        let value: serde_json::Value =
            serde_json::from_slice(&fs_err::read(path)?).context(&damaged)?;
        if value["version"].as_u64() > Some(VERSION) {
            let message = format!("{} was written by a newer kwokctl", path.display());
            return Err(Error::of(ErrorKind::Unsupported, message).hint("use that one"));
        }
        serde_json::from_value(value).context(&damaged)
    }

    pub(crate) fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self).context("cannot store the routes")? + "\n")
    }
}

impl Route {
    pub(crate) fn is_for(&self, namespace: &str, service: &str) -> bool {
        self.namespace == namespace && self.service == service
    }
}

pub(crate) fn find<'a>(
    routes: &'a [Route],
    (namespace, service): (&str, &str),
    port: u16,
) -> Option<&'a Route> {
    let of_service = || routes.iter().filter(|it| it.is_for(namespace, service));
    let exact = of_service().find(|it| it.port == Some(port));
    exact.or_else(|| of_service().find(|it| it.port.is_none()))
}

/// The names that a Service's certificate holds. The apiserver checks the first.
pub(crate) fn host_names(namespace: &str, service: &str) -> [String; 2] {
    let name = format!("{service}.{namespace}.svc");
    [name.clone(), name + ".cluster.local"]
}

/// Refuses what Kubernetes would not take as a namespace and the name of a Service.
pub(crate) fn check_names(namespace: &str, service: &str) -> Result<()> {
    for (what, name) in [("namespace", namespace), ("Service", service)] {
        let is_label = (1..=63).contains(&name.len())
            && name.trim_matches('-') == name
            && (name.bytes()).all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !is_label {
            let message = format!("{name:?} cannot be the name of a {what}");
            return Err(Error::of(ErrorKind::Input, message)
                .hint("use up to 63 small letters, digits and '-'"));
        }
    }
    Ok(())
}
