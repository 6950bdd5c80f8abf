//! Ways into a cluster: kubeconfigs, ports, tools and logs.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use kwok_api::{Error, ErrorKind, config};
use kwok_cluster::{ADMIN_GROUP, ADMIN_USER, Access, LogMode};
use tokio::io::AsyncWrite;

use crate::Result;
use crate::cluster::Cluster;

impl Cluster {
    /// The file that holds the administrator's kubeconfig.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.layout.kubeconfig()
    }

    /// The administrator's kubeconfig as YAML, with its certificates inside.
    pub fn kubeconfig(&self) -> Result<String> {
        self.kubeconfig_for(ADMIN_USER, &[ADMIN_GROUP])
    }

    /// A kubeconfig with a new certificate for this user, who has whatever rights RBAC gives them.
    pub fn kubeconfig_for(&self, user: &str, groups: &[&str]) -> Result<String> {
        self.kubeconfig_with(&Access {
            host: None,
            insecure_skip_tls_verify: false,
            user: user.to_owned(),
            groups: groups.iter().map(|&group| group.to_owned()).collect(),
        })
    }

    /// Where this process reaches a component's port, given by its name or number, as in
    /// `endpoint("kube-scheduler", "https")`.
    pub fn endpoint(&self, component: &str, port: &str) -> Result<SocketAddr> {
        self.inspect()?.endpoint(component, port)
    }

    /// A kubectl that suits the cluster and is pointed at it. It is downloaded if need be, and
    /// runs on the cluster's clock.
    pub async fn kubectl(&self) -> Result<Command> {
        let cluster = self.open().await?;
        let program = cluster.kubectl().await?;
        let mut command = cluster.command_on_clock("kubectl", program.as_os_str())?;
        let kubeconfig = self.kubeconfig_path();
        // A variable, since kubectl finds its plugins only when no flag comes before their name.
        command.env("KUBECONFIG", &kubeconfig);
        if kubeconfig.to_string_lossy().contains(':') {
            command.arg("--kubeconfig").arg(kubeconfig);
        }
        Ok(command)
    }

    /// Likewise etcdctl, for the cluster's etcd.
    pub async fn etcdctl(&self) -> Result<Command> {
        self.open().await?.etcdctl().await
    }

    /// The log of a component so far, or for `audit` the audit log.
    pub async fn logs(&self, component: &str) -> Result<String> {
        let mut log = Vec::new();
        self.copy_logs(component, LogMode::Current, &mut log)
            .await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// Writes the configuration and every component's log into `directory`.
    pub async fn export_logs(&self, directory: impl AsRef<Path>) -> Result<()> {
        self.open().await?.export_logs(directory.as_ref()).await
    }
}

/// For kwokctl.
#[doc(hidden)]
impl Cluster {
    pub fn kubeconfig_with(&self, access: &Access) -> Result<String> {
        let cluster = self.inspect()?;
        if access.user.is_empty() {
            return Err(Error::of(ErrorKind::Input, "--user cannot be empty"));
        }
        cluster.kubeconfig_for(access)
    }

    pub async fn copy_logs(
        &self,
        component: &str,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        self.open().await?.logs(component, mode, out).await
    }

    /// Where `export logs` writes, given its argument.
    pub fn export_directory(&self, parent: Option<PathBuf>) -> PathBuf {
        match parent {
            Some(parent) => config::expand_home(parent).join(self.name()),
            None => self.layout.dir().join("export/logs"),
        }
    }

    /// For a dry run, which looks for no program.
    pub fn describe_kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.arg("--kubeconfig").arg(self.kubeconfig_path());
        command
    }

    pub fn describe_etcdctl(&self) -> Result<Command> {
        let mut command = Command::new("etcdctl");
        command.args(self.inspect()?.etcd()?.etcdctl_args());
        Ok(command)
    }
}
