//! The scenario's document: where its paths lead, and which line a mistake is on.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use kwok::{Error, Result};
use kwok_api::{Diagnostic, Document, config};
use serde_json::Value;

use super::spec::{API_VERSION, KIND, Manifests, Scenario};

pub(crate) struct File {
    document: Document,
    directory: PathBuf,
    warnings: Mutex<Vec<String>>,
    /// Every file that was read, by its real path.
    inputs: Mutex<Vec<PathBuf>>,
}

impl File {
    pub(super) fn read(path: &Path) -> Result<(Self, Scenario)> {
        let label = path.display().to_string();
        let header =
            format!("a scenario begins with `apiVersion: {API_VERSION}` and `kind: {KIND}`");
        if path.is_dir() {
            let error = Diagnostic::error(label, "this is a directory");
            return Err(error.hint("name the scenario's YAML file").into());
        }
        let [document] = <[_; 1]>::try_from(config::read(path)?).map_err(|all| {
            let message = format!("it holds {} documents, and must hold one", all.len());
            Diagnostic::error(label, message).hint(&header)
        })?;
        for (field, wanted) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if document.value[field] != wanted {
                let error = document.error(field, format!("`{field}` must be {wanted}"));
                return Err(error.hint(header).into());
            }
        }
        let (scenario, unknown) = document.decode()?;
        // A misspelt field would give a wrong answer that looks right.
        if let Some(field) = unknown.first() {
            return Err(field.error(&document).into());
        }
        let file = Self {
            document,
            directory: path.parent().unwrap_or(path).to_owned(),
            warnings: Mutex::default(),
            inputs: Mutex::new(path.canonicalize().into_iter().collect()),
        };
        Ok((file, scenario))
    }

    pub(crate) fn mistake(&self, field: &str, message: impl Display, hint: &str) -> Error {
        Error::from(self.document.error(field, message.to_string())).hint(hint)
    }

    pub(super) fn mistake_in_text(&self, field: &str, line: usize, message: &str) -> Error {
        self.document.error_in_text(field, line, message).into()
    }

    /// Gives another's error the line of `field`.
    pub(super) fn locate(&self, field: &str, error: &Error) -> Error {
        let located = Error::from(self.document.error(field, error.to_string()));
        match error.way_out() {
            Some(hint) => located.hint(hint),
            None => located,
        }
    }

    /// Such as `scenario.yaml:12`.
    pub(super) fn place(&self, field: &str) -> String {
        let label = self.document.origin.label();
        let line = self.document.line(field);
        line.map_or_else(|| label.to_owned(), |line| format!("{label}:{line}"))
    }

    pub(super) fn warn(&self, message: String) {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !warnings.contains(&message) {
            warnings.push(message);
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.clone()
    }

    pub(crate) fn is_input(&self, path: &Path) -> bool {
        let inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        path.canonicalize().is_ok_and(|path| inputs.contains(&path))
    }

    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.directory.join(config::expand_home(path))
    }

    pub(super) fn existing(&self, field: &str, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.resolve(path);
        match path.metadata() {
            Ok(_) => {
                let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
                inputs.extend(path.canonicalize());
                Ok(path)
            }
            Err(error) => Err(self.mistake(
                field,
                format_args!("cannot read {}: {error}", path.display()),
                "paths are relative to the scenario's file",
            )),
        }
    }

    pub(super) fn manifests(&self, field: &str, manifests: &Manifests) -> Result<Vec<Value>> {
        const HINT: &str = "each object needs apiVersion, kind and metadata.name";
        let mut objects = Vec::new();
        if let Some(path) = &manifests.path {
            for document in config::read(self.existing(&format!("{field}.path"), path)?)? {
                if let Some(flaw) = flaw_of(&document.value) {
                    return Err(document.error("", flaw).hint(HINT).into());
                }
                objects.push(document.value);
            }
        }
        for (index, object) in manifests.objects.iter().enumerate() {
            if let Some(flaw) = flaw_of(object) {
                return Err(self.mistake(&format!("{field}.objects[{index}]"), flaw, HINT));
            }
            objects.push(object.clone());
        }
        if objects.is_empty() {
            let hint = "give a `path` to manifests, or list `objects`";
            return Err(self.mistake(field, "there is no object", hint));
        }
        Ok(objects)
    }
}

/// What keeps `object` from being sent to a cluster.
pub(super) fn flaw_of(object: &Value) -> Option<String> {
    let fields = [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &object["metadata"]["name"]),
    ];
    let mut missing = fields.into_iter();
    let (field, _) = missing.find(|(_, value)| value.as_str().is_none_or(str::is_empty))?;
    Some(format!("the object has no {field}"))
}
