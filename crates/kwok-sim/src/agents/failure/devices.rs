//! A node's devices turn unhealthy: it keeps their capacity, and offers none of them.

use std::sync::Arc;

use kwok_api::object::annotation;
use kwok_client::{Error, MissingRight, Resource};
use kwok_engine::failure;
use serde_json::{Value, json};

use super::edit::Edit;
use crate::agents::requests::{list, merge, on_node};
use crate::context::Context;
use crate::play::Step;

/// On a ResourceSlice, the devices that it had.
const LOST: &str = "kwok.sim/lost-devices";

pub(super) fn lose(edit: &mut Edit<'_>) {
    for (name, amount) in failure::devices(edit.object, "allocatable") {
        edit.record.devices.insert(name.clone(), amount.clone());
        edit.body["status"]["allocatable"][name] = "0".into();
    }
    (edit.before).push(Step::errand(|context, node| {
        set_slices(context, node, true)
    }));
}

pub(super) fn recover(edit: &mut Edit<'_>) {
    edit.body["status"] = json!({"allocatable": edit.record.devices});
    (edit.before).push(Step::errand(|context, node| {
        set_slices(context, node, false)
    }));
}

async fn set_slices(context: Arc<Context>, node: Value, lost: bool) -> Result<Vec<Step>, Error> {
    let resource = Resource::resource_slices();
    let slices = match list(&context, on_node(&resource, &node)).await {
        Ok(slices) => slices.unwrap_or_default(),
        Err(error) => {
            // The extended resources fail all the same.
            let right = MissingRight::named_in(&error.to_string()).ok_or(error)?;
            (context.stats).name_missing_right("ResourceSlices keep their devices", &right);
            Vec::new()
        }
    };
    for slice in slices {
        let (devices, kept) = match (annotation(&slice, LOST), lost) {
            (None, true) => (Value::Null, Some(slice["spec"]["devices"].to_string())),
            (Some(kept), false) => (serde_json::from_str(kept).unwrap_or_default(), None),
            _ => continue,
        };
        let generation = slice["spec"]["pool"]["generation"].as_i64().unwrap_or(0);
        let body = json!({
            "metadata": {"annotations": {LOST: kept}},
            "spec": {"devices": devices, "pool": {"generation": generation.saturating_add(1)}},
        });
        merge(&context, &resource, &slice, &body).await?;
    }
    Ok(Vec::new())
}
