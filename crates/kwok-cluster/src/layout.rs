//! Names and paths: the work directory and one cluster's place in it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::{Error, Result};

/// `kwok-<name>-kube-controller-manager` must fit a file name, and `kwok-<name>-kwok-controller` the
/// 63 characters of a host name only on container runtimes, which the plan checks.
const MAX_NAME_LENGTH: usize = 100;

pub const DEFAULT_NAME: &str = "kwok";

/// A cluster's name, safe as a directory name and as part of a container's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterName(String);

impl FromStr for ClusterName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let safe = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_NAME_LENGTH
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if safe {
            return Ok(Self(name.to_owned()));
        }
        Err(Error::of(kwok_api::ErrorKind::Input, format!("{name:?} cannot be a cluster's name")).hint(format!(
            "use up to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-', starting with a letter or digit"
        )))
    }
}

impl ClusterName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The directory that holds the user's defaults, the download cache and every cluster.
#[derive(Clone, Debug)]
pub struct WorkDir(PathBuf);

impl WorkDir {
    /// `$KWOK_WORKDIR`, else `~/.kwok`, else `kwok` in the temporary directory.
    pub fn from_env() -> Result<Self> {
        Self::at(kwok_api::config::workdir())
    }

    /// The work directory at an absolute path.
    pub fn at(path: PathBuf) -> Result<Self> {
        // Components get their paths in YAML files and text arguments.
        if path.to_str().is_none() {
            return Err(Error::of(
                kwok_api::ErrorKind::Input,
                format!("the work directory {path:?} is not valid UTF-8"),
            )
            .hint("set KWOK_WORKDIR to another directory"));
        }
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The configuration that every command loads first.
    pub fn config_file(&self) -> PathBuf {
        self.0.join("kwok.yaml")
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub(crate) fn clusters(&self) -> PathBuf {
        self.0.join("clusters")
    }

    pub fn cluster(&self, name: &ClusterName) -> Layout {
        Layout {
            work_dir: self.clone(),
            name: name.clone(),
        }
    }

    /// The clusters that exist, sorted by name.
    pub fn list(&self) -> Result<Vec<Layout>> {
        let entries = match fs_err::read_dir(self.clusters()) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut clusters = Vec::new();
        for entry in entries {
            if let Ok(name) = entry?.file_name().to_string_lossy().parse() {
                clusters.push(self.cluster(&name));
            }
        }
        clusters.retain(|cluster| cluster.config_file().exists() || cluster.record_file().exists());
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(clusters)
    }
}

/// Where one cluster's files are on the host, and what its parts are called.
#[derive(Clone, Debug)]
pub struct Layout {
    work_dir: WorkDir,
    name: ClusterName,
}

impl Layout {
    pub fn name(&self) -> &ClusterName {
        &self.name
    }

    pub fn work_dir(&self) -> &WorkDir {
        &self.work_dir
    }

    /// `kwok-<name>`: the kubeconfig context, cluster and user, and the container network.
    pub fn project(&self) -> String {
        format!("kwok-{}", self.name)
    }

    /// The name, and host name, of a component's container.
    pub(crate) fn container(&self, component: &str) -> String {
        format!("{}-{component}", self.project())
    }

    pub fn dir(&self) -> PathBuf {
        self.work_dir.clusters().join(self.name.as_str())
    }

    pub(crate) fn join(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir().join(relative)
    }

    /// The resolved configuration, which is also the simulator's.
    pub fn config_file(&self) -> PathBuf {
        self.join("kwok.yaml")
    }

    /// The administrator's kubeconfig, for use on the host.
    pub fn kubeconfig(&self) -> PathBuf {
        self.join("kubeconfig.yaml")
    }

    /// The administrator's with a token in place of the certificate. Not every cluster has one.
    pub(crate) fn token_kubeconfig(&self, for_containers: bool) -> PathBuf {
        self.pki(match for_containers {
            true => "token-in-containers.kubeconfig",
            false => "token.kubeconfig",
        })
    }

    pub(crate) fn record_file(&self) -> PathBuf {
        self.join("cluster.json")
    }

    pub(crate) fn pki(&self, file: &str) -> PathBuf {
        self.join("pki").join(file)
    }

    pub(crate) fn etcd_data(&self) -> PathBuf {
        self.join("etcd")
    }

    /// The directory of its virtual clock, if it has one.
    pub(crate) fn clock(&self) -> PathBuf {
        self.join("clock")
    }

    pub(crate) fn log_file(&self, name: &str) -> PathBuf {
        self.join("logs").join(format!("{name}.log"))
    }

    /// A place beside the cluster's directory. No cluster's name starts with a dot.
    pub(crate) fn sibling(&self, purpose: &str) -> PathBuf {
        self.work_dir
            .clusters()
            .join(format!(".{}.{purpose}", self.name))
    }

    /// Where the directory is just before it appears, and just after it goes.
    pub(crate) fn leftovers(&self) -> [PathBuf; 2] {
        [self.sibling("new"), self.sibling("deleted")]
    }

    /// Whether a command is at work on this name, or one that was killed left something.
    pub(crate) fn has_leftovers(&self) -> bool {
        self.leftovers()
            .iter()
            .chain([&self.sibling("lock")])
            .any(|path| path.exists())
    }

    /// The command line that runs `words` on this cluster, for hints.
    pub fn command(&self, words: &str) -> String {
        match self.name.as_str() {
            DEFAULT_NAME => format!("kwokctl {words}"),
            name => format!("kwokctl --name {name} {words}"),
        }
    }

    /// Where the logs of a failed creation are kept.
    pub(crate) fn failure_logs(&self) -> PathBuf {
        self.work_dir.path().join("failed").join(self.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_in_paths_and_container_names() {
        for good in ["kwok", "A", "e2e_1.x-y", "7"] {
            assert_eq!(good.parse::<ClusterName>().unwrap().as_str(), good);
        }
        for bad in [
            "",
            ".",
            "..",
            "../x",
            "a/b",
            "-x",
            ".x",
            "a b",
            "é",
            "a\n",
            &"x".repeat(101),
        ] {
            assert!(bad.parse::<ClusterName>().is_err(), "{bad:?}");
        }
    }
}
