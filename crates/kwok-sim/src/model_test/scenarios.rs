//! Single mishaps, each at the one moment at which it matters.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kwok_api::{KwokOptions, object, yaml};
use kwok_client::{Client, Error, Method, Request, Resource, Transport};
use kwok_engine::Selection;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::objects::Objects;
use crate::clock::Clock;
use crate::settings::Settings;
use crate::simulation;

const SECOND: Duration = Duration::from_secs(1);

/// Answers a request in the server's place, or leaves it to the server with `None`.
trait Script: FnMut(&Request, &Objects) -> Option<Result<Bytes, Error>> + Send + 'static {}
impl<F: FnMut(&Request, &Objects) -> Option<Result<Bytes, Error>> + Send + 'static> Script for F {}

struct Scripted<S>(Objects, Mutex<S>);

#[async_trait::async_trait]
impl<S: Script> Transport for Scripted<S> {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        let scripted = self.1.lock().unwrap()(&request, &self.0);
        match scripted {
            Some(reply) => reply,
            None => self.0.0.fetch(request).await,
        }
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.0.0.open(request).await
    }
}

/// Starts a simulator with stages of these kinds and specs.
fn simulate(stages: &[(&str, &str)], script: impl Script) -> Objects {
    let clock = Clock::Virtual(Timestamp::UNIX_EPOCH, tokio::time::Instant::now());
    let kinds = ["ConfigMap", "Secret", "PersistentVolumeClaim"];
    let objects = Objects::new(
        clock,
        kinds.map(|kind| Resource::namespaced("v1", kind, kind)),
    );
    let document = |(kind, spec): &(&str, &str)| {
        let head = format!(
            "apiVersion: kwok.x-k8s.io/v1alpha1, kind: Stage, metadata: {{name: {}}}",
            kind.to_lowercase()
        );
        format!("---\n{{{head}, spec: {{resourceRef: {{kind: {kind}}}, {spec}}}}}\n")
    };
    let text: String = stages.iter().map(document).collect();
    let documents = yaml::read_documents(text.as_bytes(), "stages").unwrap();
    let stages = kwok_engine::in_force(&documents, &Selection::default()).unwrap();
    let mut options = KwokOptions::default();
    options.manage_all_nodes = true;
    let settings = Settings::new(&options, None).unwrap();
    let client = Client::new(Arc::new(Scripted(objects.clone(), Mutex::new(script))));
    let (rng, stop) = (StdRng::seed_from_u64(0), CancellationToken::new());
    let (_, player, _) = simulation::assemble(settings, client.clone(), clock, rng, stop.clone());
    tokio::spawn(player.play(client, stages, false, stop));
    objects
}

fn sample(kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "labels": {"go": "1"}});
    json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": {"nodeName": "n"}, "list": []})
}

fn is_done(objects: &Objects, kind: &str) -> bool {
    object::label(&objects.get(kind, "a").unwrap(), "go") == Some("done")
}

/// A spec that takes this step, and then marks the object as done.
fn then_done(step: &str) -> String {
    let done = "{patch: {template: 'metadata: {labels: {go: done}}'}}";
    format!("selector: {{matchLabels: {{go: '1'}}}}, steps: [{step}, {done}]")
}

const APPEND: &str = "{patch: {type: json, template: '[{op: add, path: /list/-, value: x}]'}}";
const APPLY_SECRET: &str =
    "{apply: {template: '{apiVersion: v1, kind: Secret, metadata: {name: s}}'}}";

fn bad_gateway() -> Option<Result<Bytes, Error>> {
    Some(Err(Error::from_reply(502, b"")))
}

