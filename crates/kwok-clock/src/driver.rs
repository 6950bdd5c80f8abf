//! Skipping: wait until every member is idle, raise the offset, wake the members.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use kwok_api::{Error, ErrorKind, duration};

use crate::Result;
use crate::clock::{Clock, LONGEST_OFFSET, try_lock};
use crate::registry::Entry;
use crate::system::{Process, real_now};

const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
const HOLD_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
pub enum Skip {
    By(Duration),
    /// Not at all if that time has passed.
    To(SystemTime),
    /// For a restore, which has the hold itself.
    ToOffsetDespiteHolds(Duration),
}

/// Why the clock has not moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The member that was busy most often.
    Busy(Entry),
    /// It has become another program, which is not on the clock. It may be about to join again.
    Stray(Entry),
    /// By this process, or by a command of ours.
    Held(Option<Entry>),
    /// A required member has ended.
    Missing(String),
}

/// Its methods block for about their `patience` at most, and then say what is in the way.
pub struct Driver {
    clock: Clock,
    _turn: Option<fs_err::File>,
    skip_lock: fs_err::File,
    /// The count of arrivals at the last listing.
    listed: Option<u64>,
    members: Vec<(Entry, Process)>,
    strays: Vec<Entry>,
    holders: Vec<Entry>,
    required: Vec<String>,
    /// The member to look at first.
    last_busy: usize,
    /// By process id, since all were last idle.
    times_busy: BTreeMap<i32, u32>,
}

impl Driver {
    /// The clock's one driver, or `None` while there is another. It moves the clock only while the
    /// members named in `required` run.
    pub fn take(clock: &Clock, required: Vec<String>) -> Result<Option<Self>> {
        let turn = clock.lock_file("driver")?;
        if !try_lock(&turn)? {
            return Ok(None);
        }
        let mut driver = Self::beside_any_other(clock)?;
        (driver._turn, driver.required) = (Some(turn), required);
        Ok(Some(driver))
    }

    /// For one who holds the clock, so that no other driver moves it.
    pub fn beside_any_other(clock: &Clock) -> Result<Self> {
        Ok(Self {
            skip_lock: clock.lock_file("skip")?,
            clock: clock.clone(),
            _turn: None,
            listed: None,
            members: Vec::new(),
            strays: Vec::new(),
            holders: Vec::new(),
            required: Vec::new(),
            last_busy: 0,
            times_busy: BTreeMap::new(),
        })
    }

    /// Waits until every member is idle.
    pub fn settle(&mut self, patience: Duration) -> Result<Option<Obstacle>> {
        if let Some(obstacle) = self.wait_until_idle(Instant::now() + patience)? {
            return Ok(Some(obstacle));
        }
        match self.missing() {
            // A restore holds the clock while it restarts the members.
            Some(missing) => self.unless_held(|_| Ok(Some(missing))),
            None => Ok(None),
        }
    }

    /// Skips once every member is idle and nobody holds the clock, and wakes the members.
    pub fn skip(&mut self, skip: Skip, patience: Duration) -> Result<Option<Obstacle>> {
        if let Some(obstacle) = self.wait_until_idle(Instant::now() + patience)? {
            return Ok(Some(obstacle));
        }
        let raise = |this: &mut Self| {
            if let Some(missing) = this.missing() {
                return Ok(Some(missing));
            }
            let (clock, offset) = (&this.clock, this.clock.offset());
            let offset = match skip {
                Skip::By(step) => offset.saturating_add(step),
                Skip::To(time) => {
                    offset.saturating_add(time.duration_since(clock.now()).unwrap_or_default())
                }
                Skip::ToOffsetDespiteHolds(offset) => offset,
            };
            if offset > LONGEST_OFFSET {
                let limit = duration::format(LONGEST_OFFSET);
                let message = format!("the clock cannot be more than {limit} ahead");
                return Err(Error::of(ErrorKind::Input, message));
            }
            clock.page.raise_offset(offset, real_now());
            Ok(None)
        };
        let obstacle = match skip {
            Skip::ToOffsetDespiteHolds(_) => raise(self)?,
            _ => self.unless_held(raise)?,
        };
        if obstacle.is_none() {
            self.wake();
        }
        Ok(obstacle)
    }

