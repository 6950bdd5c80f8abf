//! `$(kwok.NAME ARGUMENT)` in a component's arguments, variables, files and manifests: the paths and
//! addresses that are known only once the cluster is planned, as their reader will see them.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use kwok_api::kwokctl::policy::Policy;
use kwok_api::kwokctl::{Component, Port};
use serde_json::Value;

use super::draft::Draft;
use super::network::{Address, LOOPBACK, reachable};
use super::scrape;
use crate::error::{bad_input, unknown};
use crate::runtime::Isolation;
use crate::{Layout, Result, pki};

const OPENING: &str = "$(kwok.";
/// Stays in the plan, which is made before the authority is.
pub(crate) const CA_BUNDLE: &str = "$(kwok.caBundle)";
const NAMES: [&str; 14] = [
    "address",
    "caBundle",
    "certificate",
    "dataDir",
    "file",
    "host",
    "hostPort",
    "kubeconfig",
    "listen",
    "listenHost",
    "listenPort",
    "pki",
    "port",
    "scrapeConfigs",
];

/// Who reads the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    Itself,
    /// Any component where the cluster's runtime puts it: the apiserver for a manifest, or a scraper.
    Peer,
}

/// The placeholders of one component. Those that name a file also mount it.
pub(super) struct Placeholders<'a> {
    pub(super) draft: Draft<'a>,
    pub(super) policy: &'a Policy,
    pub(super) components: &'a [Component],
    pub(super) uses_data_dir: bool,
}

pub(super) fn certificate_directory(layout: &Layout, component: &str, name: &str) -> PathBuf {
    layout.pki("components").join(component).join(name)
}

