//! How long a recording's pods ran, and which submitted object each came from.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use kwok_api::object::{self, items, text};
use serde_json::Value;

/// An object's kind, namespace and name.
pub(super) type Name = (String, String, String);

pub(super) fn name_of(object: &Value) -> Name {
    named(text(&object["kind"]), object, object::name(object))
}

/// In the namespace of `beside`.
pub(super) fn named(kind: &str, beside: &Value, name: &str) -> Name {
    (
        kind.to_owned(),
        object::namespace(beside).to_owned(),
        name.to_owned(),
    )
}

/// Tells an object from an earlier one of its name, if it has a UID.
pub(super) fn id_of(object: &Value) -> String {
    match object::uid(object) {
        "" => format!("{} {}", text(&object["kind"]), object::key(object)),
        uid => uid.to_owned(),
    }
}

pub(super) fn controller_of(object: &Value) -> Option<&Value> {
    let mut owners = items(&object["metadata"]["ownerReferences"]).iter();
    owners.find(|owner| owner["controller"] == true)
}

/// The cluster ended it, and no user: it was pre-empted or evicted, or its node went.
pub(super) fn is_disrupted(pod: &Value) -> bool {
    object::has_condition(pod, "DisruptionTarget")
}

pub(super) fn is_finished(object: &Value) -> bool {
    match text(&object["kind"]) {
        "Pod" => matches!(object::phase(object), "Succeeded" | "Failed"),
        "Job" => ["Complete", "Failed"]
            .iter()
            .any(|it| object::has_condition(object, it)),
        _ => false,
    }
}

/// One pod's run, in seconds from the recording's start.
#[derive(Clone, Copy)]
struct Life {
    began: f64,
    end: End,
}

#[derive(Clone, Copy)]
enum End {
    Running,
    Exited {
        at: f64,
        code: i64,
    },
    /// It was deleted or disrupted.
    Cut {
        at: f64,
    },
}

/// What the pods of one submitted object are to do.
pub(super) struct Course {
    pub(super) run_for: String,
    pub(super) exit_code: Option<i64>,
    /// None of them ended by itself, so this is a lower bound.
    pub(super) is_cut_short: bool,
}

#[derive(Default)]
pub(super) struct Lives {
    /// Every object that the recording shows.
    pub(super) names: HashSet<Name>,
    /// Those whose replicas an autoscaler sets.
    pub(super) autoscaled: HashSet<Name>,
    /// Each object's controller, by their ids; empty for none.
    owners: HashMap<String, String>,
    lives: HashMap<String, Life>,
    /// Of Jobs, for a recording with no pods.
    job_lives: HashMap<String, Life>,
    by_root: HashMap<String, Vec<Life>>,
}

impl Lives {
    pub(super) fn observe(&mut self, object: &Value, at: f64, is_gone: bool, start: Timestamp) {
        let id = id_of(object);
        self.names.insert(name_of(object));
        let owner = controller_of(object).map_or("", |owner| text(&owner["uid"]));
        // A deletion may orphan it in the end.
        if self.owners.get(&id).is_none_or(String::is_empty) {
            self.owners.insert(id.clone(), owner.to_owned());
        }
        let time = |value: &Value| {
            Some(
                text(value)
                    .parse::<Timestamp>()
                    .ok()?
                    .duration_since(start)
                    .as_secs_f64(),
            )
        };
        let status = &object["status"];
        match text(&object["kind"]) {
            "HorizontalPodAutoscaler" => {
                let target = &object["spec"]["scaleTargetRef"];
                self.autoscaled
                    .insert(named(text(&target["kind"]), object, text(&target["name"])));
            }
            "Job" => {
                let pods = crate::input::objects::Pods::of_job(object);
                if let (Some(began), Some(at)) =
                    (time(&status["startTime"]), time(&status["completionTime"]))
                {
                    let waves = pods.in_all.div_ceil(pods.at_once.max(1)).max(1) as f64;
                    let began = at - (at - began.max(0.0)) / waves;
                    self.job_lives.insert(
                        id,
                        Life {
                            began,
                            end: End::Exited { at, code: 0 },
                        },
                    );
                }
            }
            "Pod"
                if self
                    .lives
                    .get(&id)
                    .is_none_or(|life| matches!(life.end, End::Running)) =>
            {
                let states = || {
                    items(&status["containerStatuses"])
                        .iter()
                        .map(|it| &it["state"])
                };
                let starts = states().filter_map(|it| {
                    time(&it["running"]["startedAt"]).or(time(&it["terminated"]["startedAt"]))
                });
                let Some(began) = starts.reduce(f64::min) else {
                    return;
                };
                let ends = states().filter_map(|it| time(&it["terminated"]["finishedAt"]));
                let mut codes = states().filter_map(|it| it["terminated"]["exitCode"].as_i64());
                let is_cut = is_gone || object::is_deleting(object) || is_disrupted(object);
                let end = match object::phase(object) {
                    "Succeeded" | "Failed" if !is_cut => End::Exited {
                        at: ends.reduce(f64::max).unwrap_or(at),
                        code: codes.find(|&code| code != 0).unwrap_or(0),
                    },
                    _ if is_cut => End::Cut { at },
                    _ => End::Running,
                };
                self.lives.insert(id, Life { began, end });
            }
            _ => {}
        }
    }

