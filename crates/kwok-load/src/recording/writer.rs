//! A recording's file, which is sound after every write.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::write::GzEncoder;
use kwok_api::atomic::AtomicFile;
use kwok_api::{Error, ErrorKind, duration};
use serde_json::Value;

use super::times;
use crate::snapshot::format::{FORMAT, RECORDED_FOR, RECORDING_HEADER, RECORDING_TRAILER};
use crate::snapshot::save::is_compressed;

const BUFFER: usize = 1 << 20;

pub(super) struct Writer {
    path: PathBuf,
    file: File,
    /// Until the first part is whole.
    partial: Option<AtomicFile>,
    replaces: bool,
    unwritten: String,
    has_documents: bool,
    /// The time of the last document.
    reached: Duration,
}

impl Writer {
    pub(super) fn new(path: &Path, replaces: bool) -> Result<Self, Error> {
        let open = || {
            if !replaces && path.symlink_metadata().is_ok() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            let partial = AtomicFile::new(path)?;
            Ok((partial.file().try_clone()?, partial))
        };
        let (file, partial) = open().map_err(|error| cannot_write(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            partial: Some(partial),
            replaces,
            unwritten: format!("{RECORDING_HEADER}{FORMAT}\n"),
            has_documents: false,
            reached: Duration::ZERO,
        })
    }

    pub(super) fn add(&mut self, document: &Value, at: Duration) -> Result<(), Error> {
        // Some readers take comments before a first separator for a document.
        if std::mem::replace(&mut self.has_documents, true) {
            self.unwritten.push_str("---\n");
        }
        times::write_document(&mut self.unwritten, document);
        self.reached = at;
        match self.unwritten.len() < BUFFER {
            true => Ok(()),
            false => self.flush(),
        }
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.unwritten.is_empty()
    }

    pub(super) fn flush(&mut self) -> Result<(), Error> {
        self.write("")
    }

    /// Gives the file its name.
    pub(super) fn publish(&mut self) -> Result<(), Error> {
        self.flush()?;
        let named = match self.partial.take() {
            Some(partial) if self.replaces => partial.replace(),
            Some(partial) => partial.create(),
            None => return Ok(()),
        };
        named
            .map(drop)
            .map_err(|error| cannot_write(&self.path, error))
    }

    pub(super) fn finish(&mut self, length: Duration) -> Result<(), Error> {
        self.reached = length;
        self.write(&format!("{RECORDING_TRAILER}\n"))?;
        (self.file.sync_all()).map_err(|error| cannot_write(&self.path, error))
    }

    /// Each write is a gzip member of its own, so that the file needs no ending.
    fn write(&mut self, last: &str) -> Result<(), Error> {
        let mut text = std::mem::take(&mut self.unwritten);
        let reached = Duration::new(
            self.reached.as_secs(),
            self.reached.subsec_millis() * 1_000_000,
        );
        let _ = write!(text, "{RECORDED_FOR}{}\n{last}", duration::format(reached));
        let written = if is_compressed(&self.path) {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            let packed = encoder
                .write_all(text.as_bytes())
                .and_then(|()| encoder.finish());
            packed.and_then(|bytes| self.file.write_all(&bytes))
        } else {
            self.file.write_all(text.as_bytes())
        };
        written.map_err(|error| cannot_write(&self.path, error))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.is_flushed() {
            // The file is usable without it.
            let _ = self.flush();
        }
    }
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::AlreadyExists => Error::of(
            ErrorKind::AlreadyExists,
            format!("{} already exists", path.display()),
        )
        .hint("a recording never replaces a file; choose another --path"),
        _ => Error::from(error).during(format_args!("cannot write {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::recording::tape::Tape;

    #[test]
    fn a_file_cut_anywhere_gives_whole_documents_up_to_the_last_write() {
        let directory = tempfile::tempdir().unwrap();
        let object = |n: usize| json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": format!("a{n}")}, "z": "é\nlines\n"});
        for name in ["f.yaml", "f.yaml.gz"] {
            let path = directory.path().join(name);
            let (mut writer, mut ends) = (Writer::new(&path, false).unwrap(), Vec::new());
            for n in 0..3 {
                writer
                    .add(&object(n), Duration::from_secs(n as u64))
                    .unwrap();
                writer.publish().unwrap();
                ends.push(std::fs::read(&path).unwrap().len());
            }
            writer.finish(Duration::from_secs(9)).unwrap();
            let file = std::fs::read(&path).unwrap();
            for cut in ends[0]..=file.len() {
                let tape = Tape::read(&file[..cut], "f")
                    .unwrap_or_else(|error| panic!("{name} at {cut}: {error}"));
                assert!(
                    tape.objects() >= ends.iter().filter(|&&end| end <= cut).count(),
                    "{name} at {cut}"
                );
                for n in 0..tape.objects() {
                    assert_eq!(tape.object(n).unwrap(), object(n), "{name} at {cut}");
                }
            }
            assert_eq!(Tape::open(&path).unwrap().length(), Duration::from_secs(9));
            assert_eq!(
                Writer::new(&path, false).err().unwrap().kind(),
                ErrorKind::AlreadyExists
            );
        }
    }
}
