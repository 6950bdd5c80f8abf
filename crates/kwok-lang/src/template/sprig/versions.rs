//! Semantic versions.

use semver::{Comparator, Version, VersionReq};

use crate::error::{Error, Result};
use crate::limits::Cost::{Parse, Slow};
use crate::template::function::{Function, function as f};
use crate::template::value::Val;

pub(super) static FUNCTIONS: &[Function] = &[
    f("semver", 1..=1, Parse, |c| {
        let version = version(&c.text(0)?)?;
        let numbers = [
            ("Major", version.major),
            ("Minor", version.minor),
            ("Patch", version.patch),
        ];
        let numbers = numbers.map(|(name, number)| (name, Val::Int(number as i64)));
        let texts = [
            ("Prerelease", version.pre.as_str().into()),
            ("Metadata", version.build.as_str().into()),
            ("Original", c.args[0].clone()),
        ];
        Ok(Val::dict(
            numbers
                .into_iter()
                .chain(texts)
                .map(|(name, value)| (name.to_owned(), value)),
        ))
    }),
    f("semverCompare", 2..=2, Slow, |c| {
        c.budget
            .pay(Parse, c.text(0)?.len() * c.text(1)?.len(), 0)?;
        let version = version(&c.text(1)?)?;
        let alternatives = c
            .text(0)?
            .split("||")
            .map(|constraint| satisfies(&version, constraint))
            .collect::<Result<Vec<_>>>()?;
        Ok(alternatives.contains(&true).into())
    }),
];

/// Takes a leading `v`, and fills in a missing minor or patch number.
fn version(text: &str) -> Result<Version> {
    let bare = text.trim_start_matches('v');
    let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
    let padding = ".0".repeat(2usize.saturating_sub(numbers.matches('.').count()));
    Version::parse(&format!("{numbers}{padding}{suffix}"))
        .map_err(|error| Error::new(format!("{text:?} is not a version: {error}")))
}

fn satisfies(version: &Version, constraint: &str) -> Result<bool> {
    let constraint = match constraint.split_once(" - ") {
        Some((low, high)) => format!(">={low} <={high}"),
        None => constraint.to_owned(),
    };
    // A constraint that names any pre-release, as `>=1.30-0` does, admits all of them.
    let mut holds = version.pre.is_empty() || constraint.contains('-');
    let release = Version::new(version.major, version.minor, version.patch);
    let mut rest = constraint.trim_matches([' ', ',']);
    while !rest.is_empty() {
        let (operator, after) =
            rest.split_at(rest.find(|c| !"=!<>~^ ".contains(c)).unwrap_or(rest.len()));
        let (bound, after) = after.split_once([' ', ',']).unwrap_or((after, ""));
        rest = after.trim_start_matches([' ', ',']);
        let operator = operator.trim();
        if matches!(bound, "*" | "x" | "X") {
            continue;
        }
        holds &= match (operator, bound.contains('-')) {
            (">=", true) => *version >= self::version(bound)?,
            (">", true) => *version > self::version(bound)?,
            ("<=", true) => *version <= self::version(bound)?,
            ("<", true) => *version < self::version(bound)?,
            _ => {
                let plain = if matches!(operator, "" | "!=") {
                    "="
                } else {
                    operator
                };
                let numbers = bound
                    .trim_start_matches('v')
                    .split('-')
                    .next()
                    .unwrap_or_default();
                let comparator =
                    Comparator::parse(&format!("{plain}{numbers}")).map_err(|error| {
                        Error::new(format!(
                            "{constraint:?} is not a version constraint: {error}"
                        ))
                    })?;
                VersionReq::from_iter([comparator]).matches(&release) != (operator == "!=")
            }
        };
    }
    Ok(holds)
}
