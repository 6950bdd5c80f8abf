//! Reads a snapshot file document by document.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use jiff::{SignedDuration, Timestamp};
use kwok_api::yaml::{self, Utf8Reader};
use kwok_api::{Diagnostic, Document};

use super::format::{
    CLOCK_OFFSET, FORMAT, HEADER, PLACEHOLDER, RECORDED_FOR, RECORDING_HEADER, RECORDING_TRAILER,
    TRAILER,
};

/// A `kubectl get` list is one document, and is held in memory whole.
const MAX_DOCUMENT_BYTES: usize = 256 << 20;

/// Text that is parsed at a time, shared among the cores.
const BATCH_BYTES: usize = 4 << 20;

/// The text from one `---` to the next.
struct Fragment {
    bytes: Vec<u8>,
    first_line: usize,
    is_ours: bool,
}

impl Fragment {
    fn documents(self, label: &str, now: Option<Timestamp>) -> Result<Vec<Document>, Diagnostic> {
        let text = String::from_utf8(self.bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = self.first_line + valid.iter().filter(|&&byte| byte == b'\n').count();
            Diagnostic::error(
                format!("{label}:{line}"),
                "the text is neither UTF-8 nor UTF-16",
            )
            .hint("save the file as UTF-8")
        })?;
        let text = match now {
            Some(now) if !self.is_ours => with_times(text, now),
            _ => text,
        };
        let documents = yaml::read_fragment(text, label, self.first_line)?;
        Ok(documents
            .into_iter()
            .flat_map(Document::into_items)
            .collect())
    }
}

/// Calls `digest` for each object and the line of its document, on any thread, then `visit` with the results in the
/// order of the file. The error may come after any number of objects. Without `now`, time placeholders stay.
pub(crate) fn for_each_object<T: Send>(
    input: impl Read,
    label: &str,
    now: Option<Timestamp>,
    digest: impl Fn(Document, usize) -> Result<T, Diagnostic> + Sync,
    mut visit: impl FnMut(T) -> Result<(), Diagnostic>,
) -> Result<Marks, Diagnostic> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let digest_all = |share: Vec<Fragment>| -> Result<Vec<T>, Diagnostic> {
        let mut digests = Vec::new();
        for fragment in share {
            let line = fragment.first_line;
            for document in fragment.documents(label, now)? {
                digests.push(digest(document, line)?);
            }
        }
        Ok(digests)
    };
    for_each_batch(input, label, |batch| {
        let share = batch.len().div_ceil(cores);
        let mut fragments = batch.into_iter();
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..cores)
                .map(|_| fragments.by_ref().take(share).collect())
                .map(|share| scope.spawn(|| digest_all(share)))
                .collect();
            workers.into_iter().try_for_each(|worker| {
                let digests = worker
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                digests?.into_iter().try_for_each(&mut visit)
            })
        })
    })
}

fn for_each_batch(
    input: impl Read,
    label: &str,
    mut flush: impl FnMut(Vec<Fragment>) -> Result<(), Diagnostic>,
) -> Result<Marks, Diagnostic> {
    let mut text = decoded(input, label)?;
    let mut marks = Marks::default();
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let (mut fragment, mut first_line, mut line_number) = (Vec::new(), 1, 0);
    let mut has_directive = false;
    loop {
        let start = fragment.len();
        let room = (MAX_DOCUMENT_BYTES + 1 - start) as u64;
        match text.by_ref().take(room).read_until(b'\n', &mut fragment) {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && marks.is_our_recording => {
                break;
            }
            Err(error) => return Err(unreadable(label, &error)),
        }
        line_number += 1;
        if fragment.len() > MAX_DOCUMENT_BYTES {
            let message = format!(
                "a document is larger than the limit of {} MiB",
                MAX_DOCUMENT_BYTES >> 20
            );
            return Err(Diagnostic::error(format!("{label}:{first_line}"), message)
                .hint("`kwokctl snapshot export` writes one document for each object"));
        }
        let line = &fragment[start..];
        match line {
            [b'#', ..] => marks.note(line, label)?,
            [b'%', ..] => has_directive = true,
            [b'-', b'-', b'-'] | [b'-', b'-', b'-', b'\n' | b' ' | b'\t', ..]
                if !std::mem::take(&mut has_directive) =>
            {
                let next = fragment.split_off(start);
                let bytes = std::mem::replace(&mut fragment, next);
                batch_bytes += bytes.len() + size_of::<Fragment>();
                batch.push(Fragment {
                    bytes,
                    first_line,
                    is_ours: marks.is_ours,
                });
                if batch_bytes >= BATCH_BYTES {
                    flush(std::mem::take(&mut batch))?;
                    batch_bytes = 0;
                }
                first_line = line_number;
            }
            _ => {}
        }
    }
    if marks.is_open {
        return Err(cut_off(label));
    }
    // A recorder that was killed in the middle of a write leaves half a document.
    let mut lines = fragment.split(|&byte| byte == b'\n');
    if marks.is_unfinished && !lines.any(|line| line.starts_with(RECORDED_FOR.as_bytes())) {
        marks.torn_at = Some(first_line);
        fragment.clear();
    } else if marks.is_unfinished {
        fragment.truncate(
            fragment
                .iter()
                .rposition(|&byte| byte == b'\n')
                .unwrap_or(0)
                + 1,
        );
    }
    batch.push(Fragment {
        bytes: fragment,
        first_line,
        is_ours: marks.is_ours,
    });
    flush(batch).map(|()| marks)
}

