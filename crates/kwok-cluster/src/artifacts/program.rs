//! What is known about each program: where it is published, and which versions will do.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use kwok_api::kwokctl::policy::Distribution;
use semver::Version;

use super::Error;
use super::version::Wanted;

/// A program and how it is distributed. In the patterns, `{n}` is the version without its `v`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program {
    /// The name of the executable.
    pub name: &'static str,
    pub(super) version_args: &'static [&'static str],
    pub(super) fit: Fit,
    pub(super) release_prefix: &'static str,
    pub(super) release_file: &'static str,
    /// The file beside the release that holds its SHA-256.
    pub(super) checksum_file: &'static str,
    /// Taken out of the same archive, so that it is downloaded once.
    pub(super) companions: &'static [&'static str],
    pub(super) conda_package: &'static str,
    /// The official image's registry, and its name and tag there.
    image: Option<(&'static str, &'static str)>,
    /// The variable that names a file to use instead.
    pub(super) variable: &'static str,
}

/// Which versions can stand in for the wanted one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    SameMinor,
    /// One minor either way, which is what kubectl supports.
    ClientSkew,
    /// Any from this major and minor on, unless the user chose a version.
    From(u64, u64),
}

impl Program {
    pub const KUBE_APISERVER: Self =
        Self::kubernetes("kube-apiserver", "KWOK_KUBE_APISERVER_BINARY");
    pub const KUBE_CONTROLLER_MANAGER: Self = Self::kubernetes(
        "kube-controller-manager",
        "KWOK_KUBE_CONTROLLER_MANAGER_BINARY",
    );
    pub const KUBE_SCHEDULER: Self =
        Self::kubernetes("kube-scheduler", "KWOK_KUBE_SCHEDULER_BINARY");
    pub const KUBECTL: Self = Self {
        version_args: &["version", "--client"],
        fit: Fit::ClientSkew,
        conda_package: "kubernetes-client",
        ..Self::kubernetes("kubectl", "KWOK_KUBECTL_BINARY")
    };
    pub const ETCD: Self = Self {
        name: "etcd",
        version_args: &["--version"],
        fit: Fit::From(3, 4),
        release_prefix: "https://github.com/etcd-io/etcd/releases/download/v{n}",
        release_file: if cfg!(target_os = "linux") {
            "etcd-v{n}-{os}-{arch}.tar.gz"
        } else {
            "etcd-v{n}-{os}-{arch}.zip"
        },
        checksum_file: "SHA256SUMS",
        companions: &["etcd", "etcdctl", "etcdutl"],
        conda_package: "etcd",
        image: Some(("registry.k8s.io", "etcd:{n}{build}")),
        variable: "KWOK_ETCD_BINARY",
    };
    pub const ETCDCTL: Self = Self {
        name: "etcdctl",
        version_args: &["version"],
        variable: "KWOK_ETCDCTL_BINARY",
        ..Self::ETCD
    };
    /// Exists from etcd 3.5 on.
    pub const ETCDUTL: Self = Self {
        name: "etcdutl",
        fit: Fit::From(3, 5),
        variable: "KWOK_ETCDUTL_BINARY",
        ..Self::ETCDCTL
    };
    pub const PROMETHEUS: Self = Self {
        name: "prometheus",
        version_args: &["--version"],
        fit: Fit::From(2, 30),
        release_prefix: "https://github.com/prometheus/prometheus/releases/download/v{n}",
        release_file: "prometheus-{n}.{os}-{arch}.tar.gz",
        checksum_file: "sha256sums.txt",
        companions: &[],
        conda_package: "prometheus",
        image: Some(("docker.io/prom", "prometheus:v{n}")),
        variable: "KWOK_PROMETHEUS_BINARY",
    };
    /// For the tests of the example chart.
    #[doc(hidden)]
    pub const HELM: Self = Self {
        name: "helm",
        version_args: &["version"],
        fit: Fit::From(3, 14),
        release_prefix: "https://get.helm.sh",
        release_file: "helm-v{n}-{os}-{arch}.tar.gz",
        checksum_file: "{file}.sha256sum",
        companions: &[],
        conda_package: "kubernetes-helm",
        image: None,
        variable: "KWOK_HELM_BINARY",
    };

    /// Never downloaded unless the user names a location: kwokctl has it built in.
    pub const SIMULATOR: Self = Self {
        image: None,
        ..Self::kubernetes("kwok", "KWOK_CONTROLLER_BINARY")
    };

    /// The program that a file describes. `variable` names a file to use instead.
    pub(crate) fn declared(source: &Distribution, variable: &str) -> crate::Result<Self> {
        let name = &source.name;
        if name.parse::<crate::ClusterName>().is_err() {
            return Err(crate::error::bad_input(format!(
                "{name:?} cannot be an executable's name"
            )));
        }
        if source.release.is_none() && source.image.is_none() {
            return Err(crate::error::bad_input(
                "it needs a `release` or an `image`",
            ));
        }
        let oldest = source.oldest_version.as_deref().unwrap_or("0.0");
        let oldest = Wanted::parse(oldest).ok_or_else(|| Error::Version {
            program: lasting(name),
            text: oldest.to_owned(),
        })?;
        let release = source.release.clone().unwrap_or_default();
        let (prefix, file) = lasting(&release.url).rsplit_once('/').unwrap_or_default();
        let split = |image| {
            let image = lasting(image);
            image
                .rsplit_once('/')
                .unwrap_or(("docker.io/library", image))
        };
        Ok(Self {
            name: lasting(name),
            version_args: &["--version"],
            fit: Fit::From(oldest.major, oldest.minor),
            release_prefix: prefix,
            release_file: file,
            checksum_file: lasting(&release.checksums),
            companions: &[],
            conda_package: lasting(source.conda_package.as_deref().unwrap_or_default()),
            image: source.image.as_deref().map(split),
            variable: lasting(variable),
        })
    }

