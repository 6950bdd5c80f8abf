//! `kwokctl snapshot save|restore --format k8s` and `snapshot export`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use kwok_tests::{Cluster, corpus, eventually};
use serde_json::{Value, json};

const KINDS: [&str; 12] = [
    "/api/v1/nodes",
    "/api/v1/persistentvolumes",
    "/api/v1/namespaces/shop/pods",
    "/api/v1/namespaces/shop/services",
    "/api/v1/namespaces/shop/persistentvolumeclaims",
    "/apis/apps/v1/namespaces/shop/deployments",
    "/apis/apps/v1/namespaces/shop/replicasets",
    "/apis/apps/v1/namespaces/shop/statefulsets",
    "/apis/apps/v1/namespaces/shop/controllerrevisions",
    "/apis/batch/v1/namespaces/shop/jobs",
    "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices",
    "/apis/example.com/v1/namespaces/shop/gadgets",
];
const KEPT: [&str; 12] = [
    "/spec/ephemeralContainers",
    "/spec/nodeName",
    "/spec/clusterIP",
    "/spec/podCIDR",
    "/status/phase",
    "/status/podIP",
    "/status/startTime",
    "/status/containerStatuses",
    "/status/succeeded",
    "/status/completionTime",
    "/status/readyReplicas",
    "/status/mood",
];

/// What must be the same after a restore, with each owner's UID replaced by that object's name.
fn inventory(cluster: &Cluster) -> BTreeMap<String, Value> {
    let name = |kind: &str, object: &Value| format!("{kind}/{}", object["metadata"]["name"]);
    let listed = KINDS.iter().flat_map(|kind| {
        cluster
            .list(kind)
            .into_iter()
            .map(|object| (name(kind, &object), object))
    });
    let objects: Vec<(String, Value)> = listed.collect();
    let by_uid = |uid: &Value| {
        objects
            .iter()
            .find(|(_, object)| object["metadata"]["uid"] == *uid)
            .map(|(name, _)| name)
    };
    let summary = |object: &Value| {
        let references = [
            &object["metadata"]["ownerReferences"][0]["uid"],
            &object["metadata"]["labels"]["batch.kubernetes.io/controller-uid"],
            &object["spec"]["claimRef"]["uid"],
        ];
        json!([
            KEPT.map(|field| object.pointer(field)),
            references.map(by_uid)
        ])
    };
    objects
        .iter()
        .map(|(name, object)| (name.clone(), summary(object)))
        .collect()
}

