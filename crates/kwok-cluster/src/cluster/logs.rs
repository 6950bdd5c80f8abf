//! The components' logs, and the audit log.

use std::path::Path;

use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::Role;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Cluster;
use crate::error::ErrorKind;
use crate::runtime::binary::copy_log;
use crate::runtime::{LogMode, kind, volumes};
use crate::{Error, Result, files};

impl Cluster {
    /// Copies a component's log, or for `audit` the audit log.
    pub async fn logs(
        &self,
        name: &str,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        if name != "audit" {
            let component = self.component(name)?;
            return self.backends.of(component).logs(component, mode, out).await;
        }
        self.require_own("the audit log")?;
        if let Some(apiserver) = self.apiserver_with_audit_on_stdout() {
            return self
                .backends
                .of(apiserver)
                .stdout(apiserver, mode, out)
                .await;
        }
        if !self.layout.log_file(name).exists() {
            return Err(
                Error::of(ErrorKind::NotFound, "this cluster keeps no audit log")
                    .hint("create it with --kube-audit-policy FILE"),
            );
        }
        copy_log(&self.layout.log_file(name), mode, out).await
    }

    fn apiserver_with_audit_on_stdout(&self) -> Option<&Component> {
        let apiserver = self.component_set().first(Role::Api);
        apiserver.filter(|apiserver| volumes::audit_is_on_stdout(apiserver))
    }

    /// Writes the configuration, the runtime's description and every log into a directory.
    pub async fn export_logs(&self, directory: &Path) -> Result<()> {
        let config = directory.join("kwok.yaml");
        if config.exists() {
            return Err(Error::of(
                ErrorKind::AlreadyExists,
                format!("{} already exists", config.display()),
            )
            .hint("export into another directory"));
        }
        let description = self.backends.chosen.probe().await?;
        for failure in self.save_logs(&directory.join("components")).await? {
            self.reporter().warn(failure);
        }
        files::write_private(
            &directory.join(format!("{}-info.txt", self.runtime())),
            description + "\n",
        )?;
        // Last, so that an export that was cut short can be repeated.
        files::write_private(&config, fs_err::read(self.layout.config_file())?)
    }

    /// Writes `<name>.log` for each log that can be read, and says why the others cannot.
    pub(crate) async fn save_logs(&self, directory: &Path) -> Result<Vec<Error>> {
        files::create_private_dir(directory)?;
        let audit = (self.layout.log_file("audit").exists()
            || self.apiserver_with_audit_on_stdout().is_some())
        .then_some("audit");
        let of_kind = kind::log_file(&self.layout);
        if self.backends.node.is_some() && of_kind.exists() {
            fs_err::copy(of_kind, directory.join("kind.log"))?;
        }
        let mut failures = Vec::new();
        for name in self
            .components()
            .iter()
            .map(|component| component.name.as_str())
            .chain(audit)
        {
            let path = directory.join(format!("{name}.log"));
            let mut file = tokio::fs::File::from_std(fs_err::File::create(&path)?.into());
            if let Err(error) = self.logs(name, LogMode::Current, &mut file).await {
                files::remove(&path)?;
                failures.push(error.during(format_args!("no log of {name}")));
            }
            file.flush().await?;
        }
        Ok(failures)
    }
}
