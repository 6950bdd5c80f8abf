//! List, then watch, for ever.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use serde_json::Value;
use tokio::time::Instant;

use crate::{Client, Error, Pages, Request, Watch, WatchEvent, lean::Lean};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What [`Client::follow`] reports.
#[derive(Debug)]
pub enum Change {
    /// A list begins. It may begin again before it ends.
    ListStarted,
    /// An object exists, in this state.
    Applied(Value),
    /// Whatever was not applied since the last `ListStarted` is gone.
    ListEnded,
    Deleted(Value),
    /// A request failed, and will be tried again.
    Failed(Error),
}

type Objects = Box<dyn Iterator<Item = Result<Value, Error>> + Send>;

enum State {
    /// Goes to `Listing`.
    Unlisted,
    /// Goes to `Listed` after the last page, and back to `Unlisted` on any failure.
    Listing(Box<Pages>, Objects),
    /// Goes to `Watching`, or to `Unlisted` if the server has forgotten our version.
    Listed,
    /// Goes to `Listed` when the connection ends, or to `Unlisted` as above.
    Watching(Watch, Instant),
}

struct Follower {
    client: Client,
    list: Request,
    state: State,
    version: String,
    pause: Duration,
    pause_due: bool,
}

impl Follower {
    async fn next(&mut self) -> Change {
        loop {
            if std::mem::take(&mut self.pause_due) {
                tokio::time::sleep(self.pause).await;
                self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
            }
            match self.advance().await {
                Ok(Some(change)) => return change,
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
                    self.pause_due = true;
                    if error.code() != Some(410) {
                        return Change::Failed(error);
                    }
                }
            }
        }
    }

    async fn advance(&mut self) -> Result<Option<Change>, Error> {
        match &mut self.state {
            State::Unlisted => {
                let pages = Box::new(self.client.pages(self.list.clone()));
                self.state = State::Listing(pages, Box::new(std::iter::empty()));
                Ok(Some(Change::ListStarted))
            }
            State::Listing(pages, objects) => {
                if let Some(object) = objects.next() {
                    return Ok(Some(Change::Applied(object?)));
                }
                let Some(page) = pages.next_failing_fast().await? else {
                    self.state = State::Listed;
                    return Ok(Some(Change::ListEnded));
                };
                page.resource_version().clone_into(&mut self.version);
                let read = |text: &str| serde_json::from_str(text).map(|Lean(object)| object);
                *objects = Box::new(page.into_objects_read_by(read));
                Ok(None)
            }
            State::Listed => {
                let watch = self.client.watch(self.list.clone(), &self.version).await?;
                self.state = State::Watching(watch, Instant::now());
                Ok(None)
            }
            State::Watching(watch, since) => {
                let Some(event) = watch.next::<Lean>().await? else {
                    self.pause_due = since.elapsed() < LONGEST_PAUSE;
                    self.state = State::Listed;
                    return Ok(None);
                };
                self.pause = SHORTEST_PAUSE;
                let (WatchEvent::Added(Lean(object))
                | WatchEvent::Modified(Lean(object))
                | WatchEvent::Deleted(Lean(object))
                | WatchEvent::Bookmark(object)) = &event;
                if let Some(version) = object["metadata"]["resourceVersion"].as_str() {
                    version.clone_into(&mut self.version);
                }
                Ok(match event {
                    WatchEvent::Added(Lean(object)) | WatchEvent::Modified(Lean(object)) => {
                        Some(Change::Applied(object))
                    }
                    WatchEvent::Deleted(Lean(object)) => Some(Change::Deleted(object)),
                    WatchEvent::Bookmark(_) => None,
                })
            }
        }
    }
}

impl Client {
    /// Lists in pages and then watches, listing again after a gap. The stream never ends.
    /// Objects come without `metadata.managedFields[].fieldsV1`.
    pub fn follow(&self, list: Request) -> BoxStream<'static, Change> {
        let follower = Follower {
            client: self.clone(),
            list,
            state: State::Unlisted,
            version: String::new(),
            pause: SHORTEST_PAUSE,
            pause_due: false,
        };
        futures::stream::unfold(follower, |mut follower| async {
            Some((follower.next().await, follower))
        })
        .boxed()
    }
}
