//! conda-forge, reached only through the user's own client, so that its mirrors and credentials apply.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::cache::{self, Cache};
use super::{Artifacts, Binary, Error, Preview, Request, find_executable};

const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];

pub(super) fn client(artifacts: &Artifacts) -> Option<PathBuf> {
    CLIENTS
        .iter()
        .find_map(|name| find_executable(&artifacts.path, name))
}

/// Package specifications, best first. The first names the cache entry.
fn specifications(request: &Request) -> Result<Vec<String>, Error> {
    let package = request.program.conda_package;
    if let Some((major, minor)) = request.floor() {
        return Ok(vec![format!("{package}>={major}.{minor}")]);
    }
    let wanted = request.wanted()?;
    let minor = format!("{package}={}.{}", wanted.major, wanted.minor);
    Ok(match wanted.patch {
        None => vec![minor],
        // conda-forge builds only some patches of each Kubernetes minor.
        Some(patch) if request.accepts_other_patches() => vec![format!("{minor}.{patch}"), minor],
        Some(patch) => vec![format!("{minor}.{patch}")],
    })
}

fn prefix(cache: &Cache, specification: &str) -> PathBuf {
    cache
        .root()
        .join("conda")
        .join(specification.replace(">=", "-from-").replace('=', "-"))
}

pub(super) fn destination(cache: &Cache, request: &Request) -> Result<PathBuf, Error> {
    Ok(prefix(cache, &specifications(request)?[0])
        .join("bin")
        .join(request.program.name))
}

pub(super) fn preview(cache: &Cache, request: &Request) -> Result<Preview, Error> {
    let path = destination(cache, request)?;
    Ok(Preview {
        fetch: Some(format!(
            "Install {} from conda-forge to {}",
            specifications(request)?[0],
            path.display()
        )),
        binary: Binary {
            path,
            version: Some(request.wanted()?.release()),
        },
    })
}

pub(super) async fn install(artifacts: &Artifacts, request: &Request) -> Result<PathBuf, Error> {
    let client = client(artifacts)
        .ok_or_else(|| Error::Conda("no micromamba, mamba or conda on PATH".to_owned()))?;
    let specifications = specifications(request)?;
    let prefix = prefix(&artifacts.cache, &specifications[0]);
    // One lock for all packages: the clients share a package cache, and fail when they meet in it.
    let staging = prefix.with_file_name("staging");
    let _lock = cache::lock(&staging).await?;
    if !prefix.exists() {
        let _task = artifacts
            .reporter
            .begin(format!("Installing {} from conda-forge", specifications[0]));
        // A client that outlived a killed kwokctl may still be writing to the old name.
        let _ = std::fs::remove_dir_all(&staging);
        fs_err::create_dir_all(&staging)?;
        let attempt = tempfile::tempdir_in(&staging)?;
        let mut result = Ok(());
        for (index, specification) in specifications.iter().enumerate() {
            let environment = attempt.path().join(index.to_string());
            result = create(&client, &environment, specification).await;
            if result.is_ok() {
                // These programs are self-contained, so their environment can be moved.
                fs_err::rename(&environment, &prefix)?;
                if index > 0 {
                    let wanted = &specifications[0];
                    artifacts.reporter.warn(format!(
                        "conda-forge has no {wanted}; using its newest {specification}"
                    ));
                }
                break;
            }
        }
        result?;
    }
    let program = request.program;
    let path = prefix.join("bin").join(program.name);
    if path.is_file() {
        Ok(path)
    } else {
        Err(Error::Conda(format!(
            "its package {} has no {}",
            program.conda_package, program.name
        )))
    }
}

async fn create(client: &Path, environment: &Path, specification: &str) -> Result<(), Error> {
    let name = client.file_name().unwrap_or_default().display();
    let output = tokio::process::Command::new(client)
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(environment)
        .arg(specification)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| Error::Conda(format!("cannot run {name}: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    let ending = lines[lines.len().saturating_sub(4)..].join(" ");
    Err(Error::Conda(format!(
        "{name} could not install {specification}: {ending}"
    )))
}
