//! One fault at one place in a run, and the notation that `--replay` takes.

use std::fmt;

use kwok::Result;

use crate::bad_input;
use crate::proxy::{Target, WRITES};

pub(super) const FAMILIES: [&str; 5] = ["kill", "lose", "hide", "stale", "restart"];
pub(super) const NO_FAULTS: &str = "none";

/// A write of the controller's. It has no object name, since those can be generated, and counts
/// within its verb and kind, since the order among kinds can change from run to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Write {
    pub(super) step: usize,
    pub(super) verb: String,
    pub(super) target: Target,
    /// From 1.
    pub(super) nth: usize,
}

/// Steps count from 1, and 0 is the controller's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Kill(Write),
    Lose(Write),
    HideAfter(Write),
    Hide(usize),
    /// This step and the next, so that the controller never sees the state between them.
    HideBoth(usize),
    Restart(usize),
    /// A restart after `step`, with the view from the beginning of `view`.
    Stale {
        step: usize,
        view: usize,
    },
}

impl Fault {
    /// `last` is the number of the last step.
    pub(super) fn parse_all(text: &str, last: usize) -> Result<Vec<Self>> {
        if text == NO_FAULTS {
            return Ok(Vec::new());
        }
        let parse = |text: &str| {
            Self::parse(text.trim(), last).ok_or_else(|| {
                bad_input(format!(
                    "{text:?} is not a fault of a run with {last} steps"
                ))
                .hint(
                    "copy it from a finding, such as kill:1:create:secrets:1, hide:2 or stale:3:2",
                )
            })
        };
        let faults: Vec<Self> = text.split(',').map(parse).collect::<Result<_>>()?;
        match faults.iter().filter(|fault| fault.blinds()).count() {
            0 | 1 => Ok(faults),
            _ => Err(bad_input("a run can have only one hide or stale fault")),
        }
    }

    fn parse(text: &str, last: usize) -> Option<Self> {
        let step = |text: &str, first| {
            text.parse()
                .ok()
                .filter(|step| (first..=last).contains(step))
        };
        Some(match text.split(':').collect::<Vec<_>>()[..] {
            [family, at, verb, target, nth] if WRITES.contains(&verb) => {
                let write = Write {
                    step: step(at, 0)?,
                    verb: verb.to_owned(),
                    target: Target::parse(target),
                    nth: nth.parse().ok().filter(|&nth| nth > 0)?,
                };
                match family {
                    "kill" => Self::Kill(write),
                    "lose" => Self::Lose(write),
                    "hide" => Self::HideAfter(write),
                    _ => return None,
                }
            }
            ["hide", steps] => match steps.split_once('-') {
                None => Self::Hide(step(steps, 1)?),
                Some((first, next)) => {
                    let (first, next) = (step(first, 1)?, step(next, 2)?);
                    (next == first + 1).then_some(Self::HideBoth(first))?
                }
            },
            ["restart", at] => Self::Restart(step(at, 0)?),
            ["stale", at, view] => {
                let (step, view) = (step(at, 1)?, step(view, 1)?);
                (view <= step).then_some(Self::Stale { step, view })?
            }
            _ => return None,
        })
    }

    pub(super) fn family(&self) -> &'static str {
        match self {
            Self::Kill(_) => "kill",
            Self::Lose(_) => "lose",
            Self::HideAfter(_) | Self::Hide(_) | Self::HideBoth(_) => "hide",
            Self::Restart(_) => "restart",
            Self::Stale { .. } => "stale",
        }
    }

    /// It holds the watches back.
    pub(super) fn blinds(&self) -> bool {
        matches!(self.family(), "hide" | "stale")
    }

    pub(super) fn in_words(&self) -> String {
        let place =
            |Write {
                 step,
                 verb,
                 target,
                 nth,
             }: &Write| format!("`{verb} {target}` number {nth} of step {step}");
        match self {
            Self::Kill(write) => format!("killed after {}", place(write)),
            Self::Lose(write) => format!("no reply to {}", place(write)),
            Self::HideAfter(write) => {
                format!("saw no events after {}, and listed again", place(write))
            }
            Self::Hide(step) => format!("saw no events of step {step}, and listed again"),
            Self::HideBoth(step) => format!(
                "saw no events of steps {step} and {}, and listed again",
                step + 1
            ),
            Self::Restart(step) => format!("restarted after step {step}"),
            Self::Stale { step, view } => format!(
                "restarted after step {step}, and at first saw the cluster as step {view} began"
            ),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.family())?;
        match self {
            Self::Kill(it) | Self::Lose(it) | Self::HideAfter(it) => {
                write!(f, "{}:{}:{}:{}", it.step, it.verb, it.target, it.nth)
            }
            Self::Hide(step) | Self::Restart(step) => write!(f, "{step}"),
            Self::HideBoth(step) => write!(f, "{step}-{}", step + 1),
            Self::Stale { step, view } => write!(f, "{step}:{view}"),
        }
    }
}

pub(super) fn notation(faults: &[Fault]) -> String {
    match faults {
        [] => NO_FAULTS.to_owned(),
        _ => faults
            .iter()
            .map(Fault::to_string)
            .collect::<Vec<_>>()
            .join(","),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_can_be_replayed_and_nothing_else() {
        for text in [
            "none",
            "kill:0:update:jobs.batch/status:2,lose:3:create:pods:1,restart:0,hide:2-3",
            "hide:1:patch:pods:1",
            "hide:3",
            "stale:3:1",
        ] {
            assert_eq!(notation(&Fault::parse_all(text, 3).unwrap()), text);
        }
        for text in [
            "",
            "hide:4",
            "hide:0",
            "hide:1-3",
            "stale:1:2",
            "kill:1:get:pods:1",
            "kill:1:create:pods:0",
            "hide:1,stale:2:1",
        ] {
            assert!(Fault::parse_all(text, 3).is_err(), "{text}");
        }
    }
}
