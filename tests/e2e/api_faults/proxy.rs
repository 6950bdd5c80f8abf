use std::time::{Duration, Instant};

use futures::StreamExt;
use kwok_api::object::{self, items};
use kwok_client::{Client, Error, Method, PatchType, Request, Resource};
use kwok_tests::{Background, Cluster, Cmd, Components, DEADLINE, block_on, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

const EXEC: &str = "{apiVersion: kwok.x-k8s.io/v1alpha1, kind: ClusterExec, metadata: {name: all}, spec: {execs: [{local: {}}]}}";

struct Proxy<'a> {
    cluster: &'a Cluster,
    process: Background,
    client: Client,
}

impl<'a> Proxy<'a> {
    fn start(cluster: &'a Cluster, flags: &str) -> Self {
        let mut process = cluster
            .kwokctl("proxy --write-kubeconfig faulty.yaml")
            .words(flags)
            .spawn();
        process.wait_for_output("Listening on 127.0.0.1:");
        let client = block_on(Client::from_kubeconfig(
            &cluster.path("faulty.yaml"),
            "test",
        ))
        .unwrap();
        Self {
            cluster,
            process,
            client,
        }
    }

    fn kubectl(&self, line: &str) -> Cmd {
        self.cluster
            .kubectl(line)
            .env("KUBECONFIG", self.cluster.path("faulty.yaml"))
    }

    fn send(&self, request: Request) -> Result<Value, Error> {
        block_on(self.client.send(request))
    }

    /// All that a watch of one ConfigMap gives while `act` runs and after, and whether it broke.
    fn watch(&self, name: &str, seconds: u64, act: impl FnOnce()) -> (String, bool) {
        let list = Request::list(&maps(), "default")
            .query("fieldSelector", format!("metadata.name={name}"));
        let mut body = block_on(
            self.client
                .open(list.query("watch", true).query("timeoutSeconds", seconds)),
        )
        .unwrap();
        act();
        let mut text = String::new();
        loop {
            match block_on(body.next()) {
                Some(Ok(bytes)) => text.push_str(&String::from_utf8_lossy(&bytes)),
                end => return (text, end.is_some()),
            }
        }
    }

    fn summary(mut self) -> String {
        self.process.signal(Signal::INT);
        let output = self.process.wait().success();
        assert!(!self.cluster.path("faulty.yaml").exists());
        output.stdout
    }
}

fn maps() -> Resource {
    Resource::namespaced("v1", "ConfigMap", "configmaps")
}

fn create(name: &str) -> Request {
    Request::create(&maps(), "default", &json!({"metadata": {"name": name}}))
}

fn patch(name: &str, value: &str) -> Request {
    Request::patch(
        &maps(),
        "default",
        name,
        PatchType::Merge,
        &json!({"data": {"key": value}}),
    )
}

fn stored(cluster: &Cluster, name: &str) -> Option<Value> {
    cluster.get(&format!("/api/v1/namespaces/default/configmaps/{name}"))
}