    const fn kubernetes(name: &'static str, variable: &'static str) -> Self {
        Self {
            name,
            version_args: &["--version"],
            fit: Fit::SameMinor,
            release_prefix: "https://dl.k8s.io/release/v{n}/bin/{os}/{arch}",
            release_file: name,
            checksum_file: "{file}.sha256",
            companions: &[],
            conda_package: "kubernetes-server",
            image: Some(("registry.k8s.io", "{name}:v{n}")),
            variable,
        }
    }

    /// An old kubectl is better than none.
    pub(super) fn any_version_as_last_resort(self) -> bool {
        self.fit == Fit::ClientSkew
    }
}

/// A [`Program`] is `Copy`, so its text lives as long as the process. Each text is kept once.
fn lasting(text: &str) -> &'static str {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    kept.get(text).copied().unwrap_or_else(|| {
        let text = &*text.to_owned().leak();
        kept.insert(text);
        text
    })
}

/// One program that is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub program: Program,
    /// `v1.34.3`, `1.34` or `3.5.21-0`.
    pub version: String,
    /// The user chose `version`. Otherwise any etcd from 3.4 on will do.
    pub version_chosen: bool,
    /// The user's `--*-binary` value: a path or a URL, with `#member` for an archive. Never a derived default.
    pub location: Option<String>,
    /// The user's `*BinaryPrefix` value: a mirror of the release's directory.
    pub release_prefix: Option<String>,
    /// Another program, whose directory is searched first: etcdctl is best taken from beside etcd.
    pub beside: Option<PathBuf>,
}

impl Request {
    pub fn new(program: Program, version: impl Into<String>) -> Self {
        Self {
            program,
            version: version.into(),
            version_chosen: false,
            location: None,
            release_prefix: None,
            beside: None,
        }
    }

    /// The full version of the release that this asks for: `1.33` gives a known patch of 1.33.
    pub fn release_version(&self) -> Result<Version, Error> {
        Ok(self.wanted()?.release())
    }

    pub(super) fn official_image(&self, mirror: Option<&str>) -> Result<Option<String>, Error> {
        let Some((registry, pattern)) = self.program.image else {
            return Ok(None);
        };
        let registry = mirror
            .filter(|mirror| !mirror.is_empty())
            .unwrap_or(registry)
            .trim_end_matches('/');
        let build = self
            .version
            .rsplit_once('-')
            .and_then(|(_, build)| build.parse::<u32>().ok())
            .unwrap_or(0);
        let image = pattern
            .replace("{name}", self.program.name)
            .replace("{n}", &self.release_version()?.to_string())
            .replace("{build}", &format!("-{build}"));
        Ok(Some(format!("{registry}/{image}")))
    }

    pub(crate) fn explicit(&self) -> Option<&str> {
        self.location
            .as_deref()
            .filter(|location| !location.is_empty())
    }

    pub(super) fn wanted(&self) -> Result<Wanted, Error> {
        Wanted::parse(&self.version).ok_or_else(|| Error::Version {
            program: self.program.name,
            text: self.version.clone(),
        })
    }

    /// The oldest version that will do, if any later one will do as well.
    pub(super) fn floor(&self) -> Option<(u64, u64)> {
        match self.program.fit {
            Fit::From(major, minor) if !self.version_chosen => Some((major, minor)),
            _ => None,
        }
    }

    pub(super) fn accepts_other_patches(&self) -> bool {
        !matches!(self.program.fit, Fit::From(..))
    }

    pub(super) fn fits(&self, wanted: &Wanted, found: &Version) -> bool {
        if let Some(floor) = self.floor() {
            return (found.major, found.minor) >= floor;
        }
        let distance = found.minor.abs_diff(wanted.minor);
        found.major == wanted.major
            && match self.program.fit {
                Fit::SameMinor => distance == 0,
                Fit::ClientSkew => distance <= 1,
                Fit::From(..) => {
                    distance == 0 && wanted.patch.is_none_or(|patch| patch == found.patch)
                }
            }
    }
}

/// The etcd that goes with a Kubernetes version, spelt as its image tag is.
pub fn default_etcd_version(kube_version: &str) -> &'static str {
    match Wanted::parse(kube_version).map_or(u64::MAX, |version| version.minor) {
        ..=21 => "3.4.13-0",
        22..=28 => "3.5.12-0",
        29..=30 => "3.5.21-0",
        31..=33 => "3.5.24-0",
        34..=36 => "3.6.10-0",
        _ => "3.7.0-0",
    }
}

pub(crate) fn go_arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        arch => arch,
    }
}
