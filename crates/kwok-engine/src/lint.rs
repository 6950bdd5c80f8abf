//! Mistakes that show only when stages are looked at together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::{Diagnostic, object};
use serde_json::{Value, json};

use crate::timeline::{self, Scenario, Timeline};
use crate::{InForce, ResourceRef, Stage, StageSet};

/// Every warning about the user's stages: those from compiling them, then those found by comparing
/// them and by playing a plain Pod, a Job's Pod and a plain Node through them.
#[deprecated(note = "use kwok_sim::offline::lint, which plays with the simulator's own controller")]
#[allow(deprecated)]
pub fn lint(in_force: &InForce) -> Vec<Diagnostic> {
    lint_with(in_force, |set, sample, scenario| {
        Some(timeline::play(set, sample, scenario))
    })
}

/// As [`lint`], with the caller's way to play a sample.
pub fn lint_with(
    in_force: &InForce,
    play: impl Fn(&StageSet, &Value, &Scenario) -> Option<Timeline>,
) -> Vec<Diagnostic> {
    let mut warnings = in_force.warnings.clone();
    for (resource, set) in in_force.by_kind() {
        let own: Vec<&Stage> = set
            .stages()
            .iter()
            .map(Arc::as_ref)
            .filter(|stage| stage.builtin_set().is_none())
            .collect();
        let Some(first) = own.first() else { continue };
        let plays: Vec<Timeline> = samples(&resource)
            .iter()
            .filter_map(|sample| play(&set, sample, &scenario(sample)))
            .collect();
        warnings.extend(repeated_names(&own));
        warnings.extend(competitors(&set, &plays));
        warnings.extend(
            own.iter()
                .flat_map(|stage| finalizers_never_removed(stage, &set)),
        );
        warnings.extend(failures(&own, &plays));
        warnings.extend(plays.first().and_then(|plain| never_starts(first, plain)));
    }
    warnings
}

fn warning(stage: &Stage, path: &str, message: &str) -> Diagnostic {
    stage
        .document()
        .warning(path, format!("stage {}: {message}", stage.name()))
}

/// The plain one comes first.
fn samples(resource: &ResourceRef) -> Vec<Value> {
    let plain = json!({"apiVersion": resource.api_version, "kind": resource.kind});
    if !resource.is_pod() {
        return resource.is_node().then_some(plain).into_iter().collect();
    }
    let mut pod = plain;
    pod["spec"] = json!({"containers": [{"name": "app", "image": "app"}]});
    let mut of_job = pod.clone();
    of_job["spec"]["restartPolicy"] = "Never".into();
    of_job["metadata"] = json!({"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job", "controller": true}]});
    vec![pod, of_job]
}

fn scenario(sample: &Value) -> Scenario {
    let is_pod = ResourceRef::of(sample).is_pod();
    Scenario {
        start: Timestamp::constant(1_700_000_000, 0),
        seed: 0,
        delete_after: is_pod.then_some(Duration::from_hours(24)),
        until: Duration::from_hours(if is_pod { 48 } else { 1 }),
        job_run_for: Default::default(),
    }
}

fn repeated_names(own: &[&Stage]) -> Vec<Diagnostic> {
    let mut seen = BTreeSet::new();
    let repeated = own.iter().filter(|stage| !seen.insert(stage.name()));
    repeated
        .map(|stage| {
            warning(
                stage,
                "metadata.name",
                "an earlier stage has this name too, and both are in force",
            )
        })
        .collect()
}

