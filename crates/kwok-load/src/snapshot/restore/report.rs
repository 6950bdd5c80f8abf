//! What a restore has done.

use std::fmt;

use kwok_api::{Error, ErrorKind};

use crate::Tally;

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Restored {
    /// The objects that are now as the file has them, `unchanged` and `replaced` included.
    pub restored: u64,
    /// Equal to the file already, and so not written.
    pub unchanged: u64,
    /// Deleted and made anew.
    pub replaced: u64,
    pub skipped: u64,
    pub failed: Tally,
    /// Restored, but not quite as they were.
    pub changed: Tally,
    /// Those of `failed` that only a replacement brings back.
    pub need_replacing: u64,
}

impl Restored {
    /// An error of the kind `Incomplete` if any object failed.
    pub fn complete(self) -> Result<Self, Error> {
        if self.failed.count() == 0 {
            return Ok(self);
        }
        let hint = match self.need_replacing {
            0 => "remove the cause and restore again, which is safe to repeat".to_owned(),
            count => format!(
                "{count} cannot be changed back in place; add --replace to delete them and make them anew"
            ),
        };
        let message = format!("the restore is incomplete: {self}{}", self.failed);
        Err(Error::of(ErrorKind::Incomplete, message).hint(hint))
    }
}

/// The counts, on one line.
impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (restored, skipped, failed) = (self.restored, self.skipped, self.failed.count());
        write!(f, "{restored} restored, {skipped} skipped, {failed} failed")?;
        for (count, what) in [
            (self.unchanged, "needed no change"),
            (self.replaced, "replaced"),
        ] {
            if count > 0 {
                write!(f, "; {count} {what}")?;
            }
        }
        Ok(())
    }
}
