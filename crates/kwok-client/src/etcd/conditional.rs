//! Writing a key only if it is as it was last seen.

use kwok_api::Error;

use super::protobuf::Message;
use super::{Etcd, compare, txn};

const TARGET_MOD: u64 = 2;
const MOD_REVISION: u64 = 6;

/// What a key must be for a write to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Absent,
    CreatedAt(u64),
    ChangedAt(u64),
}

impl Etcd {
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
}
