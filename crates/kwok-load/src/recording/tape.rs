//! A recording that has been read to its end and found sound. Its documents wait in an unnamed
//! temporary file, and only an index is kept in memory.

use std::fs::File;
use std::io::{BufRead, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::object::{self, items};
use kwok_api::{Context, Diagnostic, Document, Error};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::change::Change;
use super::times::{Times, offset_of};
use crate::snapshot::format::{CHANGE, RECORDING_HEADER, type_of};
use crate::snapshot::{archive, read, scope};

pub struct Tape {
    spool: File,
    label: String,
    /// In the order of the file.
    objects: Vec<Entry>,
    /// In the order of time.
    changes: Vec<Entry>,
    length: Duration,
    /// The offset of some object's creation.
    sample: Option<i64>,
    is_ours: bool,
    warnings: Vec<String>,
}

struct Entry {
    at: Duration,
    rank: u8,
    line: usize,
    offset: u64,
    length: usize,
}

enum Digest {
    Nameless,
    Object(u8),
    Change(Duration),
}

impl Tape {
    /// Whether the file begins as Kubernetes objects do, compressed or not.
    pub fn looks_like_one(path: &Path) -> bool {
        let text = File::open(path)
            .ok()
            .and_then(|file| read::decoded(file, "").ok());
        text.is_some_and(|text| {
            let mut lines = text.take(64 << 10).lines().map_while(Result::ok);
            lines.any(|line| line.starts_with(RECORDING_HEADER) || line.starts_with("apiVersion: "))
        })
    }

    /// Reads and checks a whole file, or standard input for `-`. Blocks.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path == Path::new("-") {
            return Self::read(std::io::stdin().lock(), "<stdin>");
        }
        let label = path.display().to_string();
        let file = File::open(path).map_err(|error| read::unreadable(&label, &error))?;
        Self::read(file, &label)
    }

    pub(super) fn read(input: impl Read, label: &str) -> Result<Self, Error> {
        let no_room = |error: std::io::Error| {
            let message = format!(
                "cannot be unpacked into {}: {error}",
                std::env::temp_dir().display()
            );
            Diagnostic::error(label, message).hint("set TMPDIR to a directory with room for it")
        };
        let spool = tempfile::tempfile().map_err(no_room)?;
        let mut writer = BufWriter::with_capacity(1 << 20, &spool);
        let (mut objects, mut changes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let (mut offset, mut sample, mut nameless) = (0, None, None);
        let marks = read::for_each_object(
            input,
            label,
            None,
            digest,
            |(digest, line, created, bytes)| {
                let (list, at, rank) = match digest {
                    Digest::Nameless => {
                        nameless.get_or_insert(line);
                        return Ok(());
                    }
                    Digest::Object(_) if !changes.is_empty() => {
                        let error = Diagnostic::error(
                            format!("{label}:{line}"),
                            "an object follows the first change",
                        );
                        return Err(error
                            .hint("move it up, or make it a ResourcePatch with `method: create`"));
                    }
                    Digest::Object(rank) => (&mut objects, Duration::ZERO, rank),
                    Digest::Change(at) => (&mut changes, at, 0),
                };
                let length = bytes.len();
                list.push(Entry {
                    at,
                    rank,
                    line,
                    offset,
                    length,
                });
                (offset, sample) = (offset + length as u64, sample.or(created));
                writer.write_all(&bytes).map_err(no_room)
            },
        )?;
        writer.flush().map_err(no_room)?;
        drop(writer);
        if objects.is_empty() && changes.is_empty() && !marks.is_our_recording {
            let error = Diagnostic::error(label, "holds no object with a name, and no change");
            return Err(error.hint("check that this is the right file").into());
        }
        if let Some(line) = nameless {
            warnings.push(format!("{label}:{line}: objects with no name are left out"));
        }
        if let Some(line) = marks.torn_at {
            warnings.push(format!(
                "{label}:{line}: the recording breaks off in this document, which is left out"
            ));
        }
        changes.sort_by_key(|change| change.at);
        Ok(Self {
            spool,
            label: label.to_owned(),
            length: marks
                .recorded_for
                .max(changes.last().map(|it| it.at).unwrap_or_default()),
            objects,
            changes,
            sample,
            is_ours: marks.is_our_recording,
            warnings,
        })
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Keeps only the objects at the start.
    pub fn drop_changes(&mut self) {
        (self.changes, self.length) = (Vec::new(), Duration::ZERO);
    }

    /// How long the recorder ran, as far as the file tells.
    pub fn length(&self) -> Duration {
        self.length
    }

    pub fn last_change(&self) -> Duration {
        self.changes.last().map(|it| it.at).unwrap_or_default()
    }

    /// For playing it from about this time.
    pub fn times(&self, start: Timestamp) -> Times {
        Times::new(start, self.sample.unwrap_or(0), self.is_ours)
    }

    /// How many there are at the start.
    pub fn objects(&self) -> usize {
        self.objects.len()
    }

    pub fn object(&self, index: usize) -> Result<Value, Error> {
        self.load(&self.objects[index])
    }

    /// The objects' indices, with what others need before those others.
    pub fn order_of_creation(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.objects.len()).collect();
        order.sort_by_key(|&index| self.objects[index].rank);
        order
    }

    pub fn changes(&self) -> usize {
        self.changes.len()
    }

    pub fn change(&self, index: usize) -> Result<Change, Error> {
        self.load(&self.changes[index])
    }

    pub(super) fn time_of_change(&self, index: usize) -> Option<Duration> {
        self.changes.get(index).map(|change| change.at)
    }

    /// Such as `recording.yaml:12`.
    pub(crate) fn place_of_object(&self, index: usize) -> String {
        format!("{}:{}", self.label, self.objects[index].line)
    }

    pub(super) fn place_of_change(&self, index: usize) -> String {
        format!("{}:{}", self.label, self.changes[index].line)
    }

    fn load<T: DeserializeOwned>(&self, entry: &Entry) -> Result<T, Error> {
        const WHAT: &str = "cannot read the unpacked recording";
        let mut bytes = vec![0; entry.length];
        (self.spool.read_exact_at(&mut bytes, entry.offset)).context(WHAT)?;
        serde_json::from_slice(&bytes).context(WHAT)
    }
}

