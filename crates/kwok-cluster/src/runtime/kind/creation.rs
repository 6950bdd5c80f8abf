//! Making the node, which is all that the `kind` program is needed for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use kwok_api::kwokctl::policy::{Distribution, Release};
use kwok_api::kwokctl::{DEFAULT_KUBE_VERSION, Options};
use kwok_api::progress::Reporter;
use kwok_api::shell;
use tokio::process::Command;

use super::node::Node;
use crate::artifacts::{Artifacts, Program, Request};
use crate::error::{Context, ErrorKind};
use crate::{Error, Layout, Result, files};

const DEFAULT_VERSION: &str = "v0.32.0";
/// The first that can build a node image from a release.
const OLDEST_VERSION: &str = "0.24";
const PROVIDER_VARIABLE: &str = "KIND_EXPERIMENTAL_PROVIDER";
/// In the cluster's directory.
pub(crate) const CONFIG_FILE: &str = "kind.yaml";
const QUOTED_LINES: usize = 12;

pub(crate) struct Creation<'a> {
    pub(crate) node: &'a Node,
    pub(crate) options: &'a Options,
    /// Those of our own static pods, which never pull.
    pub(crate) images: BTreeSet<&'a str>,
    /// The names under which the pods find each other.
    pub(crate) aliases: Vec<String>,
}

fn given(option: &Option<String>) -> Option<&str> {
    option.as_deref().filter(|text| !text.is_empty())
}

fn kube_release(options: &Options) -> Result<semver::Version> {
    let version = given(&options.kube_version).unwrap_or(DEFAULT_KUBE_VERSION);
    Ok(Request::new(Program::KUBE_APISERVER, version).release_version()?)
}

pub(crate) fn node_image(options: &Options) -> Result<String> {
    let prefix = given(&options.kind_node_image_prefix).unwrap_or("docker.io/kindest");
    Ok(match given(&options.kind_node_image) {
        Some(image) => image.to_owned(),
        None => format!(
            "{}/node:v{}",
            prefix.trim_end_matches('/'),
            kube_release(options)?
        ),
    })
}

pub(crate) fn kind_program(options: &Options) -> Result<Request> {
    let distribution = Distribution {
        name: "kind".to_owned(),
        oldest_version: Some(OLDEST_VERSION.to_owned()),
        release: Some(Release {
            url: "https://github.com/kubernetes-sigs/kind/releases/download/v{n}/kind-{os}-{arch}"
                .to_owned(),
            checksums: "{file}.sha256sum".to_owned(),
        }),
        ..Distribution::default()
    };
    let (program, version) = (
        Program::declared(&distribution, "KWOK_KIND_BINARY")?,
        given(&options.kind_version),
    );
    Ok(Request {
        version_chosen: version.is_some(),
        location: options.kind_binary.clone(),
        release_prefix: options.kind_binary_prefix.clone(),
        ..Request::new(program, version.unwrap_or(DEFAULT_VERSION))
    })
}

pub(crate) fn log_file(layout: &Layout) -> PathBuf {
    layout.log_file("kind")
}

