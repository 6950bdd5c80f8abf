//! Upstream KWOK's stage tests and other projects' Stage files, from the directory in `KWOK_TEST_CORPUS`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kwok_api::{Document, yaml};
use kwok_engine::timeline::Ending;
use kwok_engine::{dry_run, lint};
use serde_json::{Value, json};

use crate::{actors, cluster, condition, job_pod, node, play, pod, with};

pub(crate) fn corpus() -> Option<PathBuf> {
    let path = std::env::var_os("KWOK_TEST_CORPUS").map(PathBuf::from);
    if path.is_none() {
        eprintln!("skipped: KWOK_TEST_CORPUS is not set");
    }
    path
}

fn entries(directory: &Path) -> BTreeSet<PathBuf> {
    std::fs::read_dir(directory)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .collect()
}

pub(crate) fn read(path: &Path) -> Vec<Document> {
    yaml::read_documents(&std::fs::read(path).unwrap(), &path.to_string_lossy()).unwrap()
}

fn stages_in(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Document> {
    let files = paths.into_iter().filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "yaml")
    });
    // Some of the other files are templates that only look like YAML.
    let files = files.filter(|path| {
        std::fs::read_to_string(path)
            .unwrap()
            .contains("kind: Stage")
    });
    files
        .flat_map(|path| read(&path))
        .filter(|document| document.kind() == "Stage")
        .collect()
}

#[test]
fn upstreams_inputs_give_its_outputs() {
    let Some(corpus) = corpus() else { return };
    let mut pairs = 0;
    for set in entries(&corpus.join("kwok/stage"))
        .iter()
        .flat_map(|area| entries(area))
    {
        for input in entries(&set.join("testdata")) {
            let Some(case) = input.to_str().unwrap().strip_suffix(".input.yaml") else {
                continue;
            };
            let round = dry_run(&stages_in(entries(&set)), &read(&input)[0].value).unwrap();
            assert_eq!(
                round,
                read(Path::new(&format!("{case}.output.yaml")))[0].value,
                "{case}"
            );
            pairs += 1;
        }
    }
    assert_eq!(pairs, 16);
}

#[test]
fn our_sets_take_the_same_steps_as_upstreams() {
    let Some(corpus) = corpus() else { return };
    for set in ["fast", "general"] {
        let theirs = cluster(
            &stages_in(entries(&corpus.join("kwok/stage/pod").join(set))),
            "",
        );
        assert!(lint(&theirs).is_empty(), "{:#?}", lint(&theirs));
        for object in [
            pod("{}"),
            job_pod("spec: {initContainers: [{name: init, image: i}]}"),
        ] {
            let [ours, theirs] =
                [&cluster(&[], set), &theirs].map(|stages| play(stages, &object, Some(100)));
            let steps = |timeline: &kwok_engine::timeline::Timeline| -> Vec<_> {
                timeline
                    .entries
                    .iter()
                    .map(|entry| (entry.actor.clone(), entry.actions.clone()))
                    .collect()
            };
            assert_eq!(steps(&ours), steps(&theirs), "{set}");
        }
    }
}

/// A part of the files' names, `--stages`, an object, and the state that their authors meant it to reach.
fn intentions() -> Vec<(&'static str, &'static str, Value, &'static str)> {
    let deleted = |patch| {
        with(
            pod(
                "metadata: {deletionTimestamp: '2023-11-14T22:13:50Z', deletionGracePeriodSeconds: 30}",
            ),
            patch,
        )
    };
    let held = "metadata: {finalizers: [kwok.x-k8s.io/fake]}";
    let fake_node =
        node("metadata: {labels: {type: kwok}, annotations: {kwok.x-k8s.io/node: fake}}");
    vec![
        ("NVSentinel", "", deleted("{}"), "gone"),
        ("NVSentinel", "", deleted(held), "Pending"),
        ("knavigator", "fast", pod("{}"), "Succeeded Ready"),
        ("simkube", "", pod("{}"), "Running Ready"),
        ("batch-simulator", "", pod("{}"), "Succeeded Ready"),
        ("batch-simulator", "", deleted(held), "gone"),
        ("batch-simulator", "", node("{}"), "Running Ready"),
        ("Joulie", "", pod("{}"), "Running Ready"),
        ("Joulie", "", deleted(held), "gone"),
        ("Joulie", "", fake_node.clone(), "Ready"),
        ("karpenter__pod-delete", "", deleted(held), "gone"),
        (
            "karpenter__pod-unhealthy",
            "fast",
            pod("metadata: {labels: {kwok.x-k8s.io/stage: unhealthy}}"),
            "Unknown",
        ),
        ("security-agent", "node", fake_node, "Running Ready"),
        ("topsail", "", pod("{}"), "Running"),
        (
            "topsail",
            "",
            pod("metadata: {labels: {ready: 'yes'}}"),
            "Running Ready",
        ),
        (
            "netsk8",
            "",
            job_pod("spec: {initContainers: [{name: init, image: i}]}"),
            "Succeeded Ready",
        ),
        ("netsk8", "", deleted("{}"), "gone"),
        (
            "netsk8",
            "",
            node("metadata: {labels: {node-not-ready.stage.kwok.x-k8s.io: 'true'}}"),
            "Running",
        ),
        ("fake-gpu-operator", "", job_pod("{}"), "Succeeded Ready"),
        ("fake-gpu-operator", "", node("{}"), "Running Ready"),
        ("rbg", "", pod("{}"), "Running Ready"),
        (
            "rbg",
            "",
            pod("status: {conditions: [{type: InPlaceUpdateReady, status: 'False'}]}"),
            "Running",
        ),
        ("volcano", "kubelet", job_pod("{}"), "Succeeded Ready"),
        ("scheduling-perf", "fast", job_pod("{}"), "Succeeded Ready"),
        ("kubevirt", "", virtual_machine(), "Running Ready"),
    ]
}

