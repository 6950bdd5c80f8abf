//! Writes a cluster's objects to a file, one page at a time.

use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::write::GzEncoder;
use kwok_api::yaml;
use kwok_client::{Client, Discovery, Page, Pages, Request, Resource};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;

use super::{FORMAT, HEADER, REDACTED, TRAILER, scope, type_of};
use crate::{Error, Progress, remove, text};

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
pub struct SaveOptions {
    pub purpose: Purpose,
    /// Resource names as kubectl takes them; none means the default kinds.
    pub filter: Vec<String>,
    pub page_size: u32,
    /// Pages fetched ahead of the one being written.
    pub pages_ahead: usize,
}

/// Writes a new file that only the user can read, and returns how many objects it holds. The file
/// appears whole or not at all. A name that ends in `.gz` or `.tgz` is compressed.
pub async fn save(
    client: &Client,
    path: &Path,
    options: &SaveOptions,
    progress: &dyn Progress,
) -> Result<u64, Error> {
    let cannot_write = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => Error::with_hint(
            format!("{} already exists", path.display()),
            "a snapshot never replaces a file; choose another --path",
        ),
        _ => Error::new(format!("cannot write {}: {error}", path.display())),
    };
    if path.symlink_metadata().is_ok() {
        return Err(cannot_write(io::ErrorKind::AlreadyExists.into()));
    }
    let resources = select(&client.discover().await?, options, progress);
    let directory = path
        .parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."));
    std::fs::create_dir_all(directory).map_err(cannot_write)?;
    let partial =
        NamedTempFile::with_prefix_in(".kwok-snapshot-", directory).map_err(cannot_write)?;

    let (sender, pages) = mpsc::channel(options.pages_ahead.max(1));
    let file = partial.as_file().try_clone().map_err(cannot_write)?;
    let compress = path
        .extension()
        .is_some_and(|extension| extension == "gz" || extension == "tgz");
    let writer_options = options.clone();
    let writer = tokio::task::spawn_blocking(move || -> io::Result<u64> {
        let count = if compress {
            let mut encoder = GzEncoder::new(&file, flate2::Compression::fast());
            let count = write_pages(pages, &writer_options, &mut encoder)?;
            encoder.finish().map(|_| count)?
        } else {
            write_pages(pages, &writer_options, &mut &file)?
        };
        file.sync_all().map(|()| count)
    });
    progress.begin("Saving objects", None);
    let fetched = fetch(client, &resources, options, sender, progress).await;
    let count = writer
        .await
        .map_err(io::Error::other)
        .flatten()
        .map_err(cannot_write)?;
    fetched?;
    if count == 0 {
        return Err(Error::with_hint(
            "there is no object to save",
            "check --filter",
        ));
    }
    partial
        .persist_noclobber(path)
        .map_err(|error| cannot_write(error.error))?;
    Ok(count)
}

fn select(discovery: &Discovery, options: &SaveOptions, progress: &dyn Progress) -> Vec<Resource> {
    let mut resources: Vec<Resource> = Vec::new();
    for name in &options.filter {
        match discovery
            .by_name(name)
            .filter(|resource| discovery.allows(resource, "list"))
        {
            Some(resource) if resources.contains(resource) => {}
            Some(resource) => resources.push(resource.clone()),
            None => progress.warn(&format!(
                "--filter {name}: the cluster has no such resource"
            )),
        }
    }
    if options.filter.is_empty() {
        let wanted = |resource: &&Resource| {
            let (group, kind) = (resource.group(), resource.kind.as_str());
            ["list", "create"]
                .iter()
                .all(|verb| discovery.allows(resource, verb))
                && !scope::is_transient(group, kind)
                && (options.purpose == Purpose::Save || !scope::calls_a_server(group, kind))
        };
        resources.extend(discovery.preferred().filter(wanted).cloned());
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

/// Lists every kind as it was at the moment of the first list.
async fn fetch(
    client: &Client,
    resources: &[Resource],
    options: &SaveOptions,
    sender: mpsc::Sender<Page>,
    progress: &dyn Progress,
) -> Result<(), Error> {
    let mut moment: Option<String> = None;
    for resource in resources {
        let failed = |error: kwok_client::Error| {
            let message = format!("cannot list {}: {error}", resource.plural);
            match error.code() {
                Some(410) => Error::with_hint(
                    message,
                    "the save took longer than the server keeps history; narrow it with --filter",
                ),
                Some(403) => Error::with_hint(
                    message,
                    "name the resources that you may read with --filter",
                ),
                _ => Error::new(message),
            }
        };
        let list = Request::list(resource, "").query("limit", options.page_size);
        let (mut pages, mut next) = first_page(client, list, moment.as_deref(), resource, progress)
            .await
            .map_err(failed)?;
        while let Some(page) = next {
            moment.get_or_insert_with(|| page.resource_version().to_owned());
            progress.advance(page.raw_items().len() as u64);
            if sender.send(page).await.is_err() {
                // The writer has failed, and has the reason.
                return Ok(());
            }
            next = pages.next().await.map_err(failed)?;
        }
    }
    Ok(())
}

async fn first_page(
    client: &Client,
    list: Request,
    moment: Option<&str>,
    resource: &Resource,
    progress: &dyn Progress,
) -> Result<(Pages, Option<Page>), kwok_client::Error> {
    if let Some(moment) = moment {
        let exact = list
            .clone()
            .query("resourceVersion", moment)
            .query("resourceVersionMatch", "Exact");
        let mut pages = client.pages(exact);
        match pages.next().await {
            // An aggregated API, or a kind in an etcd of its own, counts its versions apart.
            Err(error) if matches!(error.code(), Some(400 | 410 | 422 | 500 | 504)) => {
                progress.warn(&format!(
                    "{} are saved from a later moment than the rest: {error}",
                    resource.plural
                ));
            }
            first => return Ok((pages, first?)),
        }
    }
    let mut pages = client.pages(list);
    let first = pages.next().await?;
    Ok((pages, first))
}

fn write_pages(
    mut pages: mpsc::Receiver<Page>,
    options: &SaveOptions,
    out: &mut dyn Write,
) -> io::Result<u64> {
    writeln!(out, "{HEADER}{FORMAT}")?;
    let (mut count, mut buffer) = (0, String::new());
    while let Some(page) = pages.blocking_recv() {
        for object in page.into_objects() {
            let mut object = object.map_err(io::Error::other)?;
            if options.filter.is_empty() && scope::belongs_to_the_cluster(&object) {
                continue;
            }
            remove(&mut object, "/metadata", "resourceVersion");
            if options.purpose == Purpose::Export(Secrets::Redact)
                && type_of(&object) == ("", "Secret")
            {
                redact(&mut object);
            }
            buffer.push_str("---\n");
            yaml::write_document(&mut buffer, &object);
            count += 1;
        }
        out.write_all(buffer.as_bytes())?;
        buffer.clear();
    }
    writeln!(out, "{TRAILER}{count}")?;
    Ok(count)
}

/// Keeps the keys, with the least value that the apiserver accepts.
fn redact(secret: &mut Value) {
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