    /// Gives each life to the topmost of its owners that the recording shows. Call it once, at the end.
    pub(super) fn attribute(&mut self) {
        for lives in [
            std::mem::take(&mut self.lives),
            std::mem::take(&mut self.job_lives),
        ] {
            let mut by_root: HashMap<String, Vec<Life>> = HashMap::new();
            for (id, life) in &lives {
                // The limit is for owners in a circle.
                let chain = std::iter::successors(Some(id), |id| {
                    self.owners
                        .get(*id)
                        .filter(|it| self.owners.contains_key(*it))
                });
                let root = chain.take(10).last().unwrap_or(id);
                by_root.entry(root.clone()).or_default().push(*life);
            }
            for (root, lives) in by_root {
                self.by_root.entry(root).or_insert(lives);
            }
        }
    }

    /// Whether something in the recording would make the object again.
    pub(super) fn has_maker(&self, object: &Value) -> bool {
        let Some(owner) = controller_of(object) else {
            return false;
        };
        let (kind, name) = (text(&owner["kind"]), text(&owner["name"]));
        // A filter may have left out the owner, and not the owner's owner, whose name it begins with.
        let stem = name.rsplit_once('-').unwrap_or_default().0;
        self.owners.contains_key(text(&owner["uid"]))
            || match kind {
                "Node" => true,
                "ReplicaSet" => self.names.contains(&named("Deployment", object, stem)),
                "Job" => self.names.contains(&named("CronJob", object, stem)),
                _ => false,
            }
    }

    /// `None` if no pod of the object started. What ran before the recording's start does not count.
    pub(super) fn course(&self, id: &str, length: f64) -> Option<Course> {
        let lives = self.by_root.get(id)?;
        let exits = lives.iter().filter_map(|life| match life.end {
            End::Exited { at, code } => Some((
                at - if at > 0.0 {
                    life.began.max(0.0)
                } else {
                    life.began
                },
                code,
            )),
            _ => None,
        });
        let (successes, failures): (Vec<_>, Vec<_>) = exits.partition(|(_, code)| *code == 0);
        let exits = if successes.is_empty() {
            failures
        } else {
            successes
        };
        let seconds = |length: f64| length.max(0.0).round() as u64;
        let lengths = || exits.iter().map(|(length, _)| seconds(*length));
        let so_far = lives.iter().map(|life| match life.end {
            End::Cut { at } => seconds(at - life.began.max(0.0)),
            _ => seconds(length - life.began.max(0.0)),
        });
        Some(Course {
            run_for: match lengths().min().zip(lengths().max()) {
                Some((least, most)) if least == most => format!("{least}s"),
                Some((least, most)) => format!("{least}s..{most}s"),
                None => format!("{}s", so_far.max()?),
            },
            exit_code: exits
                .iter()
                .map(|(_, code)| *code)
                .max()
                .filter(|code| (1..=255).contains(code)),
            is_cut_short: exits.is_empty(),
        })
    }
}
