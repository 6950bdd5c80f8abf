//! Who may call the routes that run commands and read files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use http::StatusCode;
use kwok_api::object::text;
use kwok_client::{Client, Request, Resource, wait_for};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::refusal::Refusal;
use crate::{Error, tls};

const SERVICE_ACCOUNT_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";
const CLIENT_CA_MAP: &str = "extension-apiserver-authentication";

/// Who may use the guarded routes.
#[derive(Clone, Debug)]
pub enum Access {
    /// Callers with a client certificate that this CA signed for one of these subjects. With no
    /// file the CAs are the ServiceAccount's and the cluster's client CA, and outside a pod nobody may call.
    Certificate {
        ca_file: Option<PathBuf>,
        subjects: Vec<Subject>,
    },
    /// Everyone who can reach the port.
    Anyone,
}

impl Default for Access {
    fn default() -> Self {
        Access::Certificate {
            ca_file: None,
            subjects: Subject::defaults(),
        }
    }
}

/// A user or a group, written as in a certificate: `CN=name` or `O=group`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    User(String),
    Group(String),
}

impl Subject {
    /// What the apiserver's kubelet client certificate usually says.
    pub fn defaults() -> Vec<Subject> {
        vec![
            Subject::User("kube-apiserver-kubelet-client".into()),
            Subject::Group("system:masters".into()),
        ]
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=').filter(|(_, name)| !name.is_empty()) {
            Some(("CN", name)) => Ok(Subject::User(name.to_owned())),
            Some(("O", name)) => Ok(Subject::Group(name.to_owned())),
            _ => Err(format!(
                "{text:?} is not a subject: write CN=NAME for a user or O=NAME for a group"
            )),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::User(name) => write!(f, "CN={name}"),
            Subject::Group(name) => write!(f, "O={name}"),
        }
    }
}

/// How a request's connection was made. Every request carries it as an extension.
#[derive(Clone)]
pub(crate) enum Peer {
    Plain,
    /// The client holds the key of the chain's first certificate, if any. Nothing more is known.
    Tls {
        chain: Arc<[CertificateDer<'static>]>,
    },
}

type Authority = Arc<dyn ClientCertVerifier>;

/// An [`Access`] with its CA loaded.
pub(crate) enum Guard {
    Open,
    Closed,
    Certificate {
        authority: Authority,
        /// Present unless the user named the CA, and filled once the cluster has said.
        cluster_authority: Option<Arc<OnceLock<Authority>>>,
        subjects: Vec<Subject>,
    },
}

impl Guard {
    pub(crate) fn new(access: &Access) -> Result<Self, Error> {
        let Access::Certificate { ca_file, subjects } = access else {
            tracing::warn!(
                "anyone who reaches the server's port can use its Exec, Logs, Attach and PortForward rules"
            );
            return Ok(Guard::Open);
        };
        let in_pod = || Some(Path::new(SERVICE_ACCOUNT_CA)).filter(|path| path.exists());
        let Some(path) = ca_file.as_deref().or_else(in_pod) else {
            return Ok(Guard::Closed);
        };
        Ok(Guard::Certificate {
            authority: authority(tls::read_certificates(path)?, path.display())?,
            cluster_authority: ca_file.is_none().then(Arc::default),
            subjects: subjects.clone(),
        })
    }

    /// k3s signs the apiserver's client certificate with another CA than the one that pods are given.
    /// Every apiserver publishes that CA in a ConfigMap.
    pub(crate) fn learn_cluster_authority(
        &self,
        client: &Client,
    ) -> Option<BoxFuture<'static, ()>> {
        let Guard::Certificate {
            cluster_authority: Some(slot),
            ..
        } = self
        else {
            return None;
        };
        let (slot, client) = (slot.clone(), client.clone());
        let maps = Resource::namespaced("v1", "ConfigMap", "configmaps");
        let request = Request::get(&maps, "kube-system", CLIENT_CA_MAP);
        Some(Box::pin(async move {
            let read = wait_for(Duration::MAX, Duration::from_secs(5), || async {
                match client.send(request.clone()).await {
                    Err(error) if error.is_transient() || error.is_not_found() => Err(error),
                    // Most clusters need no second CA, so a refusal is told only to a caller whom it stops.
                    reply => Ok(reply.unwrap_or_default()),
                }
            });
            let map = read.await.unwrap_or_default();
            let pem = text(&map["data"]["client-ca-file"]).as_bytes();
            let certificates = CertificateDer::pem_slice_iter(pem).flatten().collect();
            if let Ok(authority) = authority(certificates, CLIENT_CA_MAP) {
                slot.get_or_init(|| authority);
            }
        }))
    }

    pub(crate) fn admit(&self, peer: &Peer) -> Result<(), Refusal> {
        let unknown = |why: String| Refusal::new(StatusCode::UNAUTHORIZED, why);
        let (authority, cluster_authority, allowed) = match self {
            Guard::Open => return Ok(()),
            Guard::Closed => {
                return Err(unknown(
                    "the simulator trusts no CA: start it with --client-ca-file".into(),
                ));
            }
            Guard::Certificate {
                authority,
                cluster_authority,
                subjects,
            } => (
                authority,
                cluster_authority.as_deref().map(OnceLock::get),
                subjects,
            ),
        };
        let chain = match peer {
            Peer::Tls { chain } => chain.split_first(),
            Peer::Plain => None,
        };
        let (own, issuers) = chain
            .ok_or_else(|| unknown("this route needs the apiserver's client certificate".into()))?;
        let verify = |by: &Authority| by.verify_client_cert(own, issuers, UnixTime::now());
        verify(authority)
            .or_else(|error| cluster_authority.flatten().map_or(Err(error), verify))
            .map_err(|error| {
                let way_out = match cluster_authority {
                    Some(None) => format!(
                        "; start it with --client-ca-file, or let it get the ConfigMap kube-system/{CLIENT_CA_MAP} and restart it"
                    ),
                    _ => String::new(),
                };
                unknown(format!(
                    "the client certificate is not one that the simulator's CA vouches for ({error}){way_out}"
                ))
            })?;
        let shown = subjects_of(own);
        if shown.iter().any(|subject| allowed.contains(subject)) {
            return Ok(());
        }
        let list = |subjects: &[Subject]| {
            subjects
                .iter()
                .map(Subject::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let why = format!(
            "the client certificate is for {}, and this route is for {}",
            list(&shown),
            list(allowed)
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, why))
    }
}

fn authority(
    certificates: Vec<CertificateDer<'static>>,
    origin: impl fmt::Display,
) -> Result<Authority, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()?)
        .build()
        .map_err(|error| tls::unusable(origin, error))
}

fn subjects_of(certificate: &CertificateDer<'_>) -> Vec<Subject> {
    let Ok((_, certificate)) = X509Certificate::from_der(certificate) else {
        return Vec::new();
    };
    let name = certificate.subject();
    // Kubernetes takes the last common name for the user, so an earlier one must not count here.
    let user = name
        .iter_common_name()
        .last()
        .and_then(|it| it.as_str().ok())
        .map(|it| Subject::User(it.into()));
    let groups = name
        .iter_organization()
        .filter_map(|it| it.as_str().ok())
        .map(|it| Subject::Group(it.into()));
    user.into_iter().chain(groups).collect()
}
