//! Follows a cluster through its API, and writes down what changes.

use std::collections::HashMap;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use jiff::Timestamp;
use kwok_api::object::{self, remove};
use kwok_api::progress::Reporter;
use kwok_api::{Error, ErrorKind, yaml};
use kwok_client::{Client, Mirror, Request, Resource, Update, set_aside};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::change::{Change, Method};
use super::writer::Writer;
use super::{patch, times};
use crate::snapshot::fetch::qualified_name;
use crate::snapshot::format::type_of;
use crate::snapshot::save::{self, SaveSettings, Secrets};
use crate::snapshot::scope;

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
/// After a definition changes. Discovery shows it a moment later.
const REDISCOVERY: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
];
/// A virtual clock is held until no event has come for this long.
const QUIET: Duration = Duration::from_millis(2);
/// The server ends a watch by its own clock, and a virtual one would race on while it is opened again.
const VIRTUAL_WATCH_SECONDS: u64 = 1_000_000_000;
/// Failures in a row, after which a kind is said to be out of reach.
const PATIENCE: u32 = 3;

/// A cluster's virtual clock.
pub trait Timekeeper: Send + Sync {
    fn now(&self) -> SystemTime;
    /// It does not skip until the result is dropped.
    fn hold(&self) -> Option<Box<dyn Send + Sync>>;
}

pub struct RecordSettings {
    /// Which kinds.
    pub selection: SaveSettings,
    pub secrets: Secrets,
    pub replaces_file: bool,
    pub clock: Option<Box<dyn Timekeeper>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With what has been heard of.
    AtOnce,
    /// With the state that a new list shows.
    CaughtUp,
}

#[derive(Debug, Default)]
pub struct Recorded {
    pub objects: u64,
    pub changes: u64,
    pub length: Duration,
    pub unread: Vec<String>,
}

type Updates = SelectAll<BoxStream<'static, (usize, Update)>>;

pub struct Recorder {
    log: Log,
    updates: Updates,
}

/// All but the streams, so that they can be read while it is written to.
struct Log {
    client: Client,
    settings: RecordSettings,
    reporter: Reporter,
    writer: Writer,
    start: Timestamp,
    kinds: Vec<Kind>,
    is_first_part: bool,
    /// A warning has said that the cluster does not answer.
    is_cut_off: bool,
    recorded: Recorded,
}

struct Kind {
    resource: Resource,
    /// By key, as last recorded.
    objects: HashMap<String, Box<str>>,
    mirror: Mirror,
    failures: u32,
    following: Following,
}

enum Following {
    Yes(AbortHandle),
    /// Its definition has gone, and may come back.
    Unserved,
    Never,
}

impl Recorder {
    /// Returns once the file exists, with the objects as they are now.
    pub async fn start(
        client: Client,
        path: &Path,
        settings: RecordSettings,
        reporter: &Reporter,
    ) -> Result<Self, Error> {
        let mut log = Log {
            writer: Writer::new(path, settings.replaces_file)?,
            client,
            settings,
            reporter: reporter.clone(),
            start: Timestamp::UNIX_EPOCH,
            kinds: Vec::new(),
            is_first_part: true,
            is_cut_off: false,
            recorded: Recorded::default(),
        };
        let _hold = log.hold_clock();
        let (task, mut updates) = (reporter.begin("Saving objects"), Updates::new());
        let kinds = log.discover(reporter).await?;
        // From a whole second, so that a reader need not know which times were whole seconds.
        log.start = Timestamp::from_second(log.now().as_second()).unwrap_or_default();
        for index in kinds {
            let before = log.recorded.objects;
            let mut stream = log.follow(index);
            log.list(index, &mut stream).await?;
            updates.push(stream);
            task.advance(log.recorded.objects - before);
        }
        if !log.kinds.iter().any(|kind| kind.mirror.has_listed()) {
            let error = Error::of(
                ErrorKind::NotFound,
                "there is no resource that can be recorded",
            );
            return Err(error.hint("check --filter, and that you may list and watch what it names"));
        }
        let forbidden =
            (log.kinds.iter()).filter(|kind| matches!(kind.following, Following::Never));
        let forbidden: Vec<String> = forbidden
            .map(|kind| qualified_name(&kind.resource))
            .collect();
        if !forbidden.is_empty() {
            log.leave_out(format!("you may not list {}", forbidden.join(", ")));
        }
        log.writer.publish()?;
        log.is_first_part = false;
        Ok(Self { log, updates })
    }

