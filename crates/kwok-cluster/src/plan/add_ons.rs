//! Add-ons: configuration files that `--enable NAME` takes in. No code knows any of them by name.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kwok_api::config::Config;
use kwok_api::kwokctl::policy::Policies;
use kwok_api::kwokctl::{self, AddedOptions, KwokctlConfiguration, Options};
use kwok_api::object::{items, text};
use kwok_api::yaml;
use serde_json::Value;

use crate::error::bad_input;
use crate::{Result, WorkDir};

/// The name and text of each file in `templates/add-ons`.
const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/add_ons.rs"));

/// The add-ons that can be enabled. A file is parsed only when it is needed.
#[derive(Clone, Debug)]
pub(crate) struct Catalog {
    /// The label and the content of each file, by the add-on's name.
    files: BTreeMap<String, (String, Cow<'static, [u8]>)>,
}

impl Catalog {
    pub(crate) fn embedded() -> Self {
        let entry = |&(name, text): &(&str, &'static str)| {
            let label = format!("templates/add-ons/{name}.yaml");
            (name.to_owned(), (label, text.as_bytes().into()))
        };
        Self {
            files: EMBEDDED.iter().map(entry).collect(),
        }
    }

    /// With the user's own, which take the place of those of the same name.
    pub(crate) fn of(work_dir: &WorkDir) -> Result<Self> {
        let (mut catalog, directory) = (Self::embedded(), work_dir.path().join("add-ons"));
        if directory.is_dir() {
            for entry in fs_err::read_dir(directory)? {
                let entry = entry?;
                if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".yaml") {
                    let label = entry.path().display().to_string();
                    catalog.insert(name, label, fs_err::read(entry.path())?);
                }
            }
        }
        Ok(catalog)
    }

    pub(super) fn insert(&mut self, name: &str, label: String, content: Vec<u8>) {
        self.files.insert(name.to_owned(), (label, content.into()));
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// `None` if there is no such add-on.
    pub(super) fn read(
        &self,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Option<(KwokctlConfiguration, Policies)>> {
        let Some((label, content)) = self.files.get(name) else {
            return Ok(None);
        };
        let file = Config::from_documents(yaml::read_documents(content, label)?)?;
        let (add_on, additions, unknown) = kwokctl::read(&file)?;
        warnings.extend(
            file.warnings
                .iter()
                .chain(&unknown)
                .map(ToString::to_string),
        );
        let has_other_kinds = file.documents.iter().any(|it| it.kind() != kwokctl::KIND);
        if has_other_kinds
            || add_on.options != Options::default()
            || additions.options != Default::default()
        {
            let message =
                format!("{label}: an add-on has only `components` and `componentsPatches`");
            return Err(bad_input(message).hint("give the rest with --config"));
        }
        Ok(Some((add_on, additions.policies)))
    }
}

/// The options that are named after a component, such as `prometheusPort` and `metricsServerImage`.
pub(super) struct NamedOptions(Value);

impl NamedOptions {
    pub(super) fn new(options: &Options, added: &AddedOptions) -> Self {
        let mut all = serde_json::to_value(options).unwrap_or_default();
        json_patch::merge(&mut all, &serde_json::to_value(added).unwrap_or_default());
        Self(all)
    }

    /// An add-on needs no option to have the variable.
    pub(super) fn text(&self, component: &str, suffix: &str) -> Option<String> {
        let option = self.get(&format!("{component}-{suffix}")).as_str();
        let text = option.map(str::to_owned);
        let text = text.or_else(|| std::env::var(variable(component, suffix)).ok());
        text.filter(|text| !text.trim().is_empty())
    }

    /// The path or URL that the user gave for its program.
    pub(super) fn location(&self, component: &str) -> Option<String> {
        let location = self.text(component, "binary");
        location.or_else(|| self.text(component, "binary-tar"))
    }

    /// Those that the user gave in place of the published ones.
    pub(super) fn manifests(&self, component: &str) -> Option<Vec<String>> {
        let listed = items(self.get(&format!("{component}-manifests")));
        let mut sources: Vec<String> = listed.iter().map(|it| text(it).to_owned()).collect();
        if let Some(joined) = self
            .text(component, "manifests")
            .filter(|_| sources.is_empty())
        {
            sources = joined.split(',').map(str::to_owned).collect();
        }
        sources.retain(|source| !source.is_empty());
        Some(sources).filter(|sources| !sources.is_empty())
    }

    pub(super) fn port(&self, component: &str) -> Option<u16> {
        let port = self.get(&format!("{component}-port")).as_u64()?;
        port.try_into().ok().filter(|&port| port != 0)
    }

    pub(super) fn enables(&self, component: &str) -> bool {
        *self.get(&format!("enable-{component}")) == true
    }

    /// `words` are joined by hyphens, where the field is in camel case.
    fn get(&self, words: &str) -> &Value {
        let field = words.replace('-', "");
        let mut fields = self.0.as_object().into_iter().flatten();
        let found = fields.find(|(name, _)| name.eq_ignore_ascii_case(&field));
        found.map_or(&Value::Null, |(_, value)| value)
    }
}

/// Such as `KWOK_PROMETHEUS_BINARY`.
pub(crate) fn variable(component: &str, suffix: &str) -> String {
    let name = format!("KWOK_{component}_{suffix}");
    name.to_uppercase().replace(['-', '.'], "_")
}
