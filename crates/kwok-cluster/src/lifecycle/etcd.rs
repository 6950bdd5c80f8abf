//! A cluster's etcd: reaching it, saving it, and its quota.

use std::path::{Path, PathBuf};
use std::process::Command;

use kwok_api::{ErrorKind, shell};
use kwok_client::EtcdAccess;
use kwok_client::etcd::Etcd;

use crate::artifacts::{Program, Request};
use crate::components::flag;
use crate::etcd::space::QUOTA_FLAG;
use crate::etcd::{file, tools};
use crate::names::ETCD;
use crate::plan::needs;
use crate::plan::settings::parse_quota;
use crate::runtime::State;
use crate::{Cluster, Error, Locked, Result, files};

impl Cluster {
    pub fn etcd(&self) -> Result<EtcdAccess> {
        self.require_own("access to etcd")?;
        self.control_plane
            .etcd(self.component_set())
            .ok_or_else(|| {
                Error::of(
                    ErrorKind::Unsupported,
                    "this cluster's etcd is out of reach",
                )
            })
    }

    /// etcdctl, pointed at this cluster. It runs on the host, whatever the runtime.
    pub async fn etcdctl(&self) -> Result<Command> {
        let args = self.etcd()?.etcdctl_args();
        let mut command = self.etcd_tool(Program::ETCDCTL).await?;
        command.args(args);
        Ok(command)
    }

    /// The file appears whole, checked and private, or not at all. An existing file is refused.
    pub async fn save_etcd_snapshot(&self, path: &Path) -> Result<()> {
        self.check_etcd_save()?;
        let path = files::absolute(path)?;
        file::refuse_existing(&path)?;
        if !self.etcd_runs().await? {
            let start = self.layout.command("start cluster");
            return Err(Error::of(ErrorKind::ComponentStopped, "etcd is stopped")
                .hint(format!("start it with: {start}")));
        }
        let task = self.reporter().begin("Saving the snapshot");
        let (etcd, hold) = (Etcd::new(self.etcd()?), self.hold_clock()?);
        if hold.is_some() {
            match file::note_offset(&etcd, self.clock_offset()?).await {
                // A snapshot is one of the ways out of that.
                Err(error) if error.kind() == ErrorKind::StorageFull => self
                    .reporter()
                    .warn("etcd is full, so the snapshot lacks the clock's offset"),
                noted => noted?,
            }
        }
        file::save(&etcd, &path, &task).await
    }

    fn check_etcd_save(&self) -> Result<()> {
        let checked = self.require_own("an etcd snapshot");
        checked.map_err(|error| error.hint("save its objects with --format k8s"))
    }

    pub fn describe_etcd_save(&self, path: &Path) -> Result<String> {
        self.check_etcd_save()?;
        Ok(format!(
            "etcdctl \\\n  --endpoints={} \\\n  snapshot \\\n  save \\\n  {}\n",
            shell::quote(&self.etcd()?.url),
            shell::path(path)
        ))
    }

    pub(crate) async fn etcd_runs(&self) -> Result<bool> {
        let etcd = self.component(ETCD)?;
        Ok(self.backends.of(etcd).state(etcd).await? == State::Running)
    }

    pub(crate) fn etcd_version(&self) -> Option<semver::Version> {
        self.component(ETCD).ok()?.version.as_ref()?.parse().ok()
    }

    /// A tool of the same release as the server: a newer one can write data that the server cannot read.
    pub(crate) fn etcd_tool_request(&self, program: Program) -> Result<Request> {
        let options = self.options();
        let location = match program == Program::ETCDUTL {
            true => &options.etcdutl_binary,
            false => &options.etcdctl_binary,
        };
        let mut request = needs::etcd(options, program, location);
        let named =
            || Some(PathBuf::from(options.etcd_binary.as_ref()?)).filter(|path| path.is_absolute());
        request.beside = self.component(ETCD)?.binary.clone().or_else(named);
        if let Some(version) = self.etcd_version() {
            request.version = format!("{}.{}.{}", version.major, version.minor, version.patch);
            request.version_chosen = true;
        }
        Ok(request)
    }

    pub(crate) async fn etcd_tool(&self, program: Program) -> Result<Command> {
        let request = self.etcd_tool_request(program)?;
        let tool = self.artifacts()?.get(&request).await?;
        Ok(tools::command(&tool.path, self.etcd_version().as_ref()))
    }
}

impl Locked {
    /// Stores a new quota, and stops the cluster so that its next start uses it.
    pub async fn set_etcd_quota(&mut self, quota: &str) -> Result<()> {
        self.require_own("changing etcd's quota")?;
        let bytes = parse_quota(quota)?.to_string();
        if flag(self.component(ETCD)?, QUOTA_FLAG) == Some(&bytes) {
            return Ok(());
        }
        if self.backends.node.is_some() {
            let message = "under kind, etcd keeps the quota that it was created with";
            return Err(Error::of(ErrorKind::Unsupported, message)
                .hint("save a snapshot, and restore it into a cluster with a larger one"));
        }
        self.stop_all().await?;
        let config = &mut self.cluster.config;
        config.options.etcd_quota_backend_size = Some(quota.to_owned());
        for etcd in config
            .components
            .iter_mut()
            .filter(|component| component.name == ETCD)
        {
            etcd.args
                .retain(|arg| !arg.starts_with(&format!("--{QUOTA_FLAG}=")));
            etcd.args.push(format!("--{QUOTA_FLAG}={bytes}"));
        }
        self.rewrite_config()
    }
}
