//! Which components a cluster has: the base set, plus what is enabled, minus what is disabled.

use std::collections::BTreeSet;

use kwok_api::Document;
use kwok_api::kwokctl::policy::{Manifests, Policies, Policy, Role};
use kwok_api::kwokctl::{Component, ComponentPatch, Options};

use super::add_ons::{Catalog, NamedOptions, variable};
use crate::error::{ErrorKind, bad_input, unknown};
use crate::names::{
    APISERVER, BUILT_IN, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, MISSING_ADD_ONS, PROMETHEUS,
    ROUTER, ROUTER_RELAY, SCHEDULER,
};
use crate::{ClusterName, Error, Result};

/// What a cluster is to be made on.
pub(crate) struct Platform<'a> {
    pub(crate) add_ons: &'a Catalog,
    pub(crate) has_containers: bool,
    /// The built-in components that the control plane has without us.
    pub(crate) provided: &'static [&'static str],
}

/// A component that a file describes: an add-on's, or the user's own.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub(crate) component: Component,
    pub(crate) policy: Policy,
    /// The manifests that its policy installs, once they are fetched.
    pub(crate) published: Option<Vec<Document>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    /// In listing order.
    pub(crate) built_in: Vec<&'static str>,
    pub(crate) provided: &'static [&'static str],
    pub(crate) declared: Vec<Declared>,
    /// Those with no process of their own.
    pub(crate) served: Vec<Declared>,
    pub(crate) has_router: bool,
    /// Applied before the user's, which can then replace what they add.
    pub(crate) add_on_patches: Vec<ComponentPatch>,
    /// Every name that a patch may have, enabled or not.
    pub(super) known: Vec<String>,
    /// Those of them that can never have a process here.
    pub(super) without_process: Vec<String>,
}

impl Selection {
    pub(super) fn new(
        (options, named): (&Options, &NamedOptions),
        (mut own, policies): (Vec<Component>, &Policies),
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        own.retain(|Component { name, binary, image, .. }| {
            // A cluster's stored kwok.yaml lists these, and people give it back as --config.
            let is_planned_add_on = (binary.is_some() || image.is_some())
                && platform.add_ons.names().any(|it| name.starts_with(it))
                && policies.get(name).is_some_and(|it| it.program.is_some());
            let is_ours = is_planned_add_on
                || BUILT_IN.contains(&name.as_str())
                || [PROMETHEUS, ROUTER, ROUTER_RELAY].contains(&name.as_str());
            if is_ours {
                warnings.push(format!(
                    "the entry for {name} under components is ignored; change a built-in component with componentsPatches"
                ));
            }
            !is_ours
        });
        let own_names: Vec<String> = own.iter().map(|it| it.name.clone()).collect();
        let own_names = || own_names.iter().map(String::as_str);
        let mut known = BUILT_IN.to_vec();
        known.extend(platform.add_ons.names().chain(own_names()));
        let missing: Vec<&str> = (MISSING_ADD_ONS.into_iter())
            .filter(|name| !known.contains(name))
            .collect();

        let (mut added, removed) = listed(options);
        added.extend(own_names());
        for name in platform.add_ons.names().chain(missing.iter().copied()) {
            if named.enables(name) || is_enabled_by_port(name, named, platform.add_ons)? {
                added.insert(name);
            }
        }
        let wants_router = added.remove(ROUTER) && !removed.contains(ROUTER);
        for name in &added - &removed {
            // An add-on brings those that it links to.
            let add_on = platform.add_ons.read(name, &mut Vec::new())?;
            let components = add_on.map(|(it, _)| it.components).unwrap_or_default();
            let is_linked = |other: &&str| {
                components
                    .iter()
                    .any(|it| it.links.iter().any(|link| link == other))
            };
            added.extend(platform.add_ons.names().filter(is_linked));
        }
        for name in removed
            .iter()
            .filter(|it| !known.contains(it) && !missing.contains(it))
        {
            warnings.push(format!("there is no component {name:?} to disable"));
        }
        let enabled: BTreeSet<&str> = added.difference(&removed).copied().collect();
        let is_there = |name: &&str| enabled.contains(name) || platform.provided.contains(name);
        if let Some(name) = [ETCD, APISERVER].into_iter().find(|name| !is_there(name)) {
            return Err(bad_input(format!("a cluster cannot do without {name}")));
        }

        let mut selection = Self {
            built_in: (BUILT_IN.into_iter())
                .filter(|name| enabled.contains(name) && !platform.provided.contains(name))
                .collect(),
            provided: platform.provided,
            known: known.iter().map(|&name| name.to_owned()).collect(),
            without_process: missing.iter().map(|&name| name.to_owned()).collect(),
            ..Self::default()
        };
        for &name in &enabled {
            if missing.contains(&name) {
                warnings.push(format!(
                    "the add-on {name} is left out: this kwokctl cannot run it"
                ));
            } else if !known.contains(&name) {
                return Err(unknown("component", name, &known));
            } else if !BUILT_IN.contains(&name) && own_names().all(|own| own != name) {
                selection.take_add_on(name, named, platform, warnings)?;
            }
        }
        own.retain(|component| enabled.contains(component.name.as_str()));
        selection.take(with_policies(own, policies), named, platform)?;
        let called = selection.declared.iter().find(|it| it.needs_router());
        let called = called.map(|it| it.component.name.as_str());
        let reason = called.or(wants_router.then_some(ROUTER));
        if let Some(name) = reason.filter(|_| platform.provided.contains(&APISERVER)) {
            let message = format!("{name} needs an apiserver that kwokctl runs");
            return Err(Error::of(ErrorKind::Unsupported, message)
                .hint("use the binary runtime or a container runtime"));
        }
        selection.has_router = reason.is_some();
        selection
            .served
            .iter()
            .try_for_each(|it| selection.check_served(it))?;
        Ok(selection)
    }

