//! `kwokctl reset`

use std::collections::BTreeMap;

use kwok_api::object::{self, items};
use kwok_client::{Method, PatchType, Request, Resource, WatchEvent};
use kwok_tests::{Cluster, DEADLINE, block_on, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const SHOP: &str = include_str!("released_objects.yaml");
const MORE: &str = include_str!("reset_objects.yaml");
const GADGETS: &str = "/apis/example.com/v1/gadgets";
const LISTS: [&str; 16] = [
    "/api/v1/namespaces",
    "/api/v1/nodes",
    "/api/v1/pods",
    "/api/v1/services",
    "/api/v1/secrets",
    "/api/v1/persistentvolumes",
    "/api/v1/persistentvolumeclaims",
    "/api/v1/namespaces/shop/configmaps",
    "/api/v1/namespaces/shop/serviceaccounts",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/apps/v1/statefulsets",
    "/apis/batch/v1/jobs",
    "/apis/discovery.k8s.io/v1/endpointslices",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    GADGETS,
];

/// Every object as the API serves it, with each UID replaced by the name of the object that has it.
fn inventory(cluster: &Cluster) -> BTreeMap<String, String> {
    let mut objects = BTreeMap::new();
    for path in LISTS {
        for item in items(&cluster.get(path).unwrap_or_default()["items"]) {
            objects.insert(format!("{path} {}", object::key(item)), item.clone());
        }
    }
    let name_by_uid = |(key, item): (&String, &Value)| (json!(object::uid(item)), json!(key));
    let names: Vec<_> = objects.iter().map(name_by_uid).collect();
    let text = |mut item: Value| {
        for field in ["resourceVersion", "managedFields"] {
            object::remove(&mut item, "/metadata", field);
        }
        let conditions = item.pointer_mut("/status/conditions");
        for condition in conditions
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            object::remove(condition, "", "lastHeartbeatTime");
        }
        names.iter().fold(item.to_string(), |text, (uid, name)| {
            text.replace(&uid.to_string(), &name.to_string())
        })
    };
    objects.into_iter().map(|it| (it.0, text(it.1))).collect()
}

#[track_caller]
fn assert_holds(cluster: &Cluster, marked: &BTreeMap<String, String>, after: &str) {
    let now = inventory(cluster);
    for key in marked.keys().chain(now.keys()) {
        assert_eq!(now.get(key), marked.get(key), "{key} after: {after}");
    }
}

#[track_caller]
fn reset(cluster: &Cluster) -> String {
    let said = cluster.kwokctl("reset").run().success().stderr;
    assert!(!said.contains("warning"), "{said}");
    said
}

fn open_shop(cluster: &Cluster) {
    // Custom resources are refused until their definition is served.
    for manifest in [SHOP, MORE] {
        eventually("the shop to apply", || {
            let apply = cluster.kubectl("apply --validate=false -f -");
            let applied = apply.stdin(manifest).run();
            (applied.code == Some(0))
                .then_some(())
                .ok_or(applied.stderr)
        });
    }
    let apps = "/apis/apps/v1/namespaces/shop";
    for (path, field, count) in [
        (format!("{apps}/deployments/web"), "availableReplicas", 3),
        (format!("{apps}/statefulsets/db"), "availableReplicas", 1),
        (
            "/apis/batch/v1/namespaces/shop/jobs/once".into(),
            "succeeded",
            1,
        ),
    ] {
        cluster.wait_for(&path, field, |it| it["status"][field] == count);
    }
}

fn pids(cluster: &Cluster) -> [String; 5] {
    let names = [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kwok-controller",
    ];
    names.map(|name| cluster.read(cluster.dir().join(format!("pids/{name}.pid"))))
}

fn config_maps() -> Resource {
    Resource::namespaced("v1", "ConfigMap", "configmaps")
}

