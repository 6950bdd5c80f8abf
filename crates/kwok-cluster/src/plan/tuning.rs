//! Settings that save the control plane's CPU. docs/reference/tuning.md has each with its reason, and the way to undo it.

use super::draft::Draft;
use super::settings::TOKEN_FLAG;
use crate::names::{APISERVER, ETCD};
use crate::pki::TOKEN_FILE;
use crate::runtime::Isolation;

/// They make the apiserver read etcd every minute, for each kind. Both are new in 1.34, and a later
/// version that locks them would refuse to start without.
const POLLING_GATES: [&str; 2] = ["DetectCacheInconsistency", "SizeBasedListCostEstimate"];

pub(super) fn etcd(etcd: &mut Draft) {
    // Before this version the flag also kept writes from the kernel, so a kill lost them.
    let has_flag = etcd.version().is_some_and(|it| it >= (3, 4, 16));
    if etcd.inputs.settings.added.has_virtual_clock() && has_flag {
        etcd.flag("unsafe-no-fsync", true);
    }
}

pub(super) fn apiserver(server: &mut Draft) {
    if server.inputs.settings.has_token() {
        server.file_flag(TOKEN_FLAG, TOKEN_FILE);
    }
    if server.inputs.settings.added.has_virtual_clock() {
        server
            .flag("etcd-count-metric-poll-period", 0)
            .flag("etcd-db-metric-poll-interval", 0);
    }
}

/// The user's, after those of ours that they leave open.
pub(super) fn feature_gates(draft: &Draft) -> Option<String> {
    let (inputs, name) = (draft.inputs, draft.component.name.as_str());
    let given = inputs.settings.options.kube_feature_gates.as_deref();
    let is_ours_to_set =
        name == APISERVER && !inputs.settings.user_gives(APISERVER, "emulated-version");
    let version = draft.version().filter(|_| is_ours_to_set);
    let knows_them = matches!(version, Some((1, 34, _)));
    // With it, a watch that names no version waits for a report that such an etcd never sends, and ends in 504.
    let breaks_watches = matches!(version, Some((1, 32 | 34, _))) && !etcd_reports_progress(draft);
    let is_open =
        |gate: &&str| given.is_none_or(|given| !given.contains(gate) && !given.contains("AllBeta"));
    let ours = POLLING_GATES.into_iter().filter(|_| knows_them);
    let ours = ours.chain(breaks_watches.then_some("WatchList"));
    let ours = ours.filter(is_open).map(|gate| format!("{gate}=false"));
    let all: Vec<String> = ours.chain(given.map(str::to_owned)).collect();
    (!all.is_empty()).then(|| all.join(","))
}

/// As the apiserver judges it. An unknown version counts as the newest.
fn etcd_reports_progress(draft: &Draft) -> bool {
    let etcd = draft.inputs.programs.get(ETCD);
    let version = etcd.and_then(|it| it.version.as_ref());
    !version.is_some_and(|it| matches!((it.major, it.minor, it.patch), (3, 4, ..31) | (3, 5, ..13)))
}

/// Trades memory for CPU until the program holds its share of the machine's memory.
pub(super) fn collect_garbage_rarely(draft: &mut Draft, memory_divisor: u64) {
    let host = draft.inputs.host;
    let memory = match draft.inputs.isolation {
        Isolation::Containers { memory, .. }
            if draft.inputs.is_contained(&draft.component.name) =>
        {
            host.memory.into_iter().chain(*memory).min()
        }
        _ => host.memory,
    };
    let is_ours = host.go_gc.is_none() && host.go_memory_limit.is_none();
    // With an older Go than 1.19, which has no such limit, the heap would grow for ever.
    let obeys_limit = draft.version().is_some_and(|it| match it.0 {
        1 => it >= (1, 25, 0),
        _ => it >= (3, 5, 9),
    });
    let is_virtual = draft.inputs.settings.added.has_virtual_clock();
    // Only `off` stops Go from collecting every two minutes. The heap then fills its limit, so that is lower.
    let (percent, divisor) = match is_ours && is_virtual && obeys_limit {
        true => ("off", memory_divisor * 4),
        false => ("400", memory_divisor),
    };
    let share = memory.map(|bytes| format!("{}MiB", ((bytes / divisor) >> 20).max(512)));
    let limit = host.go_memory_limit.clone().or(share);
    // With no limit, such a heap would outgrow a machine that holds the stock one.
    if let Some(percent) = host.go_gc.as_deref().or(limit.as_ref().map(|_| percent)) {
        draft.env("GOGC", percent);
    }
    if let Some(limit) = limit {
        draft.env("GOMEMLIMIT", limit);
    }
}
