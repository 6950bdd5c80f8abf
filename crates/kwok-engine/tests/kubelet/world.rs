//! One pod, with just enough of an apiserver and a controller around the model.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::kubelet_step::{KubeletStep, Wait};
use kwok_engine::kubelet::{
    self, Event, Found, HostPort, Input, Memory, Need, Neighbours, NodeState, NodeView, Outcome,
    Resources, Source, Surroundings,
};
use kwok_engine::{Patch, PatchType, patch};
use serde_json::{Value, json};

use crate::invariants::broken_rule;
use crate::recording::{event, is_terminal, items};

/// Late in its second, where rounding does the most harm.
const CREATED: &str = "2030-01-01T00:00:00.9Z";

pub(crate) struct World {
    pub pod: Value,
    pub node: Value,
    /// The node's other pods, and the objects of the pod's namespace.
    pub others: Vec<Value>,
    pub step: KubeletStep,
    pub hold_exit: bool,
    pub stage_wrote_status: bool,
    pub job_run_for: Wait,
    /// The simulator restarts between any two steps.
    pub forgetful: bool,
    /// As on a cluster, an object is not known in the step that first asks for it.
    pub reads_slowly: bool,
    /// Every status that the model wrote, with its time since the pod's creation.
    pub writes: Vec<(Duration, Value)>,
    /// What a watcher saw of those writes and of deletions.
    pub shown: Vec<Value>,
    pub events: Vec<Event>,
    pub last: Outcome,
    pub gone: bool,
    pub age: Duration,
    memory: Option<Memory>,
    asked: RefCell<BTreeSet<String>>,
    answered: BTreeSet<String>,
    kubelet_restarted: bool,
    earlier_mirror: Option<Value>,
}

impl World {
    pub(crate) fn new(mut pod: Value) -> Self {
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["uid"] = "uid".into();
        pod["metadata"]["namespace"] = "default".into();
        pod["metadata"]["generation"] = 1.into();
        pod["status"] = json!({"phase": "Pending"});
        let addresses = json!([{"type": "InternalIP", "address": "192.0.2.10"}]);
        World {
            pod,
            node: json!({"status": {"addresses": addresses, "allocatable": {"cpu": "2", "memory": "1Gi", "pods": "2"}}}),
            others: Vec::new(),
            step: KubeletStep {
                events: true,
                ..KubeletStep::default()
            },
            hold_exit: false,
            stage_wrote_status: false,
            job_run_for: Wait::ZERO,
            forgetful: false,
            writes: Vec::new(),
            shown: Vec::new(),
            events: Vec::new(),
            last: Outcome::default(),
            gone: false,
            age: Duration::ZERO,
            memory: None,
            reads_slowly: false,
            asked: RefCell::default(),
            answered: BTreeSet::new(),
            kubelet_restarted: false,
            earlier_mirror: None,
        }
    }

    pub(crate) fn status(&self) -> &Value {
        &self.pod["status"]
    }

    pub(crate) fn now(&self) -> Timestamp {
        CREATED.parse::<Timestamp>().unwrap() + self.age
    }

    /// Lets time pass, stepping only when the model asks to be woken.
    pub(crate) fn wait(&mut self, time: Duration) {
        self.wait_until(time, |_| false);
    }

    /// Likewise, but stops as soon as the status satisfies `check`, and says whether it did.
    pub(crate) fn wait_until(&mut self, limit: Duration, check: impl Fn(&Value) -> bool) -> bool {
        let end = self.age + limit;
        loop {
            self.settle();
            if check(self.status()) {
                return true;
            }
            let wake = self.last.wake.filter(|_| !self.gone).map(|wake| {
                assert!(
                    wake > self.now(),
                    "a wake-up that is already due would spin: {}",
                    self.pod
                );
                self.age + self.now().duration_until(wake).unsigned_abs()
            });
            self.age = wake.map_or(end, |wake| wake.min(end));
            if wake.is_none_or(|wake| wake > end) {
                return false;
            }
        }
    }

