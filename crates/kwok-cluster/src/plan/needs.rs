//! Which programs a configuration needs, and where each may come from.

use kwok_api::kwokctl::{DEFAULT_KUBE_VERSION, Options};

use super::settings::Settings;
use crate::artifacts::{Need, Program, Request, default_etcd_version};
use crate::names::{APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, PROMETHEUS, SCHEDULER};

const DEFAULT_PROMETHEUS_VERSION: &str = "3.12.0";

/// By component. A user's component needs nothing unless it is an image.
pub(crate) fn needs(settings: &Settings) -> Vec<(String, Need)> {
    let built_in = settings
        .programs
        .iter()
        .map(|&name| (name.to_owned(), built_in(settings, name)));
    let images = settings
        .own_components
        .iter()
        .filter(|own| own.image.is_some());
    built_in
        .chain(images.map(|own| {
            (
                own.name.clone(),
                Need {
                    image: own.image.clone(),
                    ..Need::simulator()
                },
            )
        }))
        .collect()
}

fn built_in(settings: &Settings, name: &str) -> Need {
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
    match name {
        ETCD => need(
            etcd(options, Program::ETCD, &options.etcd_binary),
            &options.etcd_image,
            &options
                .etcd_image_prefix
                .clone()
                .or_else(|| options.kube_image_prefix.clone()),
        ),
        APISERVER => server(
            Program::KUBE_APISERVER,
            &options.kube_apiserver_binary,
            &options.kube_apiserver_image,
        ),
        INSECURE_PROXY => server(
            Program::KUBECTL,
            &options.kubectl_binary,
            &options.kubectl_image,
        ),
        CONTROLLER_MANAGER => server(
            Program::KUBE_CONTROLLER_MANAGER,
            &options.kube_controller_manager_binary,
            &options.kube_controller_manager_image,
        ),
        SCHEDULER => server(
            Program::KUBE_SCHEDULER,
            &options.kube_scheduler_binary,
            &options.kube_scheduler_image,
        ),
        PROMETHEUS => {
            let version = options.prometheus_version.as_deref();
            let request = Request {
                version_chosen: version.is_some(),
                location: options
                    .prometheus_binary
                    .clone()
                    .or_else(|| options.prometheus_binary_tar.clone()),
                release_prefix: options.prometheus_binary_prefix.clone(),
                ..Request::new(
                    Program::PROMETHEUS,
                    version.unwrap_or(DEFAULT_PROMETHEUS_VERSION),
                )
            };
            need(
                request,
                &options.prometheus_image,
                &options.prometheus_image_prefix,
            )
        }
        _ => {
            let mut need = Need::simulator();
            need.request
                .location
                .clone_from(&options.kwok_controller_binary);
            Need {
                image: options.kwok_controller_image.clone(),
                shell: settings.simulator_runs_commands,
                ..need
            }
        }
    }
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
