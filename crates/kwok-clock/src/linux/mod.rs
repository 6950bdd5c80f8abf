//! Making a process a member, and watching one.

mod arch;
mod image;
mod launch;
mod process;
mod tracee;

pub(crate) use image::{own_page, real_now};
pub(crate) use launch::prepare;
pub(crate) use process::Process;