#[test]
fn with_no_faults_all_passes_and_the_rbac_serves() {
    let cluster = Cluster::with_config(EXEC, "--nodes 1");
    cluster.kubectl("run web --image nginx").ok();
    cluster.wait_phase("default", "web", "Running");
    let errands = |proxy: &Proxy, name: &str| {
        let mut watch = proxy
            .kubectl("get configmaps --all-namespaces --watch")
            .spawn();
        watch.wait_for_output("NAMESPACE");
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        proxy
            .kubectl("apply --server-side --validate=false -f -")
            .stdin(map.to_string())
            .ok();
        watch.wait_for_output(name);
        let bulk = "0123456789\n".repeat(100_000);
        for websockets in ["true", "false"] {
            let exec = proxy
                .kubectl("exec -i web -- sh -c 'cat; exit 7'")
                .stdin(&bulk);
            let output = exec
                .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
                .run();
            assert!(
                output.code == Some(7) && output.stdout == bulk,
                "{}",
                output.stderr
            );
        }
        let refusal = proxy
            .kubectl("get secrets --as mallory --as-group guests")
            .fails();
        assert!(
            refusal.contains("User \"mallory\" cannot list"),
            "{refusal}"
        );
        proxy.kubectl("get --raw /metrics/slis").ok();
    };
    let proxy = Proxy::start(&cluster, "-o json --write-rbac rbac.yaml");
    errands(&proxy, "first");
    for value in ["a", "a", "b", "b", "b"] {
        proxy.send(patch("first", value)).unwrap();
    }
    for _ in 0..300 {
        proxy
            .send(Request::get(&maps(), "default", "absent"))
            .unwrap_err();
    }
    let stranger = proxy
        .kubectl("get --raw /api/v1/pods --token wrong")
        .fails();
    assert!(
        stranger.contains("only the token of the kubeconfig"),
        "{stranger}"
    );
    assert!(!cluster.read("faulty.yaml").contains("client-"));

    let summary: Value = serde_json::from_str(&proxy.summary()).unwrap();
    let row = |verb: &str| {
        let found = items(&summary["requests"])
            .iter()
            .find(|it| it["verb"] == verb && it["kind"] == "configmaps");
        found.map(|it| ["sent", "refused", "unchanged"].map(|count| it[count].as_u64().unwrap()))
    };
    assert_eq!(row("patch"), Some([6, 0, 3]), "{summary}");
    assert!(
        row("get").is_some_and(|[_, refused, _]| refused >= 300),
        "{summary}"
    );
    let hot: Vec<&Value> = items(&summary["hotLoops"])
        .iter()
        .map(|it| &it["request"])
        .collect();
    assert_eq!(hot, ["get configmaps default/absent"]);

    cluster.kubectl("apply -f rbac.yaml").ok();
    cluster
        .kubectl("create clusterrolebinding it --clusterrole kwok-proxy-client --user operator")
        .ok();
    cluster
        .kubectl("create rolebinding it --role kwok-proxy-client --user operator")
        .ok();
    cluster.write(
        "operator.yaml",
        cluster
            .kwokctl("get kubeconfig --user operator --group operators")
            .ok(),
    );
    let proxy = Proxy::start(&cluster, "--kubeconfig operator.yaml");
    eventually("the bindings to count", || {
        proxy
            .send(Request::list(&maps(), ""))
            .and(proxy.send(patch("first", "b")))
    });
    errands(&proxy, "second");
    for request in [
        Request::delete(&maps(), "default", "first"),
        Request::get(&maps(), "kube-system", "first"),
        Request::raw(Method::GET, "/api/v1/namespaces/default/secrets"),
    ] {
        assert_eq!(proxy.send(request).unwrap_err().code(), Some(403));
    }
    let summary = proxy.summary();
    for words in [
        "Hot loops: none",
        "Writes that changed nothing:",
        "kind: ClusterRole",
    ] {
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn each_fault_does_what_it_says() {
    let cluster = Cluster::create("");
    let outcomes = |seed: u32, round: &str| {
        let proxy = Proxy::start(
            &cluster,
            &format!("--faults errors=50%:verb=create:kind=cm --seed {seed}"),
        );
        let attempt = |number| {
            let name = format!("{round}-{number}");
            let code = proxy
                .send(create(&name))
                .err()
                .map(|error| error.code().unwrap());
            assert!(matches!(code, None | Some(429 | 500..)), "{code:?}");
            assert_eq!(stored(&cluster, &name).is_some(), code.is_none());
            proxy.send(Request::list(&maps(), "default")).unwrap();
            let secret = json!({"metadata": {"name": name}});
            proxy
                .send(
                    Request::raw(Method::POST, "/api/v1/namespaces/default/secrets").json(&secret),
                )
                .unwrap();
            code
        };
        let codes: Vec<_> = (0..24).map(attempt).collect();
        let struck = format!("kind=cm: {}\n", codes.iter().flatten().count());
        assert!(proxy.summary().contains(&struck));
        codes
    };
    let first = outcomes(1, "a");
    assert!(
        first.contains(&None) && first.contains(&Some(429)),
        "{first:?}"
    );
    assert_eq!(outcomes(1, "b"), first);
    assert_ne!(outcomes(2, "c"), first);

    let proxy = Proxy::start(
        &cluster,
        "--faults conflicts=100%,lost-replies=100%,latency=300ms:verb=get,watch-drops=100%",
    );
    assert!(matches!(
        proxy.send(create("lost")),
        Err(Error::Transport(_))
    ));
    assert!(proxy.send(patch("lost", "a")).unwrap_err().is_conflict());
    let began = Instant::now();
    assert_eq!(
        proxy
            .send(Request::get(&maps(), "default", "lost"))
            .unwrap()["data"],
        Value::Null
    );
    assert!(began.elapsed() >= Duration::from_millis(300));
    let write = |request| drop(cluster.send(request).unwrap());
    let (events, is_broken) =
        proxy.watch("dropped", DEADLINE.as_secs(), || write(create("dropped")));
    assert!(is_broken && events.lines().count() == 1, "{events}");
    proxy.summary();

    let proxy = Proxy::start(&cluster, "--faults stale=4s");
    let began = Instant::now();
    // The apiserver ends the watch before the event is due.
    let (events, is_broken) = proxy.watch("lost", 2, || ());
    assert!(
        !is_broken && events.contains("ADDED") && began.elapsed() >= Duration::from_secs(4),
        "{events}"
    );
    proxy.summary();

    let proxy = Proxy::start(&cluster, "--faults watch-expiry=100%");
    let (events, is_broken) =
        proxy.watch("expired", DEADLINE.as_secs(), || write(create("expired")));
    let event: Value = serde_json::from_str(&events).unwrap();
    assert!(
        !is_broken && event["type"] == "ERROR" && event["object"]["code"] == 410,
        "{events}"
    );
    // client-go, which speaks protobuf, has to list again for each namespace.
    let mut manager = cluster
        .command(Components::get().path("kube-controller-manager"))
        .words("--kubeconfig faulty.yaml --controllers serviceaccount-controller --leader-elect=false --secure-port 0 -v 4")
        .spawn();
    eventually("its watch to expire", || {
        let namespace = json!({"metadata": {"generateName": "n-"}});
        let made = cluster
            .send(Request::raw(Method::POST, "/api/v1/namespaces").json(&namespace))
            .unwrap();
        assert!(manager.is_running(), "{}", object::name(&made));
        manager
            .stderr()
            .contains("too old resource version (a fault from kwokctl)")
    });
    drop(manager);

    let port = kwok_tests::free_port();
    let _busy = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    cluster.write("mine.yaml", "precious");
    for (flags, words) in [
        (format!("--port {port}"), "cannot listen on 127.0.0.1"),
        ("--faults error=1%".into(), "did you mean errors?"),
        ("--faults errors=1%:kind=podz".into(), "no kind \"podz\""),
        (
            "--write-kubeconfig mine.yaml".into(),
            "is not a proxy's kubeconfig",
        ),
        (
            "--write-rbac no/such/rbac.yaml".into(),
            "cannot write no/such/rbac.yaml",
        ),
        ("--kubeconfig mine.yaml".into(), "mine.yaml"),
    ] {
        let error = cluster
            .kwokctl("proxy --write-kubeconfig new.yaml")
            .words(&flags)
            .fails();
        assert!(error.contains(words), "{flags}: {error}");
    }
    assert!(!cluster.path("new.yaml").exists());
    assert_eq!(cluster.read("mine.yaml"), "precious");

    cluster.kwokctl("stop cluster").ok();
    let says_so = || match proxy.send(Request::list(&maps(), "")) {
        Err(error) if error.to_string().contains("the proxy cannot reach") => Ok(()),
        other => Err(other),
    };
    eventually("the proxy to name the cause", says_so);
    assert!(
        cluster
            .kwokctl("proxy")
            .fails()
            .contains("if the cluster is stopped")
    );
}
