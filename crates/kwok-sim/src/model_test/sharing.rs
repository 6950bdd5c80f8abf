//! Several instances on one faulty network, as they come and go.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kwok_api::object::{self, text};
use kwok_api::{KwokOptions, yaml};
use kwok_client::{Client, Error, Method, Request, Resource, Transport};
use kwok_engine::Selection;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::objects::Objects;
use crate::clock::Clock;
use crate::settings::Settings;
use crate::simulation;
use crate::stats::Stats;

const SECOND: Duration = Duration::from_secs(1);
const NODES: usize = 60;
const IDLE_STAGE: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: idle}
spec: {resourceRef: {kind: ConfigMap}, selector: {matchLabels: {never: 'yes'}}, steps: [{delete: true}]}
";

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Sound,
    /// Loses some requests and replies.
    Lossy,
    Cut,
    /// The group's own Leases may not be written.
    Restricted,
}

struct Network {
    objects: Objects,
    link: Mutex<Link>,
    rng: Mutex<StdRng>,
}

#[async_trait::async_trait]
impl Transport for Network {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        let (latency, fate) = {
            let mut rng = self.rng.lock().unwrap();
            (rng.random_range(1..40), rng.random_range(0..40))
        };
        sleep(Duration::from_millis(latency)).await;
        let (link, reset) = (*self.link.lock().unwrap(), Error::Transport("reset".into()));
        let is_groups = String::from_utf8_lossy(&request.body).contains("kwok.sim/group");
        if link == Link::Cut || link == Link::Lossy && fate == 0 {
            return Err(reset);
        } else if link == Link::Restricted && is_groups {
            return Err(Error::from_reply(403, b""));
        }
        let loses_reply = link == Link::Lossy && fate == 1 && request.method != Method::GET;
        let reply = self.objects.0.fetch(request).await;
        if loses_reply { Err(reset) } else { reply }
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.objects.0.open(request).await
    }
}

struct Instance {
    identity: String,
    network: Arc<Network>,
    stats: Arc<Stats>,
    stop: CancellationToken,
}

impl Instance {
    fn set_link(&self, link: Link) {
        *self.network.link.lock().unwrap() = link;
    }

    fn plays_maps(&self) -> bool {
        self.stats.load("ConfigMap").managed > 0
    }
}

struct World {
    objects: Objects,
    clock: Clock,
    rng: StdRng,
}

