//! A system on which no process can be a member.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use kwok_api::{Error, ErrorKind};

use crate::Result;
use crate::page::{Fields, Page};

pub(crate) enum Process {}

impl Process {
    pub(crate) fn prove(_pid: i32, _page: &Page) -> Option<Self> {
        None
    }

    pub(crate) fn is_present(&self) -> bool {
        match *self {}
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        match *self {}
    }

    pub(crate) fn is_awake(&mut self) -> bool {
        match *self {}
    }

    pub(crate) fn is_still_awake(&self) -> bool {
        match *self {}
    }

    pub(crate) fn wake(&self) {
        match *self {}
    }
}

pub(crate) fn prepare(
    _directory: &Path,
    _name: &str,
    _: &mut Command,
    _register: &dyn Fn(i32) -> std::io::Result<()>,
) -> Result<()> {
    let message = "a virtual clock needs Linux on x86-64 or arm64";
    Err(Error::of(ErrorKind::Unsupported, message))
}

pub(crate) fn own_page() -> Option<&'static Fields> {
    None
}

pub(crate) fn real_now() -> SystemTime {
    SystemTime::now()
}
