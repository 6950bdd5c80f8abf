//! An image for each component: the user's, the official one, or one built from the native program.

use std::path::Path;

use kwok_api::{ErrorKind, shell};

use super::engine::Engine;
use crate::artifacts::{self, Artifacts, Need, Source, lock, remember};
use crate::image::Recipe;
use crate::runtime::Program;
use crate::{Error, Result};

/// Only Linux's own programs can run in a container.
const CAN_BUILD: bool = cfg!(target_os = "linux");

/// Where a component's image comes from.
enum Origin {
    /// The user's choice, for which nothing else will do.
    Named(String),
    Official(String),
    Built,
}

fn origin(need: &Need, artifacts: &Artifacts) -> Result<Origin> {
    if let Some(image) = need.named_image() {
        if image.starts_with('-')
            || !image
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte))
        {
            return Err(Error::of(
                ErrorKind::Input,
                format!("{image:?} is not the name of an image"),
            ));
        }
        return Ok(Origin::Named(image.to_owned()));
    }
    let is_native = need.request.explicit().is_some()
        || matches!(artifacts.pin(), Some(Source::Local | Source::Conda));
    match need.image_name()? {
        Some(image) if !is_native => Ok(Origin::Official(image)),
        _ if CAN_BUILD => Ok(Origin::Built),
        _ => {
            let name = need.request.program.name;
            let message = format!("this system's {name} cannot run in a container");
            Err(Error::of(ErrorKind::Unsupported, message).hint(
                "pass --runtime binary, or name an image and set neither a binary nor KWOK_ARTIFACT_SOURCE",
            ))
        }
    }
}

pub(super) async fn provide(
    engine: &dyn Engine,
    need: &Need,
    artifacts: &Artifacts,
) -> Result<Program> {
    match origin(need, artifacts)? {
        Origin::Named(image) => match pull(engine, &image, artifacts).await {
            Ok(()) => Ok(published(need, image)),
            Err(error) => Err(error.hint(
                "check the name and `docker login`, or load the image into the engine yourself",
            )),
        },
        Origin::Official(image) => match pull(engine, &image, artifacts).await {
            Ok(()) => Ok(published(need, image)),
            Err(failure) if !CAN_BUILD => Err(failure.hint(
                "check the engine's network and proxy, name a mirror in KWOK_KUBE_IMAGE_PREFIX, or pass --runtime binary",
            )),
            Err(failure) => {
                let program = build(engine, need, artifacts).await.map_err(|error| {
                    error.during(format_args!("{failure}\nbuilding it instead"))
                })?;
                artifacts.reporter().warn(format!(
                    "{failure}; using an image built from the native program"
                ));
                Ok(program)
            }
        },
        Origin::Built => build(engine, need, artifacts).await,
    }
}

/// What [`provide`] would give, and a line on how, without asking the engine.
pub(super) async fn preview(
    executable: &str,
    need: &Need,
    artifacts: &Artifacts,
) -> Result<(Program, String)> {
    match origin(need, artifacts)? {
        Origin::Named(image) | Origin::Official(image) => Ok((
            published(need, image.clone()),
            format!("{executable} pull {}\n", shell::quote(&image)),
        )),
        Origin::Built => {
            let artifacts::Preview { binary, fetch } = artifacts.preview(&need.request).await?;
            let name = built_name(need);
            let image = format!("{}:<hash>", repository(name));
            let fetch = fetch.map(shell::comment).unwrap_or_default();
            let text = fetch
                + &shell::comment(format_args!("Build {image} from {}", binary.path.display()));
            Ok((
                Program {
                    binary: None,
                    image: Some(image),
                    command: vec![entrypoint(name)],
                    version: binary.version,
                },
                text,
            ))
        }
    }
}

/// As with upstream, an image has its program on its `PATH`, and its tag is its version.
fn published(need: &Need, image: String) -> Program {
    let tag = image
        .split('@')
        .next()
        .and_then(|name| name.rsplit('/').next()?.split_once(':'))
        .map(|(_, tag)| tag);
    let version = tag.and_then(artifacts::reported_version);
    Program {
        binary: None,
        command: vec![need.request.program.name.to_owned()],
        image: Some(image),
        version,
    }
}

async fn pull(engine: &dyn Engine, image: &str, artifacts: &Artifacts) -> Result<()> {
    if engine.has_image(image).await? {
        return Ok(());
    }
    let task = artifacts.reporter().begin(format!("Pulling {image}"));
    engine
        .pull(image, &task)
        .await
        .map_err(|error| error.during(format_args!("cannot pull {image}")))
}

fn built_name(need: &Need) -> &'static str {
    let is_own =
        need.request.program == artifacts::Program::SIMULATOR && need.request.explicit().is_none();
    if is_own {
        "kwokctl"
    } else {
        need.request.program.name
    }
}

/// Under `localhost`, every engine reads the name alike and none looks for it in a registry.
fn repository(name: &str) -> String {
    format!("localhost/kwok/{name}")
}

fn entrypoint(name: &str) -> String {
    format!("/usr/local/bin/{name}")
}

async fn build(engine: &dyn Engine, need: &Need, artifacts: &Artifacts) -> Result<Program> {
    let binary = artifacts.get(&need.request).await?;
    let name = built_name(need);
    let mut recipe = Recipe::new(&entrypoint(name));
    recipe.program(&binary.path, &entrypoint(name))?;
    if need.shell {
        recipe.shell()?;
    }
    // Remembering the name saves reading the program again just to learn its hash.
    let memory = artifacts
        .cache_dir()
        .join("images-v1")
        .join(recipe.fingerprint()?);
    let _lock = lock(&memory).await?;
    let image = match std::fs::read_to_string(&memory) {
        Ok(image) if engine.has_image(&image).await? => image,
        _ => {
            let _task = artifacts
                .reporter()
                .begin(format!("Building an image of {name}"));
            let (archive, image) = write(recipe, name, artifacts.cache_dir()).await?;
            if !engine.has_image(&image).await? {
                engine
                    .load(archive)
                    .await
                    .map_err(|error| error.during(format_args!("cannot load {image}")))?;
            }
            remember(&memory, &image)?;
            image
        }
    };
    Ok(Program {
        binary: None,
        image: Some(image),
        command: vec![entrypoint(name)],
        version: binary.version,
    })
}

async fn write(
    recipe: Recipe,
    name: &'static str,
    directory: &Path,
) -> Result<(std::fs::File, String)> {
    // The file has no name, so nothing can leave it behind.
    let mut archive = tempfile::tempfile_in(directory)?;
    let writing = tokio::task::spawn_blocking(move || {
        let image = recipe.write(&mut archive, |hash| format!("{}:{hash}", repository(name)))?;
        Ok((archive, image))
    });
    writing.await.map_err(std::io::Error::other)?
}