/// What it is, its line, the offset of its creation, and its JSON.
fn digest(
    document: Document,
    line: usize,
) -> Result<(Digest, usize, Option<i64>, Vec<u8>), Diagnostic> {
    let created = |object: &Value| offset_of(object::meta(object, "creationTimestamp"));
    if type_of(&document.value) == CHANGE {
        let change = Change::read(document)?;
        let bytes = serde_json::to_vec(&change).unwrap_or_default();
        return Ok((
            Digest::Change(change.at),
            line,
            created(&change.template),
            bytes,
        ));
    }
    let object = &document.value;
    if !document.kind().is_empty() && object["metadata"]["name"].is_null() {
        return Ok((Digest::Nameless, line, None, Vec::new()));
    }
    archive::check(&document)?;
    let bytes = serde_json::to_vec(object).unwrap_or_default();
    Ok((Digest::Object(rank(object)), line, created(object), bytes))
}

fn rank(object: &Value) -> u8 {
    let is_owned = !items(&object["metadata"]["ownerReferences"]).is_empty();
    let makes_pods = ["template", "jobTemplate"]
        .iter()
        .any(|field| object["spec"][field].is_object());
    match type_of(object) {
        (_, "Namespace" | "CustomResourceDefinition" | "Node") => 0,
        ("", "Pod") => 4,
        (group, kind) if scope::is_policy(group, kind) => 5,
        _ if is_owned => 3,
        _ if makes_pods => 2,
        _ => 1,
    }
}