fn populate(cluster: &Cluster) {
    cluster.kubectl("create namespace shop").ok();
    cluster.apply(include_str!("yaml_snapshot_objects.yaml"));
    cluster
        .kubectl("-n shop scale deployment web --replicas 4")
        .ok();
    cluster
        .kubectl("-n shop delete configmap leaving --wait=false")
        .ok();
    cluster
        .kubectl("wait --for condition=Established crd/gadgets.example.com")
        .ok();

    // Two gadgets that own each other, one of them with a status and a server-side manager.
    let gadget = |name: &str, owner: &Value| {
        let mut gadget = json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": name, "namespace": "shop"}, "spec": {"size": 1}});
        if let Some(owner) = owner.get("metadata") {
            let reference = json!({"apiVersion": "example.com/v1", "kind": "Gadget", "name": owner["name"], "uid": owner["uid"]});
            gadget["metadata"]["ownerReferences"] = json!([reference]);
        }
        let reply = cluster
            .kubectl("apply --server-side --validate=false -o json -f -")
            .stdin(gadget.to_string())
            .ok();
        serde_json::from_str::<Value>(&reply).unwrap()
    };
    gadget("hen", &gadget("egg", &gadget("hen", &Value::Null)));
    cluster
        .kubectl("-n shop patch gadget hen --subresource status --type merge -p")
        .arg(r#"{"status":{"mood":"calm"}}"#)
        .ok();

    cluster.wait_for(&format!("{}/web", KINDS[5]), "ready", |web| {
        web["status"]["readyReplicas"] == 4
    });
    cluster.wait_for(&format!("{}/db", KINDS[7]), "ready", |db| {
        db["status"]["readyReplicas"] == 1
    });
    cluster.wait_for(&format!("{}/once", KINDS[9]), "complete", |job| {
        job["status"]["completionTime"].is_string()
    });
    cluster.wait_for(&format!("{}/disk", KINDS[4]), "bound", |claim| {
        claim["status"]["phase"] == "Bound"
    });
    cluster.wait_for(KINDS[10], "has a slice", |list| {
        list["items"][0].is_object()
    });

    cluster
        .kubectl("-n shop debug db-0 --image busybox --profile general")
        .ok();
    cluster.wait_for(&format!("{}/manual", KINDS[9]), "complete", |job| {
        job["status"]["completionTime"].is_string()
    });

    // The quota is full and the limits would refuse every pod above, unless they come last.
    cluster
        .kubectl("-n shop create quota full --hard pods=1")
        .ok();
    cluster.apply("{apiVersion: v1, kind: LimitRange, metadata: {name: small, namespace: shop}, spec: {limits: [{type: Pod, min: {cpu: 1}}]}}");
}

/// Once the controllers have acted on something new, they have also looked at what was restored.
fn assert_restored(cluster: &Cluster, expected: &BTreeMap<String, Value>) {
    let namespace = cluster.namespace("later");
    cluster
        .kubectl(&format!("-n {namespace} create job probe --image busybox"))
        .ok();
    let job = format!("/apis/batch/v1/namespaces/{namespace}/jobs/probe");
    cluster.wait_for(&job, "complete", |job| job["status"]["succeeded"] == 1);
    assert_eq!(inventory(cluster), *expected);

    let web = cluster.get(&format!("{}/web", KINDS[5])).unwrap();
    assert_eq!(
        web["status"]["observedGeneration"],
        web["metadata"]["generation"]
    );
    let config_map = |name: &str| {
        cluster
            .get(&format!("/api/v1/namespaces/shop/configmaps/{name}"))
            .unwrap()
    };
    let data = json!({"yes": "no", "mode": "0644", "text": "one\n---\n# two\n", "time": "$(time-offset-nanosecond 5)"});
    assert_eq!(config_map("awkward")["data"], data);
    assert!(config_map("leaving")["metadata"]["deletionTimestamp"].is_string());
    let hen = cluster.get(&format!("{}/hen", KINDS[11])).unwrap();
    assert!(
        hen["metadata"]["managedFields"]
            .to_string()
            .contains("\"Apply\""),
        "{hen}"
    );
    eventually("the new cluster's own CA", || {
        let own = std::fs::read_to_string(cluster.dir().join("pki/ca.crt")).unwrap();
        let published = cluster.get("/api/v1/namespaces/shop/configmaps/kube-root-ca.crt");
        published.is_some_and(|published| published["data"]["ca.crt"] == own)
    });
}

fn password(cluster: &Cluster) -> Value {
    cluster
        .get("/api/v1/namespaces/shop/secrets/login")
        .unwrap()["data"]["password"]
        .clone()
}

#[test]
fn a_cluster_moves_to_another_and_stays_as_it_was() {
    let source = Cluster::create("--nodes 2");
    populate(&source);
    let (expected, secret) = (inventory(&source), password(&source));

    source
        .kwokctl("snapshot save --format k8s --path saved.yaml")
        .ok();
    let saved = source.read("saved.yaml");
    assert_eq!(
        source
            .path("saved.yaml")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert!(
        source
            .kwokctl("snapshot save --format k8s --path saved.yaml")
            .fails()
            .contains("already exists")
    );
    assert_eq!(source.read("saved.yaml"), saved);

    let export = |flags: &str| {
        source
            .kwokctl("snapshot export --kubeconfig")
            .arg(source.kubeconfig())
            .words(flags)
    };
    export("--path export.yaml --page-size 2").ok();
    export("--path secrets.yaml.gz --filter secret --include-secrets").ok();
    let exported = source.read("export.yaml");
    assert!(!exported.contains("hunter2") && !exported.contains(secret.as_str().unwrap()));
    assert!(
        export("--path denied.yaml --as nobody --as-group guests")
            .fails()
            .contains("User \"nobody\" cannot list")
    );
    let leftovers = std::fs::read_dir(source.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    assert!(
        !leftovers
            .into_iter()
            .any(|name| name == "denied.yaml"
                || name.to_string_lossy().starts_with(".kwok-snapshot"))
    );

    // Onto itself: everything exists already, and a redacted Secret must not replace the real one.
    source
        .kwokctl("snapshot restore --format k8s --path export.yaml")
        .ok();
    assert_restored(&source, &expected);
    assert_eq!(password(&source), secret);
    let compressed = std::fs::read(source.path("secrets.yaml.gz")).unwrap();
    drop(source);

    let target = Cluster::create("");
    target.write("cut.yaml", &saved[..saved.rfind("---\n").unwrap()]);
    assert!(
        target
            .kwokctl("snapshot restore --format k8s --path cut.yaml")
            .fails()
            .contains("cut off")
    );
    assert!(target.get("/api/v1/namespaces/shop").is_none());
    target.write("saved.yaml", &saved);
    target
        .kwokctl("snapshot restore --format k8s --path saved.yaml")
        .ok();
    assert_restored(&target, &expected);
    drop(target);

    let target = Cluster::create("");
    target.write("export.yaml", &exported);
    target
        .kwokctl("snapshot restore --format k8s --direct --path export.yaml")
        .ok();
    assert_restored(&target, &expected);
    let pod = target.get(&format!("{}/db-0", KINDS[2])).unwrap();
    assert!(
        exported.contains(pod["metadata"]["uid"].as_str().unwrap()),
        "a directly loaded pod keeps its UID"
    );
    assert_eq!(password(&target), "");
    target
        .kwokctl("snapshot restore --format k8s --path -")
        .stdin(compressed)
        .ok();
    assert_eq!(password(&target), secret);

    other_peoples_files_restore(&target);
    a_killed_restore_leaves_no_controller_paused(&target);
}

fn a_killed_restore_leaves_no_controller_paused(cluster: &Cluster) {
    // The restore waits for the kind to be served, which in this version it never is.
    let definition = include_str!("yaml_snapshot_objects.yaml")
        .rsplit("---\n")
        .next()
        .unwrap();
    let gadget = "{apiVersion: example.com/v9, kind: Gadget, metadata: {name: late}}";
    cluster.write("slow.yaml", format!("{definition}---\n{gadget}\n"));
    let mut restore = cluster
        .kwokctl("snapshot restore --format k8s --path slow.yaml")
        .spawn();
    restore.wait_for_output("Restoring objects");
    restore.signal(rustix::process::Signal::KILL);
    restore.wait();
    cluster.kwokctl("scale pod afterwards --wait 2m").ok();
}

fn other_peoples_files_restore(cluster: &Cluster) {
    let restore = |file: &str| {
        cluster
            .kwokctl("snapshot restore --format k8s --path")
            .arg(file)
    };
    // Pods alone, as kubectl lists them, into a namespace that does not exist and without their owner.
    for format in ["yaml", "json"] {
        let list = cluster
            .kubectl(&format!("-n shop get pods -l app=web -o {format}"))
            .ok();
        let owners = cluster
            .list(KINDS[6])
            .into_iter()
            .map(|set| set["metadata"]["uid"].as_str().unwrap().to_owned());
        let list = owners.fold(list, |list, uid| {
            list.replace(&uid, &format!("gone-{format}"))
        });
        cluster.write(format, list.replace("shop", format));
        assert!(
            restore(format)
                .run()
                .success()
                .stderr
                .contains("is missing, so the reference is dropped")
        );
        let pods = cluster.list(&format!("/api/v1/namespaces/{format}/pods"));
        assert_eq!(
            pods.iter()
                .filter(|pod| pod["status"]["phase"] == "Running")
                .count(),
            4
        );
    }

    let typed = "apiVersion: v1\r\nkind: Pod\r\nmetadata: {name: typed, labels: {size: '5'}}\r\nspec:\r\n  hostNetwork: 'true'\r\n  \
        containers: [{name: a, image: a, ports: [{containerPort: '80'}], livenessProbe: {grpc: {port: '81'}}}]";
    let utf16: Vec<u8> = format!("\u{feff}{typed}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    restore("-").stdin(utf16).ok();
    let pod = cluster
        .get("/api/v1/namespaces/default/pods/typed")
        .unwrap();
    assert_eq!(
        pod["spec"]["containers"][0]["ports"][0]["containerPort"],
        80
    );
    assert_eq!(pod["metadata"]["labels"]["size"], "5");

    cluster.write(
        "elsewhere.yaml",
        "apiVersion: v1\nkind: Service\nmetadata: {name: moved}\nspec: {clusterIP: 172.30.0.9, ports: [{port: 80}]}\n---\n\
         apiVersion: v1\nkind: Pod\nmetadata: {name: old}\nspec: {containers: [{name: a, image: a}]}\n\
         status: {phase: Succeeded, startTime: \"$(time-offset-nanosecond -7200000000000)\"}\n",
    );
    assert!(
        restore("elsewhere.yaml")
            .run()
            .success()
            .stderr
            .contains("so it has a new one")
    );
    let old = cluster.get("/api/v1/namespaces/default/pods/old").unwrap();
    let started: jiff::Timestamp = old["status"]["startTime"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(jiff::Timestamp::now().duration_since(started).as_hours(), 2);

    let object = |kind: &str, name: &str| {
        format!("---\n{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}}}}}\n")
    };
    cluster.write(
        "mixed.yaml",
        [
            object("Secret", "filtered"),
            object("ConfigMap", "Bad_Name"),
            object("ConfigMap", "good"),
        ]
        .concat(),
    );
    let error = restore("mixed.yaml").words("--filter configmap").fails();
    assert!(
        error.contains("1 restored, 1 skipped, 1 failed") && error.contains("Bad_Name"),
        "{error}"
    );
    assert!(
        cluster
            .get("/api/v1/namespaces/default/configmaps/good")
            .is_some()
    );
}

#[test]
fn upstreams_snapshots_restore() {
    let Some(directory) = corpus("snapshots") else {
        return;
    };
    let cluster = Cluster::create("");
    for file in ["snapshot-k8s-default.yaml", "snapshot-k8s-with-crd.yaml"] {
        cluster
            .kwokctl("snapshot restore --format k8s --path")
            .arg(directory.join(file))
            .ok();
        let pods = cluster.list("/api/v1/namespaces/default/pods");
        let phases: Vec<&Value> = pods.iter().map(|pod| &pod["status"]["phase"]).collect();
        assert_eq!(phases, ["Succeeded", "Running", "Running", "Running"]);
        assert_eq!(
            cluster
                .get("/apis/batch/v1/namespaces/default/jobs/once")
                .unwrap()["status"]["succeeded"],
            1
        );
    }
    assert_eq!(
        cluster
            .kubectl("get widgets --all-namespaces -o name")
            .ok()
            .lines()
            .count(),
        1
    );
}
