//! The pod list of Alibaba's GPU trace of 2023.

use kwok::Result;
use kwok_api::Quantity;

use super::spool::Spool;
use crate::input::file::File;
use crate::input::sheet::{Header, Text};
use crate::input::units;
use crate::input::work::{Row, Work};

pub(super) const REQUIRED: [&str; 5] = [
    "creation_time",
    "deletion_time",
    "cpu_milli",
    "memory_mib",
    "num_gpu",
];

pub(super) fn is_openb(header: &Header) -> bool {
    !header.has("submit") && (header.has("creation_time") || header.has("cpu_milli"))
}

pub(super) fn read(
    text: Text,
    header: &Header,
    label: &str,
    spool: &mut Spool,
    file: &File,
) -> Result<()> {
    let (mut shares, mut unscheduled) = (0, 0);
    let count = |text: &str| units::whole(text, 0, 1_000_000_000);
    let required = [&["name"][..], &REQUIRED].concat();
    text.each_row(header, &required, |cells| {
        let created = cells.required("creation_time", units::seconds)?;
        let scheduled = cells.optional("scheduled_time", units::seconds)?;
        let duration =
            cells.required("deletion_time", units::seconds)? - scheduled.unwrap_or(created);
        if duration < 0.0 {
            let error = cells.mistake("deletion_time", "it is before the pod began");
            return Err(error.hint("correct or remove the row"));
        }
        let gpu = cells.required("num_gpu", count)?;
        let share = cells.optional("gpu_milli", count)?;
        shares += u64::from(gpu > 0 && share.is_some_and(|milli| milli < 1000));
        unscheduled += u64::from(scheduled.is_none());
        let models = cells
            .text("gpu_spec")
            .split('|')
            .filter(|it| !it.is_empty());
        let row = Row {
            name: cells.text("name").to_owned(),
            duration,
            cpu: Quantity::from_nanos(i128::from(cells.required("cpu_milli", count)?) * 1_000_000),
            memory: Quantity::from(cells.required("memory_mib", count)? << 20).binary(),
            gpu: gpu as u32,
            gpu_models: models.map(str::to_owned).collect(),
            replicas: 1,
            priority: 0,
            columns: cells
                .all()
                .map(|(name, cell)| (name.into(), cell.into()))
                .collect(),
        };
        Ok(spool.push(created, &Work::Job(row))?)
    })?;
    if shares > 0 {
        file.warn(format!(
            "{label}: {shares} pods ask for part of a GPU, and get a whole one"
        ));
    }
    if unscheduled > 0 {
        file.warn(format!(
            "{label}: {unscheduled} pods were never scheduled, and run for as long as they existed"
        ));
    }
    Ok(())
}
