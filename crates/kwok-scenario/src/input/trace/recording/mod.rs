//! A recording as a workload: what users submitted, and how long its pods ran. The cluster under test decides the rest.

mod lives;
mod submitted;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use kwok::Result;
use kwok_api::object::{self, text};
use kwok_load::recording::{Method, States, Tape, Times};
use serde_json::{Value, json};

use self::lives::{Lives, Name, controller_of, id_of, is_disrupted, is_finished, name_of};
use super::spool::Spool;
use crate::input::file::{File, flaw_of};
use crate::input::objects::RUN_FOR;
use crate::input::work::{Work, edit_pods, set_metadata};

const EXIT_CODE: &str = "kwok.sim/exit-code";

/// One sighting of an object.
struct Seen {
    at: f64,
    object: Value,
    is_at_start: bool,
    is_gone: bool,
}

/// A user's object.
struct Submission {
    /// In the scenario.
    name: String,
    /// As last applied, in JSON. `None` once nothing more is to be done with it.
    form: Option<Box<str>>,
}

#[derive(Default)]
struct Reader {
    lives: Lives,
    length: f64,
    /// By id.
    submissions: HashMap<String, Submission>,
    /// How many Jobs or pods have had each name.
    uses: HashMap<Name, u32>,
    lacking: HashSet<&'static str>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    objects: u64,
    updates: u64,
    deletions: u64,
    orphans: u64,
    cut_short: u64,
    never_started: u64,
}

/// Gives a line that sums it up.
pub(super) fn read(path: &Path, spool: &mut Spool, file: &File) -> Result<String> {
    let (tape, label) = (Tape::open(path)?, path.display());
    tape.warnings().iter().for_each(|it| file.warn(it.clone()));
    let times = tape.times(Timestamp::now());
    let mut reader = Reader {
        length: tape.length().as_secs_f64(),
        ..Reader::default()
    };
    let unknown = each_sighting(&tape, times, &mut |seen| {
        (reader.lives).observe(&seen.object, seen.at, seen.is_gone, times.start());
        Ok(())
    })?;
    reader.lives.attribute();
    each_sighting(&tape, times, &mut |seen| {
        let at = seen.at;
        reader
            .work(seen)
            .map_or(Ok(()), |work| Ok(spool.push(at, &work)?))
    })?;

    let counts = &reader.counts;
    for (count, what) in [
        (
            unknown,
            "changes are to objects that it does not show, and are left out",
        ),
        (
            counts.orphans,
            "objects have an owner that it does not show, and are submitted on their own",
        ),
        (
            counts.cut_short,
            "jobs did not end by themselves in it, and run for as long as they had run",
        ),
        (
            counts.never_started,
            "jobs have no pod that started in it, and never end; record pods too, and for longer",
        ),
    ] {
        if count > 0 {
            file.warn(format!("{label}: {count} {what}"));
        }
    }
    let mut lacking: Vec<_> = reader.lacking.iter().collect();
    lacking.sort();
    for kind in lacking {
        file.warn(format!(
            "{label}: pods lose a {kind} that the recording does not hold"
        ));
    }
    let Counts {
        objects,
        updates,
        deletions,
        ..
    } = counts;
    Ok(format!(
        "a recording of {:.0} s, in which users submitted {objects} objects, {updates} updates and {deletions} deletions",
        reader.length
    ))
}

/// Says how many changes were to objects that the recording does not show.
fn each_sighting(
    tape: &Tape,
    times: Times,
    visit: &mut dyn FnMut(Seen) -> Result<()>,
) -> Result<u64> {
    let mut see = |at, mut object, is_at_start, is_gone| {
        times.resolve(&mut object);
        visit(Seen {
            at,
            object,
            is_at_start,
            is_gone,
        })
    };
    for index in tape.order_of_creation() {
        see(0.0, tape.object(index)?, true, false)?;
    }
    let (mut states, mut unknown) = (States::of(tape)?, 0);
    for index in 0..tape.changes() {
        let change = tape.change(index)?;
        match states
            .apply(&change)
            .filter(|object| flaw_of(object).is_none())
        {
            Some(object) => see(
                change.at.as_secs_f64(),
                object,
                false,
                change.method == Method::Delete,
            )?,
            None => unknown += 1,
        }
    }
    Ok(unknown)
}