pub(crate) fn decoded<'a>(
    mut input: impl Read + 'a,
    label: &str,
) -> Result<Utf8Reader<Box<dyn Read + 'a>>, Diagnostic> {
    const BOLT_MAGIC: [u8; 4] = [0xed, 0xda, 0x0c, 0xed];
    let mut head = Vec::new();
    input
        .by_ref()
        .take(20)
        .read_to_end(&mut head)
        .map_err(|error| unreadable(label, &error))?;
    if head.get(16..) == Some(&BOLT_MAGIC) {
        return Err(
            Diagnostic::error(label, "this is an etcd snapshot, not YAML")
                .hint("restore it with --format etcd"),
        );
    }
    let is_gzip = head.starts_with(&[0x1f, 0x8b]);
    let whole = BufReader::new(std::io::Cursor::new(head).chain(input));
    let plain: Box<dyn Read> = if is_gzip {
        Box::new(MultiGzDecoder::new(whole))
    } else {
        Box::new(whole)
    };
    Utf8Reader::new(plain).map_err(|error| unreadable(label, &error))
}

pub(crate) fn unreadable(label: &str, error: &std::io::Error) -> Diagnostic {
    match error.kind() {
        ErrorKind::UnexpectedEof => cut_off(label),
        _ => Diagnostic::error(label, format!("cannot be read: {error}")),
    }
}

fn cut_off(label: &str) -> Diagnostic {
    Diagnostic::error(label, "the snapshot is cut off: its end mark is missing")
        .hint("copy the file again; to restore the part that is there, remove its first line")
}

/// What a file's comments say of it.
#[derive(Default)]
pub(crate) struct Marks {
    is_ours: bool,
    /// A header has been read, and not yet its trailer.
    is_open: bool,
    /// Of the clock that it was saved on.
    pub(crate) clock_offset: Duration,
    pub(crate) is_our_recording: bool,
    /// A recording's header has been read, and not its trailer.
    is_unfinished: bool,
    pub(crate) recorded_for: Duration,
    /// The line of a last document that was left out, since it may not be whole.
    pub(crate) torn_at: Option<usize>,
}

impl Marks {
    fn note(&mut self, comment: &[u8], label: &str) -> Result<(), Diagnostic> {
        let comment = String::from_utf8_lossy(comment);
        if let Some(format) = comment.strip_prefix(HEADER).map(str::trim) {
            if self.is_open || format.is_empty() {
                return Err(cut_off(label));
            }
            if format.parse() != Ok(FORMAT) {
                let message = format!(
                    "the snapshot is in format {format}, and this kwokctl reads format {FORMAT}"
                );
                return Err(Diagnostic::error(label, message).hint("use the kwokctl that saved it"));
            }
            (self.is_ours, self.is_open) = (true, true);
        } else if let Some(offset) = comment.strip_prefix(CLOCK_OFFSET) {
            let offset = kwok_api::duration::parse(offset.trim()).map_err(|error| {
                Diagnostic::error(label, format!("the clock's offset: {error}"))
            })?;
            self.clock_offset = self.clock_offset.max(offset);
        } else if comment.starts_with(TRAILER) {
            self.is_open = false;
        } else if let Some(format) = comment.strip_prefix(RECORDING_HEADER).map(str::trim) {
            if format.parse() != Ok(FORMAT) {
                let message = format!(
                    "the recording is in format {format}, and this kwokctl reads format {FORMAT}"
                );
                return Err(Diagnostic::error(label, message).hint("use the kwokctl that made it"));
            }
            (self.is_our_recording, self.is_unfinished) = (true, true);
        } else if let Some(length) = comment.strip_prefix(RECORDED_FOR) {
            let length = kwok_api::duration::parse(length.trim()).unwrap_or_default();
            self.recorded_for = self.recorded_for.max(length);
        } else if comment.starts_with(RECORDING_TRAILER) {
            self.is_unfinished = false;
        }
        Ok(())
    }
}

