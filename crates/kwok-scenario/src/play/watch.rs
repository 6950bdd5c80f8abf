//! Watches nodes, Jobs and pods, and can say that it has read all that the apiserver has sent.
//!
//! The clock does not wait for us, and `Client::updates` pauses in real time before it opens a watch
//! again, which at a thousand times real time loses minutes. So these watches have no time limit,
//! and run on a thread of their own, whose sockets can be read dry.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use kwok::{Error, Result};
use kwok_api::object;
use kwok_client::{Client, Lean, Request, Resource, WatchEvent};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::measure::{Change, Seen};

const TEN_YEARS: u64 = 10 * 365 * 86400;

pub(super) struct Batch {
    pub(super) events: Vec<(Instant, Change, Seen)>,
    /// Of the last pod event so far.
    pub(super) pod_version: String,
}

/// Dropping it ends the thread.
pub(super) struct Watcher(mpsc::Sender<oneshot::Sender<Result<Batch>>>);

#[derive(Default)]
struct Inbox {
    events: RefCell<Vec<(Instant, Change, Seen)>>,
    pod_version: RefCell<String>,
    /// Chunks read so far.
    chunks: Cell<u64>,
    open_watches: Cell<usize>,
}

impl Watcher {
    pub(super) fn start(kubeconfig: PathBuf) -> Result<Self> {
        let (requests, mut asked) = mpsc::channel::<oneshot::Sender<Result<Batch>>>(1);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let serve = move || {
            runtime.block_on(async {
                let (inbox, mut reply) = (Inbox::default(), None);
                let answer = async {
                    loop {
                        reply = asked.recv().await;
                        if reply.is_none() {
                            return;
                        }
                        let batch = inbox.read_dry().await;
                        reply.take().map(|reply| reply.send(Ok(batch)));
                    }
                };
                let failure = tokio::select! {
                    biased;
                    error = inbox.follow_all(&kubeconfig) => error.during("events were missed"),
                    () = answer => return,
                };
                reply.map(|reply| reply.send(Err(failure.clone())));
                while let Some(reply) = asked.recv().await {
                    let _ = reply.send(Err(failure.clone()));
                }
            });
        };
        std::thread::Builder::new()
            .name("watch".into())
            .spawn(serve)?;
        Ok(Self(requests))
    }

    /// Whatever has come since the last call, and whatever lies in the sockets.
    pub(super) async fn collect(&self) -> Result<Batch> {
        let (reply, batch) = oneshot::channel();
        let _ = self.0.send(reply).await;
        batch
            .await
            .map_err(|_| Error::new("events were missed: the watch has ended"))?
    }
}

impl Inbox {
    const KINDS: usize = 3;

    async fn read_dry(&self) -> Batch {
        // Each yield polls the sockets, and moves data one task along on its way to us.
        const QUIET_TURNS: u32 = 6;
        let (mut quiet, mut chunks) = (0, self.chunks.get());
        // A flood is handed over in parts; the caller asks again until nothing comes.
        while quiet < QUIET_TURNS && self.events.borrow().len() < 1000 {
            if self.open_watches.get() < Self::KINDS {
                tokio::time::sleep(Duration::from_millis(1)).await;
                quiet = 0;
            }
            tokio::task::yield_now().await;
            let before = std::mem::replace(&mut chunks, self.chunks.get());
            quiet = if before == chunks { quiet + 1 } else { 0 };
        }
        Batch {
            events: self.events.take(),
            pod_version: self.pod_version.borrow().clone(),
        }
    }

    async fn follow_all(&self, kubeconfig: &std::path::Path) -> Error {
        let client = match Client::from_kubeconfig(kubeconfig, "kwokctl").await {
            Ok(client) => client,
            Err(error) => return error.into(),
        };
        let jobs = Resource::namespaced("batch/v1", "Job", "jobs");
        tokio::select! {
            error = self.follow(&client, Resource::nodes(), Seen::node) => error,
            error = self.follow(&client, jobs, Seen::job) => error,
            error = self.follow(&client, Resource::pods(), Seen::pod) => error,
        }
    }

    /// A watch that the server ends goes on from its last version. Any other end is a fault.
    async fn follow(&self, client: &Client, resource: Resource, read: fn(&Value) -> Seen) -> Error {
        let mut version = "0".to_owned();
        loop {
            if let Err(error) = self.watch(client, &resource, &mut version, read).await {
                return error.during(format_args!("the watch of {} failed", resource.plural));
            }
        }
    }

    async fn watch(
        &self,
        client: &Client,
        resource: &Resource,
        version: &mut String,
        read: fn(&Value) -> Seen,
    ) -> Result<()> {
        let request = Request::list(resource, "")
            .query("watch", true)
            .query("resourceVersion", &version)
            .query("timeoutSeconds", TEN_YEARS);
        let mut chunks = client.open(request).await?;
        self.open_watches.update(|open| open + 1);
        let mut buffer = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            self.chunks.update(|count| count + 1);
            let at = Instant::now();
            buffer.extend_from_slice(&chunk);
            let whole = buffer
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |end| end + 1);
            for line in buffer[..whole].split_inclusive(|byte| *byte == b'\n') {
                let (change, object): (_, Value) =
                    match serde_json::from_slice::<WatchEvent<Lean>>(line) {
                        Ok(WatchEvent::Added(object)) => (Change::Added, object.into()),
                        Ok(WatchEvent::Modified(object)) => (Change::Modified, object.into()),
                        Ok(WatchEvent::Deleted(object)) => (Change::Deleted, object.into()),
                        Ok(WatchEvent::Bookmark(_)) => continue,
                        Err(_) => {
                            return Err(Error::new(format!(
                                "{:.300}",
                                String::from_utf8_lossy(line).trim()
                            )));
                        }
                    };
                object::version(&object).clone_into(version);
                let seen = read(&object);
                if matches!(seen, Seen::Pod(_)) {
                    self.pod_version.replace(version.clone());
                }
                self.events.borrow_mut().push((at, change, seen));
            }
            buffer.drain(..whole);
        }
        self.open_watches.update(|open| open - 1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_has_fallen_behind_is_a_fault_and_is_not_listed_again() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let kubeconfig = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        });
        std::thread::spawn(move || {
            let event = json!({"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}});
            for mut stream in server.incoming().flatten() {
                let mut head = BufReader::new(&stream).lines().map_while(Result::ok);
                head.find(String::is_empty);
                let _ = writeln!(
                    stream,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{event}"
                );
            }
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let watcher = Watcher::start(file.path().to_owned()).unwrap();
        let error = loop {
            if let Err(error) = watcher.collect().await {
                break error.to_string();
            }
        };
        assert!(
            error.starts_with("events were missed") && error.contains("too old"),
            "{error}"
        );
    }
}
