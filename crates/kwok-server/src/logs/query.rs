//! The query of a request for logs.

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LogQuery {
    pub follow: bool,
    pub previous: bool,
    pub timestamps: bool,
    pub tail: Option<usize>,
    pub limit_bytes: usize,
    pub since: Timestamp,
}

impl LogQuery {
    pub(super) fn parse(pairs: &[(String, String)], now: Timestamp) -> Result<Self, String> {
        let mut query = LogQuery {
            follow: false,
            previous: false,
            timestamps: false,
            tail: None,
            limit_bytes: usize::MAX,
            since: Timestamp::MIN,
        };
        for (key, value) in pairs {
            let wrong = |expected: &str| format!("{key} must be {expected}, not {value:?}");
            let flag = || match value.to_ascii_lowercase().as_str() {
                "" | "1" | "true" => Ok(true),
                "0" | "false" => Ok(false),
                _ => Err(wrong("true or false")),
            };
            let count = |least: usize| {
                value
                    .parse()
                    .ok()
                    .filter(|count| *count >= least)
                    .ok_or_else(|| wrong(&format!("a whole number from {least}")))
            };
            match key.as_str() {
                "follow" => query.follow = flag()?,
                "previous" => query.previous = flag()?,
                "timestamps" => query.timestamps = flag()?,
                "tail" if value == "all" => query.tail = None,
                "tail" | "tailLines" => query.tail = Some(count(0)?),
                "limitBytes" => query.limit_bytes = count(1)?,
                "sinceSeconds" => {
                    let age = SignedDuration::from_secs(count(1)?.try_into().unwrap_or(i64::MAX));
                    query.since = query
                        .since
                        .max(now.checked_sub(age).unwrap_or(Timestamp::MIN));
                }
                "sinceTime" => {
                    query.since = query
                        .since
                        .max(value.parse().map_err(|_| wrong("an RFC 3339 time"))?)
                }
                _ => {}
            }
        }
        Ok(query)
    }
}