#[test]
fn a_cluster_returns_to_its_creation_and_watches_go_on() {
    let cluster = Cluster::create("--nodes 2");
    let processes = pids(&cluster);
    open_shop(&cluster);
    cluster.kwokctl("fail node node-000000 --as not-ready").ok();
    cluster.kubectl("delete node node-000001").ok();
    cluster
        .kubectl("label serviceaccount default mine=yes")
        .ok();
    cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "dead"},
        "webhooks": [{
            "name": "dead.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": format!("https://127.0.0.1:{}", kwok_tests::free_port())},
            "rules": [{"apiGroups": ["example.com"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}],
        }],
    }));
    let version = object::version(&cluster.get(GADGETS).unwrap()).to_owned();
    let client = cluster.client();
    let mut gadgets = block_on(client.watch(Request::raw(Method::GET, GADGETS), &version)).unwrap();

    let plan = cluster.kwokctl("reset --dry-run").ok();
    for line in [
        "# Remove namespaces/shop\n",
        "# Make anew minions/node-000001\n",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
    assert!(cluster.get("/api/v1/namespaces/shop").is_some());
    reset(&cluster);

    for _ in ["one", "held"] {
        let event = block_on(gadgets.next::<Value>()).unwrap();
        assert!(matches!(event, Some(WatchEvent::Deleted(_))), "{event:?}");
    }
    let left: Vec<_> = inventory(&cluster).into_keys().collect();
    assert!(
        !left
            .iter()
            .any(|key| key.contains("shop") || key.contains("gadget")),
        "{left:?}"
    );
    let nodes = cluster.list("/api/v1/nodes");
    assert_eq!(nodes.iter().filter(|it| object::is_ready(it)).count(), 2);
    assert!(nodes.iter().all(|it| it["spec"]["taints"].is_null()));
    let account = "/api/v1/namespaces/default/serviceaccounts/default";
    cluster.wait_for(account, "no label", |it| {
        object::label(it, "mine").is_none()
    });
    // What the control plane wrote after the mark was taken is no difference.
    let again = reset(&cluster);
    assert!(
        again.contains("0 removed, 0 changed back, 0 made anew"),
        "{again}"
    );

    // The names, the Service's address and port, and the nodes are all of use again.
    open_shop(&cluster);
    assert_eq!(pids(&cluster), processes);
    let components = cluster.kwokctl("get components -o wide").ok();
    assert_eq!(components.matches(" Ready").count(), 5, "{components}");

    let mark = cluster.dir().join("mark");
    let whole = std::fs::read(&mark).unwrap();
    cluster.write(&mark, &whole[..whole.len() / 2]);
    let refusal = cluster.kwokctl("reset").fails();
    assert!(
        refusal.contains("damaged") && refusal.contains("reset --mark"),
        "{refusal}"
    );
    std::fs::remove_file(&mark).unwrap();
    assert!(cluster.kwokctl("reset").fails().contains("has no mark"));
    assert!(cluster.get("/api/v1/namespaces/shop").is_some());
    cluster.kwokctl("stop cluster").ok();
    assert!(
        cluster
            .kwokctl("reset --mark")
            .fails()
            .contains("start cluster")
    );
}

#[test]
fn whatever_is_done_to_marked_objects_is_undone() {
    let cluster = Cluster::create("--nodes 2 --clock virtual");
    open_shop(&cluster);
    cluster.kwokctl("time advance 20s").ok();
    cluster.kwokctl("reset --mark").ok();
    let marked = inventory(&cluster);
    let web = "/apis/apps/v1/namespaces/shop/deployments/web";
    let uid = || object::uid(&cluster.get(web).unwrap()).to_owned();
    let first_uid = uid();

    cluster
        .kubectl("-n shop scale deployment web --replicas 12")
        .ok();
    cluster.wait_for(web, "12 pods", |it| it["status"]["readyReplicas"] == 12);
    reset(&cluster);
    assert_holds(&cluster, &marked, "scaling");
    assert_eq!(uid(), first_uid);

    for line in [
        "kubectl -n shop set image deployment/web web=other",
        "kubectl -n shop delete deployment/web job/once service/door gadget/held --wait=false",
        "kubectl delete crd/gadgets.example.com node/node-000000 --wait=false",
        "fail node --all --as shutdown",
        "kubectl delete namespace shop --wait=false",
    ] {
        cluster.kwokctl(line).ok();
        cluster.kwokctl("time advance 6s").ok();
        reset(&cluster);
        assert_holds(&cluster, &marked, line);
    }
    assert_ne!(uid(), first_uid);
    // No controller has anything left to say, the garbage collector least of all.
    let offset = || {
        cluster
            .kwokctl("time")
            .ok()
            .split(", ")
            .nth(1)
            .map(str::to_owned)
    };
    cluster.kwokctl("time advance 5m --step 5s").ok();
    assert_holds(&cluster, &marked, "five minutes");
    let before = offset();
    reset(&cluster);
    assert_eq!(offset(), before);
}

