//! What the engine spends on one event: matching, rendering, and a step of the kubelet model.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use jiff::Timestamp;
use kwok_api::kubelet_step::KubeletStep;
use kwok_api::yaml;
use kwok_engine::builtin::Set;
use kwok_engine::{
    Effect, Host, ResourceRef, Selection, StageSet, Subject, in_force, kubelet, patch,
};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

const NOW: Timestamp = Timestamp::constant(1_700_000_000, 0);
const PENDING_POD: &str = "
apiVersion: v1
kind: Pod
metadata:
  name: web-7c5ddbdf54-x2x9k
  namespace: default
  uid: 0b1c6f0e-55a1-4c53-8d1e-2f1d3c4b5a69
  creationTimestamp: '2023-11-14T22:13:19Z'
  labels: {app: web, pod-template-hash: 7c5ddbdf54}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7c5ddbdf54, uid: owner, controller: true}]
spec:
  nodeName: node-0
  restartPolicy: Always
  containers: [{name: web, image: nginx, resources: {requests: {cpu: 100m, memory: 64Mi}}}]
status:
  phase: Pending
  qosClass: Burstable
  conditions: [{type: PodScheduled, status: 'True', lastTransitionTime: '2023-11-14T22:13:19Z'}]
";

struct OneNode;

impl Host for OneNode {
    fn start_time(&self) -> Timestamp {
        NOW
    }

    fn node_name(&self) -> String {
        "localhost".into()
    }

    fn node_ip(&self) -> String {
        "10.1.0.1".into()
    }

    fn node_port(&self) -> u16 {
        10247
    }

    fn node_ips(&mut self, _node: &str) -> Vec<String> {
        vec![self.node_ip()]
    }

    fn pod_ip(&mut self) -> Result<String, String> {
        Ok("10.0.0.1".into())
    }

    fn pod_ips(&mut self, _node: &str) -> Result<Vec<String>, String> {
        Ok(vec![self.pod_ip()?])
    }
}

fn pod_stages(documents: &str, sets: &[Set]) -> StageSet {
    let documents = yaml::read_documents(documents.as_bytes(), "benchmark").unwrap();
    let selection = Selection {
        sets: sets.to_vec(),
        ..Selection::default()
    };
    in_force(&documents, &selection)
        .unwrap()
        .of_kind(&ResourceRef::new("v1", "Pod"))
}

fn matching(criterion: &mut Criterion) {
    let (pod, mut rng) = (yaml::parse(PENDING_POD).unwrap(), StdRng::seed_from_u64(0));
    let requiring = |requirement: &str| {
        let spec =
            format!("resourceRef: {{kind: Pod}}, selector: {{matchExpressions: [{requirement}]}}");
        pod_stages(
            &format!("{{kind: Stage, metadata: {{name: s}}, spec: {{{spec}}}}}"),
            &[],
        )
    };
    for (name, stages) in [
        ("fast", pod_stages("", &[Set::Fast])),
        (
            "general and chaos",
            pod_stages("", &[Set::General, Set::Chaos]),
        ),
        (
            "jq beyond paths",
            requiring("{key: '[.spec.containers[].name] | length', operator: In, values: ['1']}"),
        ),
        (
            "cel",
            requiring(
                "{cel: {expression: 'self.status.conditions.exists(c, c.type == \"PodScheduled\")'}}",
            ),
        ),
    ] {
        let mut matches = || stages.matching(&Subject::new(black_box(&pod)), NOW, &mut rng);
        assert_eq!(matches().stages.len(), 1, "{name}");
        criterion.bench_function(&format!("match/{name}"), |bencher| {
            bencher.iter(&mut matches)
        });
    }
}

fn rendering(criterion: &mut Criterion) {
    let (pod, mut rng) = (yaml::parse(PENDING_POD).unwrap(), StdRng::seed_from_u64(0));
    let stages = pod_stages("", &[Set::Fast]);
    let mut render = || {
        stages.stages()[0]
            .render(&Subject::new(black_box(&pod)), &mut OneNode, NOW, &mut rng)
            .unwrap()
    };
    let [Effect::Patch(ready)] = &render()[..] else {
        panic!("pod-ready is one patch")
    };
    criterion.bench_function("render/pod-ready", |bencher| bencher.iter(&mut render));
    criterion.bench_function("render/no-op check", |bencher| {
        bencher.iter(|| patch::changes(black_box(&pod), ready))
    });
}

fn kubelet_model(criterion: &mut Criterion) {
    let (step, ips) = (KubeletStep::default(), [OneNode.node_ip()]);
    let run = |pod: &Value| {
        let input = kubelet::Input {
            pod: black_box(pod),
            node: kubelet::NodeView {
                ips: &ips,
                ..Default::default()
            },
            step: &step,
            now: NOW,
            hold_exit: false,
            stage_wrote_status: false,
            job_run_for: Default::default(),
            memory: None,
        };
        kubelet::step(input, &mut || vec!["10.0.0.1".into()])
    };
    let pending = yaml::parse(PENDING_POD).unwrap();
    let mut running = pending.clone();
    running["status"] = run(&pending)
        .status
        .expect("the model starts a pending pod");
    criterion.bench_function("kubelet/start", |bencher| bencher.iter(|| run(&pending)));
    criterion.bench_function("kubelet/settled", |bencher| bencher.iter(|| run(&running)));
}

criterion_group!(benches, matching, rendering, kubelet_model);
criterion_main!(benches);