fn virtual_machine() -> Value {
    with(
        json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance"}),
        "{spec: {nodeSelector: {type: kwok}}, status: {phase: Scheduled, nodeName: node-0, qosClass: Burstable, runtimeUser: 107, \
         launcherContainerImageVersion: launcher, activePods: {uid: node-0}, memory: {guestCurrent: 1Gi}, volumeStatus: [{name: disk, target: ''}], \
         phaseTransitionTimestamps: [{phase: Scheduled, phaseTransitionTimestamp: '2023-01-01T00:00:00Z'}]}}",
    )
}

fn users_files(corpus: &Path, part: &str) -> Vec<Document> {
    stages_in(
        entries(&corpus.join("users"))
            .into_iter()
            .filter(|path| path.file_name().unwrap().to_string_lossy().contains(part)),
    )
}

#[test]
fn every_users_file_does_what_its_author_meant() {
    let Some(corpus) = corpus() else { return };
    let labels = |documents: &[Document]| {
        documents
            .iter()
            .map(|document| document.origin.label().to_owned())
            .collect::<BTreeSet<_>>()
    };
    let mut unused = labels(&users_files(&corpus, ""));
    let mut wrong = Vec::new();
    for (part, sets, object, expected) in intentions() {
        let documents = users_files(&corpus, part);
        assert!(!documents.is_empty(), "{part}");
        unused = &unused - &labels(&documents);
        let timeline = play(&cluster(&documents, sets), &object, None);
        let ready = (condition(&timeline.object, "Ready")["status"] == "True").then_some("Ready");
        let state = match timeline.ending {
            Ending::Gone => "gone".to_owned(),
            _ => timeline.object["status"]["phase"]
                .as_str()
                .into_iter()
                .chain(ready)
                .collect::<Vec<_>>()
                .join(" "),
        };
        wrong.extend((state != expected).then(|| {
            format!(
                "{part}: {state}, not {expected}, after {:?}",
                actors(&timeline)
            )
        }));
    }
    assert!(
        wrong.is_empty() && unused.is_empty(),
        "{wrong:#?} {unused:#?}"
    );
}

#[test]
fn the_finer_points_of_users_files_hold() {
    let Some(corpus) = corpus() else { return };
    let timeline = play(
        &cluster(&users_files(&corpus, "kubevirt"), ""),
        &virtual_machine(),
        None,
    );
    assert!(
        timeline.entries[0].actions[0]
            .ends_with("(as system:serviceaccount:kubevirt:kubevirt-controller)")
    );
    assert_eq!(
        timeline.object["status"]["phaseTransitionTimestamps"][1]["phase"],
        "Running"
    );
    assert_eq!(timeline.object["status"]["runtimeUser"], 107);

    let timeline = play(
        &cluster(&users_files(&corpus, "security-agent"), "node"),
        &node("metadata: {labels: {type: kwok}}"),
        None,
    );
    assert_eq!(
        condition(
            &timeline.object,
            "security.node.x-k8s.io/SecurityAgentReady"
        )["status"],
        "True"
    );
    assert!(
        timeline
            .entries
            .iter()
            .any(|entry| entry.actor == "security-agent-stage-true" && entry.at.is_zero())
    );

    let timeline = play(
        &cluster(&users_files(&corpus, "volcano"), "kubelet"),
        &job_pod("{}"),
        None,
    );
    assert_eq!(timeline.entries.last().unwrap().at.as_secs(), 30);
}
