//! Tables as spreadsheets save them: any usual separator and encoding, a title above, empty rows.

use std::io::{BufRead, Cursor, Read};

use csv::{ReaderBuilder, StringRecord};
use kwok::{Error, ErrorKind, Result};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The first lines of a text, which tell its format, and the rest unread.
pub(super) struct Text {
    label: String,
    head: Vec<Vec<u8>>,
    rest: Box<dyn BufRead>,
}

/// The line that names a table's columns.
pub(super) struct Header {
    index: usize,
    separator: u8,
    /// In lower case.
    pub(super) columns: Vec<String>,
}

pub(super) fn mistake_at(label: &str, line: u64, message: impl std::fmt::Display) -> Error {
    Error::of(ErrorKind::Input, format!("{label}:{line}: {message}"))
}

impl Text {
    const HEAD_LINES: usize = 50;

    pub(super) fn new(bytes: impl Read + 'static, label: &str) -> Result<Self> {
        let unreadable = |error| Error::of(ErrorKind::Input, format!("{label}: {error}"));
        let mut rest = kwok_api::yaml::Utf8Reader::new(bytes).map_err(unreadable)?;
        let lines = rest.by_ref().split(b'\n').take(Self::HEAD_LINES);
        Ok(Self {
            label: label.to_owned(),
            head: lines.collect::<Result<_, _>>().map_err(unreadable)?,
            rest: Box::new(rest),
        })
    }

    pub(super) fn head(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        self.head.iter().map(|line| String::from_utf8_lossy(line))
    }

    /// The first of the lines that have the most of these columns, if any has one.
    pub(super) fn header(&self, known: &[&str]) -> Option<Header> {
        let lines = self.head.iter().enumerate();
        let readings = lines.flat_map(|(index, line)| {
            SEPARATORS.into_iter().filter_map(move |separator| {
                let cells = reader(separator, &line[..]).byte_records().next()?.ok()?;
                let name = |cell| unpadded(&String::from_utf8_lossy(cell)).to_lowercase();
                Some(Header {
                    index,
                    separator,
                    columns: cells.iter().map(name).collect(),
                })
            })
        });
        let score = |header: &Header| known.iter().filter(|name| header.has(name)).count();
        let readings = readings.filter(|header| score(header) > 0);
        readings.min_by_key(|header| std::cmp::Reverse(score(header)))
    }

    /// All of it, from the line of this index on.
    pub(super) fn lines_from(self, index: usize) -> impl BufRead {
        let mut head = self.head.get(index..).unwrap_or_default().join(&b'\n');
        head.push(b'\n');
        Cursor::new(head).chain(self.rest)
    }

    /// Calls `take` for each row below the header that is not empty.
    pub(super) fn each_row(
        self,
        header: &Header,
        required: &[&str],
        mut take: impl FnMut(&Cells<'_>) -> Result<()>,
    ) -> Result<()> {
        let label = self.label.clone();
        header.check(&label, required)?;
        let mut reader = reader(header.separator, self.lines_from(header.index));
        let mut record = StringRecord::new();
        let mut is_header = true;
        loop {
            let read = reader.read_record(&mut record);
            // A record's own position is that of the empty lines above it.
            let inside = record.iter().map(|cell| cell.matches('\n').count() as u64);
            let end = header.index as u64 + reader.position().line() - 1;
            let line = end.saturating_sub(inside.sum());
            match read {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) if matches!(error.kind(), csv::ErrorKind::Utf8 { .. }) => {
                    let error = mistake_at(&label, line, "the text is neither UTF-8 nor UTF-16");
                    return Err(error.hint("save the file as CSV UTF-8"));
                }
                Err(error) => return Err(mistake_at(&label, line, error)),
            }
            let is_empty = record.iter().all(|cell| cell.trim().is_empty());
            let is_comment = record.len() == 1 && record[0].starts_with('#');
            if std::mem::take(&mut is_header) || is_empty || is_comment {
                continue;
            }
            let cells = Cells {
                label: &label,
                line,
                header,
                record: &record,
            };
            cells.check_shape()?;
            take(&cells)?;
        }
    }
}

fn reader<R: Read>(separator: u8, text: R) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false);
    builder.flexible(true).from_reader(text)
}

