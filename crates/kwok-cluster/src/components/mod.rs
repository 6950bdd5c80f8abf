//! The components that kwokctl runs. How each is treated follows from its policy, never from its name.

pub(crate) mod health;
mod install;
mod log_tail;
mod milestones;
pub(crate) mod startup;

use std::time::Duration;

use futures::future::join_all;
use kwok_api::kwokctl::policy::{Policies, Policy, Role};
use kwok_api::kwokctl::{Component, KwokctlConfiguration};
use kwok_api::progress::Reporter;
use kwok_client::Client;

use crate::backends::Backends;
use crate::error::ErrorKind;
use crate::runtime::{LogMode, State};
use crate::{Error, Layout, Result, egress};

const DEFAULT_GRACE_SECONDS: u64 = 10;

/// One cluster's components, and the backends that they run on.
#[derive(Clone, Copy)]
pub(crate) struct Components<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) config: &'a KwokctlConfiguration,
    pub(crate) policies: &'a Policies,
    pub(crate) backends: &'a Backends,
    pub(crate) reporter: &'a Reporter,
}

impl<'a> Components<'a> {
    /// In the order of starting.
    pub(crate) fn all(self) -> &'a [Component] {
        &self.config.components
    }

    pub(crate) fn policy(self, component: &Component) -> Policy {
        self.policies
            .get(&component.name)
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn role(self, component: &Component) -> Role {
        let policy = self.policies.get(&component.name);
        policy.map(|policy| policy.role).unwrap_or_default()
    }

    pub(crate) fn by_role(self, is_chosen: impl Fn(Role) -> bool) -> Vec<&'a Component> {
        let all = self.all().iter();
        all.filter(|component| is_chosen(self.role(component)))
            .collect()
    }

    /// A controller that the apiserver also calls.
    pub(crate) fn is_operator(self, component: &Component) -> bool {
        let policy = self.policies.get(&component.name);
        policy.is_some_and(|it| it.role.acts_on_objects() && !it.services.is_empty())
    }

    /// A built-in component comes before any other.
    pub(crate) fn first(self, role: Role) -> Option<&'a Component> {
        self.all()
            .iter()
            .find(|component| self.role(component) == role)
    }

    /// The administrator's client.
    pub(crate) async fn client(self) -> Result<Client> {
        let with_token = Some(self.layout.token_kubeconfig(false)).filter(|it| it.exists());
        let kubeconfig = with_token.unwrap_or_else(|| self.layout.kubeconfig());
        let connected = Client::from_kubeconfig(&kubeconfig, "kwokctl").await;
        connected.map_err(|error| Error::from(error).during("cannot connect to the cluster"))
    }

    pub(crate) async fn state(self, component: &Component) -> Result<State> {
        self.backends.of(component).state(component).await
    }

    /// Starts it unless it runs, after its relay if it has one.
    pub(crate) async fn start(self, component: &Component) -> Result<()> {
        let runtime = self.backends.of(component);
        let Some(relay) = egress::relay_of(component, self.all(), self.layout) else {
            return runtime.start(component).await;
        };
        runtime.start(&relay).await?;
        runtime.start(&egress::past_proxies(component)).await
    }

    /// Stops these side by side.
    pub(crate) async fn stop(self, components: Vec<&Component>) -> Result<()> {
        let relay_of =
            |component: &&Component| egress::relay_of(component, self.all(), self.layout);
        let relays: Vec<_> = components.iter().filter_map(relay_of).collect();
        let stops = join_all(components.into_iter().chain(&relays).map(|component| {
            let grace = self.policy(component).stop_grace_seconds;
            let grace = Duration::from_secs(grace.unwrap_or(DEFAULT_GRACE_SECONDS));
            self.backends.of(component).stop(component, grace)
        }));
        stops.await.into_iter().collect()
    }

    /// Says `how` a component has ended, with the end of its log.
    pub(crate) async fn stop_report(self, component: &Component, how: &str) -> Error {
        let (runtime, mut log) = (self.backends.of(component), Vec::new());
        // It is worth reporting even without its log.
        let _ = runtime.logs(component, LogMode::Current, &mut log).await;
        let tail = log_tail::quoted(&String::from_utf8_lossy(&log));
        let message = format!("{} {how}. Its log ends:{tail}", component.name);
        Error::of(ErrorKind::ComponentStopped, message)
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
