//! A control plane that is ours: etcd and an apiserver that run as components, with our certificates.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::kwokctl::policy::{Milestone, Role};
use kwok_client::etcd::Etcd;
use kwok_client::{EtcdAccess, EtcdTls};

use super::{Access, ControlPlane};
use crate::components::health::{base_url, host_endpoint};
use crate::components::startup::Startup;
use crate::components::{Components, flag};
use crate::error::ErrorKind;
use crate::etcd::space;
use crate::kubeconfig::{Context, Entry, Pem};
use crate::names::INSECURE_PROXY;
use crate::plan::inputs::Inputs;
use crate::plan::network::API;
use crate::plan::step::Step;
use crate::runtime::Isolation;
use crate::{Error, Layout, Result, files, pki};

const SPACE_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Local;

#[async_trait]
impl ControlPlane for Local {
    fn provided(&self) -> &'static [&'static str] {
        &[]
    }

    fn includes(&self, role: Role) -> bool {
        matches!(role, Role::Store | Role::Api)
    }

    fn provision(&self, inputs: &Inputs) -> Vec<Step> {
        let layout = inputs.layout;
        let mut steps = vec![Step::CreateDirectory(layout.etcd_data())];
        let mut places = vec![(layout.kubeconfig(), inputs.on_host(API), false)];
        if *inputs.isolation != Isolation::None {
            places.push((layout.join("kubeconfig"), inputs.for_peers(API), true));
        }
        let mut with_token = Vec::new();
        for (path, address, for_containers) in places {
            let server = format!("https://{address}");
            with_token.push((layout.token_kubeconfig(for_containers), server.clone()));
            steps.push(Step::WriteKubeconfig { path, server });
        }
        steps.extend(
            inputs
                .settings
                .has_token()
                .then_some(Step::IssueToken(with_token)),
        );
        steps
    }

    async fn start(&self, startup: &Startup<'_>) -> Result<()> {
        let own = startup.components.by_role(|role| self.includes(role));
        tokio::try_join!(startup.supervise(own), self.make_room(startup)).map(drop)
    }

    async fn stop(&self, components: Components<'_>) -> Result<()> {
        for turn in [Role::Api, Role::Store] {
            components
                .stop(components.by_role(|role| role == turn))
                .await?;
        }
        Ok(())
    }

    async fn destroy(&self, layout: &Layout) -> Result<()> {
        files::remove(&layout.etcd_data())
    }

    fn admin_context(&self, components: Components<'_>) -> Result<Context> {
        let (layout, name) = (components.layout, components.layout.project());
        let proxy = components.all().iter().find(|it| it.name == INSECURE_PROXY);
        let is_insecure = components.config.options.insecure_kubeconfig == Some(true);
        if let Some(server) = proxy.and_then(base_url).filter(|_| is_insecure) {
            return Ok(Entry {
                name,
                server,
                ..Entry::default()
            }
            .context());
        }
        let file = |name| Some(Pem::File(layout.pki(name)));
        Ok(Entry {
            name,
            server: format!("https://{}", api_endpoint(components)?),
            certificate_authority: file("ca.crt"),
            insecure_skip_tls_verify: false,
            client_certificate: file("admin.crt"),
            client_key: file("admin.key"),
        }
        .context())
    }

    /// Any user but the administrator gets a new certificate.
    fn context_for(&self, components: Components<'_>, access: &Access) -> Result<Context> {
        let (layout, endpoint) = (components.layout, api_endpoint(components)?);
        let host = access.host.as_deref().unwrap_or_default();
        let server = match host {
            "" => format!("https://{endpoint}"),
            host => format!("https://{}", Access::authority(host, endpoint.port())?),
        };
        let pair = match access.user == pki::ADMIN_USER && access.groups == [pki::ADMIN_GROUP] {
            true => pki::read_pair(layout, "admin")?,
            false => pki::mint(layout, &access.user, &access.groups)?,
        };
        Ok(Entry {
            insecure_skip_tls_verify: access.insecure_skip_tls_verify,
            ..pki::context(layout, server, pair)?
        }
        .context())
    }

    fn etcd(&self, components: Components<'_>) -> Option<EtcdAccess> {
        let (layout, url) = (components.layout, base_url(components.first(Role::Store)?)?);
        let tls = url.starts_with("https:").then(|| EtcdTls {
            ca: layout.pki("etcd-ca.crt"),
            certificate: layout.pki("etcd-client.crt"),
            key: layout.pki("etcd-client.key"),
        });
        let prefix = components
            .config
            .options
            .etcd_prefix
            .clone()
            .unwrap_or_default();
        Some(EtcdAccess { url, prefix, tls })
    }
}

impl Local {
    /// A full etcd answers, and never turns healthy by itself.
    async fn make_room(&self, startup: &Startup<'_>) -> Result<()> {
        let components = startup.components;
        let (Some(store), Some(access)) = (components.first(Role::Store), self.etcd(components))
        else {
            return Ok(());
        };
        let (name, etcd) = ([store.name.clone()], Etcd::new(access));
        startup.milestones.wait(&name, Milestone::Answering).await;
        while !startup.milestones.have_reached(&name, Milestone::Ready) {
            if space::is_full(&etcd).await {
                components
                    .reporter
                    .warn("etcd is full; dropping old versions of objects to make room");
                let quota = flag(store, space::QUOTA_FLAG).and_then(|bytes| bytes.parse().ok());
                space::reclaim(&etcd, quota, components.layout).await?;
            }
            tokio::time::sleep(SPACE_CHECK).await;
        }
        Ok(())
    }
}

fn api_endpoint(components: Components<'_>) -> Result<SocketAddr> {
    let port = components
        .first(Role::Api)
        .and_then(|api| api.port(API.name));
    port.and_then(host_endpoint)
        .ok_or_else(|| Error::of(ErrorKind::NotFound, "the apiserver has no port on the host"))
}
