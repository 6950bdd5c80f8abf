//! A cluster that exists, and what can be read from it without changing it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kwok_api::Document;
use kwok_api::config::{self, Config};
use kwok_api::kwokctl::{self, Component, KwokctlConfiguration, Options};
use kwok_api::progress::Reporter;
use kwok_client::Client;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::artifacts::{self, Artifacts};
use crate::backends::Backends;
use crate::error::{Context, unknown};
use crate::health::{base_url, host_endpoint};
use crate::kubeconfig::{Entry, Pem};
use crate::names::{APISERVER, INSECURE_PROXY, SIMULATOR};
use crate::plan::needs;
use crate::plan::settings::lease_seconds;
use crate::record::Record;
use crate::runtime::LogMode;
use crate::runtime::binary::copy_log;
use crate::{Error, Layout, Provider, Result, files, pki};

pub struct Cluster {
    pub(crate) layout: Layout,
    pub(crate) record: Record,
    pub(crate) config: KwokctlConfiguration,
    /// The rest of `kwok.yaml`.
    pub(crate) documents: Config,
    pub(crate) backends: Backends,
    pub(crate) provider: Provider,
    pub(crate) progress: Reporter,
}

/// How a cluster's simulator is set up.
#[derive(Clone, Debug)]
pub struct Simulator {
    /// What nodes give as their Hostname address.
    pub node_name: String,
    /// What nodes give as their kubelet port.
    pub node_port: u16,
    /// Where a host process reaches it, such as `http://127.0.0.1:32001`.
    pub url: String,
    /// 0 when leases are off.
    pub lease_seconds: u64,
    pub lease_identity: String,
}

/// The node lease, and the least time between heartbeats, once the heartbeat factor is applied.
pub fn heartbeats(options: &Options) -> (Duration, Duration) {
    (
        Duration::from_secs(lease_seconds(options)),
        options.status_frequency().unwrap_or_default(),
    )
}

/// What `get kubeconfig` may vary.
#[derive(Clone, Debug)]
pub struct Access {
    /// `host` or `host:port`.
    pub host: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub user: String,
    pub groups: Vec<String>,
}

