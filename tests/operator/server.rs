//! The operator's webhooks, aggregated API and health.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use kwok_api::object::{items, label, name};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::{TlsAcceptor, rustls};

use crate::{QUEUE, Result};

/// With TLS if there are `certificates`, which are read anew for each connection.
pub(crate) async fn start(address: SocketAddr, certificates: Option<PathBuf>) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let certificates = certificates.clone();
            tokio::spawn(async move {
                if let Err(error) = serve(stream, certificates.as_deref()).await {
                    println!("{address}: {error}");
                }
            });
        }
    });
    Ok(())
}

async fn serve(stream: TcpStream, certificates: Option<&Path>) -> Result<()> {
    let (server, service) = (http1::Builder::new(), service_fn(answer));
    let Some(directory) = certificates else {
        return Ok(server
            .serve_connection(TokioIo::new(stream), service)
            .await?);
    };
    let provider = rustls::crypto::CryptoProvider::get_default()
        .ok_or("no TLS")?
        .clone();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(directory.join("tls.crt"))?],
            PrivateKeyDer::from_pem_file(directory.join("tls.key"))?,
        )?;
    let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    Ok(server
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let path = request.uri().path().to_owned();
    let body = request.into_body().collect().await?.to_bytes();
    let mut review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let reply = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        _ if review.is_object() => {
            let asked = review["request"].take();
            review["response"] = match review["kind"] == "ConversionReview" {
                true => convert(&asked),
                false => admit(&path, &asked),
            };
            review["response"]["uid"] = asked["uid"].clone();
            review
        }
        ["readyz"] => json!("ok"),
        ["apis", group, version] => json!({
            "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"),
            "resources": [{"name": "answers", "singularName": "answer", "kind": "Answer", "namespaced": false, "verbs": ["get"]}],
        }),
        _ => {
            let missing = Response::builder().status(StatusCode::NOT_FOUND);
            return Ok(missing.body(Full::default())?);
        }
    };
    let found = Response::builder().header("content-type", "application/json");
    Ok(found.body(reply.to_string().into())?)
}

/// Marks what it admits, and refuses whatever is named `refused`.
fn admit(path: &str, asked: &Value) -> Value {
    let object = &asked["object"];
    if !path.starts_with("/mutate") || asked["operation"] != "CREATE" {
        let allowed = name(object) != "refused";
        return json!({"allowed": allowed, "status": {"message": "the operator says no"}});
    }
    let mut annotations = object["metadata"]["annotations"].clone();
    annotations["admitted"] = "yes".into();
    let mut patch =
        vec![json!({"op": "add", "path": "/metadata/annotations", "value": annotations})];
    if object["kind"] == "Job" && label(object, QUEUE).is_some() {
        patch.push(json!({"op": "add", "path": "/spec/suspend", "value": true}));
    }
    let patch = BASE64_STANDARD.encode(json!(patch).to_string());
    json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
}

fn convert(asked: &Value) -> Value {
    let converted = items(&asked["objects"]).iter().map(|object| {
        let mut object = object.clone();
        object["apiVersion"] = asked["desiredAPIVersion"].clone();
        object["metadata"]["annotations"]["converted"] = "yes".into();
        object
    });
    json!({"result": {"status": "Success"}, "convertedObjects": converted.collect::<Value>()})
}
