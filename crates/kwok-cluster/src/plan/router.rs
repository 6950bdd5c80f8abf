//! The router as a component, and the routes that other components declare. A cluster gets one at its
//! creation, or with the first `kwokctl route`.

use std::net::SocketAddr;
use std::path::Path;

use kwok_api::kwokctl::policy::{Policy, Role};
use kwok_api::kwokctl::{Component, Env, Health, Port, Volume};

use super::inputs::Inputs;
use super::network::{Address, LOOPBACK, ROUTER_HEALTH_PORT as HEALTH_PORT, reachable};
use super::placeholders::{certificate_directory, port_of};
use super::step::Step;
use crate::error::{ErrorKind, bad_input};
use crate::names::{APISERVER, ROUTER, ROUTER_RELAY};
use crate::router::table::{self, Route, SecretDirectory, Table};
use crate::runtime::volumes::Sharing;
use crate::runtime::{Isolation, Program};
use crate::{Error, Layout, Result};

const PROXY_PORT: u16 = 10245;
/// Relative to the cluster's directory, since a socket's path must be short.
const SOCKET: &str = "router/relay.sock";
const MOUNTS: &str = "/etc/kubernetes";

/// Where a router is to run.
pub(crate) struct Site<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) isolation: &'a Isolation,
    /// The launcher, in the form for the router and in that for the host.
    pub(crate) programs: [Program; 2],
    pub(crate) host_port: u16,
}

pub(crate) fn is_contained(isolation: &Isolation) -> bool {
    matches!(
        isolation,
        Isolation::Containers {
            runs_own_executable: true,
            ..
        }
    )
}

pub(crate) fn policy() -> Policy {
    Policy {
        role: Role::Webhook,
        stop_grace_seconds: Some(0),
        ..Policy::default()
    }
}

pub(crate) fn not_our_apiserver(what: &str) -> Error {
    let message = format!("{what} needs an apiserver that kwokctl runs");
    Error::of(ErrorKind::Unsupported, message).hint("use the binary runtime or a container runtime")
}

/// Adds the router and its routes to the components of a new cluster, if they need one.
pub(super) fn add(
    inputs: &Inputs,
    components: &mut Vec<Component>,
    policies: &mut Vec<Policy>,
) -> Result<Vec<Step>> {
    if !inputs.settings.components.has_router {
        return Ok(Vec::new());
    }
    let (layout, contained) = (inputs.layout, is_contained(inputs.isolation));
    let site = Site {
        layout,
        isolation: inputs.isolation,
        programs: [ROUTER, ROUTER_RELAY]
            .map(|name| inputs.programs.get(name).cloned().unwrap_or_default()),
        host_port: inputs.host_port(ROUTER, HEALTH_PORT),
    };
    let mut router = site.router();
    let mut table = Table::default();
    for (component, policy) in components.iter_mut().zip(&*policies) {
        let name = component.name.clone();
        for route in routes(component, policy, &site) {
            let route = route.map_err(|it| it.during(format_args!("the services of {name}")))?;
            let (namespace, service) = (&route.namespace, &route.service);
            if table.routes.iter().any(|it| it.is_for(namespace, service)) {
                let message = format!("the Service {namespace}/{service} is declared twice");
                return Err(bad_input(message));
            }
            table.routes.push(route);
        }
        for certificate in &policy.certificates {
            let Some(secret) = &certificate.secret else {
                continue;
            };
            let (namespace, secret) = secret.split_once('/').ok_or_else(|| {
                bad_input(format!("{name}: {secret:?} does not name a Secret"))
                    .hint("write it as NAMESPACE/NAME")
            })?;
            let mut directory = certificate_directory(layout, &name, &certificate.name);
            if contained {
                let inside = format!("/secrets/{name}/{}", certificate.name);
                router.volumes.push(volume(&directory, &inside, false));
                directory = inside.into();
            }
            table.secrets.push(SecretDirectory {
                namespace: namespace.to_owned(),
                name: secret.to_owned(),
                directory,
            });
        }
        if !policy.services.is_empty() {
            component.links.push(ROUTER.to_owned());
        }
    }
    let has_route_to_host = table.routes.iter().any(|route| route.on_host);
    let relay = has_route_to_host.then(|| site.relay(&mut router)).flatten();
    site.attach_apiserver(components)?;
    // Before whatever links to it.
    let api = components.iter().position(|it| it.name == APISERVER);
    let place = api.map_or(0, |index| index + 1);
    for component in [router].into_iter().chain(relay) {
        components.insert(place, component);
        policies.insert(place, policy());
    }
    Ok(vec![Step::WriteFile {
        path: layout.join(table::FILE),
        content: table.to_text()?,
    }])
}

fn routes<'a>(
    component: &'a Component,
    policy: &'a Policy,
    site: &'a Site,
) -> impl Iterator<Item = Result<Route>> + 'a {
    policy.services.iter().map(move |service| {
        table::check_names(&service.namespace, &service.name)?;
        let port = port_of(component, &service.port)?;
        let on_host = component.on_host || !is_contained(site.isolation);
        let to = match (on_host, port.host_port) {
            (false, _) => format!("{}:{}", site.layout.container(&component.name), port.port),
            (true, 0) => {
                return Err(bad_input("that port is not published").hint("give it a hostPort"));
            }
            (true, number) => {
                SocketAddr::new(reachable(port.host_ip.unwrap_or(LOOPBACK)), number).to_string()
            }
        };
        Ok(Route {
            namespace: service.namespace.clone(),
            service: service.name.clone(),
            to,
            on_host,
            has_our_certificate: serves_our_certificate(policy),
            component: Some(component.name.clone()),
            ..Route::default()
        })
    })
}