impl Cluster {
    pub(crate) fn read(layout: &Layout, provider: &Provider) -> Result<Self> {
        let record = Record::read(layout)?.ok_or_else(|| no_such_cluster(layout))?;
        if !layout.config_file().exists() {
            return Err(Error::new(format!(
                "the cluster \"{}\" has no kwok.yaml",
                layout.name()
            ))
            .hint("wait until it is created, or delete it and create it again"));
        }
        let mut documents = Config::from_documents(config::read(layout.config_file())?)?;
        let (mut config, _) = documents.decode_merged::<KwokctlConfiguration>(kwokctl::KIND)?;
        documents
            .documents
            .retain(|document| document.kind() != kwokctl::KIND);
        // The launcher is the simulator, and may have been moved since.
        let is_own = |component: &&mut Component| {
            component
                .args
                .first()
                .is_some_and(|first| first == SIMULATOR)
        };
        let own_binary = config
            .components
            .iter_mut()
            .find(is_own)
            .and_then(|own| own.binary.as_mut());
        if let Some(binary) = own_binary.filter(|binary| !binary.exists())
            && let Ok(launcher) = provider.launcher()
        {
            *binary = launcher;
        }
        let backends = Backends::open(&record.runtime, layout)?;
        Ok(Self {
            layout: layout.clone(),
            record,
            config,
            documents,
            backends,
            provider: provider.clone(),
            progress: provider.reporter.clone(),
        })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Tells it from an earlier or later cluster of the same name.
    #[doc(hidden)]
    pub fn id(&self) -> &str {
        &self.record.id
    }

    pub fn runtime(&self) -> &str {
        &self.backends.name
    }

    /// As resolved at creation.
    pub fn options(&self) -> &Options {
        &self.config.options
    }

    /// The version of kwokctl that created it.
    pub fn created_by(&self) -> Option<&str> {
        self.config
            .status
            .as_ref()
            .map(|status| status.version.as_str())
    }

    /// The simulator's configuration: the stages and other documents given at creation.
    pub fn simulator_config(&self) -> &Config {
        &self.documents
    }

    /// In the order of starting.
    pub fn components(&self) -> &[Component] {
        &self.config.components
    }

    pub fn component(&self, name: &str) -> Result<&Component> {
        self.components()
            .iter()
            .find(|component| component.name == name)
            .ok_or_else(|| {
                let names: Vec<&str> = self
                    .components()
                    .iter()
                    .map(|component| component.name.as_str())
                    .collect();
                unknown("component", name, &names)
            })
    }

    /// The administrator's client.
    pub async fn client(&self) -> Result<Client> {
        Client::from_kubeconfig(&self.layout.kubeconfig(), "kwokctl")
            .await
            .context("cannot connect to the cluster")
    }

    /// `None` if the simulator is disabled.
    pub fn simulator(&self) -> Option<Simulator> {
        let component = self.component(SIMULATOR).ok()?;
        Some(Simulator {
            node_name: flag(component, "node-name")?.to_owned(),
            node_port: flag(component, "node-port")?.parse().ok()?,
            url: base_url(component)?,
            lease_seconds: flag(component, "node-lease-duration-seconds")?
                .parse()
                .ok()?,
            lease_identity: flag(component, "lease-identity")?.to_owned(),
        })
    }

    /// A client for the simulator's own port, with the certificate that its guarded routes ask for.
    pub async fn simulator_client(&self) -> Result<Client> {
        let server = format!("https://{}", self.endpoint("kwok-controller", "http")?);
        let [ca, certificate, key] = ["ca.crt", "kubelet-client.crt", "kubelet-client.key"]
            .map(|file| self.layout.pki(file));
        Client::with_certificate(&server, &ca, (&certificate, &key), "kwokctl")
            .await
            .map_err(|error| Error::new(error.to_string()))
    }

    /// Where a host process reaches a component's port, given by name or number.
    pub fn endpoint(&self, component: &str, port: &str) -> Result<SocketAddr> {
        let ports = &self.component(component)?.ports;
        let by_host_port = || {
            ports
                .iter()
                .find(|known| port.parse() == Ok(known.host_port))
        };
        let Some(found) = self.component(component)?.port(port).or_else(by_host_port) else {
            let known: Vec<String> = ports
                .iter()
                .map(|port| format!("{} ({})", port.name, port.port))
                .collect();
            return Err(Error::new(format!("{component} has no port {port:?}"))
                .hint(format!("its ports are: {}", known.join(", "))));
        };
        host_endpoint(found).ok_or_else(|| {
            Error::new(format!("the port {port:?} of {component} is not published"))
                .hint("give it a hostPort")
        })
    }

    pub(crate) fn artifacts(&self) -> Result<Artifacts> {
        self.provider.artifacts(&self.layout, self.options())
    }

    /// A kubectl that suits the cluster.
    pub async fn kubectl(&self) -> Result<PathBuf> {
        let path = self.artifacts()?.get(&self.kubectl_request()?).await?.path;
        // Scripts written for upstream look for it here. kubectl itself works without the link.
        let link = self.layout.join("bin/kubectl");
        if !link.exists() {
            let _ = files::create_private_dir(&self.layout.join("bin"));
            let _ = files::remove(&link);
            let _ = std::os::unix::fs::symlink(&path, link);
        }
        Ok(path)
    }

    fn kubectl_request(&self) -> Result<artifacts::Request> {
        let mut request = needs::kubectl(self.options());
        request
            .beside
            .clone_from(&self.component(APISERVER)?.binary);
        Ok(request)
    }

    /// Makes `bin/kubectl` if `PATH` has none. Only a kubectl that the user named is worth a download.
    pub(crate) async fn link_kubectl(&self) -> Result<()> {
        if artifacts::find_executable(&artifacts::search_path(), "kubectl").is_some() {
            return Ok(());
        }
        let request = self.kubectl_request()?;
        let preview = self.artifacts()?.preview(&request).await;
        let is_at_hand = preview.is_ok_and(|preview| preview.fetch.is_none());
        if (is_at_hand || request.explicit().is_some())
            && let Err(error) = self.kubectl().await
        {
            self.progress.warn(error.during("there is no bin/kubectl"));
        }
        Ok(())
    }

    /// The context for the user's own kubeconfig, which names its certificates by path.
    pub(crate) fn user_context(&self) -> Result<Entry> {
        let name = self.layout.project();
        if let (Some(true), Ok(proxy)) = (
            self.options().insecure_kubeconfig,
            self.endpoint(INSECURE_PROXY, "http"),
        ) {
            return Ok(Entry {
                name,
                server: format!("http://{proxy}"),
                ..Entry::default()
            });
        }
        let file = |name| Some(Pem::File(self.layout.pki(name)));
        Ok(Entry {
            name,
            server: format!("https://{}", self.endpoint(APISERVER, "https")?),
            certificate_authority: file("ca.crt"),
            insecure_skip_tls_verify: false,
            client_certificate: file("admin.crt"),
            client_key: file("admin.key"),
        })
    }

    /// A whole kubeconfig with its certificates inside. Any user but the administrator gets a new one.
    pub fn kubeconfig_for(&self, access: &Access) -> Result<String> {
        let endpoint = self.endpoint(APISERVER, "https")?;
        let authority = match access.host.as_deref() {
            None | Some("") => endpoint.to_string(),
            Some(host) => match host.parse::<std::net::IpAddr>() {
                Ok(address) => SocketAddr::new(address, endpoint.port()).to_string(),
                Err(_) if host.contains(':') && !host.ends_with(']') => host.to_owned(),
                Err(_) => format!("{host}:{}", endpoint.port()),
            },
        };
        let server = format!("https://{authority}");
        if authority.contains('/') || url::Url::parse(&server).is_err() {
            return Err(Error::new(format!(
                "{:?} is not a host",
                access.host.as_deref().unwrap_or_default()
            ))
            .hint("write it as HOST or HOST:PORT"));
        }
        let pair = match access.user == pki::ADMIN_USER && access.groups == [pki::ADMIN_GROUP] {
            true => pki::read_pair(&self.layout, "admin")?,
            false => pki::mint(&self.layout, &access.user, &access.groups)?,
        };
        let ca = fs_err::read_to_string(self.layout.pki("ca.crt"))?;
        let entry = self_contained(&self.layout, server, ca, pair);
        Ok(Entry {
            insecure_skip_tls_verify: access.insecure_skip_tls_verify,
            ..entry
        }
        .to_yaml())
    }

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
        if let Some(apiserver) = self.apiserver_with_audit_on_stdout() {
            return self
                .backends
                .of(apiserver)
                .stdout(apiserver, mode, out)
                .await;
        }
        if !self.layout.log_file(name).exists() {
            return Err(Error::new("this cluster keeps no audit log")
                .hint("create it with --kube-audit-policy FILE"));
        }
        copy_log(&self.layout.log_file(name), mode, out).await
    }

