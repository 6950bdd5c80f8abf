use std::path::Path;
use std::time::Duration;

use kwok_api::kwokctl::{Additions, KwokctlConfiguration};
use serde_json::Value;

use crate::files;
use crate::kubeconfig::UserKubeconfig;
use crate::process::Identity;

/// What the user asked for.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct ClusterSpec {
    /// Files, variables and flags together, without defaults.
    pub config: KwokctlConfiguration,
    /// The rest of `config`.
    pub additions: Additions,
    /// The simulator's configuration: stages and the like.
    pub documents: Vec<Value>,
    /// Objects to create in the cluster, such as CRDs.
    pub manifests: Vec<Value>,
    /// The file that gets the cluster's context.
    pub kubeconfig: Option<UserKubeconfig>,
    /// The process whose end deletes the cluster.
    pub owner: Option<Identity>,
    /// Only remembered, to compare with a later creation's.
    pub nodes: Option<u64>,
    /// As `-v` counts it: 0 is INFO, and lower says more.
    pub verbosity: i32,
    /// For readiness, once the programs are there.
    pub wait: Duration,
}

impl ClusterSpec {
    /// Never the one that `--from-kubeconfig` names: its current context is the user's way in, and stays.
    pub(super) fn kubeconfig_to_edit(&self) -> Option<&UserKubeconfig> {
        let real = |path: &Path| files::absolute(path).ok()?.canonicalize().ok();
        let source = self.additions.options.from_kubeconfig.as_deref();
        let source = source.and_then(|it| real(Path::new(it)));
        let is_other = |it: &&UserKubeconfig| source.is_none() || source != real(it.target());
        self.kubeconfig.as_ref().filter(is_other)
    }
}