#[test]
fn a_hundred_resets_look_ordinary_to_one_watch() {
    let cluster = Cluster::create("");
    let create = |name: &str| {
        let map =
            json!({"metadata": {"name": name, "labels": {"ours": ""}}, "data": {"n": "marked"}});
        cluster
            .send(Request::create(&config_maps(), "default", &map))
            .unwrap()
    };
    create("changed");
    let last = create("deleted");
    cluster.kwokctl("reset --mark").ok();
    let list = Request::list(&config_maps(), "default").query("labelSelector", "ours");
    let mut watch = block_on(cluster.client().watch(list, object::version(&last))).unwrap();
    let mut three_events = || {
        let mut events = [(); 3].map(|()| {
            let next = async { tokio::time::timeout(DEADLINE, next_change(&mut watch)).await };
            block_on(next).unwrap()
        });
        events.sort();
        events
    };
    for round in 0..100 {
        create("later");
        let patch = json!({"data": {"n": round.to_string()}});
        let change = Request::patch(
            &config_maps(),
            "default",
            "changed",
            PatchType::Merge,
            &patch,
        );
        cluster.send(change).unwrap();
        cluster
            .send(Request::delete(&config_maps(), "default", "deleted"))
            .unwrap();
        three_events();
        let said = reset(&cluster);
        assert!(
            said.contains("1 removed, 1 changed back, 1 made anew"),
            "{said}"
        );
        let expected = [
            "added deleted marked",
            "deleted later marked",
            "modified changed marked",
        ];
        assert_eq!(three_events(), expected);
    }

    // A mark from before a controller had its say cannot hold.
    let scheduler = cluster.read(cluster.dir().join("pids/kube-scheduler.pid"));
    let scheduler = Pid::from_raw(scheduler.trim().parse().unwrap()).unwrap();
    kill_process(scheduler, Signal::STOP).unwrap();
    cluster.kubectl("run early --image nginx").ok();
    cluster.kwokctl("reset --mark").ok();
    kill_process(scheduler, Signal::CONT).unwrap();
    let path = "/api/v1/namespaces/default/pods/early";
    cluster.wait_for(path, "a verdict", |pod| {
        !pod["status"]["conditions"].is_null()
    });
    let said = cluster.kwokctl("reset").run().success().stderr;
    assert!(
        said.contains("from being as marked: pods/default/early"),
        "{said}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_cluster_in_containers_is_reset_too() {
    let cluster = Cluster::create("--runtime docker --components etcd,kube-apiserver");
    cluster.kubectl("create namespace later").ok();
    assert!(reset(&cluster).contains("1 removed"));
    assert_eq!(cluster.get("/api/v1/namespaces/later"), None);
    assert!(
        cluster
            .kwokctl("status")
            .ok()
            .contains("Ready: etcd, kube-apiserver")
    );
}

async fn next_change(watch: &mut kwok_client::Watch) -> String {
    loop {
        let (verb, map) = match watch.next::<Value>().await.unwrap().unwrap() {
            WatchEvent::Added(map) => ("added", map),
            WatchEvent::Modified(map) => ("modified", map),
            WatchEvent::Deleted(map) => ("deleted", map),
            WatchEvent::Bookmark(_) => continue,
        };
        return format!(
            "{verb} {} {}",
            object::name(&map),
            object::text(&map["data"]["n"])
        );
    }
}
