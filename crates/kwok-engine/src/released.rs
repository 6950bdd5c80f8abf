//! Released items that newer ones have replaced.

use crate::StageError;

impl StageError {
    /// Whether a program of the stage was stopped for looping or growing, as far as the text shows.
    #[deprecated(
        note = "`Stage::effects` and `Schedule::decide` tell this without reading the text"
    )]
    pub fn is_limit(&self) -> bool {
        self.message.contains("stopped at the limit of")
    }
}
