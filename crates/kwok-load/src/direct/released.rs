//! The way to etcd as it was released.
#![allow(deprecated)]

use std::path::PathBuf;

use kwok_client::EtcdTls;

use super::{Direct, LeaseTerms};

#[derive(Clone, Debug)]
#[deprecated = "use `kwok_client::EtcdAccess`"]
pub struct EtcdAccess {
    /// Such as `https://127.0.0.1:2379`.
    pub url: String,
    /// The apiserver's `--etcd-prefix`.
    pub prefix: String,
    pub credentials: Option<EtcdCredentials>,
}

/// PEM files.
#[derive(Clone, Debug)]
#[deprecated = "use `kwok_client::EtcdTls`"]
pub struct EtcdCredentials {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Direct {
    /// Ready nodes get a lease on `leases`' terms, in the same transaction.
    #[deprecated = "ask the `kwok` crate for a direct load"]
    pub fn new(access: EtcdAccess, leases: Option<LeaseTerms>) -> Self {
        let tls = access.credentials.map(|files| EtcdTls {
            ca: files.ca,
            certificate: files.certificate,
            key: files.key,
        });
        let (url, prefix) = (access.url, access.prefix);
        Self::with_access(kwok_client::EtcdAccess { url, prefix, tls }, leases)
    }
}
