//! A cluster made by the real kwokctl.

use std::cell::RefCell;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock, PoisonError, Weak};

use kwok_client::{Client, Method, Request};
use serde_json::Value;

use crate::{Cmd, Components, Sandbox, block_on, cache_dir, eventually};

/// A uniquely named cluster in a [`Sandbox`] of its own, whose methods it also has. It is deleted when dropped.
pub struct Cluster {
    name: String,
    sandbox: Sandbox,
    client: Mutex<Option<Client>>,
    _slot: Option<Arc<Slot>>,
}

impl Cluster {
    /// Runs `kwokctl create cluster` with the words of `flags`.
    #[track_caller]
    pub fn create(flags: &str) -> Self {
        Self::unborn().created(flags)
    }

    /// Likewise, with `config` as the text of a `--config` file.
    #[track_caller]
    pub fn with_config(config: &str, flags: &str) -> Self {
        let cluster = Self::unborn();
        cluster.write("config.yaml", config);
        cluster.created(&format!("--config config.yaml {flags}"))
    }

    /// A name and a sandbox, for a test that runs `create cluster` itself.
    pub fn unborn() -> Self {
        Self::in_slot(Some(Slot::acquire()))
    }

    /// One default cluster with three nodes for all light tests; it goes when the test process ends. Work in a
    /// [`Cluster::namespace`], and leave its nodes, stages and components as they are.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(|| Self::in_slot(None).created("--nodes 3"))
    }

    fn in_slot(slot: Option<Arc<Slot>>) -> Self {
        let sandbox = Sandbox::new();
        // What kwokctl has learnt about the components is kept from test to test.
        std::fs::create_dir_all(sandbox.workdir()).expect("the work directory");
        std::os::unix::fs::symlink(cache_dir(), sandbox.workdir().join("cache"))
            .expect("the cache link");
        // Containers and networks are named for the whole machine.
        Self {
            name: unique(&format!("t{}", std::process::id())),
            sandbox,
            client: Mutex::default(),
            _slot: slot,
        }
    }

    #[track_caller]
    fn created(self, flags: &str) -> Self {
        self.kwokctl("create cluster --wait 5m").words(flags).ok();
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster's directory.
    pub fn dir(&self) -> PathBuf {
        self.sandbox.cluster_dir(&self.name)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubeconfig.yaml")
    }

    /// `kwokctl --name NAME` with the words of `line`.
    #[track_caller]
    pub fn kwokctl(&self, line: &str) -> Cmd {
        self.sandbox.kwokctl("--name").arg(&self.name).words(line)
    }

    /// Likewise with another build of kwokctl.
    #[track_caller]
    pub fn kwokctl_at(&self, program: &Path, line: &str) -> Cmd {
        self.command(program)
            .args(["--name", &self.name])
            .words(line)
    }

    /// The real kubectl, as administrator, with the words of `line`.
    #[track_caller]
    pub fn kubectl(&self, line: &str) -> Cmd {
        self.command(Components::get().path("kubectl"))
            .env("KUBECONFIG", self.kubeconfig())
            .words(line)
    }

    /// `kubectl apply` of YAML or JSON text.
    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) {
        self.kubectl("apply --validate=false -f -")
            .stdin(manifest.to_string())
            .ok();
    }

    /// The administrator's client.
    pub fn client(&self) -> Client {
        let connect = || {
            block_on(Client::from_kubeconfig(&self.kubeconfig(), "kwok-tests")).expect("a client")
        };
        self.client
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(connect)
            .clone()
    }

    /// Sends one request. Far cheaper than kubectl, so this is the way to poll.
    pub fn send(&self, request: Request) -> Result<Value, kwok_client::Error> {
        block_on(self.client().send(request))
    }

    /// The object or list at an API path such as `/api/v1/nodes/node-000000`; `None` for a 404.
    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        eventually(&format!("an answer to GET {path}"), || {
            match self.send(Request::raw(Method::GET, path)) {
                Ok(object) => Ok(Some(object)),
                Err(error) if error.is_not_found() => Ok(None),
                Err(error) if error.is_transient() => Err(error),
                Err(error) => panic!("GET {path}: {error}"),
            }
        })
    }

    /// The items at an API path such as `/api/v1/namespaces/default/pods?labelSelector=app%3Dweb`.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let mut list = self
            .get(path)
            .unwrap_or_else(|| panic!("{path} is not served"));
        list["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Waits until the object at `path` exists and satisfies `check`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, path: &str, what: &str, mut check: impl FnMut(&Value) -> bool) -> Value {
        eventually(&format!("{path}: {what}"), || match self.get(path) {
            Some(object) if check(&object) => Ok(object),
            other => Err(other.unwrap_or_default().to_string()),
        })
    }

    #[track_caller]
    pub fn wait_gone(&self, path: &str) {
        eventually(&format!("{path} to go"), || {
            self.get(path)
                .map_or(Ok(()), |object| Err(object.to_string()))
        });
    }

    /// Waits until a pod is in `phase`, and returns it.
    #[track_caller]
    pub fn wait_phase(&self, namespace: &str, pod: &str, phase: &str) -> Value {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}");
        self.wait_for(&path, phase, |pod| pod["status"]["phase"] == phase)
    }

    /// Makes a namespace whose name starts with `prefix`, and returns once pods can be created in it.
    #[track_caller]
    pub fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        let namespace = serde_json::json!({"metadata": {"name": name}});
        self.send(Request::raw(Method::POST, "/api/v1/namespaces").json(&namespace))
            .expect("the namespace is made");
        self.wait_for(
            &format!("/api/v1/namespaces/{name}/serviceaccounts/default"),
            "exists",
            |_| true,
        );
        name
    }
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// One test's right to have clusters. A test with two holds one slot, so tests cannot wait for each other.
struct Slot;

static FREE_SLOTS: LazyLock<Mutex<usize>> = LazyLock::new(|| {
    Mutex::new(
        std::thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).clamp(2, 6)),
    )
});
static SLOT_FREED: Condvar = Condvar::new();

impl Slot {
    fn acquire() -> Arc<Self> {
        thread_local!(static HELD: RefCell<Weak<Slot>> = const { RefCell::new(Weak::new()) });
        HELD.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let free = FREE_SLOTS.lock().expect("no holder panics");
            *SLOT_FREED
                .wait_while(free, |free| *free == 0)
                .expect("no holder panics") -= 1;
            let slot = Arc::new(Slot);
            HELD.set(Arc::downgrade(&slot));
            slot
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *FREE_SLOTS.lock().expect("no holder panics") += 1;
        SLOT_FREED.notify_one();
    }
}
