//! What an exploration found.

use std::fmt::Write;

use serde::Serialize;

use super::difference::Difference;

const DIFFERENCES_SHOWN: usize = 6;

/// The result of [`Explore::run`](crate::Explore::run).
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// What each step does, beginning with step 0, the controller's start.
    pub steps: Vec<String>,
    /// Each has been repeated.
    pub findings: Vec<Finding>,
    /// How many runs with faults were planned.
    pub planned: usize,
    /// How many of them were made. Repeats do not count.
    pub tried: usize,
    /// The faults of runs in which one had no chance to strike, such as a write that did not come.
    pub unreached: Vec<String>,
    /// The faults of runs that ended elsewhere, and did not when repeated, or had no time to.
    pub unconfirmed: Vec<String>,
    /// What differed between undisturbed runs, and so was not compared.
    pub ignored: Vec<String>,
}

/// Faults after which the cluster ends up elsewhere than with none.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    /// The fewest that do it, as [`Explore::replay`](crate::Explore::replay) takes them.
    pub faults: String,
    /// Each of them, for people.
    pub explanation: Vec<String>,
    /// The step after which it shows.
    pub step: usize,
    /// The gravest first.
    pub differences: Vec<Difference>,
    /// Other faults that ended the same way. These were not repeated.
    pub also: Vec<String>,
    /// The end of the controller's output, with the steps, writes and faults among it.
    pub log: String,
}

impl Outcome {
    /// As `kwokctl explore` prints it. `command` is the line that `--replay` is added to.
    pub fn describe(&self, command: &str) -> String {
        let mut out = String::new();
        // Writing to a string cannot fail.
        let _ = self.write(&mut out, command);
        out
    }

    fn write(&self, out: &mut String, command: &str) -> std::fmt::Result {
        for (number, finding) in (1..).zip(&self.findings) {
            let step = self.steps.get(finding.step).map_or("", String::as_str);
            writeln!(
                out,
                "Finding {number}, after step {} ({step})",
                finding.step
            )?;
            for difference in finding.differences.iter().take(DIFFERENCES_SHOWN) {
                writeln!(out, "  {difference}")?;
            }
            if let Some(more @ 1..) = finding.differences.len().checked_sub(DIFFERENCES_SHOWN) {
                writeln!(out, "  and {more} more")?;
            }
            match finding.explanation.is_empty() {
                true => writeln!(out, "  Fault:  none")?,
                false => finding
                    .explanation
                    .iter()
                    .try_for_each(|it| writeln!(out, "  Fault:  {it}"))?,
            }
            if !finding.also.is_empty() {
                writeln!(out, "  Also:   {}", finding.also.join(" "))?;
            }
            writeln!(
                out,
                "  Repeat: {command} --replay {}\n",
                kwok_api::shell::quote(&finding.faults)
            )?;
        }
        for (title, lines) in [
            (
                "Not compared, since they differ between undisturbed runs",
                &self.ignored,
            ),
            ("Had no chance to strike", &self.unreached),
            (
                "Ended elsewhere, but no repeat confirmed it",
                &self.unconfirmed,
            ),
        ] {
            if !lines.is_empty() {
                writeln!(out, "{title}:\n  {}\n", lines.join("\n  "))?;
            }
        }
        let findings = match self.findings.len() {
            0 => "No findings".to_owned(),
            1 => "1 finding".to_owned(),
            count => format!("{count} findings"),
        };
        writeln!(
            out,
            "{findings} in {} of {} runs with faults",
            self.tried, self.planned
        )
    }
}
