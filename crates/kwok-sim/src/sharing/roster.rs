//! Which instances of a group are alive, as their seats tell. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::object::{self, text};
use serde_json::Value;

/// How long a former peer is remembered.
const MEMORY: Duration = Duration::from_secs(3600);

/// What a Lease of the group is for. It is the last part of the Lease's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Post {
    /// Its holder is alive while it renews it. Seats are used again, so none has to be deleted.
    Seat(u32),
    /// Its holder plays this kind for as long as it is alive. It is never renewed.
    Kind(String),
}

impl Post {
    pub(super) fn named(suffix: &str) -> Self {
        (suffix.parse()).map_or_else(|_| Self::Kind(suffix.to_owned()), Self::Seat)
    }
}

impl std::fmt::Display for Post {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Seat(number) => number.fmt(f),
            Self::Kind(kind) => kind.fmt(f),
        }
    }
}

pub(super) struct Record {
    pub version: String,
    pub holder: Arc<str>,
    /// By the holder's clock.
    pub renewed: Timestamp,
    /// By ours.
    pub expires: Timestamp,
    pub term: Duration,
}

pub(super) struct Roster {
    pub identity: Arc<str>,
    pub records: BTreeMap<Post, Record>,
    /// The live instances, without us.
    pub peers: BTreeSet<Arc<str>>,
    /// The watch has shown all that happened before this. Only that can tell a peer that has
    /// fallen silent from a watch that has.
    heard_until: Timestamp,
    /// For whoever has had a seat, the latest `renewTime` that a node's lease can have from then.
    last_writes: HashMap<Arc<str>, Timestamp>,
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}

impl Roster {
    pub(super) fn new(identity: &str) -> Self {
        Self {
            identity: identity.into(),
            records: BTreeMap::new(),
            peers: BTreeSet::new(),
            heard_until: Timestamp::MIN,
            last_writes: HashMap::new(),
        }
    }

    pub(super) fn store(&mut self, post: Post, lease: &Value, now: Timestamp) {
        let spec = &lease["spec"];
        let holder: Arc<str> = text(&spec["holderIdentity"]).into();
        let renewed = text(&spec["renewTime"]).parse().unwrap_or(Timestamp::MIN);
        let term = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0));
        let expires = match self.records.get(&post) {
            Some(known) if known.renewed == renewed => known.expires,
            // We saw it being renewed, so the two clocks need not agree.
            Some(known) if known.renewed < renewed && holder != self.identity => later(now, term),
            _ => later(renewed.min(now), term),
        };
        if matches!(post, Post::Seat(_)) && !holder.is_empty() {
            // Peers go on handing nodes to an instance until they notice that it has gone.
            let last_write = later(later(renewed, term), term);
            self.last_writes
                .retain(|_, time| later(*time, MEMORY) > now);
            self.last_writes.insert(holder.clone(), last_write);
        }
        let record = Record {
            version: object::version(lease).to_owned(),
            holder,
            renewed,
            expires,
            term,
        };
        self.records.insert(post, record);
    }

    /// The watch has shown something that happened at `time`.
    pub(super) fn heard(&mut self, time: Timestamp, now: Timestamp) {
        let before = self.heard_until;
        for record in self.records.values_mut() {
            // After an outage, those who were alive get the time to show that they still are.
            if self.peers.contains(&record.holder) && later(before, record.term) < time {
                record.expires = record.expires.max(later(now, record.term));
            }
        }
        self.heard_until = before.max(time);
    }

    fn seats(&self) -> impl Iterator<Item = (&Post, &Record)> {
        (self.records.iter()).filter(|(post, _)| matches!(post, Post::Seat(_)))
    }

    fn is_alive(&self, seat: &Record) -> bool {
        !seat.holder.is_empty() && seat.expires > self.heard_until
    }

    /// Returns whether the peers have changed.
    pub(super) fn count_peers(&mut self) -> bool {
        let seats = self.seats().map(|(_, seat)| seat);
        let of_peers = seats.filter(|seat| self.is_alive(seat) && seat.holder != self.identity);
        let peers = of_peers.map(|seat| seat.holder.clone()).collect();
        std::mem::replace(&mut self.peers, peers) != self.peers
    }

    /// Our seat, or else the first that is free.
    pub(super) fn seat(&self) -> Post {
        let own = self.seats().find(|(_, seat)| seat.holder == self.identity);
        let is_free = |post: &Post| self.records.get(post).is_none_or(|it| !self.is_alive(it));
        let free = || (0..u32::MAX).map(Post::Seat).find(is_free);
        (own.map(|(post, _)| post.clone()).or_else(free)).unwrap_or(Post::Seat(0))
    }

    pub(super) fn held_by_us(&self, post: &Post) -> Option<&Record> {
        (self.records.get(post)).filter(|record| record.holder == self.identity)
    }

    /// Whether a peer has missed a renewal, and so may be dead.
    pub(super) fn has_overdue_peer(&self, now: Timestamp) -> bool {
        self.seats().any(|(_, seat)| {
            self.peers.contains(&seat.holder)
                && self.is_alive(seat)
                && seat.expires < later(now, seat.term / 2)
        })
    }

    /// Whether `holder` was one of us when it renewed a node's lease, and has gone since.
    pub(super) fn has_left(&self, holder: &str, renewed: Timestamp) -> bool {
        !self.peers.contains(holder)
            && (self.last_writes.get(holder)).is_some_and(|last| renewed <= *last)
    }
}
