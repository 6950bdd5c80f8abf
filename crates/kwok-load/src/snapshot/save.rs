//! Writes a cluster's objects to a file, one page at a time.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::write::GzEncoder;
use kwok_api::atomic::AtomicFile;
use kwok_api::object::{self, remove, text};
use kwok_api::progress::Reporter;
use kwok_api::{ErrorKind, duration, yaml};
use kwok_client::{Client, Discovery, Page, Resource, set_aside};
use serde_json::Value;
use tokio::sync::mpsc;

use super::format::{CLOCK_OFFSET, FORMAT, HEADER, REDACTED, TRAILER, type_of};
use super::{fetch, scope};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Everything of the user's.
    Save,
    /// For a simulated copy of any cluster: without webhooks and aggregated APIs.
    Export(Secrets),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    Redact,
    Include,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SaveSettings {
    pub purpose: Purpose,
    /// Resource names as kubectl takes them; none means the default kinds.
    pub filter: Vec<String>,
    pub page_size: u32,
    /// Pages fetched ahead of the one being written.
    pub pages_ahead: usize,
    /// Of the cluster's clock.
    #[doc(hidden)]
    pub clock_offset: Duration,
}

impl Default for SaveSettings {
    fn default() -> Self {
        Self {
            purpose: Purpose::Save,
            filter: Vec::new(),
            page_size: 500,
            pages_ahead: 2,
            clock_offset: Duration::ZERO,
        }
    }
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    pub objects: u64,
    /// Each group, kind or object that is not in the file because it cannot be read, with the reason.
    pub unread: Vec<String>,
}

/// Writes a new file that only the user can read, and warns of whatever cannot be read. The file
/// appears whole or not at all. A name that ends in `.gz` or `.tgz` is compressed.
pub async fn save_objects(
    client: &Client,
    path: &Path,
    settings: &SaveSettings,
    reporter: &Reporter,
) -> Result<Saved, kwok_api::Error> {
    Ok(run(client, path, settings, reporter).await?)
}

pub(super) async fn run(
    client: &Client,
    path: &Path,
    settings: &SaveSettings,
    reporter: &Reporter,
) -> Result<Saved, Error> {
    let cannot_write = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => kwok_api::Error::of(
            ErrorKind::AlreadyExists,
            format!("{} already exists", path.display()),
        )
        .hint("a snapshot never replaces a file; choose another --path"),
        _ => kwok_api::Error::from(error).during(format!("cannot write {}", path.display())),
    };
    if path.symlink_metadata().is_ok() {
        return Err(cannot_write(io::ErrorKind::AlreadyExists.into()).into());
    }
    let discovery = client.discover().await?;
    let resources = select(client, &discovery, settings, reporter).await;
    std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(cannot_write)?;
    let partial = AtomicFile::new(path).map_err(cannot_write)?;

    let (sender, pages) = mpsc::channel(settings.pages_ahead.max(1));
    let file = partial.file().try_clone().map_err(cannot_write)?;
    let compress = is_compressed(path);
    let writer_settings = settings.clone();
    let writer = tokio::task::spawn_blocking(move || -> io::Result<Saved> {
        let saved = if compress {
            let mut encoder = GzEncoder::new(&file, flate2::Compression::fast());
            let saved = write_pages(pages, &writer_settings, &mut encoder)?;
            encoder.finish().map(|_| saved)?
        } else {
            write_pages(pages, &writer_settings, &mut &file)?
        };
        file.sync_all().map(|()| saved)
    });
    let fetched = fetch::pages(client, &resources, settings.page_size, sender, reporter).await;
    let written = writer.await.map_err(io::Error::other).flatten();
    let (mut saved, unlisted) = (written.map_err(cannot_write)?, fetched?);
    if let (0, Some((name, error))) = (saved.objects, unlisted.first()) {
        return Err(kwok_api::Error::from(error.clone())
            .during(format!("cannot list {name}"))
            .into());
    }
    let groups = discovery
        .unavailable()
        .iter()
        .filter(|_| settings.filter.is_empty());
    // What the cluster's own metrics API serves is never saved.
    let groups = groups.filter(|(version, _)| !version.starts_with("metrics.k8s.io/"));
    let (forbidden, broken): (Vec<_>, Vec<_>) = groups
        .chain(&unlisted)
        .partition(|(_, error)| error.code() == Some(403));
    saved.unread.extend(
        broken
            .iter()
            .map(|(name, error)| format!("{name} cannot be listed: {error}")),
    );
    if !forbidden.is_empty() {
        let names: Vec<&str> = forbidden.iter().map(|(name, _)| name.as_str()).collect();
        saved
            .unread
            .push(format!("you may not list {}", names.join(", ")));
    }
    for unread in &saved.unread {
        reporter.warn(format_args!("not saved: {unread}"));
    }
    if saved.objects == 0 {
        return Err(
            kwok_api::Error::of(ErrorKind::NotFound, "there is no object to save")
                .hint("check --filter")
                .into(),
        );
    }
    partial.create().map_err(cannot_write)?;
    Ok(saved)
}

