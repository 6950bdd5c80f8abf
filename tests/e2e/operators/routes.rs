//! `kwokctl route`

use kwok_api::object::has_condition;
use kwok_client::{Method, Request};
use kwok_tests::{Background, Cluster, eventually, free_port};
use serde_json::{Value, json};

use super::{BARE, OPERATOR, WIDGETS, check_widget};
use crate::traces::pid_of;

const WIDGETS_SERVICE: &str = "route service/widgets-webhook-service -n widgets-system";

fn operator(cluster: &Cluster, port: u16) -> Background {
    let serve = cluster.command(OPERATOR).arg("--cert-dir=certs");
    let mut running = serve.arg(format!("--listen=127.0.0.1:{port}")).spawn();
    running.wait_for_output("serving");
    running
}

/// For Secrets, through a Service that need not exist.
fn webhook(service: &str, port: u16, bundle: &str) -> Value {
    let service = json!({"namespace": "default", "name": service, "port": port});
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "secrets"},
        "webhooks": [{
            "name": "secrets.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": service, "caBundle": bundle},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}],
        }],
    })
}

#[track_caller]
fn wait_for_refusal(cluster: &Cluster, expected: &str) {
    let create = Request::raw(Method::POST, "/api/v1/namespaces/default/secrets")
        .json(&json!({"metadata": {"name": "refused"}}))
        .query("dryRun", "All");
    eventually(expected, || match cluster.send(create.clone()) {
        Err(error) if error.to_string().contains(expected) => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

fn check_aggregated_api(cluster: &Cluster, (namespace, service): (&str, &str), group: &str) {
    cluster.apply(json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": format!("v1.{group}")},
        "spec": {
            "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": namespace, "name": service},
        },
    }));
    let path = format!("/apis/apiregistration.k8s.io/v1/apiservices/v1.{group}");
    cluster.wait_for(&path, "available", |it| has_condition(it, "Available"));
    let api = eventually("the API", || {
        cluster.send(Request::raw(Method::GET, format!("/apis/{group}/v1")))
    });
    assert_eq!(api["resources"][0]["name"], "answers");
}

/// Leaves a webhook for Secrets that is routed to the operator.
fn route_an_operator(cluster: &Cluster, port: u16) -> Background {
    cluster.apply(webhook("web", 80, ""));
    for route in ["route service/web -n default", WIDGETS_SERVICE] {
        cluster
            .kwokctl(&format!("{route} --to 127.0.0.1:{port} --cert-dir certs/"))
            .ok();
    }
    wait_for_refusal(cluster, &format!("127.0.0.1 port {port} does not answer"));
    let running = operator(cluster, port);
    wait_for_refusal(cluster, "the operator says no");
    cluster.apply(WIDGETS);
    check_widget(cluster, "first");
    check_aggregated_api(cluster, ("default", "web"), "absent.example.com");
    running
}