pub(super) fn serves_our_certificate(policy: &Policy) -> bool {
    !policy.certificates.is_empty() && policy.certificates.iter().all(|it| it.secret.is_none())
}

fn volume(host_path: &Path, mount_path: &str, read_only: bool) -> Volume {
    Volume {
        host_path: host_path.to_owned(),
        mount_path: mount_path.to_owned(),
        read_only,
        ..Volume::default()
    }
}

impl Site<'_> {
    fn process(&self, name: &str, program: &Program, contained: bool) -> Component {
        Component {
            name: name.to_owned(),
            binary: program.binary.clone(),
            image: program.image.clone(),
            command: program.command.clone(),
            args: vec![ROUTER.to_owned()],
            on_host: !contained && *self.isolation != Isolation::None,
            ..Component::default()
        }
    }

    pub(crate) fn router(&self) -> Component {
        let (layout, contained) = (self.layout, is_contained(self.isolation));
        let mut router = self.process(ROUTER, &self.programs[0], contained);
        let mut volumes = Vec::new();
        let mut path = |relative: &str| match contained {
            true => {
                let inside = format!("{MOUNTS}/{relative}");
                volumes.push(volume(&layout.join(relative), &inside, true));
                inside
            }
            false => layout.join(relative).display().to_string(),
        };
        let kubeconfig = if contained {
            "kubeconfig"
        } else {
            "kubeconfig.yaml"
        };
        router.args.extend([
            format!("--routes={}/routes.json", path(table::DIRECTORY)),
            format!("--kubeconfig={}", path(kubeconfig)),
            format!("--authority={}", path("pki/ca.crt")),
        ]);
        router.volumes = volumes;
        match self.isolation {
            Isolation::Containers { host_name, .. } if contained => router.args.extend([
                format!("--listen=0.0.0.0:{PROXY_PORT}"),
                format!("--health=0.0.0.0:{HEALTH_PORT}"),
                format!("--host-name={host_name}"),
            ]),
            _ => (router.args).push(format!("--listen={LOOPBACK}:{}", self.host_port)),
        }
        router.ports = vec![Port {
            name: "http".to_owned(),
            port: if contained {
                HEALTH_PORT
            } else {
                self.host_port
            },
            host_port: self.host_port,
            host_ip: Some(LOOPBACK),
            protocol: None,
        }];
        router.health = Some(Health {
            scheme: "http".to_owned(),
            port: "http".to_owned(),
            path: "/readyz".to_owned(),
        });
        router
    }

    /// The host process that `router` needs in order to reach the host, if it needs one.
    pub(crate) fn relay(&self, router: &mut Component) -> Option<Component> {
        let Isolation::Containers {
            runs_own_executable: true,
            sharing: Sharing::Local,
            ..
        } = self.isolation
        else {
            return None;
        };
        router.args.push(format!("--relay={MOUNTS}/{SOCKET}"));
        let mut relay = self.process(ROUTER_RELAY, &self.programs[1], false);
        relay.args.extend([
            format!("--routes={}", table::FILE),
            format!("--relay-from={SOCKET}"),
        ]);
        Some(relay)
    }

    /// Makes the router the apiserver's proxy, for all but loopback and the cluster's own components.
    pub(crate) fn attach_apiserver(&self, components: &mut [Component]) -> Result<()> {
        let layout = self.layout;
        // etcd's socket has the form of a host name.
        let mut direct = vec!["etcd.sock".to_owned()];
        let (host, port) = match self.isolation {
            Isolation::None => (LOOPBACK.to_string(), self.host_port),
            Isolation::Containers { host_name, .. } => {
                direct.extend([host_name.clone(), format!(".{}", layout.project())]);
                direct.extend(components.iter().map(|it| layout.container(&it.name)));
                match is_contained(self.isolation) {
                    true => (layout.container(ROUTER), PROXY_PORT),
                    false => (host_name.clone(), self.host_port),
                }
            }
        };
        let api = components.iter_mut().find(|it| it.name == APISERVER);
        let api = api.ok_or_else(|| not_our_apiserver("routing a Service"))?;
        let bound = api.ports.iter().filter_map(|port| port.host_ip);
        direct.extend(bound.map(|address| address.to_string()));
        let authority = match self.isolation {
            Isolation::None => layout.pki("ca.crt").display().to_string(),
            Isolation::Containers { .. } => format!("{MOUNTS}/pki/ca.crt"),
        };
        for (name, value) in [
            ("HTTPS_PROXY", format!("http://{}", Address { host, port })),
            ("NO_PROXY", direct.join(",")),
            // The system's directories of certificates still count.
            ("SSL_CERT_FILE", authority),
        ] {
            if api
                .envs
                .iter()
                .any(|env| env.name.eq_ignore_ascii_case(name))
            {
                let message =
                    format!("the router sets {name} for {APISERVER}, and so does a patch");
                return Err(bad_input(message).hint("create the cluster without that variable"));
            }
            let name = name.to_owned();
            api.envs.push(Env { name, value });
        }
        Ok(())
    }
}