/// Upstream's export writes each time as its distance from the start of the export.
fn with_times(text: String, now: Timestamp) -> String {
    let mut pieces = text.split(PLACEHOLDER);
    let head = pieces.next().unwrap_or_default();
    if head.len() == text.len() {
        return text;
    }
    let mut out = head.to_owned();
    for piece in pieces {
        let resolved = piece.split_once(')').and_then(|(offset, rest)| {
            let time = now
                .checked_add(SignedDuration::from_nanos(offset.trim().parse().ok()?))
                .ok()?;
            // Fields that want microseconds insist on six digits, and the others accept them.
            Some(format!("{time:.6}{rest}"))
        });
        out.push_str(&resolved.unwrap_or_else(|| format!("{PLACEHOLDER}{piece}")));
    }
    out
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<Value>, Diagnostic> {
        let mut objects = Vec::new();
        let digest = |document, _| Ok(document);
        for_each_object(bytes, "f", Some(Timestamp::now()), digest, |document| {
            objects.push(document.value);
            Ok(())
        })?;
        Ok(objects)
    }

    fn ours() -> String {
        format!(
            "{HEADER}{FORMAT}\n---\na: |\n  ---\n  {TRAILER}1\n---\nb: $(time-offset-nanosecond 5)\n{TRAILER}2\n"
        )
    }

    #[test]
    fn no_cut_off_copy_passes_for_a_smaller_snapshot() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(ours().as_bytes()).unwrap();
        for file in [ours().into_bytes(), encoder.finish().unwrap()] {
            let whole = read(&file).unwrap();
            assert_eq!(whole[1]["b"], "$(time-offset-nanosecond 5)");
            for length in 2..file.len() {
                if let Ok(objects) = read(&file[..length]) {
                    assert!(objects.is_empty() || objects == whole, "cut at {length}");
                }
            }
        }
    }

    #[test]
    fn objects_keep_their_order_across_batches() {
        let padding = "#".repeat(BATCH_BYTES / 8);
        let file: String = (0..20)
            .map(|n| format!("---\nserial: {n}\n{padding}\n"))
            .collect();
        let serials: Vec<Value> = read(file.as_bytes())
            .unwrap()
            .iter()
            .map(|object| object["serial"].clone())
            .collect();
        assert_eq!(serials, (0..20).collect::<Vec<_>>());
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = read(ours().replace("format 1", "format 2").as_bytes()).unwrap_err();
        assert!(error.message().contains("in format 2"), "{error}");
    }

    #[test]
    fn time_placeholders_count_from_now() {
        let now = "2030-01-01T00:01:00Z".parse().unwrap();
        let text = "a: \"$(time-offset-nanosecond -60000000000)\"\nb: $(time-offset-nanosecond x)";
        let expected = "a: \"2030-01-01T00:00:00.000000Z\"\nb: $(time-offset-nanosecond x)";
        assert_eq!(with_times(text.into(), now), expected);
    }

    #[test]
    fn errors_give_the_line_in_the_whole_file() {
        assert_eq!(
            read(b"a: 1\r\n---\r\nb: 1\r\n---\r\nc:\r\n\td: 1\r\n")
                .unwrap_err()
                .line(),
            Some(6)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn splitting_agrees_with_reading_the_file_whole(lines in prop::collection::vec(
            prop::sample::select(vec![
                "---\n", "--- # note\n", "--- {z: 1}\n", "...\n", "a: 1\n", "b: |\n", "  ---\n", "c: \"x\n",
                "  y\"\n", "# note\n", "\r\n", "%YAML 1.1\n", "----: 1\n", "---",
            ]),
            0..9,
        )) {
            let text = lines.concat();
            if let Ok(whole) = yaml::read_documents(text.as_bytes(), "f") {
                let whole: Vec<Value> = whole.into_iter().map(|document| document.value).collect();
                prop_assert_eq!(read(text.as_bytes()), Ok(whole));
            }
        }
    }
}
