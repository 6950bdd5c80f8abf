//! The marks in a snapshot file, and how its objects name their types.

use kwok_api::object::text;
use serde_json::Value;

/// The version of the file format, written in its first line.
pub(crate) const FORMAT: u64 = 1;
/// Both marks are comments, so that kubectl reads the file too.
pub(crate) const HEADER: &str = "# kwok-rs snapshot, format ";
pub(crate) const TRAILER: &str = "# end of kwok-rs snapshot, objects: ";
/// After the header, in a file from a virtual clock.
pub(crate) const CLOCK_OFFSET: &str = "# kwok-rs clock offset: ";
/// A recording has these marks in place of those, and [`FORMAT`] too.
pub(crate) const RECORDING_HEADER: &str = "# kwok-rs recording, format ";
pub(crate) const RECORDING_TRAILER: &str = "# end of kwok-rs recording";
/// After each write to a recording, with its length so far. What stands before it is whole.
pub(crate) const RECORDED_FOR: &str = "# recorded for ";
/// Upstream's files have this and a distance from their start in place of each time.
pub(crate) const PLACEHOLDER: &str = "$(time-offset-nanosecond ";
/// The API group and kind of a recorded change.
pub(crate) const CHANGE: (&str, &str) = ("action.kwok.x-k8s.io", "ResourcePatch");
/// On a Secret whose values were left out.
pub(crate) const REDACTED: &str = "kwok.sim/redacted";

/// The API group of an `apiVersion`.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's API group and kind.
pub(crate) fn type_of(object: &Value) -> (&str, &str) {
    (group_of(text(&object["apiVersion"])), text(&object["kind"]))
}

pub(crate) fn is_token_secret(object: &Value) -> bool {
    type_of(object) == ("", "Secret") && object["type"] == "kubernetes.io/service-account-token"
}
