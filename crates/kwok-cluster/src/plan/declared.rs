//! What a component's declaration asks for: its process, files, certificates and manifests.

use std::collections::BTreeSet;
use std::path::Path;

use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::Policy;
use kwok_api::yaml;
use serde_json::Value;

use super::draft::Draft;
use super::inputs::Inputs;
use super::placeholders::{Placeholders, Reader, certificate_directory};
use super::published;
use super::selection::Declared;
use super::step::Step;
use crate::error::{bad_input, unknown};
use crate::router::table::host_names;
use crate::{ClusterName, Result, pki};

/// What kwokctl itself keeps in a cluster's directory, besides all that starts with `etcd`.
const OUR_FILES: [&str; 17] = [
    "audit.yaml",
    "bin",
    "cluster.json",
    "egress.sock",
    "egress.yaml",
    "export",
    "kubeconfig",
    "kubeconfig.yaml",
    "kwok.yaml",
    "logs",
    "manifests",
    "pids",
    "pki",
    "reaper.started",
    "router",
    "scheduler.yaml",
    "volume-plugins",
];

/// Its process, placed on the host or in a container. Its placeholders are still to be filled.
pub(super) fn process(inputs: &Inputs, declared: &Declared) -> Result<Component> {
    let Declared {
        component, policy, ..
    } = declared;
    let name = &component.name;
    let Draft {
        component: placed,
        contained,
        ..
    } = Draft::new(inputs, name, &[]);
    let mut component = Component {
        on_host: placed.on_host,
        ..component.clone()
    };
    if let Some(program) = &policy.program {
        if component.binary.is_some() || component.image.is_some() {
            return Err(bad_input(format!(
                "the component {name} has a `program`, and also a `binary` or `image`"
            ))
            .hint("keep one of them"));
        }
        (component.binary, component.image) = (placed.binary, placed.image);
        component.version = placed.version;
        if component.command.is_empty() {
            // An image that is built from the program has it at a path of ours.
            let is_published = placed.command == [program.name.clone()];
            let entrypoint = program.entrypoint.clone().filter(|_| is_published);
            component.command = entrypoint.unwrap_or(placed.command);
        }
    } else if !contained {
        if component.binary.is_none() {
            return Err(
                bad_input(format!("the component {name} has no binary to run"))
                    .hint("give it a `binary`, or an `image` and a container runtime"),
            );
        }
        component.image = None;
    }
    component.args.extend_from_slice(match inputs.verbosity {
        ..0 => &policy.log_args.debug[..],
        0..4 => &[],
        4..8 => &policy.log_args.warn[..],
        8.. => &policy.log_args.error[..],
    });
    for port in &mut component.ports {
        port.host_ip.get_or_insert(inputs.settings.bind_address);
        if policy.free_ports {
            port.host_port = inputs.host_port(name, port.port);
        }
        match (contained, policy.free_ports) {
            (true, _) => {}
            (false, true) => port.port = port.host_port,
            (false, false) => port.host_port = port.port,
        }
    }
    Ok(component)
}

