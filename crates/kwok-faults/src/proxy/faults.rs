//! The faults that a user asks for, and their notation.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use kwok::progress::Reporter;
use kwok::{Error, Result};
use kwok_api::{duration, nearest};
use kwok_client::Discovery;

use super::call::{Call, Target, WRITES};
use crate::bad_input;

const VERBS: [&str; 8] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];
const LONGEST_DELAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Errors,
    Conflicts,
    LostReplies,
    Latency,
    WatchDrops,
    WatchExpiry,
    Stale,
}

const KINDS: [(&str, Kind, &[&str]); 7] = [
    ("errors", Kind::Errors, &VERBS),
    ("conflicts", Kind::Conflicts, &["update", "patch"]),
    ("lost-replies", Kind::LostReplies, &WRITES),
    ("latency", Kind::Latency, &VERBS),
    ("watch-drops", Kind::WatchDrops, &["watch"]),
    ("watch-expiry", Kind::WatchExpiry, &["watch"]),
    ("stale", Kind::Stale, &["watch"]),
];

/// What a [`Proxy`](crate::Proxy) does wrong, parsed from what `--faults` takes. By default nothing.
///
/// ```
/// use kwok_faults::Faults;
///
/// assert!("errors=10%:verb=create+update:kind=pods,latency=10ms..1s".parse::<Faults>().is_ok());
/// assert!("conflicts=10%:verb=get".parse::<Faults>().is_err());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Faults(pub(super) Vec<Rule>);

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub(super) text: String,
    pub(super) kind: Kind,
    pub(super) chance: f64,
    pub(super) delay: RangeInclusive<Duration>,
    verbs: Vec<String>,
    /// Empty for all.
    targets: Vec<Target>,
}

impl FromStr for Faults {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rules = text
            .split(',')
            .map(str::trim)
            .filter(|rule| !rule.is_empty());
        let parse = |rule| {
            Rule::parse(rule).map_err(|error| error.during(format_args!("the fault {rule:?}")))
        };
        rules.map(parse).collect::<Result<_>>().map(Self)
    }
}

impl Faults {
    pub(super) fn names_kinds(&self) -> bool {
        self.0.iter().any(|rule| !rule.targets.is_empty())
    }

