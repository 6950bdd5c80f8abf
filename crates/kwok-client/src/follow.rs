//! List, then watch, for ever.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use kwok_api::object;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};
use tokio::time::Instant;

use crate::list::add_type;
use crate::watch::refusal;
use crate::{Backoff, Client, Error, Lean, Pages, Request, Unreadable, Watch, WatchEvent};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), LONGEST_PAUSE);

/// What [`Client::updates`] reports.
#[derive(Debug)]
pub enum Update<T = Value> {
    /// A list begins. It may begin again before it ends.
    ListStarted,
    /// An object exists, in this state.
    Applied(T),
    /// An object exists, in a state that cannot be read.
    Unreadable(Unreadable),
    /// An object was deleted, in this state.
    Deleted(T),
    /// The object of this key was deleted, in a state that is not known.
    Gone(String),
    /// Whatever was not reported since the last `ListStarted` is gone; a [`crate::Mirror`] says what.
    ListEnded,
    /// A request failed, and will be tried again.
    Failed(Error),
}

/// An object as a follower keeps it. A struct of just the fields that matter parses several times faster than a `Value`.
pub trait Followed: Send + Sized + 'static {
    /// What is parsed; usually `Self`.
    type Wire: DeserializeOwned + Into<Self>;

    /// `namespace/name`, or the name alone.
    fn key(&self) -> String;
    fn version(&self) -> &str;
    /// Items of a list of a built-in kind do not say what they are.
    fn set_type(&mut self, _api_version: &str, _kind: &str) {}
}

/// Comes without `metadata.managedFields[].fieldsV1`.
impl Followed for Value {
    type Wire = Lean;

    fn key(&self) -> String {
        object::key(self)
    }

    fn version(&self) -> &str {
        object::version(self)
    }

    fn set_type(&mut self, api_version: &str, kind: &str) {
        add_type(self, api_version, kind);
    }
}

type Items<T> = Box<dyn Iterator<Item = Result<T, Unreadable>> + Send>;

enum State<T> {
    /// Goes to `Listing`.
    Unlisted,
    /// Goes to `Listed` after the last page, and back to `Unlisted` on any failure.
    Listing(Box<Pages>, Items<T>),
    /// Goes to `Watching`, or to `Unlisted` if the server has forgotten our version.
    Listed,
    /// Goes to `Listed` when the connection ends, or to `Unlisted` as above.
    Watching(Watch, Instant),
}

struct Follower<T> {
    client: Client,
    list: Request,
    state: State<T>,
    version: String,
    /// Since the last event of a watch.
    failures: u32,
    pause: Option<Duration>,
}

impl<T: Followed> Follower<T> {
    async fn next(&mut self) -> Update<T> {
        loop {
            if let Some(pause) = self.pause.take() {
                tokio::time::sleep(pause).await;
            }
            match self.advance().await {
                Ok(Some(update)) => return update,
                Ok(None) => {}
                Err(error) => {
                    // 410: our version is too old. 504: it is from the future, as after a restore.
                    let forgotten = matches!(error.code(), Some(410 | 504));
                    let listing = matches!(self.state, State::Listing(..));
                    self.state = if forgotten || listing {
                        State::Unlisted
                    } else {
                        State::Listed
                    };
                    self.failures = self.failures.saturating_add(1);
                    self.pause = Some(BACKOFF.after(self.failures, &error));
                    if error.code() != Some(410) {
                        return Update::Failed(error);
                    }
                }
            }
        }
    }

    async fn advance(&mut self) -> Result<Option<Update<T>>, Error> {
        match &mut self.state {
            State::Unlisted => {
                let pages = Box::new(self.client.pages(self.list.clone()));
                self.state = State::Listing(pages, Box::new(std::iter::empty()));
                Ok(Some(Update::ListStarted))
            }
            State::Listing(pages, items) => {
                if let Some(item) = items.next() {
                    return Ok(Some(item.map_or_else(Update::Unreadable, Update::Applied)));
                }
                let Some(page) = pages.next_failing_fast().await? else {
                    self.state = State::Listed;
                    return Ok(Some(Update::ListEnded));
                };
                page.resource_version().clone_into(&mut self.version);
                *items = Box::new(page.into_items(|text, api_version, kind| {
                    let mut object: T = serde_json::from_str::<T::Wire>(text)?.into();
                    object.set_type(api_version, kind);
                    Ok(object)
                }));
                Ok(None)
            }
            State::Listed => {
                let watch = self.client.watch(self.list.clone(), &self.version).await?;
                self.state = State::Watching(watch, Instant::now());
                Ok(None)
            }
            State::Watching(watch, since) => {
                let Some(line) = watch.next_line().await? else {
                    if since.elapsed() < LONGEST_PAUSE {
                        self.failures = self.failures.saturating_add(1);
                        self.pause = Some(BACKOFF.pause(self.failures));
                    }
                    self.state = State::Listed;
                    return Ok(None);
                };
                let update = self.read_event(&line)?;
                self.failures = 0;
                Ok(update)
            }
        }
    }

    fn read_event(&mut self, line: &[u8]) -> Result<Option<Update<T>>, Error> {
        let (update, wire): (fn(T) -> Update<T>, _) =
            match serde_json::from_slice::<WatchEvent<T::Wire>>(line) {
                Ok(WatchEvent::Added(wire) | WatchEvent::Modified(wire)) => (Update::Applied, wire),
                Ok(WatchEvent::Deleted(wire)) => (Update::Deleted, wire),
                Ok(WatchEvent::Bookmark(mark)) => {
                    self.reach(object::version(&mark));
                    return Ok(None);
                }
                Err(error) => return self.skip_event(line, error).map(Some),
            };
        let object: T = wire.into();
        self.reach(object.version());
        Ok(Some(update(object)))
    }

    /// Moves past an object that cannot be read; a new watch would only meet it again.
    fn skip_event(&mut self, line: &[u8], error: serde_json::Error) -> Result<Update<T>, Error> {
        #[derive(Deserialize)]
        struct RawEvent<'a> {
            r#type: &'a str,
            object: &'a RawValue,
        }
        if let Some(refusal) = refusal(line) {
            return Err(refusal);
        }
        let event: RawEvent<'_> = serde_json::from_slice(line)?;
        let object = Unreadable::of(event.object.get(), &error);
        if object.name.is_empty() {
            return Err(error.into());
        }
        self.reach(&object.version);
        Ok(match event.r#type {
            "DELETED" => Update::Gone(object.key()),
            _ => Update::Unreadable(object),
        })
    }

    fn reach(&mut self, version: &str) {
        if !version.is_empty() {
            version.clone_into(&mut self.version);
        }
    }
}

impl Client {
    /// Lists in pages and then watches, listing again after a gap. The stream never ends.
    #[doc(hidden)]
    pub fn updates<T: Followed>(&self, list: Request) -> BoxStream<'static, Update<T>> {
        let follower = Follower {
            client: self.clone(),
            list,
            state: State::Unlisted,
            version: String::new(),
            failures: 0,
            pause: None,
        };
        futures::stream::unfold(follower, |mut follower| async {
            Some((follower.next().await, follower))
        })
        .boxed()
    }
}
