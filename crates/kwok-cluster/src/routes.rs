//! The routes that a user gives to a cluster that exists.

use std::path::Path;

use kwok_api::kwokctl::policy::Role;

use crate::artifacts::Need;
use crate::error::ErrorKind;
use crate::lock::Lock;
use crate::names::{APISERVER, ROUTER, ROUTER_RELAY};
use crate::plan::network::LOOPBACK;
use crate::plan::router::{self, Site};
use crate::record::Phase;
use crate::router::table::{self, Route, Table};
use crate::runtime::{Program, Runtime, State};
use crate::{Cluster, Error, Locked, Result, files, pki, ports};

#[doc(hidden)]
impl Cluster {
    pub fn routes(&self) -> Result<Vec<Route>> {
        Ok(self.route_table()?.routes)
    }

    /// Refuses a route that cannot be added, and changes nothing.
    pub fn check_route(&self, route: &Route) -> Result<()> {
        table::check_names(&route.namespace, &route.service)?;
        if self.control_plane.provided().contains(&APISERVER) {
            return Err(router::not_our_apiserver("a route"));
        }
        self.check_is_users(&route.namespace, &route.service)?;
        match &route.certificate_directory {
            Some(directory) => pki::check_replaceable(&files::absolute(directory)?),
            None => Ok(()),
        }
    }

    fn check_is_users(&self, namespace: &str, service: &str) -> Result<()> {
        let routes = self.routes()?.into_iter();
        let mut same = routes.filter(|it| it.is_for(namespace, service));
        match same.find_map(|it| it.component) {
            Some(owner) => {
                let message = format!("the Service {namespace}/{service} belongs to {owner}");
                Err(Error::of(ErrorKind::AlreadyExists, message)
                    .hint("create the cluster without that component"))
            }
            None => Ok(()),
        }
    }

    fn route_table(&self) -> Result<Table> {
        match self.component(ROUTER) {
            Ok(_) => Table::read(&self.layout.join(table::FILE)),
            Err(_) => Ok(Table::default()),
        }
    }

    /// Gives the stored components a router and its relay, where they lack them. Says whether the apiserver
    /// has changed.
    async fn add_router(&mut self) -> Result<bool> {
        let (backends, artifacts) = (&self.backends, self.artifacts()?);
        // What the engine says decides how its containers reach the host.
        backends.chosen.probe().await?;
        let isolation = backends.chosen.isolation();
        let launcher = async |runtime: &dyn Runtime| -> Result<Program> {
            let mut provided = runtime.provide(&[Need::simulator()], &artifacts).await?;
            Ok(provided.pop().unwrap_or_default())
        };
        let is_new = self.component(ROUTER).is_err();
        let on_host = launcher(&backends.host).await?;
        let program = match is_new && router::is_contained(&isolation) {
            true => launcher(&*backends.chosen).await?,
            false => on_host.clone(),
        };
        let layout = &self.layout;
        let _ports = Lock::acquire(&layout.work_dir().clusters().join(".ports")).await?;
        let taken = ports::reserved(layout)?.into_keys();
        let port = ports::free(LOOPBACK, taken.chain(self.record.ports.clone()).collect()).next();
        let site = Site {
            layout,
            isolation: &isolation,
            programs: [program, on_host],
            host_port: port.ok_or_else(|| Error::of(ErrorKind::Io, "there is no free port"))?,
        };
        let components = &mut self.config.components;
        if is_new {
            site.attach_apiserver(components)?;
            components.push(site.router());
            self.record.ports.push(site.host_port);
            self.record.write(&layout.record_file())?;
        }
        if components.iter().all(|it| it.name != ROUTER_RELAY) {
            let router = components.iter_mut().find(|it| it.name == ROUTER);
            let relay = router.and_then(|router| site.relay(router));
            components.extend(relay);
        }
        for added in components.iter().filter(|it| is_router(&it.name)) {
            (self.additions.policies).insert(added.name.clone(), router::policy());
        }
        Ok(is_new)
    }

