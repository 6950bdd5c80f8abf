//! SimKube's traces, version 2: objects as they were applied and deleted, and how long their pods ran.

use std::collections::HashMap;
use std::io::Read;

use kwok::{Error, ErrorKind, Result};
use kwok_api::object::{self, items, text};
use serde_json::{Value, json};

use super::spool::Spool;
use crate::input::file::{File, flaw_of};
use crate::input::objects::RUN_FOR;
use crate::input::work::{Work, edit_pods, set_metadata};

/// The value of [`RUN_FOR`] for the pods of each owner, by its type and key.
#[derive(Default)]
pub(super) struct Lifetimes(HashMap<(String, String), String>);

impl Lifetimes {
    pub(super) fn set_on(&self, owner: &mut Value) {
        let kind = format!("{}.{}", text(&owner["apiVersion"]), text(&owner["kind"]));
        if let Some(run_for) = self.0.get(&(kind, object::key(owner))) {
            edit_pods(owner, &mut |pod| {
                // A service's pods were ended by their owner, as they are again.
                if matches!(text(&pod["spec"]["restartPolicy"]), "Never" | "OnFailure") {
                    set_metadata(pod, "annotations", RUN_FOR, run_for);
                }
            });
        }
    }

    fn add(&mut self, owner: &Value, by_template: &Value) {
        let lives = by_template.as_object().into_iter().flatten();
        let lives = lives.flat_map(|(_, lives)| items(lives));
        let length = |life: &Value| {
            let [start, end] = [0, 1].map(|at| life["Finished"][at].as_i64());
            Some(end?.saturating_sub(start?).max(0))
        };
        let lengths: Vec<i64> = lives.filter_map(length).collect();
        let run_for = match lengths.iter().min().zip(lengths.iter().max()) {
            Some((least, most)) if least == most => format!("{least}s"),
            Some((least, most)) => format!("{least}s..{most}s"),
            None => "never".to_owned(),
        };
        let [kind, key] = [0, 1].map(|at| text(&owner[at]).to_owned());
        self.0.insert((kind, key), run_for);
    }
}

pub(super) fn read(
    mut bytes: impl Read,
    label: &str,
    spool: &mut Spool,
    file: &File,
) -> Result<Lifetimes> {
    let mistake = |message: &dyn std::fmt::Display| {
        let message = format!("{label}: this is no whole SimKube trace of version 2: {message}");
        Error::of(ErrorKind::Input, message).hint("export it again with SimKube 2")
    };
    let next = |bytes: &mut dyn Read| {
        let value = rmpv::decode::read_value_with_max_depth(&mut &mut *bytes, 120);
        value.map(to_json).map_err(|error| mistake(&error))
    };
    let (mut lifetimes, mut version, mut has_classes) = (Lifetimes::default(), Value::Null, false);
    for _ in 0..rmp::decode::read_map_len(&mut bytes).map_err(|error| mistake(&error))? {
        match text(&next(&mut bytes)?) {
            "version" => version = next(&mut bytes)?,
            "events" => {
                let count = rmp::decode::read_array_len(&mut bytes);
                for number in 1..=count.map_err(|error| mistake(&error))? {
                    let event = next(&mut bytes)?;
                    let flawed = |flaw: &str| mistake(&format_args!("event {number}: {flaw}"));
                    let time = event["ts"]
                        .as_f64()
                        .ok_or_else(|| flawed("it has no time"))?;
                    let (applied, deleted) = (&event["applied_objs"], &event["deleted_objs"]);
                    if let Some(flaw) = items(applied)
                        .iter()
                        .chain(items(deleted))
                        .find_map(flaw_of)
                    {
                        return Err(flawed(&flaw));
                    }
                    for object in items(applied) {
                        let object = portable(object.clone(), &mut has_classes);
                        spool.push(time, &Work::Apply(object))?;
                    }
                    for object in items(deleted) {
                        spool.push(time, &Work::Delete(object.clone()))?;
                    }
                }
            }
            "pod_lifecycles" => {
                for _ in
                    0..rmp::decode::read_map_len(&mut bytes).map_err(|error| mistake(&error))?
                {
                    lifetimes.add(&next(&mut bytes)?, &next(&mut bytes)?);
                }
            }
            _ => drop(next(&mut bytes)?),
        }
    }
    if version != 2 {
        return Err(mistake(&format_args!("its version is {version}")));
    }
    if has_classes {
        file.warn(format!(
            "{label}: priorities are left out, since the trace does not hold their classes"
        ));
    }
    Ok(lifetimes)
}

/// Without what only the cluster of its origin could give.
fn portable(mut object: Value, has_classes: &mut bool) -> Value {
    let of_server = json!({"status": null, "metadata": {
        "uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null, "finalizers": null,
    }});
    json_patch::merge(&mut object, &of_server);
    let is_job = object["apiVersion"] == "batch/v1" && object["kind"] == "Job";
    if is_job && object["spec"]["manualSelector"] != true {
        object::remove(&mut object, "/spec", "selector");
        for label in ["controller-uid", "batch.kubernetes.io/controller-uid"] {
            object::remove(&mut object, "/metadata/labels", label);
            object::remove(&mut object, "/spec/template/metadata/labels", label);
        }
    }
    edit_pods(&mut object, &mut |pod| {
        *has_classes |= object::remove(pod, "/spec", "priorityClassName").is_some();
        for field in [
            "nodeName",
            "priority",
            "preemptionPolicy",
            "serviceAccount",
            "serviceAccountName",
        ] {
            object::remove(pod, "/spec", field);
        }
    });
    object
}

fn to_json(value: rmpv::Value) -> Value {
    use rmpv::Value as Packed;
    match value {
        Packed::Boolean(flag) => flag.into(),
        Packed::Integer(number) => number
            .as_i64()
            .map_or_else(|| number.as_u64().into(), Value::from),
        Packed::F32(number) => number.into(),
        Packed::F64(number) => number.into(),
        Packed::String(text) => text.into_str().into(),
        Packed::Array(items) => items.into_iter().map(to_json).collect(),
        Packed::Map(entries) => {
            let name = |key: Packed| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            let entries = entries.into_iter();
            entries
                .map(|(key, value)| (name(key), to_json(value)))
                .collect()
        }
        Packed::Nil | Packed::Binary(_) | Packed::Ext(..) => Value::Null,
    }
}
