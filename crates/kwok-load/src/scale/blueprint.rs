//! A KwokctlResource, compiled, with its parameters and names settled.

use std::time::Duration;

use jiff::Timestamp;
use kwok_api::config::Config;
use kwok_api::object::{self, text};
use kwok_api::{Diagnostic, Document, ErrorKind, KwokctlResource, nearest, yaml};
use kwok_engine::Template;
use serde_json::Value;

use super::address_functions::{add_cidr, add_ip};
use super::neighbours::Marks;
use super::parameters;
use crate::Error;

/// Its value names the set that an object belongs to.
pub const SET_LABEL: &str = "kwok.x-k8s.io/kwokctl-scale";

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
    has_chosen_addresses: bool,
    warnings: Vec<Diagnostic>,
    clock_offset: Duration,
    marks: Marks,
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
    #[doc(hidden)]
    pub fn compile(
        config: &Config,
        resource: &str,
        params: &[String],
        naming: Naming,
        clock_offset: Duration,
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
            return Err(mistake(format!("there is no resource called {resource:?}"))
                .hint(hint)
                .into());
        };
        let (decoded, mut warnings) = document.decode_warning::<KwokctlResource>()?;
        let template = Template::compile(&decoded.template, &FUNCTIONS)
            .map_err(|error| in_template(&document, &error))?;
        let parameters =
            params
                .iter()
                .try_fold(decoded.parameters.clone(), |parameters, program| {
                    parameters::edit(&parameters, program, crate::now_ahead_by(clock_offset))
                })?;
        warnings.extend(parameters::unused(&decoded, &parameters));

        let is_edited = |name| parameters.get(name) != decoded.parameters.get(name);
        let mut blueprint = Self {
            namespace: naming.namespace.clone().unwrap_or_default(),
            has_chosen_addresses: ["podCIDRs", "podCIDR", "nodeIPs"]
                .into_iter()
                .any(is_edited),
            api_version: String::new(),
            kind: String::new(),
            clock_offset,
            marks: Marks::default(),
            document,
            template,
            parameters,
            naming,
            warnings,
        };
        if blueprint.namespace.is_empty() {
            blueprint.adopt_namespace();
        }
        let first = blueprint.render(0)?;
        blueprint.api_version = text(&first["apiVersion"]).to_owned();
        blueprint.kind = text(&first["kind"]).to_owned();
        Ok(blueprint)
    }

    /// Takes the namespace that the template gives while `Namespace` is empty.
    fn adopt_namespace(&mut self) {
        // A template that cannot do without a namespace gets the default, and a broken one fails later.
        let [first, second] = [0, 1].map(|serial| self.render(serial).unwrap_or_default());
        let (own, next) = (object::namespace(&first), object::namespace(&second));
        self.namespace = if own.is_empty() { "default" } else { own }.to_owned();
        if !next.is_empty() && next != own {
            let message = format!(
                "the template's namespace varies, but a set has one: all go into {}",
                self.namespace
            );
            let warning = Diagnostic::warning(self.document.name(), message);
            self.warnings
                .push(warning.hint("scale once for each namespace, with -n"));
        }
    }

    /// For a cluster that has real nodes. New ones get `annotation`, and the built-in template's get no pod
    /// block: a controller manager that hands out blocks refuses to start over one outside its range.
    #[doc(hidden)]
    pub fn beside_real_nodes(&mut self, (key, value): (&str, &str)) {
        self.marks.of_nodes = Some((key.to_owned(), value.to_owned()));
        let built_in = builtin_resources().unwrap_or_default();
        let blocks = built_in
            .iter()
            .map(|it| &it.value["parameters"]["podCIDRs"]);
        let mut blocks = blocks.filter(|it| it.is_array());
        if blocks.any(|it| *it == self.parameters["podCIDRs"]) {
            self.parameters["podCIDRs"] = Value::Array(Vec::new());
        }
    }

    /// Its objects get this label. Those without it are neither counted, replaced nor deleted.
    #[doc(hidden)]
    pub fn only_with_label(&mut self, (key, value): (&str, &str)) {
        self.marks.owner = Some((key.to_owned(), value.to_owned()));
    }

    pub(super) fn owner(&self) -> Option<&(String, String)> {
        self.marks.owner.as_ref()
    }

    /// Whether `--param` says where a node's addresses begin.
    pub(super) fn has_chosen_addresses(&self) -> bool {
        self.has_chosen_addresses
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
    #[doc(hidden)]
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    #[doc(hidden)]
    pub fn validate_replicas(&self, replicas: u64) -> Result<(), kwok_api::Error> {
        if replicas > MAX_REPLICAS {
            return Err(mistake(format!(
                "{replicas} replicas are more than the limit of {MAX_REPLICAS}"
            )));
        }
        if replicas > self.serials() {
            return Err(
                mistake("with --serial-length 0 there is a name for one replica only")
                    .hint("leave out --serial-length"),
            );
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
        self.marks.put_on(&mut object);
        Ok(object)
    }

    /// On the clock of the cluster that it is for.
    pub(super) fn now(&self) -> Timestamp {
        crate::now_ahead_by(self.clock_offset)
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
                self.now(),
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
            return Err(mistake(format!("{name:?} cannot be the name of a set"))
                .hint(
                    "use up to 63 letters, digits, '-' and '.', with a letter or digit at each end",
                )
                .into());
        }
        if self.serial_length > MAX_SERIAL_LENGTH {
            return Err(mistake(format!("--serial-length is at most {MAX_SERIAL_LENGTH}")).into());
        }
        Ok(())
    }
}

fn mistake(message: impl Into<String>) -> kwok_api::Error {
    kwok_api::Error::of(ErrorKind::Input, message)
}

fn in_template(document: &Document, error: &kwok_engine::Error) -> Diagnostic {
    match error.line() {
        Some(line) => document.error_in_text("template", line, error.message()),
        None => document.error("template", error.message()),
    }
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
        Blueprint::compile(
            &Config::default(),
            resource,
            &params,
            naming,
            Duration::ZERO,
        )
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
    fn a_template_may_choose_its_namespace_unless_one_is_given() {
        let settled = |own: &str, namespace: Option<&str>| {
            let template = format!(
                "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  namespace: {own}\ndata:\n  in: {{{{ Namespace }}}}"
            );
            let resource = json!({
                "apiVersion": "config.kwok.x-k8s.io/v1alpha1",
                "kind": "KwokctlResource",
                "metadata": {"name": "note"},
                "template": template,
            });
            let config = Config::from_documents(vec![Document::from_value(resource, "test")]);
            let naming = Naming {
                name: "note".into(),
                serial_length: 1,
                namespace: namespace.map(str::to_owned),
            };
            let blueprint =
                Blueprint::compile(&config.unwrap(), "note", &[], naming, Duration::ZERO).unwrap();
            let object = blueprint.object(1).unwrap();
            assert_eq!(object["data"]["in"], object["metadata"]["namespace"]);
            (blueprint.namespace, blueprint.warnings.len())
        };
        let fallback = r#"{{ or Namespace "team" }}"#;
        assert_eq!(settled(fallback, None), ("team".into(), 0));
        assert_eq!(settled(fallback, Some("mine")), ("mine".into(), 0));
        assert_eq!(settled("{{ Namespace }}", None), ("default".into(), 0));
        assert_eq!(settled("team-{{ Index }}", None), ("team-0".into(), 1));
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
            let error = kwok_api::Error::from(blueprint(resource, &[param]).err().unwrap());
            let error = format!("{error} {}", error.way_out().unwrap_or_default());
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
