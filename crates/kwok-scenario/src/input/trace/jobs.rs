//! Our own CSV: a row for each job.

use kwok::Result;
use kwok_api::Quantity;

use super::spool::Spool;
use crate::input::file::File;
use crate::input::sheet::{Cells, Header, Text, mistake_at};
use crate::input::units::{self, Origin};
use crate::input::work::{HIGHEST_PRIORITY, MOST_REPLICAS, Row, Work};

/// The first three are required.
pub(super) const COLUMNS: [&str; 8] = [
    "name", "submit", "duration", "cpu", "memory", "gpu", "replicas", "priority",
];

/// Gives the time at which the trace starts, unless that is its first submission.
pub(super) fn read(
    text: Text,
    header: &Header,
    label: &str,
    spool: &mut Spool,
    file: &File,
) -> Result<Option<f64>> {
    let (mut first, mut tiny_memory, mut durations) = (None, None, 0.0);
    text.each_row(header, &COLUMNS[..3], |cells| {
        let (time, origin) = cells.required("submit", units::moment)?;
        let (first_origin, first_line) = *first.get_or_insert((origin, cells.line));
        if origin != first_origin {
            let (this, that) = (origin.describe(), first_origin.describe());
            let message = format!("this is {this}, but line {first_line} has {that}");
            return Err(cells.mistake("submit", message).hint("write all alike"));
        }
        let row = row(cells)?;
        if is_total(&row, durations) {
            let error = cells.mistake("name", "this row is the total of those above it");
            return Err(error.hint("remove it, or rename it if it is a job"));
        }
        durations += row.duration;
        if !row.memory.is_zero() && row.memory < Quantity::from(1 << 20) {
            tiny_memory.get_or_insert((cells.line, row.memory));
        }
        Ok(spool.push(time, &Work::Job(row))?)
    })?;
    if let Some((line, amount)) = tiny_memory {
        file.warn(format!(
            "{label}:{line}: the memory {amount} is in bytes; for more, add a unit such as Mi or Gi"
        ));
    }
    Ok(matches!(first, Some((Origin::Start, _))).then_some(0.0))
}

fn is_total(row: &Row, durations_above: f64) -> bool {
    let name = row.name.to_lowercase();
    let name = name.trim_end_matches(':');
    let is_called_so = ["total", "totals", "grand total", "sum", "summe"].contains(&name);
    is_called_so && durations_above > 0.0 && (row.duration - durations_above).abs() < 0.01
}

fn row(cells: &Cells<'_>) -> Result<Row> {
    let whole = |column, least, most| cells.optional(column, |it| units::whole(it, least, most));
    let amount = |column| cells.optional(column, units::quantity);
    let name = cells.text("name");
    if name.is_empty() {
        let error = cells.mistake("name", "the cell is empty");
        return Err(error.hint("give each job a name"));
    }
    let others = cells.all().filter(|(name, _)| !COLUMNS.contains(name));
    Ok(Row {
        name: name.to_owned(),
        duration: cells.required("duration", units::seconds)?,
        cpu: amount("cpu")?.unwrap_or_default(),
        memory: amount("memory")?.unwrap_or_default(),
        gpu: whole("gpu", 0, 1_000_000)?.unwrap_or(0) as u32,
        gpu_models: Vec::new(),
        replicas: whole("replicas", 1, MOST_REPLICAS)?.unwrap_or(1) as u32,
        priority: whole("priority", -HIGHEST_PRIORITY, HIGHEST_PRIORITY)?.unwrap_or(0) as i32,
        columns: others
            .map(|(name, cell)| (name.into(), cell.into()))
            .collect(),
    })
}

/// Refuses a column such as `gpus`: passing over it would give a wrong answer that looks right.
pub(super) fn check_other_columns(header: &Header, label: &str, file: &File) -> Result<()> {
    let others = header.columns.iter().map(String::as_str);
    let others: Vec<_> = others
        .filter(|it| !it.is_empty() && !COLUMNS.contains(it))
        .collect();
    let absent = || COLUMNS.into_iter().filter(|name| !header.has(name));
    for other in &others {
        let is_alike =
            |name: &&str| other.contains(name) || other.len() > 2 && name.starts_with(other);
        let misspelt =
            || kwok_api::nearest(other, absent()).filter(|it| it.len().abs_diff(other.len()) < 2);
        if let Some(meant) = absent().find(is_alike).or_else(misspelt) {
            let message = format!("there is a column `{other}`, but no `{meant}`");
            let hint =
                format!("rename it to `{meant}` and put any unit in the cells, or remove it");
            return Err(mistake_at(label, header.line(), message).hint(hint));
        }
    }
    if !others.is_empty() {
        let others = others.join(", ");
        file.warn(format!("{label}: these columns are not used: {others}"));
    }
    Ok(())
}
