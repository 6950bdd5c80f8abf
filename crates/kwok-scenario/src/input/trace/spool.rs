//! Sorts a trace of any length: its items lie in a temporary file, and only their times in memory.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use crate::input::work::Work;

pub(super) struct Spool {
    file: BufWriter<File>,
    length: u64,
    index: Vec<Entry>,
}

struct Entry {
    time: f64,
    offset: u64,
    length: usize,
}

impl Spool {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            file: BufWriter::new(tempfile::tempfile()?),
            length: 0,
            index: Vec::new(),
        })
    }

    pub(super) fn push(&mut self, time: f64, work: &Work) -> io::Result<()> {
        let bytes = serde_json::to_vec(work)?;
        self.index.push(Entry {
            time,
            offset: self.length,
            length: bytes.len(),
        });
        self.length += bytes.len() as u64;
        self.file.write_all(&bytes)
    }

    /// Gives the first time and the last. Items of one time keep their order.
    pub(super) fn finish(&mut self) -> io::Result<Option<(f64, f64)>> {
        self.file.flush()?;
        self.index.sort_by(|a, b| a.time.total_cmp(&b.time));
        let ends = self.index.first().zip(self.index.last());
        Ok(ends.map(|(first, last)| (first.time, last.time)))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = io::Result<(f64, Work)>> {
        self.index.iter().map(|entry| {
            let mut bytes = vec![0; entry.length];
            self.file
                .get_ref()
                .read_exact_at(&mut bytes, entry.offset)?;
            Ok((entry.time, serde_json::from_slice(&bytes)?))
        })
    }
}
