//! A cluster's virtual clock.

mod advance;
mod driver;
mod leap;
mod until;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kwok_api::{Error, ErrorKind};
use kwok_clock::Skip;

pub use self::advance::Advance;
pub use self::driver::Driver;
pub(crate) use self::leap::Leaper;
use crate::Result;
use crate::cluster::Cluster;
use crate::environment::Environment;

/// The clock of a cluster that was made with the option `clock` set to `virtual`. It runs at the
/// ordinary rate, and can skip ahead whenever all its members are idle.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = kwok::Cluster::builder().option("clock", "virtual").create().await?;
/// let clock = cluster.clock()?;
/// clock.advance(Duration::from_secs(300)).await?;
/// assert_eq!(clock.offset(), Duration::from_secs(300));
/// # Ok(())
/// # }
/// ```
///
/// The process that has this value is no member: its own time and timers stay real.
#[derive(Clone)]
pub struct Clock {
    shared: kwok_clock::Clock,
    cluster: Arc<kwok_cluster::Cluster>,
    environment: Environment,
}

/// A process that runs on a [`Clock`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// That of its component, or of its program.
    pub name: String,
    /// Its process id.
    pub pid: u32,
}

/// The clock does not skip until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Hold {
    _hold: kwok_clock::Hold,
}

impl Environment {
    /// Fails with [`ErrorKind::Unsupported`] and the reason if this machine cannot have a virtual clock.
    pub async fn check_virtual_clock(&self) -> Result<()> {
        self.launcher.check().await?;
        self.provider().check_clock().await
    }
}

impl Cluster {
    /// The time in the cluster, on either kind of clock.
    pub fn now(&self) -> Result<SystemTime> {
        let clock = self.inspect()?.clock()?;
        Ok(clock.map_or_else(SystemTime::now, |clock| clock.now()))
    }

    /// Its virtual clock. On the real one, the error is [`ErrorKind::Unsupported`].
    pub fn clock(&self) -> Result<Clock> {
        let cluster = self.inspect()?;
        cluster.require_own("a virtual clock")?;
        let shared = cluster.clock()?.ok_or_else(|| {
            let message = format!("the cluster \"{}\" is on the real clock", self.name());
            Error::of(ErrorKind::Unsupported, message)
                .hint("make a new one with: kwokctl create cluster --clock virtual")
        })?;
        Ok(Clock {
            shared,
            cluster: Arc::new(cluster),
            environment: self.environment.clone(),
        })
    }

    /// With the offset, which stays as it is during the hold.
    pub(crate) fn hold_clock(&self) -> Result<(Option<kwok_clock::Hold>, Duration)> {
        let cluster = self.inspect()?;
        Ok((cluster.hold_clock()?, cluster.clock_offset()?))
    }

    /// Brings the clock up to that of a snapshot, in one skip, since the controllers are paused.
    pub(crate) async fn catch_up(
        &self,
        paused: &kwok_cluster::Cluster,
        offset: Duration,
    ) -> Result<()> {
        let Some(shared) = paused.clock_behind(offset)? else {
            return Ok(());
        };
        let driver = kwok_clock::Driver::beside_any_other(&shared)?;
        let mut driver = Driver::new(driver, &self.layout, &self.environment.reporter);
        driver.skip(Skip::ToOffsetDespiteHolds(offset)).await?;
        driver.settle().await
    }
}

impl Clock {
    /// The time that its members see.
    pub fn now(&self) -> SystemTime {
        self.shared.now()
    }

    /// How far it is ahead of the real time. This never goes down.
    pub fn offset(&self) -> Duration {
        self.shared.offset()
    }

    /// Sorted by name.
    pub fn members(&self) -> Result<Vec<Member>> {
        let member = |entry: kwok_clock::Entry| Member {
            name: entry.name,
            pid: entry.pid.cast_unsigned(),
        };
        Ok(self.shared.members()?.into_iter().map(member).collect())
    }

    /// A command that runs `program` as a member. The programs that it starts in turn are none.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let program = program.as_ref();
        self.cluster.command_on_clock(&name_of(program), program)
    }

    /// Keeps every driver from skipping, as while a member waits for something that is no member.
    pub fn hold(&self) -> Result<Hold> {
        self.shared.hold().map(|_hold| Hold { _hold })
    }

    /// Holds the clock for the life of this process, which is about to become `program`.
    #[doc(hidden)]
    pub fn hold_for(&self, program: &OsStr) -> Result<()> {
        self.shared.hold_for_life(&name_of(program))
    }

    /// Takes the place of the clock's one driver. If another has it, the error is
    /// [`ErrorKind::AlreadyExists`].
    pub fn drive(&self) -> Result<Driver> {
        let (members, layout) = (self.members()?, self.cluster.layout());
        // A start or a restore may be under way, and have the members back soon.
        let is_held = self.shared.is_held()?;
        let mut required = Vec::new();
        for (name, serves_api) in self.cluster.timekeeping_components() {
            if serves_api || is_held || members.iter().any(|member| member.name == name) {
                required.push(name);
            } else if required
                .iter()
                .all(|name| members.iter().any(|it| it.name == *name))
            {
                let (start, reporter) =
                    (layout.command("start cluster"), &self.environment.reporter);
                reporter.warn(format_args!("{name} is not running; `{start}` starts it"));
            }
        }
        let driver = kwok_clock::Driver::take(&self.shared, required)?.ok_or_else(|| {
            let message = format!("the clock of \"{}\" already has a driver", layout.name());
            Error::of(ErrorKind::AlreadyExists, message)
                .hint("wait for the other `time advance` or `time run`, or interrupt it")
        })?;
        Ok(Driver::new(driver, layout, &self.environment.reporter))
    }
}

impl std::fmt::Debug for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut clock = f.debug_struct("Clock");
        clock
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}

fn name_of(program: &OsStr) -> String {
    let name = Path::new(program).file_name().unwrap_or(program);
    name.to_string_lossy().into_owned()
}
