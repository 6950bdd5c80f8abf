//! The results directory, and all that is written for people and programs.

mod charts;
mod jobs;
mod junit;
mod report;
pub(crate) mod table;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use kwok::{Error, ErrorKind, Result};
use kwok_api::Context;

use self::jobs::JobsFile;
use crate::input::file::File;
use crate::measure::{History, Record};
use crate::results::Results;

const FILES: [&str; 3] = ["results.json", "jobs.csv", "report.html"];

/// Earlier results stay as they are until these are whole.
pub(crate) struct Directory {
    path: PathBuf,
    junit: Option<PathBuf>,
    jobs: JobsFile,
}

impl Directory {
    pub(crate) fn check(
        path: &Path,
        junit: Option<&Path>,
        may_replace: bool,
        scenario: &File,
    ) -> Result<()> {
        let is_taken = path.exists() && fs_err::read_dir(path)?.next().is_some();
        if is_taken && !may_replace {
            let message = format!("{} exists and is not empty", path.display());
            let hint = "choose another directory with --out, or replace its results with --force";
            return Err(Error::of(ErrorKind::AlreadyExists, message).hint(hint));
        }
        let ours = FILES.map(|name| path.join(name));
        let mut outputs = ours.iter().map(PathBuf::as_path).chain(junit);
        match outputs.find(|output| scenario.is_input(output) || output.is_dir()) {
            Some(output) => {
                let message = format!(
                    "{} is a directory, or a file that the scenario reads",
                    output.display()
                );
                Err(Error::of(ErrorKind::Input, message).hint("write the results somewhere else"))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn create(path: &Path, junit: Option<&Path>) -> Result<Self> {
        for directory in [Some(path), junit.and_then(Path::parent)]
            .into_iter()
            .flatten()
        {
            fs_err::create_dir_all(directory)?;
        }
        Ok(Self {
            path: path.to_owned(),
            junit: junit.map(Path::to_owned),
            jobs: JobsFile::new(path)
                .context(format_args!("cannot write in {}", path.display()))?,
        })
    }

    pub(crate) fn add_job(&mut self, variant: &str, seed: u64, record: &Record) -> Result<()> {
        self.jobs
            .add(variant, seed, record)
            .context("cannot write jobs.csv")
    }

    /// `histories` are those of each variant's first run, in order.
    pub(crate) fn finish(self, results: &Results, histories: &[History]) -> Result<()> {
        let [json, jobs, report] = FILES.map(|name| self.path.join(name));
        let text = serde_json::to_string_pretty(results).context("cannot write results.json")?;

        self.jobs.save(&jobs).context("cannot write jobs.csv")?;
        fs_err::write(report, report::page(results, histories))?;
        if let Some(path) = self.junit {
            fs_err::write(path, junit::document(results))?;
        }
        // Last, since programs take it as the sign that the rest is there.
        Ok(fs_err::write(json, text + "\n")?)
    }
}
