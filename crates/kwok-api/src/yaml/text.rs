//! Turns files as editors and shells save them into UTF-8.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::Diagnostic;

/// Decodes UTF-8 or UTF-16, drops byte-order marks and turns every line ending into LF.
pub fn decode_text(bytes: &[u8], label: &str) -> Result<String, Diagnostic> {
    let mut utf8 = Vec::with_capacity(bytes.len());
    Utf8Reader::new(bytes)
        .and_then(|mut reader| reader.read_to_end(&mut utf8))
        .map_err(|error| Diagnostic::error(label, error.to_string()))?;
    let text = String::from_utf8(utf8).map_err(|error| {
        let bytes = error.as_bytes();
        let valid = String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]);
        let start = valid.rfind('\n').map_or(0, |at| at + 1);
        let rest = String::from_utf8_lossy(&bytes[start..]);
        Diagnostic::error(label, "the text is neither UTF-8 nor UTF-16")
            .at(
                valid.matches('\n').count() + 1,
                valid[start..].chars().count(),
                rest.lines().next().unwrap_or_default(),
            )
            .hint("save the file as UTF-8")
    })?;
    Ok(text)
}

/// Streams what [`decode_text`] returns. Invalid UTF-8 is passed on, for the caller to report.
pub struct Utf8Reader<R>(BufReader<LineFeeds<Decoded<R>>>);

type Decoded<R> = DecodeReaderBytes<Chain<Cursor<Vec<u8>>, R>, Vec<u8>>;

impl<R: Read> Utf8Reader<R> {
    const CHUNK: usize = 64 << 10;

    pub fn new(mut inner: R) -> io::Result<Self> {
        let mut start = Vec::new();
        inner.by_ref().take(4).read_to_end(&mut start)?;
        // YAML lets UTF-16 go without a byte-order mark, since a file starts with ASCII.
        let unmarked = match start[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                let message = "the text is UTF-32; save the file as UTF-8";
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            [1..=127, 0, 1..=127, 0] => Some(encoding_rs::UTF_16LE),
            [0, 1..=127, 0, 1..=127] => Some(encoding_rs::UTF_16BE),
            _ => None,
        };
        let inner = DecodeReaderBytesBuilder::new()
            .encoding(unmarked)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(Cursor::new(start).chain(inner));
        let lines = LineFeeds {
            inner,
            after_carriage_return: false,
        };
        Ok(Self(BufReader::with_capacity(Self::CHUNK, lines)))
    }
}

impl<R: Read> BufRead for Utf8Reader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.0.consume(amount);
    }
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// Turns CRLF and CR into LF, as YAML does, so that lines can be counted before they are parsed.
struct LineFeeds<R> {
    inner: R,
    after_carriage_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if !self.after_carriage_return && !buffer[..count].contains(&b'\r') {
            return Ok(count);
        }
        let mut kept = 0;
        for index in 0..count {
            let byte = buffer[index];
            if !(self.after_carriage_return && byte == b'\n') {
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += 1;
            }
            self.after_carriage_return = byte == b'\r';
        }
        match (count, kept) {
            (1, 0) => self.read(buffer),
            _ => Ok(kept),
        }
    }
}