impl World {
    fn new(seed: u64) -> Self {
        let clock = Clock::Virtual(Timestamp::UNIX_EPOCH, tokio::time::Instant::now());
        let maps = Resource::namespaced("v1", "ConfigMap", "configmaps");
        let objects = Objects::new(clock, [Resource::leases(), maps]);
        for index in 0..NODES {
            let metadata = json!({"name": format!("n{index}")});
            objects.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
        }
        let metadata = json!({"name": "map", "namespace": "default"});
        objects.put(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
        let rng = StdRng::seed_from_u64(seed);
        Self {
            objects,
            clock,
            rng,
        }
    }

    fn start(&mut self, stages: &str, link: Link, adjust: fn(&mut Settings)) -> Instance {
        let mut options = KwokOptions::default();
        options.manage_all_nodes = true;
        options.node_lease_duration_seconds = 40;
        let identity = format!("i{}", self.rng.random::<u32>());
        let mut settings = Settings::new(&options, Some(identity.clone())).unwrap();
        settings.leases.as_mut().unwrap().release_on_exit = true;
        adjust(&mut settings);
        let network = Arc::new(Network {
            objects: self.objects.clone(),
            link: Mutex::new(link),
            rng: Mutex::new(StdRng::from_rng(&mut self.rng)),
        });
        let documents = yaml::read_documents(stages.as_bytes(), "stages").unwrap();
        let stages = kwok_engine::in_force(&documents, &Selection::default()).unwrap();
        let (client, stop) = (Client::new(network.clone()), CancellationToken::new());
        let rng = StdRng::from_rng(&mut self.rng);
        let (handle, player, leases) =
            simulation::assemble(settings, client.clone(), self.clock, rng, stop.clone());
        tokio::spawn(player.play(client, stages, false, stop.clone()));
        tokio::spawn(leases);
        Instance {
            identity,
            network,
            stats: handle.stats,
            stop,
        }
    }

    fn join(&mut self) -> Instance {
        self.start(IDLE_STAGE, Link::Lossy, |_| {})
    }

    /// The holder and the age of each node's lease.
    fn leases(&self) -> BTreeMap<String, (String, Duration)> {
        let leases = self.objects.all("Lease");
        let of_nodes = leases.iter().filter(|it| object::name(it).starts_with('n'));
        of_nodes
            .map(|lease| {
                let spec = &lease["spec"];
                let age = self.clock.since(text(&spec["renewTime"]).parse().unwrap());
                let holder = text(&spec["holderIdentity"]).to_owned();
                (object::name(lease).to_owned(), (holder, age))
            })
            .collect()
    }

    /// Meanwhile no lease runs out, and the kind never has two players.
    async fn pass(&self, seconds: u32, instances: &[&Instance]) {
        for _ in 0..seconds {
            sleep(SECOND).await;
            let oldest = self.leases().into_values().map(|(_, age)| age).max();
            assert!(oldest < Some(38 * SECOND), "{oldest:?}");
            assert!(instances.iter().filter(|it| it.plays_maps()).count() <= 1);
        }
    }

    #[track_caller]
    fn assert_shared(&self, instances: &[&Instance]) {
        let mut held = HashMap::<_, usize>::new();
        for (holder, _) in self.leases().into_values() {
            *held.entry(holder).or_default() += 1;
        }
        for instance in instances {
            let played = instance.stats.load("Node").managed;
            assert_eq!(played, NODES / instances.len(), "{held:?}");
            assert_eq!(held[&instance.identity], played);
        }
        assert_eq!(instances.iter().filter(|it| it.plays_maps()).count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_and_kinds_follow_instances_that_join_leave_and_are_cut_off() {
    for seed in 0..6 {
        let mut world = World::new(seed);
        let a = world.join();
        world.pass(10, &[&a]).await;
        world.assert_shared(&[&a]);
        let (b, c) = (world.join(), world.join());
        world.pass(20, &[&a, &b, &c]).await;
        world.assert_shared(&[&a, &b, &c]);

        let holders = || world.leases().into_values().map(|(holder, _)| holder);
        let before: Vec<_> = holders().collect();
        world.pass(30, &[&a, &b, &c]).await;
        assert_eq!(before, holders().collect::<Vec<_>>());

        a.set_link(Link::Cut);
        world.pass(35, &[&a, &b, &c]).await;
        world.assert_shared(&[&b, &c]);
        a.set_link(Link::Lossy);
        world.pass(20, &[&a, &b, &c]).await;
        world.assert_shared(&[&a, &b, &c]);

        b.stop.cancel();
        world.pass(35, &[&a, &c]).await;
        world.assert_shared(&[&a, &c]);
        let d = world.join();
        world.pass(20, &[&a, &c, &d]).await;
        world.assert_shared(&[&a, &c, &d]);
        // Three seats, one of them used again, and one kind.
        assert_eq!(world.objects.all("Lease").len(), NODES + 4);
        for instance in [a, c, d] {
            instance.stop.cancel();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_goes_to_an_instance_that_has_stages_for_it() {
    let mut world = World::new(0);
    let without = world.start("", Link::Lossy, |_| {});
    world.pass(10, &[]).await;
    let with = world.join();
    world.pass(20, &[]).await;
    world.assert_shared(&[&without, &with]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_outside_the_group_keeps_its_nodes_and_takes_over_the_rest() {
    let as_released: fn(&mut Settings) = |settings| settings.group = None;
    for (link, adjust) in [(Link::Sound, as_released), (Link::Restricted, |_| {})] {
        let mut world = World::new(0);
        let outsider = world.start(IDLE_STAGE, link, adjust);
        world.pass(10, &[]).await;
        let (a, b) = (world.join(), world.join());
        a.set_link(Link::Sound);
        b.set_link(Link::Sound);
        world.pass(60, &[&a, &b]).await;
        world.assert_shared(&[&outsider]);

        outsider.stop.cancel();
        world.pass(20, &[&a, &b]).await;
        world.assert_shared(&[&a, &b]);

        let outsider = world.start(IDLE_STAGE, link, adjust);
        world.pass(10, &[&a, &b]).await;
        for instance in [a, b] {
            instance.stop.cancel();
        }
        world.pass(45, &[]).await;
        world.assert_shared(&[&outsider]);
        outsider.stop.cancel();
    }
}
