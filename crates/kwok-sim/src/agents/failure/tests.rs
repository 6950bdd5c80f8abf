//! Failures from beginning to end: the whole simulator, over an apiserver in memory, on a fake clock.

use std::time::Duration;

use kwok_api::KwokOptions;
use kwok_api::object::{self, annotation, condition, phase};
use kwok_client::{PatchType, Request, Resource};
use kwok_engine::Selection;
use kwok_memory::Apiserver;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::settings::Settings;
use crate::simulation;

const NODE: &str = "n";

struct World {
    server: Apiserver,
    clock: Clock,
    simulator: Option<(CancellationToken, JoinHandle<()>)>,
}

async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

fn place(name: &str) -> (Resource, &'static str) {
    match name {
        NODE => (Resource::nodes(), ""),
        _ => (Resource::pods(), "default"),
    }
}

impl World {
    /// With the node `n`, which has these annotations.
    async fn new(annotations: Value) -> Self {
        let start = jiff::Timestamp::constant(1_700_000_000, 0);
        let clock = Clock::Virtual(start, tokio::time::Instant::now());
        let kinds = [
            Resource::nodes(),
            Resource::pods(),
            Resource::leases(),
            Resource::events(),
        ];
        let mut world = Self {
            server: Apiserver::new(kinds, move || clock.now()),
            clock,
            simulator: None,
        };
        let amounts = json!({"cpu": "8", "memory": "8Gi", "pods": "9", "a.example/gpu": "2"});
        world.create(json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": NODE, "annotations": annotations},
            "status": {"capacity": amounts, "allocatable": amounts},
        }));
        world.restart().await;
        world
    }

    async fn restart(&mut self) {
        if let Some((stop, task)) = self.simulator.take() {
            stop.cancel();
            task.await.unwrap();
        }
        let mut options = KwokOptions::default();
        options.manage_all_nodes = true;
        options.node_lease_duration_seconds = 40;
        let settings = Settings::new(&options, Some("us".into())).unwrap();
        let stages = kwok_engine::in_force([], &Selection::of(&options)).unwrap();
        let (client, stop) = (self.server.client(), CancellationToken::new());
        let rng = StdRng::seed_from_u64(1);
        let (_, player, leases) =
            simulation::assemble(settings, client.clone(), self.clock, rng, stop.clone());
        let play = player.play(client, stages, false, stop.clone());
        let task = tokio::spawn(async { futures::join!(play, leases).0.unwrap() });
        self.simulator = Some((stop, task));
        pass(0.5).await;
    }

    fn create(&self, object: Value) {
        let (resource, namespace) = place(object::name(&object));
        let create = Request::create(&resource, namespace, &object);
        self.server.answer(&create).unwrap();
    }

    async fn add_pod(&self, name: &str, priority: i32, annotations: Value) {
        self.create(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": "default", "annotations": annotations},
            "spec": {"nodeName": NODE, "priority": priority, "restartPolicy": "Always", "containers": [{"name": "c", "image": "i"}]},
            "status": {"phase": "Pending"},
        }));
        pass(3.0).await;
    }

    /// Null if it is gone.
    fn get(&self, name: &str) -> Value {
        let (resource, namespace) = place(name);
        let get = Request::get(&resource, namespace, name);
        self.server.answer(&get).unwrap_or_default()
    }

    async fn annotate(&self, name: &str, annotations: Value) {
        let (resource, namespace) = place(name);
        let body = json!({"metadata": {"annotations": annotations}});
        let patch = Request::patch(&resource, namespace, name, PatchType::Merge, &body);
        self.server.answer(&patch).unwrap();
        pass(0.5).await;
    }

    fn kubelet(&self) -> Option<String> {
        annotation(&self.get(NODE), "kwok.sim/kubelet").map(str::to_owned)
    }

    fn container(&self, pod: &str) -> Value {
        self.get(pod)["status"]["containerStatuses"][0].take()
    }

    fn has_traces(&self, name: &str) -> bool {
        self.get(name)["metadata"]["annotations"]
            .to_string()
            .contains("kwok.sim/fail")
    }
}

#[tokio::test(start_paused = true)]
async fn a_timed_failure_outlives_its_simulator_and_a_repeat_starts_its_time_anew() {
    let mut world = World::new(json!({})).await;
    let order = json!({"kwok.sim/fail": "silent", "kwok.sim/fail-for": "20m"});
    world.annotate(NODE, order).await;
    pass(600.0).await;
    world.annotate(NODE, json!({"kwok.sim/fail-id": "2"})).await;
    world.restart().await;
    pass(1198.0).await;
    assert_eq!(world.kubelet().as_deref(), Some("stopped"));
    pass(2.0).await;
    assert_eq!((world.kubelet(), world.has_traces(NODE)), (None, false));
}

