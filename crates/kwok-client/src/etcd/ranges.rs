//! Reading, removing and watching keys, whatever they hold.

use bytes::Bytes;
use kwok_api::Error;

use super::grpc::{Replies, within};
use super::protobuf::{Message, bytes, number};
use super::{Etcd, REPLY_LIMIT};

const PAGE: u64 = 2000;

/// The keys from `first` up to `end`. With no end, `first` alone.
#[derive(Clone, Debug)]
pub struct Span {
    first: Vec<u8>,
    end: Vec<u8>,
}

/// A key, at one revision.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub key: String,
    /// Empty for a deleted key, or if only keys were asked for.
    pub value: Bytes,
    /// One at which the key existed in this state, or for a deleted key in its last.
    pub revision: u64,
    pub create_revision: u64,
    pub mod_revision: u64,
    /// 1 for a key that has not changed since it was made.
    pub version: u64,
    /// etcd drops it when its time is up.
    pub expires: bool,
}

#[derive(Debug)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Of the whole database, as the page shows it.
    pub revision: u64,
    /// What is left of the span.
    pub rest: Option<Span>,
}

pub struct Changes<'a> {
    etcd: &'a Etcd,
    replies: Replies,
}

impl Span {
    pub fn key(key: &str) -> Self {
        Self {
            first: key.into(),
            end: Vec::new(),
        }
    }

    /// Every key that begins with `directory` and a slash.
    pub fn under(directory: &str) -> Self {
        Self {
            first: format!("{directory}/").into(),
            // The character after the slash.
            end: format!("{directory}0").into(),
        }
    }

    fn message(&self) -> Message {
        let message = Message::default().bytes(1, &self.first);
        // etcd reads an end that is there and empty as "every key from the first on".
        match self.end.is_empty() {
            true => message,
            false => message.bytes(2, &self.end),
        }
    }
}

impl Etcd {
    /// A `revision` of 0 is the present, and a `limit` of 0 none.
    pub async fn read_page(
        &self,
        span: &Span,
        revision: u64,
        limit: u64,
        keys_only: bool,
    ) -> Result<Page, Error> {
        let request =
            (span.message().number(3, limit).number(4, revision)).number(8, keys_only.into());
        let reply = within(REPLY_LIMIT, self.0.call("KV/Range", &request.0)).await;
        let reply = reply.map_err(|fault| self.failed("read from", fault))?;
        let revision = match revision {
            0 => number(first(&reply, 1), 3),
            asked => asked,
        };
        let last = bytes(&reply, 2).last().filter(|_| number(&reply, 3) != 0);
        Ok(Page {
            entries: (bytes(&reply, 2).map(|pair| entry(&reply, pair, revision))).collect(),
            revision,
            rest: last.map(|pair| Span {
                first: [first(pair, 1), &[0]].concat(),
                end: span.end.clone(),
            }),
        })
    }

    /// The keys in `directory` as they were at one moment, each without the directory and its slash.
    pub async fn entries(&self, directory: &str) -> Result<Vec<(String, Entry)>, Error> {
        let (mut all, mut rest, mut revision) = (Vec::new(), Some(Span::under(directory)), 0);
        while let Some(span) = rest {
            let page = self.read_page(&span, revision, PAGE, false).await?;
            (rest, revision) = (page.rest, page.revision);
            let named = |entry: Entry| (entry.key[directory.len() + 1..].to_owned(), entry);
            all.extend(page.entries.into_iter().map(named));
        }
        Ok(all)
    }

    /// Whether the key was there.
    pub async fn remove_key(&self, key: &str) -> Result<bool, Error> {
        let request = Span::key(key).message();
        let reply = within(REPLY_LIMIT, self.0.call("KV/DeleteRange", &request.0)).await;
        Ok(number(&reply.map_err(|fault| self.failed("write to", fault))?, 2) != 0)
    }

    /// What happens after `revision`.
    pub async fn watch_span(&self, span: &Span, revision: u64) -> Result<Changes<'_>, Error> {
        let request = Message::default().bytes(1, span.message().number(3, revision + 1));
        let replies = within(REPLY_LIMIT, self.0.open("Watch/Watch", &request.0)).await;
        Ok(Changes {
            etcd: self,
            replies: replies.map_err(|fault| self.failed("watch", fault))?,
        })
    }
}

impl Changes<'_> {
    /// The keys that were written or deleted next; there may be none. The watch's end is an error.
    pub async fn next(&mut self) -> Result<Vec<Entry>, Error> {
        let reply = match self.replies.next().await {
            Ok(Some(reply)) if number(&reply, 4) == 0 => reply,
            Ok(_) => return Err(self.etcd.failed("watch", "it ended the watch".into())),
            Err(fault) => return Err(self.etcd.failed("watch", fault)),
        };
        let changed = bytes(&reply, 11).map(|event| {
            let (is_deleted, pair) = (number(event, 1) == 1, first(event, 2));
            let revision = number(pair, 3).saturating_sub(is_deleted.into());
            entry(&reply, pair, revision)
        });
        Ok(changed.collect())
    }
}

fn first(message: &[u8], field: u64) -> &[u8] {
    bytes(message, field).next().unwrap_or_default()
}

fn entry(reply: &Bytes, pair: &[u8], revision: u64) -> Entry {
    Entry {
        key: String::from_utf8_lossy(first(pair, 1)).into_owned(),
        value: reply.slice_ref(first(pair, 5)),
        revision,
        create_revision: number(pair, 2),
        mod_revision: number(pair, 3),
        version: number(pair, 4),
        expires: number(pair, 6) != 0,
    }
}
