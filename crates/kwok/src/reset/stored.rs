//! Objects as the apiserver stores them. Field numbers are those of Kubernetes' generated.proto.

use std::collections::HashMap;

use bytes::Bytes;
use kwok_api::object;
use kwok_client::etcd::protobuf::{bytes, fields};
use serde_json::Value;

pub(super) const METADATA: u64 = 1;
pub(super) const MANAGED_FIELDS: &[u64] = &[METADATA, 17];
const UID: u64 = 5;
const DELETION_TIMESTAMP: u64 = 9;
const OWNER_REFERENCES: u64 = 13;
const OWNER_UID: u64 = 4;

const UID_LENGTH: usize = 36;
/// An object that is made again keeps this much of its UID. That tells it from a namesake at the next reset.
const LINEAGE: usize = 24;

/// What each UID of a mark has become.
pub(super) type Uids = HashMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
pub(super) struct Metadata {
    pub uid: Vec<u8>,
    pub owners: Vec<Vec<u8>>,
    pub is_deleting: bool,
}

impl Metadata {
    /// `None` for what cannot be read, such as an encrypted object.
    pub(super) fn of(stored: &[u8]) -> Option<Self> {
        if let Some(message) = message(stored) {
            let metadata = bytes(message, METADATA).next()?;
            let owners = bytes(metadata, OWNER_REFERENCES).flat_map(|it| bytes(it, OWNER_UID));
            return Some(Self {
                uid: bytes(metadata, UID).next().unwrap_or_default().to_vec(),
                owners: owners.map(<[u8]>::to_vec).collect(),
                is_deleting: bytes(metadata, DELETION_TIMESTAMP).next().is_some(),
            });
        }
        let json: Value = serde_json::from_slice(stored).ok()?;
        let owners = object::items(&json["metadata"]["ownerReferences"]).iter();
        Some(Self {
            uid: object::uid(&json).into(),
            owners: owners.map(|it| object::text(&it["uid"]).into()).collect(),
            is_deleting: object::is_deleting(&json),
        })
    }
}

/// The object in its envelope, if it is stored as protobuf.
pub(super) fn message(stored: &[u8]) -> Option<&[u8]> {
    bytes(stored.strip_prefix(b"k8s\0")?, 2).next()
}

/// Whether two stored objects differ at most in the fields at the `ignored` paths.
pub(super) fn equal_but_for(one: &[u8], other: &[u8], ignored: &[&[u64]]) -> bool {
    let messages = message(one).zip(message(other));
    one == other || messages.is_some_and(|(one, other)| same_fields(one, other, ignored))
}

/// Likewise for a kind that is stored as JSON.
pub(super) fn equal_but_for_status(one: &[u8], other: &[u8]) -> bool {
    let rest = |stored| {
        let mut json: Value = serde_json::from_slice(stored).ok()?;
        object::remove(&mut json, "", "status");
        object::remove(&mut json, "/metadata", "managedFields");
        Some(json)
    };
    one == other || rest(one).is_some_and(|one| Some(one) == rest(other))
}

fn same_fields(one: &[u8], other: &[u8], ignored: &[&[u64]]) -> bool {
    let kept = |message| {
        let is_kept = |field: &(u64, u64, &[u8])| !ignored.contains(&&[field.0 >> 3][..]);
        fields(message).filter(is_kept).collect::<Vec<_>>()
    };
    let (one, other) = (kept(one), kept(other));
    one.len() == other.len()
        && one.iter().zip(&other).all(|(one, other)| {
            let below = ignored
                .iter()
                .filter_map(|it| it.strip_prefix(&[one.0 >> 3]));
            let below: Vec<_> = below.collect();
            one == other
                || (one.0 == other.0 && !below.is_empty() && same_fields(one.2, other.2, &below))
        })
}

/// Only a UID of the usual form can be replaced without encoding the object anew.
pub(super) fn is_replaceable(uid: &[u8]) -> bool {
    uid.len() == UID_LENGTH && uid[8] == b'-' && uid[LINEAGE - 1] == b'-'
}

pub(super) fn successor(uid: &[u8]) -> Vec<u8> {
    let end = format!("{:012x}", rand::random::<u64>() >> 16);
    [&uid[..LINEAGE], end.as_bytes()].concat()
}

pub(super) fn share_lineage(one: &[u8], other: &[u8]) -> bool {
    one == other || (is_replaceable(one) && other.starts_with(&one[..LINEAGE]))
}

/// Replaces each string that is a whole UID. One that is part of a name, as in `pvc-UID`, stays.
pub(super) fn with_uids(stored: &Bytes, uids: &Uids) -> Bytes {
    if uids.is_empty() {
        return stored.clone();
    }
    let (text, mut changed, mut at) = (&stored[..], None, 0);
    // A plain loop, since tests call this in unoptimised builds.
    while at + UID_LENGTH < text.len() {
        at += 1;
        if text[at + 8] != b'-' {
            continue;
        }
        // Protobuf puts a string's length before it, and JSON a quote.
        let is_whole = match text[at - 1] {
            b'"' => matches!(text.get(at + UID_LENGTH), Some(b'"' | b'\\')),
            length => length as usize == UID_LENGTH,
        };
        if is_whole && let Some(new) = uids.get(&text[at..at + UID_LENGTH]) {
            changed.get_or_insert_with(|| text.to_vec())[at..at + UID_LENGTH].copy_from_slice(new);
        }
    }
    changed.map_or_else(|| stored.clone(), Bytes::from)
}
