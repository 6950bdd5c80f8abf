//! The container that is a kind node, and the static pods on it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use kwok_api::object::{items, text};
use kwok_client::wait_for;
use serde_json::Value;
use tokio::process::Command;

use crate::error::{Context, ErrorKind};
use crate::{Error, Layout, Result, files};

/// Where the node has the cluster's directory.
pub(crate) const DIRECTORY: &str = "/etc/kwok";
pub(crate) const MANIFESTS: &str = "/etc/kubernetes/manifests";
const CLUSTER_LABEL: &str = "io.x-k8s.kind.cluster";
/// A kubelet that misses a change to a manifest finds it within 20 seconds.
const POD_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(300);
/// After this many, the kubelet's pauses grow to minutes.
const CRASHES: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Engine {
    /// The value of `--runtime`.
    pub(super) runtime: &'static str,
    /// The runtime that has the same engine without kind.
    pub(super) plain: &'static str,
    /// Also kind's name for it.
    pub(super) executable: &'static str,
    /// The variable with which kind is told to use another network.
    network_variable: Option<&'static str>,
}

const fn engine(
    runtime: &'static str,
    plain: &'static str,
    executable: &'static str,
    network_variable: Option<&'static str>,
) -> Engine {
    Engine {
        runtime,
        plain,
        executable,
        network_variable,
    }
}

const ENGINES: [Engine; 5] = [
    engine(
        "kind",
        "docker",
        "docker",
        Some("KIND_EXPERIMENTAL_DOCKER_NETWORK"),
    ),
    engine(
        "kind-podman",
        "podman",
        "podman",
        Some("KIND_EXPERIMENTAL_PODMAN_NETWORK"),
    ),
    engine("kind-nerdctl", "nerdctl", "nerdctl", None),
    engine("kind-lima", "lima", "nerdctl.lima", None),
    engine("kind-finch", "finch", "finch", None),
];

#[derive(Clone)]
pub(crate) struct Node {
    pub(super) layout: Layout,
    pub(super) engine: Engine,
}

/// The file of a static pod that is stopped. A kubelet passes over names that start with a dot.
pub(crate) fn parked_manifest(component: &str) -> String {
    format!(".{component}.yaml")
}

impl Node {
    /// `None` if `runtime` is not one of kind's.
    pub(crate) fn of(runtime: &str, layout: &Layout) -> Option<Self> {
        let engine = ENGINES.into_iter().find(|it| it.runtime == runtime)?;
        Some(Self {
            layout: layout.clone(),
            engine,
        })
    }

    pub(crate) fn name(&self) -> String {
        self.layout.container("control-plane")
    }

    /// Where the node has a file of the cluster's directory.
    pub(crate) fn path_of(layout: &Layout, path: &Path) -> Option<PathBuf> {
        Some(Path::new(DIRECTORY).join(path.strip_prefix(layout.dir()).ok()?))
    }

