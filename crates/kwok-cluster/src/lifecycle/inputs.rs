//! Reads and checks the files and paths that a configuration names, before anything is changed.

use std::path::{Path, PathBuf};

use kwok_api::config;
use kwok_api::kwokctl::{Component, ComponentPatch, KwokctlConfiguration};
use serde_json::Value;

use super::spec::ClusterSpec;
use crate::error::bad_input;
use crate::plan::selection::Platform;
use crate::plan::settings::Settings;
use crate::{Result, files};

pub(super) struct Checked {
    pub(super) settings: Settings,
    pub(super) audit_policy: Option<Value>,
    pub(super) scheduler_config: Option<Value>,
}

pub(super) fn check(spec: &ClusterSpec, platform: &Platform) -> Result<Checked> {
    let config = anchored(spec.config.clone())?;
    let mut settings = Settings::resolve(config, &spec.additions, &spec.documents, platform)?;
    // Those of add-ons are known only now.
    let selection = &mut settings.components;
    let declared = selection.declared.iter_mut().map(|it| &mut it.component);
    anchor(declared, &mut selection.add_on_patches)?;
    let declared = selection.declared.iter().map(|it| &it.component);
    for own in declared.filter(|own| own.image.is_none()) {
        if let Some(binary) = own.binary.as_ref().filter(|binary| !binary.is_file()) {
            return Err(bad_input(format!(
                "the binary of the component {}, {}, is not a file",
                own.name,
                binary.display()
            )));
        }
    }
    let options = &settings.options;
    if let Some(name) = options
        .kube_apiserver_cert_sans
        .iter()
        .flatten()
        .find(|name| !name.is_ascii())
    {
        return Err(
            bad_input(format!("{name:?} cannot be a name in a certificate"))
                .hint("write it in its ASCII (xn--) form"),
        );
    }
    Ok(Checked {
        audit_policy: read_one(
            options.kube_audit_policy.as_deref(),
            "audit.k8s.io/",
            "Policy",
        )?,
        scheduler_config: read_one(
            options.kube_scheduler_config.as_deref(),
            "kubescheduler.config.k8s.io/",
            "KubeSchedulerConfiguration",
        )?,
        settings,
    })
}

/// Makes paths absolute, since later commands run in other directories.
pub(super) fn anchored(mut config: KwokctlConfiguration) -> Result<KwokctlConfiguration> {
    let options = &mut config.options;
    let locations = [
        &mut options.kubectl_binary,
        &mut options.etcdctl_binary,
        &mut options.etcdutl_binary,
        &mut options.etcd_binary_tar,
        &mut options.cache_dir,
    ];
    for location in locations
        .into_iter()
        .flatten()
        .filter(|location| !location.contains("://"))
    {
        *location = files::absolute(Path::new(location))?.display().to_string();
    }
    anchor(&mut config.components, &mut config.components_patches)?;
    Ok(config)
}

fn anchor<'a>(
    components: impl IntoIterator<Item = &'a mut Component>,
    patches: &'a mut [ComponentPatch],
) -> Result<()> {
    let patched = patches
        .iter_mut()
        .flat_map(|patch| &mut patch.extra_volumes);
    let mut paths: Vec<&mut PathBuf> = patched.map(|volume| &mut volume.host_path).collect();
    for component in components {
        paths.extend(
            component
                .volumes
                .iter_mut()
                .map(|volume| &mut volume.host_path),
        );
        paths.extend(&mut component.work_dir);
        if let Some(binary) = &mut component.binary {
            let is_bare = binary.components().count() == 1 && !binary.exists();
            let search = || {
                crate::artifacts::find_executable(
                    &crate::artifacts::search_path(),
                    binary.to_str()?,
                )
            };
            if let Some(found) = is_bare.then(search).flatten() {
                *binary = found;
            }
            paths.push(binary);
        }
    }
    for path in paths {
        *path = files::absolute(path)?;
    }
    Ok(())
}

fn read_one(path: Option<&str>, group: &str, kind: &str) -> Result<Option<Value>> {
    let Some(path) = path else { return Ok(None) };
    match config::read(path)?.as_slice() {
        [only] if only.kind() == kind && only.api_version().starts_with(group) => {
            Ok(Some(only.value.clone()))
        }
        [only] => Err(only
            .error("kind", format!("this must be a {kind} of {group}v1"))
            .into()),
        all => Err(bad_input(format!(
            "{path} holds {} documents, and must hold one {kind}",
            all.len()
        ))),
    }
}
