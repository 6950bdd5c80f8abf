//! One pod, with just enough of an apiserver and a controller around the model.

use std::time::Duration;

use jiff::Timestamp;
use kwok_api::kubelet_step::{KubeletStep, Wait};
use kwok_engine::kubelet::{self, Event, Input, Memory, NodeView, Outcome, Resources, Room};
use serde_json::{Value, json};

use crate::recording::{condition, containers, is_terminal, items};

/// Late in its second, where rounding does the most harm.
const CREATED: &str = "2030-01-01T00:00:00.9Z";

pub(crate) struct World {
    pub pod: Value,
    pub node: Value,
    pub used: Resources,
    pub step: KubeletStep,
    pub hold_exit: bool,
    pub stage_wrote_status: bool,
    pub job_run_for: Wait,
    /// The simulator restarts between any two steps.
    pub forgetful: bool,
    /// Every status that the model wrote, with its time since the pod's creation.
    pub writes: Vec<(Duration, Value)>,
    pub events: Vec<Event>,
    pub last: Outcome,
    pub gone: bool,
    pub age: Duration,
    memory: Option<Memory>,
}

impl World {
    pub(crate) fn new(mut pod: Value) -> Self {
        pod["metadata"]["uid"] = "uid".into();
        pod["metadata"]["namespace"] = "default".into();
        pod["metadata"]["generation"] = 1.into();
        pod["status"] = json!({"phase": "Pending"});
        let addresses = json!([{"type": "InternalIP", "address": "192.0.2.10"}]);
        World {
            pod,
            node: json!({"status": {"addresses": addresses, "allocatable": {"cpu": "2", "memory": "1Gi", "pods": "2"}}}),
            used: Resources::default(),
            step: KubeletStep {
                events: true,
                ..KubeletStep::default()
            },
            hold_exit: false,
            stage_wrote_status: false,
            job_run_for: Wait::ZERO,
            forgetful: false,
            writes: Vec::new(),
            events: Vec::new(),
            last: Outcome::default(),
            gone: false,
            age: Duration::ZERO,
            memory: None,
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
        let (ips, allocatable) = (
            kubelet::host_ips(&self.node),
            Resources::allocatable(&self.node),
        );
        let room = Some(Room {
            allocatable: &allocatable,
            used: &self.used,
        });
        let input = Input {
            pod: &self.pod,
            node: NodeView {
                ips: &ips,
                strict: kubelet::is_strict(&self.node),
                room,
            },
            step: &self.step,
            now: self.now(),
            hold_exit: self.hold_exit,
            stage_wrote_status: self.stage_wrote_status,
            job_run_for: self.job_run_for,
            memory: self.memory.as_ref().filter(|_| !self.forgetful),
        };
        kubelet::step(input, &mut || vec!["10.0.0.2".into(), "fd00::2".into()])
    }

    /// Steps until the model has nothing to do at this instant.
    pub(crate) fn settle(&mut self) {
        for _ in 0..20 {
            if self.gone {
                return;
            }
            self.last = self.step_once();
            self.memory = self.last.memory.clone();
            self.events.extend(self.last.events.clone());
            match self.last.status.clone() {
                Some(status) => self.write(status),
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

    /// Refuses what the apiserver would, and what a kubelet never reports.
    fn write(&mut self, new: Value) {
        let old = self.status();
        let rule = |holds: bool, what: &str| {
            assert!(
                holds,
                "{what}\nat {:?}\npod: {}\nnew: {new}",
                self.age, self.pod
            )
        };
        rule(
            !is_terminal(old) || old["phase"] == new["phase"],
            "a terminal phase is final",
        );
        rule(
            old["phase"] != "Running" || new["phase"] != "Pending",
            "Running never goes back",
        );
        for field in ["startTime", "podIP", "hostIP"] {
            rule(
                old[field].is_null() || old[field] == new[field],
                "start time and addresses stay",
            );
        }
        if is_terminal(&new) {
            rule(
                ["Ready", "ContainersReady"]
                    .iter()
                    .all(|it| condition(&new, it)["status"] != "True"),
                "ended yet ready",
            );
            rule(
                is_terminal(old) || containers(&new).all(|it| it["state"]["running"].is_null()),
                "ended yet running",
            );
        }
        rule(
            new["phase"] != "Succeeded" || old["phase"] != "Pending",
            "Running comes before Succeeded",
        );
        for before in containers(old) {
            let after = containers(&new)
                .find(|it| it["name"] == before["name"])
                .unwrap();
            rule(
                after["restartCount"].as_u64() >= before["restartCount"].as_u64(),
                "restart counts only grow",
            );
            let is_new_run =
                after["containerID"] != before["containerID"] && !self.stage_wrote_status;
            rule(
                !is_new_run || self.pod["metadata"]["deletionTimestamp"].is_null(),
                "nothing starts after deletion",
            );
            if before["state"]["terminated"].is_object() && after["state"]["terminated"].is_null() {
                let spec = &self.pod["spec"];
                let is_sidecar = items(&spec["initContainers"])
                    .iter()
                    .any(|it| it["name"] == before["name"] && it["restartPolicy"] == "Always");
                let failed = before["state"]["terminated"]["exitCode"] != 0;
                let policy = &spec["restartPolicy"];
                rule(
                    is_sidecar || policy == "Always" || policy == "OnFailure" && failed,
                    "restarted against its policy",
                );
            }
        }
        self.writes.push((self.age, new.clone()));
        self.pod["status"] = new;
    }

    pub(crate) fn delete(&mut self, grace: Option<u64>) {
        let usual = self.pod["spec"]["terminationGracePeriodSeconds"]
            .as_u64()
            .unwrap_or(30);
        let grace = if is_terminal(self.status()) {
            0
        } else {
            grace.unwrap_or(usual)
        };
        let due = Timestamp::from_second(self.now().as_second() + grace as i64).unwrap();
        let metadata = &mut self.pod["metadata"];
        metadata["deletionTimestamp"] = due.to_string().into();
        metadata["deletionGracePeriodSeconds"] = grace.into();
        metadata["generation"] = 2.into();
        self.gone = grace == 0 && items(&metadata["finalizers"]).is_empty();
    }

    /// Another writer's strategic patch of one condition.
    pub(crate) fn patch_condition(&mut self, patch: &Value) {
        let conditions = self.pod["status"]["conditions"].as_array_mut().unwrap();
        match conditions.iter_mut().find(|it| it["type"] == patch["type"]) {
            Some(stored) => json_patch::merge(stored, patch),
            None => conditions.insert(0, patch.clone()),
        }
    }
}