    /// Turns kinds as kubectl takes them into those of requests.
    pub(super) fn resolve(&mut self, discovery: &Discovery, reporter: &Reporter) -> Result<()> {
        for target in self.0.iter_mut().flat_map(|rule| &mut rule.targets) {
            let name = target.kind().to_string();
            match discovery.by_name(&name) {
                Some(found)
                    if target.subresource.is_empty()
                        || discovery.has_subresource(found, &target.subresource) =>
                {
                    (target.plural, target.group) =
                        (found.plural.clone(), found.group().to_owned());
                }
                Some(_) => {
                    return Err(bad_input(format!(
                        "{name} has no subresource {:?}",
                        target.subresource
                    )));
                }
                None if target.group.is_empty() => {
                    return Err(bad_input(format!("the cluster has no kind {name:?}"))
                        .hint("if its CRD comes later, write it as PLURAL.GROUP, such as widgets.example.com"));
                }
                None => reporter.warn(format_args!("the cluster has no kind {name} yet")),
            }
        }
        Ok(())
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self> {
        let mut parts = text
            .split(':')
            .map(|part| part.split_once('=').unwrap_or((part, "")));
        let (name, amount) = parts.next().unwrap_or_default();
        let names = KINDS.map(|(name, ..)| name);
        let Some(&(_, kind, verbs)) = KINDS.iter().find(|(known, ..)| *known == name) else {
            return Err(
                bad_input("there is none of that name").hint(match nearest(name, names) {
                    Some(near) => format!("did you mean {near}?"),
                    None => format!("the faults are {}", names.join(", ")),
                }),
            );
        };
        let is_timed = matches!(kind, Kind::Latency | Kind::Stale);
        let mut rule = Self {
            text: text.to_owned(),
            kind,
            chance: 1.0,
            delay: Duration::ZERO..=Duration::ZERO,
            verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
            targets: Vec::new(),
        };
        match is_timed {
            true => rule.delay = delay(name, amount)?,
            false => rule.chance = percentage(name, amount)?,
        }
        for (limit, value) in parts {
            let values = value.split('+').map(str::to_ascii_lowercase);
            match limit {
                "verb" | "kind" if value.split('+').any(str::is_empty) => {
                    return Err(bad_input(format!("a {limit} is missing")));
                }
                "verb" => rule.verbs = values.collect(),
                "kind" => rule.targets.extend(values.map(|kind| Target::parse(&kind))),
                "chance" if is_timed => rule.chance = percentage(limit, value)?,
                _ => {
                    return Err(bad_input(format!("{name} cannot be limited by {limit:?}"))
                        .hint("write limits as in errors=10%:verb=create+update:kind=pods"));
                }
            }
        }
        match rule
            .verbs
            .iter()
            .find(|verb| !verbs.contains(&verb.as_str()))
        {
            Some(verb) => Err(bad_input(format!("it cannot strike the verb {verb:?}"))
                .hint(format!("{name} takes {}", verbs.join(", ")))),
            None => Ok(rule),
        }
    }

    pub(super) fn covers(&self, call: &Call) -> bool {
        let is_named = |target: &Target| *target == call.target || *target == call.target.kind();
        call.is_for_resource()
            && self.verbs.contains(&call.verb)
            && (self.targets.is_empty() || self.targets.iter().any(is_named))
    }
}

fn percentage(name: &str, text: &str) -> Result<f64> {
    let number = text
        .strip_suffix('%')
        .and_then(|number| number.parse::<f64>().ok());
    match number.filter(|number| (0.0..=100.0).contains(number)) {
        Some(number) => Ok(number / 100.0),
        None => Err(bad_input(format!("{text:?} is not between 0% and 100%"))
            .hint(format!("write it as {name}=10%"))),
    }
}

fn delay(name: &str, text: &str) -> Result<RangeInclusive<Duration>> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    match (duration::parse(least), duration::parse(most)) {
        (Ok(least), Ok(most)) if least <= most && most <= LONGEST_DELAY => Ok(least..=most),
        _ => Err(bad_input(format!(
            "{text:?} is not a duration of up to 24h, or a range of them"
        ))
        .hint(format!(
            "write it as {name}=200ms, {name}=10ms..1s or {name}=2s:chance=10%"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::super::call::call;
    use super::*;

    #[test]
    fn a_rule_covers_only_its_verbs_and_kinds() {
        let rule = Rule::parse("errors=2.5%:verb=update+get:kind=pods/status+jobs.batch").unwrap();
        assert_eq!(rule.chance, 0.025);
        for (line, is_covered) in [
            ("PUT /api/v1/namespaces/a/pods/b/status", true),
            ("PUT /api/v1/namespaces/a/pods/b", false),
            ("GET /apis/batch/v1/namespaces/a/jobs/b/status", true),
            ("GET /apis/batch/v1/jobs", false),
            ("GET /apis/other/v1/jobs/b", false),
        ] {
            assert_eq!(rule.covers(&call(line)), is_covered, "{line}");
        }
        assert!(
            !Rule::parse("errors=100%")
                .unwrap()
                .covers(&call("GET /version"))
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, words) in [
            ("error=1%", "did you mean errors?"),
            ("errors", "errors=10%"),
            ("errors=0.1", "not between"),
            ("errors=NaN%", "not between"),
            ("stale=10%", "stale=200ms"),
            ("latency=2s..1s", "range"),
            ("errors=1%:kind=", "a kind is missing"),
            ("errors=1%:chance=1%", "cannot be limited"),
            ("lost-replies=1%:verb=get", "takes create"),
        ] {
            let error = text.parse::<Faults>().unwrap_err();
            let said = format!("{error} {:?}", error.way_out());
            assert!(said.contains(words), "{text}: {said}");
        }
    }
}
