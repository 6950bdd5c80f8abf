//! `kwokctl fail` and `heal`, and the same in the library.

mod incident;

use jiff::Timestamp;
use kwok::{Environment, ErrorKind, Failure, FailureKind, Heal};
use kwok_api::object::{self, condition, items};
use kwok_tests::{Cluster, Sandbox, block_on};
use serde_json::{Value, json};

fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{name}")
}

fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn has_taint(node: &Value, key: &str) -> bool {
    items(&node["spec"]["taints"])
        .iter()
        .any(|taint| taint["key"] == key)
}

fn has_traces(object: &Value) -> bool {
    let annotations = object["metadata"]["annotations"].to_string();
    ["fail", "fault", "hold", "kubelet", "pressure"]
        .iter()
        .any(|key| annotations.contains(&format!("\"kwok.sim/{key}")))
}

fn advance(cluster: &Cluster, how: &str) {
    cluster.kwokctl("time advance --step 5s").words(how).ok();
}

/// Its name is also its label `app`.
fn run_pod(cluster: &Cluster, name: &str, node: &str, resources: Value) {
    let spec = json!({
        "nodeName": node, "terminationGracePeriodSeconds": 3,
        "containers": [{"name": "app", "image": "app", "resources": resources}],
    });
    cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}));
    cluster.wait_for(&pod_path(name), "Ready", object::is_ready);
}

fn a_share_follows_its_seed_and_a_reclaim_takes_its_nodes(cluster: &Cluster) {
    cluster
        .kwokctl("scale node spot --replicas 11 --wait 3m")
        .ok();
    let line = "fail node --pool spot --share 10% --as reclaim --seed 1";
    let planned = cluster.kwokctl(line).arg("--dry-run").ok();
    assert!(!cluster.list("/api/v1/nodes").iter().any(has_traces));
    let hit = cluster.kwokctl(line).words("--notice 1h").ok();
    let names: Vec<_> = hit
        .lines()
        .map(|line| &line["node/".len()..line.find(' ').unwrap()])
        .collect();
    assert!(
        names.len() == 2 && names.iter().all(|name| planned.contains(name)),
        "{planned}{hit}"
    );
    let has_notice = |name| has_taint(&cluster.get(&node_path(name)).unwrap(), "kwok.sim/reclaim");
    assert!(has_notice(names[0]) && has_notice(names[1]));

    cluster.kwokctl("heal node").arg(names[0]).ok();
    assert!(!has_notice(names[0]));
    cluster
        .kwokctl("fail node --as reclaim --notice 0s")
        .arg(names[1])
        .ok();
    cluster.wait_gone(&node_path(names[1]));
    assert_eq!(cluster.list("/api/v1/nodes").len(), 3 + 10);
    cluster.kwokctl("scale node spot --replicas 0").ok();
}