impl Creation<'_> {
    fn create_args(&self, image: &str) -> Vec<String> {
        let layout = &self.node.layout;
        vec![
            "create".to_owned(),
            "cluster".to_owned(),
            format!("--config={}", layout.join(CONFIG_FILE).display()),
            format!("--name={}", layout.project()),
            format!("--image={image}"),
            // Otherwise it edits the user's.
            format!(
                "--kubeconfig={}",
                layout.join("kind-kubeconfig.yaml").display()
            ),
        ]
    }

    fn archive(&self) -> PathBuf {
        self.node.layout.join("image.tar")
    }

    fn load_args(&self) -> Vec<String> {
        let (archive, name) = (
            self.archive().display().to_string(),
            self.node.layout.project(),
        );
        vec![
            "load".to_owned(),
            "image-archive".to_owned(),
            archive,
            format!("--name={name}"),
        ]
    }

    pub(crate) async fn run(
        &self,
        artifacts: &Artifacts,
        reporter: &Reporter,
        wait: Duration,
    ) -> Result<()> {
        let kind = artifacts.get(&kind_program(self.options)?).await?.path;
        let image = node_image(self.options)?;
        self.node.claim().await?;
        self.provide_node_image(&kind, &image, reporter).await?;
        let task = reporter.begin("Creating the kind node");
        let mut args = self.create_args(&image);
        args.push(format!("--wait={}s", wait.as_secs().max(1)));
        self.kind(&kind, &args).await.map_err(|error| {
            error.hint("a kind node needs an engine that runs privileged containers, which the other runtimes do not")
        })?;
        drop(task);
        for image in &self.images {
            let _task = reporter.begin(format!("Loading {image} into the node"));
            // Through stdout, which also comes out of an engine's virtual machine.
            let mut save = self.node.command(&["save", image]);
            save.stdout(std::fs::File::from(fs_err::File::create(self.archive())?));
            self.node.finish(save, "save").await?;
            self.kind(&kind, &self.load_args()).await?;
        }
        files::remove(&self.archive())
    }

    async fn provide_node_image(
        &self,
        kind: &Path,
        image: &str,
        reporter: &Reporter,
    ) -> Result<()> {
        if self
            .node
            .call(&["image", "inspect", "--", image])
            .await
            .is_ok_and(|it| !it.is_empty())
        {
            return Ok(());
        }
        let task = reporter.begin(format!("Pulling {image}"));
        let mut pull = self.node.command(&["pull", "--quiet", "--", image]);
        pull.stdout(Stdio::null()).kill_on_drop(true);
        let Err(failure) = self.node.finish(pull, "pull").await else {
            return Ok(());
        };
        drop(task);
        if given(&self.options.kind_node_image).is_some() {
            return Err(failure.hint("check the name, or load the image into the engine yourself"));
        }
        // Not every patch release has a published image.
        let _task = reporter.begin(format!("Building {image}"));
        let version = format!("v{}", kube_release(self.options)?);
        let args = [
            "build",
            "node-image",
            "--type=release",
            "--image",
            image,
            &version,
        ];
        self.kind(kind, &args.map(str::to_owned))
            .await
            .map_err(|error| {
                let error = error.during(format_args!("{failure}\nbuilding it instead"));
                error.hint("name a published image with --kind-node-image")
            })
    }

    async fn kind(&self, program: &Path, args: &[String]) -> Result<()> {
        let path = log_file(&self.node.layout);
        let log = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(&path)?;
        let (start, log) = (log.metadata()?.len(), std::fs::File::from(log));
        let mut command = Command::new(program);
        command
            .args(args)
            .env(PROVIDER_VARIABLE, self.node.engine.executable);
        // kind hands this machine's proxy to the apiserver, which must not reach its neighbours through it.
        let exempt = ["NO_PROXY", "no_proxy"]
            .into_iter()
            .filter_map(|it| std::env::var(it).ok());
        let exempt = exempt
            .filter(|it| !it.is_empty())
            .take(1)
            .chain(self.aliases.iter().cloned());
        let proxies = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
        if proxies.iter().any(|it| std::env::var_os(it).is_some()) {
            command.env("NO_PROXY", exempt.collect::<Vec<_>>().join(","));
        }
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true);
        let status = command
            .status()
            .await
            .context(format_args!("cannot run {}", program.display()))?;
        if status.success() {
            return Ok(());
        }
        let output = fs_err::read(&path)?;
        let output = String::from_utf8_lossy(output.get(start as usize..).unwrap_or_default());
        let message = format!("kind {} {} failed:{}", args[0], args[1], excerpt(&output));
        Err(Error::of(ErrorKind::Refused, message))
    }

    pub(crate) fn describe(&self) -> String {
        let engine = self.node.engine.executable;
        let kind = |args: Vec<String>| {
            let words: Vec<_> = args.iter().map(|arg| shell::quote(arg)).collect();
            format!("{PROVIDER_VARIABLE}={engine} kind {}\n", words.join(" "))
        };
        let image = node_image(self.options).unwrap_or_default();
        let mut text = format!("{engine} pull {}\n", shell::quote(&image));
        text += &kind(self.create_args(&image));
        for image in &self.images {
            text += &format!(
                "{engine} save {} >{}\n",
                shell::quote(image),
                shell::path(self.archive())
            );
            text += &kind(self.load_args());
        }
        text
    }
}

/// kind's own complaint, and the end of the output of the command that it quotes.
fn excerpt(output: &str) -> String {
    let lines: Vec<&str> = output
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(QUOTED_LINES));
    let complaint = earlier.iter().filter(|line| line.starts_with("ERROR:"));
    complaint
        .chain(last)
        .map(|line| format!("\n  | {line:.400}"))
        .collect()
}
