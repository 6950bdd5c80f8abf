//! The revision in etcd's database file, which is also what a snapshot holds.
//!
//! The file is in bbolt's format 2: two header pages, then B+ trees. The root tree names the buckets.
//! The bucket `key` is ordered by revision, and `meta` has the revision of the last compaction. etcd
//! starts from the higher of the two, and answers "compacted" to whoever asks for anything below the latter.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAGIC: u32 = 0xED0C_DAED;
const FORMAT: u32 = 2;
const COMPACTED: &[u8] = b"finishedCompactRev";

/// A page starts with its id, kind, count of elements and count of further pages.
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
/// A bucket's value starts with its root page and a counter. With root 0, its one page follows in place.
const BUCKET_HEADER: usize = 16;
/// Far deeper than any tree, so that a damaged file cannot lead in a circle.
const MAX_DEPTH: usize = 32;

/// Offsets in a header page.
mod header {
    pub(super) const MAGIC: usize = 16;
    pub(super) const FORMAT: usize = 20;
    pub(super) const PAGE_SIZE: usize = 24;
    pub(super) const ROOT: usize = 32;
    pub(super) const FREE_LIST: usize = 48;
    pub(super) const PAGES: usize = 56;
    pub(super) const TRANSACTION: usize = 64;
    pub(super) const CHECKSUM: usize = 72;
    pub(super) const END: usize = 80;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Revisions {
    /// Of the newest write that is kept.
    pub(crate) written: u64,
    /// The one that etcd starts from.
    pub(crate) current: u64,
}

struct Entry {
    flags: u32,
    key: Vec<u8>,
    value: Vec<u8>,
}

struct Database {
    file: fs_err::File,
    header: [u8; header::END],
    page_size: u64,
}

/// Whether a file that starts with these bytes is such a database.
pub(crate) fn has_signature(start: &[u8]) -> bool {
    u32_at(start, header::MAGIC).is_ok_and(|magic| magic == MAGIC)
}

pub(crate) fn revisions(path: &Path) -> io::Result<Revisions> {
    let database = Database::open(fs_err::File::open(path)?)?;
    let mut buckets = database.buckets()?;
    let mut page = database.root_of(bucket(&mut buckets, b"key")?)?;
    for _ in 0..MAX_DEPTH {
        match children(&page)?.last() {
            Some(&last) => page = database.page(last)?,
            None => break,
        }
    }
    let revision = |bytes: &[u8]| slice(bytes, 0).map(u64::from_be_bytes);
    let newest = leaf_entries(&page)?.pop();
    let written = newest.map_or(Ok(0), |entry| revision(&entry.key))?;
    let meta = database.entries(database.root_of(bucket(&mut buckets, b"meta")?)?)?;
    let compaction = meta.iter().find(|entry| entry.key == COMPACTED);
    let compacted = compaction.map_or(Ok(0), |entry| revision(&entry.value))?;
    Ok(Revisions {
        written,
        current: written.max(compacted),
    })
}

/// Makes `revision` the current one, and all before it compacted. The file must be a copy that nothing
/// else has open. It loses a snapshot's checksum.
pub(crate) fn set_revision(path: &Path, revision: u64) -> io::Result<()> {
    let file = fs_err::File::options().read(true).write(true).open(path)?;
    let database = Database::open(file)?;
    let mut buckets = database.buckets()?;
    let meta = bucket(&mut buckets, b"meta")?;
    let mut entries = database.entries(database.root_of(meta)?)?;
    entries.retain(|entry| entry.key != COMPACTED);
    entries.push(Entry {
        flags: 0,
        key: COMPACTED.to_vec(),
        value: [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat(),
    });
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    meta.value = [&[0; BUCKET_HEADER][..], &leaf(&entries)].concat();

    // The new root goes after the last page.
    let (id, page_size) = (u64_at(&database.header, header::PAGES)?, database.page_size);
    let mut root = leaf(&buckets);
    let pages = (root.len() as u64).div_ceil(page_size);
    root[..8].copy_from_slice(&id.to_ne_bytes());
    root[12..PAGE_HEADER].copy_from_slice(&(pages as u32 - 1).to_ne_bytes());
    let file = database.file.file();
    file.write_all_at(&root, id * page_size)?;
    file.set_len((id + pages) * page_size)?;

    let mut header = database.header;
    let mut set = |at: usize, value: u64| header[at..at + 8].copy_from_slice(&value.to_ne_bytes());
    set(header::ROOT, id);
    set(header::PAGES, id + pages);
    // Without a list, bbolt works out which pages are free, as the old root now is.
    set(header::FREE_LIST, u64::MAX);
    let checksum = checksum(&header);
    header[header::CHECKSUM..].copy_from_slice(&checksum.to_ne_bytes());
    for page in [0, page_size] {
        file.write_all_at(&header[PAGE_HEADER..], page + PAGE_HEADER as u64)?;
    }
    Ok(())
}

impl Database {
    fn open(file: fs_err::File) -> io::Result<Self> {
        let read = |at| {
            let mut header = [0; header::END];
            file.file().read_exact_at(&mut header, at).map(|()| header)
        };
        let page_size = u64::from(u32_at(&read(0)?, header::PAGE_SIZE)?);
        let length = file.metadata()?.len();
        let is_sound = |header: &[u8; header::END]| {
            has_signature(header)
                && u32_at(header, header::FORMAT).is_ok_and(|format| format == FORMAT)
                && u64_at(header, header::CHECKSUM).is_ok_and(|sum| sum == checksum(header))
                && page_size >= header::END as u64
                && u64_at(header, header::PAGES).is_ok_and(|pages| pages <= length / page_size)
        };
        let header = [read(0)?, read(page_size)?]
            .into_iter()
            .filter(is_sound)
            .max_by_key(|header| u64_at(header, header::TRANSACTION).ok())
            .ok_or_else(unreadable)?;
        Ok(Self {
            file,
            header,
            page_size,
        })
    }

    fn page(&self, id: u64) -> io::Result<Vec<u8>> {
        let read = |pages: u64| {
            if id.saturating_add(pages) > u64_at(&self.header, header::PAGES)? {
                return Err(unreadable());
            }
            let mut bytes = vec![0; (pages * self.page_size) as usize];
            let file = self.file.file();
            file.read_exact_at(&mut bytes, id * self.page_size)?;
            Ok(bytes)
        };
        read(1 + u64::from(u32_at(&read(1)?, 12)?))
    }

    fn buckets(&self) -> io::Result<Vec<Entry>> {
        self.entries(self.page(u64_at(&self.header, header::ROOT)?)?)
    }

    fn root_of(&self, bucket: &Entry) -> io::Result<Vec<u8>> {
        match u64_at(&bucket.value, 0)? {
            0 => Ok(bucket.value.get(BUCKET_HEADER..).unwrap_or(&[]).to_vec()),
            id => self.page(id),
        }
    }

    /// Every entry of a small tree, which is a leaf or a branch over leaves.
    fn entries(&self, root: Vec<u8>) -> io::Result<Vec<Entry>> {
        let children = children(&root)?;
        if children.is_empty() {
            return leaf_entries(&root);
        }
        let mut entries = Vec::new();
        for child in children {
            entries.extend(leaf_entries(&self.page(child)?)?);
        }
        Ok(entries)
    }
}

fn bucket<'a>(buckets: &'a mut [Entry], name: &[u8]) -> io::Result<&'a mut Entry> {
    let found = buckets.iter_mut().find(|bucket| bucket.key == name);
    found.ok_or_else(unreadable)
}