impl Reader {
    fn work(&mut self, seen: Seen) -> Option<Work> {
        let (id, is_gone) = (id_of(&seen.object), seen.is_gone);
        let is_ending = is_gone || object::is_deleting(&seen.object);
        let work = match self.submissions.contains_key(&id) {
            true => self.follow(&id, seen.object, is_ending),
            false => self.submit(&id, seen, is_ending),
        };
        if is_gone {
            self.submissions.remove(&id);
        }
        work
    }

    fn submit(&mut self, id: &str, seen: Seen, is_ending: bool) -> Option<Work> {
        let object = seen.object;
        let mut submission = Submission {
            name: object::name(&object).to_owned(),
            form: None,
        };
        let mut work = None;
        let is_over = is_ending || seen.is_at_start && is_finished(&object);
        if !(is_over || submitted::is_infrastructure(&object) || self.lives.has_maker(&object)) {
            self.counts.objects += 1;
            self.counts.orphans += u64::from(controller_of(&object).is_some());
            // The earlier one may run longer here than it did.
            if matches!(text(&object["kind"]), "Job" | "Pod") {
                let uses = self.uses.entry(name_of(&object)).or_default();
                *uses += 1;
                if *uses > 1 {
                    let stem: String = submission.name.chars().take(48).collect();
                    submission.name = format!("{}-again-{uses}", stem.trim_end_matches(['-', '.']));
                }
            }
            let form = self.form(id, object, &submission.name, true);
            submission.form = Some(form.to_string().into());
            work = Some(Work::Apply(form));
        }
        self.submissions.insert(id.to_owned(), submission);
        work
    }

    fn follow(&mut self, id: &str, object: Value, is_ending: bool) -> Option<Work> {
        let submission = self.submissions.get_mut(id)?;
        let earlier: Value = serde_json::from_str(&submission.form.take()?).ok()?;
        // Whoever clears it away later must not cut it short here, where it may have had to wait.
        if is_finished(&object) && !is_ending || is_disrupted(&object) {
            return None;
        }
        if is_ending {
            self.counts.deletions += 1;
            let metadata =
                json!({"name": submission.name, "namespace": object::namespace(&object)});
            return Some(Work::Delete(
                json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata}),
            ));
        }
        let (name, is_autoscaled) = (
            submission.name.clone(),
            self.lives.autoscaled.contains(&name_of(&object)),
        );
        let mut later = self.form(id, object, &name, false);
        submitted::keep_decisions(&mut later, &earlier, is_autoscaled);
        self.submissions.get_mut(id)?.form = Some(later.to_string().into());
        self.counts.updates += u64::from(later != earlier);
        (later != earlier).then_some(Work::Apply(later))
    }

    fn form(&mut self, id: &str, object: Value, name: &str, is_first: bool) -> Value {
        let mut form = submitted::form(object, &self.lives.names, &mut self.lacking);
        form["metadata"]["name"] = name.into();
        let (course, mut is_guess) = (self.lives.course(id, self.length), false);
        edit_pods(&mut form, &mut |pod| {
            // A service's pods are ended by their owner or their user.
            let ends = matches!(text(&pod["spec"]["restartPolicy"]), "Never" | "OnFailure");
            if !ends || object::annotation(pod, RUN_FOR).is_some() {
                return;
            }
            is_guess |= course.as_ref().is_none_or(|it| it.is_cut_short);
            set_metadata(
                pod,
                "annotations",
                RUN_FOR,
                course.as_ref().map_or("never", |it| &it.run_for),
            );
            if let Some(code) = course.as_ref().and_then(|it| it.exit_code) {
                set_metadata(pod, "annotations", EXIT_CODE, &code.to_string());
            }
        });
        match course {
            _ if !(is_first && is_guess) => {}
            Some(_) => self.counts.cut_short += 1,
            None => self.counts.never_started += 1,
        }
        form
    }
}