    /// Has every member read the clock again.
    pub fn wake(&mut self) {
        self.members.iter().for_each(|(_, process)| process.wake());
    }

    fn unless_held(
        &mut self,
        act: impl FnOnce(&mut Self) -> Result<Option<Obstacle>>,
    ) -> Result<Option<Obstacle>> {
        let outcome = match try_lock(&self.skip_lock)? {
            false => Ok(Some(Obstacle::Held(None))),
            true => {
                let outcome = self.holder().and_then(|holder| match holder {
                    Some(holder) => Ok(Some(holder)),
                    None => act(self),
                });
                self.skip_lock.file().unlock()?;
                outcome
            }
        };
        if let Ok(Some(Obstacle::Held(_))) = outcome {
            std::thread::sleep(HOLD_PAUSE);
        }
        outcome
    }

    /// One who has arrived since the members were found idle counts as a holder, for now.
    fn holder(&mut self) -> Result<Option<Obstacle>> {
        if self.listed != Some(self.clock.page.arrivals()) {
            return Ok(Some(Obstacle::Held(None)));
        }
        self.holders.retain(Entry::is_running);
        let first = self.holders.first().cloned();
        Ok(first.map(|holder| Obstacle::Held(Some(holder))))
    }

    fn missing(&self) -> Option<Obstacle> {
        let is_member = |name: &&String| self.members.iter().any(|(it, _)| it.name == **name);
        let missing = self.required.iter().find(|name| !is_member(name));
        missing.cloned().map(Obstacle::Missing)
    }

    fn list(&mut self) -> Result<()> {
        self.listed = Some(self.clock.page.arrivals());
        self.holders = self.clock.holder_registry().list()?;
        let mut known = std::mem::take(&mut self.members);
        self.strays.clear();
        let entries = self.clock.member_registry().list()?.into_iter();
        // A driver that is a member would wait for itself.
        for entry in entries.filter(|entry| entry.pid.cast_unsigned() != std::process::id()) {
            let is_same = |(old, process): &(Entry, Process)| *old == entry && process.is_present();
            let kept = known.iter().position(is_same);
            let kept = kept.map(|index| known.swap_remove(index).1);
            match kept.or_else(|| Process::prove(entry.pid, &self.clock.page)) {
                Some(process) => self.members.push((entry, process)),
                None => self.strays.push(entry),
            }
        }
        Ok(())
    }

    fn wait_until_idle(&mut self, deadline: Instant) -> Result<Option<Obstacle>> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            if self.listed != Some(self.clock.page.arrivals()) || !self.strays.is_empty() {
                self.list()?;
            }
            match self.busy_member() {
                Some(index) => {
                    self.last_busy = index;
                    let pid = self.members[index].0.pid;
                    *self.times_busy.entry(pid).or_default() += 1;
                }
                None if !self.members.iter().all(|(_, it)| it.is_present()) => self.listed = None,
                None if self.strays.is_empty() => {
                    self.times_busy.clear();
                    return Ok(None);
                }
                None => {}
            }
            if Instant::now() >= deadline {
                let entries = self.members.iter().map(|(entry, _)| entry);
                let busiest = entries.max_by_key(|entry| self.times_busy.get(&entry.pid));
                let stray = self.strays.first().cloned().map(Obstacle::Stray);
                if let Some(obstacle) = stray.or(busiest.cloned().map(Obstacle::Busy)) {
                    return Ok(Some(obstacle));
                }
            }
            std::thread::sleep(pause);
            pause = (pause + pause / 8).min(LONGEST_PAUSE);
        }
    }

    /// If no thread is awake and no CPU was used during the look, all were asleep at one moment.
    /// CPU alone would not tell, since a starved thread uses none.
    fn busy_member(&mut self) -> Option<usize> {
        let members = &mut self.members;
        let last = members.get(self.last_busy);
        if last.is_some_and(|(_, process)| process.is_still_awake()) {
            return Some(self.last_busy);
        }
        let before: Vec<_> = members.iter().map(|(_, it)| it.cpu_time()).collect();
        let awake = members.iter_mut().position(|(_, it)| it.is_awake());
        awake.or_else(|| {
            let after = members.iter().map(|(_, it)| it.cpu_time());
            after.zip(before).position(|(now, then)| now != then)
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // The kernel writes it soon in any case.
        let _ = self.clock.sync();
    }
}
