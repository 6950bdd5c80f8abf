//! Faults by seeded chance.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ring::digest::{SHA256, digest};

use super::call::Call;
use super::faults::{Faults, Kind};
use super::meddler::{AtEvent, Before, Meddler};
use crate::lock;

const ERRORS: [(u16, &str); 4] = [
    (429, "TooManyRequests"),
    (500, "InternalError"),
    (503, "ServiceUnavailable"),
    (504, "Timeout"),
];

pub(super) struct Dice {
    faults: Faults,
    seed: u64,
    /// One for each rule, verb and kind, so that a client's other requests do not shift the throws.
    streams: Mutex<HashMap<String, ChaCha8Rng>>,
    struck: Mutex<BTreeMap<String, u64>>,
}

struct Strike {
    delay: Duration,
    error: (u16, &'static str),
}

impl Dice {
    pub(super) fn new(faults: Faults, seed: u64) -> Self {
        let struck = faults.0.iter().map(|rule| (rule.text.clone(), 0)).collect();
        Self {
            faults,
            seed,
            streams: Mutex::default(),
            struck: Mutex::new(struck),
        }
    }

    /// How often each rule has.
    pub(super) fn struck(&self) -> BTreeMap<String, u64> {
        lock(&self.struck).clone()
    }

    fn throw(&self, kind: Kind, call: &Call) -> Option<Strike> {
        let rules = self.faults.0.iter();
        rules
            .filter(|rule| rule.kind == kind && rule.covers(call))
            .find_map(|rule| {
                let name = format!("{} {} {} {}", self.seed, rule.text, call.verb, call.target);
                let mut streams = lock(&self.streams);
                let stream = streams.entry(name).or_insert_with_key(|name| {
                    let mut seed = [0; 32];
                    seed.copy_from_slice(digest(&SHA256, name.as_bytes()).as_ref());
                    ChaCha8Rng::from_seed(seed)
                });
                stream.random_bool(rule.chance).then(|| {
                    *lock(&self.struck).entry(rule.text.clone()).or_default() += 1;
                    Strike {
                        delay: stream.random_range(rule.delay.clone()),
                        error: ERRORS[stream.random_range(0..ERRORS.len())],
                    }
                })
            })
    }

    fn delay(&self, kind: Kind, call: &Call) -> Duration {
        self.throw(kind, call)
            .map_or(Duration::ZERO, |strike| strike.delay)
    }
}

impl Meddler for Dice {
    fn before(&self, call: &Call) -> Before {
        let conflict = || self.throw(Kind::Conflicts, call).map(|_| (409, "Conflict"));
        Before {
            delay: self.delay(Kind::Latency, call),
            refusal: self
                .throw(Kind::Errors, call)
                .map(|strike| strike.error)
                .or_else(conflict),
            past: None,
        }
    }

    fn loses_reply(&self, call: &Call, _: bool) -> bool {
        self.throw(Kind::LostReplies, call).is_some()
    }

    fn at_event(&self, watch: &Call) -> AtEvent {
        let expires = self.throw(Kind::WatchExpiry, watch).is_some();
        AtEvent {
            delay: self.delay(Kind::Stale, watch),
            breaks: !expires && self.throw(Kind::WatchDrops, watch).is_some(),
            expires,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::call::call;
    use super::*;

    #[test]
    fn a_seed_strikes_the_same_requests_whatever_comes_between_them() {
        let throws = |seed, others| {
            let dice = Dice::new("errors=10%,latency=1ms..9ms".parse().unwrap(), seed);
            let throw = |_| {
                for _ in 0..others {
                    dice.before(&call("GET /api/v1/nodes"));
                }
                dice.before(&call("GET /api/v1/pods"))
            };
            (0..1000).map(throw).collect::<Vec<_>>()
        };
        assert_eq!(throws(1, 0), throws(1, 2));
        assert_ne!(throws(1, 0), throws(2, 0));
        let refused = throws(1, 0)
            .iter()
            .filter(|it| it.refusal.is_some())
            .count();
        assert!((70..130).contains(&refused), "{refused}");
    }
}