impl Placeholders<'_> {
    /// A string that is one placeholder and no more takes that one's type, such as a number.
    pub(super) fn fill(&mut self, value: &mut Value, reader: Reader) -> Result<()> {
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(|it| self.fill(it, reader)),
            Value::Object(fields) => fields.values_mut().try_for_each(|it| self.fill(it, reader)),
            Value::String(text) => {
                *value = match text.strip_prefix(OPENING).and_then(|it| it.split_once(')')) {
                    Some((call, "")) => self.value(call, reader)?,
                    _ => self.text(text, reader)?.into(),
                };
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn text(&mut self, mut text: &str, reader: Reader) -> Result<String> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once(OPENING) {
            let (call, after) = rest.split_once(')').ok_or_else(|| {
                let name = &self.draft.component.name;
                bad_input(format!(
                    "{name}: {OPENING}{rest} has no closing parenthesis"
                ))
            })?;
            filled.push_str(before);
            match self.value(call, reader)? {
                Value::String(text) => filled.push_str(&text),
                other => filled.push_str(&other.to_string()),
            }
            text = after;
        }
        Ok(filled + text)
    }

    pub(super) fn certificate(&mut self, name: &str) -> Result<String> {
        let known = || self.policy.certificates.iter();
        let certificate = known().find(|it| it.name == name).ok_or_else(|| {
            unknown(
                "certificate",
                name,
                &known().map(|it| &*it.name).collect::<Vec<_>>(),
            )
        })?;
        let layout = self.draft.inputs.layout;
        let directory = certificate_directory(layout, &self.draft.component.name, name);
        let inside = certificate.mount_path.clone();
        let inside = inside.unwrap_or_else(|| format!("/etc/kubernetes/certificates/{name}"));
        Ok(self.draft.mount(&directory, &inside, true))
    }

    fn value(&mut self, call: &str, reader: Reader) -> Result<Value> {
        let (name, argument) = call.split_once(' ').unwrap_or((call, ""));
        let value = self.look_up(name, argument.trim(), reader);
        value.map_err(|error| {
            error.during(format_args!(
                "{}: {OPENING}{call})",
                self.draft.component.name
            ))
        })
    }

    fn look_up(&mut self, name: &str, argument: &str, reader: Reader) -> Result<Value> {
        Ok(match (name, reader) {
            ("address", _) => self.address(argument, reader)?.to_string().into(),
            ("host", _) => self.address(argument, reader)?.by_name().host.into(),
            ("port", _) => self.address(argument, reader)?.port.into(),
            ("caBundle", Reader::Peer) => CA_BUNDLE.into(),
            ("hostPort", _) => self.address_from(argument, true)?.port.into(),
            ("listen", Reader::Itself) => self.listener(argument)?.to_string().into(),
            ("listenHost", Reader::Itself) => self.listener(argument)?.ip().to_string().into(),
            ("listenPort", Reader::Itself) => self.listener(argument)?.port().into(),
            ("kubeconfig", Reader::Itself) => self.draft.kubeconfig().into(),
            ("certificate", Reader::Itself) => self.certificate(argument)?.into(),
            ("dataDir", Reader::Itself) => {
                self.uses_data_dir = true;
                self.draft.data_directory().into()
            }
            ("file", Reader::Itself) => self.file(argument)?.into(),
            ("pki", Reader::Itself) if pki::FILES.contains(&argument) => {
                self.draft.file(&format!("pki/{argument}")).into()
            }
            ("pki", Reader::Itself) => return Err(unknown("file", argument, &pki::FILES)),
            ("scrapeConfigs", Reader::Itself) => scrape::configs(&mut self.draft, self.components),
            ("caBundle", Reader::Itself) => {
                return Err(bad_input("this is only for manifests")
                    .hint("a program reads the file $(kwok.pki ca.crt)"));
            }
            _ if NAMES.contains(&name) => {
                return Err(bad_input("this is only for arguments, variables and files"));
            }
            _ => return Err(unknown("placeholder", name, &NAMES)),
        })
    }

    /// `argument` is its name, and then perhaps where a container wants it.
    fn file(&mut self, argument: &str) -> Result<String> {
        let (name, inside) = argument.split_once(' ').unwrap_or((argument, ""));
        if !self.policy.files.contains_key(name) {
            let known: Vec<&str> = self.policy.files.keys().map(String::as_str).collect();
            return Err(unknown("file", name, &known));
        }
        let path = self.draft.inputs.layout.join(name);
        match inside.trim() {
            "" => Ok(self.draft.file(name)),
            inside if inside.starts_with('/') => Ok(self.draft.mount(&path, inside, true)),
            inside => Err(bad_input(format!("{inside:?} is not an absolute path"))),
        }
    }

    fn listener(&self, port: &str) -> Result<SocketAddr> {
        let port = port_of(&self.draft.component, port)?;
        let address = match self.draft.contained {
            true => Ipv4Addr::UNSPECIFIED.into(),
            false => port.host_ip.unwrap_or(LOOPBACK),
        };
        Ok(SocketAddr::new(address, port.port))
    }

    /// `target` is `PORT` or `COMPONENT/PORT`.
    fn address(&self, target: &str, reader: Reader) -> Result<Address> {
        self.address_from(target, reader == Reader::Itself && !self.draft.contained)
    }

    fn address_from(&self, target: &str, is_read_on_host: bool) -> Result<Address> {
        let inputs = self.draft.inputs;
        let (name, port) = target
            .split_once('/')
            .unwrap_or((&self.draft.component.name, target));
        let known = || self.components.iter();
        let component = known().find(|it| it.name == name).ok_or_else(|| {
            unknown(
                "component",
                name,
                &known().map(|it| &*it.name).collect::<Vec<_>>(),
            )
        })?;
        let port = port_of(component, port)?;
        let (host, port) = match inputs.isolation {
            Isolation::Containers { host_name, .. } if !is_read_on_host => {
                match component.on_host {
                    true => (host_name.clone(), port.host_port),
                    false => (inputs.layout.container(name), port.port),
                }
            }
            _ if port.host_port == 0 => {
                return Err(bad_input("that port is not published").hint("give it a hostPort"));
            }
            _ => (
                reachable(port.host_ip.unwrap_or(LOOPBACK)).to_string(),
                port.host_port,
            ),
        };
        Ok(Address { host, port })
    }
}

pub(super) fn port_of<'a>(component: &'a Component, name: &str) -> Result<&'a Port> {
    let ports = || component.ports.iter();
    ports().find(|port| port.name == name).ok_or_else(|| {
        unknown(
            "port",
            name,
            &ports().map(|it| &*it.name).collect::<Vec<_>>(),
        )
    })
}
