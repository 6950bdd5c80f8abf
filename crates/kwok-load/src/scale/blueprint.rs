//! A KwokctlResource, compiled, with its parameters and names settled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use jiff::Timestamp;
use kwok_api::config::Config;
use kwok_api::{Diagnostic, Document, KwokctlResource, nearest, yaml};
use kwok_engine::{Template, jq};
use serde_json::Value;

use super::SET_LABEL;
use crate::{Error, text};

const BUILTIN: [(&str, &str); 2] = [
    (
        "<built-in resource node>",
        include_str!("../../../../templates/resources/node.yaml"),
    ),
    (
        "<built-in resource pod>",
        include_str!("../../../../templates/resources/pod.yaml"),
    ),
];
const FUNCTIONS: [&str; 5] = ["Name", "Namespace", "Index", "AddIP", "AddCIDR"];
const MAX_REPLICAS: u64 = 10_000_000;
const MAX_SERIAL_LENGTH: usize = 20;

/// How a set's objects are named.
#[derive(Clone, Debug)]
pub struct Naming {
    pub name: String,
    /// Digits after the name; with none, the set has at most one object.
    pub serial_length: usize,
    /// Replaces the template's.
    pub namespace: Option<String>,
}

pub struct Blueprint {
    document: Document,
    template: Template,
    parameters: Value,
    naming: Naming,
    api_version: String,
    kind: String,
    namespace: String,
    warnings: Vec<Diagnostic>,
}

fn builtin_resources() -> Result<Vec<Document>, Diagnostic> {
    let files = BUILTIN
        .iter()
        .map(|(label, text)| yaml::read_documents(text.as_bytes(), label));
    Ok(files.collect::<Result<Vec<_>, _>>()?.concat())
}

