//! The one way to a running etcd: its gRPC API. Field numbers are those of etcd's rpc.proto.

mod access;
mod conditional;
pub(crate) mod grpc;
pub mod protobuf;
pub mod ranges;

use std::time::Duration;

use bytes::Bytes;
use kwok_api::{Error, ErrorKind};

pub use self::access::{EtcdAccess, EtcdTls};
pub use self::conditional::Expected;
pub use self::grpc::MAX_CALLS;
use self::grpc::{Channel, Fault, Replies, within};
use self::protobuf::{Message, bytes, number};
pub use self::ranges::Entry;

const REPLY_LIMIT: Duration = Duration::from_secs(120);
/// Compacting and defragmenting go through the whole database.
const MAINTENANCE_LIMIT: Duration = Duration::from_secs(600);

mod txn {
    pub(super) const COMPARE: u64 = 1;
    pub(super) const SUCCESS: u64 = 2;
    pub(super) const SUCCEEDED: u64 = 2;
    pub(super) const PUT: u64 = 2;
    pub(super) const DELETE_RANGE: u64 = 3;
    pub(super) const KEY: u64 = 1;
    pub(super) const VALUE: u64 = 2;
}

mod compare {
    pub(super) const TARGET: u64 = 2;
    pub(super) const KEY: u64 = 3;
    pub(super) const CREATE_REVISION: u64 = 5;
    pub(super) const VALUE: u64 = 7;
    pub(super) const TARGET_CREATE: u64 = 1;
    pub(super) const TARGET_VALUE: u64 = 3;
}

mod alarm {
    pub(super) const NO_SPACE: u64 = 1;
    pub(super) const DEACTIVATE: u64 = 2;
}

pub struct Etcd(Channel);

pub struct Put {
    pub key: String,
    pub value: Vec<u8>,
}

pub struct Status {
    pub revision: u64,
    pub database_bytes: u64,
}

/// A snapshot on its way.
pub struct Snapshot<'a> {
    etcd: &'a Etcd,
    replies: Replies,
}

impl Etcd {
    /// Connects on first use.
    pub fn new(access: EtcdAccess) -> Self {
        Self(Channel::new(access))
    }

    /// Writes all of `puts` or, if any key exists, none.
    pub async fn create_all(&self, puts: &[&Put]) -> Result<bool, Error> {
        let mut request = Message::default();
        for Put { key, value } in puts {
            let is_absent = Message::default()
                .number(compare::TARGET, compare::TARGET_CREATE)
                .bytes(compare::KEY, key)
                .number(compare::CREATE_REVISION, 0);
            let put = Message::default()
                .bytes(txn::KEY, key)
                .bytes(txn::VALUE, value);
            request = request
                .bytes(txn::COMPARE, is_absent)
                .bytes(txn::SUCCESS, Message::default().bytes(txn::PUT, put));
        }
        self.transaction(request).await
    }

    /// Writes a key, whether or not it exists.
    pub async fn put(&self, Put { key, value }: &Put) -> Result<(), Error> {
        let put = Message::default()
            .bytes(txn::KEY, key)
            .bytes(txn::VALUE, value);
        let request =
            Message::default().bytes(txn::SUCCESS, Message::default().bytes(txn::PUT, put));
        self.transaction(request).await.map(drop)
    }

    /// Takes back `put`, unless the key holds something else.
    pub async fn delete(&self, Put { key, value }: &Put) -> Result<(), Error> {
        let is_unchanged = Message::default()
            .number(compare::TARGET, compare::TARGET_VALUE)
            .bytes(compare::KEY, key)
            .bytes(compare::VALUE, value);
        let range = Message::default().bytes(txn::KEY, key);
        let delete = Message::default().bytes(txn::DELETE_RANGE, range);
        let request = Message::default()
            .bytes(txn::COMPARE, is_unchanged)
            .bytes(txn::SUCCESS, delete);
        self.transaction(request).await.map(drop)
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let reply = self.ask("Maintenance/Status").await?;
        let header = bytes(&reply, 1).next().unwrap_or_default();
        Ok(Status {
            revision: number(header, 3),
            database_bytes: number(&reply, 3),
        })
    }

    /// The members that have reached their quota, and refuse writes.
    pub async fn full_members(&self) -> Result<Vec<u64>, Error> {
        let reply = self.ask("Maintenance/Alarm").await?;
        let alarms = bytes(&reply, 2).filter(|raised| number(raised, 2) == alarm::NO_SPACE);
        Ok(alarms.map(|raised| number(raised, 1)).collect())
    }

