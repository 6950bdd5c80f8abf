//! Reads and checks the files and paths that a configuration names, before anything is changed.

use std::path::{Path, PathBuf};

use kwok_api::config;
use kwok_api::kwokctl::{KwokctlConfiguration, Volume};
use serde_json::Value;

use super::ClusterSpec;
use crate::plan::settings::Settings;
use crate::{Error, Result, files};

pub(super) struct Checked {
    pub(super) settings: Settings,
    pub(super) audit_policy: Option<Value>,
    pub(super) scheduler_config: Option<Value>,
}

pub(super) fn check(spec: &ClusterSpec) -> Result<Checked> {
    let settings = Settings::resolve(anchored(spec.config.clone())?, &spec.documents)?;
    for own in settings
        .own_components
        .iter()
        .filter(|own| own.image.is_none())
    {
        if let Some(binary) = own.binary.as_ref().filter(|binary| !binary.is_file()) {
            return Err(Error::new(format!(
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
            Error::new(format!("{name:?} cannot be a name in a certificate"))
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
    let patched = config
        .components_patches
        .iter_mut()
        .flat_map(|patch| &mut patch.extra_volumes);
    let mut paths: Vec<&mut PathBuf> = patched.map(|volume| &mut volume.host_path).collect();
    for component in &mut config.components {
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
    Ok(config)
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
        all => Err(Error::new(format!(
            "{path} holds {} documents, and must hold one {kind}",
            all.len()
        ))),
    }
}

/// Creates what a volume's `pathType` asks for, and refuses a path that is missing or of another type.
pub(super) fn prepare_volume(volume: &Volume) -> Result<()> {
    if crate::runtime::volumes::is_in_engine(volume) {
        return Ok(());
    }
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
        return Err(Error::new(format!(
            "the volume {} is not of the type {kind}",
            path.display()
        )));
    }
    Ok(())
}
