use kwok_api::kubelet_step::annotations::{FAULT, HOLD};
use kwok_engine::failure::{FailureKind, Order};
use kwok_engine::{Subject, kubelet};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;

use super::edit::Edit;
use crate::agents::agent::Look;
use crate::agents::requests::event;

pub(super) fn begin(edit: &mut Edit<'_>, order: &Order, look: &Look<'_>) {
    let fault = match order.kind {
        FailureKind::Crash => "crash",
        FailureKind::Oom => "oom",
        FailureKind::Unready => "unready",
        FailureKind::HangOnStop => "hang",
        _ => return edit.steer(HOLD, "true"),
    };
    let rng = &mut StdRng::seed_from_u64(0);
    let matches = look
        .stages
        .matching(&Subject::new(look.object), look.now, rng);
    if matches.kubelet.is_some() && !kubelet::written_by_stage(look.object) {
        return edit.steer(FAULT, fault);
    }
    let reason = "its status comes from stages, and not from the kubelet model";
    edit.record.refused = Some(reason.to_owned());
    let message = format!("the pod cannot fail as {}: {reason}", order.kind);
    (edit.after).push(event("Warning", "InvalidAnnotation", message));
}

pub(super) fn end(edit: &mut Edit<'_>) {
    if let Some(tolerations) = edit.record.tolerations(edit.object) {
        edit.body["spec"] = json!({"tolerations": tolerations});
    }
}
