//! What each step of a creation does, and what a dry run prints for it.

use base64::prelude::{BASE64_STANDARD, Engine};
use kwok_api::kwokctl::Volume;
use kwok_api::object::{name, text};
use kwok_api::shell::{self, comment};
use serde_json::Value;

use super::reaper;
use super::spec::ClusterSpec;
use crate::checkpoint::checkpoint;
use crate::control_plane::SetUp;
use crate::error::{Context, bad_input};
use crate::plan::Plan;
use crate::plan::placeholders::CA_BUNDLE;
use crate::plan::step::Step;
use crate::record::Phase;
use crate::{Cluster, Result, Watched, files, pki};

impl Cluster {
    /// Makes this cluster, which so far is only a record. `populate` is the caller's step.
    pub(super) async fn apply(
        &mut self,
        plan: &Plan,
        spec: &ClusterSpec,
        populate: impl AsyncFnOnce(&Cluster) -> Result<()>,
    ) -> Result<()> {
        let (layout, reporter) = (&self.layout.clone(), &self.reporter().clone());
        let (mut populate, mut _hold) = (Some(populate), None);
        checkpoint("claimed", reporter).await;
        for step in &plan.steps {
            match step {
                Step::StartReaper => reaper::start(&self.provider.launcher()?, layout)?,
                Step::CreateDirectory(path) => files::create_private_dir(path)?,
                Step::GeneratePki(hosts) => pki::generate(layout, hosts)?,
                Step::CreateClock => {
                    _hold = Some(kwok_clock::Clock::create(&layout.clock())?.hold()?);
                }
                Step::IssueCertificate { directory, hosts } => {
                    pki::issue_serving(layout, directory, hosts)?
                }
                Step::WriteFile { path, content } => files::write_private(path, content)?,
                Step::WriteKubeconfig { path, server } => {
                    let admin = pki::read_pair(layout, "admin")?;
                    files::write_private(
                        path,
                        pki::context(layout, server.clone(), admin)?.to_yaml(),
                    )?;
                }
                Step::IssueToken(kubeconfigs) => pki::issue_token(layout, kubeconfigs)?,
                Step::WriteManifests { path, objects } => {
                    let bundle = BASE64_STANDARD.encode(fs_err::read(layout.pki("ca.crt"))?);
                    let text =
                        serde_json::to_string(objects).context("cannot store the manifests")?;
                    files::write_private(path, text.replace(CA_BUNDLE, &bundle))?;
                }
                Step::WriteConfig(text) => files::write_private(&layout.config_file(), text)?,
                Step::PrepareVolume(volume) => prepare_volume(volume)?,
                Step::SetUp => {
                    let set_up = SetUp {
                        components: self.component_set(),
                        artifacts: &self.artifacts()?,
                        id: self.id(),
                        wait: spec.wait,
                    };
                    self.control_plane.set_up(&set_up).await?;
                }
                Step::Start => {
                    checkpoint("written", reporter).await;
                    tokio::try_join!(self.start_all(spec.wait), self.link_kubectl())?;
                    checkpoint("ready", reporter).await;
                }
                Step::Populate => {
                    let Some(populate) = populate.take() else {
                        continue;
                    };
                    tokio::select! {
                        populated = self.watching(Watched::All, populate(self)) => populated?,
                        Err(error) = self.untaint_ready_nodes() => return Err(error),
                    }
                }
                Step::AddContext => self.add_context(spec)?,
            }
        }
        checkpoint("context-added", reporter).await;
        self.enter(Phase::Created)
    }

    /// The same steps as shell-like text.
    pub(super) fn describe(&self, plan: &Plan, spec: &ClusterSpec) -> String {
        let layout = &self.layout;
        let describe = |step: &Step| match step {
            Step::StartReaper => {
                comment("Start the process that deletes the cluster when its owner ends")
            }
            Step::CreateDirectory(path) => format!("mkdir -p {}\n", shell::path(path)),
            Step::GeneratePki(_) => comment(format_args!(
                "Generate PKI to {}",
                layout.join("pki").display()
            )),
            Step::CreateClock => comment(format_args!(
                "Create a virtual clock in {}",
                layout.clock().display()
            )),
            Step::IssueCertificate { directory, .. } => comment(format_args!(
                "Issue a certificate to {}",
                directory.display()
            )),
            Step::WriteFile { path, content } => shell::here_document(path, content),
            Step::WriteKubeconfig { path, server } => comment(format_args!(
                "Save kubeconfig for {server} to {}",
                path.display()
            )),
            Step::IssueToken(_) => comment(format_args!(
                "Issue a token to {}",
                layout.join(pki::TOKEN_FILE).display()
            )),
            Step::WriteManifests { path, .. } => {
                comment(format_args!("Save manifests to {}", path.display()))
            }
            Step::WriteConfig(_) => comment(format_args!(
                "Save cluster config to {}",
                layout.config_file().display()
            )),
            Step::PrepareVolume(volume) if volume.host_path.starts_with(layout.dir()) => {
                String::new()
            }
            Step::PrepareVolume(volume) => comment(format_args!(
                "Check or create the volume {}",
                volume.host_path.display()
            )),
            Step::SetUp => self.control_plane.describe_set_up(self.component_set()),
            Step::Start => self.describe_start() + &describe_manifests(plan),
            Step::Populate => (spec.nodes.iter())
                .map(|nodes| comment(format_args!("Scale resource node to {nodes} replicas")))
                .collect(),
            Step::AddContext => (spec.kubeconfig_to_edit().into_iter())
                .map(|file| {
                    comment(format_args!(
                        "Add context {} to {}",
                        layout.project(),
                        file.target().display()
                    ))
                })
                .collect(),
        };
        plan.steps.iter().map(describe).collect()
    }
}

fn describe_manifests(plan: &Plan) -> String {
    let batches = plan.steps.iter().filter_map(|step| match step {
        Step::WriteManifests { objects, .. } => Some(objects),
        _ => None,
    });
    let is_crd = |object: &&Value| object["kind"] == "CustomResourceDefinition";
    let (crds, others): (Vec<_>, Vec<_>) = batches.flatten().partition(is_crd);
    let kinds: Vec<&str> = crds
        .iter()
        .map(|crd| text(&crd["spec"]["names"]["kind"]))
        .collect();
    let crds = (!kinds.is_empty()).then(|| format!("Init CRDs {}", kinds.join(",")));
    let others = others
        .iter()
        .map(|it| format!("Set up manifest for {} {}", text(&it["kind"]), name(it)));
    crds.into_iter().chain(others).map(comment).collect()
}

/// Creates what a volume's `pathType` asks for, and refuses a path that is missing or of another type.
fn prepare_volume(volume: &Volume) -> Result<()> {
    let path = &volume.host_path;
    let kind = volume.path_type.as_deref().unwrap_or_default();
    match kind {
        "DirectoryOrCreate" | "" if !path.exists() => fs_err::create_dir_all(path)?,
        "FileOrCreate" if !path.exists() => drop(fs_err::File::create_new(path)?),
        _ => {}
    }
    let metadata = fs_err::metadata(path)?;
    if (kind.starts_with("Directory") && !metadata.is_dir())
        || (kind.starts_with("File") && !metadata.is_file())
    {
        return Err(bad_input(format!(
            "the volume {} is not of the type {kind}",
            path.display()
        )));
    }
    Ok(())
}
