//! Recording what happens in a cluster, and playing it again.

mod pace;
mod record;
mod replay;

pub use pace::Controls;
pub use record::{Recorded, Recorder, Recording};
pub use replay::{Replay, Replayed};