/// A space after the separator hides a cell's quotes from the parser.
fn unpadded(cell: &str) -> &str {
    let trimmed = cell.trim();
    let quoted = trimmed
        .strip_prefix('"')
        .and_then(|it| it.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}

impl Header {
    pub(super) fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| name == column)
    }

    pub(super) fn line(&self) -> u64 {
        self.index as u64 + 1
    }

    fn check(&self, label: &str, required: &[&str]) -> Result<()> {
        let named: Vec<&str> = self.columns.iter().map(String::as_str).collect();
        if let Some(missing) = required.iter().find(|name| !self.has(name)) {
            let message = format!("there is no column `{missing}` among {}", named.join(", "));
            let others = named.iter().copied().filter(|it| !required.contains(it));
            let hint = match kwok_api::nearest(missing, others) {
                Some(near) => format!("if `{near}` is meant, rename it to `{missing}`"),
                None => format!("the required columns are {}", required.join(", ")),
            };
            return Err(mistake_at(label, self.line(), message).hint(hint));
        }
        let mut columns = named.iter().enumerate();
        match columns.find(|(at, name)| !name.is_empty() && named[..*at].contains(name)) {
            Some((_, name)) => {
                let error = mistake_at(label, self.line(), format!("two columns are `{name}`"));
                Err(error.hint("remove or rename one"))
            }
            None => Ok(()),
        }
    }
}

/// One row.
pub(super) struct Cells<'a> {
    label: &'a str,
    pub(super) line: u64,
    header: &'a Header,
    record: &'a StringRecord,
}

impl Cells<'_> {
    fn check_shape(&self) -> Result<()> {
        let columns = &self.header.columns;
        let named = columns.iter().rposition(|name| !name.is_empty());
        let (named, found) = (named.map_or(0, |at| at + 1), self.record.len());
        let mut surplus = self.record.iter().skip(named);
        if found < named || surplus.any(|cell| !cell.trim().is_empty()) {
            let message = format!("the row has {found} cells, and the header names {named}");
            let hint = "give each row a cell for each column, close any open quote, and quote a cell that holds the separator";
            return Err(mistake_at(self.label, self.line, message).hint(hint));
        }
        if self
            .all()
            .all(|(name, cell)| name.eq_ignore_ascii_case(cell))
        {
            let error = mistake_at(self.label, self.line, "the header is repeated");
            return Err(error.hint("remove this line"));
        }
        Ok(())
    }

    /// Each named column, with its cell.
    pub(super) fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        let names = self.header.columns.iter().map(String::as_str);
        let cells = names.zip(self.record.iter().map(unpadded));
        cells.filter(|(name, _)| !name.is_empty())
    }

    /// Empty if there is no such column.
    pub(super) fn text(&self, column: &str) -> &str {
        let cell = self.all().find(|(name, _)| *name == column);
        cell.map_or("", |(_, cell)| cell)
    }

    pub(super) fn mistake(&self, column: &str, message: impl std::fmt::Display) -> Error {
        mistake_at(self.label, self.line, format_args!("{column}: {message}"))
    }

    /// Reads a cell that holds a number, with or without a unit.
    pub(super) fn optional<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let text = self.text(column);
        if text.is_empty() {
            return Ok(None);
        }
        // Sheets with semicolons come from places where the dot groups thousands.
        let marks: &[char] = match self.header.separator {
            b';' => &[',', '.'],
            _ => &[','],
        };
        if may_group_thousands(text, marks) {
            let message = format!("`{text}` may have a decimal mark or a thousands separator");
            let hint = "write it with no thousands separator, or with other than three decimals";
            return Err(self.mistake(column, message).hint(hint));
        }
        let parsed = parse(text).or_else(|error| parse(&text.replacen(',', ".", 1)).or(Err(error)));
        parsed
            .map(Some)
            .map_err(|error| self.mistake(column, error))
    }

    pub(super) fn required<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T> {
        self.optional(column, parse)?.ok_or_else(|| {
            let error = self.mistake(column, "the cell is empty");
            error.hint("fill it in, or remove the row if it is a total or a note")
        })
    }
}

fn may_group_thousands(text: &str, marks: &[char]) -> bool {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    text.split_once(marks).is_some_and(|(before, after)| {
        let is_group = (1..=3).contains(&before.len()) && digits(before) == before.len();
        is_group && !before.starts_with('0') && digits(after) == 3
    })
}