    fn apiserver_with_audit_on_stdout(&self) -> Option<&Component> {
        let apiserver = self.component(APISERVER).ok();
        apiserver.filter(|apiserver| crate::runtime::volumes::audit_is_on_stdout(apiserver))
    }

    /// Writes the configuration, the runtime's description and every log into a directory.
    pub async fn export_logs(&self, directory: &Path) -> Result<()> {
        let config = directory.join("kwok.yaml");
        if config.exists() {
            return Err(Error::new(format!("{} already exists", config.display()))
                .hint("export into another directory"));
        }
        let description = self.backends.chosen.probe().await?;
        for failure in self.save_logs(&directory.join("components")).await? {
            self.progress.warn(failure);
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

    /// The content of `kwok.yaml`.
    pub(crate) fn rewrite_config(&self) -> Result<()> {
        let rest = self
            .documents
            .documents
            .iter()
            .map(|document: &Document| &document.value);
        files::write_private(
            &self.layout.config_file(),
            crate::plan::config_text(&self.config, rest)?,
        )
    }
}

/// The value of a component's last `--name=value`.
pub(crate) fn flag<'a>(component: &'a Component, name: &str) -> Option<&'a str> {
    component.args.iter().rev().find_map(|arg| {
        arg.strip_prefix("--")?
            .strip_prefix(name)?
            .strip_prefix('=')
    })
}

pub(crate) fn self_contained(
    layout: &Layout,
    server: String,
    ca: String,
    client: pki::Pair,
) -> Entry {
    Entry {
        name: layout.project(),
        server,
        certificate_authority: Some(Pem::Inline(ca)),
        insecure_skip_tls_verify: false,
        client_certificate: Some(Pem::Inline(client.certificate)),
        client_key: Some(Pem::Inline(client.key)),
    }
}

pub(crate) fn no_such_cluster(layout: &Layout) -> Error {
    let others = layout.work_dir().list().unwrap_or_default();
    let names: Vec<&str> = others.iter().map(|other| other.name().as_str()).collect();
    Error::new(format!("there is no cluster \"{}\"", layout.name())).hint(match names.is_empty() {
        true => format!("create it with: {}", layout.command("create cluster")),
        false => format!("choose one with --name: {}", names.join(", ")),
    })
}