    /// Ends the file with no changes.
    pub fn finish(self) -> Result<Recorded, Error> {
        self.log.finish()
    }

    /// Records until `stop` ends. Dropping the future leaves a usable file too.
    pub async fn run(self, stop: impl Future<Output = Ending>) -> Result<Recorded, Error> {
        let Self {
            mut log,
            mut updates,
        } = self;
        let mut stop = pin!(stop);
        let mut definitions = log
            .client
            .updates::<Value>(log.request(&Resource::crds()).metadata_only());
        let (mut flush_at, mut rediscover_at, mut hold) = (None, Vec::new(), None);
        let ending = loop {
            let soon = Instant::now() + QUIET;
            tokio::select! {
                biased;
                ending = &mut stop => break ending,
                () = sleep_until(flush_at.unwrap_or(soon)), if flush_at.is_some() => {
                    log.writer.flush()?;
                    flush_at = None;
                }
                () = sleep_until(rediscover_at.last().copied().unwrap_or(soon)), if !rediscover_at.is_empty() => {
                    rediscover_at.pop();
                    hold = hold.or_else(|| log.hold_clock());
                    for index in log.discover(&Reporter::silent()).await.unwrap_or_default() {
                        updates.push(log.follow(index));
                    }
                }
                Some(update) = definitions.next() => match update {
                    Update::Failed(error) if error.code() == Some(403) => definitions = stream::pending().boxed(),
                    Update::Applied(_) => rediscover_at = REDISCOVERY.iter().rev().map(|wait| soon + *wait).collect(),
                    _ => {}
                },
                Some((index, update)) = updates.next() => {
                    hold = hold.or_else(|| log.hold_clock());
                    log.take(index, update)?;
                    if !log.writer.is_flushed() {
                        flush_at.get_or_insert(soon + FLUSH_INTERVAL);
                    }
                }
                () = sleep_until(soon), if hold.is_some() => hold = None,
            }
            if log
                .kinds
                .iter()
                .all(|kind| matches!(kind.following, Following::Never))
            {
                let error = Error::of(ErrorKind::Refused, "nothing is left that may be watched");
                return Err(error.hint(
                    "recording needs the right to watch; the file has what was read so far",
                ));
            }
        };
        drop(updates);
        if ending == Ending::CaughtUp {
            log.discover(&Reporter::silent()).await?;
            for index in 0..log.kinds.len() {
                if !matches!(log.kinds[index].following, Following::Never) {
                    let mut stream = log.follow(index);
                    log.list(index, &mut stream).await?;
                }
            }
        }
        log.finish()
    }
}

impl Log {
    fn now(&self) -> Timestamp {
        let now = (self.settings.clock.as_ref()).map_or_else(SystemTime::now, |clock| clock.now());
        now.try_into().unwrap_or_default()
    }

    fn elapsed(&self) -> Duration {
        let elapsed = self.now().duration_since(self.start);
        elapsed.try_into().unwrap_or_default()
    }

    fn hold_clock(&self) -> Option<Box<dyn Send + Sync>> {
        self.settings.clock.as_ref()?.hold()
    }

    fn request(&self, resource: &Resource) -> Request {
        let list = Request::list(resource, "").query("limit", self.settings.selection.page_size);
        match self.settings.clock {
            Some(_) => list.query("timeoutSeconds", VIRTUAL_WATCH_SECONDS),
            None => list,
        }
    }

