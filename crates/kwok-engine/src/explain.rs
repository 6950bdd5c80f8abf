//! Why a stage does or does not match an object.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::stage::{Requirement, fixed_rng};
use crate::{Stage, Subject};

/// One stage, tested against one object. `Display` gives an indented block of lines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StageReport {
    pub stage: String,
    pub matches: bool,
    /// The stage hands the pod to the kubelet model.
    pub kubelet: bool,
    pub requirements: Vec<RequirementReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RequirementReport {
    /// As in `.status.phase In ["Running"]`.
    pub requirement: String,
    pub holds: bool,
    /// The values that the requirement was tested on.
    pub found: Vec<Value>,
    /// Why evaluation failed. A jq failure counts as no output, so the requirement may still hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl StageReport {
    pub(crate) fn new(stage: &Stage, subject: &Subject, now: Timestamp) -> Self {
        let requirements: Vec<_> = match stage.selector() {
            Some(selector) => selector
                .iter()
                .map(|item| RequirementReport::new(item, subject, now))
                .collect(),
            None => vec![RequirementReport {
                requirement: "the stage has a selector".into(),
                holds: false,
                found: Vec::new(),
                error: None,
            }],
        };
        Self {
            stage: stage.name().to_owned(),
            matches: requirements.iter().all(|requirement| requirement.holds),
            kubelet: stage.kubelet().is_some(),
            requirements,
        }
    }
}

impl RequirementReport {
    fn new(requirement: &Requirement, subject: &Subject, now: Timestamp) -> Self {
        let outcome = requirement.holds(subject, now, &mut fixed_rng());
        let found = match requirement {
            Requirement::Pair { map, key, .. } => {
                Ok(vec![subject.object()["metadata"][map][key].clone()])
            }
            Requirement::Jq { program, .. } => program.run(subject.object(), now),
            Requirement::Cel(_) => outcome.clone().map(|holds| vec![holds.into()]),
        };
        Self {
            requirement: requirement.to_string(),
            holds: outcome.unwrap_or(false),
            error: found.as_ref().err().map(ToString::to_string),
            found: found
                .unwrap_or_default()
                .into_iter()
                .filter(|value| !value.is_null())
                .collect(),
        }
    }
}

impl fmt::Display for StageReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            self.stage,
            if self.matches {
                "matches"
            } else {
                "does not match"
            }
        )?;
        for failed in self
            .requirements
            .iter()
            .filter(|requirement| !requirement.holds)
        {
            write!(f, "\n  needs {failed}")?;
        }
        Ok(())
    }
}

impl fmt::Display for RequirementReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_CHARACTERS: usize = 200;
        let found = self
            .found
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let cut = found.floor_char_boundary(SHOWN_CHARACTERS);
        write!(f, "{}; found ", self.requirement)?;
        match &found[..cut] {
            "" => f.write_str("nothing")?,
            shown => write!(f, "{shown}{}", if cut < found.len() { "..." } else { "" })?,
        }
        self.error
            .iter()
            .try_for_each(|error| write!(f, " ({error})"))
    }
}
