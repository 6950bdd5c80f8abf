//! Returning a running cluster to an earlier state.
//!
//! It is done in etcd, where no finalizer, webhook or immutable field stands in the way, and the
//! apiserver reports each write to its watchers as it would one of its own. The controllers keep
//! running and react, so the difference is taken again until there is none.

mod plan;
mod rules;
mod state;
mod store;
mod stored;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kwok_api::{Context as _, Error, ErrorKind, atomic};
use kwok_client::{Client, wait_for};
use kwok_cluster::Watched;

use self::plan::{Change, Plan, Round, Target};
pub use self::state::State;
use self::state::{Live, Objects};
use self::store::Store;
use crate::Result;
use crate::cluster::Cluster;

/// The least time that the controllers get to react.
const QUIET: Duration = Duration::from_millis(60);
/// How long to wait for components that stay busy, perhaps with something else.
const BUSY_LIMIT: Duration = Duration::from_secs(2);
const MOST_ROUNDS: usize = 15;
/// The same objects differ this often in a row only if a controller wants them so.
const MOST_REPEATS: usize = 4;
const REST_LIMIT: Duration = Duration::from_secs(5);
const DISCOVERY_LIMIT: Duration = Duration::from_secs(10);

/// What a reset did. Events are not counted. `Display` sums it up for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reset {
    /// The objects that came later, and are gone.
    pub removed: u64,
    /// Those that were changed back, and keep their UIDs.
    pub reverted: u64,
    /// Those that were made anew, with new UIDs.
    pub recreated: u64,
    /// Those that a running controller keeps making, changing or deleting, such as
    /// `pods/default/web`. They are left as it wants them.
    pub redone: Vec<String>,
}

impl fmt::Display for Reset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (removed, reverted, recreated) = (self.removed, self.reverted, self.recreated);
        write!(
            f,
            "{removed} removed, {reverted} changed back, {recreated} made anew"
        )
    }
}

impl Cluster {
    /// Makes the present state the one that [`reset`](Self::reset) returns to, for every process.
    /// It first gives the controllers up to five seconds to come to rest.
    pub async fn mark(&self) -> Result<()> {
        Box::pin(async {
            let cluster = self.lock().await?;
            let store = Store::of(&cluster)?;
            let (objects, restless) = cluster
                .watching(Watched::Store, at_rest(&cluster, &store))
                .await?;
            if !restless.is_empty() {
                self.environment.reporter.warn(format_args!(
                    "the mark was set while these were changing, so they will go on from there: {}",
                    some_of(&restless)
                ));
            }
            self.write_mark(&objects)
        })
        .await
    }

    /// Returns to the [mark](Self::mark), which at first is the state after creation. Later objects
    /// go, whatever their finalizers, and changed or deleted ones come back. Nothing restarts, and
    /// open watches see ordinary events.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cluster = kwok::Cluster::builder().create().await?;
    /// cluster.scale(&kwok::Scale::pods(10)).await?;
    /// assert_eq!(cluster.reset().await?.removed, 10);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn reset(&self) -> Result<Reset> {
        Box::pin(async {
            let cluster = self.lock().await?;
            let store = Store::of(&cluster)?;
            self.go_back(&cluster, &store, &self.read_mark()?).await
        })
        .await
    }

    /// The objects as they are this moment. The mark stays as it is.
    pub async fn state(&self) -> Result<State> {
        Box::pin(async {
            let cluster = self.open().await?;
            let (store, _hold) = (Store::of(&cluster)?, cluster.hold_clock()?);
            let live = cluster.watching(Watched::Store, store.read()).await?;
            Ok(State {
                cluster_id: cluster.id().to_owned(),
                objects: Arc::new(state::objects_of(&live)),
            })
        })
        .await
    }

    /// As [`reset`](Self::reset), to a [state](Self::state) of this cluster.
    pub async fn reset_to(&self, state: &State) -> Result<Reset> {
        Box::pin(async {
            let cluster = self.lock().await?;
            if state.cluster_id != cluster.id() {
                let error = Error::of(ErrorKind::Input, "the state is that of another cluster");
                return Err(error.hint("a Snapshot moves objects between clusters"));
            }
            let store = Store::of(&cluster)?;
            self.go_back(&cluster, &store, &state.objects).await
        })
        .await
    }

    /// A line for each object that a reset would touch.
    #[doc(hidden)]
    pub async fn describe_reset(&self) -> Result<String> {
        let cluster = self.inspect()?;
        let (store, marked) = (Store::of(&cluster)?, self.read_mark()?);
        let live = cluster.watching(Watched::Store, store.read()).await?;
        let plan = Target::new(&marked).plan(&live, Round::First);
        let lines = plan.changes.iter().map(|(key, change)| {
            let verb = match change {
                Change::Removed => "Remove",
                Change::Reverted => "Change back",
                Change::Recreated => "Make anew",
            };
            kwok_api::shell::comment(format_args!("{verb} {key}"))
        });
        Ok(lines.collect())
    }

    /// One read, with no wait for rest: the rules allow for what the control plane has yet to write.
    pub(crate) async fn mark_creation(&self, new: &kwok_cluster::Cluster) {
        let Ok(store) = Store::of(new) else { return };
        let live = Box::pin(store.read()).await;
        if let Err(error) = live.and_then(|live| self.write_mark(&state::objects_of(&live))) {
            let error = error.during("the cluster has no mark to reset to");
            self.environment.warn_of(&error.hint(self.how_to_mark()));
        }
    }

    async fn go_back(
        &self,
        cluster: &kwok_cluster::Cluster,
        store: &Store,
        marked: &Objects,
    ) -> Result<Reset> {
        let converge = converge(cluster, store, marked);
        let reset = cluster.watching(Watched::Api, converge).await?;
        if !reset.redone.is_empty() {
            let message = format!(
                "a running controller keeps these from being as marked: {}",
                some_of(&reset.redone)
            );
            let hint =
                "set the mark once the controllers have done their work, or stop yours first";
            self.environment.warn_of(&Error::new(message).hint(hint));
        }
        Ok(reset)
    }

    fn mark_file(&self) -> PathBuf {
        self.layout.dir().join("mark")
    }

    fn write_mark(&self, objects: &Objects) -> Result<()> {
        let path = self.mark_file();
        atomic::write(&path, state::encode(objects))
            .context(format_args!("cannot write {}", path.display()))
    }

    fn read_mark(&self) -> Result<Objects> {
        let path = self.mark_file();
        let error = match fs_err::read(&path) {
            Ok(file) => match state::decode(file.into()) {
                Some(objects) => return Ok(objects),
                None => Error::of(
                    ErrorKind::Input,
                    format!("{} is damaged, or from a later kwokctl", path.display()),
                ),
            },
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Error::of(
                ErrorKind::NotFound,
                format!("the cluster \"{}\" has no mark to reset to", self.name()),
            ),
            Err(error) => return Err(error.into()),
        };
        Err(error.hint(self.how_to_mark()))
    }

    fn how_to_mark(&self) -> String {
        let command = self.command("reset --mark");
        format!("mark its present state with: {command}")
    }
}

