//! Writes a recording's states to etcd. Its caller keeps the time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::object::{self, text};
use kwok_api::progress::Reporter;
use kwok_api::{Error, ErrorKind, addresses};
use kwok_client::{Client, EtcdAccess, Request, Resource};
use serde_json::{Value, json};

use super::change::{Change, Method};
use super::states::States;
use super::tape::Tape;
use super::times::Times;
use crate::Tally;
use crate::direct::give_manager;
use crate::free_addresses::each_object;
use crate::snapshot::format::{REDACTED, type_of};
use crate::snapshot::scope;
use crate::store::{Home, Refusal, Store, mentions};

pub struct Player {
    tape: Tape,
    times: Times,
    store: Store,
    states: States,
    /// The index of the next change.
    next: usize,
    /// Of the objects that were written.
    namespaces: BTreeSet<String>,
    /// The keys of redacted Secrets that were written.
    placeholders: HashSet<String>,
    /// The kinds and keys of the nodes and Services that were written.
    addressed: HashSet<(String, String)>,
    played: Played,
    failed: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Played {
    pub objects: u64,
    pub changes: u64,
    pub skipped: u64,
}

enum Outcome {
    Done,
    Skipped,
    Failed(Refusal),
}

impl Player {
    pub async fn new(tape: Tape, client: Client, access: EtcdAccess) -> Result<Self, Error> {
        Ok(Self {
            states: match tape.changes() {
                0 => States::default(),
                _ => States::of(&tape)?,
            },
            times: tape.times(Timestamp::UNIX_EPOCH),
            tape,
            store: Store::open(client, access).await?,
            next: 0,
            namespaces: BTreeSet::new(),
            placeholders: HashSet::new(),
            addressed: HashSet::new(),
            played: Played::default(),
            failed: Tally::default(),
        })
    }

    pub fn tape(&self) -> &Tape {
        &self.tape
    }

    /// Writes the objects as they were at the start, which is to stand for about `start`. Gives the exact time.
    pub async fn begin(
        &mut self,
        start: Timestamp,
        reporter: &Reporter,
    ) -> Result<Timestamp, Error> {
        self.times = self.tape.times(start);
        let task = reporter.count("Writing objects", self.tape.objects() as u64);
        for index in self.tape.order_of_creation() {
            let object = self.tape.object(index)?;
            let what = format!("{} {}", type_of(&object).1, object::key(&object));
            match self.write(object, Method::Create, Duration::ZERO).await? {
                Outcome::Done => self.played.objects += 1,
                Outcome::Skipped => self.played.skipped += 1,
                Outcome::Failed(refusal) => self.failed.add(
                    &format!("{}: {what}", self.tape.place_of_object(index)),
                    refusal,
                ),
            }
            task.advance(1);
        }
        self.store.flush().await?;
        Ok(self.times.start())
    }

    pub fn next_change(&self) -> Option<Duration> {
        self.tape.time_of_change(self.next)
    }

    /// Plays up to `most` of the changes that are due at `position`, and says how many.
    pub async fn play(&mut self, position: Duration, most: u64) -> Result<u64, Error> {
        let mut count = 0;
        while count < most && self.next_change().is_some_and(|at| at <= position) {
            let change = self.tape.change(self.next)?;
            let outcome = match self.states.apply(&change) {
                Some(object) => self.write(object, change.method, change.at).await?,
                None => self.change_unrecorded(&change).await?,
            };
            match outcome {
                Outcome::Done => self.played.changes += 1,
                Outcome::Skipped => self.played.skipped += 1,
                Outcome::Failed(refusal) => self.failed.add(
                    &format!("{}: {change}", self.tape.place_of_change(self.next)),
                    refusal,
                ),
            }
            (self.next, count) = (self.next + 1, count + 1);
        }
        self.store.flush().await?;
        Ok(count)
    }

    /// Makes the namespaces that are missing. If any object or change failed, the error is [`ErrorKind::Incomplete`].
    pub async fn finish(self, reporter: &Reporter) -> Result<Played, Error> {
        let client = &self.store.client;
        let namespaces = Resource::cluster_scoped("v1", "Namespace", "namespaces");
        for name in &self.namespaces {
            let found = client
                .send_retrying(Request::get(&namespaces, "", name))
                .await;
            if found.is_err_and(|error| error.is_not_found()) {
                let create = Request::create(&namespaces, "", &json!({"metadata": {"name": name}}));
                reporter.warn(match client.send_retrying(create).await {
                    Ok(_) => format!("the recording lacks the namespace {name}, so it was created"),
                    Err(error) => format!("the recording lacks the namespace {name}: {error}"),
                });
            }
        }
        self.warn_of_shared_addresses(reporter).await?;
        let Played {
            objects, changes, ..
        } = self.played;
        match self.failed.count() {
            0 => Ok(self.played),
            count => {
                let message = format!(
                    "{objects} objects and {changes} changes were replayed, and {count} failed:{}",
                    self.failed
                );
                Err(Error::of(ErrorKind::Incomplete, message))
            }
        }
    }

