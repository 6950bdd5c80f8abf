//! Reads a scenario and all that it names, and finds its mistakes before any cluster starts.

pub(crate) mod file;
mod generate;
pub(crate) mod objects;
pub(crate) mod pools;
pub(crate) mod schema;
mod sheet;
pub(crate) mod source;
pub(crate) mod spec;
pub(crate) mod timeline;
mod trace;
mod units;
pub(crate) mod variant;
pub(crate) mod work;

#[cfg(test)]
mod tests;

use std::path::Path;

use kwok::{Environment, Result};

use self::file::File;
use self::source::Source;
use self::variant::Variant;

/// A checked scenario. All times are in seconds from its start.
pub(crate) struct Plan {
    pub(crate) file: File,
    pub(crate) name: String,
    pub(crate) seed: u64,
    pub(crate) step: f64,
    pub(crate) has_own_step: bool,
    /// Its only objects are Jobs as rows make them and nodes as pools do.
    pub(crate) is_plain: bool,
    pub(crate) duration: Option<f64>,
    pub(crate) sources: Vec<Source>,
    pub(crate) timeline: Vec<timeline::Entry>,
    pub(crate) variants: Vec<Variant>,
    pub(crate) expect: Vec<String>,
}

impl Plan {
    const DEFAULT_STEP: f64 = 5.0;

    pub(crate) fn has_failures(&self) -> bool {
        (self.timeline.iter()).any(|entry| matches!(entry.action, timeline::Action::Fail(_)))
    }

    pub(crate) async fn read(path: &Path, environment: &Environment) -> Result<Self> {
        let (file, scenario) = File::read(path)?;
        let spec = scenario.spec;
        let step = spec.step.map_or(Self::DEFAULT_STEP, |step| step.0);
        if !(0.1..=60.0).contains(&step) {
            let hint = "the control plane's own timers go wrong at longer steps";
            return Err(file.mistake("spec.step", "the step must be from 100ms to 1m", hint));
        }
        if spec.workloads.is_empty() && spec.timeline.is_empty() {
            let hint = "add one, such as `workloads: [{trace: {path: jobs.csv}}]`";
            return Err(file.mistake("spec.workloads", "there is no workload", hint));
        }
        if spec.duration.is_some_and(|duration| duration.0 == 0.0) {
            let hint = "leave it out to run until the last job has ended";
            return Err(file.mistake("spec.duration", "the duration is 0", hint));
        }
        let duration = spec.duration.map(|duration| duration.0);
        let workloads = spec.workloads.iter().enumerate();
        let sources: Vec<_> = workloads
            .map(|(index, workload)| Source::read(&file, index, workload, spec.seed))
            .collect::<Result<_>>()?;
        let variants = variant::read_all(&file, &spec, environment).await?;
        let pools: Vec<_> = variants.iter().map(|it| (&*it.name, &*it.pools)).collect();
        let timeline = timeline::read(&file, &spec.timeline, &pools, duration)?;
        let writes_objects =
            |entry: &spec::TimelineEntry| entry.apply.is_some() || entry.patch.is_some();
        let is_plain =
            sources.iter().all(Source::is_plain) && !spec.timeline.iter().any(writes_objects);
        let stem = || path.file_stem().unwrap_or_default().display().to_string();
        Ok(Self {
            name: scenario.metadata.name.unwrap_or_else(stem),
            file,
            seed: spec.seed,
            step,
            has_own_step: spec.step.is_some(),
            is_plain,
            duration,
            sources,
            timeline,
            variants,
            expect: spec.expect,
        })
    }
}
