//! The flags of `kwok` that say who may call its server, and what it serves.

use std::path::PathBuf;

use kwok_api::flags::{OrEmpty, boolean, given, listed};
use kwok_api::{Error, ErrorKind, config};
use kwok_server::{Access, Subject};

use crate::configuration::Configuration;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ServerArgs {
    /// The CA of callers who may use logs, exec, attach and port-forward [default: the ServiceAccount's]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<OrEmpty<PathBuf>>,
    /// Those callers, as CN=user or O=group [default: CN=kube-apiserver-kubelet-client,O=system:masters]
    #[arg(long, value_name = "SUBJECT", value_delimiter = ',')]
    client_subjects: Vec<OrEmpty<Subject>>,
    /// Let anyone who reaches the port run commands and read files through Exec and Logs rules
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    allow_anonymous_callers: Option<OrEmpty<bool>>,
    /// Serve metrics.k8s.io to the apiserver, for kubectl top and autoscaling
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    enable_metrics_api: Option<OrEmpty<bool>>,
    /// The CA of the apiserver's front-proxy certificate, which --enable-metrics-api needs
    #[arg(long, value_name = "FILE")]
    requestheader_client_ca_file: Option<OrEmpty<PathBuf>>,
    /// The common names that this certificate may have
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "front-proxy-client"
    )]
    requestheader_allowed_names: Vec<OrEmpty<String>>,
    /// Add the built-in Metric and usage rules where none are given; --enable-metrics-api implies it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    default_metrics: Option<OrEmpty<bool>>,
}

impl ServerArgs {
    /// `None` if there is no address to serve on.
    pub(crate) fn server(
        &self,
        configuration: &Configuration,
    ) -> Result<Option<kwok_server::Options>, Error> {
        let options = configuration.options();
        let address = match (options.server_address.as_str(), options.node_port) {
            ("", 0) if given(&self.enable_metrics_api) == Some(true) => {
                return Err(Error::of(
                    ErrorKind::Input,
                    "--enable-metrics-api needs --server-address or --node-port",
                ));
            }
            ("", 0) => return Ok(None),
            ("", port) => format!("0.0.0.0:{port}"),
            (address, _) => address.to_owned(),
        };
        let certificate = match (
            options.tls_cert_file.as_str(),
            options.tls_private_key_file.as_str(),
        ) {
            ("", "") => None,
            ("", _) | (_, "") => {
                tracing::warn!(
                    "--tls-cert-file and --tls-private-key-file work only together; serving a self-signed certificate"
                );
                None
            }
            (certificate, key) => {
                Some((config::expand_home(certificate), config::expand_home(key)))
            }
        };
        let (ca_file, subjects) = (given(&self.client_ca_file), listed(&self.client_subjects));
        let access = match given(&self.allow_anonymous_callers) {
            Some(true) if ca_file.is_some() || !subjects.is_empty() => {
                return Err(Error::of(
                    ErrorKind::Input,
                    "--allow-anonymous-callers contradicts --client-ca-file and --client-subjects; keep one",
                ));
            }
            Some(true) => Access::Anyone,
            _ => Access::Certificate {
                ca_file,
                subjects: if subjects.is_empty() {
                    Subject::defaults()
                } else {
                    subjects
                },
            },
        };
        Ok(Some(kwok_server::Options {
            address,
            certificate,
            access,
            disable_debugging_handlers: !options.enable_debugging_handlers,
            documents: configuration.documents.documents.clone(),
            live_kinds: options.enable_crds.clone(),
            metrics_api: self.metrics_api_access()?,
            default_metrics: given(&self.default_metrics) == Some(true),
        }))
    }

    fn metrics_api_access(&self) -> Result<Option<Access>, Error> {
        if given(&self.enable_metrics_api) != Some(true) {
            return Ok(None);
        }
        let ca_file = given(&self.requestheader_client_ca_file);
        if ca_file.is_none() {
            return Err(Error::of(
                ErrorKind::Input,
                "--enable-metrics-api needs --requestheader-client-ca-file, the same file as the apiserver's flag of that name",
            ));
        }
        let subjects = listed(&self.requestheader_allowed_names)
            .into_iter()
            .map(Subject::User)
            .collect();
        Ok(Some(Access::Certificate { ca_file, subjects }))
    }
}
