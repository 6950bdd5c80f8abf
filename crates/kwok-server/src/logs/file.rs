//! Reads a log file from its last lines, and follows it through appends and rotation.

use std::fs::Metadata;
use std::io::{self, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::Records;
use super::record::{Format, Record};
use crate::refusal::Refusal;

const BLOCK: usize = 64 * 1024;
/// A longer line is handed on in pieces, so that no file can exhaust memory.
const LONGEST_LINE: usize = 1024 * 1024;
const POLL: Duration = Duration::from_millis(100);

pub(crate) struct LogFile {
    path: PathBuf,
    file: File,
    /// Unknown until the file has a line.
    format: Option<Format>,
    /// The start of a line whose end has not been read.
    unfinished: Vec<u8>,
}

impl LogFile {
    /// Opens a file at its start, or `tail` lines before its end.
    pub(crate) async fn open(name: &str, tail: Option<usize>) -> Result<Self, Refusal> {
        let path = kwok_api::config::expand_home(name);
        Self::open_path(path, tail).await.map_err(|error| {
            Refusal::bad_request(format!(
                "the simulator cannot read the log file {name}: {error}"
            ))
        })
    }

    async fn open_path(path: PathBuf, tail: Option<usize>) -> io::Result<Self> {
        // Opening a pipe would block, and a device may never end.
        if !fs::metadata(&path).await?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut log = LogFile {
            file: File::open(&path).await?,
            path,
            format: None,
            unfinished: Vec::new(),
        };
        if let Some(lines) = tail {
            while log.format.is_none() && log.read_block().await?.is_some() {}
            log.unfinished.clear();
            let start = log.start_of_tail(lines).await?;
            log.file.seek(SeekFrom::Start(start)).await?;
        }
        Ok(log)
    }

    async fn start_of_tail(&mut self, lines: usize) -> io::Result<u64> {
        let length = self.file.metadata().await?.len();
        let Some(mut to_skip) = lines.checked_sub(1) else {
            return Ok(length);
        };
        // A final newline ends the last line and begins none.
        let mut end = length.saturating_sub(1);
        while end > 0 {
            let start = end.saturating_sub(BLOCK as u64);
            let mut block = vec![0; (end - start) as usize];
            self.file.seek(SeekFrom::Start(start)).await?;
            self.file.read_exact(&mut block).await?;
            for (offset, _) in block
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, byte)| **byte == b'\n')
            {
                if to_skip == 0 {
                    return Ok(start + offset as u64 + 1);
                }
                to_skip -= 1;
            }
            end = start;
        }
        Ok(0)
    }

    /// What the file holds now.
    pub(super) fn read_to_end(self) -> Records {
        stream::unfold(Some(self), |log| async {
            let mut log = log?;
            match log.read_block().await {
                Ok(Some(records)) => Some((records, Some(log))),
                Ok(None) => Some((log.parse(log.unfinished.len()).await.ok()?, None)),
                Err(error) => log.give_up(error),
            }
        })
        .boxed()
    }

    /// What the file holds and all that is added, until the stream is dropped.
    pub(crate) fn follow(self) -> Records {
        stream::unfold(self, |mut log| async {
            match log.wait_for_records().await {
                Ok(records) => Some((records, log)),
                Err(error) => log.give_up(error),
            }
        })
        .boxed()
    }

    fn give_up<T>(&self, error: io::Error) -> Option<T> {
        tracing::warn!(
            "cannot read on in the log file {}: {error}",
            self.path.display()
        );
        None
    }

    async fn wait_for_records(&mut self) -> io::Result<Vec<Record>> {
        loop {
            // Looked at first, so that the old file's last lines are read before it is left.
            let replaced = self.is_replaced().await?;
            if let Some(records) = self.read_block().await? {
                return Ok(records);
            }
            if replaced && let Ok(successor) = Self::open_path(self.path.clone(), None).await {
                *self = successor;
            } else if self.format == Some(Format::Plain) && !self.unfinished.is_empty() {
                return self.parse(self.unfinished.len()).await;
            } else {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// Whether the path now leads to another file, or this one was cut short.
    async fn is_replaced(&mut self) -> io::Result<bool> {
        let Ok(named) = fs::metadata(&self.path).await else {
            return Ok(false);
        };
        let identity = |file: &Metadata| (file.dev(), file.ino());
        Ok(identity(&named) != identity(&self.file.metadata().await?)
            || named.len() < self.file.stream_position().await?)
    }

    /// The lines that the next block completes, or `None` at the end of the file.
    async fn read_block(&mut self) -> io::Result<Option<Vec<Record>>> {
        self.unfinished.reserve(BLOCK);
        if self.file.read_buf(&mut self.unfinished).await? == 0 {
            return Ok(None);
        }
        let whole_lines = match self.unfinished.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => last + 1,
            None if self.unfinished.len() >= LONGEST_LINE => self.unfinished.len(),
            None => 0,
        };
        self.parse(whole_lines).await.map(Some)
    }

    /// Takes `length` bytes off the unfinished text. Lines that do not fit the format are skipped.
    async fn parse(&mut self, length: usize) -> io::Result<Vec<Record>> {
        let modified = self
            .file
            .metadata()
            .await?
            .modified()?
            .try_into()
            .unwrap_or(Timestamp::UNIX_EPOCH);
        let text: Vec<u8> = self.unfinished.drain(..length).collect();
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        Ok(lines
            .filter_map(|line| {
                self.format
                    .get_or_insert_with(|| Format::of_first_line(line))
                    .parse(line, modified)
            })
            .collect())
    }
}
