//! Counts what the client does.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};

use super::call::{Call, Target};
use super::rights::Rights;
use super::summary::{HOT_WINDOW, HotLoop, Requests, Summary};

/// So many of one request within [`HOT_WINDOW`] are a hot loop.
const HOT_COUNT: usize = 30;
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// By kind and verb.
    requests: BTreeMap<(String, String), Requests>,
    /// When each request was made, within the window.
    recent: HashMap<String, VecDeque<Instant>>,
    swept: Option<Instant>,
    hot_loops: BTreeMap<String, usize>,
    newest: HashMap<Target, u64>,
    rights: Rights,
}

impl Tally {
    fn row(&mut self, call: &Call) -> &mut Requests {
        let kind = match call.is_for_resource() {
            true => call.target.to_string(),
            false => format!("/{}", call.path.split('/').nth(1).unwrap_or_default()),
        };
        self.requests
            .entry((kind, call.verb.clone()))
            .or_insert_with_key(|(kind, verb)| Requests {
                verb: verb.clone(),
                kind: kind.clone(),
                ..Requests::default()
            })
    }

    pub(super) fn count_request(&mut self, call: &Call, headers: &HeaderMap, now: Instant) {
        self.row(call).sent += 1;
        self.rights.add(&call.verb, call, headers);
        let is_recent = |time: &Instant| now - *time < HOT_WINDOW;
        if self.swept.is_none_or(|swept| now - swept > SWEEP_INTERVAL) {
            self.swept = Some(now);
            self.recent
                .retain(|_, times| times.back().is_some_and(is_recent));
        }
        let Some(request) = call.repetition() else {
            return;
        };
        let times = self.recent.entry(request.clone()).or_default();
        times.push_back(now);
        while times.front().is_some_and(|time| !is_recent(time)) {
            times.pop_front();
        }
        if times.len() >= HOT_COUNT {
            let peak = self.hot_loops.entry(request).or_default();
            *peak = times.len().max(*peak);
        }
    }

    pub(super) fn count_reply(&mut self, call: &Call, headers: &HeaderMap, status: StatusCode) {
        self.row(call).refused += u64::from(status.as_u16() >= 400);
        // An apply or update that makes the object is authorized as a creation too.
        if status == StatusCode::CREATED && call.is_for_resource() && !call.is_stream() {
            self.rights.add("create", call, headers);
        }
    }

    pub(super) fn count_unchanged(&mut self, call: &Call) {
        self.row(call).unchanged += 1;
    }

    pub(super) fn note_version(&mut self, call: &Call, version: Option<u64>) {
        if let Some(version) = version {
            let newest = self.newest.entry(call.target.kind()).or_default();
            *newest = version.max(*newest);
        }
    }

    /// The newest resource version that has passed for the call's kind.
    pub(super) fn newest(&self, call: &Call) -> Option<u64> {
        self.newest.get(&call.target.kind()).copied()
    }

    pub(super) fn summary(&self, seed: u64, faults: BTreeMap<String, u64>) -> Summary {
        let hot_loop = |(request, &peak): (&String, &usize)| HotLoop {
            request: request.clone(),
            peak: peak as u64,
        };
        Summary {
            seed,
            faults,
            requests: self.requests.values().cloned().collect(),
            hot_loops: self.hot_loops.iter().map(hot_loop).collect(),
            roles: self.rights.roles(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::call::call;
    use super::*;

    #[test]
    fn only_one_request_repeated_fast_is_a_hot_loop() {
        let (mut tally, start) = (Tally::default(), Instant::now());
        for tenth in 0..1000 {
            let now = start + Duration::from_millis(100 * tenth);
            let mut send = |line: &str| tally.count_request(&call(line), &HeaderMap::new(), now);
            send("GET /api/v1/nodes/hot");
            send(&format!("GET /api/v1/nodes/n{tenth}"));
            send(&format!("GET /api/v1/nodes?continue={tenth}"));
            send("POST /api/v1/nodes");
            if tenth % 10 == 0 {
                send("GET /api/v1/nodes/polled");
            }
        }
        let hot = tally.summary(0, BTreeMap::new()).hot_loops;
        let hot: Vec<_> = hot
            .iter()
            .map(|it| (it.request.as_str(), it.peak))
            .collect();
        assert_eq!(hot, [("get nodes hot", 100)]);
    }
}