    /// A router that starts anew also ends the connections that the old routes made.
    async fn switch_to(&mut self, table: &Table, has_apiserver_changed: bool) -> Result<()> {
        let mut is_running = false;
        if let Some(store) = self.component_set().first(Role::Store) {
            is_running = self.component_set().state(store).await? == State::Running;
        }
        if is_running {
            // Should this command be killed, the next one starts what it has stopped.
            self.enter(Phase::Paused)?;
        }
        let components = self.component_set();
        let stale = components
            .all()
            .iter()
            .filter(|it| is_router(&it.name) || (has_apiserver_changed && it.name == APISERVER));
        let switch = async {
            components.stop(stale.collect()).await?;
            files::write_private(&self.layout.join(table::FILE), table.to_text()?)?;
            self.rewrite_config()
        };
        let switched = switch.await;
        match is_running {
            true => switched.and(self.resume().await),
            false => switched,
        }
    }

    /// For every Service that is served from this directory.
    fn issue_for_routes(&self, routes: &[Route], directory: &Path) -> Result<()> {
        let sharing = routes
            .iter()
            .filter(|it| it.certificate_directory.as_deref() == Some(directory));
        let names = sharing.flat_map(|it| table::host_names(&it.namespace, &it.service));
        let local = ["localhost", "127.0.0.1", "::1"].map(str::to_owned);
        let hosts: Vec<String> = names.chain(local).collect();
        pki::issue_serving(&self.layout, directory, &hosts)
    }
}

fn is_router(component: &str) -> bool {
    [ROUTER, ROUTER_RELAY].contains(&component)
}

#[doc(hidden)]
impl Locked {
    /// Whether it has controllers that the apiserver also calls, which a pause leaves running.
    pub fn has_operators(&self) -> bool {
        let components = self.component_set();
        components.all().iter().any(|it| components.is_operator(it))
    }

    /// Extends a pause to those.
    pub async fn pause_operators(&self) -> Result<()> {
        let components = self.component_set();
        let operators = components
            .all()
            .iter()
            .filter(|it| components.is_operator(it));
        components.stop(operators.collect()).await
    }

    /// Adds a route to the host, in place of any for the same Service and port.
    pub async fn route(&mut self, mut route: Route) -> Result<()> {
        let cluster = &mut self.cluster;
        cluster.check_route(&route)?;
        let directory = route.certificate_directory.as_deref().map(files::absolute);
        let directory = directory.transpose()?;
        route.certificate_directory.clone_from(&directory);
        (route.on_host, route.has_our_certificate) = (true, directory.is_some());

        let mut table = cluster.route_table()?;
        let is_unchanged = table.routes.contains(&route);
        (table.routes)
            .retain(|it| !it.is_for(&route.namespace, &route.service) || it.port != route.port);
        table.routes.push(route);
        if let Some(directory) = directory {
            cluster.issue_for_routes(&table.routes, &directory)?;
        }
        if is_unchanged {
            let components = cluster.component_set();
            let mut is_whole = true;
            for component in components.all().iter().filter(|it| is_router(&it.name)) {
                is_whole &= components.state(component).await? == State::Running;
            }
            if is_whole {
                return Ok(());
            }
        }
        let is_new = cluster.add_router().await?;
        cluster.switch_to(&table, is_new).await
    }

    /// Removes a Service's routes, or that of one port. Says whether there was any.
    pub async fn unroute(
        &mut self,
        (namespace, service): (&str, &str),
        port: Option<u16>,
    ) -> Result<bool> {
        let cluster = &mut self.cluster;
        cluster.check_is_users(namespace, service)?;
        let mut table = cluster.route_table()?;
        let before = table.routes.len();
        let is_meant =
            |it: &Route| it.is_for(namespace, service) && (port.is_none() || it.port == port);
        table.routes.retain(|it| !is_meant(it));
        if table.routes.len() == before {
            return Ok(false);
        }
        cluster.switch_to(&table, false).await.map(|()| true)
    }
}
