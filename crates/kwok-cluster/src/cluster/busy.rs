//! Whether a cluster's components have work in hand.

use super::Cluster;

impl Cluster {
    /// Whether a thread of a component runs, or waits for a core or a disk. Only host processes on
    /// Linux can tell.
    #[doc(hidden)]
    pub fn is_busy(&self) -> bool {
        let processes = self.backends.host.processes().into_iter();
        let mut threads = processes
            .filter_map(|process| std::fs::read_dir(format!("/proc/{}/task", process.pid())).ok())
            .flat_map(Iterator::flatten);
        threads.any(|thread| {
            let stat = std::fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            // The state follows the program's name, which may hold anything.
            let state = stat.rsplit_once(") ").map(|(_, rest)| rest);
            state.is_some_and(|state| state.starts_with(['R', 'D']))
        })
    }
}
