//! The little that the proxy reads and writes of bodies, in JSON and in Kubernetes' protobuf.

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

const MAGIC: &[u8] = b"k8s\0";
const EXPIRED: &str = "too old resource version (a fault from kwokctl)";

/// Of an object or a list. What cannot be read is empty.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) name: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
}

impl Metadata {
    pub(super) fn of(body: &[u8]) -> Self {
        let Some(envelope) = body.strip_prefix(MAGIC) else {
            return serde_json::from_slice::<Object>(body)
                .unwrap_or_default()
                .metadata;
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let metadata = nested(envelope, &[2, 1]).unwrap_or_default();
        let is_list = nested(envelope, &[1, 2]).is_some_and(|kind| kind.ends_with(b"List"));
        let field = |number| nested(metadata, &[number]);
        Self {
            name: field(1).map(text).unwrap_or_default(),
            resource_version: field(if is_list { 2 } else { 6 })
                .map(text)
                .unwrap_or_default(),
            deletion_timestamp: field(9).map(|_| IgnoredAny),
            finalizers: field(14).map(|_| vec![IgnoredAny]),
        }
    }

    pub(super) fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub(super) fn has_finalizers(&self) -> bool {
        self.finalizers
            .as_ref()
            .is_some_and(|list| !list.is_empty())
    }
}

pub(super) fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "message": message, "reason": reason, "code": code})
}

/// How a watch's events are framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Lines,
    Lengths,
    /// Each piece that arrives counts as an event.
    Unknown,
}

impl Framing {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let kind = headers.get(http::header::CONTENT_TYPE);
        match kind.and_then(|kind| kind.to_str().ok()).unwrap_or_default() {
            kind if kind.starts_with("application/json") => Self::Lines,
            kind if kind.starts_with("application/vnd.kubernetes.protobuf") => Self::Lengths,
            _ => Self::Unknown,
        }
    }

    /// Takes the first event off `buffer`, if it is whole.
    pub(super) fn split(self, buffer: &mut BytesMut) -> Option<Bytes> {
        let length = match self {
            Self::Lines => buffer.iter().position(|&byte| byte == b'\n')? + 1,
            Self::Lengths => u32::from_be_bytes(*buffer.first_chunk()?) as usize + 4,
            Self::Unknown => buffer.len().max(1),
        };
        (length <= buffer.len()).then(|| buffer.split_to(length).freeze())
    }

    /// Whether it is a bookmark, and its object.
    pub(super) fn read(self, event: &[u8]) -> (bool, Metadata) {
        #[derive(Default, Deserialize)]
        struct Event {
            r#type: String,
            object: Object,
        }
        if self == Self::Lengths {
            let event = event.get(4..).unwrap_or_default();
            let object = Metadata::of(nested(event, &[2, 1]).unwrap_or_default());
            return (nested(event, &[1]) == Some(b"BOOKMARK"), object);
        }
        let event: Event = serde_json::from_slice(event).unwrap_or_default();
        (event.r#type == "BOOKMARK", event.object.metadata)
    }

    /// The event that sends a client back to listing.
    pub(super) fn expiry(self) -> Bytes {
        match self {
            Self::Lines => {
                let event = json!({"type": "ERROR", "object": status(410, "Expired", EXPIRED)});
                format!("{event}\n").into()
            }
            Self::Lengths => {
                let mut status =
                    message(&[(2, b"Failure"), (3, EXPIRED.as_bytes()), (4, b"Expired")]);
                put_varint(&mut status, 6 << 3);
                put_varint(&mut status, 410);
                let kind = message(&[(1, b"v1"), (2, b"Status")]);
                let object = [MAGIC, &message(&[(1, &kind), (2, &status)])].concat();
                let event = message(&[(1, b"ERROR"), (2, &message(&[(1, &object)]))]);
                [&(event.len() as u32).to_be_bytes()[..], &event]
                    .concat()
                    .into()
            }
            Self::Unknown => Bytes::new(),
        }
    }
}

/// The string or message that these field numbers lead to.
fn nested<'a>(message: &'a [u8], path: &[u64]) -> Option<&'a [u8]> {
    path.iter().try_fold(message, |mut rest, &wanted| {
        loop {
            let (tag, value) = (take_varint(&mut rest)?, take_varint(&mut rest)?);
            let content = match tag & 7 {
                0 => continue,
                2 => rest.split_off(..usize::try_from(value).ok()?)?,
                _ => return None,
            };
            if tag >> 3 == wanted {
                return Some(content);
            }
        }
    })
}

fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let groups = rest.split_off(..=last)?.iter().rev();
    Some(groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn message(fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, content) in fields {
        put_varint(&mut out, number << 3 | 2);
        put_varint(&mut out, content.len());
        out.extend_from_slice(content);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_split_off_only_when_it_is_whole() {
        for framing in [Framing::Lines, Framing::Lengths] {
            let (event, mut buffer, mut events) = (framing.expiry(), BytesMut::new(), Vec::new());
            for byte in event.repeat(2) {
                buffer.extend([byte]);
                assert_eq!(framing.read(&buffer).1.version(), None);
                events.extend(framing.split(&mut buffer));
            }
            assert_eq!(events, [event.clone(), event]);
        }
    }
}
