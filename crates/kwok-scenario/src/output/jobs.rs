//! `jobs.csv`, written as jobs finish.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use crate::measure::Record;

const COLUMNS: [&str; 17] = [
    "variant",
    "seed",
    "name",
    "status",
    "submitSeconds",
    "startSeconds",
    "finishSeconds",
    "waitSeconds",
    "durationSeconds",
    "slowdown",
    "stepErrorSeconds",
    "lagSeconds",
    "pods",
    "preemptions",
    "evictions",
    "node",
    "reason",
];

/// It has no name until it is saved, so that nothing is left of a run that is killed.
pub(super) struct JobsFile(csv::Writer<File>);

impl JobsFile {
    pub(super) fn new(directory: &Path) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(tempfile::tempfile_in(directory)?);
        writer.write_record(COLUMNS)?;
        Ok(Self(writer))
    }

    pub(super) fn add(&mut self, variant: &str, seed: u64, job: &Record) -> io::Result<()> {
        let number = |value: Option<f64>| value.map(|it| format!("{it:.3}")).unwrap_or_default();
        let cells: [String; COLUMNS.len()] = [
            inert(variant),
            seed.to_string(),
            inert(&job.name),
            job.status.word().to_owned(),
            number(Some(job.submit)),
            number(job.start.map(|(at, _)| at)),
            number(job.finish.map(|(at, _)| at)),
            number(job.wait()),
            number(job.run_time()),
            number(job.slowdown()),
            number(job.start.map(|(_, drift)| drift.step)),
            number(job.start.map(|(_, drift)| drift.lag)),
            job.pods.to_string(),
            job.preemptions.to_string(),
            job.evictions.to_string(),
            inert(&job.node),
            inert(&job.reason),
        ];
        Ok(self.0.write_record(cells)?)
    }

    pub(super) fn save(self, path: &Path) -> io::Result<()> {
        let mut file = self
            .0
            .into_inner()
            .map_err(csv::IntoInnerError::into_error)?;
        file.rewind()?;
        io::copy(&mut file, &mut File::create(path)?).map(drop)
    }
}

/// Text that a spreadsheet will not run as a formula.
fn inert(text: &str) -> String {
    match text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']) {
        true => format!("'{text}"),
        false => text.to_owned(),
    }
}
