//! What a cluster once admitted comes back past every rule that came later, and the rules stay.

use kwok_api::object::name;
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::{WEBHOOKS, absent_webhook, delete, patch, post, restore, save, versions};

const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const SHOP: &str = "/api/v1/namespaces/shop";
const OBJECTS: [&str; 4] = [
    "/api/v1/namespaces/shop/pods",
    "/api/v1/namespaces/shop/configmaps",
    "/api/v1/namespaces/shop/persistentvolumeclaims",
    "/apis/example.com/v1/namespaces/shop/gadgets",
];
const RULES: [&str; 9] = [
    WEBHOOKS,
    MUTATING,
    "/api/v1/namespaces",
    "/api/v1/limitranges",
    "/api/v1/resourcequotas",
    "/apis/scheduling.k8s.io/v1/priorityclasses",
    "/apis/node.k8s.io/v1/runtimeclasses",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
];

/// All but what the server and the controllers keep up to date.
fn contents(cluster: &Cluster, lists: &[&str]) -> Vec<Value> {
    let content = |mut it: Value| {
        let metadata = it["metadata"].take();
        let status = it["status"].take();
        json!([
            metadata["name"],
            metadata["labels"],
            metadata["annotations"],
            status["hard"],
            it
        ])
    };
    let objects = lists.iter().flat_map(|list| cluster.list(list));
    objects
        .filter(|it| name(it) != "kube-root-ca.crt")
        .map(content)
        .collect()
}

fn wait_until_refused(cluster: &Cluster, path: &str, object: &Value, reason: &str) {
    eventually(reason, || {
        match cluster.send(post(path, object).query("dryRun", "All")) {
            Err(error) if error.to_string().contains(reason) => Ok(()),
            other => Err(other),
        }
    });
}

#[test]
fn no_later_rule_refuses_or_alters_what_was_saved() {
    let cluster = Cluster::create("--nodes 1");
    cluster.kubectl("create namespace shop").ok();
    cluster.wait_for(&format!("{SHOP}/serviceaccounts/default"), "exists", |_| {
        true
    });
    cluster.apply(include_str!("admitted.yaml"));
    cluster
        .kubectl("wait --for condition=Established crd/gadgets.example.com")
        .ok();
    cluster.apply("{apiVersion: example.com/v1, kind: Gadget, metadata: {name: big, namespace: shop}, spec: {size: 9}}");
    for pod in ["plain", "classy"] {
        cluster.wait_phase("shop", pod, "Running");
    }
    cluster
        .kubectl("delete priorityclass/gone runtimeclass/gone -n shop serviceaccount/gone")
        .ok();
    save(&cluster, "before.yaml");
    let saved = contents(&cluster, &OBJECTS);
    let clear = || {
        for (list, name) in [(0, "plain"), (0, "classy"), (1, "settings"), (3, "big")] {
            cluster
                .send(delete(&format!("{}/{name}", OBJECTS[list])))
                .unwrap();
        }
    };
    clear();
    cluster.kubectl("-n shop delete pvc data").ok();

    cluster.apply(include_str!("later_rules.yaml"));
    let mut rule_lists = RULES.to_vec();
    // Kubernetes 1.29 has no admission policies.
    if cluster.get(POLICIES).is_some() {
        cluster.apply(include_str!("later_policy.yaml"));
        rule_lists.push(POLICIES);
    }
    cluster.wait_for(&format!("{SHOP}/resourcequotas/none"), "counts", |it| {
        it["status"]["hard"].is_object()
    });
    let resources = [
        "pods",
        "pods/status",
        "configmaps",
        "namespaces",
        "limitranges",
        "serviceaccounts",
        "gadgets",
    ];
    for list in [WEBHOOKS, MUTATING] {
        cluster
            .send(post(list, &absent_webhook("absent", &resources)))
            .unwrap();
    }
    let probe = json!({"metadata": {"name": "probe"}});
    wait_until_refused(&cluster, OBJECTS[1], &probe, "absent.example.com");
    let rules = contents(&cluster, &rule_lists);

    let only_objects = "--filter pods,configmaps,pvc,gadgets";
    for flags in ["", "--direct"] {
        restore(&cluster, "before.yaml")
            .words(only_objects)
            .words(flags)
            .ok();
        assert_eq!(contents(&cluster, &OBJECTS), saved, "{flags}");
        assert_eq!(contents(&cluster, &rule_lists), rules, "{flags}");
        wait_until_refused(&cluster, OBJECTS[1], &probe, "absent.example.com");
        if flags.is_empty() {
            clear();
        }
    }

    // With the rules in the file too, and nothing to change, nothing is written.
    save(&cluster, "after.yaml");
    let lists = [&OBJECTS[..2], &rule_lists[..4]].concat();
    let before = versions(&cluster, &lists);
    restore(&cluster, "after.yaml").ok();
    assert_eq!(versions(&cluster, &lists), before);

    // A manifest that no cluster has admitted is the rules' to judge.
    cluster.write("new.yaml", "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: new, namespace: shop}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}");
    assert!(restore(&cluster, "new.yaml").fails().contains("quota"));

    a_killed_restore_leaves_the_rules_to_the_next_command(&cluster, &rule_lists);

    let target = Cluster::create("");
    target.write("after.yaml", cluster.read("after.yaml"));
    drop(cluster);
    restore(&target, "after.yaml").ok();
    assert_eq!(contents(&target, &OBJECTS), saved);
    assert_eq!(contents(&target, &rule_lists), rules);
}

fn a_killed_restore_leaves_the_rules_to_the_next_command(cluster: &Cluster, rule_lists: &[&str]) {
    let rules = contents(cluster, rule_lists);
    // After the pod, the restore waits for a version that is never served.
    let mut pod = cluster.get(&format!("{}/classy", OBJECTS[0])).unwrap();
    cluster
        .send(delete(&format!("{}/classy", OBJECTS[0])))
        .unwrap();
    pod["metadata"]["uid"] = json!("pod");
    let definition = cluster
        .get(&format!("{}/gadgets.example.com", RULES[8]))
        .unwrap();
    let late = json!({"apiVersion": "example.com/v9", "kind": "Gadget", "metadata": {"name": "late"}, "podUid": "pod"});
    cluster.write("slow.json", format!("{pod}{definition}{late}"));
    let mut killed = restore(cluster, "slow.json").spawn();
    cluster.wait_for(&format!("{}/classy", OBJECTS[0]), "is back", |_| true);
    killed.signal(rustix::process::Signal::KILL);
    killed.wait();
    assert_ne!(contents(cluster, rule_lists), rules);
    assert!(
        cluster
            .send(patch(SHOP, &json!({"metadata": {"labels": {"a": "b"}}})).query("dryRun", "All"))
            .is_ok()
    );

    cluster
        .kwokctl("snapshot export --path meanwhile.yaml --kubeconfig")
        .arg(cluster.kubeconfig())
        .ok();
    let exported = cluster.read("meanwhile.yaml");
    assert!(!exported.contains("stand-in") && exported.contains("enforce: restricted"));
    cluster.kwokctl("get components").ok();
    assert_eq!(contents(cluster, rule_lists), rules);
}
