//! Docker, through its API. Only fields of API 1.41 are used.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::time::Duration;

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::models::{NetworkCreateRequest, VolumeCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, ImportImageOptions, ListContainersOptions,
    ListVolumesOptions, LogsOptions, RemoveContainerOptions, RemoveVolumeOptions,
    StopContainerOptions,
};
use futures::TryStreamExt;
use kwok_api::progress::Task;
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::OnceCell;

use super::docker_body::body;
use super::docker_config::{DEFAULT_SOCKET, DockerConfig, Endpoint};
use super::engine::{Engine, Streams, Unusable};
use super::replies::Labels;
use super::spec::{Restart, Spec, seconds};
use crate::artifacts::{find_executable, search_path};
use crate::runtime::LogMode;
use crate::{Error, Result};

/// Loading an image answers only at its end.
const REPLY_DEADLINE_SECONDS: u64 = 600;

pub(super) struct Docker {
    config: DockerConfig,
    endpoint: Result<Endpoint>,
    api: OnceCell<bollard::Docker>,
}

fn failed(error: ApiError) -> Error {
    let error = match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => {
            Error::of(kwok_api::ErrorKind::Refused, message)
        }
        other => Error::from_cause(&other).with_kind(kwok_api::ErrorKind::Unreachable),
    };
    error.during("docker")
}

fn having(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some([("label".to_owned(), vec![label.to_owned()])].into())
}

