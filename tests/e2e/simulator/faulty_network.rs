//! The simulator behind a proxy that fails requests, some of them after they were applied.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use kwok_client::{Client, Method};
use kwok_tests::block_on;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use super::*;

/// The first step makes the selector false, so only a stage that is seen through reaches the last.
const STAGES_IN_STEPS: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: start-in-steps}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: steps}
    matchExpressions: [{key: .status.phase, operator: In, values: [Pending]}]
  steps:
  - patch: {subresource: status, template: 'status: {phase: Running, podIP: {{ PodIP }} }'}
  - finalizers: {add: [{value: kwok.x-k8s.io/fake}]}
  - patch: {type: json, template: '[{op: add, path: /metadata/labels/done, value: all}]'}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: end-in-steps}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: steps}
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
    - {key: '.metadata.finalizers[]', operator: In, values: [kwok.x-k8s.io/fake]}
  next: {finalizers: {remove: [{value: kwok.x-k8s.io/fake}]}, delete: true}
";

type Reply = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// What becomes of a request that fails.
struct Fault {
    applied: bool,
    resets: bool,
}

type Faults = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

struct Proxy {
    client: Client,
    next_fault: Mutex<Faults>,
    faults: AtomicUsize,
}

impl Proxy {
    async fn start(client: Client, faults: Faults) -> (Arc<Self>, String) {
        let proxy = Arc::new(Self {
            client,
            next_fault: Mutex::new(faults),
            faults: AtomicUsize::new(0),
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let weak = Arc::downgrade(&proxy);
        tokio::spawn(async move {
            while let (Ok((stream, _)), Some(proxy)) = (listener.accept().await, weak.upgrade()) {
                let service =
                    hyper::service::service_fn(move |request| proxy.clone().relay(request));
                let io = hyper_util::rt::TokioIo::new(stream);
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(io, service),
                );
            }
        });
        (proxy, url)
    }

    async fn relay(self: Arc<Self>, request: http::Request<Incoming>) -> io::Result<Reply> {
        let (head, body) = request.into_parts();
        let mut request = Request::raw(head.method, head.uri.to_string());
        request.body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let patch_types = [
            PatchType::Json,
            PatchType::Merge,
            PatchType::Strategic,
            PatchType::Apply,
        ]
        .map(PatchType::media_type);
        let stated = head.headers.get("content-type");
        request.content_type = patch_types
            .into_iter()
            .find(|known| stated.is_some_and(|stated| stated == known))
            .unwrap_or("application/json");

        let fault = self.next_fault.lock().unwrap()(&request);
        if let Some(Fault { applied, resets }) = fault {
            self.faults.fetch_add(1, Ordering::Relaxed);
            if applied && request.method != Method::GET {
                let _ = self.client.send_raw(request).await;
            }
            return if resets {
                Err(io::ErrorKind::ConnectionReset.into())
            } else {
                Ok(refusal(502, "", "injected"))
            };
        }
        match self.client.open(request).await {
            Ok(chunks) => Ok(Reply::new(
                StreamBody::new(chunks.map_ok(Frame::data).map_err(io::Error::other))
                    .boxed_unsync(),
            )),
            Err(kwok_client::Error::Status {
                code,
                reason,
                message,
                ..
            }) => Ok(refusal(code, &reason, &message)),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

fn refusal(code: u16, reason: &str, message: &str) -> Reply {
    let body = Full::from(json!({"reason": reason, "message": message}).to_string());
    http::Response::builder()
        .status(code)
        .body(body.map_err(io::Error::other).boxed_unsync())
        .unwrap()
}

#[test]
fn a_thousand_pods_start_and_go_through_a_faulty_network() {
    let cluster = Cluster::create("--disable kwok-controller,kube-scheduler");
    let client = cluster.client();
    let mut rng = StdRng::seed_from_u64(1);
    let one_in_ten = move |_: &Request| {
        let (applied, resets) = rng.random();
        rng.random_bool(0.1).then_some(Fault { applied, resets })
    };
    let (proxy, url) = block_on(Proxy::start(client.clone(), Box::new(one_in_ten)));
    cluster.write("stages.yaml", STAGES_IN_STEPS);
    let flags = "--kubeconfig= --manage-all-nodes --node-lease-duration-seconds 400 --cidr 10.0.0.0/16 -c stages.yaml";
    let mut kwok = cluster
        .kwok(&format!("{flags} --stages kubelet --master {url}"))
        .spawn();
    for node in 0..10 {
        create_node(&cluster, &format!("n{node}"), &json!({}));
    }
    let create = |index: usize| {
        let case = if index.is_multiple_of(3) {
            "steps"
        } else {
            "plain"
        };
        let pod = pod(&format!("p{index}"), &format!("n{}", index % 10), case);
        client.send_raw(Request::create(&Resource::pods(), "default", &pod))
    };
    block_on(
        futures::stream::iter(0..1000)
            .map(create)
            .buffer_unordered(8)
            .try_collect::<Vec<_>>(),
    )
    .unwrap();

    for unfinished in [
        "fieldSelector=status.phase!%3DRunning",
        "labelSelector=case%3Dsteps,!done",
    ] {
        eventually(unfinished, || {
            cluster
                .list(&format!("{PODS}?limit=1&{unfinished}"))
                .is_empty()
        });
    }
    let pods = cluster.list(PODS);
    assert_eq!(pods.len(), 1000);
    assert_addresses_are_unique(&pods);

    let delete = |index: usize| {
        client.send_raw(Request::delete(
            &Resource::pods(),
            "default",
            &format!("p{index}"),
        ))
    };
    block_on(
        futures::stream::iter(0..1000)
            .map(delete)
            .buffer_unordered(8)
            .try_collect::<Vec<_>>(),
    )
    .unwrap();
    eventually("every pod to go", || {
        cluster.list(&format!("{PODS}?limit=1")).is_empty()
    });
    assert!(proxy.faults.load(Ordering::Relaxed) > 250);
    assert_eq!(
        cluster.list("/api/v1/events?fieldSelector=reason%3DStageFailed"),
        [] as [Value; 0]
    );
    kwok.signal(Signal::TERM);
    kwok.wait().success();
}

/// None of these steps may be made twice.
const STAGE_WITH_EFFECTS: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: child}
spec:
  resourceRef: {kind: ConfigMap}
  selector: {matchLabels: {go: '1'}}
  steps:
  - apply: {template: '{apiVersion: v1, kind: Secret, metadata: {generateName: child-}}'}
  - event: {type: Normal, reason: Made, message: made}
  - patch: {type: json, template: '[{op: add, path: /metadata/finalizers/-, value: example.com/again}]'}
  - patch: {template: 'metadata: {labels: {go: done}}'}
";

#[test]
fn a_write_whose_reply_was_lost_is_made_once() {
    let cluster = Cluster::create("--disable kwok-controller,kube-scheduler");
    let mut attempts = std::collections::HashMap::<_, u32>::new();
    let twice_each = move |request: &Request| {
        let count = attempts.entry(request.path.clone()).or_default();
        *count += 1;
        let (applied, resets) = (true, false);
        (request.method != Method::GET && *count <= 2).then_some(Fault { applied, resets })
    };
    let (proxy, url) = block_on(Proxy::start(cluster.client(), Box::new(twice_each)));
    cluster.write("stages.yaml", STAGE_WITH_EFFECTS);
    let flags = format!("--kubeconfig= --manage-all-nodes -c stages.yaml --master {url}");
    let mut kwok = cluster.kwok(&flags).spawn();
    let metadata =
        json!({"name": "parent", "labels": {"go": "1"}, "finalizers": ["example.com/again"]});
    cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let path = "/api/v1/namespaces/default/configmaps/parent";
    let parent = cluster.wait_for(path, "the last step", |parent| {
        parent["metadata"]["labels"]["go"] == "done"
    });
    wait_event(&cluster, "parent", "Made");
    kwok.signal(Signal::TERM);
    kwok.wait().success();

    assert!(proxy.faults.load(Ordering::Relaxed) >= 5);
    let finalizers = &parent["metadata"]["finalizers"];
    assert_eq!(
        *finalizers,
        json!(["example.com/again", "example.com/again"])
    );
    let secrets = cluster.list("/api/v1/namespaces/default/secrets");
    assert_eq!(secrets.len(), 1, "{secrets:?}");
    assert_eq!(secrets[0]["metadata"]["generateName"], "child-");
    let events = cluster.list("/api/v1/namespaces/default/events?fieldSelector=reason%3DMade");
    assert!(events.len() == 1 && events[0]["count"] == 1, "{events:?}");
}
