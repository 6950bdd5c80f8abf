//! From kubeconfig files to one server and its credentials.
//!
//! kube can do this, but it then reads `NO_PROXY` too, and fails on values that kubectl accepts.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use kwok_api::Context;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{Error, proxy_for};

/// Merges `files` as kubectl does; with none, uses in-cluster credentials. `server` replaces the address alone.
pub(crate) fn load(files: &[&Path], server: Option<&str>) -> Result<kube::Config, Error> {
    let server = server.map(|text| match text.contains("://") {
        true => text.to_owned(),
        false => format!("https://{text}"),
    });
    let Some(first) = files.first() else {
        return without_files(server);
    };
    let mut merged = Kubeconfig::default();
    for path in files {
        merged = Kubeconfig::read_from(path)
            .and_then(|next| merged.merge(next))
            .map_err(|error| {
                let what = format_args!("cannot read the kubeconfig {}", path.display());
                Error::unusable(what, &error)
            })?;
    }
    current_context(merged)
        .and_then(|(mut cluster, user)| {
            cluster.server = server.or(cluster.server);
            assemble(&cluster, user)
        })
        .map_err(|error| {
            let what = format_args!("cannot use the kubeconfig {}", first.display());
            Error::unusable(what, &error)
        })
}

pub(crate) fn with_certificate(
    server: &str,
    ca: &Path,
    (certificate, key): (&Path, &Path),
) -> Result<kube::Config, Error> {
    let text = |path: &Path| Some(path.to_string_lossy().into_owned());
    let cluster = Cluster {
        server: Some(server.to_owned()),
        certificate_authority: text(ca),
        ..Cluster::default()
    };
    let user = AuthInfo {
        client_certificate: text(certificate),
        client_key: text(key),
        ..AuthInfo::default()
    };
    assemble(&cluster, user).map_err(|error| Error::unusable("cannot use the certificate", &error))
}

fn without_files(server: Option<String>) -> Result<kube::Config, Error> {
    let config = match (kube::Config::incluster_env(), server) {
        (Ok(config), None) => Ok(config),
        (Ok(config), Some(server)) => address(&server).map(|cluster_url| {
            let mut config = config;
            config.cluster_url = cluster_url;
            config
        }),
        (Err(_), server @ Some(_)) => {
            let cluster = Cluster {
                server,
                ..Cluster::default()
            };
            assemble(&cluster, AuthInfo::default())
        }
        (Err(error), None) => {
            Err(error).context("no kubeconfig, and no in-cluster credentials; pass --kubeconfig")
        }
    };
    config.map_err(|error| Error::Unusable(error.to_string()))
}

fn current_context(file: Kubeconfig) -> Result<(Cluster, AuthInfo), kwok_api::Error> {
    let lacks = |what: String| kwok_api::Error::new(format!("it has no {what}"));
    let name = file.current_context.filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| lacks("current context".to_owned()))?;
    let context = file.contexts.into_iter().find(|it| it.name == name);
    let context = context
        .and_then(|it| it.context)
        .ok_or_else(|| lacks(format!("context {name:?}")))?;
    let mut clusters = file.clusters.into_iter();
    let cluster = clusters
        .find(|it| it.name == context.cluster)
        .and_then(|it| it.cluster)
        .ok_or_else(|| lacks(format!("cluster {:?}", context.cluster)))?;
    let mut users = file.auth_infos.into_iter();
    let user = users.find(|it| Some(&it.name) == context.user.as_ref());
    Ok((
        cluster,
        user.and_then(|it| it.auth_info).unwrap_or_default(),
    ))
}

fn assemble(cluster: &Cluster, mut user: AuthInfo) -> Result<kube::Config, kwok_api::Error> {
    let server = cluster.server.as_deref().unwrap_or_default();
    let mut config = kube::Config::new(address(server)?);
    config.root_cert = authorities(cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    let proxy = cluster.proxy_url.clone().filter(|url| !url.is_empty());
    // The message leaves the URL out, since it may hold a password.
    config.proxy_url = proxy
        .or_else(|| proxy_for(server))
        .map(|url| url.parse::<Uri>().context("the proxy is not a URL"))
        .transpose()?;
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        let described = cluster.try_into();
        exec.cluster = Some(described.context("cannot describe the cluster to its plugin")?);
    }
    config.auth_info = user;
    Ok(config)
}

fn address(server: &str) -> Result<Uri, kwok_api::Error> {
    server
        .parse::<Uri>()
        .context(format_args!("{server:?} is not a server address"))
}

/// `None` leaves it to the system's authorities.
fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, kwok_api::Error> {
    let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
    let pem = if let Some(data) = given(&cluster.certificate_authority_data) {
        let data: String = data.split_whitespace().collect();
        BASE64_STANDARD
            .decode(data)
            .context("certificate-authority-data")?
    } else if let Some(path) = given(&cluster.certificate_authority) {
        std::fs::read(&path).context(&path)?
    } else {
        return Ok(None);
    };
    CertificateDer::pem_slice_iter(&pem)
        .map(|certificate| certificate.map(|der| der.to_vec()))
        .collect::<Result<_, _>>()
        .context("the certificate authority")
        .map(Some)
}
