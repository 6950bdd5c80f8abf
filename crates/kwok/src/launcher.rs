//! Finding the program that runs a cluster's simulator and reaper.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use kwok_api::{Error, ErrorKind};

const VARIABLE: &str = "KWOK_LAUNCHER";

#[derive(Clone, Debug, Default)]
pub(crate) enum Launcher {
    #[default]
    Search,
    Given(PathBuf),
    /// kwokctl names itself, and needs no check.
    Trusted(PathBuf),
}

impl Launcher {
    pub(crate) fn path(&self) -> Option<PathBuf> {
        let on_path = || {
            let directories = std::env::var_os("PATH")?;
            let mut files = std::env::split_paths(&directories).map(|path| path.join("kwokctl"));
            files.find(|file| file.is_file())
        };
        match self {
            Self::Given(path) | Self::Trusted(path) => Some(path.clone()),
            Self::Search => {
                let named = std::env::var_os(VARIABLE).filter(|path| !path.is_empty());
                named.map(PathBuf::from).or_else(on_path)
            }
        }
    }

    /// Upstream KWOK's kwokctl has the same name, and is no simulator.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        let checked = match (self, self.path()) {
            (Self::Trusted(_), _) => Ok(()),
            (_, Some(path)) => check_version(&path).await,
            (_, None) => Err(Error::of(
                ErrorKind::NotFound,
                "a cluster's simulator is run by kwokctl, which is not on PATH",
            )),
        };
        checked.map_err(|error| {
            error.hint(format!(
                "install kwok-rs's kwokctl, or give its path in {VARIABLE} or to Environment::launcher"
            ))
        })
    }
}

async fn check_version(path: &Path) -> Result<(), Error> {
    let mut command = tokio::process::Command::new(std::path::absolute(path)?);
    let output = command.arg("--version").stdin(Stdio::null()).output().await;
    let path = path.display();
    match output {
        Ok(output) if String::from_utf8_lossy(&output.stdout).contains(" kwok-rs ") => Ok(()),
        Ok(_) => Err(Error::of(
            ErrorKind::Unsupported,
            format!("the launcher {path} is not kwok-rs's kwokctl"),
        )),
        Err(error) => Err(Error::of(
            ErrorKind::NotFound,
            format!("cannot run the launcher {path}: {error}"),
        )),
    }
}
