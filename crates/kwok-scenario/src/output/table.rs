//! The variants side by side, for the terminal and the report.

use crate::results::{Results, Summary, Variant};

pub(super) struct Cell {
    pub(super) value: String,
    /// Such as `±2`.
    pub(super) error: String,
    /// Against the first variant, such as `+12%` or `same`.
    pub(super) change: String,
}

impl Cell {
    fn plain(value: impl Into<String>) -> Self {
        Self {
            value: value.into(),
            error: String::new(),
            change: String::new(),
        }
    }
}

/// A measure's path, and a cell for each variant. What is 0 in all is left out.
pub(super) fn rows(results: &Results) -> Vec<(String, Vec<Cell>)> {
    let variants: Vec<&Variant> = results.in_order().map(|(_, variant)| variant).collect();
    let row = |name: &str, cell: &dyn Fn(&Variant) -> Cell| {
        (
            name.to_owned(),
            variants.iter().map(|it| cell(it)).collect(),
        )
    };
    let is_used = |path: &str| {
        variants.iter().any(|it| {
            it.figures
                .measures
                .get(path)
                .is_some_and(|value| value != 0.0)
        })
    };
    let mut paths: Vec<String> = Vec::new();
    for variant in &variants {
        let mut position = 0;
        for (path, _) in variant.figures.measures.list() {
            let known = paths.iter().position(|known| *known == path);
            position = known.unwrap_or(position);
            if known.is_none() {
                paths.insert(position, path);
            }
            position += 1;
        }
    }
    let is_shown = |path: &&String| match path.split_once('.') {
        Some((_, "pods")) => {
            path.starts_with("utilisation") && !is_used("utilisation.cpu") && is_used(path)
        }
        Some(("slowdown", part)) => matches!(part, "mean" | "p95"),
        Some(("waitSeconds", _)) => true,
        Some((_, resource)) => is_used(&format!("utilisation.{resource}")),
        None => ["jobs", "completed"].contains(&path.as_str()) || is_used(path),
    };
    let mut rows = vec![row("valid", &|it| {
        Cell::plain(if it.figures.valid { "yes" } else { "NO" })
    })];
    rows.extend(
        paths
            .iter()
            .filter(is_shown)
            .map(|path| row(path, &|it| cell(it, variants[0], path))),
    );
    let mean = |summary: Option<Summary>| {
        Cell::plain(summary.map_or("-".to_owned(), |it| number(it.mean)))
    };
    rows.push(row("stepErrorSeconds.mean", &|it| {
        mean(it.figures.step_error_seconds)
    }));
    rows.push(row("lagSeconds.mean", &|it| mean(it.figures.lag_seconds)));
    rows
}

fn cell(variant: &Variant, first: &Variant, path: &str) -> Cell {
    let Some(value) = variant.figures.measures.get(path) else {
        return Cell::plain("-");
    };
    let high = variant.interval.as_ref().and_then(|it| it.high.get(path));
    let error =
        variant.figures.error.get(path).unwrap_or(0.0) + high.map_or(0.0, |high| high - value);
    let base = first.figures.measures.get(path).unwrap_or(0.0);
    Cell {
        value: number(value),
        error: match number(error) {
            none if none == "0" => String::new(),
            some => format!("±{some}"),
        },
        change: match variant.comparison.get(path).map(|it| it.difference) {
            None => String::new(),
            Some(0.0) => "same".to_owned(),
            Some(difference) => {
                let sign = if difference > 0.0 { '+' } else { '-' };
                // A share of next to nothing would be a huge number that says little.
                match difference.abs() / base {
                    share if (0.001..10.0).contains(&share) => {
                        format!("{sign}{}%", number((share * 1000.0).round() / 10.0))
                    }
                    _ => format!("{sign}{}", number(difference.abs().max(0.001))),
                }
            }
        },
    }
}

/// With about three significant digits, and every digit of a whole number.
pub(super) fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0]
        .iter()
        .filter(|limit| value.abs() < **limit)
        .count();
    let text = format!("{value:.decimals$}");
    match decimals {
        0 => text,
        _ => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
    }
}

pub(crate) fn text(results: &Results) -> String {
    let names = results.in_order().map(|(name, _)| name.to_owned());
    let mut lines: Vec<Vec<String>> = vec![std::iter::once(String::new()).chain(names).collect()];
    for (path, cells) in rows(results) {
        let cells = cells.into_iter().map(|cell| {
            let change = if cell.change.is_empty() {
                cell.change
            } else {
                format!("({})", cell.change)
            };
            let parts = [cell.value, cell.error, change].into_iter();
            parts
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" ")
        });
        lines.push(std::iter::once(path).chain(cells).collect());
    }
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
            + 3
    };
    let line = |cells: &Vec<String>| {
        let padded = cells
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}", width(column)));
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    let caveat = results.caveat().map(|text| format!("\n{text}\n"));
    lines.iter().map(line).chain(caveat).collect()
}
