//! Which stages are in force, given the user's documents and options.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kwok_api::{Diagnostic, Document, KwokOptions};

use crate::builtin::{self, Set};
use crate::{ResourceRef, Stage, StageSet};

/// The options that bring built-in stages in.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// `--stages`. Where two sets have a stage of one name, the later wins.
    pub sets: Vec<Set>,
    /// Whether Nodes and Pods get the default stages when the files have none for that kind.
    pub defaults: bool,
    /// Whether nodes hold leases, and so need only a rare status heartbeat.
    pub leases: bool,
    /// The least time between built-in heartbeats.
    pub status_frequency: Option<Duration>,
}

impl Selection {
    /// What a simulator with these options has before any `--stages`.
    #[doc(hidden)]
    pub fn of(options: &KwokOptions) -> Self {
        Self {
            sets: Vec::new(),
            defaults: !options.enable_crds.iter().any(|kind| kind == "Stage"),
            leases: options.node_lease_duration_seconds > 0,
            status_frequency: None,
        }
    }
}

/// The stages of all kinds.
#[derive(Debug, Clone, Default)]
pub struct InForce {
    pub stages: Vec<Arc<Stage>>,
    /// From compiling the user's documents.
    pub warnings: Vec<Diagnostic>,
}

/// Compiles the user's Stage documents and combines them with the built-in stages.
///
/// Files replace the defaults of the kinds that they name, sets add to both, and a user's stage
/// replaces a built-in one of the same name.
pub fn in_force<'a>(
    documents: impl IntoIterator<Item = &'a Document>,
    selection: &Selection,
) -> Result<InForce, Diagnostic> {
    let mut own = Vec::new();
    let mut warnings = Vec::new();
    for document in documents {
        let (stage, more) = Stage::compile(document)?;
        own.push(Arc::new(stage));
        warnings.extend(more);
    }

    let mut sets = Vec::new();
    if selection.defaults {
        if !own.iter().any(|stage| stage.resource().is_node()) {
            sets.push(Set::Node);
        }
        let replaced = selection
            .sets
            .iter()
            .any(|set| matches!(set, Set::Fast | Set::General));
        if !replaced && !own.iter().any(|stage| stage.resource().is_pod()) {
            sets.push(Set::Kubelet);
        }
    }
    sets.extend(&selection.sets);

    let mut result = InForce {
        stages: Vec::new(),
        warnings,
    };
    for set in sets {
        result = result.with(compile_set(set, selection)?);
    }
    Ok(result.with(own))
}

fn compile_set(set: Set, selection: &Selection) -> Result<Vec<Arc<Stage>>, Diagnostic> {
    let documents = match selection.sets.contains(&Set::Heartbeat) {
        true => builtin::configured(set, false, None)?,
        false => builtin::configured(set, selection.leases, selection.status_frequency)?,
    };
    let compile = |document| Ok(Arc::new(Stage::compile(document)?.0.of_set(set)));
    documents.iter().map(compile).collect()
}

impl InForce {
    /// Adds stages, such as a cluster's Stage objects. Each replaces any stage of its name.
    #[must_use]
    pub fn with(mut self, added: impl IntoIterator<Item = Arc<Stage>>) -> Self {
        let added: Vec<_> = added.into_iter().collect();
        self.stages
            .retain(|stage| !added.iter().any(|new| new.name() == stage.name()));
        self.stages.extend(added);
        self
    }

    pub fn by_kind(&self) -> BTreeMap<ResourceRef, StageSet> {
        self.stages
            .iter()
            .map(|stage| (stage.resource().clone(), self.of_kind(stage.resource())))
            .collect()
    }

    pub fn of_kind(&self, resource: &ResourceRef) -> StageSet {
        StageSet::new(
            self.stages
                .iter()
                .filter(|stage| stage.resource() == resource)
                .cloned(),
        )
    }
}
