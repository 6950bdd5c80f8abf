//! The marks in a snapshot file, and how its objects name their types.

use kwok_api::object::text;
use serde_json::Value;

/// The version of the file format, written in its first line.
pub(super) const FORMAT: u64 = 1;
/// Both marks are comments, so that kubectl reads the file too.
pub(super) const HEADER: &str = "# kwok-rs snapshot, format ";
pub(super) const TRAILER: &str = "# end of kwok-rs snapshot, objects: ";
/// After the header, in a file from a virtual clock.
pub(super) const CLOCK_OFFSET: &str = "# kwok-rs clock offset: ";
/// On a Secret whose values were left out.
pub(super) const REDACTED: &str = "kwok.sim/redacted";

/// The API group of an `apiVersion`.
pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's API group and kind.
pub(super) fn type_of(object: &Value) -> (&str, &str) {
    (group_of(text(&object["apiVersion"])), text(&object["kind"]))
}

pub(super) fn is_token_secret(object: &Value) -> bool {
    type_of(object) == ("", "Secret") && object["type"] == "kubernetes.io/service-account-token"
}
