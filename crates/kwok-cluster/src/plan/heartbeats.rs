//! `--heartbeats off`.

use std::time::Duration;

use kwok_api::kwokctl::Options;

/// The simulator's timers hold at most 49 days.
const STRETCHED: Duration = Duration::from_hours(40 * 24);

/// Stretches leases, heartbeats and the controller manager's patience. Gives the patience that it
/// had, after which the simulator reports a stopped node in its place.
pub(super) fn stretch(options: &mut Options) -> Duration {
    let grace = options.kube_controller_manager_node_monitor_grace_period_milliseconds;
    let factor = options.slowed(Some(1_000_000)).as_secs_f64().max(1.0) / 1000.0;
    let (grace, before_factor) = (options.slowed(grace), STRETCHED.div_f64(factor));
    let milliseconds = before_factor.as_secs() * 1000;
    if options.node_lease_duration_seconds != Some(0) {
        options.node_lease_duration_seconds = Some(before_factor.as_secs());
    }
    options.node_status_update_frequency_milliseconds = Some(milliseconds);
    options.kube_controller_manager_node_monitor_grace_period_milliseconds = Some(2 * milliseconds);
    grace
}
