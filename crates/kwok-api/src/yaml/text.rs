//! Turns files as editors and shells save them into UTF-8.

use std::io::{self, BufRead, Read};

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

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

/// Streams what [`decode_text`] returns. Invalid UTF-8 is passed on, for the caller to report.
pub struct Utf8Reader<R> {
    inner: R,
    encoding: Encoding,
    /// Read, but not yet decoded.
    raw: Vec<u8>,
    decoded: Vec<u8>,
    consumed: usize,
    after_carriage_return: bool,
}

impl<R: Read> Utf8Reader<R> {
    const CHUNK: u64 = 64 << 10;

    pub fn new(mut inner: R) -> io::Result<Self> {
        let mut raw = Vec::new();
        inner.by_ref().take(4).read_to_end(&mut raw)?;
        let (encoding, mark) = match raw[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                return Err(invalid("the text is UTF-32; save the file as UTF-8"));
            }
            [0xef, 0xbb, 0xbf, ..] => (Encoding::Utf8, 3),
            [0xff, 0xfe, ..] => (Encoding::Utf16(u16::from_le_bytes), 2),
            [0xfe, 0xff, ..] => (Encoding::Utf16(u16::from_be_bytes), 2),
            [1..=127, 0, 1..=127, 0] => (Encoding::Utf16(u16::from_le_bytes), 0),
            [0, 1..=127, 0, 1..=127] => (Encoding::Utf16(u16::from_be_bytes), 0),
            _ => (Encoding::Utf8, 0),
        };
        raw.drain(..mark);
        Ok(Self {
            inner,
            encoding,
            raw,
            decoded: Vec::new(),
            consumed: 0,
            after_carriage_return: false,
        })
    }

    /// Decodes the next chunk; false at the end of the input.
    fn refill(&mut self) -> io::Result<bool> {
        let mut chunk = self.inner.by_ref().take(Self::CHUNK);
        let at_end = chunk.read_to_end(&mut self.raw)? == 0;
        if self.raw.is_empty() {
            return Ok(false);
        }
        self.consumed = 0;
        self.decoded.clear();
        match self.encoding {
            Encoding::Utf8 => std::mem::swap(&mut self.raw, &mut self.decoded),
            Encoding::Utf16(unit) => {
                let pairs = self.raw.chunks_exact(2);
                let mut units: Vec<u16> = pairs.map(|pair| unit([pair[0], pair[1]])).collect();
                units.pop_if(|last| (0xd800..0xdc00).contains(last));
                if at_end && units.is_empty() {
                    return Err(invalid("the UTF-16 text ends in the middle of a character"));
                }
                self.raw.drain(..units.len() * 2);
                self.decoded = String::from_utf16(&units)
                    .map_err(|_| invalid("the text is not valid UTF-16"))?
                    .into_bytes();
            }
        }
        if self.after_carriage_return || self.decoded.contains(&b'\r') {
            self.decoded.retain_mut(|byte| {
                let second_half = self.after_carriage_return && *byte == b'\n';
                self.after_carriage_return = *byte == b'\r';
                if self.after_carriage_return {
                    *byte = b'\n';
                }
                !second_half
            });
        }
        Ok(true)
    }
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

impl<R: Read> BufRead for Utf8Reader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.decoded.len() && self.refill()? {}
        Ok(&self.decoded[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
