//! Log lines on stderr: plain words on a terminal, one JSON object a line elsewhere.

use std::io::{IsTerminal, Write};
use std::str::FromStr;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

/// A level on the scale of Go's slog, where lower is more verbose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verbosity(pub i32);

impl FromStr for Verbosity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "write DEBUG, INFO, WARN, ERROR, or a number from -4 (most) to 8 (least)";
        let (name, offset) = text.split_at(
            text.find(|letter: char| !letter.is_ascii_alphabetic())
                .unwrap_or(text.len()),
        );
        let base: i32 = match name.to_ascii_uppercase().as_str() {
            "DEBUG" => -4,
            "INFO" | "" => 0,
            "WARN" => 4,
            "ERROR" => 8,
            _ => return Err(EXPECTED),
        };
        let offset = if offset.is_empty() {
            0
        } else {
            offset.parse().map_err(|_| EXPECTED)?
        };
        Ok(Self(base.saturating_add(offset)))
    }
}

pub(crate) fn start(verbosity: Verbosity) {
    let level = match verbosity.0 {
        ..=-4 => Level::DEBUG,
        -3..=0 => Level::INFO,
        1..=4 => Level::WARN,
        5.. => Level::ERROR,
    };
    let lines = Lines {
        for_people: std::io::stderr().is_terminal(),
    }
    .with_filter(Targets::new().with_target("kwok", level));
    // Fails only if the embedding program has a subscriber already, which is then the right one.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines));
}

struct Lines {
    for_people: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields(mut fields) = fields;
        let message = fields.remove("message").unwrap_or_default();
        let (now, level) = (jiff::Timestamp::now(), event.metadata().level());
        let mut line;
        if self.for_people {
            line = format!(
                "{now:.0} {level:5} {}",
                message.as_str().unwrap_or_default()
            );
            line.extend(
                fields
                    .iter()
                    .map(|(name, value)| format!(" {name}={value}")),
            );
        } else {
            let source = event.metadata().target();
            line = format!(
                r#"{{"time":"{now}","level":"{level}","source":"{source}","msg":{message}"#
            );
            line.extend(
                fields
                    .iter()
                    .map(|(name, value)| format!(r#","{name}":{value}"#)),
            );
            line.push('}');
        }
        line.push('\n');
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_read_as_in_go() {
        for (text, level) in [
            ("debug", -4),
            ("DEBUG-2", -6),
            ("Warn+1", 5),
            ("-4", -4),
            ("8", 8),
        ] {
            assert_eq!(text.parse(), Ok(Verbosity(level)), "{text}");
        }
        assert!("loud".parse::<Verbosity>().is_err());
    }
}
