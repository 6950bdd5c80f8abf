//! The Standard Workload Format of the Parallel Workloads Archive.

use std::io::BufRead;

use kwok::Result;
use kwok_api::Quantity;

use super::spool::Spool;
use crate::input::file::File;
use crate::input::sheet::{Text, mistake_at};
use crate::input::units::LONGEST;
use crate::input::work::{MOST_REPLICAS, Row, Work};

const FIELDS: usize = 18;
/// The fields that a template can read, by position.
const COLUMNS: [(usize, &str); 7] = [
    (8, "requested_time"),
    (10, "status"),
    (11, "user"),
    (12, "group"),
    (13, "program"),
    (14, "queue"),
    (15, "partition"),
];

fn is_data(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with(';')
}

/// Its comments can fill all the lines that are looked at.
pub(super) fn is_swf(text: &Text) -> bool {
    match text.head().find(|line| is_data(line)) {
        Some(line) => {
            let words = || line.split_whitespace();
            words().count() > FIELDS / 2 && words().all(|word| word.parse::<f64>().is_ok())
        }
        None => text.head().any(|line| line.starts_with(';')),
    }
}

pub(super) fn read(
    text: Text,
    label: &str,
    per_pod: u32,
    spool: &mut Spool,
    file: &File,
) -> Result<()> {
    let mut skipped = 0;
    for (number, line) in (1..).zip(text.lines_from(0).split(b'\n')) {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        if !is_data(&line) {
            continue;
        }
        let hint = "a line of SWF is 18 numbers, with -1 for one that is not known";
        let parsed = job(&line, per_pod.max(1));
        match parsed.map_err(|message| mistake_at(label, number, message).hint(hint))? {
            Some((time, row)) => spool.push(time, &Work::Job(row))?,
            None => skipped += 1,
        }
    }
    if skipped > 0 {
        file.warn(format!(
            "{label}: {skipped} jobs are left out, since their submission, run time or processors are not known"
        ));
    }
    Ok(())
}

fn job(line: &str, per_pod: u32) -> Result<Option<(f64, Row)>, String> {
    let words: Vec<&str> = line.split_whitespace().collect();
    if words.len() != FIELDS {
        return Err(format!("the line has {} fields", words.len()));
    }
    let number = |word: &&str| {
        let number = word.parse().ok().filter(|it: &f64| it.abs() < 1e12);
        number.ok_or_else(|| format!("`{word}` is not a number in range"))
    };
    let fields = words.iter().map(number).collect::<Result<Vec<f64>, _>>()?;
    let first_known = |a: usize, b: usize| [fields[a], fields[b]].into_iter().find(|it| *it > 0.0);
    let (submit, duration) = (fields[1], fields[3]);
    let Some(processors) = first_known(4, 7).filter(|_| submit >= 0.0 && duration >= 0.0) else {
        return Ok(None);
    };
    let pods = (processors / f64::from(per_pod)).ceil();
    if duration > LONGEST || pods > MOST_REPLICAS as f64 {
        return Err(format!(
            "the job takes more than ten years or {MOST_REPLICAS} pods; see processorsPerPod"
        ));
    }
    let cpu = processors / pods;
    let kibibytes = first_known(9, 6).unwrap_or(0.0) * cpu;
    let row = Row {
        name: words[0].to_owned(),
        duration,
        cpu: Quantity::from_f64((cpu * 1000.0).ceil() / 1000.0),
        memory: Quantity::from_f64(kibibytes.ceil() * 1024.0).binary(),
        replicas: pods as u32,
        columns: COLUMNS
            .map(|(at, name)| (name.into(), words[at].into()))
            .into(),
        ..Row::default()
    };
    Ok(Some((submit, row)))
}
