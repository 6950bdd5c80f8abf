//! What the controller is given to do: objects to begin with, and then steps.

use std::collections::BTreeSet;
use std::path::Path;

use kwok::Result;
use kwok_api::{Document, object};
use serde_json::json;

use crate::bad_input;

/// These are in place before the controller starts, and stay.
const GROUNDWORK: [&str; 2] = ["CustomResourceDefinition", "Namespace"];

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) label: String,
    pub(super) deletes: bool,
    pub(super) objects: Vec<Document>,
}

impl Step {
    /// Without the objects that `other` has too.
    pub(super) fn apart_from(&self, other: &Self) -> Self {
        let place = |it: &Document| {
            let namespace = match object::namespace(&it.value) {
                "" => "default",
                named => named,
            };
            [it.kind(), namespace, it.name()].map(str::to_owned)
        };
        let theirs: BTreeSet<_> = other.objects.iter().map(place).collect();
        let mut rest = self.clone();
        rest.objects.retain(|it| !theirs.contains(&place(it)));
        rest
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Workload {
    setup: Vec<Document>,
    steps: Vec<Step>,
}

impl Workload {
    pub(super) fn add_setup(&mut self, path: &Path) -> Result<()> {
        self.setup.extend(read(path)?);
        Ok(())
    }

    pub(super) fn add_step(&mut self, path: &Path, deletes: bool) -> Result<()> {
        let (groundwork, objects): (Vec<_>, Vec<_>) = read(path)?
            .into_iter()
            .partition(|it| GROUNDWORK.contains(&it.kind()));
        let label = format!(
            "{} {}",
            if deletes { "delete" } else { "apply" },
            path.display()
        );
        if deletes && objects.is_empty() {
            return Err(bad_input(format!(
                "{} has only CRDs and Namespaces, which stay throughout",
                path.display()
            )));
        }
        if !deletes {
            self.setup.extend(groundwork);
        }
        if !objects.is_empty() {
            self.steps.push(Step {
                label,
                deletes,
                objects,
            });
        }
        Ok(())
    }

    /// With the namespaces that objects name and no file makes. Whatever others need comes first.
    pub(super) fn setup(&self) -> Vec<Document> {
        let all = self
            .setup
            .iter()
            .chain(self.steps.iter().flat_map(|step| &step.objects));
        let mut namespaces: BTreeSet<&str> = all.map(|it| object::namespace(&it.value)).collect();
        namespaces.retain(|&name| {
            !name.is_empty()
                && !self
                    .setup
                    .iter()
                    .any(|it| it.kind() == "Namespace" && it.name() == name)
        });
        let namespace =
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let mut setup = self.setup.clone();
        setup.extend(
            namespaces
                .into_iter()
                .map(|name| Document::from_value(namespace(name), "the namespace of an object")),
        );
        setup.sort_by_key(|it| !GROUNDWORK.contains(&it.kind()));
        setup
    }

    /// Most bugs are in deleting and in making again, so steps that delete nothing get both added.
    pub(super) fn steps(&self) -> Vec<Step> {
        let mut steps = self.steps.clone();
        if let Some(first) = self.steps.first()
            && !steps.iter().any(|step| step.deletes)
        {
            steps.push(Step {
                label: "delete all that was applied".to_owned(),
                deletes: true,
                objects: self
                    .steps
                    .iter()
                    .flat_map(|step| step.objects.clone())
                    .collect(),
            });
            steps.push(Step {
                label: format!("{} again", first.label),
                ..first.clone()
            });
        }
        steps
    }
}

fn read(path: &Path) -> Result<Vec<Document>> {
    let documents = kwok_api::config::read(path)?;
    for document in &documents {
        let fields = [
            ("apiVersion", document.api_version()),
            ("kind", document.kind()),
            ("metadata.name", document.name()),
        ];
        if let Some((field, _)) = fields.iter().find(|(_, value)| value.is_empty()) {
            return Err(document
                .error(field, format!("the object has no {field}"))
                .into());
        }
    }
    match documents.is_empty() {
        true => Err(bad_input(format!("{} has no objects", path.display()))),
        false => Ok(documents),
    }
}
