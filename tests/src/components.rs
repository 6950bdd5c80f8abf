//! The real etcd, Kubernetes servers and kubectl, fetched once per machine with kwokctl's own code.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kwok_api::progress::Reporter;
use kwok_cluster::artifacts::{
    Artifacts, Binary, DEFAULT_KUBE_VERSION, Error, Program, Request, Source, default_etcd_version,
};

use crate::block_on;

/// Where components are kept between runs: `KWOK_TEST_CACHE`, or `kwok-rs-tests` in the user's cache directory.
pub fn cache_dir() -> PathBuf {
    let in_home = || {
        let directories = directories::BaseDirs::new().expect("a home directory");
        directories.cache_dir().join("kwok-rs-tests")
    };
    std::env::var_os("KWOK_TEST_CACHE").map_or_else(in_home, PathBuf::from)
}

/// Gets a program from one source: `KWOK_ARTIFACT_SOURCE`, else conda-forge if it has a client here, else the release.
pub fn fetch(request: &Request) -> Result<Binary, Error> {
    let artifacts = Artifacts::new(&cache_dir(), Reporter::silent())?;
    let default = if artifacts.has_conda_client() {
        Source::Conda
    } else {
        Source::Release
    };
    let source = artifacts.pin().unwrap_or(default);
    block_on(artifacts.pinned(source).get(request))
}

pub fn prometheus() -> Result<PathBuf, Error> {
    Ok(fetch(&Request::new(Program::PROMETHEUS, "3.12.0"))?.path)
}

pub fn helm() -> Result<PathBuf, Error> {
    Ok(fetch(&Request::new(Program::HELM, "3.19.0"))?.path)
}

/// A directory that holds one control plane's programs, as `KUBEBUILDER_ASSETS` does.
#[derive(Clone, Debug)]
pub struct Components {
    directory: PathBuf,
    /// As the apiserver reports it, such as `v1.34.3`.
    pub kube_version: String,
    /// Such as `3.4.16`.
    pub etcd_version: String,
}

impl Components {
    /// Those of this run.
    pub fn get() -> &'static Self {
        static COMPONENTS: LazyLock<Result<Components, Error>> =
            LazyLock::new(Components::from_env);
        COMPONENTS
            .as_ref()
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// The defaults, unless `KWOK_TEST_KUBE_VERSION` or `KWOK_TEST_ETCD` (a path) is set.
    pub fn from_env() -> Result<Self, Error> {
        let kube_version = std::env::var("KWOK_TEST_KUBE_VERSION")
            .unwrap_or_else(|_| DEFAULT_KUBE_VERSION.to_owned());
        Self::gather(&kube_version, std::env::var("KWOK_TEST_ETCD").ok())
    }

    pub fn gather(kube_version: &str, etcd: Option<String>) -> Result<Self, Error> {
        let etcd = fetch(&Request {
            location: etcd,
            ..Request::new(Program::ETCD, default_etcd_version(kube_version))
        })?;
        let apiserver = fetch(&Request::new(Program::KUBE_APISERVER, kube_version))?;
        let version = |binary: &Binary| {
            binary
                .version
                .as_ref()
                .expect("it reports a version")
                .to_string()
        };
        let (kube, etcd_version) = (format!("v{}", version(&apiserver)), version(&etcd));

        let mut programs = vec![
            ("etcd", etcd.path.clone()),
            ("kube-apiserver", apiserver.path.clone()),
        ];
        for program in [
            Program::KUBE_CONTROLLER_MANAGER,
            Program::KUBE_SCHEDULER,
            Program::KUBECTL,
        ] {
            let request = Request {
                beside: Some(apiserver.path.clone()),
                ..Request::new(program, kube_version)
            };
            programs.push((program.name, fetch(&request)?.path));
        }
        let tools = ["etcdctl", "etcdutl"].map(|name| (name, etcd.path.with_file_name(name)));
        programs.extend(tools.into_iter().filter(|(_, path)| path.exists()));

        let directory = cache_dir()
            .join("sets")
            .join(format!("{kube}-etcd-{etcd_version}"));
        std::fs::create_dir_all(&directory)?;
        for (name, target) in programs {
            let link = directory.join(name);
            if !link.exists() {
                // Renamed into place, because another run may be doing the same.
                let fresh = link.with_added_extension(std::process::id().to_string());
                std::os::unix::fs::symlink(target, &fresh)?;
                std::fs::rename(fresh, link)?;
            }
        }
        Ok(Self {
            directory,
            kube_version: kube,
            etcd_version,
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The path of `etcd`, `kubectl` and so on.
    pub fn path(&self, program: &str) -> PathBuf {
        self.directory.join(program)
    }
}
