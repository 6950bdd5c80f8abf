//! Which programs a configuration needs, and where each may come from.

use kwok_api::kwokctl::policy::Distribution;
use kwok_api::kwokctl::{DEFAULT_KUBE_VERSION, Options};

use super::add_ons::{NamedOptions, variable};
use super::selection::Declared;
use super::settings::Settings;
use crate::Result;
use crate::artifacts::{Need, Program, Request, default_etcd_version};
use crate::names::{
    APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, ROUTER, ROUTER_RELAY, SCHEDULER, SIMULATOR,
};

/// By component. One that names its own binary needs nothing.
pub(crate) fn needs(settings: &Settings) -> Result<Vec<(String, Need)>> {
    let enabled = built_in(settings)
        .into_iter()
        .filter(|(name, _)| settings.runs(name));
    let mut needs: Vec<_> = enabled
        .map(|(name, need)| (name.to_owned(), need))
        .collect();
    if settings.components.has_router {
        // With the simulator's own need, so that both have one image.
        let launcher = Need {
            shell: settings.simulator_runs_commands,
            ..Need::simulator()
        };
        needs.extend([ROUTER, ROUTER_RELAY].map(|name| (name.to_owned(), launcher.clone())));
    }
    let named = NamedOptions::new(&settings.options, &settings.added);
    for Declared {
        component, policy, ..
    } in &settings.components.declared
    {
        let name = &component.name;
        let need = match (&policy.program, &component.image) {
            (Some(program), _) => published(name, program, &named, policy.options_name.as_deref())
                .map_err(|error| error.during(format_args!("the program of {name}")))?,
            (None, Some(image)) => Need {
                image: Some(image.clone()),
                ..Need::simulator()
            },
            (None, None) => continue,
        };
        needs.push((name.clone(), need));
    }
    Ok(needs)
}

/// A declared program, as the options that are named after its component change it.
fn published(
    component: &str,
    distribution: &Distribution,
    named: &NamedOptions,
    other_name: Option<&str>,
) -> Result<Need> {
    let option = |suffix| {
        let is_shared = matches!(suffix, "version" | "image-prefix");
        let shared = distribution.released_with.as_deref().filter(|_| is_shared);
        let mut names = [component].into_iter().chain(other_name).chain(shared);
        names.find_map(|name| named.text(name, suffix))
    };
    let program = Program::declared(distribution, &variable(component, "binary"))?;
    let request = Request {
        version_chosen: option("version").is_some(),
        location: named.location(component),
        release_prefix: option("binary-prefix"),
        ..Request::new(
            program,
            option("version").unwrap_or_else(|| distribution.version.clone()),
        )
    };
    request.release_version()?;
    let mut need = Need {
        image: option("image"),
        image_prefix: option("image-prefix"),
        ..request.into()
    };
    // There is no native program to build an image from, should the pull fail.
    if distribution.release.is_none() && need.request.explicit().is_none() {
        need.image = need.image_name()?;
    }
    Ok(need)
}

fn built_in(settings: &Settings) -> [(&'static str, Need); 6] {
    let options = &settings.options;
    let need = |request: Request, image: &Option<String>, prefix: &Option<String>| Need {
        image: image.clone(),
        image_prefix: prefix.clone(),
        ..request.into()
    };
    let server = |program, binary, image| {
        need(
            kubernetes(options, program, binary),
            image,
            &options.kube_image_prefix,
        )
    };
    let etcd_prefix = options
        .etcd_image_prefix
        .clone()
        .or_else(|| options.kube_image_prefix.clone());
    let mut simulator = Need {
        image: options.kwok_controller_image.clone(),
        shell: settings.simulator_runs_commands,
        ..Need::simulator()
    };
    simulator
        .request
        .location
        .clone_from(&options.kwok_controller_binary);
    [
        (
            ETCD,
            need(
                etcd(options, Program::ETCD, &options.etcd_binary),
                &options.etcd_image,
                &etcd_prefix,
            ),
        ),
        (
            APISERVER,
            server(
                Program::KUBE_APISERVER,
                &options.kube_apiserver_binary,
                &options.kube_apiserver_image,
            ),
        ),
        (
            INSECURE_PROXY,
            server(
                Program::KUBECTL,
                &options.kubectl_binary,
                &options.kubectl_image,
            ),
        ),
        (
            CONTROLLER_MANAGER,
            server(
                Program::KUBE_CONTROLLER_MANAGER,
                &options.kube_controller_manager_binary,
                &options.kube_controller_manager_image,
            ),
        ),
        (
            SCHEDULER,
            server(
                Program::KUBE_SCHEDULER,
                &options.kube_scheduler_binary,
                &options.kube_scheduler_image,
            ),
        ),
        (SIMULATOR, simulator),
    ]
}

fn kube_version(options: &Options) -> &str {
    options
        .kube_version
        .as_deref()
        .unwrap_or(DEFAULT_KUBE_VERSION)
}

fn kubernetes(options: &Options, program: Program, location: &Option<String>) -> Request {
    Request {
        location: location.clone(),
        release_prefix: options.kube_binary_prefix.clone(),
        ..Request::new(program, kube_version(options))
    }
}

pub(crate) fn kubectl(options: &Options) -> Request {
    kubernetes(options, Program::KUBECTL, &options.kubectl_binary)
}

/// etcd or one of its tools.
pub(crate) fn etcd(options: &Options, program: Program, location: &Option<String>) -> Request {
    let version = options.etcd_version.as_deref();
    Request {
        version_chosen: version.is_some(),
        location: location.clone().or_else(|| options.etcd_binary_tar.clone()),
        release_prefix: options.etcd_binary_prefix.clone(),
        ..Request::new(
            program,
            version.unwrap_or(default_etcd_version(kube_version(options))),
        )
    }
}
