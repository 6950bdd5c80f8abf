//! kubeadm's control plane on one kind node. Once the node is made, its parts are components like any others.

use std::time::Duration;

use async_trait::async_trait;
use kwok_api::kwokctl::policy::Role;
use kwok_client::{EtcdAccess, PatchType, Request, Resource, wait_for};
use serde_json::json;

use super::local::Local;
use super::{Access, ControlPlane, SetUp, trust_kubelet_callers};
use crate::components::Components;
use crate::components::startup::Startup;
use crate::error::ErrorKind;
use crate::kubeconfig::Context;
use crate::names::CONTROL_PLANE;
use crate::plan::inputs::Inputs;
use crate::plan::step::Step;
use crate::runtime::kind::{Creation, Node};
use crate::{Error, Layout, Result, files};

/// kubeadm takes what it finds under its own names. The others' names are the same as ours.
const ETCD_PAIRS: [(&str, &str); 4] = [
    ("etcd", "etcd/server"),
    ("etcd", "etcd/peer"),
    ("etcd-client", "etcd/healthcheck-client"),
    ("etcd-client", "apiserver-etcd-client"),
];
const REGISTRATION_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Kind(pub(super) Node);

impl Kind {
    fn creation<'a>(&'a self, components: Components<'a>) -> Creation<'a> {
        let contained = components.all().iter().filter(|it| it.image.is_some());
        let others = contained
            .clone()
            .filter(|it| !CONTROL_PLANE.contains(&it.name.as_str()));
        Creation {
            node: &self.0,
            options: &components.config.options,
            images: others.filter_map(|it| it.image.as_deref()).collect(),
            aliases: contained
                .map(|it| components.layout.container(&it.name))
                .collect(),
        }
    }
}

#[async_trait]
impl ControlPlane for Kind {
    fn provided(&self) -> &'static [&'static str] {
        &[]
    }

    fn includes(&self, role: Role) -> bool {
        Local.includes(role)
    }

    fn provision(&self, inputs: &Inputs) -> Vec<Step> {
        Local.provision(inputs)
    }

    async fn set_up(&self, set_up: &SetUp<'_>) -> Result<()> {
        let components = set_up.components;
        let layout = components.layout;
        let copy = |from: &str, to: &str| {
            files::write_private(&layout.pki(to), fs_err::read(layout.pki(from))?)
        };
        copy("etcd-ca.crt", "etcd/ca.crt")?;
        for (from, to) in ETCD_PAIRS {
            for extension in ["crt", "key"] {
                copy(&format!("{from}.{extension}"), &format!("{to}.{extension}"))?;
            }
        }
        trust_kubelet_callers(layout, &fs_err::read(layout.pki("ca.crt"))?)?;

        self.creation(components)
            .run(set_up.artifacts, components.reporter, set_up.wait)
            .await?;
        for name in CONTROL_PLANE {
            if components.all().iter().all(|it| it.name != name) {
                self.0.stop_pod(name).await?;
            }
        }
        Ok(())
    }

    fn describe_set_up(&self, components: Components<'_>) -> String {
        self.creation(components).describe()
    }

    async fn start(&self, startup: &Startup<'_>) -> Result<()> {
        Local.start(startup).await
    }

    /// Cordons the real node, which after another cluster's snapshot has to register again first.
    async fn adopt_data(&self, components: Components<'_>) -> Result<()> {
        let (client, name) = (components.client().await?, self.0.name());
        let patch = json!({"spec": {"unschedulable": true}});
        let request = Request::patch(&Resource::nodes(), "", &name, PatchType::Merge, &patch);
        let cordon = || client.send_raw(request.clone());
        let cordoned = wait_for(REGISTRATION_LIMIT, Duration::from_millis(500), cordon).await;
        cordoned.map(drop).map_err(|late| {
            let silent = || Error::of(ErrorKind::TimedOut, "the apiserver does not answer");
            let error = late.last.map_or_else(silent, Error::from);
            error.during(format_args!("cannot cordon the node {name}"))
        })
    }

    async fn stop(&self, _: Components<'_>) -> Result<()> {
        self.0.stop().await
    }

    async fn destroy(&self, layout: &Layout) -> Result<()> {
        Local.destroy(layout).await
    }

    fn admin_context(&self, components: Components<'_>) -> Result<Context> {
        Local.admin_context(components)
    }

    fn second_context_name(&self, layout: &Layout) -> Option<String> {
        Some(format!("kind-{}", layout.project()))
    }

    fn context_for(&self, components: Components<'_>, access: &Access) -> Result<Context> {
        Local.context_for(components, access)
    }

    fn etcd(&self, components: Components<'_>) -> Option<EtcdAccess> {
        Local.etcd(components)
    }
}
