//! Kubeconfig files: writing our own, and editing the user's without losing anything of theirs.

mod borrowed;
mod edit;
mod lock;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use kwok_api::config::{expand_home, home_dir};
use kwok_api::{ErrorKind, atomic};
use serde_json::{Value, json};

use self::edit::Change;
use self::lock::Lock;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a usable kubeconfig, and was left alone: {reason}", path.display())]
    Malformed { path: PathBuf, reason: String },
    #[error("another program holds the lock {}", .0.display())]
    Locked(PathBuf),
    #[error("cannot edit the kubeconfig {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl From<Error> for kwok_api::Error {
    fn from(error: Error) -> Self {
        let (kind, hint) = match error {
            Error::Malformed { .. } => (
                ErrorKind::Input,
                "repair it, or choose another file with --kubeconfig",
            ),
            Error::Locked(_) => (
                ErrorKind::TimedOut,
                "if no kubectl is running, delete that file",
            ),
            Error::Io { .. } => (
                ErrorKind::Io,
                "choose another file with --kubeconfig, or none with --kubeconfig \"\"",
            ),
        };
        Self::of(kind, error.to_string()).hint(hint)
    }
}

/// A certificate or key.
#[derive(Clone, PartialEq, Eq)]
pub enum Pem {
    File(PathBuf),
    /// The PEM text itself, written as a `*-data` field.
    Inline(String),
}

/// A cluster, a user and the context that joins them, all under one name.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub server: String,
    /// Left out with `insecure_skip_tls_verify`, since kubectl refuses both together.
    pub certificate_authority: Option<Pem>,
    pub insecure_skip_tls_verify: bool,
    pub client_certificate: Option<Pem>,
    pub client_key: Option<Pem>,
}

impl Entry {
    /// A whole kubeconfig with this one context.
    pub fn to_yaml(&self) -> String {
        self.context().to_yaml()
    }

    /// The same with only a token for the user.
    pub(crate) fn to_yaml_with_token(&self, token: &str) -> String {
        let user = json!({"token": token});
        Context {
            user,
            ..self.context()
        }
        .to_yaml()
    }

    pub(crate) fn context(&self) -> Context {
        let put = |object: &mut Value, field: &str, pem: &Option<Pem>| match pem {
            Some(Pem::File(path)) => object[field] = path.to_string_lossy().into(),
            Some(Pem::Inline(text)) => {
                object[format!("{field}-data")] = base64::engine::general_purpose::STANDARD
                    .encode(text)
                    .into();
            }
            None => {}
        };
        let mut cluster = json!({"server": self.server});
        if self.insecure_skip_tls_verify {
            cluster["insecure-skip-tls-verify"] = true.into();
        } else {
            put(
                &mut cluster,
                "certificate-authority",
                &self.certificate_authority,
            );
        }
        let mut user = json!({});
        put(&mut user, "client-certificate", &self.client_certificate);
        put(&mut user, "client-key", &self.client_key);
        Context {
            name: self.name.clone(),
            cluster,
            user,
            namespace: None,
        }
    }
}

/// An [`Entry`] with any fields that a kubeconfig's cluster and user can have.
#[derive(Clone, Default)]
pub(crate) struct Context {
    pub(crate) name: String,
    pub(crate) cluster: Value,
    pub(crate) user: Value,
    pub(crate) namespace: Option<String>,
}

impl Context {
    /// A whole kubeconfig with this one context.
    pub(crate) fn to_yaml(&self) -> String {
        let mut config = edit::empty();
        Change::Add(self).apply(&mut config);
        kwok_api::yaml::to_string(&config)
    }

    /// Its item in each of [`edit::LISTS`].
    fn items(&self) -> [Value; 3] {
        let name = &self.name;
        let mut context = json!({"cluster": name, "user": name});
        if let Some(namespace) = &self.namespace {
            context["namespace"] = namespace.as_str().into();
        }
        [
            json!({"name": name, "cluster": self.cluster}),
            json!({"name": name, "context": context}),
            json!({"name": name, "user": self.user}),
        ]
    }
}

/// The file or files that the user's kubectl reads. Edits block, for up to ten seconds if kubectl holds its lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserKubeconfig {
    files: Vec<PathBuf>,
}

impl UserKubeconfig {
    /// `flag` is `--kubeconfig`; without it, `KUBECONFIG` and then `~/.kube/config`. Either may be a list.
    /// `None` means that nothing is to be edited: the flag is empty, or there is no home directory.
    pub fn locate(flag: Option<&OsStr>) -> Option<Self> {
        let variable = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let Some(list) = flag.or(variable.as_deref()) else {
            return Self::from_files(vec![home_dir()?.join(".kube/config")]);
        };
        Self::from_files(std::env::split_paths(list).map(expand_home).collect())
    }

    /// `None` if no file is left once empty names and devices such as `/dev/null` are dropped.
    pub fn from_files(files: Vec<PathBuf>) -> Option<Self> {
        let is_special = |path: &Path| {
            path.metadata()
                .is_ok_and(|file| !file.is_file() && !file.is_dir())
        };
        let files: Vec<PathBuf> = files
            .into_iter()
            .filter_map(|path| std::path::absolute(path).ok())
            .filter(|path| !is_special(path))
            .collect();
        (!files.is_empty()).then_some(Self { files })
    }

    /// Absolute paths, in kubectl's order of precedence.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Where [`Self::add`] writes. As with kubectl, that is the first file that exists, or else the last.
    pub fn target(&self) -> &Path {
        self.files
            .iter()
            .find(|path| path.exists())
            .unwrap_or(&self.files[self.files.len() - 1])
    }

    /// Fails if [`Self::add`] would refuse the file. Changes nothing.
    pub fn check(&self) -> Result<(), Error> {
        let path = self.target();
        edit::parse(path, &read(path)?).map(drop)
    }

    /// Writes the entry in place of any of the same name, and makes it the current context.
    pub fn add(&self, entry: &Entry) -> Result<(), Error> {
        self.add_context(&entry.context())
    }

    pub(crate) fn add_context(&self, context: &Context) -> Result<(), Error> {
        rewrite(self.target(), Change::Add(context))
    }

    /// Removes the cluster, user and context called `name` from every file. A file without them is not touched.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let remove_from = |path: &PathBuf| {
            // Files that have nothing of ours need be neither writable nor well-formed.
            let mentioned = String::from_utf8_lossy(&read(path)?)
                .replace('\0', "")
                .contains(name);
            if mentioned {
                rewrite(path, Change::Remove(name))
            } else {
                Ok(())
            }
        };
        // One bad file does not keep the entry in the others.
        let results: Vec<_> = self.files.iter().map(remove_from).collect();
        results.into_iter().collect()
    }
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io {
        path: path.to_owned(),
        cause,
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result.map_err(io_error(path)),
    }
}

fn rewrite(path: &Path, change: Change) -> Result<(), Error> {
    let real = atomic::follow_links(path).map_err(io_error(path))?;
    // kubectl locks the name that it was given; the real name is locked against those who come by another link.
    let _link_lock = path.is_symlink().then(|| Lock::acquire(path)).transpose()?;
    let _lock = Lock::acquire(&real)?;
    match edit::edit(path, &read(&real)?, change)? {
        Some(text) => replace(&real, &text).map_err(io_error(path)),
        None => Ok(()),
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    if path
        .metadata()
        .is_ok_and(|old| old.permissions().readonly())
    {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "it is read-only",
        ));
    }
    atomic::rewrite(path, text)
}
