//! Reading every key under a prefix, and changing single keys.

use bytes::Bytes;
use kwok_api::Error;

use super::grpc::within;
use super::protobuf::{Message, bytes, number};
use super::{Etcd, REPLY_LIMIT, compare, txn};

const PAGE: u64 = 2000;
const TARGET_MOD: u64 = 2;
const MOD_REVISION: u64 = 6;

mod range {
    pub(super) const KEY: u64 = 1;
    pub(super) const END: u64 = 2;
    pub(super) const LIMIT: u64 = 3;
    pub(super) const REVISION: u64 = 4;
    pub(super) const ENTRIES: u64 = 2;
    pub(super) const MORE: u64 = 3;
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub value: Bytes,
    pub create_revision: u64,
    pub mod_revision: u64,
    /// 1 for a key that has not changed since it was made.
    pub version: u64,
    /// etcd drops it when its time is up.
    pub expires: bool,
}

/// What a key must be for a write to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Absent,
    CreatedAt(u64),
    ChangedAt(u64),
}

impl Etcd {
    /// The keys in `directory` as they were at one moment, each without the directory and its slash.
    pub async fn entries(&self, directory: &str) -> Result<Vec<(String, Entry)>, Error> {
        // '0' follows '/'.
        let (first, end) = (format!("{directory}/"), format!("{directory}0"));
        let (mut all, mut from, mut revision) = (Vec::new(), first.clone().into_bytes(), 0);
        loop {
            let request = Message::default()
                .bytes(range::KEY, &from)
                .bytes(range::END, &end)
                .number(range::LIMIT, PAGE)
                .number(range::REVISION, revision);
            let reply = within(REPLY_LIMIT, self.0.call("KV/Range", &request.0)).await;
            let reply = reply.map_err(|fault| self.failed("read from", fault))?;
            if revision == 0 {
                revision = number(bytes(&reply, 1).next().unwrap_or_default(), 3);
            }
            for pair in bytes(&reply, range::ENTRIES) {
                let [key, value] = [1, 5].map(|at| bytes(pair, at).next().unwrap_or_default());
                from = [key, &[0]].concat();
                let entry = Entry {
                    value: reply.slice_ref(value),
                    create_revision: number(pair, 2),
                    mod_revision: number(pair, 3),
                    version: number(pair, 4),
                    expires: number(pair, 6) != 0,
                };
                if let Some(Ok(key)) = key.strip_prefix(first.as_bytes()).map(str::from_utf8) {
                    all.push((key.to_owned(), entry));
                }
            }
            if number(&reply, range::MORE) == 0 {
                return Ok(all);
            }
        }
    }

    /// Whether the key was as expected, and so was written.
    pub async fn put_if(&self, key: &str, value: &[u8], expected: Expected) -> Result<bool, Error> {
        let (target, field, revision) = match expected {
            Expected::Absent => (compare::TARGET_CREATE, compare::CREATE_REVISION, 0),
            Expected::CreatedAt(at) => (compare::TARGET_CREATE, compare::CREATE_REVISION, at),
            Expected::ChangedAt(at) => (TARGET_MOD, MOD_REVISION, at),
        };
        let condition = Message::default()
            .number(compare::TARGET, target)
            .bytes(compare::KEY, key)
            .number(field, revision);
        let put = Message::default()
            .bytes(txn::KEY, key)
            .bytes(txn::VALUE, value);
        let request = Message::default()
            .bytes(txn::COMPARE, condition)
            .bytes(txn::SUCCESS, Message::default().bytes(txn::PUT, put));
        self.transaction(request).await
    }

    /// Deletes a key, whatever it holds.
    pub async fn remove(&self, key: &str) -> Result<(), Error> {
        let range = Message::default().bytes(txn::KEY, key);
        let delete = Message::default().bytes(txn::DELETE_RANGE, range);
        let request = Message::default().bytes(txn::SUCCESS, delete);
        self.transaction(request).await.map(drop)
    }
}
