//! The one place that decides what is printed. Data goes to stdout, and all else to stderr.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use kwok::Error;
use kwok::progress::{Event, Reporter, Unit};

const INFO: i32 = 0;
const WARN: i32 = 4;

#[derive(Clone)]
pub(crate) struct Printer {
    level: i32,
    bars: MultiProgress,
    has_colour: bool,
}

impl Printer {
    pub(crate) fn new(level: i32) -> Self {
        let is_terminal = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        if level < INFO {
            // Fails only if there is a subscriber already.
            let _ = tracing_subscriber::fmt()
                .with_writer(std::io::stderr)
                .with_max_level(tracing::Level::DEBUG)
                .try_init();
        }
        let target = if is_terminal && level == INFO {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::hidden()
        };
        Self {
            level,
            bars: MultiProgress::with_draw_target(target),
            has_colour: is_terminal
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    /// Writes to stdout, exactly as given.
    pub(crate) fn data(&self, text: impl AsRef<str>) {
        self.bars.suspend(|| write_stdout(text.as_ref()));
    }

    /// A dry run's line for a step that no command stands for.
    pub(crate) fn comment(&self, text: impl Display) {
        self.data(kwok_api::shell::comment(text));
    }

    pub(crate) fn json(&self, value: &serde_json::Value) {
        self.data(format!("{value:#}\n"));
    }

    /// Left-aligned columns, three spaces apart.
    pub(crate) fn table<const N: usize>(&self, header: [&str; N], rows: &[[String; N]]) {
        let rows = || {
            std::iter::once(header).chain(rows.iter().map(|row| row.each_ref().map(String::as_str)))
        };
        let width = |column: usize| {
            rows()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
                + 3
        };
        let widths: [usize; N] = std::array::from_fn(width);
        for row in rows() {
            let line: String = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            self.data(format!("{}\n", line.trim_end()));
        }
    }

    pub(crate) fn info(&self, message: impl Display) {
        if self.level <= INFO {
            self.line(message);
        }
    }

    pub(crate) fn warn(&self, message: impl Display) {
        if self.level <= WARN {
            self.line(format_args!("{} {message}", self.label("warning:", 33)));
        }
    }

    /// The message, then the way out.
    pub(crate) fn error(&self, error: &Error) {
        let message = error.to_string();
        self.line(format_args!(
            "{} {}",
            self.label("error:", 31),
            message.trim_end()
        ));
        if let Some(hint) = error.way_out() {
            self.line(format_args!("{} {hint}", self.label("hint:", 36)));
        }
    }

    /// For libraries to report slow work.
    pub(crate) fn reporter(&self) -> Reporter {
        let (printer, bars) = (self.clone(), Mutex::new(HashMap::new()));
        Reporter::new(move |event| {
            let mut bars = bars.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Event::Started {
                    task, label, total, ..
                } => {
                    let bar = match total {
                        Some(total) => printer.counter(&label, total),
                        None => printer.spinner(&label),
                    };
                    bars.insert(task, (bar, None));
                }
                Event::Advanced {
                    task,
                    done,
                    total,
                    unit,
                    ..
                } => match bars.get_mut(&task) {
                    Some((bar, first)) if unit == Unit::ClusterTime => {
                        show_time(bar, *first.get_or_insert(done), done, total);
                    }
                    Some((bar, _)) => advance(bar, done, total, unit),
                    None => {}
                },
                Event::Finished { task, .. } => drop(bars.remove(&task)),
                Event::Warning(message) => printer.warn(message),
                Event::Note(message) => printer.info(message),
                _ => {}
            }
        })
    }

    /// A bar that counts to `total` on a terminal, and elsewhere one line. It goes when dropped.
    fn counter(&self, label: &str, total: u64) -> ProgressBar {
        let bar = self.spinner(label);
        bar.set_length(total);
        bar.set_style(style("{spinner} {msg} [{bar:30}] {pos}/{len}"));
        bar
    }

    /// A spinner on a terminal, and elsewhere one line. It goes when dropped.
    fn spinner(&self, label: &str) -> ProgressBar {
        if self.bars.is_hidden() {
            self.info(label);
            return ProgressBar::hidden();
        }
        let bar = self.bars.add(ProgressBar::new_spinner());
        bar.set_style(style("{spinner} {msg} ({elapsed})"));
        bar.set_message(label.to_owned());
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }

    fn label(&self, text: &str, colour: u8) -> String {
        if self.has_colour {
            format!("\x1b[1;{colour}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }

    fn line(&self, message: impl Display) {
        // There is nowhere left to report a failure of stderr.
        let _ = self
            .bars
            .suspend(|| std::io::stderr().write_all(format!("{message}\n").as_bytes()));
    }
}

/// Ends the program if stdout fails: quietly if its reader has had enough, as `head` does.
pub(crate) fn write_stdout(text: &(impl AsRef<[u8]> + ?Sized)) {
    let mut stdout = std::io::stdout().lock();
    if let Err(error) = stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
    {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            std::process::exit(0);
        }
        let _ = writeln!(std::io::stderr(), "error: cannot write to stdout: {error}");
        std::process::exit(1);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .progress_chars("=> ")
}

fn advance(bar: &ProgressBar, done: u64, total: Option<u64>, unit: Unit) {
    if unit == Unit::Bytes && total.is_some() && total != bar.length() {
        bar.set_length(total.unwrap_or(done));
        bar.set_style(style(
            "{spinner} {msg} [{bar:30}] {bytes}/{total_bytes} {bytes_per_sec}",
        ));
    }
    bar.set_position(done);
}

/// The bar counts the seconds since the clock showed `first`.
fn show_time(bar: &ProgressBar, first: u64, now: u64, end: Option<u64>) {
    if bar.position() == 0 {
        bar.set_style(style(match end {
            Some(_) => "{spinner} {msg} [{bar:30}] {prefix}",
            None => "{spinner} {msg} {prefix}",
        }));
    }
    let passed = now.saturating_sub(first);
    let speed = passed as f64 / bar.elapsed().as_secs_f64().max(0.001);
    let time = jiff::Timestamp::from_second(now.cast_signed()).unwrap_or_default();
    bar.set_prefix(format!("{time}, {speed:.0} times real time"));
    bar.set_length(end.unwrap_or(now).saturating_sub(first));
    bar.set_position(passed);
}