    /// Gives the kinds that are wanted and not yet followed.
    async fn discover(&mut self, reporter: &Reporter) -> Result<Vec<usize>, Error> {
        let discovery = self.client.discover().await?;
        let mut new = Vec::new();
        for resource in
            save::select(&self.client, &discovery, &self.settings.selection, reporter).await
        {
            let name = qualified_name(&resource);
            match self
                .kinds
                .iter()
                .position(|kind| qualified_name(&kind.resource) == name)
            {
                Some(index) if matches!(self.kinds[index].following, Following::Unserved) => {
                    self.kinds[index].resource = resource;
                    new.push(index);
                }
                Some(_) => {}
                None if !discovery.allows(&resource, "watch") => {
                    reporter.warn(format_args!("not recorded: {name} cannot be watched"));
                }
                None => {
                    new.push(self.kinds.len());
                    self.kinds.push(Kind {
                        resource,
                        objects: HashMap::new(),
                        mirror: Mirror::default(),
                        failures: 0,
                        following: Following::Unserved,
                    });
                }
            }
        }
        Ok(new)
    }

    fn follow(&mut self, index: usize) -> BoxStream<'static, (usize, Update)> {
        let (updates, handle) = stream::abortable(
            self.client
                .updates(self.request(&self.kinds[index].resource)),
        );
        let kind = &mut self.kinds[index];
        (kind.following, kind.mirror) = (Following::Yes(handle), Mirror::default());
        updates.map(move |update| (index, update)).boxed()
    }

    /// Reads to the end of the kind's list, or until that is given up.
    async fn list(
        &mut self,
        index: usize,
        stream: &mut BoxStream<'static, (usize, Update)>,
    ) -> Result<(), Error> {
        self.kinds[index].failures = 0;
        while !self.kinds[index].mirror.has_listed() && self.kinds[index].failures < PATIENCE {
            match stream.next().await {
                Some((_, Update::Failed(error)))
                    if matches!(error.code(), None | Some(401))
                        && self.kinds[index].failures + 1 == PATIENCE =>
                {
                    let name = qualified_name(&self.kinds[index].resource);
                    return Err(Error::from(error).during(format_args!("cannot list {name}")));
                }
                Some((_, Update::Failed(error))) if matches!(error.code(), Some(403..=405)) => {
                    self.give_up(index, &error)?
                }
                Some((_, update)) => self.take(index, update)?,
                None => break,
            }
        }
        Ok(())
    }

    fn take(&mut self, index: usize, update: Update) -> Result<(), Error> {
        let kind = &mut self.kinds[index];
        let is_relist = kind.mirror.has_listed();
        for update in kind.mirror.apply(update, kind.objects.keys()) {
            if !matches!(update, Update::Failed(_) | Update::ListStarted) {
                (self.kinds[index].failures, self.is_cut_off) = (0, false);
            }
            match update {
                Update::Applied(object) => self.saw(index, object)?,
                Update::Deleted(object) => self.lost(index, &object::key(&object))?,
                Update::Gone(key) => self.lost(index, &key)?,
                Update::Unreadable(object) => self.leave_out(object.to_string()),
                Update::Failed(error) => self.failed(index, &error)?,
                Update::ListEnded if is_relist && !self.kinds[index].objects.is_empty() => {
                    let name = qualified_name(&self.kinds[index].resource);
                    self.reporter.note(format_args!(
                        "The watch of {name} had a gap; what changed in it is recorded as happening now"
                    ));
                }
                Update::ListStarted | Update::ListEnded => {}
            }
        }
        Ok(())
    }

    fn failed(&mut self, index: usize, error: &kwok_client::Error) -> Result<(), Error> {
        let kind = &mut self.kinds[index];
        let name = qualified_name(&kind.resource);
        kind.failures += 1;
        match error.code() {
            // An apiserver that is starting refuses for a moment what it serves later.
            Some(403..=405) if kind.failures < PATIENCE * 3 => {}
            Some(403..=405) => return self.give_up(index, error),
            Some(_) if kind.failures == PATIENCE => {
                self.reporter
                    .warn(format_args!("cannot follow {name} for now: {error}"));
            }
            None if kind.failures == PATIENCE && !std::mem::replace(&mut self.is_cut_off, true) => {
                self.reporter.warn(format_args!(
                    "the recording goes on when the cluster answers again: {error}"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn give_up(&mut self, index: usize, error: &kwok_client::Error) -> Result<(), Error> {
        let kind = &mut self.kinds[index];
        let next = match error.is_not_found() {
            true => Following::Unserved,
            false => Following::Never,
        };
        if let Following::Yes(handle) = std::mem::replace(&mut kind.following, next) {
            handle.abort();
        }
        if !error.is_not_found() {
            let name = qualified_name(&kind.resource);
            if !self.is_first_part {
                self.leave_out(format!("you may not watch {name}"));
            }
            return Ok(());
        }
        let keys: Vec<String> = kind.objects.keys().cloned().collect();
        keys.iter().try_for_each(|key| self.lost(index, key))
    }

    fn leave_out(&mut self, reason: String) {
        if !self.recorded.unread.contains(&reason) {
            self.reporter.warn(format_args!("not recorded: {reason}"));
            self.recorded.unread.push(reason);
        }
    }

    fn saw(&mut self, index: usize, mut object: Value) -> Result<(), Error> {
        let key = object::key(&object);
        let is_unwanted =
            self.settings.selection.filter.is_empty() && scope::belongs_to_the_cluster(&object);
        if is_unwanted || !set_aside::undo(&mut object) {
            return Ok(());
        }
        // A change holds its object one level down.
        if save::is_deeper(&object, yaml::MAX_DEPTH - 1) {
            let kind = type_of(&object).1;
            self.leave_out(format!(
                "{kind} {key} is nested {} levels deep or more",
                yaml::MAX_DEPTH
            ));
            return Ok(());
        }
        for field in ["resourceVersion", "managedFields"] {
            remove(&mut object, "/metadata", field);
        }
        if self.settings.secrets == Secrets::Redact && type_of(&object) == ("", "Secret") {
            save::redact(&mut object);
        }
        times::make_relative(&mut object, self.start);
        let earlier = self.kinds[index]
            .objects
            .insert(key.clone(), object.to_string().into());
        let earlier = earlier.and_then(|json| serde_json::from_str::<Value>(&json).ok());
        let patch = match earlier {
            Some(earlier) if earlier == object => return Ok(()),
            _ if self.is_first_part => {
                self.recorded.objects += 1;
                return self.writer.add(&object, Duration::ZERO);
            }
            Some(earlier) if object::uid(&earlier) == object::uid(&object) => {
                patch::diff(&earlier, &object)
            }
            Some(_) => self
                .write(index, Method::Delete, &key, Value::Null)
                .map(|()| None)?,
            None => None,
        };
        match patch {
            Some(patch) => self.write(index, Method::Patch, &key, patch),
            None => self.write(index, Method::Create, &key, object),
        }
    }

    fn lost(&mut self, index: usize, key: &str) -> Result<(), Error> {
        // No change may stand in the first part, so the next list finds it missing again.
        if self.is_first_part || self.kinds[index].objects.remove(key).is_none() {
            return Ok(());
        }
        self.write(index, Method::Delete, key, Value::Null)
    }

    fn write(
        &mut self,
        index: usize,
        method: Method,
        key: &str,
        template: Value,
    ) -> Result<(), Error> {
        // The machine's clock may be set back.
        let at = self.elapsed().max(self.recorded.length);
        (self.recorded.changes, self.recorded.length) = (self.recorded.changes + 1, at);
        let change = Change::new(at, method, &self.kinds[index].resource, key, template);
        self.writer.add(&change.into_document(), at)
    }

    fn finish(mut self) -> Result<Recorded, Error> {
        for index in 0..self.kinds.len() {
            let kind = &self.kinds[index];
            if matches!(kind.following, Following::Yes(_))
                && kind.failures >= PATIENCE
                && !kind.mirror.has_listed()
            {
                self.leave_out(format!(
                    "{} could not be listed",
                    qualified_name(&kind.resource)
                ));
            }
        }
        self.recorded.length = self.elapsed().max(self.recorded.length);
        self.writer.finish(self.recorded.length)?;
        Ok(self.recorded)
    }
}
