//! Replicas of `kwok` under our manifests, as they join, leave and crash.

use std::collections::BTreeMap;

use kwok_api::object::{self, text};
use kwok_tests::{Background, free_port, http_get};
use rustix::process::Signal;

use super::standalone::{run_a_pod, start_on, stop, use_service_account};
use super::*;

const NODES: usize = 300;
/// Shorter than the leases, so a crashed instance's nodes must pass on before those run out.
const GRACE: &str = "--extra-args kube-controller-manager=node-monitor-grace-period=150s \
                     --extra-args kube-controller-manager=node-monitor-period=2s";

const MARK_CONFIG_MAPS: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: mark}
spec:
  resourceRef: {kind: ConfigMap}
  selector: {matchLabels: {marked: 'no'}}
  steps: [{patch: {template: 'metadata: {labels: {marked: done}}'}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: maps}
rules: [{apiGroups: [''], resources: [configmaps], verbs: [list, watch, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: maps}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: maps}
subjects: [{kind: ServiceAccount, name: kwok-controller, namespace: kube-system}]
";

struct Replica {
    port: u16,
    process: Background,
}

impl Replica {
    fn start(cluster: &Cluster) -> Self {
        let port = free_port();
        let authority = cluster.dir().join("pki/kubelet-ca.crt");
        std::fs::copy(authority, cluster.path("kubelet-ca.crt")).unwrap();
        let flags = format!(
            "-c kwok.yaml --stages node,kubelet --node-lease-duration-seconds 240 --cidr 10.0.0.0/16 \
             --node-name localhost --node-port {port} --client-ca-file kubelet-ca.crt"
        );
        let process = start_on(cluster, port, &flags);
        Self { port, process }
    }

    fn plays(&self, kind: &str) -> usize {
        let metrics = http_get(&format!("http://127.0.0.1:{}/metrics", self.port)).unwrap();
        let series = format!("kwok_managed_objects{{kind=\"{kind}\"}} ");
        let mut values = metrics.lines().filter_map(|it| it.strip_prefix(&series));
        values.next().map_or(0, |value| value.parse().unwrap())
    }
}

/// How many nodes each holder of a lease has.
pub(super) fn holders(cluster: &Cluster) -> BTreeMap<String, usize> {
    let mut held = BTreeMap::new();
    for lease in cluster.list(&format!("{LEASES}?labelSelector=!kwok.sim/group")) {
        let holder = text(&lease["spec"]["holderIdentity"]).to_owned();
        *held.entry(holder).or_default() += 1;
    }
    held
}

/// Waits until they play and advertise even shares, and one of them plays ConfigMaps.
#[track_caller]
fn wait_shared(cluster: &Cluster, replicas: &[&Replica], round: &str) {
    let most = NODES / replicas.len() * 21 / 20;
    let is_even = |shares: &[usize]| {
        shares.len() == replicas.len()
            && shares.iter().sum::<usize>() == NODES
            && shares.iter().all(|share| *share <= most)
    };
    eventually(&format!("even shares {round}"), || {
        let played: Vec<_> = replicas.iter().map(|it| it.plays("Node")).collect();
        let players = replicas.iter().filter(|it| it.plays("ConfigMap") > 0);
        if !is_even(&played) || players.count() != 1 {
            return Err(format!("they play {played:?}"));
        }
        let held: Vec<_> = holders(cluster).into_values().collect();
        let nodes = cluster.list("/api/v1/nodes");
        let advertising = |replica: &&Replica| {
            let ready = nodes.iter().filter(|node| object::is_ready(node));
            let endpoints = ready.map(|it| &it["status"]["daemonEndpoints"]["kubeletEndpoint"]);
            endpoints.filter(|it| it["Port"] == replica.port).count()
        };
        let advertised: Vec<_> = replicas.iter().map(advertising).collect();
        match is_even(&held) && advertised == played {
            true => Ok(()),
            false => Err(format!("they hold {held:?} and advertise {advertised:?}")),
        }
    });
    let metadata = json!({"name": round, "labels": {"marked": "no"}});
    cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let path = format!("/api/v1/namespaces/default/configmaps/{round}");
    cluster.wait_for(&path, "marked", |map| {
        object::label(map, "marked") == Some("done")
    });
}

#[test]
fn replicas_share_300_nodes_and_none_turns_not_ready_while_they_move() {
    let cluster = Cluster::create(&format!("--disable kwok-controller,kube-scheduler {GRACE}"));
    cluster.apply(cluster.kwokctl("get manifests").ok());
    cluster
        .kubectl("wait --for condition=Established crd --all")
        .ok();
    cluster.apply(MARK_CONFIG_MAPS);
    use_service_account(&cluster);
    let config = cluster.get("/api/v1/namespaces/kube-system/configmaps/kwok");
    let config = config.unwrap()["data"]["kwok.yaml"].take();
    cluster.write("kwok.yaml", text(&config));

    let first = Replica::start(&cluster);
    let names: Vec<_> = (0..NODES).map(|index| format!("n{index}")).collect();
    for name in &names {
        create_node(&cluster, name, &json!({}));
    }
    wait_shared(&cluster, &[&first], "alone");
    let ready_since = || -> Vec<_> {
        let nodes = cluster.list("/api/v1/nodes");
        let since = |node| condition(node, "Ready")["lastTransitionTime"].clone();
        nodes.iter().map(since).collect()
    };
    let before = ready_since();
    let create_pods = |prefix: &str| {
        for node in names.iter().step_by(10) {
            create_pod(&cluster, &pod(&format!("{prefix}-{node}"), node, "plain"));
        }
    };
    create_pods("early");

    let (mut second, third) = (Replica::start(&cluster), Replica::start(&cluster));
    create_pods("meanwhile");
    wait_shared(&cluster, &[&first, &second, &third], "joined");
    create_pods("late");
    eventually("every pod to run, with an address of its own", || {
        let pods = cluster.list(PODS);
        let running = pods.iter().filter(|pod| object::is_ready(pod));
        let addresses: HashSet<_> = running.map(|pod| text(&pod["status"]["podIP"])).collect();
        addresses.len() == pods.len()
    });

    let mut logs = stop(first.process);
    wait_shared(&cluster, &[&second, &third], "left");
    second.process.signal(Signal::KILL);
    wait_shared(&cluster, &[&third], "crashed");
    run_a_pod(&cluster, "n1");
    assert!(cluster.kubectl("logs early-n0").ok().contains("simulated"));

    assert_eq!(ready_since(), before);
    let not_ready = "/api/v1/events?fieldSelector=reason%3DNodeNotReady";
    assert_eq!(cluster.list(not_ready), [] as [Value; 0]);
    logs += &stop(third.process);
    assert!(!logs.contains("forbidden"), "{logs}");
}
