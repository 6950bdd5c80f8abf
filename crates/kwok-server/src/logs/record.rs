//! The lines of a log file: CRI, Docker or plain text.

use jiff::Timestamp;
use serde::Deserialize;

/// A line, or part of one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub time: Timestamp,
    pub is_stderr: bool,
    /// With its newline, if it ends a line.
    pub text: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Cri,
    Docker,
    Plain,
}

impl Format {
    pub(super) fn of_first_line(line: &[u8]) -> Self {
        let fits = |format: &Format| format.parse(line, Timestamp::MIN).is_some();
        [Format::Cri, Format::Docker]
            .into_iter()
            .find(fits)
            .unwrap_or(Format::Plain)
    }

    /// Plain text has no times of its own, so it takes the file's.
    pub(super) fn parse(self, line: &[u8], modified: Timestamp) -> Option<Record> {
        match self {
            Format::Cri => parse_cri(line),
            Format::Docker => parse_docker(line),
            Format::Plain => Some(Record {
                time: modified,
                is_stderr: false,
                text: line.to_vec(),
            }),
        }
    }
}

fn is_stderr(stream: &[u8]) -> Option<bool> {
    matches!(stream, b"stdout" | b"stderr").then_some(stream == b"stderr")
}

fn parse_cri(line: &[u8]) -> Option<Record> {
    let mut fields = line
        .strip_suffix(b"\n")
        .unwrap_or(line)
        .splitn(4, |byte| *byte == b' ');
    let time = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let is_stderr = is_stderr(fields.next()?)?;
    let tags = fields.next()?;
    let mut text = fields.next().unwrap_or_default().to_vec();
    match tags.split(|byte| *byte == b':').next()? {
        b"F" => text.push(b'\n'),
        b"P" => {}
        _ => return None,
    }
    Some(Record {
        time,
        is_stderr,
        text,
    })
}

fn parse_docker(line: &[u8]) -> Option<Record> {
    #[derive(Deserialize)]
    struct Line {
        log: String,
        stream: String,
        time: Timestamp,
    }
    let Line { log, stream, time } = serde_json::from_slice(line).ok()?;
    Some(Record {
        time,
        is_stderr: is_stderr(stream.as_bytes())?,
        text: log.into_bytes(),
    })
}
