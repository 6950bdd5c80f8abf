//! The JSON Schemas, under an independent validator.

use std::path::{Path, PathBuf};

use kwok_tests::{Sandbox, corpus, python_with, repository};
use serde_json::{Value, json};

use super::asset;

const VALIDATE: &str = "
import json, sys, jsonschema
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
for label, document in json.load(sys.stdin):
    for error in jsonschema.Draft7Validator(schema).iter_errors(document):
        print(label, error.json_path, error.message[:200])
";

fn complaints(schema: &str, documents: &[(String, Value)]) -> String {
    assert!(!documents.is_empty());
    let sandbox = Sandbox::new();
    let python = sandbox.command(python_with(&["jsonschema==4.25.1"]).join("python"));
    let python = python
        .args(["-c", VALIDATE])
        .arg(asset(&format!("{schema}.schema.json")));
    python.stdin(json!(documents).to_string()).ok()
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(directory) else {
        return vec![directory.to_owned()];
    };
    entries
        .flat_map(|entry| files_under(&entry.unwrap().path()))
        .collect()
}

#[test]
fn the_schemas_accept_what_kwokctl_reads() {
    let directories = [repository("examples"), repository("templates")]
        .into_iter()
        .chain(corpus("kwok"));
    let documents: Vec<(String, Value)> = directories
        .flat_map(|directory| files_under(&directory))
        .filter(|file| file.extension().is_some_and(|it| it == "yaml"))
        .flat_map(|file| kwok_api::config::read(file).unwrap_or_default())
        .map(|document| (document.origin.label().to_owned(), document.value))
        .collect();
    let of = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<_> {
        let wanted = documents
            .iter()
            .filter(|(_, it)| it["kind"].as_str().is_some_and(is_wanted));
        wanted.cloned().collect()
    };
    assert_eq!(complaints("scenario", &of(&|kind| kind == "Scenario")), "");
    assert_eq!(complaints("stage", &of(&|kind| kind == "Stage")), "");
    assert_eq!(
        complaints(
            "config",
            &of(&|kind| kwok_api::config::api_version_of(kind).is_some())
        ),
        ""
    );
}

#[test]
fn the_schemas_name_each_mistake_and_nothing_else() {
    for (schema, text, mistakes) in [
        (
            "scenario",
            "{kind: Scenario, spec: {step: 5, seed: x, options: {stages: cloud, heartbeats: off, kubeVersoin: 1}, \
             nodePools: [{name: 1, replica: 2, allocatable: {cpu: 8}}]}}",
            &["$.spec.seed", "'kubeVersoin'", "'replica'"][..],
        ),
        (
            "stage",
            "{kind: Stage, spec: {weight: '2', selector: {matchLabel: {}}, steps: [{kubelet: {exitCode: [1, 0], runsFor: 1s}}]}}",
            &["'matchLabel'", "'runsFor'"],
        ),
        (
            "config",
            "{kind: KwokctlConfiguration, options: {clock: fast, etcdPort: 1}, components: [{name: a, role: webhook, binry: b}]}",
            &["$.options.clock", "'binry'"],
        ),
        ("config", "{kind: Stages}", &["$.kind"]),
    ] {
        let found = complaints(
            schema,
            &[(String::new(), kwok_api::yaml::parse(text).unwrap())],
        );
        assert_eq!(found.lines().count(), mistakes.len(), "{found}");
        assert!(
            mistakes.iter().all(|mistake| found.contains(mistake)),
            "{found}"
        );
    }
}
