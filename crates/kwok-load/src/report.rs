//! Counts of objects, for reports.

/// A count of objects, with the first few as examples.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    count: u64,
    examples: Vec<String>,
}

impl Tally {
    const EXAMPLES: usize = 5;

    pub(crate) fn add(&mut self, object: &str, reason: impl std::fmt::Display) {
        self.count += 1;
        if self.examples.len() < Self::EXAMPLES {
            self.examples.push(format!("{object}: {reason}"));
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}

/// One indented line for each example, each after a line break.
impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for example in &self.examples {
            write!(f, "\n  {example}")?;
        }
        match self.count - self.examples.len() as u64 {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}