    /// What the model would do now, without doing it.
    pub(crate) fn step_once(&self) -> Outcome {
        let (ips, node) = (kubelet::host_ips(&self.node), NodeState::of(&self.node));
        let around = Surroundings {
            node: Some(&node),
            neighbours: Some(&|| self.neighbours()),
            look_up: Some(&|need| self.look_up(need)),
            kubelet_restarted: self.kubelet_restarted,
            earlier_mirror: self.earlier_mirror.as_ref(),
        };
        let input = Input {
            pod: &self.pod,
            node: NodeView {
                ips: &ips,
                strict: kubelet::is_strict(&self.node),
                room: None,
            },
            step: &self.step,
            now: self.now(),
            hold_exit: self.hold_exit,
            stage_wrote_status: self.stage_wrote_status,
            job_run_for: self.job_run_for,
            memory: self.memory.as_ref().filter(|_| !self.forgetful),
        };
        kubelet::step_among(input, around, &mut || {
            vec!["10.0.0.2".into(), "fd00::2".into()]
        })
    }

    fn others<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.others
            .iter()
            .filter(move |other| other["kind"] == kind)
    }

    fn neighbours(&self) -> Neighbours {
        let mut neighbours = Neighbours::default();
        for pod in self.others("Pod") {
            neighbours.used.add(&Resources::requests(pod));
            neighbours.ports.extend(HostPort::of(&pod["spec"]));
        }
        neighbours
    }

    fn look_up(&self, need: Need<'_>) -> Found {
        if self.reads_slowly && !self.answered.contains(need.name) {
            self.asked.borrow_mut().insert(need.name.to_owned());
            return Found::NotYet;
        }
        let kind = match need.source {
            Source::ConfigMap => "ConfigMap",
            Source::Secret => "Secret",
            Source::Claim => "PersistentVolumeClaim",
        };
        let has = |object: &Value, key| {
            object["data"]
                .get(key)
                .or(object["stringData"].get(key))
                .is_some()
        };
        match self
            .others(kind)
            .find(|it| it["metadata"]["name"] == need.name)
        {
            None => Found::NoObject,
            Some(claim) if need.source == Source::Claim && claim["status"]["phase"] != "Bound" => {
                Found::Unbound
            }
            Some(object) if need.key.is_some_and(|key| !has(object, key)) => Found::NoKey,
            Some(_) => Found::Yes,
        }
    }

    /// Steps until the model has nothing to do at this instant.
    pub(crate) fn settle(&mut self) {
        for _ in 0..30 {
            if self.gone || kubelet::is_stopped(&self.node) {
                self.last = Outcome::default();
                return;
            }
            self.last = self.step_once();
            self.kubelet_restarted = false;
            self.memory = self.last.memory.clone();
            self.events.extend(self.last.events.clone());
            // One answer at a time, since they may come in any order.
            let answer = self.asked.take().pop_last();
            let has_news = answer.is_some_and(|name| self.answered.insert(name));
            match self.last.status.clone() {
                Some(status) => self.write(status),
                None if has_news => {}
                None if self.last.delete && kubelet::is_mirror(&self.pod) => self.replace_mirror(),
                None if self.last.delete => {
                    assert!(
                        is_terminal(self.status()),
                        "deleted before its terminal status: {}",
                        self.pod
                    );
                    self.delete(Some(0));
                }
                None => return,
            }
        }
        panic!("the model does not come to rest: {}", self.pod);
    }

    fn write(&mut self, new: Value) {
        if let Some(rule) = broken_rule(&self.pod, &new, self.stage_wrote_status) {
            panic!("{rule}\nat {:?}\npod: {}\nnew: {new}", self.age, self.pod);
        }
        self.writes.push((self.age, new.clone()));
        self.pod["status"] = new;
        self.show();
    }

    fn show(&mut self) {
        self.shown.push(event(&self.pod, self.gone));
    }

    fn replace_mirror(&mut self) {
        self.delete(Some(0));
        let next = World::new(kubelet::next_mirror(&self.pod, "node-uid")).pod;
        let earlier = std::mem::replace(&mut self.pod, next)["status"].take();
        self.pod["status"]["qosClass"] = earlier["qosClass"].clone();
        (self.earlier_mirror, self.gone) = (Some(earlier), false);
        self.show();
    }

    pub(crate) fn delete(&mut self, grace: Option<u64>) {
        let usual = self.pod["spec"]["terminationGracePeriodSeconds"]
            .as_u64()
            .unwrap_or(30);
        let grace = if is_terminal(self.status()) {
            0
        } else {
            grace.unwrap_or(usual)
        } as i64;
        let (now, metadata) = (self.now().as_second(), &mut self.pod["metadata"]);
        // A later request can only shorten the grace, which still counts from the first.
        let requested = match metadata["deletionGracePeriodSeconds"].as_i64() {
            Some(earlier) if earlier <= grace => return,
            Some(earlier) if grace > 0 => {
                let due: Timestamp = metadata["deletionTimestamp"]
                    .as_str()
                    .unwrap()
                    .parse()
                    .unwrap();
                due.as_second() - earlier
            }
            Some(_) => now,
            None => {
                metadata["generation"] = (metadata["generation"].as_u64().unwrap() + 1).into();
                now
            }
        };
        metadata["deletionTimestamp"] = Timestamp::from_second(requested + grace)
            .unwrap()
            .to_string()
            .into();
        metadata["deletionGracePeriodSeconds"] = grace.into();
        self.gone = grace == 0 && items(&metadata["finalizers"]).is_empty();
        self.show();
    }

    /// A strategic patch of the pod's spec or metadata.
    pub(crate) fn patch(&mut self, body: Value) {
        let change = Patch {
            r#type: PatchType::Strategic,
            body,
            subresource: None,
            user: None,
        };
        let mut patched = patch::apply(&self.pod, &change).unwrap();
        patched["status"] = self.pod["status"].take();
        if change.body.get("spec").is_some() {
            patched["metadata"]["generation"] =
                (patched["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        self.pod = patched;
    }

    /// Sets one of the pod's `kwok.sim/` annotations, or with `None` removes it.
    pub(crate) fn annotate(&mut self, key: &str, value: Option<&str>) {
        json_patch::merge(&mut self.pod, &annotation(key, value));
    }

    pub(crate) fn annotate_node(&mut self, key: &str, value: Option<&str>) {
        self.patch_node(&annotation(key, value));
    }

    pub(crate) fn patch_node(&mut self, patch: &Value) {
        self.kubelet_restarted |= kubelet::is_stopped(&self.node);
        json_patch::merge(&mut self.node, patch);
    }

    /// Another writer's strategic patch of one condition.
    pub(crate) fn patch_condition(&mut self, patch: &Value) {
        let mut conditions = items(&self.status()["conditions"]).to_vec();
        match conditions.iter_mut().find(|it| it["type"] == patch["type"]) {
            Some(stored) => json_patch::merge(stored, patch),
            None => conditions.insert(0, with_times(patch, Value::Null)),
        }
        self.pod["status"]["conditions"] = conditions.into();
    }

    /// What the eviction API and the taint manager do.
    pub(crate) fn evict(&mut self, mut cause: Value) {
        (cause["type"], cause["status"]) = ("DisruptionTarget".into(), "True".into());
        let mut conditions = items(&self.status()["conditions"]).to_vec();
        conditions.push(with_times(&cause, format!("{:.0}", self.now()).into()));
        self.pod["status"]["conditions"] = conditions.into();
        self.delete(None);
    }
}

/// As the apiserver stores a condition.
fn with_times(condition: &Value, transition: Value) -> Value {
    let mut stored = json!({"lastProbeTime": null, "lastTransitionTime": transition});
    json_patch::merge(&mut stored, condition);
    stored
}

fn annotation(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {format!("kwok.sim/{key}"): value}}})
}
