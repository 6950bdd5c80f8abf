//! Lists as protobuf, an item at a time. The apiserver encodes it several times faster than JSON, and
//! a field that is not wanted costs nothing to pass over.

use bytes::{Buf, BytesMut};
use futures::TryStreamExt;
use kwok_api::Error;
use kwok_client::etcd::protobuf::bytes;
use kwok_client::{Client, Request, Resource};

use crate::Result;

const MAGIC: &[u8] = b"k8s\0";
/// Field 2 is the list in its envelope, and each item in the list.
const CONTENT: u8 = 2 << 3 | 2;

/// Reads from the apiserver's cache, which may be some milliseconds behind.
pub(super) async fn each_item(
    client: &Client,
    resource: &Resource,
    mut take: impl FnMut(&[u8]),
) -> Result<()> {
    let mut request = Request::list(resource, "").query("resourceVersion", 0);
    request.accept = "application/vnd.kubernetes.protobuf";
    let (mut chunks, mut list) = (client.open(request).await?, List::default());
    while let Some(chunk) = chunks.try_next().await? {
        list.feed(&chunk, &mut take);
    }
    match list.place == Place::List && list.unread.is_empty() {
        true => Ok(()),
        false => Err(Error::new(format!(
            "the apiserver's list of {} is not whole protobuf",
            resource.plural
        ))),
    }
}

#[derive(Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Envelope,
    List,
}

#[derive(Default)]
struct List {
    unread: BytesMut,
    place: Place,
}

impl List {
    fn feed(&mut self, chunk: &[u8], take: &mut impl FnMut(&[u8])) {
        self.unread.extend_from_slice(chunk);
        if self.place == Place::Start && self.unread.starts_with(MAGIC) {
            self.unread.advance(MAGIC.len());
            self.place = Place::Envelope;
        }
        while self.place != Place::Start
            && let Some((tag, start, length)) = head(&self.unread)
        {
            if tag == CONTENT && self.place == Place::Envelope {
                self.unread.advance(start);
                self.place = Place::List;
                continue;
            }
            let Some(content) = self.unread[start..].get(..length) else {
                return;
            };
            if tag == CONTENT {
                take(content);
            }
            self.unread.advance(start + length);
        }
    }
}

/// A field's tag, where its content starts, and its length.
fn head(field: &[u8]) -> Option<(u8, usize, usize)> {
    let (tag, rest) = field.split_first()?;
    let last = rest.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let groups = rest[..=last].iter().rev();
    let length = groups.fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
    Some((*tag, last + 2, length))
}

/// The message or string at a path of field numbers. What is absent is empty.
pub(super) fn at<'a>(message: &'a [u8], path: &[u64]) -> &'a [u8] {
    (path.iter()).fold(message, |it, field| {
        bytes(it, *field).next().unwrap_or_default()
    })
}

pub(super) fn text<'a>(message: &'a [u8], path: &[u64]) -> &'a str {
    str::from_utf8(at(message, path)).unwrap_or_default()
}

/// The keys and values of a map.
pub(super) fn pairs(message: &[u8], field: u64) -> impl Iterator<Item = (&str, &[u8])> {
    bytes(message, field).map(|pair| (text(pair, &[1]), at(pair, &[2])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_the_same_wherever_the_chunks_end() {
        let long = [7; 200];
        let items = [b"\x0a\x01m\x12\x02ab\x12\xc8\x01", &long[..]].concat();
        let body = [b"k8s\0\x0a\x02v1\x12\xd2\x01", &items[..], b"\x1a\0\x22\0"].concat();
        for size in 1..=body.len() {
            let (mut list, mut seen) = (List::default(), Vec::new());
            for chunk in body.chunks(size) {
                list.feed(chunk, &mut |item| seen.push(item.to_vec()));
            }
            assert_eq!(seen, [&b"ab"[..], &long]);
            assert!(list.unread.is_empty());
        }
    }
}
