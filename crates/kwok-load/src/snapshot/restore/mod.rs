//! Restores a snapshot wave by wave. The caller keeps the cluster's controllers paused.

mod addresses;
mod admission;
mod compare;
mod deletions;
mod direct;
mod incident;
mod links;
mod order;
mod overrides;
mod prepare;
mod prerequisites;
mod put;
mod report;
mod state;
mod waves;
mod webhooks;
mod write;

use kwok_api::progress::Reporter;
use kwok_client::Client;

pub use self::deletions::wait_for_deletions;
pub use self::report::Restored;
pub(super) use self::state::Choices;
pub use self::state::RestoreSettings;
pub(super) use self::waves::run;
use super::archive::Archive;

/// Creates the snapshot's objects and updates those that differ, and warns of any that are not quite
/// as they were. Deletes nothing of the cluster's unless `replace` is set.
pub async fn restore_objects(
    client: &Client,
    archive: &Archive,
    settings: &RestoreSettings,
    reporter: &Reporter,
) -> Result<Restored, kwok_api::Error> {
    let choices = Choices {
        filter: &settings.filter,
        direct: settings.direct.as_ref(),
        replace: settings.replace,
        as_saved: settings.as_saved,
    };
    let report = run(client, archive, choices, reporter).await?;
    if report.changed.count() > 0 {
        let changed = &report.changed;
        reporter.warn(format_args!(
            "some objects are not quite as they were:{changed}"
        ));
    }
    Ok(report)
}

/// Callers spawn these.
#[cfg(test)]
#[expect(dead_code, reason = "it only has to compile")]
fn futures_are_send(
    client: &Client,
    archive: &Archive,
    settings: &RestoreSettings,
    reporter: &Reporter,
) -> impl Send {
    (
        restore_objects(client, archive, settings, reporter),
        wait_for_deletions(
            client,
            archive,
            settings,
            std::time::Duration::ZERO,
            reporter,
        ),
    )
}
