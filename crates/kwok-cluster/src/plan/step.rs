//! The steps of a creation. A dry run prints this list, and a real run carries out the same one.

use std::path::PathBuf;

use kwok_api::kwokctl::Volume;
use serde_json::Value;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// The process that deletes an ephemeral cluster when its owner ends.
    StartReaper,
    CreateDirectory(PathBuf),
    /// With the names and addresses in the servers' certificates.
    GeneratePki(Vec<String>),
    /// A virtual one.
    CreateClock,
    IssueCertificate {
        directory: PathBuf,
        hosts: Vec<String>,
    },
    WriteFile {
        path: PathBuf,
        content: String,
    },
    /// The administrator's, with its certificates inside.
    WriteKubeconfig {
        path: PathBuf,
        server: String,
    },
    /// The administrator's, for the apiserver and in a kubeconfig for each of these paths and servers.
    IssueToken(Vec<(PathBuf, String)>),
    /// Kept, since they are applied again after an etcd restore.
    WriteManifests {
        path: PathBuf,
        objects: Vec<Value>,
    },
    /// The content of `kwok.yaml`.
    WriteConfig(String),
    PrepareVolume(Volume),
    /// What the control plane needs outside the cluster's directory, such as a kind node.
    SetUp,
    /// The control plane and the components, with the manifests in between.
    Start,
    /// Whatever the caller puts into a ready cluster, such as nodes.
    Populate,
    /// To the user's kubeconfig.
    AddContext,
}