impl Blueprint {
    /// Takes the last KwokctlResource called `resource`, or else the built-in one, and edits its
    /// parameters with each jq program of `params` in turn.
    pub fn new(
        config: &Config,
        resource: &str,
        params: &[String],
        naming: Naming,
    ) -> Result<Self, Error> {
        naming.check()?;
        let mut candidates = builtin_resources()?;
        candidates.extend(config.of_kind("KwokctlResource").cloned());
        let Some(document) = candidates
            .iter()
            .rfind(|document| document.name() == resource)
            .cloned()
        else {
            let names: Vec<&str> = candidates.iter().map(Document::name).collect();
            let hint = match nearest(resource, names.iter().copied()) {
                Some(name) => format!("did you mean {name}?"),
                None => format!(
                    "use one of {}, or pass a KwokctlResource with --config",
                    names.join(", ")
                ),
            };
            return Err(Error::with_hint(
                format!("there is no resource called {resource:?}"),
                hint,
            ));
        };
        let (decoded, mut warnings) = document.decode_warning::<KwokctlResource>()?;
        let template = Template::compile(&decoded.template, &FUNCTIONS)
            .map_err(|error| in_template(&document, &error))?;
        let parameters = params
            .iter()
            .try_fold(decoded.parameters.clone(), |parameters, program| {
                edit(&parameters, program)
            })?;
        warnings.extend(unused_parameters(&decoded, &parameters));

        let mut blueprint = Self {
            namespace: naming.namespace.clone().unwrap_or_else(|| "default".into()),
            api_version: String::new(),
            kind: String::new(),
            document,
            template,
            parameters,
            naming,
            warnings,
        };
        let first = blueprint.render(0)?;
        blueprint.api_version = text(&first["apiVersion"]).to_owned();
        blueprint.kind = text(&first["kind"]).to_owned();
        if let (None, Some(own)) = (
            &blueprint.naming.namespace,
            first["metadata"]["namespace"].as_str(),
        ) && !own.is_empty()
        {
            blueprint.namespace = own.to_owned();
        }
        Ok(blueprint)
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// The `apiVersion` and `kind` of the objects.
    pub fn kind(&self) -> (&str, &str) {
        (&self.api_version, &self.kind)
    }

    pub fn set_name(&self) -> &str {
        &self.naming.name
    }

    /// The namespace, if the kind has one.
    pub(super) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn check_replicas(&self, replicas: u64) -> Result<(), Error> {
        if replicas > MAX_REPLICAS {
            return Err(Error::new(format!(
                "{replicas} replicas are more than the limit of {MAX_REPLICAS}"
            )));
        }
        if replicas > self.serials() {
            return Err(Error::with_hint(
                "with --serial-length 0 there is a name for one replica only",
                "leave out --serial-length",
            ));
        }
        Ok(())
    }

    pub(super) fn serials(&self) -> u64 {
        if self.naming.serial_length == 0 {
            1
        } else {
            u64::MAX
        }
    }

    pub(super) fn name(&self, serial: u64) -> String {
        match self.naming.serial_length {
            0 => self.naming.name.clone(),
            width => format!("{}-{serial:0width$}", self.naming.name),
        }
    }

    /// The object with this serial. The server drops the namespace of a kind that has none.
    pub fn object(&self, serial: u64) -> Result<Value, Error> {
        let mut object = self.render(serial)?;
        let metadata = &mut object["metadata"];
        metadata["name"] = self.name(serial).into();
        metadata["labels"][SET_LABEL] = self.naming.name.as_str().into();
        if !metadata["namespace"].is_null() {
            metadata["namespace"] = self.namespace.as_str().into();
        }
        Ok(object)
    }

    fn render(&self, serial: u64) -> Result<Value, Diagnostic> {
        let mut functions = |function: &str, args: &[Value]| match (function, args) {
            ("Name", []) => Ok(self.name(serial).into()),
            ("Namespace", []) => Ok(self.namespace.as_str().into()),
            ("Index", []) => Ok(serial.into()),
            ("AddIP", [Value::String(address), count]) => add_ip(address, count).map(Value::from),
            ("AddCIDR", [Value::String(block), count]) => add_cidr(block, count).map(Value::from),
            ("AddIP" | "AddCIDR", _) => Err("takes an address and a number".into()),
            _ => Err("takes no arguments".into()),
        };
        let object = (self.template)
            .render_yaml(
                &self.parameters,
                &mut functions,
                Timestamp::now(),
                &mut rand::rng(),
            )
            .map_err(|error| in_template(&self.document, &error))?;
        let is_mapping = |value: &Value| value.is_object() || value.is_null();
        if text(&object["apiVersion"]).is_empty() || text(&object["kind"]).is_empty() {
            Err(self.document.error(
                "template",
                "the template must give one object with an `apiVersion` and a `kind`",
            ))
        } else if !is_mapping(&object["metadata"]) || !is_mapping(&object["metadata"]["labels"]) {
            Err(self.document.error(
                "template",
                "the template's `metadata` and `labels` must be mappings",
            ))
        } else {
            Ok(object)
        }
    }
}

impl Naming {
    fn check(&self) -> Result<(), Error> {
        let name = &self.name;
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        let is_label_value = name.len() <= 63
            && name.starts_with(is_edge)
            && name.ends_with(is_edge)
            && name.chars().all(|c| is_edge(c) || "-_.".contains(c));
        if !is_label_value {
            return Err(Error::with_hint(
                format!("{name:?} cannot be the name of a set"),
                "use up to 63 letters, digits, '-' and '.', with a letter or digit at each end",
            ));
        }
        if self.serial_length > MAX_SERIAL_LENGTH {
            return Err(Error::new(format!(
                "--serial-length is at most {MAX_SERIAL_LENGTH}"
            )));
        }
        Ok(())
    }
}

fn in_template(document: &Document, error: &kwok_engine::Error) -> Diagnostic {
    match error.line() {
        Some(line) => document.error_in_text("template", line, error.message()),
        None => document.error("template", error.message()),
    }
}

fn edit(parameters: &Value, program: &str) -> Result<Value, Error> {
    let failed = |reason: &dyn std::fmt::Display| {
        Error::with_hint(
            format!("--param '{program}': {reason}"),
            "write a jq assignment, with quotes around text: --param '.allocatable.memory=\"64Gi\"'",
        )
    };
    let outputs =
        jq::Program::compile(program).and_then(|program| program.run(parameters, Timestamp::now()));
    match <[Value; 1]>::try_from(outputs.map_err(|error| failed(&error))?) {
        Ok([Value::Null]) => Err(failed(&"it gives null")),
        Ok([edited]) if parameters.is_object() && !edited.is_object() => Err(failed(&format!(
            "it gives {edited} in place of all the parameters"
        ))),
        Ok([edited]) => Ok(edited),
        Err(outputs) => Err(failed(&format!(
            "it gives {} results, not one",
            outputs.len()
        ))),
    }
}

/// A parameter that `--param` added and the template never names is most likely misspelt.
fn unused_parameters(resource: &KwokctlResource, edited: &Value) -> Vec<Diagnostic> {
    let known = || {
        resource
            .parameters
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str())
    };
    let added = edited.as_object().into_iter().flatten().map(|(key, _)| key);
    added
        .filter(|key| {
            resource.parameters.get(key).is_none() && !resource.template.contains(key.as_str())
        })
        .map(|key| {
            let warning =
                Diagnostic::warning("--param", format!("the template does not name `{key}`"));
            match nearest(key, known()) {
                Some(name) => warning.hint(format!("did you mean `{name}`?")),
                None => warning,
            }
        })
        .collect()
}