/// Fills every placeholder, and gives the steps that make what the policies ask for. `hosts` are the
/// names under which the cluster's servers are reached.
pub(super) fn complete(
    inputs: &Inputs,
    components: &mut [Component],
    policies: &mut [Policy],
    hosts: &[String],
) -> Result<Vec<Step>> {
    // First, since a scraper's files hold them.
    let before = components.to_vec();
    for (component, policy) in components.iter_mut().zip(&*policies) {
        let mut placeholders = placeholders(inputs, component, policy, &before);
        for endpoint in component
            .metric
            .iter_mut()
            .chain(&mut component.metrics_discovery)
        {
            endpoint.host = placeholders.text(&endpoint.host, Reader::Peer)?;
        }
    }

    let (before, layout) = (components.to_vec(), inputs.layout);
    let (mut steps, mut claimed) = (Vec::new(), BTreeSet::new());
    claimed.extend(
        inputs
            .settings
            .added
            .has_virtual_clock()
            .then(|| "clock".to_owned()),
    );
    for (component, policy) in components.iter_mut().zip(policies) {
        let declared = inputs.settings.declared(&component.name);
        let documents = declared.and_then(|it| it.published.as_deref());
        if let Some(wanted) = policy
            .install
            .as_ref()
            .and_then(|it| it.configuration.as_ref())
        {
            let content = published::configuration(&component.name, documents, wanted)?;
            // One that is written out in `files` is meant to take its place.
            policy.files.entry(wanted.file.clone()).or_insert(content);
        }
        let mut manifests = policy.manifests.clone();
        let mut placeholders = placeholders(inputs, component, policy, &before);
        let name = &component.name;
        let values = component.envs.iter_mut().map(|env| &mut env.value);
        for text in component.args.iter_mut().chain(values) {
            *text = placeholders.text(text, Reader::Itself)?;
        }
        for (file, content) in &policy.files {
            claim(&mut claimed, name, file)?;
            let mut content = content.clone();
            placeholders.fill(&mut content, Reader::Itself)?;
            steps.push(Step::WriteFile {
                path: layout.join(file),
                content: match content {
                    Value::String(text) => text,
                    other => yaml::to_string(&other),
                },
            });
        }
        for certificate in &policy.certificates {
            check_name(name, "certificate", &certificate.name)?;
            placeholders.certificate(&certificate.name)?;
            let directory = certificate_directory(layout, name, &certificate.name);
            if certificate.secret.is_some() {
                steps.push(Step::CreateDirectory(directory));
                continue;
            }
            let services = policy.services.iter();
            steps.push(Step::IssueCertificate {
                directory,
                hosts: (services.flat_map(|it| host_names(&it.namespace, &it.name)))
                    .chain([layout.container(name)])
                    .chain(certificate.hosts.clone())
                    .chain(hosts.to_vec())
                    .collect(),
            });
        }
        check_files(name, policy)?;
        for object in manifests
            .before_start
            .iter_mut()
            .chain(&mut manifests.after_start)
        {
            placeholders.fill(object, Reader::Peer)?;
        }
        if placeholders.uses_data_dir {
            claim(&mut claimed, name, name)?;
            steps.push(Step::CreateDirectory(layout.join(name)));
        }
        component.volumes = placeholders.draft.component.volumes;
        policy.manifests = manifests;
        published::take_in(&component.name, documents.unwrap_or_default(), policy)?;
    }
    Ok(steps)
}

fn placeholders<'a>(
    inputs: &'a Inputs<'a>,
    component: &Component,
    policy: &'a Policy,
    components: &'a [Component],
) -> Placeholders<'a> {
    Placeholders {
        draft: Draft::of(inputs, component.clone()),
        policy,
        components,
        uses_data_dir: false,
    }
}

/// Those that the policy names, and that kwokctl does not write for it.
fn check_files(component: &str, policy: &Policy) -> Result<()> {
    if let Some(socket) = policy
        .sockets
        .iter()
        .find(|it| it.file_name().map(Path::new) != Some(it))
    {
        let message = format!(
            "{component}: the socket {} is not in the cluster's directory",
            socket.display()
        );
        return Err(bad_input(message).hint("give its file name alone"));
    }
    let authority = policy
        .readiness
        .authority
        .iter()
        .map(|name| format!("{name}.crt"));
    let pair = policy
        .readiness
        .client_certificate
        .iter()
        .map(|name| format!("{name}.key"));
    match authority
        .chain(pair)
        .find(|file| !pki::FILES.contains(&file.as_str()))
    {
        Some(file) => Err(unknown("file", &file, &pki::FILES)
            .during(format_args!("the readiness of {component}"))),
        None => Ok(()),
    }
}

fn check_name(component: &str, what: &str, name: &str) -> Result<()> {
    name.parse::<ClusterName>().map(drop).map_err(|_| {
        bad_input(format!(
            "{component}: {name:?} cannot be the name of a {what}"
        ))
        .hint("use letters, digits, '.', '_' and '-'")
    })
}

/// Takes a name in the cluster's directory.
fn claim(claimed: &mut BTreeSet<String>, component: &str, file: &str) -> Result<()> {
    check_name(component, "file", file)?;
    // Some file systems do not tell case apart.
    let folded = file.to_lowercase();
    if OUR_FILES.contains(&folded.as_str()) || folded.starts_with("etcd") || !claimed.insert(folded)
    {
        let message = format!("{component}: the name {file} is taken in the cluster's directory");
        return Err(bad_input(message).hint("choose another"));
    }
    Ok(())
}