    pub(super) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.engine.executable);
        // In its own group, a Ctrl-C does not cut it off half-way.
        command.args(args).stdin(Stdio::null()).process_group(0);
        command
    }

    pub(super) async fn finish(&self, mut command: Command, what: &str) -> Result<String> {
        let engine = self.engine.executable;
        let child = command.stderr(Stdio::piped()).spawn();
        let child = child.context(format_args!("cannot run {engine}, which kind needs"))?;
        let output = child.wait_with_output().await?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if !output.status.success() {
            let message = format!("{engine} {what} failed: {}", text(&output.stderr));
            return Err(Error::of(ErrorKind::Refused, message));
        }
        Ok(text(&output.stdout))
    }

    pub(super) async fn call(&self, args: &[&str]) -> Result<String> {
        let mut command = self.command(args);
        command.stdout(Stdio::piped());
        self.finish(command, args[0]).await
    }

    async fn exec(&self, args: &[&str]) -> Result<String> {
        self.call(&[&["exec", &self.name()], args].concat()).await
    }

    /// `args` are the script's `$1` and onwards.
    async fn script(&self, script: &str, args: &[&str]) -> Result<()> {
        self.exec(&[&["sh", "-ec", script, "sh"], args].concat())
            .await
            .map(drop)
    }

    /// Whether kind has a node of this name, whoever made it; with `--all`, a stopped one too.
    async fn is_listed(&self, flags: &[&str]) -> Result<bool> {
        let filter = format!("--filter=label={CLUSTER_LABEL}={}", self.layout.project());
        Ok(!self
            .call(&[&["ps", "--quiet", &filter], flags].concat())
            .await?
            .is_empty())
    }

    pub(super) async fn is_running(&self) -> Result<bool> {
        self.is_listed(&[]).await
    }

    /// Exists once the name is known to be free. Holds the name of the network, if kind is about to make it.
    fn claim_file(&self) -> PathBuf {
        self.layout.join("kind-claim")
    }

    /// Refuses a name that is taken, and notes what [`Self::remove`] may remove.
    pub(super) async fn claim(&self) -> Result<()> {
        let project = self.layout.project();
        if self.is_listed(&["--all"]).await? {
            return Err(Error::of(
                ErrorKind::AlreadyExists,
                format!("kind already has a cluster {project}"),
            )
            .hint(format!(
                "choose another --name, or remove it with: kind delete cluster --name {project}"
            )));
        }
        let named = self
            .engine
            .network_variable
            .and_then(|it| std::env::var(it).ok());
        let network = named
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| "kind".to_owned());
        let is_new = !self.has_network(&network).await?;
        files::write_private(&self.claim_file(), if is_new { &network } else { "" })
    }

    async fn has_network(&self, name: &str) -> Result<bool> {
        let names = self.call(&["network", "ls", "--format={{.Name}}"]).await?;
        Ok(names.lines().any(|it| it == name))
    }

    /// An ephemeral cluster's directory may go before its node does. The node's mounts still tell.
    async fn mounts_our_directory(&self) -> bool {
        let inspected = self
            .call(&["inspect", "--type=container", &self.name()])
            .await;
        let inspected: Value =
            serde_json::from_str(&inspected.unwrap_or_default()).unwrap_or_default();
        let mut mounts = items(&inspected[0]["Mounts"]).iter();
        mounts.any(|mount| Path::new(text(&mount["Source"])) == self.layout.dir())
    }

    /// Removes the node if it is ours, and then the network if it was made for us and nobody else uses it.
    pub(super) async fn remove(&self) -> Result<()> {
        let claim = std::fs::read_to_string(self.claim_file()).ok();
        if self.is_listed(&["--all"]).await?
            && (claim.is_some() || self.mounts_our_directory().await)
        {
            self.call(&["rm", "--force", "--volumes", &self.name()])
                .await?;
        }
        let Some(network) = claim.filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        // An engine lets go of a network that only stopped containers are on, and they cannot start again.
        let users = format!("--filter=network={network}");
        let users = self.call(&["ps", "--all", "--quiet", &users]).await;
        if users.is_ok_and(|it| it.is_empty()) && self.has_network(&network).await? {
            // Another creation may have joined it since.
            let _ = self.call(&["network", "rm", &network]).await;
        }
        Ok(())
    }

    /// Starts the node unless it runs, and returns once it can be asked about its pods.
    pub(crate) async fn boot(&self) -> Result<()> {
        if !self.is_running().await? {
            self.call(&["start", &self.name()]).await?;
        }
        let ask = || self.exec(&["crictl", "ps", "--quiet"]);
        self.until("the node's container runtime does not answer", ask)
            .await
            .map(drop)
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        if self.is_running().await? {
            self.call(&["stop", &self.name()]).await?;
        }
        Ok(())
    }

    async fn until<T, F: Future<Output = Result<T>>>(
        &self,
        failure: &str,
        check: impl FnMut() -> F,
    ) -> Result<T> {
        wait_for(POD_LIMIT, POLL, check).await.map_err(|late| {
            let last = late.last.unwrap_or_else(|| Error::new("no answer"));
            let log = format!(
                "{} exec {} journalctl --unit kubelet",
                self.engine.executable,
                self.name()
            );
            let error = last.during(failure).with_kind(ErrorKind::TimedOut);
            error.hint(format!("see the kubelet's log with: {log}"))
        })
    }

    /// The IDs of a static pod's containers, newest first.
    pub(super) async fn containers(&self, component: &str, state: &str) -> Result<Vec<String>> {
        let label = format!("--label=io.kubernetes.pod.name={component}-{}", self.name());
        let listed = self
            .exec(&["crictl", "ps", "--quiet", state, &label])
            .await?;
        Ok(listed.split_whitespace().map(str::to_owned).collect())
    }

    pub(super) async fn pod_runs(&self, component: &str) -> Result<bool> {
        Ok(!self
            .containers(component, "--state=running")
            .await?
            .is_empty())
    }

    /// From inside, since a change to a shared folder wakes no watcher there.
    async fn rename_manifest(&self, from: &str, to: &str) -> Result<()> {
        let script = r#"cd "$1"; if [ -e "$2" ]; then mv "$2" "$3"; fi"#;
        self.script(script, &[MANIFESTS, from, to]).await
    }

    /// Returns once the pod runs, or has shown that it will not.
    pub(super) async fn start_pod(&self, component: &str) -> Result<()> {
        let ended = || self.containers(component, "--state=exited");
        let earlier = ended().await?;
        self.rename_manifest(&parked_manifest(component), &format!("{component}.yaml"))
            .await?;
        let crashed = tokio::sync::Mutex::new(BTreeSet::new());
        let has_begun = || async {
            let mut crashed = crashed.lock().await;
            crashed.extend(
                ended()
                    .await?
                    .into_iter()
                    .filter(|id| !earlier.contains(id)),
            );
            match crashed.len() >= CRASHES || self.pod_runs(component).await? {
                true => Ok(()),
                false => Err(Error::new("its pod has no running container")),
            }
        };
        self.until(&format!("cannot start {component}"), has_begun)
            .await
    }

    pub(crate) async fn stop_pod(&self, component: &str) -> Result<()> {
        self.rename_manifest(&format!("{component}.yaml"), &parked_manifest(component))
            .await?;
        let has_ended = || async {
            match self.pod_runs(component).await? {
                true => Err(Error::new("its container still runs")),
                false => Ok(()),
            }
        };
        self.until(&format!("cannot stop {component}"), has_ended)
            .await
    }

    /// Copies unpacked etcd data from the cluster's directory into the node, beside the data in use.
    pub(crate) async fn stage_etcd_data(&self, unpacked: &Path) -> Result<()> {
        let inside = Self::path_of(&self.layout, unpacked).unwrap_or_default();
        let script =
            r#"cd /var/lib; rm -rf etcd-old etcd-new; cp -R "$1" etcd-new; chmod 700 etcd-new"#;
        self.script(script, &[&inside.to_string_lossy()]).await
    }

    /// Puts the staged data in use, and keeps the old.
    pub(crate) async fn swap_etcd_data(&self) -> Result<()> {
        self.without_kubelet("mkdir -p etcd; mv etcd etcd-old; mv etcd-new etcd")
            .await
    }

    /// Undoes as much of [`Self::swap_etcd_data`] as was done.
    pub(crate) async fn put_etcd_data_back(&self) -> Result<()> {
        self.without_kubelet("if [ -d etcd-old ]; then rm -rf etcd; mv etcd-old etcd; fi")
            .await
    }

    pub(crate) async fn discard_spare_etcd_data(&self) -> Result<()> {
        self.script("cd /var/lib; rm -rf etcd-old etcd-new", &[])
            .await
    }

    /// A kubelet registers its node only when it starts, and the new data may lack the node.
    async fn without_kubelet(&self, change: &str) -> Result<()> {
        let script = format!(
            "trap 'systemctl start kubelet' EXIT; systemctl stop kubelet; cd /var/lib; {change}"
        );
        self.script(&script, &[]).await
    }
}
