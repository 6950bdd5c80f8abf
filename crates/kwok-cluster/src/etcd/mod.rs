//! Reaching a cluster's etcd. Its tools run on the host, whatever the runtime.

mod snapshot;
mod space;

use std::path::PathBuf;
use std::process::Command;

use crate::artifacts::Program;
use crate::health::base_url;
use crate::names::ETCD;
use crate::plan::needs;
use crate::{Cluster, Error, Result};

/// How a host process talks to etcd.
#[derive(Clone, Debug)]
pub struct EtcdAccess {
    /// Such as `https://127.0.0.1:32000`. It serves gRPC, and the same as JSON under `/v3`.
    pub url: String,
    /// The prefix of the apiserver's keys, such as `/registry`.
    pub prefix: String,
    /// Absent when the user asked for an open etcd port.
    pub tls: Option<EtcdTls>,
}

#[derive(Clone, Debug)]
pub struct EtcdTls {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl EtcdAccess {
    pub fn etcdctl_args(&self) -> Vec<String> {
        let files = self.tls.iter().flat_map(|tls| {
            [
                ("cacert", &tls.ca),
                ("cert", &tls.certificate),
                ("key", &tls.key),
            ]
        });
        let flags = files.map(|(flag, path)| format!("--{flag}={}", path.display()));
        std::iter::once(format!("--endpoints={}", self.url))
            .chain(flags)
            .collect()
    }
}

impl Cluster {
    pub fn etcd(&self) -> Result<EtcdAccess> {
        let url = base_url(self.component(ETCD)?)
            .ok_or_else(|| Error::new("etcd has no port on the host"))?;
        let tls = url.starts_with("https:").then(|| EtcdTls {
            ca: self.layout.pki("etcd-ca.crt"),
            certificate: self.layout.pki("etcd-client.crt"),
            key: self.layout.pki("etcd-client.key"),
        });
        Ok(EtcdAccess {
            url,
            prefix: self.options().etcd_prefix.clone().unwrap_or_default(),
            tls,
        })
    }

    /// etcdctl, pointed at this cluster.
    pub async fn etcdctl(&self) -> Result<Command> {
        let mut command = self
            .etcd_tool(Program::ETCDCTL, &self.options().etcdctl_binary)
            .await?;
        command.args(self.etcd()?.etcdctl_args());
        Ok(command)
    }

    /// An unknown version counts as the newest.
    fn etcd_version(&self) -> Option<semver::Version> {
        self.component(ETCD).ok()?.version.as_ref()?.parse().ok()
    }

    /// A tool of the same release as the server: a newer one can write data that the server cannot read.
    async fn etcd_tool(&self, program: Program, location: &Option<String>) -> Result<Command> {
        let mut request = needs::etcd(self.options(), program, location);
        request.beside.clone_from(&self.component(ETCD)?.binary);
        if let Some(version) = self.etcd_version() {
            (request.version, request.version_chosen) = (
                format!("{}.{}.{}", version.major, version.minor, version.patch),
                true,
            );
        }
        let mut command = Command::new(self.artifacts()?.get(&request).await?.path);
        // Variables meant for another etcd would conflict with our flags.
        for name in ["ENDPOINTS", "CACERT", "CERT", "KEY"] {
            command.env_remove(format!("ETCDCTL_{name}"));
        }
        if self.etcd_version().is_some_and(|version| version.minor < 6) {
            command.env("ETCDCTL_API", "3");
        }
        Ok(command)
    }
}
