use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{TryStreamExt, stream::BoxStream};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Client, Error, Request, client::within};

/// The server ends each watch after this long, so longer silence means a dead connection.
const WATCH_SECONDS: u64 = 290;

/// `T` may be a struct of just the fields that the caller reads, which parses several times faster.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum WatchEvent<T = Value> {
    Added(T),
    Modified(T),
    Deleted(T),
    /// Carries a `metadata.resourceVersion` and nothing else.
    Bookmark(Value),
}

/// One watch connection. It does not recover from its end.
pub struct Watch {
    chunks: BoxStream<'static, Result<Bytes, Error>>,
    buffer: BytesMut,
    /// The part of `buffer` that is known to hold no line end.
    scanned: usize,
}

impl Watch {
    /// The next event, or `None` when the server has ended the watch. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<WatchEvent<T>>, Error> {
        let Some(line) = self.next_line().await? else {
            return Ok(None);
        };
        serde_json::from_slice(&line)
            .map(Some)
            .map_err(|error| refusal(&line).unwrap_or(error.into()))
    }

    pub(crate) async fn next_line(&mut self) -> Result<Option<BytesMut>, Error> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.scanned..]) {
                let line = self.buffer.split_to(self.scanned + offset + 1);
                self.scanned = 0;
                return Ok(Some(line));
            }
            self.scanned = self.buffer.len();
            match within(
                Duration::from_secs(WATCH_SECONDS + 30),
                self.chunks.try_next(),
            )
            .await?
            {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

/// The error with which the server ends a watch, if the line is one.
pub(crate) fn refusal(line: &[u8]) -> Option<Error> {
    let event: Value = serde_json::from_slice(line).ok()?;
    let code = u16::try_from(event["object"]["code"].as_u64()?).ok()?;
    (event["type"] == "ERROR")
        .then(|| Error::from_reply(code, event["object"].to_string().as_bytes()))
}

impl Client {
    /// Watches a [`Request::list`] for what happened after `resource_version`.
    pub async fn watch(&self, mut list: Request, resource_version: &str) -> Result<Watch, Error> {
        list.query.retain(|(key, _)| *key != "limit");
        if list.query.iter().all(|(key, _)| *key != "timeoutSeconds") {
            list = list.query("timeoutSeconds", WATCH_SECONDS);
        }
        let request = list
            .query("watch", true)
            .query("resourceVersion", resource_version)
            .query("allowWatchBookmarks", true);
        Ok(Watch {
            chunks: self.open(request).await?,
            buffer: BytesMut::new(),
            scanned: 0,
        })
    }
}