fn if_present<T>(result: Result<T, ApiError>) -> Result<Option<T>> {
    match result {
        Err(ApiError::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        result => result.map(Some).map_err(failed),
    }
}

impl Docker {
    pub(super) fn new(config: DockerConfig, endpoint: Result<Endpoint>) -> Self {
        Self {
            config,
            endpoint,
            api: OnceCell::new(),
        }
    }

    async fn api(&self) -> Result<&bollard::Docker> {
        self.api.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<bollard::Docker> {
        let version = bollard::API_DEFAULT_VERSION;
        // Connecting by hand first gives the system's own reason for a failure.
        let api = match &self.endpoint {
            Ok(Endpoint::Socket(path)) => {
                tokio::net::UnixStream::connect(path)
                    .await
                    .map_err(|error| unreachable(path, &error))?;
                bollard::Docker::connect_with_unix(path, REPLY_DEADLINE_SECONDS, version)
                    .map_err(failed)?
            }
            Ok(Endpoint::Http(address)) => {
                tokio::net::TcpStream::connect(address)
                    .await
                    .map_err(|error| unreachable(address, &error))?;
                bollard::Docker::connect_with_http(address, REPLY_DEADLINE_SECONDS, version)
                    .map_err(failed)?
            }
            Ok(Endpoint::Other) => {
                return Err(Error::of(
                    kwok_api::ErrorKind::Unsupported,
                    "this Docker host needs --runtime docker-cli",
                ));
            }
            Err(error) => return Err(error.clone()),
        };
        let api = api.negotiate_version().await.map_err(failed)?;
        Ok(api.with_request_modifier(|mut request| {
            // bollard encodes a registry login in standard base64, and Docker drops one that is not base64url.
            if let Some(login) = request.headers_mut().get_mut("X-Registry-Auth") {
                let text = login.to_str().unwrap_or_default();
                if let Ok(recoded) = text.replace('+', "-").replace('/', "_").parse() {
                    *login = recoded;
                }
            }
            request
        }))
    }
}

fn unreachable(address: &str, error: &std::io::Error) -> Error {
    let is_installed =
        || address != DEFAULT_SOCKET || find_executable(&search_path(), "docker").is_some();
    let reason = match error.kind() {
        ErrorKind::PermissionDenied => Unusable::Denied,
        ErrorKind::NotFound if !is_installed() => Unusable::Absent,
        _ => Unusable::Stopped,
    };
    reason.error("docker", &format!("{address}: {error}"))
}

#[async_trait]
impl Engine for Docker {
    async fn info(&self) -> Result<Value> {
        Ok(json!(self.api().await?.info().await.map_err(failed)?))
    }

    async fn has_image(&self, image: &str) -> Result<bool> {
        Ok(if_present(self.api().await?.inspect_image(image).await)?.is_some())
    }

    async fn pull(&self, image: &str, task: &Task) -> Result<()> {
        // Without a tag the API pulls every tag.
        let has_tag = image
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains(':'));
        let tag = (!has_tag).then(|| "latest".to_owned());
        let options = CreateImageOptions {
            from_image: Some(image.to_owned()),
            tag,
            ..CreateImageOptions::default()
        };
        let mut events = self.api().await?.create_image(
            Some(options),
            None,
            self.config.credentials(image).await,
        );
        let mut layers = HashMap::new();
        while let Some(event) = events.try_next().await.map_err(failed)? {
            if let (Some("Downloading"), Some(detail)) =
                (event.status.as_deref(), event.progress_detail)
            {
                layers.insert(
                    event.id,
                    [detail.current, detail.total].map(|bytes| bytes.unwrap_or(0).max(0) as u64),
                );
                let [done, total] =
                    [0, 1].map(|index| layers.values().map(|layer| layer[index]).sum());
                task.transferred(done, (total >= done).then_some(total));
            }
        }
        Ok(())
    }

    async fn load(&self, archive: File) -> Result<()> {
        let content = tokio_util::io::ReaderStream::with_capacity(
            tokio::fs::File::from_std(archive),
            1 << 20,
        );
        let options = ImportImageOptions {
            quiet: true,
            ..ImportImageOptions::default()
        };
        let events =
            self.api()
                .await?
                .import_image(options, bollard::body_try_stream(content), None);
        events
            .try_for_each(|_| async { Ok(()) })
            .await
            .map_err(failed)
    }

    async fn network_labels(&self, name: &str) -> Result<Option<Labels>> {
        let network = if_present(self.api().await?.inspect_network(name, None).await)?;
        Ok(network.map(|network| network.labels.into_iter().flatten().collect()))
    }

    async fn create_network(&self, name: &str, labels: &Labels) -> Result<()> {
        let labels = Some(labels.clone().into_iter().collect());
        let request = NetworkCreateRequest {
            name: name.to_owned(),
            labels,
            ..NetworkCreateRequest::default()
        };
        self.api()
            .await?
            .create_network(request)
            .await
            .map(drop)
            .map_err(failed)
    }

    async fn remove_network(&self, name: &str) -> Result<()> {
        if_present(self.api().await?.remove_network(name).await).map(drop)
    }

    async fn inspect(&self, container: &str) -> Result<Option<Value>> {
        Ok(
            if_present(self.api().await?.inspect_container(container, None).await)?
                .map(|container| json!(container)),
        )
    }

    async fn list(&self, label: &str) -> Result<Vec<String>> {
        let options = ListContainersOptions {
            all: true,
            filters: having(label),
            ..ListContainersOptions::default()
        };
        let containers = self
            .api()
            .await?
            .list_containers(Some(options))
            .await
            .map_err(failed)?;
        Ok(containers
            .into_iter()
            .filter_map(|container| container.id)
            .collect())
    }

    async fn list_volumes(&self, label: &str) -> Result<Vec<String>> {
        let options = ListVolumesOptions {
            filters: having(label),
        };
        let listed = self
            .api()
            .await?
            .list_volumes(Some(options))
            .await
            .map_err(failed)?;
        Ok(listed
            .volumes
            .into_iter()
            .flatten()
            .map(|volume| volume.name)
            .collect())
    }

    async fn create_volume(&self, name: &str, labels: &Labels) -> Result<()> {
        let request = VolumeCreateRequest {
            name: Some(name.to_owned()),
            labels: Some(labels.clone().into_iter().collect()),
            ..VolumeCreateRequest::default()
        };
        self.api()
            .await?
            .create_volume(request)
            .await
            .map(drop)
            .map_err(failed)
    }

    async fn remove_volume(&self, name: &str) -> Result<()> {
        let options = None::<RemoveVolumeOptions>;
        if_present(self.api().await?.remove_volume(name, options).await).map(drop)
    }

    async fn run(&self, spec: &Spec, restart: Restart) -> Result<()> {
        let options = CreateContainerOptions {
            name: Some(spec.name.clone()),
            ..CreateContainerOptions::default()
        };
        self.api()
            .await?
            .create_container(Some(options), body(spec, restart))
            .await
            .map_err(failed)?;
        self.start(&spec.name).await
    }

    async fn start(&self, container: &str) -> Result<()> {
        self.api()
            .await?
            .start_container(container, None)
            .await
            .map_err(failed)
    }

    async fn stop(&self, container: &str, grace: Duration) -> Result<()> {
        let options = StopContainerOptions {
            t: Some(seconds(grace)),
            ..StopContainerOptions::default()
        };
        if_present(
            self.api()
                .await?
                .stop_container(container, Some(options))
                .await,
        )
        .map(drop)
    }

    async fn remove(&self, container: &str) -> Result<()> {
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..RemoveContainerOptions::default()
        };
        if_present(
            self.api()
                .await?
                .remove_container(container, Some(options))
                .await,
        )
        .map(drop)
    }

    async fn logs(
        &self,
        container: &str,
        mode: LogMode,
        streams: Streams,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        let options = LogsOptions {
            follow: mode == LogMode::Follow,
            stdout: true,
            stderr: streams == Streams::Both,
            ..LogsOptions::default()
        };
        let mut chunks = self.api().await?.logs(container, Some(options));
        while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
            out.write_all(&chunk.into_bytes()).await?;
            out.flush().await?;
        }
        Ok(())
    }
}