    /// Lets a full member take writes again.
    pub async fn lift_space_alarm(&self, member: u64) -> Result<(), Error> {
        let request = Message::default()
            .number(1, alarm::DEACTIVATE)
            .number(2, member)
            .number(3, alarm::NO_SPACE);
        self.maintain("Maintenance/Alarm", request).await
    }

    /// Drops the versions before `revision`, and returns once they are gone from the database.
    pub async fn compact(&self, revision: u64) -> Result<(), Error> {
        let request = Message::default().number(1, revision).number(2, 1);
        self.maintain("KV/Compact", request).await
    }

    pub async fn defragment(&self) -> Result<(), Error> {
        self.maintain("Maintenance/Defragment", Message::default())
            .await
    }

    pub async fn snapshot(&self) -> Result<Snapshot<'_>, Error> {
        let replies = within(REPLY_LIMIT, self.0.open("Maintenance/Snapshot", &[])).await;
        Ok(Snapshot {
            etcd: self,
            replies: replies.map_err(|fault| self.failed("read from", fault))?,
        })
    }

    /// Whether its comparisons held.
    async fn transaction(&self, request: Message) -> Result<bool, Error> {
        let reply = within(REPLY_LIMIT, self.0.call("KV/Txn", &request.0)).await;
        let reply = reply.map_err(|fault| self.failed("write to", fault))?;
        Ok(number(&reply, txn::SUCCEEDED) != 0)
    }

    async fn ask(&self, method: &str) -> Result<Bytes, Error> {
        let reply = within(REPLY_LIMIT, self.0.call(method, &[])).await;
        reply.map_err(|fault| self.failed("read from", fault))
    }

    async fn maintain(&self, method: &str, request: Message) -> Result<(), Error> {
        let reply = within(MAINTENANCE_LIMIT, self.0.call(method, &request.0)).await;
        reply
            .map(drop)
            .map_err(|fault| self.failed("make room in", fault))
    }

    fn failed(&self, verb: &str, fault: Fault) -> Error {
        let message = format!("cannot {verb} etcd at {}: {fault}", self.0.access.url);
        let is_full = message.ends_with("database space exceeded");
        match is_full {
            true => Error::of(ErrorKind::StorageFull, message).hint(crate::error::MAKE_ROOM),
            false => Error::of(ErrorKind::Unreachable, message),
        }
    }
}

impl Snapshot<'_> {
    /// The next piece of the file, and about how many bytes follow it. The last piece is the SHA-256 of the others.
    pub async fn next(&mut self) -> Result<Option<(Bytes, u64)>, Error> {
        let reply = within(REPLY_LIMIT, self.replies.next()).await;
        let reply = reply.map_err(|fault| self.etcd.failed("read from", fault))?;
        Ok(reply.map(|reply| {
            let blob = bytes(&reply, 3).next().unwrap_or_default();
            (reply.slice_ref(blob), number(&reply, 2))
        }))
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Answers nothing until it has every call.
    async fn answer_all_at_once(listener: TcpListener) {
        let (stream, _) = listener.accept().await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let mut calls = Vec::new();
        while calls.len() < MAX_CALLS {
            calls.push(connection.accept().await.unwrap().unwrap());
        }
        // An empty header, and `succeeded: true`.
        let message = Bytes::from_static(&[0, 0, 0, 0, 4, 0x0a, 0, 0x10, 1]);
        let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        for (_, reply) in &mut calls {
            let mut body = reply.send_response(http::Response::new(()), false).unwrap();
            body.send_data(message.clone(), false).unwrap();
            body.send_trailers(trailers.clone()).unwrap();
        }
        connection.accept().await;
    }

    #[tokio::test]
    async fn every_call_in_flight_may_be_answered_at_once() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let etcd = Etcd::new(EtcdAccess {
            url: format!("http://{}", listener.local_addr().unwrap()),
            prefix: String::new(),
            tls: None,
        });
        tokio::spawn(answer_all_at_once(listener));
        let calls = (0..MAX_CALLS).map(|_| etcd.create_all(&[]));
        let created = futures::future::try_join_all(calls).await.unwrap();
        assert_eq!(created, [true; MAX_CALLS]);
    }
}