async fn converge(
    cluster: &kwok_cluster::Cluster,
    store: &Store,
    marked: &Objects,
) -> Result<Reset> {
    let client = &cluster.client().await?;
    let target = Target::new(marked);
    let (live, mut quiet) = timed_read(store).await?;
    let mut plan = target.plan(&live, Round::First);
    let count = |change| plan.changes.values().filter(|it| **it == change).count() as u64;
    let mut reset = Reset {
        removed: count(Change::Removed),
        reverted: count(Change::Reverted),
        recreated: count(Change::Recreated),
        redone: Vec::new(),
    };
    let mut repeats = 0;
    for _ in 0..MOST_ROUNDS {
        store.carry_out(&plan).await?;
        if plan.changes.is_empty() {
            return Ok(reset);
        }
        tokio::join!(await_discovery(client, &plan), tokio::time::sleep(quiet));
        await_idleness(cluster).await;
        let live;
        (live, quiet) = timed_read(store).await?;
        let next = target.plan(&live, Round::Later);
        let is_repeat = next.changes.keys().eq(plan.changes.keys());
        repeats = if is_repeat { repeats + 1 } else { 0 };
        plan = next;
        if repeats == MOST_REPEATS {
            break;
        }
    }
    reset.redone = plan.changes.into_keys().collect();
    Ok(reset)
}

/// With how long to wait before the next: on a busy machine the controllers are slow too.
async fn timed_read(store: &Store) -> Result<(Live, Duration)> {
    let began = Instant::now();
    let live = store.read().await?;
    Ok((live, (QUIET + began.elapsed() * 2).min(BUSY_LIMIT / 2)))
}

/// A controller that is starved of CPU would otherwise react after the reset has returned.
async fn await_idleness(cluster: &kwok_cluster::Cluster) {
    let mut was_idle = false;
    let check = || {
        // Work may pass from one process to another during a look, so it takes two.
        let is_idle = !cluster.is_busy();
        let stayed = std::mem::replace(&mut was_idle, is_idle) && is_idle;
        std::future::ready(stayed.then_some(()).ok_or(()))
    };
    let _ = wait_for(BUSY_LIMIT, Duration::from_millis(5), check).await;
}

/// Clients learn of kinds from discovery, which lags behind the definitions.
async fn await_discovery(client: &Client, plan: &Plan) {
    let definitions = plan.changes.iter().filter_map(|(key, change)| {
        let name = key.strip_prefix(rules::DEFINITIONS)?;
        Some((name, *change != Change::Removed))
    });
    let definitions: Vec<_> = definitions.collect();
    if definitions.is_empty() {
        return;
    }
    let check = || async {
        let discovery = client.discover().await.map_err(drop)?;
        let mut kinds = definitions.iter();
        let agrees = kinds.all(|(name, exists)| discovery.by_name(name).is_some() == *exists);
        agrees.then_some(()).ok_or(())
    };
    // A definition that serves no version never shows.
    let _ = wait_for(DISCOVERY_LIMIT, Duration::from_millis(20), check).await;
}

/// The objects once two reads agree, or else with those that still change.
async fn at_rest(cluster: &kwok_cluster::Cluster, store: &Store) -> Result<(Objects, Vec<String>)> {
    let began = Instant::now();
    let (mut live, mut quiet) = timed_read(store).await?;
    loop {
        let earlier = state::objects_of(&live);
        tokio::time::sleep(quiet * 3).await;
        await_idleness(cluster).await;
        (live, quiet) = timed_read(store).await?;
        let changes = Target::new(&earlier).plan(&live, Round::Later).changes;
        if changes.is_empty() || began.elapsed() > REST_LIMIT {
            return Ok((state::objects_of(&live), changes.into_keys().collect()));
        }
    }
}

fn some_of(keys: &[String]) -> String {
    const SHOWN: usize = 5;
    match keys.len().checked_sub(SHOWN) {
        Some(more @ 1..) => format!("{} and {more} more", keys[..SHOWN].join(", ")),
        _ => keys.join(", "),
    }
}
