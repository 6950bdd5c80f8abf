//! The results as JSON, a table and a chart.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kwok_tests::Components;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Deserialize, Serialize)]
pub(super) struct Row {
    what: String,
    value: f64,
    unit: String,
    target: Option<Target>,
    detail: String,
}

impl Row {
    pub(super) fn new(what: impl Into<String>, value: f64, unit: &str) -> Self {
        Self {
            what: what.into(),
            value,
            unit: unit.into(),
            target: None,
            detail: String::new(),
        }
    }

    pub(super) fn at_most(self, limit: f64) -> Self {
        Self {
            target: Some(Target::AtMost(limit)),
            ..self
        }
    }

    pub(super) fn at_least(self, limit: f64) -> Self {
        Self {
            target: Some(Target::AtLeast(limit)),
            ..self
        }
    }

    pub(super) fn detail(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    /// How much of its allowance the result uses; above 1 the target is missed.
    fn allowance_used(&self) -> Option<f64> {
        Some(match self.target? {
            Target::AtMost(0.0) => 2.0 * self.value.min(1.0),
            Target::AtMost(limit) => self.value.max(0.0) / limit,
            Target::AtLeast(limit) => limit / self.value,
        })
    }

    fn measured(&self) -> String {
        format!("{} {}", (self.value * 100.0).round() / 100.0, self.unit)
            .trim_end()
            .to_owned()
    }

    fn wanted(&self) -> String {
        match self.target {
            Some(Target::AtMost(limit)) => format!("≤ {limit}"),
            Some(Target::AtLeast(limit)) => format!("≥ {limit}"),
            None => String::new(),
        }
    }
}

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Report {
    machine: String,
    /// By the benchmark's position in the run.
    results: BTreeMap<usize, Vec<Row>>,
    #[serde(skip)]
    directory: PathBuf,
}

impl Report {
    pub(super) fn open(directory: &Path) -> Result<Self> {
        fs_err::create_dir_all(directory)?;
        let earlier = fs_err::read(directory.join("results.json"))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        let cpus = fs_err::read_to_string("/proc/cpuinfo")?;
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1))
            .unwrap_or("unknown CPU");
        let Components {
            kube_version,
            etcd_version,
            ..
        } = Components::get();
        let cores = std::thread::available_parallelism()?;
        let machine =
            format!("{cores} cores of {model}, Kubernetes {kube_version}, etcd {etcd_version}");
        // Results from two machines must not share a table.
        let earlier = earlier
            .filter(|earlier: &Self| earlier.machine == machine)
            .unwrap_or_default();
        Ok(Self {
            machine,
            directory: directory.to_owned(),
            ..earlier
        })
    }

    pub(super) fn replace(&mut self, benchmark: usize, rows: Vec<Row>) -> Result<()> {
        self.results.insert(benchmark, rows);
        fs_err::write(
            self.directory.join("results.json"),
            serde_json::to_string_pretty(self)? + "\n",
        )?;
        let page = format!(
            "# Benchmark results\n\nWritten by `cargo xtask bench`; [Performance](../performance.md) has the method.\n\n{}",
            self.table()
        );
        fs_err::write(self.directory.join("results.md"), page)?;
        Ok(fs_err::write(
            self.directory.join("chart.svg"),
            self.chart()?,
        )?)
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.results.values().flatten()
    }

    pub(super) fn table(&self) -> String {
        let mut table = format!(
            "{}.\n\n| Work | Measured | Target | Met | Detail |\n|---|---|---|---|---|\n",
            self.machine
        );
        table.extend(self.rows().map(|row| {
            let met = row
                .allowance_used()
                .map_or("", |used| if used <= 1.0 { "yes" } else { "**no**" });
            format!(
                "| {} | {} | {} | {met} | {} |\n",
                row.what,
                row.measured(),
                row.wanted(),
                row.detail
            )
        }));
        table
    }

    fn chart(&self) -> Result<String, std::fmt::Error> {
        const LEFT: f64 = 420.0;
        const TARGET: f64 = 240.0;
        let bars: Vec<_> = self
            .rows()
            .filter_map(|row| Some((row, row.allowance_used()?)))
            .collect();
        let (height, line) = (64 + 24 * bars.len(), LEFT + TARGET);
        let mut svg = String::new();
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="960" height="{height}" font-family="sans-serif" font-size="12">"#
        )?;
        writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        writeln!(
            svg,
            r#"<text x="12" y="22" font-weight="bold">Share of each target's allowance used: shorter is better</text>"#
        )?;
        writeln!(
            svg,
            r#"<text x="{line}" y="40" text-anchor="middle">target</text>"#
        )?;
        for (index, (row, used)) in bars.into_iter().enumerate() {
            let (y, width) = (50 + 24 * index, (used.min(1.5) * TARGET).max(1.0));
            let (colour, verdict) = if used <= 1.0 {
                ("#3b7dd8", "")
            } else {
                ("#d8572a", ", missed")
            };
            let (label_x, text_y, value_x) = (LEFT - 8.0, y + 12, LEFT + width.max(TARGET) + 8.0);
            writeln!(
                svg,
                r#"<text x="{label_x}" y="{text_y}" text-anchor="end">{}</text>"#,
                row.what.replace('`', "")
            )?;
            writeln!(
                svg,
                r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="16" fill="{colour}"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{value_x:.0}" y="{text_y}">{} ({}){verdict}</text>"#,
                row.measured(),
                row.wanted()
            )?;
        }
        writeln!(
            svg,
            r#"<path d="M{line} 44V{}" stroke="black" stroke-dasharray="4 3"/>"#,
            height - 10
        )?;
        Ok(svg + "</svg>\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_too_small_to_print_is_still_a_miss() {
        let report = Report {
            results: [(0, vec![Row::new("Memory", 1.004, "KiB").at_most(1.0)])].into(),
            ..Report::default()
        };
        assert!(report.table().contains("| Memory | 1 KiB | ≤ 1 | **no** |"));
    }
}