#[tokio::test(start_paused = true)]
async fn healing_puts_back_what_the_user_had_and_a_bad_order_changes_nothing() {
    let world = World::new(json!({"kwok.sim/kubelet": "not-ready"})).await;
    world.annotate(NODE, json!({"kwok.sim/fail": "oom"})).await;
    assert_eq!(annotation(&world.get(NODE), "kwok.sim/failing"), None);
    let events = world.server.answer(&Request::list(&Resource::events(), ""));
    assert!(
        events
            .unwrap()
            .to_string()
            .contains("a node cannot fail as oom")
    );

    world
        .annotate(NODE, json!({"kwok.sim/fail": "silent"}))
        .await;
    assert_eq!(world.kubelet().as_deref(), Some("stopped"));
    world
        .annotate(NODE, json!({"kwok.sim/fail": "device-loss"}))
        .await;
    assert_eq!(world.kubelet().as_deref(), Some("not-ready"));
    let gpus = |list: &str| world.get(NODE)["status"][list]["a.example/gpu"].take();
    assert_eq!([gpus("capacity"), gpus("allocatable")], ["2", "0"]);
    world.annotate(NODE, json!({"kwok.sim/fail": null})).await;
    assert_eq!(
        (gpus("allocatable"), world.has_traces(NODE)),
        (json!("2"), false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_is_not_ready_until_it_has_booted() {
    let mut world = World::new(json!({"kwok.sim/boot-after": "90s"})).await;
    pass(60.0).await;
    world.restart().await;
    pass(28.0).await;
    assert_eq!(
        condition(&world.get(NODE), "Ready")["message"],
        "node is booting"
    );
    pass(2.0).await;
    assert!(object::is_ready(&world.get(NODE)));
    // Heartbeats keep the time at which it turned Ready.
    pass(1000.0).await;
    assert_eq!(
        condition(&world.get(NODE), "Ready")["lastTransitionTime"],
        "2023-11-14T22:14:50Z"
    );
}

#[tokio::test(start_paused = true)]
async fn a_reclaim_gives_notice_then_waits_for_slow_pods_and_takes_the_node() {
    let world = World::new(json!({})).await;
    world
        .add_pod("slow", 0, json!({"kwok.sim/stop-after": "20s"}))
        .await;
    let order = json!({"kwok.sim/fail": "reclaim", "kwok.sim/fail-notice": "2m"});
    world.annotate(NODE, order).await;
    pass(118.0).await;
    assert_eq!(
        world.get(NODE)["spec"]["taints"][0]["key"],
        "kwok.sim/reclaim"
    );
    assert!(object::is_ready(&world.get(NODE)));
    pass(15.0).await;
    assert_eq!(
        condition(&world.get(NODE), "Ready")["message"],
        "node is shutting down"
    );
    assert_eq!(phase(&world.get("slow")), "Running");
    pass(10.0).await;
    assert_eq!(world.get("slow")["status"]["reason"], "Terminated");
    assert_eq!(world.get(NODE), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_reboot_ends_by_itself_and_restarts_each_container_once() {
    let world = World::new(json!({})).await;
    world.add_pod("web", 0, json!({})).await;
    for restarts in [1, 2] {
        let before = world.get(NODE)["status"]["nodeInfo"]["bootID"].take();
        world
            .annotate(NODE, json!({"kwok.sim/fail": "reboot"}))
            .await;
        pass(18.0).await;
        assert_eq!(world.container("web")["restartCount"], restarts - 1);
        pass(60.0).await;
        assert_eq!(world.container("web")["restartCount"], restarts);
        assert!(object::is_ready(&world.get("web")) && !world.has_traces(NODE));
        assert_ne!(world.get(NODE)["status"]["nodeInfo"]["bootID"], before);
    }
}

#[tokio::test(start_paused = true)]
async fn pressure_evicts_one_pod_in_ten_seconds_until_it_ends() {
    let world = World::new(json!({})).await;
    let pods = ["a", "b", "c"];
    for (name, priority) in pods.into_iter().zip([5, 9, 1]) {
        world.add_pod(name, priority, json!({})).await;
    }
    let phases = || pods.map(|name| phase(&world.get(name)).to_owned());
    let order = json!({"kwok.sim/fail": "memory-pressure", "kwok.sim/fail-for": "15s"});
    world.annotate(NODE, order).await;
    pass(8.0).await;
    assert_eq!(phases(), ["Running", "Running", "Failed"]);
    pass(100.0).await;
    assert_eq!(phases(), ["Failed", "Running", "Failed"]);
    assert!(!object::has_condition(&world.get(NODE), "MemoryPressure"));
}

#[tokio::test(start_paused = true)]
async fn pressure_with_nothing_to_evict_ends_on_time() {
    let world = World::new(json!({})).await;
    let order = json!({"kwok.sim/fail": "disk-pressure", "kwok.sim/fail-for": "15s"});
    world.annotate(NODE, order).await;
    pass(14.0).await;
    assert!(object::has_condition(&world.get(NODE), "DiskPressure"));
    pass(1.0).await;
    assert!(!object::has_condition(&world.get(NODE), "DiskPressure"));
}

#[tokio::test(start_paused = true)]
async fn a_pod_fails_for_its_time_also_while_its_node_is_silent() {
    let world = World::new(json!({})).await;
    world.add_pod("web", 0, json!({})).await;
    world
        .annotate(
            "web",
            json!({"kwok.sim/fail": "oom", "kwok.sim/fail-for": "5m"}),
        )
        .await;
    pass(100.0).await;
    assert_eq!(
        world.container("web")["lastState"]["terminated"]["reason"],
        "OOMKilled"
    );
    world
        .annotate(NODE, json!({"kwok.sim/fail": "silent"}))
        .await;
    pass(200.0).await;
    assert!(!world.has_traces("web") && !object::is_ready(&world.get("web")));
    world.annotate(NODE, json!({"kwok.sim/fail": null})).await;
    pass(300.0).await;
    assert!(object::is_ready(&world.get("web")));
}
