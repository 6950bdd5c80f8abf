//! The user's Docker settings, which bollard does not read: the current context, and registry credentials.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use base64::Engine;
use bollard::auth::DockerCredentials;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::{Error, Result};

pub(super) const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const HUB: &str = "https://index.docker.io/v1/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Socket(String),
    Http(String),
    /// TLS or SSH, which are left to the `docker` command.
    Other,
}

pub(super) struct DockerConfig {
    directory: PathBuf,
    content: Value,
}

fn read_json(path: &Path) -> Value {
    std::fs::read(path)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl DockerConfig {
    pub(super) fn from_env() -> Self {
        let in_home = || {
            kwok_api::config::home_dir()
                .unwrap_or_default()
                .join(".docker")
        };
        Self::read(variable("DOCKER_CONFIG").map_or_else(in_home, PathBuf::from))
    }

    pub(super) fn read(directory: PathBuf) -> Self {
        Self {
            content: read_json(&directory.join("config.json")),
            directory,
        }
    }

    /// Where the `docker` command would connect, given the environment as `variable`.
    pub(super) fn endpoint(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Endpoint> {
        let context = variable("DOCKER_CONTEXT")
            .or_else(|| self.content["currentContext"].as_str().map(str::to_owned));
        let (host, has_tls) = match (variable("DOCKER_HOST"), context.as_deref()) {
            (Some(host), _) => (
                host,
                variable("DOCKER_TLS_VERIFY")
                    .or(variable("DOCKER_TLS"))
                    .is_some(),
            ),
            (None, None | Some("" | "default")) => {
                return Ok(Endpoint::Socket(DEFAULT_SOCKET.to_owned()));
            }
            (None, Some(name)) => {
                let id = hex::encode(ring::digest::digest(&ring::digest::SHA256, name.as_bytes()));
                let meta = read_json(
                    &self
                        .directory
                        .join("contexts/meta")
                        .join(&id)
                        .join("meta.json"),
                );
                let host = meta["Endpoints"]["docker"]["Host"]
                    .as_str()
                    .ok_or_else(|| {
                        Error::of(
                            kwok_api::ErrorKind::NotFound,
                            format!("the Docker context {name:?} does not exist"),
                        )
                        .hint("choose one with `docker context use`")
                    })?;
                (
                    host.to_owned(),
                    self.directory.join("contexts/tls").join(id).exists(),
                )
            }
        };
        Ok(match host.split_once("://") {
            Some(("unix", path)) => Endpoint::Socket(path.to_owned()),
            Some(("tcp" | "http", address)) if !has_tls => Endpoint::Http(address.to_owned()),
            _ => Endpoint::Other,
        })
    }

    /// What `docker login` stored for the image's registry.
    pub(super) async fn credentials(&self, image: &str) -> Option<DockerCredentials> {
        let server = match image.split_once('/') {
            Some((host, _))
                if host != "docker.io" && (host.contains(['.', ':']) || host == "localhost") =>
            {
                host
            }
            _ => HUB,
        };
        let helper = self.content["credHelpers"][server]
            .as_str()
            .or(self.content["credsStore"].as_str());
        let helped = match helper.filter(|helper| !helper.is_empty()) {
            Some(helper) => ask_helper(helper, server).await,
            None => None,
        };
        let credentials = helped.or_else(|| self.stored(server))?;
        Some(DockerCredentials {
            serveraddress: Some(server.to_owned()),
            ..credentials
        })
    }

    fn stored(&self, server: &str) -> Option<DockerCredentials> {
        let host = |address: &str| {
            address
                .rsplit("://")
                .next()?
                .split('/')
                .next()
                .map(str::to_owned)
        };
        let (_, entry) = self.content["auths"]
            .as_object()?
            .iter()
            .find(|(address, _)| host(address) == host(server))?;
        let pair = base64::engine::general_purpose::STANDARD
            .decode(entry["auth"].as_str().unwrap_or_default())
            .ok()?;
        let pair = String::from_utf8(pair).ok()?;
        let (username, password) = pair
            .split_once(':')
            .map(|(name, secret)| (name.to_owned(), secret.to_owned()))
            .unzip();
        let identitytoken = entry["identitytoken"].as_str().map(str::to_owned);
        Some(DockerCredentials {
            username,
            password,
            identitytoken,
            ..DockerCredentials::default()
        })
    }
}

/// A helper that is missing or knows nothing means an anonymous pull.
async fn ask_helper(helper: &str, server: &str) -> Option<DockerCredentials> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    command
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let mut child = command.spawn().ok()?;
    child
        .stdin
        .take()?
        .write_all(server.as_bytes())
        .await
        .ok()?;
    let answer: Value =
        serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    let secret = Some(answer["Secret"].as_str()?.to_owned());
    Some(match answer["Username"].as_str()? {
        "<token>" => DockerCredentials {
            identitytoken: secret,
            ..DockerCredentials::default()
        },
        name => DockerCredentials {
            username: Some(name.to_owned()),
            password: secret,
            ..DockerCredentials::default()
        },
    })
}