fn add_ip(address: &str, count: &Value) -> Result<String, String> {
    let parsed = address
        .parse()
        .map_err(|_| format!("{address:?} is not an IP address"))?;
    Ok(advance(parsed, count, 0)?.to_string())
}

fn add_cidr(block: &str, count: &Value) -> Result<String, String> {
    let parsed: IpNet = block
        .parse()
        .map_err(|_| format!("{block:?} is not a CIDR"))?;
    let host_bits = parsed.max_prefix_len() - parsed.prefix_len();
    Ok(format!(
        "{}/{}",
        advance(parsed.addr(), count, host_bits)?,
        parsed.prefix_len()
    ))
}

/// The address `count` steps of 2^`bits` further on.
fn advance(address: IpAddr, count: &Value, bits: u8) -> Result<IpAddr, String> {
    let steps = count.as_u64().or_else(|| count.as_str()?.parse().ok());
    let steps = steps.ok_or_else(|| format!("{count} is not a count"))?;
    let distance = 1u128
        .checked_shl(bits.into())
        .and_then(|step| step.checked_mul(steps.into()));
    let moved = distance.or((steps == 0).then_some(0)).and_then(|distance| {
        Some(match address {
            IpAddr::V4(v4) => {
                Ipv4Addr::from_bits(v4.to_bits().checked_add(distance.try_into().ok()?)?).into()
            }
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits().checked_add(distance)?).into(),
        })
    });
    moved.ok_or_else(|| format!("{steps} steps from {address} pass the last address"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn blueprint(resource: &str, params: &[&str]) -> Result<Blueprint, Error> {
        let naming = Naming {
            name: "123".into(),
            serial_length: 4,
            namespace: None,
        };
        let params: Vec<String> = params.iter().map(ToString::to_string).collect();
        Blueprint::new(&Config::default(), resource, &params, naming)
    }

    #[test]
    fn nodes_take_their_addresses_from_their_serial() {
        let params = [
            ".allocatable.cpu=\"8\"",
            ".capacity.pods=250",
            ".labels.zone=\"no\"",
        ];
        let node = blueprint("node", &params).unwrap().object(257).unwrap();
        assert_eq!(node["metadata"]["name"], "123-0257");
        assert_eq!(node["metadata"]["labels"][SET_LABEL], "123");
        assert_eq!(node["metadata"]["labels"]["zone"], "no");
        assert_eq!(
            node["spec"]["podCIDRs"],
            json!(["10.1.1.0/24", "fd00:0:0:101::/64"])
        );
        assert_eq!(node["status"]["addresses"][0]["address"], "192.0.3.2");
        assert_eq!(
            node["status"]["capacity"],
            json!({"cpu": "8", "memory": "256Gi", "pods": "250"})
        );
    }

    #[test]
    fn a_pods_limits_default_to_its_requests() {
        let params = [
            ".containers[0].resources.requests={cpu:1,memory:\"1Gi\"}",
            ".containers[0].resources.limits.cpu=2",
        ];
        let pod = blueprint("pod", &params).unwrap().object(0).unwrap();
        let resources =
            json!({"requests": {"cpu": 1, "memory": "1Gi"}, "limits": {"cpu": 2, "memory": "1Gi"}});
        let container = json!({"name": "container-0", "image": "busybox", "resources": resources});
        assert_eq!(pod["spec"], json!({"containers": [container]}));
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (resource, param, expected) in [
            ("nodes", ".", "did you mean node?"),
            ("node", ".allocatable.cpu", "in place of all the parameters"),
            ("node", ".allocatable.memory=64Gi", "quotes around text"),
            ("node", "empty", "0 results"),
            ("node", ".podCIDRs=[\"10.0.0.0\"]", "is not a CIDR"),
        ] {
            let error = blueprint(resource, &[param]).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
        let misspelt = blueprint("node", &[".alocatable.cpu=1"]).unwrap();
        assert_eq!(
            misspelt.warnings()[0].hint_text(),
            Some("did you mean `allocatable`?")
        );
        assert!(add_cidr("255.255.255.0/24", &json!(1)).is_err());
    }
}
