//! A member as its driver sees it, through files of /proc that need no right to trace.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use object::read::elf::FileHeader;
use object::{Endianness, ReadCache, elf::FileHeader64};

use crate::page::Page;
use crate::registry::after_name;

/// Its files stay open. They belong to this very process, and go blank when it ends or execs.
pub(crate) struct Process {
    pid: i32,
    maps: File,
    tasks: File,
    /// The link count of `tasks` when `threads` was listed.
    links: u64,
    threads: Vec<Thread>,
    last_awake: usize,
    is_go: bool,
}

struct Thread {
    id: i32,
    stat: File,
    /// Names the kernel function that it sleeps in.
    wchan: Option<File>,
}

impl Thread {
    /// `None` once it has gone. One that a debugger or a signal has stopped is not asleep.
    fn is_awake(&self) -> Option<bool> {
        // Enough for an id, a name and the state.
        let mut start = [0; 96];
        let length = self.stat.read_at(&mut start, 0).ok()?;
        let state = after_name(&start[..length]).first()?;
        Some(!b"SIZX".contains(state))
    }

    fn is_on_futex(&self) -> bool {
        let mut name = [0; 64];
        let read = self.wchan.as_ref().map(|it| it.read_at(&mut name, 0));
        read.is_some() && name.windows(5).any(|part| part == b"futex")
    }
}

/// The permissions of a line of `maps`, and its device and inode.
fn mapping(line: &str) -> Option<(&str, (&str, &str))> {
    let mut fields = line.split(' ');
    Some((fields.nth(1)?, (fields.nth(1)?, fields.next()?)))
}

fn is_go(pid: i32) -> Option<bool> {
    let program = &ReadCache::new(File::open(format!("/proc/{pid}/exe")).ok()?);
    let header = FileHeader64::<Endianness>::parse(program).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, program).ok()?;
    Some(sections.section_by_name(endian, b".go.buildinfo").is_some())
}

impl Process {
    /// `None` unless it maps this clock as the launcher does.
    pub(crate) fn prove(pid: i32, page: &Page) -> Option<Self> {
        // On an overlay, `stat` would give other numbers than `maps` does.
        let read = |file: &File| {
            let mut bytes = Vec::new();
            std::io::Read::read_to_end(&mut { file }, &mut bytes).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let own = read(&File::open("/proc/self/maps").ok()?)?;
        let start = format!("{:08x}-", page.address());
        let (_, clock) = mapping(own.lines().find(|line| line.starts_with(&start))?)?;

        let maps = File::open(format!("/proc/{pid}/maps")).ok()?;
        let is_clock = |line| mapping(line) == Some(("r--s", clock));
        read(&maps)?.lines().any(is_clock).then_some(())?;
        Some(Self {
            pid,
            maps,
            tasks: File::open(format!("/proc/{pid}/task")).ok()?,
            links: 0,
            threads: Vec::new(),
            last_awake: 0,
            is_go: is_go(pid) == Some(true),
        })
    }

    /// It still runs the program that was proved.
    pub(crate) fn is_present(&self) -> bool {
        matches!(self.maps.read_at(&mut [0], 0), Ok(1))
    }

    /// Zero once it has gone.
    pub(crate) fn cpu_time(&self) -> Duration {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // As clock_getcpuclockid makes it.
        let clock = !self.pid << 3 | 2;
        // SAFETY: it writes one timespec, to a place that is ours.
        unsafe { libc::clock_gettime(clock, &raw mut time) };
        Duration::new(time.tv_sec.cast_unsigned(), time.tv_nsec as u32)
    }

    /// Looks only at the thread that was last found awake.
    pub(crate) fn is_still_awake(&self) -> bool {
        self.threads.get(self.last_awake).and_then(Thread::is_awake) == Some(true)
    }

    pub(crate) fn is_awake(&mut self) -> bool {
        let links = self.tasks.metadata().map_or(0, |it| it.nlink());
        if links != self.links {
            let is_whole = self.list_threads();
            self.links = if is_whole { links } else { 0 };
            if !is_whole && self.is_present() {
                return true;
            }
        }
        for (index, thread) in self.threads.iter().enumerate() {
            match thread.is_awake() {
                Some(false) => continue,
                Some(true) => self.last_awake = index,
                // Another may have taken its place in the count.
                None => self.links = u64::MAX,
            }
            return true;
        }
        false
    }

    /// Whether every thread could be opened.
    fn list_threads(&mut self) -> bool {
        self.threads.clear();
        let Ok(entries) = std::fs::read_dir(format!("/proc/{}/task", self.pid)) else {
            return false;
        };
        entries.flatten().all(|entry| {
            let open = |name| File::open(entry.path().join(name)).ok();
            let id = entry.file_name().to_string_lossy().parse().ok();
            let thread = id.zip(open("stat")).map(|(id, stat)| Thread {
                id,
                stat,
                wchan: self.is_go.then(|| open("wchan")).flatten(),
            });
            thread.map(|thread| self.threads.push(thread)).is_some()
        })
    }

    /// Go uses SIGURG itself, so a spare one is harmless. Its timers are kept by the thread that
    /// polls the network, and its other idle threads would only go back to sleep.
    pub(crate) fn wake(&self) {
        if !self.is_present() {
            return;
        }
        for thread in self.threads.iter().filter(|it| !it.is_on_futex()) {
            // SAFETY: no memory is involved. Both ids must match, so a reused one reaches no stranger.
            unsafe { libc::syscall(libc::SYS_tgkill, self.pid, thread.id, libc::SIGURG) };
        }
    }
}
