use std::path::PathBuf;

/// How a host process talks to etcd.
#[derive(Clone, Debug)]
pub struct EtcdAccess {
    /// Such as `https://127.0.0.1:32000`. It serves gRPC, and the same as JSON under `/v3`.
    pub url: String,
    /// The prefix of the apiserver's keys, such as `/registry`.
    pub prefix: String,
    /// Absent when the user asked for an open etcd port.
    pub tls: Option<EtcdTls>,
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct EtcdTls {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl EtcdAccess {
    pub fn etcdctl_args(&self) -> Vec<String> {
        let files = self.tls.iter().flat_map(|tls| {
            [
                ("cacert", &tls.ca),
                ("cert", &tls.certificate),
                ("key", &tls.key),
            ]
        });
        let flags = files.map(|(flag, path)| format!("--{flag}={}", path.display()));
        std::iter::once(format!("--endpoints={}", self.url))
            .chain(flags)
            .collect()
    }
}
