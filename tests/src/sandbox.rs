//! A private home, work directory and kubeconfig.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use kwok_cluster::artifacts::DEFAULT_KUBE_VERSION;

use crate::{Cmd, Components, kwok_path, kwokctl_path, tail};

/// Waits for the end of its input, which also comes when the test process is killed.
const JANITOR: &str = r#"read -r _; "$1" delete cluster --all --force; cd /; rm -rf "$2""#;

/// Everything in it goes when it is dropped, clusters included. If the test is failing, their logs are shown first.
pub struct Sandbox {
    root: PathBuf,
    janitor: Option<Child>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::Builder::new()
            .prefix("kwok-test-")
            .tempdir()
            .expect("a temporary directory");
        let mut sandbox = Self {
            root: directory.path().canonicalize().expect("it exists"),
            janitor: None,
        };
        std::fs::create_dir(sandbox.home()).expect("a home directory");
        let mut janitor = sandbox
            .command("sh")
            .args(["-c", JANITOR, "sh"])
            .arg(kwokctl_path())
            .arg(&sandbox.root)
            .into_std();
        // In its own group it outlives a Ctrl-C.
        janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        sandbox.janitor = Some(janitor.spawn().expect("sh runs"));
        let _ = directory.keep();
        sandbox
    }

    /// A path in the sandbox, which is also every command's current directory.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// `KWOK_WORKDIR`.
    pub fn workdir(&self) -> PathBuf {
        self.path("home/.kwok")
    }

    pub fn cluster_dir(&self, name: &str) -> PathBuf {
        self.workdir().join("clusters").join(name)
    }

    /// `KUBECONFIG`: the user's file, which kwokctl edits.
    pub fn user_kubeconfig(&self) -> PathBuf {
        self.path("home/.kube/config")
    }

    /// Writes a file, with its directories, and returns its full path.
    #[track_caller]
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().expect("a directory"))
            .expect("the directory is made");
        std::fs::write(&path, content).expect("the file is written");
        path
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        let path = self.path(relative);
        std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Any program, in the private environment. kwokctl and the real components are on its `PATH`; the runtime is
    /// `binary` and the source `local`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        let components = Components::get();
        let mut command = Cmd::new(program).current_dir(&self.root);
        for (name, _) in std::env::vars_os() {
            if ["KWOK_", "KUBERNETES_", "ETCD"]
                .iter()
                .any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                command = command.env_remove(name);
            }
        }
        if components.kube_version != DEFAULT_KUBE_VERSION {
            command = command.env("KWOK_KUBE_VERSION", &components.kube_version);
        }
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let ours = [
            kwokctl_path().with_file_name(""),
            components.directory().to_owned(),
        ];
        let path = std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&inherited)))
            .expect("a PATH");
        command
            .env("HOME", self.home())
            .env("KWOK_WORKDIR", self.workdir())
            .env("KUBECONFIG", self.user_kubeconfig())
            .env("KWOK_RUNTIME", "binary")
            .env("KWOK_ARTIFACT_SOURCE", "local")
            .env("KUBEBUILDER_ASSETS", components.directory())
            .env("PATH", path)
            .env("NO_COLOR", "1")
    }

    /// `kwokctl` with the words of `line`.
    #[track_caller]
    pub fn kwokctl(&self, line: &str) -> Cmd {
        self.command(kwokctl_path()).words(line)
    }

    /// `kwok` with the words of `line`.
    #[track_caller]
    pub fn kwok(&self, line: &str) -> Cmd {
        self.command(kwok_path()).words(line)
    }

    /// `text` with this sandbox's and this machine's paths replaced by fixed names, for snapshots.
    pub fn mask(&self, text: impl ToString) -> String {
        let paths = [
            (self.workdir(), "[WORKDIR]"),
            (self.root.clone(), "[SANDBOX]"),
            (Components::get().directory().to_owned(), "[COMPONENTS]"),
            (kwokctl_path(), "[KWOKCTL]"),
        ];
        paths.iter().fold(text.to_string(), |text, (path, name)| {
            text.replace(&*path.to_string_lossy(), name)
        })
    }

    /// Prints the end of every component's log.
    pub fn show_logs(&self) {
        for cluster in self.kwokctl("get clusters").run().stdout.lines() {
            let kwokctl = || self.kwokctl("--name").arg(cluster);
            for component in kwokctl().words("get components").run().stdout.lines() {
                let log = kwokctl().args(["logs", component]).run();
                let count = if component == "kwok-controller" {
                    40
                } else {
                    8
                };
                eprintln!(
                    "----- {cluster}: {component}\n{}",
                    tail(&(log.stdout + &log.stderr), count)
                );
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let Some(mut janitor) = self.janitor.take() else {
            return;
        };
        if std::thread::panicking() {
            self.show_logs();
        }
        // Waiting closes its input.
        let _ = janitor.wait();
    }
}
