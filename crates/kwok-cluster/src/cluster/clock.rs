//! A cluster's virtual clock.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use kwok_api::duration;
use kwok_api::kwokctl::policy::Role;
use kwok_clock::{Clock, Hold};

use super::Cluster;
use crate::Result;

#[doc(hidden)]
impl Cluster {
    /// `None` on the real one.
    pub fn clock(&self) -> Result<Option<Clock>> {
        let is_virtual = self.additions.options.has_virtual_clock();
        is_virtual
            .then(|| Clock::open(&self.layout.clock()))
            .transpose()
    }

    /// How far its time is ahead of this machine's.
    pub fn clock_offset(&self) -> Result<Duration> {
        Ok(self.clock()?.map(|it| it.offset()).unwrap_or_default())
    }

    /// Members look idle while they wait for us, so a skip could end our requests and lists.
    pub fn hold_clock(&self) -> Result<Option<Hold>> {
        self.clock()?.map(|clock| clock.hold()).transpose()
    }

    /// A command that runs `program` on the cluster's clock, whichever that is.
    pub fn command_on_clock(&self, name: &str, program: &OsStr) -> Result<Command> {
        Ok(match self.clock()? {
            Some(clock) => clock.command(&self.provider.launcher()?, name, program),
            None => Command::new(program),
        })
    }

    /// The components without which time must not pass, each with whether it serves the API.
    pub fn timekeeping_components(&self) -> Vec<(String, bool)> {
        let components = self.component_set();
        let serves = |it| matches!(components.role(it), Role::Store | Role::Api);
        let needed = components.by_role(|role| role != Role::Service).into_iter();
        needed.map(|it| (it.name.clone(), serves(it))).collect()
    }

    /// The clock, if it is behind that of a snapshot and can catch up. A real one cannot, and gets a warning.
    pub fn clock_behind(&self, saved_offset: Duration) -> Result<Option<Clock>> {
        let clock = self.clock()?;
        if clock.is_none() && saved_offset >= Duration::from_secs(1) {
            self.reporter().warn(format_args!(
                "the snapshot is from a virtual clock that was {} ahead, so its times may lie in this \
                 cluster's future\nhint: restore it into a cluster made with --clock virtual",
                duration::format(Duration::from_secs(saved_offset.as_secs()))
            ));
        }
        Ok(clock.filter(|clock| clock.offset() < saved_offset))
    }
}
