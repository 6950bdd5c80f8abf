//! Extra arguments for flags whose values kwokctl must know. Each is taken as its option.

use kwok_api::kwokctl::{ComponentPatch, ExtraArg, Options};
use serde_json::Value;

use crate::Result;
use crate::error::bad_input;
use crate::names::{APISERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER, SIMULATOR};

enum Meaning {
    Prefix,
    Port(fn(&mut Options) -> &mut Option<u16>),
    SimulatorAddress,
    DataDirectory,
}

fn meaning(component: &str, flag: &str) -> Option<Meaning> {
    Some(match (component, flag) {
        (ETCD, "data-dir") => Meaning::DataDirectory,
        (APISERVER, "etcd-prefix") => Meaning::Prefix,
        (APISERVER, "secure-port") => Meaning::Port(|it| &mut it.kube_apiserver_port),
        (CONTROLLER_MANAGER, "secure-port") => {
            Meaning::Port(|it| &mut it.kube_controller_manager_port)
        }
        (SCHEDULER, "secure-port") => Meaning::Port(|it| &mut it.kube_scheduler_port),
        (SIMULATOR, "server-address") => Meaning::SimulatorAddress,
        _ => return None,
    })
}

pub(super) fn is_managed(component: &str, flag: &str) -> bool {
    meaning(component, flag).is_some()
}

/// The flag's name and value. People also write both in the key.
pub(super) fn key_and_value(arg: &ExtraArg) -> (&str, Option<String>) {
    let key = arg.key.trim_start_matches('-');
    let value = match &arg.value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        scalar => Some(scalar.to_string()),
    };
    match (key.split_once('='), value) {
        (Some((key, start)), Some(rest)) => (key, Some(format!("{start}={rest}"))),
        (Some((key, value)), None) => (key, Some(value.to_owned())),
        (None, value) => (key, value),
    }
}

/// Sets the options that such arguments stand for. They win, as the later flag does on a command line.
pub(super) fn absorb(
    patches: &[ComponentPatch],
    options: &mut Options,
    warnings: &mut Vec<String>,
) -> Result<()> {
    for ComponentPatch {
        name, extra_args, ..
    } in patches
    {
        for (key, value) in extra_args.iter().map(key_and_value) {
            let (flag, value) = (format!("--{key} of {name}"), value.unwrap_or_default());
            let port = |text: &str| {
                text.parse::<u16>()
                    .map_err(|_| bad_input(format!("{flag} needs a port, and has {value:?}")))
            };
            match meaning(name, key) {
                None => {}
                Some(Meaning::Prefix) if value.starts_with('/') => {
                    options.etcd_prefix = Some(value);
                }
                // The apiserver itself puts the slash in front.
                Some(Meaning::Prefix) => options.etcd_prefix = Some(format!("/{value}")),
                Some(Meaning::Port(option)) => {
                    let port = port(&value)?;
                    *option(options) = Some(port);
                    if port == 0 {
                        warnings.push(format!(
                            "{flag} is 0, but kwokctl checks its health there: a free port is used"
                        ));
                    }
                }
                Some(Meaning::SimulatorAddress) => {
                    let (host, number) = value.rsplit_once(':').unwrap_or_default();
                    options.kwok_controller_port = Some(port(number)?);
                    if options.bind_address.as_deref() != Some(host.trim_matches(['[', ']'])) {
                        warnings.push(format!(
                            "only the port in {flag} is used; --bind-address sets the address"
                        ));
                    }
                }
                Some(Meaning::DataDirectory) => warnings.push(format!(
                    "{flag} has no effect: restores and deletion need the data in the cluster's \
                     directory, which KWOK_WORKDIR moves"
                )),
            }
        }
    }
    Ok(())
}
