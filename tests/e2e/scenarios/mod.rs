//! `kwokctl run`.

mod faults;
mod features;
mod known_answers;
mod report;

use std::collections::HashMap;

use kwok_tests::{Cmd, Output, Sandbox};
use serde_json::Value;

const HEADER: &str = "apiVersion: kwok.sim/v1alpha1\nkind: Scenario\nmetadata: {name: test}\nspec:";

/// The scenario lies in a directory of its own, so that paths relative to the current one fail.
fn command(sandbox: &Sandbox, spec: &str, flags: &str) -> Cmd {
    sandbox.write("in/scenario.yaml", format!("{HEADER}{spec}"));
    sandbox.kwokctl(&format!("run in/scenario.yaml {flags}"))
}

struct Ran {
    output: Output,
    results: Value,
    /// The rows of jobs.csv.
    jobs: Vec<HashMap<String, String>>,
}

impl Ran {
    #[track_caller]
    fn read(sandbox: &Sandbox, output: Output, code: i32) -> Self {
        assert_eq!(output.code, Some(code), "{output}");
        assert_eq!(
            sandbox.kwokctl("get clusters").ok(),
            "",
            "a cluster is left"
        );
        let mut jobs = csv::Reader::from_path(sandbox.path("results/jobs.csv")).unwrap();
        Self {
            output,
            results: serde_json::from_str(&sandbox.read("results/results.json")).unwrap(),
            jobs: jobs.deserialize().map(Result::unwrap).collect(),
        }
    }

    #[track_caller]
    fn ok(sandbox: &Sandbox, spec: &str, flags: &str) -> Self {
        Self::read(sandbox, command(sandbox, spec, flags).run(), 0)
    }

    /// By its path under `variants`, with slashes.
    #[track_caller]
    fn figure(&self, path: &str) -> f64 {
        let found = self.results.pointer(&format!("/variants/{path}"));
        found
            .and_then(Value::as_f64)
            .unwrap_or_else(|| panic!("no {path} in {:#}", self.results))
    }

    #[track_caller]
    fn job(&self, name: &str) -> &HashMap<String, String> {
        let found = self.jobs.iter().find(|job| job["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {:#?}", self.jobs))
    }
}

#[track_caller]
fn number(job: &HashMap<String, String>, column: &str) -> f64 {
    job[column]
        .parse()
        .unwrap_or_else(|_| panic!("no {column} in {job:?}"))
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, tolerance: f64) {
    assert!(
        (found - wanted).abs() <= tolerance,
        "{found} is not within {tolerance} of {wanted}"
    );
}
