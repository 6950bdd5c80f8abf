//! The clock's file, as memory that every process shares.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use kwok_api::{Context, Error, ErrorKind};

use crate::Result;

const MARK: &[u8] = b"kwok-rs clock, format 1\n";
const LENGTH: usize = size_of::<Fields>() + MARK.len();

/// The start of the file; the mark follows. The code in `guest/` reads the first field.
#[repr(C)]
pub(crate) struct Fields {
    offset_nanoseconds: AtomicU64,
    /// Virtual nanoseconds since 1970.
    last_skip: AtomicU64,
    /// Counts the processes that have registered, so that a driver need not list them at each step.
    arrivals: AtomicU64,
}

impl Fields {
    pub(crate) fn offset(&self) -> Duration {
        Duration::from_nanos(self.offset_nanoseconds.load(SeqCst))
    }

    /// A lower offset changes nothing.
    pub(crate) fn raise_offset(&self, offset: Duration, real_now: SystemTime) {
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.offset_nanoseconds
            .fetch_max(nanoseconds(offset), SeqCst);
        let now = (real_now + self.offset()).duration_since(SystemTime::UNIX_EPOCH);
        self.last_skip
            .store(nanoseconds(now.unwrap_or_default()), SeqCst);
    }

    pub(crate) fn last_skip(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.last_skip.load(SeqCst))
    }

    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals.load(SeqCst)
    }

    pub(crate) fn count_arrival(&self) {
        self.arrivals.fetch_add(1, SeqCst);
    }
}

#[derive(Debug)]
pub(crate) struct Page(NonNull<Fields>);

// SAFETY: the mapping belongs to no thread, and holds only atomics.
unsafe impl Send for Page {}
// SAFETY: as above.
unsafe impl Sync for Page {}

impl Page {
    pub(crate) fn new_file() -> Vec<u8> {
        [&[0; size_of::<Fields>()], MARK].concat()
    }

    pub(crate) fn map(path: &Path) -> Result<Self> {
        if fs_err::read(path)?.get(size_of::<Fields>()..) != Some(MARK) {
            let message = format!("{} is not a clock of this version", path.display());
            return Err(Error::of(ErrorKind::Io, message)
                .hint("use the kwokctl that made the cluster, or delete the cluster"));
        }
        let file = fs_err::File::options().read(true).write(true).open(path)?;
        let (access, start) = (libc::PROT_READ | libc::PROT_WRITE, std::ptr::null_mut());
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other memory.
        let address =
            unsafe { libc::mmap(start, LENGTH, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        NonNull::new(address.cast())
            .filter(|_| address != libc::MAP_FAILED)
            .map(Self)
            .ok_or_else(std::io::Error::last_os_error)
            .context(format_args!("cannot map {}", path.display()))
    }

    #[cfg(has_clock)]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }
}

impl std::ops::Deref for Page {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        // SAFETY: it is mapped until the drop, the file is long enough, and others change it atomically.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), LENGTH) };
    }
}
