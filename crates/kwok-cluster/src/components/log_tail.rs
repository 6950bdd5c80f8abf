//! The part of a log that says why a component has ended.

const LOG_LINES: usize = 12;

/// Each line on a line of its own, behind a bar.
pub(super) fn quoted(log: &str) -> String {
    let lines = excerpt(log).into_iter();
    lines.map(|line| format!("\n  | {line:.400}")).collect()
}

/// The last lines of a log, and the one that says why if pages of usage or stack frames follow it.
fn excerpt(log: &str) -> Vec<&str> {
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LOG_LINES));
    let is_cause = |line: &&str| {
        let is_fatal =
            line.starts_with('F') && line.chars().skip(1).take(4).all(|c| c.is_ascii_digit());
        is_fatal
            || [
                "Error:",
                "error",
                "panic:",
                "flag provided",
                "invalid value",
            ]
            .iter()
            .any(|start| line.starts_with(start))
    };
    match earlier
        .iter()
        .copied()
        .rfind(is_cause)
        .filter(|_| !last.iter().any(is_cause))
    {
        Some(cause) => [&[cause, "..."], &last[last.len() - 3..]].concat(),
        None => last.to_vec(),
    }
}