/// Where each element of a page starts; none if the page is not of this kind.
fn elements(page: &[u8], kind: u16) -> io::Result<impl Iterator<Item = usize>> {
    let [found, count] = [8, 10].map(|at| slice(page, at).map(u16::from_ne_bytes));
    let count = if found? == kind { count? } else { 0 };
    Ok((0..usize::from(count)).map(|index| PAGE_HEADER + index * ELEMENT))
}

fn children(page: &[u8]) -> io::Result<Vec<u64>> {
    elements(page, BRANCH)?
        .map(|at| u64_at(page, at + 8))
        .collect()
}

fn leaf_entries(page: &[u8]) -> io::Result<Vec<Entry>> {
    if slice(page, 8)? != LEAF.to_ne_bytes() {
        return Err(unreadable());
    }
    let entry = |at: usize| {
        let key = at + u32_at(page, at + 4)? as usize;
        let value = key + u32_at(page, at + 8)? as usize;
        let end = value + u32_at(page, at + 12)? as usize;
        let bytes = |from, to| page.get(from..to).ok_or_else(unreadable);
        Ok(Entry {
            flags: u32_at(page, at)?,
            key: bytes(key, value)?.to_vec(),
            value: bytes(value, end)?.to_vec(),
        })
    };
    elements(page, LEAF)?.map(entry).collect()
}

/// A leaf with id 0 and no further pages.
fn leaf(entries: &[Entry]) -> Vec<u8> {
    let mut page = vec![0; PAGE_HEADER];
    page[8..10].copy_from_slice(&LEAF.to_ne_bytes());
    page[10..12].copy_from_slice(&(entries.len() as u16).to_ne_bytes());
    let mut content = Vec::new();
    for (index, Entry { flags, key, value }) in entries.iter().enumerate() {
        let distance = (entries.len() - index) * ELEMENT + content.len();
        page.extend(flags.to_ne_bytes());
        for number in [distance, key.len(), value.len()] {
            page.extend((number as u32).to_ne_bytes());
        }
        content.extend_from_slice(key);
        content.extend_from_slice(value);
    }
    [page, content].concat()
}

/// FNV-1a.
fn checksum(header: &[u8; header::END]) -> u64 {
    let covered = header[header::MAGIC..header::CHECKSUM].iter();
    covered.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn slice<const N: usize>(bytes: &[u8], at: usize) -> io::Result<[u8; N]> {
    let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
    found.copied().ok_or_else(unreadable)
}

fn u32_at(bytes: &[u8], at: usize) -> io::Result<u32> {
    slice(bytes, at).map(u32::from_ne_bytes)
}

fn u64_at(bytes: &[u8], at: usize) -> io::Result<u64> {
    slice(bytes, at).map(u64::from_ne_bytes)
}

fn unreadable() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its layout is not etcd's")
}
