//! Trace files, each recognised by its content.

mod jobs;
mod openb;
mod recording;
mod simkube;
mod spool;
mod swf;

use std::io::{BufRead, BufReader};

use kwok::{Error, ErrorKind, Result};
use kwok_api::Context;
use kwok_load::recording::Tape;

use self::simkube::Lifetimes;
use self::spool::Spool;
use super::file::File;
use super::sheet::Text;
use super::spec;
use super::work::Work;

/// A checked trace in the order of time, on disk.
pub(super) struct Trace {
    spool: Spool,
    /// The file's time that stands for the scenario's start.
    origin: f64,
    lifetimes: Lifetimes,
    /// How a recording was read.
    pub(super) summary: Option<String>,
}

impl Trace {
    /// `has_template`: further columns have a reader.
    pub(super) fn read(
        file: &File,
        field: &str,
        spec: &spec::Trace,
        has_template: bool,
    ) -> Result<Self> {
        let path = file.existing(&format!("{field}.path"), &spec.path)?;
        let label = &path.display().to_string();
        let mistake = |message: &str, hint: &str| {
            Error::of(ErrorKind::Input, format!("{label}: {message}")).hint(hint)
        };
        let mut bytes = BufReader::new(fs_err::File::open(&path)?);
        let mut spool = Spool::new().context("cannot make a temporary file")?;
        let (mut lifetimes, mut origin) = (Lifetimes::default(), None);
        let mut per_pod = spec.processors_per_pod;
        let mut summary = None;
        match bytes.fill_buf()? {
            _ if Tape::looks_like_one(&path) => {
                (summary, origin) = (Some(recording::read(&path, &mut spool, file)?), Some(0.0));
            }
            [0x1f, 0x8b, ..] => return Err(mistake("it is compressed", "unpack it with gunzip")),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err(mistake("it is a workbook or an archive", "save it as CSV"));
            }
            // A MessagePack map, with which no text begins.
            [0x81..=0x8f, ..] => lifetimes = simkube::read(bytes, label, &mut spool, file)?,
            _ => {
                let text = Text::new(bytes, label)?;
                let known = [jobs::COLUMNS.as_slice(), &openb::REQUIRED].concat();
                match text.header(&known) {
                    _ if swf::is_swf(&text) => {
                        swf::read(text, label, per_pod.take().unwrap_or(1), &mut spool, file)?;
                    }
                    Some(header) if openb::is_openb(&header) => {
                        openb::read(text, &header, label, &mut spool, file)?;
                    }
                    Some(header) => {
                        if !has_template {
                            jobs::check_other_columns(&header, label, file)?;
                        }
                        origin = jobs::read(text, &header, label, &mut spool, file)?;
                    }
                    None => {
                        return Err(mistake(
                            "it has no header, and is no SWF or SimKube trace and no recording",
                            "begin a CSV with the line: name,submit,duration,cpu,memory",
                        ));
                    }
                }
            }
        }
        if per_pod.is_some() || spec.processors_per_pod == Some(0) {
            let message = "processorsPerPod is for SWF traces, and is at least 1";
            return Err(file.mistake(&format!("{field}.processorsPerPod"), message, "remove it"));
        }
        let Some((first, last)) = spool.finish()? else {
            return Err(match summary {
                Some(_) => mistake(
                    "it holds nothing that a user submitted",
                    "record while Jobs, Deployments or pods are made",
                ),
                None => mistake("it holds no job", "add a row for each job"),
            });
        };
        let origin = origin.unwrap_or(first);
        if last - origin > super::units::LONGEST {
            let hint = "look for a mistyped time among the earliest and the latest";
            return Err(mistake("it spans more than ten years", hint));
        }
        Ok(Self {
            spool,
            origin,
            lifetimes,
            summary,
        })
    }

    pub(super) fn work(&self) -> impl Iterator<Item = Result<(f64, Work)>> {
        self.spool.iter().map(|item| {
            let (time, mut work) = item?;
            if let Work::Apply(object) = &mut work {
                self.lifetimes.set_on(object);
            }
            Ok((time - self.origin, work))
        })
    }
}