fn the_library_heals_exactly_what_it_hit(cluster: &Cluster) {
    let external = Environment::new().external(cluster.kubeconfig());
    let pair = Failure::nodes().name("node-000002").name("node-000001");
    let hits = block_on(external.fail(&pair)).unwrap();
    assert_eq!(
        hits.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["node/node-000001", "node/node-000002"]
    );
    let later = Failure::nodes().zone("c").kind(FailureKind::NotReady);
    let later = block_on(external.fail(&later)).unwrap();
    assert_eq!(
        block_on(external.heal(&Heal::hits(&hits))).unwrap(),
        hits[..1]
    );
    assert_eq!(block_on(external.heal(&Heal::all())).unwrap(), later);
    for nothing in [Failure::nodes().zone("z"), pair.name("absent")] {
        let error = block_on(external.fail(&nothing)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
    }
    assert!(!cluster.list("/api/v1/nodes").iter().any(has_traces));
}

fn pods_fail_and_recover(cluster: &Cluster) {
    for (failure, reason) in [("crash", "Error"), ("oom", "OOMKilled")] {
        run_pod(cluster, failure, "node-000000", json!({}));
        let hit = cluster
            .kwokctl(&format!("fail pod -l app={failure} --as {failure}"))
            .ok();
        assert_eq!(hit, format!("pod/default/{failure} fails as {failure}\n"));
        cluster.wait_for(&pod_path(failure), "a crash loop", |pod| {
            container(pod)["state"]["waiting"]["reason"] == "CrashLoopBackOff"
                && container(pod)["lastState"]["terminated"]["reason"] == reason
        });
    }
    run_pod(cluster, "unready", "node-000000", json!({}));
    cluster.kwokctl("fail pod unready --as unready").ok();
    let unready = cluster.wait_for(&pod_path("unready"), "unready", |pod| {
        !object::is_ready(pod)
    });
    assert_eq!(container(&unready)["restartCount"], 0);

    assert_eq!(cluster.kwokctl("heal pod --zone a").ok().lines().count(), 3);
    for name in ["crash", "oom", "unready"] {
        assert!(!has_traces(&cluster.wait_for(
            &pod_path(name),
            "Ready",
            object::is_ready
        )));
    }

    cluster.kwokctl("fail pod unready --as hang-on-stop").ok();
    let began = std::time::Instant::now();
    cluster.kubectl("delete pod --all").ok();
    assert!(began.elapsed().as_secs() >= 2, "it takes its grace");
}

fn a_zone_shuts_down_and_returns_by_itself(cluster: &Cluster) {
    let node = node_path("node-000000");
    run_pod(cluster, "web", "node-000000", json!({}));
    let hit = cluster
        .kwokctl("fail node --zone a --as shutdown --for 20m")
        .ok();
    assert_eq!(hit, "node/node-000000 fails as shutdown for 20m0s\n");
    assert_eq!(
        cluster.wait_phase("default", "web", "Failed")["status"]["reason"],
        "Terminated"
    );
    let off = cluster.wait_for(&node, "to power off", |node| {
        object::annotation(node, "kwok.sim/kubelet") == Some("stopped")
    });
    assert!(!object::is_ready(&off));
    let explained = cluster.kwokctl("stage explain node/node-000000").ok();
    assert!(
        explained.contains("waits for the failure shutdown to end at 2"),
        "{explained}"
    );

    advance(cluster, "20m --until node/node-000000:condition=Ready");
    let back = cluster.get(&node).unwrap();
    assert!(!has_traces(&back));
    let since = |node: &Value| -> Timestamp {
        let time = &condition(node, "Ready")["lastTransitionTime"];
        object::text(time).parse().unwrap()
    };
    // Less the time that it may have taken to say that it was shutting down.
    assert!(since(&back).duration_since(since(&off)).as_mins() >= 19);
}

fn pressure_evicts_the_best_effort_pod_first(cluster: &Cluster) {
    let amounts = json!({"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi"});
    for (failure, resource) in [("memory", "memory"), ("disk", "ephemeral-storage")] {
        cluster.kubectl("delete pod --all").ok();
        run_pod(
            cluster,
            "guaranteed",
            "node-000001",
            json!({"limits": amounts}),
        );
        run_pod(cluster, "idle", "node-000001", json!({}));
        cluster
            .kwokctl(&format!("fail node node-000001 --as {failure}-pressure"))
            .ok();
        advance(
            cluster,
            "1m --until pod/idle:jsonpath={.status.phase}=Failed",
        );
        let evicted = cluster.get(&pod_path("idle")).unwrap();
        assert!(
            object::text(&evicted["status"]["message"]).contains(resource),
            "{evicted}"
        );
        let end = |pod: &Value| {
            let time = container(pod)["state"]["terminated"]["finishedAt"].as_str();
            time.map_or(Timestamp::MAX, |time| time.parse().unwrap())
        };
        assert!(end(&evicted) < end(&cluster.get(&pod_path("guaranteed")).unwrap()));
        let taint = format!("node.kubernetes.io/{failure}-pressure");
        cluster.wait_for(&node_path("node-000001"), "its taint", |node| {
            has_taint(node, &taint)
        });
        cluster.kwokctl("heal --all").ok();
        cluster.wait_for(&node_path("node-000001"), "no taint", |node| {
            !has_taint(node, &taint)
        });
    }
}

#[test]
fn nodes_and_pods_fail_by_name_and_heal() {
    let cluster = Cluster::create("--nodes 3 --stages cloud --clock virtual --heartbeats off");
    a_share_follows_its_seed_and_a_reclaim_takes_its_nodes(&cluster);
    the_library_heals_exactly_what_it_hit(&cluster);

    cluster.kwokctl("fail node node-000002").ok();
    pods_fail_and_recover(&cluster);
    a_zone_shuts_down_and_returns_by_itself(&cluster);
    let node = node_path("node-000002");
    let silent = cluster.get(&node).unwrap();
    assert_eq!(condition(&silent, "Ready")["status"], "Unknown");
    cluster.kwokctl("fail node node-000002 --as not-ready").ok();
    cluster.wait_for(&node, "NotReady", |node| {
        condition(node, "Ready")["status"] == "False"
    });
    assert_eq!(
        cluster.kwokctl("heal --all").ok(),
        "node/node-000002 is healed of not-ready\n"
    );
    cluster.wait_for(&node, "Ready", object::is_ready);
    assert_eq!(cluster.kwokctl("heal --all").ok(), "");

    pressure_evicts_the_best_effort_pod_first(&cluster);
    incident::an_incident_stays_until_it_is_healed(&cluster);
}

#[test]
fn bad_failures_are_refused_before_any_cluster_is_asked() {
    let sandbox = Sandbox::new();
    for (line, words) in [
        ("fail node", "nothing is selected"),
        ("fail node a --as shutdwon", "did you mean `shutdown`?"),
        ("fail node a --as oom", "a node cannot fail as oom"),
        (
            "fail pod a --as reboot",
            "its failures are crash, oom, unready, hang-on-stop",
        ),
        ("fail node a --for 20", "is not a duration"),
        ("fail node a --for 0s", "cannot last 0s"),
        ("fail node a --as reclaim --for 1m", "does not come back"),
        ("fail node a --notice 1m", "only reclaim has a notice"),
        ("fail node --share 10", "is no share"),
        ("fail node --share NaN%", "is no share"),
        ("fail node --share 10% --count 2", "not both"),
        ("fail node --all --seed 1", "--seed needs"),
        ("fail node --zone=", "is empty"),
        ("fail node -l a=(", "is not a selector term"),
        ("fail node --all -n default", "nodes have no namespace"),
        ("fail pod web -A", "within one namespace"),
        ("heal", "nothing is selected"),
        ("heal --all --zone a", "needs the word node or pod"),
        (
            "snapshot restore --path a.db --as-saved",
            "--as-saved needs --format k8s",
        ),
    ] {
        let refusal = sandbox.kwokctl(line).fails();
        assert!(refusal.contains(words), "{line}: {refusal}");
    }
}