/// No patch on Secrets.
fn refuse_secret_patch(request: &Request) -> Option<Result<Bytes, Error>> {
    let refused = request.method == Method::PATCH && request.path.contains("Secret");
    refused.then(|| Err(Error::from_reply(403, b"")))
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_undone_before_we_look_is_not_repeated() {
    let mut first = true;
    let objects = simulate(
        &[("ConfigMap", &then_done(APPEND))],
        move |request: &Request, objects: &Objects| {
            (request.method == Method::PATCH && std::mem::take(&mut first)).then_some(())?;
            let mut written = objects.0.answer(request).unwrap();
            written["list"] = json!([]);
            objects.put(written);
            bad_gateway()
        },
    );
    objects.put(sample("ConfigMap", "a"));
    sleep(10 * SECOND).await;
    assert!(is_done(&objects, "ConfigMap"));
    assert_eq!(objects.get("ConfigMap", "a").unwrap()["list"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_periodic_stage_is_not_repeated_early_after_an_outage() {
    let spec = format!("selector: {{}}, delay: {{durationMilliseconds: 60000}}, steps: [{APPEND}]");
    let mut outage_ends = None;
    let objects = simulate(
        &[("ConfigMap", &spec)],
        move |request: &Request, objects: &Objects| {
            let now = tokio::time::Instant::now();
            if request.method == Method::PATCH && outage_ends.is_none() {
                objects.0.answer(request).unwrap();
                outage_ends = Some(now + 5 * SECOND);
            }
            (now < outage_ends?).then(bad_gateway)?
        },
    );
    objects.put(sample("ConfigMap", "a"));
    for appended in [1, 2] {
        sleep(if appended == 1 { 100 } else { 50 } * SECOND).await;
        let list = &objects.get("ConfigMap", "a").unwrap()["list"];
        assert_eq!(object::items(list).len(), appended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_generated_name_outlasts_a_long_outage() {
    let spec = "selector: {}, steps: [{apply: {template: '{apiVersion: v1, kind: Secret, metadata: {generateName: s-}}'}}]";
    let mut creates = 0;
    let objects = simulate(
        &[("ConfigMap", spec)],
        move |request: &Request, objects: &Objects| {
            creates += usize::from(request.method == Method::POST);
            (request.method == Method::POST && creates <= 20).then_some(())?;
            let _ = objects.0.answer(request);
            bad_gateway()
        },
    );
    objects.put(sample("ConfigMap", "a"));
    sleep(300 * SECOND).await;
    assert_eq!(
        (objects.all("Secret").len(), objects.all("Event").len()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_reply_was_lost_needs_no_patch() {
    let mut first = true;
    let objects = simulate(
        &[("ConfigMap", &then_done(APPLY_SECRET))],
        move |request: &Request, objects: &Objects| {
            if request.method == Method::POST && std::mem::take(&mut first) {
                objects.0.answer(request).unwrap();
                return bad_gateway();
            }
            refuse_secret_patch(request)
        },
    );
    objects.put(sample("ConfigMap", "a"));
    sleep(SECOND).await;
    assert!(is_done(&objects, "ConfigMap"));
}

/// As when the controller manager calls a half-bound claim Lost.
#[tokio::test(start_paused = true)]
async fn a_changed_phase_does_not_make_an_apply_start_over() {
    let kind = "PersistentVolumeClaim";
    let objects = simulate(
        &[(kind, &then_done(APPLY_SECRET))],
        move |request: &Request, objects: &Objects| {
            if request.method == Method::POST {
                let mut claim = objects.get(kind, "a")?;
                claim["status"] = json!({"phase": "Lost"});
                objects.put(claim);
            }
            refuse_secret_patch(request)
        },
    );
    objects.put(sample(kind, "a"));
    sleep(SECOND).await;
    assert!(is_done(&objects, kind));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_makes_its_object_unreadable_ends_the_play() {
    let mut first = true;
    let objects = simulate(
        &[("ConfigMap", &then_done(APPEND))],
        move |request: &Request, objects: &Objects| {
            (request.method == Method::PATCH && std::mem::take(&mut first)).then_some(())?;
            let mut written = objects.0.answer(request).unwrap();
            written["deep"] = (0..200).fold(Value::Null, |inner, _| json!([inner]));
            Some(Ok(objects.put(written).to_string().into()))
        },
    );
    objects.put(sample("ConfigMap", "a"));
    sleep(60 * SECOND).await;
    let mut map = objects.get("ConfigMap", "a").unwrap();
    assert_eq!(map["list"], json!(["x"]));
    let message = objects.all("Event")[0]["message"].to_string();
    assert!(
        message.contains("ConfigMap default/a cannot be read"),
        "{message}"
    );

    map["deep"].take();
    objects.put(map);
    sleep(SECOND).await;
    assert!(is_done(&objects, "ConfigMap"));
}

#[tokio::test(start_paused = true)]
async fn a_claim_wakes_the_pod_that_waits_for_it() {
    let claim = "PersistentVolumeClaim";
    let use_claim = then_done(
        "{apply: {subresource: status, type: merge, template: '{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, status: {phase: Bound}}'}}",
    );
    let stages = [
        ("Pod", &*use_claim),
        (
            claim,
            "selector: {matchLabels: {never: 'yes'}}, steps: [{delete: true}]",
        ),
    ];
    // Without stages for claims nobody watches them, and the pod's timer has to do.
    for watched in [true, false] {
        let stages = &stages[..1 + usize::from(watched)];
        let objects = simulate(stages, |_: &Request, _: &Objects| None);
        objects.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}));
        objects.put(sample("Pod", "a"));
        sleep(600 * SECOND).await;
        assert!(!is_done(&objects, "Pod"));
        objects.put(sample(claim, "data"));
        sleep(SECOND).await;
        assert_eq!(is_done(&objects, "Pod"), watched);
        sleep(300 * SECOND).await;
        assert!(is_done(&objects, "Pod"));
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_declare_features_by_the_version_however_late_it_is_told() {
    for (version, declares) in [
        (json!({"minor": "35"}), false),
        (json!({"minor": "36+"}), true),
        (json!({"minor": "37", "emulationMinor": "35"}), false),
    ] {
        let outage_ends = tokio::time::Instant::now() + 100 * SECOND;
        let objects = simulate(&[], move |request: &Request, _: &Objects| {
            (request.path == "/version").then_some(())?;
            match tokio::time::Instant::now() < outage_ends {
                true => bad_gateway(),
                false => Some(Ok(version.to_string().into())),
            }
        });
        let add = |name: &str, status: Value| {
            objects.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}));
        };
        let features =
            |name| objects.get("Node", name).unwrap()["status"]["declaredFeatures"].take();
        add("early", json!({}));
        add("own", json!({"declaredFeatures": ["Mine"]}));
        sleep(150 * SECOND).await;
        add("late", json!({}));
        sleep(SECOND).await;
        for name in ["early", "late"] {
            let restarts_all = json!("RestartAllContainersOnContainerExits");
            assert_eq!(
                object::items(&features(name)).contains(&restarts_all),
                declares,
                "{name}"
            );
        }
        assert_eq!(features("own"), json!(["Mine"]));
    }
}