    /// A replay keeps the recorded addresses, which the cluster may have given to others.
    async fn warn_of_shared_addresses(&self, reporter: &Reporter) -> Result<(), Error> {
        let mut shared = Tally::default();
        for resource in [Resource::nodes(), Resource::services()] {
            if !self
                .addressed
                .iter()
                .any(|(kind, _)| *kind == resource.kind)
            {
                continue;
            }
            let mut holders = HashMap::new();
            let note = |object: Value| {
                let key = object::key(&object);
                let is_replayed = self
                    .addressed
                    .contains(&(resource.kind.clone(), key.clone()));
                let single = addresses::of_node(&object).chain(addresses::of_service(&object));
                let single = single
                    .filter(|it| !it.is_loopback())
                    .map(|it| it.to_string());
                let mut held =
                    single.chain(addresses::pod_blocks(&object).map(|it| it.to_string()));
                let clash = held.find_map(|address| {
                    let (other, was_replayed) =
                        holders.insert(address.clone(), (key.clone(), is_replayed))?;
                    (was_replayed != is_replayed).then(|| format!("{other} has {address} too"))
                });
                if let Some(clash) = clash {
                    shared.add(&format!("{} {key}", resource.kind), clash);
                }
            };
            each_object(&self.store.client, &resource, note).await?;
        }
        if shared.count() > 0 {
            reporter.warn(format_args!("replayed objects share addresses with others; an empty cluster avoids that:{shared}"));
        }
        Ok(())
    }

    async fn write(
        &mut self,
        mut object: Value,
        method: Method,
        at: Duration,
    ) -> Result<Outcome, Error> {
        if is_the_clusters_own(&object) {
            return Ok(Outcome::Skipped);
        }
        let home = match self
            .store
            .home(text(&object["apiVersion"]), text(&object["kind"]))
            .await?
        {
            Ok(home) => home,
            Err(refusal) => return Ok(Outcome::Failed(refusal)),
        };
        let key = match home.key(object::namespace(&object), object::name(&object)) {
            Ok(key) => key,
            Err(refusal) => return Ok(Outcome::Failed(refusal)),
        };
        let is_redacted =
            type_of(&object) == ("", "Secret") && object::annotation(&object, REDACTED).is_some();
        if is_redacted && method != Method::Delete && !self.placeholders.contains(&key) {
            let has_values = |stored: Vec<u8>| !mentions(&stored, REDACTED);
            if self.store.stored(&key).await?.is_some_and(has_values) {
                return Ok(Outcome::Skipped);
            }
            self.placeholders.insert(key.clone());
        }
        match type_of(&object) {
            ("", "Namespace") if method == Method::Delete => {
                self.namespaces.remove(object::name(&object));
            }
            _ if method == Method::Delete => {}
            ("", kind @ ("Node" | "Service")) => {
                self.addressed
                    .insert((kind.to_owned(), object::key(&object)));
            }
            _ => {}
        }
        if method == Method::Delete {
            self.store.delete(key).await?;
            return Ok(Outcome::Done);
        }
        if home.resource.namespaced && method == Method::Create {
            self.namespaces
                .insert(home.namespace(object::namespace(&object)).to_owned());
        }
        let now = self
            .times
            .start()
            .saturating_add(at)
            .unwrap_or(Timestamp::MAX);
        let lacks_identity = ["uid", "creationTimestamp"]
            .iter()
            .any(|it| object::meta(&object, it).is_empty());
        if lacks_identity {
            // Its later patches must leave it the same object.
            crate::direct::stamp(&mut object, now);
            self.states.insert(&object);
        }
        self.times.resolve(&mut object);
        give_manager(&mut object, now);
        Ok(self
            .store
            .put(&home, object, method == Method::Patch, now)
            .await?
            .map_or_else(Outcome::Failed, |_| Outcome::Done))
    }

    /// A change to an object that the recording has not shown applies to the cluster's.
    async fn change_unrecorded(&mut self, change: &Change) -> Result<Outcome, Error> {
        let Some(home) = self.home_of(change) else {
            return Ok(Outcome::Failed(
                "the cluster keeps no such resource in its etcd".to_owned(),
            ));
        };
        self.store.flush().await?;
        let get = Request::get(
            &home.resource,
            home.namespace(&change.namespace),
            &change.name,
        );
        let live = match self.store.client.send_retrying(get).await {
            Ok(reply) => serde_json::from_slice::<Value>(&reply).unwrap_or_default(),
            Err(error) if !error.is_not_found() => return Ok(Outcome::Failed(error.to_string())),
            Err(_) if change.method == Method::Delete => return Ok(Outcome::Done),
            Err(_) if scope::is_transient(home.resource.group(), &home.resource.kind) => {
                return Ok(Outcome::Skipped);
            }
            Err(_) => Value::Null,
        };
        if !live.is_null() {
            self.states.insert(&live);
        }
        match self.states.apply(change) {
            Some(object) => self.write(object, change.method, change.at).await,
            None => Ok(Outcome::Failed(
                "neither the recording nor the cluster has the object".to_owned(),
            )),
        }
    }

    fn home_of(&self, change: &Change) -> Option<Home> {
        let discovery = &self.store.kinds.discovery;
        let Change {
            resource,
            version,
            group,
            ..
        } = change;
        let named = discovery.by_name(&format!("{resource}.{version}.{group}"));
        let misspelt = || {
            discovery
                .preferred()
                .find(|it| it.group() == group && change.may_be_of(&it.kind))
        };
        self.store.home_of(named.or_else(misspelt)?)
    }
}

/// As for a restore, except that Events and the Leases of users' programs are part of what happened.
fn is_the_clusters_own(object: &Value) -> bool {
    match type_of(object) {
        ("" | "events.k8s.io", "Event") | ("certificates.k8s.io", _) => false,
        ("coordination.k8s.io", _) => {
            matches!(object::namespace(object), "kube-system" | "kube-node-lease")
        }
        _ => scope::belongs_to_the_cluster(object),
    }
}