#[test]
fn an_operators_manifests_apply_unchanged_and_reach_this_machine() {
    let (cluster, port) = (Cluster::create("--nodes 1"), free_port());
    let _operator = route_an_operator(&cluster, port);
    let again = cluster
        .kubectl("apply --validate=false -f -")
        .stdin(WIDGETS)
        .ok();
    assert!(
        again.contains("service/widgets-webhook-service unchanged"),
        "{again}"
    );

    // With the endpoints of its simulated pod, a Service is called by its address and stays as it is.
    let slices = "/apis/discovery.k8s.io/v1/namespaces/widgets-system/endpointslices";
    cluster.wait_for(slices, "a ready endpoint", |it| {
        it["items"][0]["endpoints"][0]["conditions"]["ready"] == true
    });
    let endpoints = "/api/v1/namespaces/widgets-system/endpoints/widgets-webhook-service";
    cluster.wait_for(endpoints, "an address", |it| {
        it["subsets"][0]["addresses"].is_array()
    });
    check_aggregated_api(
        &cluster,
        ("widgets-system", "widgets-webhook-service"),
        "present.example.com",
    );
    let service = cluster.get("/api/v1/namespaces/widgets-system/services/widgets-webhook-service");
    assert_eq!(service.unwrap()["spec"]["type"], "ClusterIP");

    cluster.apply(webhook("other", 80, ""));
    wait_for_refusal(&cluster, "kwokctl route service/other -n default");
    // A placeholder for a bundle, and a way that works without a route.
    cluster.apply(webhook("web", 80, "Cg=="));
    wait_for_refusal(&cluster, "the operator says no");
    let (apiserver, moved) = (pid_of(&cluster, "kube-apiserver"), free_port());
    cluster
        .kwokctl(&format!(
            "route web --port 80 --to {moved} --cert-dir certs"
        ))
        .ok();
    assert_eq!(pid_of(&cluster, "kube-apiserver"), apiserver);
    wait_for_refusal(&cluster, &format!("port {moved} does not answer"));
    cluster.kwokctl("route web --delete").ok();
    wait_for_refusal(&cluster, "default/web has no route");
    cluster
        .kubectl("delete apiservice v1.absent.example.com")
        .ok();
    cluster
        .kubectl(r#"patch service web -p '{"spec": {"externalName": "localhost"}}'"#)
        .ok();
    cluster.apply(webhook("web", port, ""));
    wait_for_refusal(&cluster, "the operator says no");

    let listed = cluster.kwokctl("route").ok();
    let rows: Vec<Vec<&str>> = listed
        .lines()
        .map(|it| it.split_whitespace().collect())
        .collect();
    let to = format!("127.0.0.1:{port}");
    assert_eq!(
        rows[1..],
        [["widgets-system", "widgets-webhook-service", "all", &to, "-"]]
    );
    cluster.kwokctl("stop cluster").ok();
    cluster.kwokctl("route service/later --to 1").ok();
    assert!(
        !cluster.dir().join("pids/etcd.pid").exists(),
        "it stays stopped"
    );
    cluster.kwokctl("start cluster --wait 5m").ok();
    check_widget(&cluster, "second");

    cluster.write("own/tls.key", "mine");
    for (line, expected) in [
        (
            "service/web --to 9443 --cert-dir own",
            "kwokctl did not write it",
        ),
        ("service/Web --to 9443", "cannot be the name of a Service"),
        ("pod/web --to 9443", "service/NAME"),
        ("service/web --to example.com:9443", "127.0.0.1:9443"),
        ("service/web --to 0", "port 0"),
        ("service/web", "--to"),
    ] {
        let error = cluster.kwokctl("route").words(line).fails();
        assert!(error.contains(expected), "{line}: {error}");
    }
    assert_eq!(cluster.read("own/tls.key"), "mine");
    assert_eq!(cluster.kwokctl("route").ok().lines().count(), 3);

    // Without its route, a Service's address is refused and not dialled.
    cluster.kwokctl(WIDGETS_SERVICE).arg("--delete").ok();
    eventually("the router's refusal", || {
        let _ = cluster.send(Request::raw(Method::GET, "/apis/present.example.com/v1"));
        let log = cluster.kwokctl("logs kwok-router").ok();
        log.contains("widgets-system/widgets-webhook-service has no route")
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_apiserver_in_a_container_reaches_the_hosts_loopback() {
    let cluster = Cluster::create(&format!("--runtime docker {BARE}"));
    let _operator = route_an_operator(&cluster, free_port());
    let relay = cluster.dir().join("pids/kwok-router-relay.pid");
    let relay = format!("/proc/{}/cwd", cluster.read(relay));
    cluster.kwokctl("delete cluster").ok();
    assert!(std::fs::read_link(relay).is_err(), "the relay has ended");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_library_routes_and_a_router_from_the_start_spares_the_restart() {
    let cluster = Cluster::create(&format!("{BARE} --enable kwok-router"));
    let environment = kwok::Environment::new()
        .launcher(kwok_tests::kwokctl_path())
        .work_dir(cluster.workdir());
    let handle = environment.open(cluster.name()).await.unwrap();
    let (apiserver, port) = (pid_of(&cluster, "kube-apiserver"), free_port());
    let route = kwok::Route::new("default", "web", ([127, 0, 0, 1], port).into())
        .certificate_directory(cluster.path("certs"));
    for _ in 0..2 {
        handle.route(&route).await.unwrap();
    }
    assert_eq!(pid_of(&cluster, "kube-apiserver"), apiserver);
    assert_eq!(handle.routes().unwrap().len(), 1);
    let _operator = operator(&cluster, port);
    cluster.apply(webhook("web", 443, ""));
    wait_for_refusal(&cluster, "the operator says no");
    assert!(handle.unroute("default", "web", None).await.unwrap());
    assert!(!handle.unroute("default", "web", None).await.unwrap());
    wait_for_refusal(&cluster, "has no route");
}