    fn take_add_on(
        &mut self,
        name: &str,
        named: &NamedOptions,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let (add_on, policies) = platform.add_ons.read(name, warnings)?.unwrap_or_default();
        let components = with_policies(add_on.components, &policies);
        if !platform.has_containers && components.iter().any(|it| it.is_only_an_image(named)) {
            let way = match &components[..] {
                [only] if only.policy.program.is_some() => {
                    format!(
                        ", or its program in {}",
                        variable(&only.component.name, "binary")
                    )
                }
                _ => String::new(),
            };
            warnings.push(format!(
                "the add-on {name} is left out: it needs a container runtime{way}"
            ));
            let names = components.into_iter().map(|it| it.component.name);
            self.without_process.extend(names);
            return Ok(());
        }
        self.add_on_patches.extend(add_on.components_patches);
        self.take(components, named, platform)
    }

    fn take(
        &mut self,
        components: Vec<Declared>,
        named: &NamedOptions,
        platform: &Platform,
    ) -> Result<()> {
        for mut declared in components {
            declared.settle(named, platform.has_containers);
            let Component { name, ports, .. } = &mut declared.component;
            if name.parse::<ClusterName>().is_err() || name == "audit" {
                return Err(bad_input(format!("{name:?} cannot be a component's name"))
                    .hint("use letters, digits, '.', '_' and '-'"));
            }
            let numbers: BTreeSet<u16> = ports.iter().map(|port| port.port).collect();
            if declared.policy.free_ports && numbers.len() < ports.len() {
                return Err(
                    bad_input(format!("two ports of {name} have the same number"))
                        .hint("give each the `port` that it would have in a container"),
                );
            }
            let other_name = declared.policy.options_name.as_deref();
            let first = named.port(name).or_else(|| named.port(other_name?));
            for (index, port) in ports.iter_mut().enumerate() {
                let own = named.port(&format!("{name}-{}", port.name));
                let chosen = own.or(first.filter(|_| index == 0));
                if let Some(number) = chosen.filter(|_| declared.policy.free_ports) {
                    port.host_port = number;
                }
            }
            if !self.known.contains(name) {
                self.known.push(name.clone());
            }
            if declared.policy.served_by.is_some() {
                self.without_process.push(name.clone());
                self.served.push(declared);
            } else {
                self.declared.push(declared);
            }
        }
        Ok(())
    }