pub(crate) fn is_compressed(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "gz" || extension == "tgz")
}

pub(crate) async fn select(
    client: &Client,
    discovery: &Discovery,
    settings: &SaveSettings,
    reporter: &Reporter,
) -> Vec<Resource> {
    let stored = fetch::storage_versions(client, discovery).await;
    let as_stored = |resource: &Resource| {
        stored
            .get(&fetch::qualified_name(resource))
            .unwrap_or(resource)
            .clone()
    };
    let mut resources: Vec<Resource> = Vec::new();
    for name in &settings.filter {
        let Some(resource) = discovery
            .by_name(name)
            .filter(|it| discovery.allows(it, "list"))
        else {
            reporter.warn(format_args!(
                "--filter {name}: the cluster has no such resource"
            ));
            continue;
        };
        let names_version = name.split('.').nth(1) == resource.api_version.rsplit('/').next();
        let resource = if names_version {
            resource.clone()
        } else {
            as_stored(resource)
        };
        if !resources.contains(&resource) {
            resources.push(resource);
        }
    }
    if settings.filter.is_empty() {
        let wanted = |resource: &&Resource| {
            let (group, kind) = (resource.group(), resource.kind.as_str());
            ["list", "create"]
                .iter()
                .all(|verb| discovery.allows(resource, verb))
                && !scope::is_transient(group, kind)
                && (settings.purpose == Purpose::Save || !scope::calls_a_server(group, kind))
        };
        resources.extend(discovery.preferred().filter(wanted).map(as_stored));
        // Other tools create objects in the order of the file.
        resources.sort_by_key(|resource| match resource.kind.as_str() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "Pod" => 2,
            kind if scope::is_policy(resource.group(), kind) => 3,
            _ => 1,
        });
    }
    resources
}

fn write_pages(
    mut pages: mpsc::Receiver<Page>,
    settings: &SaveSettings,
    out: &mut dyn Write,
) -> io::Result<Saved> {
    writeln!(out, "{HEADER}{FORMAT}")?;
    if !settings.clock_offset.is_zero() {
        writeln!(
            out,
            "{CLOCK_OFFSET}{}",
            duration::format(settings.clock_offset)
        )?;
    }
    let (mut saved, mut buffer) = (Saved::default(), String::new());
    while let Some(page) = pages.blocking_recv() {
        for object in page.into_readable() {
            let mut object = match object {
                // One such object would make the whole file unreadable.
                Ok(object) if is_deeper(&object, yaml::MAX_DEPTH) => {
                    let (kind, key, limit) =
                        (text(&object["kind"]), object::key(&object), yaml::MAX_DEPTH);
                    saved.unread.push(format!(
                        "{kind} {key} is nested more than {limit} levels deep"
                    ));
                    continue;
                }
                Ok(object) => object,
                Err(unreadable) => {
                    saved.unread.push(unreadable.to_string());
                    continue;
                }
            };
            // A restore may be under way, or have been killed.
            let is_lasting = set_aside::undo(&mut object);
            if !is_lasting || (settings.filter.is_empty() && scope::belongs_to_the_cluster(&object))
            {
                continue;
            }
            remove(&mut object, "/metadata", "resourceVersion");
            if settings.purpose == Purpose::Export(Secrets::Redact)
                && type_of(&object) == ("", "Secret")
            {
                redact(&mut object);
            }
            buffer.push_str("---\n");
            yaml::write_document(&mut buffer, &object);
            saved.objects += 1;
        }
        out.write_all(buffer.as_bytes())?;
        buffer.clear();
    }
    writeln!(out, "{TRAILER}{}", saved.objects)?;
    Ok(saved)
}

pub(crate) fn is_deeper(value: &Value, levels: usize) -> bool {
    let is_too_deep = |child| levels == 0 || is_deeper(child, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(is_too_deep),
        Value::Object(fields) => fields.values().any(is_too_deep),
        _ => false,
    }
}

/// Keeps the keys, with the least value that the apiserver accepts.
pub(crate) fn redact(secret: &mut Value) {
    let mut values = Vec::new();
    let data = secret.get_mut("data").and_then(Value::as_object_mut);
    for (key, value) in data.into_iter().flatten() {
        let placeholder = match key.as_str() {
            ".dockerconfigjson" | ".dockercfg" => "{}",
            "ssh-privatekey" => "redacted",
            _ => "",
        };
        let encoded = std::mem::replace(value, STANDARD.encode(placeholder).into());
        let plain = STANDARD
            .decode(text(&encoded))
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        values.extend(plain);
        values.push(text(&encoded).to_owned());
    }
    // kubectl and other tools keep a copy of what they applied in an annotation.
    if let Some(Value::Object(annotations)) = secret.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, note| {
            let note = text(note);
            let is_copy = note.contains("\"data\"") || note.contains("\"stringData\"");
            let leaks = || {
                values
                    .iter()
                    .any(|value| value.len() >= 4 && note.contains(value.as_str()))
            };
            key == "kubernetes.io/service-account.name" || !(is_copy || leaks())
        });
    }
    secret["metadata"]["annotations"][REDACTED] = "true".into();
}