/// Stages without weights that match together: in a play, or because one asks for nothing that the
/// other does not.
fn competitors(set: &StageSet, plays: &[Timeline]) -> Vec<Diagnostic> {
    let seen_together = |a: &Stage, b: &Stage| {
        plays.iter().flat_map(|play| &play.entries).any(|entry| {
            entry.actor == a.name() && entry.rivals.iter().any(|rival| rival == b.name())
        })
    };
    let includes = |a: &Stage, b: &Stage| {
        a.selector().zip(b.selector()).is_some_and(|(a, b)| {
            a.iter()
                .all(|wanted| b.iter().any(|other| other.implies(wanted)))
        })
    };
    let unweighted: Vec<&Stage> = set
        .stages()
        .iter()
        .map(Arc::as_ref)
        .filter(|stage| !stage.has_weight() && stage.kubelet().is_none())
        .collect();
    let mut warnings = Vec::new();
    for (index, later) in unweighted
        .iter()
        .enumerate()
        .filter(|(_, stage)| stage.builtin_set().is_none())
    {
        for earlier in unweighted[..index]
            .iter()
            .filter(|earlier| earlier.is_heartbeat() == later.is_heartbeat())
        {
            if [(earlier, later), (later, earlier)]
                .iter()
                .any(|(a, b)| includes(a, b) || seen_together(a, b))
            {
                let message = format!(
                    "it can match together with {}, and neither has a weight, so chance decides which runs",
                    earlier.name()
                );
                let hint = "give the one that should win `weight: 1`, or give both a weight to keep the draw";
                warnings.push(warning(later, "spec.selector", &message).hint(hint));
            }
        }
    }
    warnings
}

fn finalizers_never_removed(stage: &Stage, set: &StageSet) -> Vec<Diagnostic> {
    let is_removed = |name: &String| {
        set.stages()
            .iter()
            .flat_map(|stage| stage.finalizer_edits())
            .any(|edit| edit.empty || edit.remove.contains(name))
    };
    let path = if stage.document().value["spec"]["steps"].is_array() {
        "spec.steps"
    } else {
        "spec.next.finalizers"
    };
    let kept = stage
        .finalizer_edits()
        .flat_map(|edit| &edit.add)
        .filter(|name| !is_removed(name));
    kept.map(|name| {
        warning(stage, path, &format!("it adds the finalizer {name}, which no stage removes, so deleted objects stay"))
            .hint("add a stage that matches `.metadata.deletionTimestamp` and names it in `finalizers.remove`")
    })
    .collect()
}

fn failures(own: &[&Stage], plays: &[Timeline]) -> Vec<Diagnostic> {
    let failure = |stage: &&Stage| {
        let mut entries = plays
            .iter()
            .flat_map(|play| &play.entries)
            .filter(|entry| entry.actor == stage.name());
        let error = entries.find_map(|entry| entry.error.as_ref())?;
        Some(warning(
            stage,
            "metadata.name",
            &format!(
                "it matches a plain {}, and then fails: {error}",
                stage.resource()
            ),
        ))
    };
    own.iter().filter_map(failure).collect()
}

fn never_starts(first: &Stage, plain: &Timeline) -> Option<Diagnostic> {
    let mut statuses = plain
        .entries
        .iter()
        .take_while(|entry| entry.actor != "user")
        .map(|entry| &entry.status);
    let is_ready = |status: &Value| object::is_ready(&json!({"status": status}));
    let (starts, message, hint) = match first.resource().is_pod() {
        true => (
            statuses.any(|status| status["phase"] != "Pending"),
            "none of the Pod stages would start a plain pod, so such pods stay Pending",
            "Pod stages in files replace the default ones; add `--stages kubelet` or `--stages fast` to keep a built-in set beside them",
        ),
        false => (
            statuses.any(is_ready),
            "none of the Node stages would make a plain node Ready",
            "Node stages in files replace the default ones; add `--stages node` to keep those beside them",
        ),
    };
    // After a draw, one play does not show what the other outcome would have done.
    let had_draw = plain
        .entries
        .iter()
        .any(|entry| !entry.rivals.is_empty() && entry.at.is_zero());
    (!starts && !had_draw).then(|| {
        first
            .document()
            .warning("spec.resourceRef.kind", message)
            .hint(hint)
    })
}