    fn check_served(
        &self,
        Declared {
            component, policy, ..
        }: &Declared,
    ) -> Result<()> {
        let (name, server) = (
            &component.name,
            policy.served_by.as_deref().unwrap_or_default(),
        );
        let declared = self.declared.iter().find(|it| it.component.name == server);
        if declared.is_none() && !self.built_in.contains(&server) {
            return Err(match self.known.iter().any(|known| known == server) {
                true => bad_input(format!("{name} is served by {server}, which is disabled")),
                false => bad_input(format!(
                    "{name} is served by {server:?}, which is no component"
                )),
            });
        }
        let mut allowed = Policy {
            served_by: policy.served_by.clone(),
            manifests: Manifests {
                after_start: policy.manifests.after_start.clone(),
                ..Manifests::default()
            },
            ..Policy::default()
        };
        allowed.readiness.apis.clone_from(&policy.readiness.apis);
        let bare = Component {
            name: name.clone(),
            ..Component::default()
        };
        if allowed != *policy || bare != *component {
            return Err(bad_input(format!(
                "{name} is served by {server}, so it has no process"
            ))
            .hint("give it only `manifests.afterStart` and `readiness.apis`"));
        }
        // The apiserver, which takes the objects, may be waiting for its store to be ready.
        if server == ETCD || declared.is_some_and(|it| it.policy.role == Role::Store) {
            return Err(bad_input(format!("{name} cannot be served by a store"))
                .hint(format!("for objects alone, write `servedBy: {APISERVER}`")));
        }
        Ok(())
    }
}

impl Declared {
    /// Takes in what depends on where it runs, and on the options that are named after it.
    fn settle(&mut self, named: &NamedOptions, has_containers: bool) {
        let (component, policy) = (&mut self.component, &mut self.policy);
        let variants = [&mut policy.as_process, &mut policy.in_container].map(std::mem::take);
        let [as_process, in_container] = variants;
        let has_image = component.image.is_some() || policy.program.is_some();
        let variant = match has_containers && has_image && !component.on_host {
            true => in_container,
            false => as_process,
        };
        // A stored configuration has this link, and the plan adds it again where it is needed.
        component.links.retain(|link| link != ROUTER);
        component.args.extend(variant.args);
        policy.certificates.extend(variant.certificates);
        policy.services.extend(variant.services);
        let Some(install) = &mut policy.install else {
            return;
        };
        if let Some(configuration) = &mut install.configuration
            && !variant.patch.is_null()
        {
            json_patch::merge(&mut configuration.patch, &variant.patch);
        }
        let published = policy.program.as_ref().map(|it| it.version.clone());
        if let Some(version) = named.text(&component.name, "version").or(published) {
            for source in &mut install.from {
                *source = source.replace("{n}", version.trim_start_matches('v'));
            }
        }
        if let Some(given) = named.manifests(&component.name) {
            install.from = given;
        }
    }

    fn needs_router(&self) -> bool {
        let Policy {
            services,
            certificates,
            ..
        } = &self.policy;
        !services.is_empty() || certificates.iter().any(|it| it.secret.is_some())
    }

    fn is_only_an_image(&self, named: &NamedOptions) -> bool {
        let Component {
            name,
            binary,
            image,
            ..
        } = &self.component;
        match &self.policy.program {
            Some(program) => program.release.is_none() && named.location(name).is_none(),
            None => image.is_some() && binary.is_none(),
        }
    }
}

fn with_policies(components: Vec<Component>, policies: &Policies) -> Vec<Declared> {
    let declared = |component: Component| Declared {
        policy: policies.get(&component.name).cloned().unwrap_or_default(),
        component,
        published: None,
    };
    components.into_iter().map(declared).collect()
}

/// What the options add and remove by name.
fn listed(options: &Options) -> (BTreeSet<&str>, BTreeSet<&str>) {
    fn names(list: &Option<Vec<String>>) -> impl Iterator<Item = &str> {
        let names = list.iter().flatten().map(String::as_str);
        names.filter(|name| !name.is_empty())
    }
    let has_proxy = options.kube_apiserver_insecure_port.unwrap_or(0) != 0;
    let added = names(&options.components)
        .chain(names(&options.enable))
        .chain(has_proxy.then_some(INSECURE_PROXY));
    let off = |option: Option<bool>, name| (option == Some(true)).then_some(name);
    let removed = names(&options.disable)
        .chain(off(options.disable_kube_scheduler, SCHEDULER))
        .chain(off(
            options.disable_kube_controller_manager,
            CONTROLLER_MANAGER,
        ));
    (added.collect(), removed.collect())
}

/// Giving an add-on's port asks for the add-on, unless it listens on none.
fn is_enabled_by_port(name: &str, named: &NamedOptions, add_ons: &Catalog) -> Result<bool> {
    if named.port(name).is_none() {
        return Ok(false);
    }
    let add_on = add_ons.read(name, &mut Vec::new())?;
    Ok(add_on.is_none_or(|(add_on, _)| add_on.components.iter().any(|it| !it.ports.is_empty())))
}
