//! Recordings in upstream's format: a cluster's objects, and then each change to them with its time.

mod change;
mod patch;
mod player;
mod recorder;
mod states;
mod tape;
mod times;
mod writer;

pub use change::{Change, Method};
pub use player::{Played, Player};
pub use recorder::{Ending, RecordSettings, Recorded, Recorder, Timekeeper};
pub use states::States;
pub use tape::Tape;
pub use times::Times;

pub use crate::snapshot::scope::{belongs_to_the_cluster, calls_a_server};
