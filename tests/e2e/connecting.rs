//! Reaching an apiserver from the environments that people really have.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kwok_tests::{Cluster, Cmd, Sandbox, eventually, free_port};
use serde_json::{Value, json};

fn kubeconfig(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.kwokctl("get kubeconfig -o json").ok()).unwrap()
}

const EXPORT: &str =
    "snapshot export --filter namespaces --path export.yaml --kubeconfig config.json";

#[track_caller]
fn assert_exports(sandbox: &Sandbox, export: Cmd) {
    export.ok();
    assert!(sandbox.read("export.yaml").contains("kube-system"));
    std::fs::remove_file(sandbox.path("export.yaml")).unwrap();
}

#[test]
fn an_untidy_no_proxy_does_not_break_loopback() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", kubeconfig(Cluster::shared()).to_string());
    let closed = format!("http://127.0.0.1:{}", free_port());
    for value in [
        "localhost,127.0.0.1,",
        ",localhost",
        "localhost,<local>",
        "localhost 127.0.0.1",
    ] {
        let export = sandbox.kwokctl(EXPORT).env("HTTPS_PROXY", &closed);
        assert_exports(&sandbox, export.env("NO_PROXY", value));
    }
}

/// A SOCKS5 server that sends every connection to one loopback port, whatever it asks for.
fn socks_server(to: u16) -> (String, Arc<AtomicUsize>) {
    fn serve(mut client: TcpStream, to: u16) -> std::io::Result<()> {
        let take = |count: usize| {
            let mut bytes = vec![0; count];
            (&client).read_exact(&mut bytes).map(|()| bytes)
        };
        take(take(2)?[1].into())?;
        (&client).write_all(&[5, 0])?;
        let address_length = match take(4)?[3] {
            1 => 4,
            _ => take(1)?[0].into(),
        };
        take(address_length + 2)?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let server = TcpStream::connect(("127.0.0.1", to))?;
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut &client));
            std::io::copy(&mut &client, &mut &server)?;
            server.shutdown(std::net::Shutdown::Both)
        })
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::Relaxed);
            std::thread::spawn(move || serve(client, to));
        }
    });
    (url, connections)
}

#[test]
fn a_socks_proxy_comes_from_the_kubeconfig_or_the_environment() {
    let (sandbox, mut config) = (Sandbox::new(), kubeconfig(Cluster::shared()));
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let (proxy, connections) = socks_server(server.rsplit(':').next().unwrap().parse().unwrap());

    config["clusters"][0]["cluster"]["proxy-url"] = proxy.clone().into();
    sandbox.write("config.json", config.to_string());
    assert_exports(&sandbox, sandbox.kwokctl(EXPORT));
    assert!(connections.swap(0, Ordering::Relaxed) > 0);

    // Only the proxy is given this name, and it does not look it up.
    let cluster = &mut config["clusters"][0]["cluster"];
    cluster["proxy-url"] = "".into();
    cluster["server"] = "https://apiserver.localhost".into();
    cluster["tls-server-name"] = "localhost".into();
    sandbox.write("config.json", config.to_string());
    let export = sandbox.kwokctl(EXPORT).env("HTTPS_PROXY", &proxy);
    assert_exports(&sandbox, export.env("NO_PROXY", "other,"));
    assert!(connections.load(Ordering::Relaxed) > 0);
}

/// A kubeconfig whose plugin prints `reply-N.json` on its Nth run, and adds a line to `runs`.
fn use_plugin(sandbox: &Sandbox, cluster: &Cluster, replies: &[Value]) {
    for (index, status) in replies.iter().enumerate() {
        let reply = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        sandbox.write(format!("reply-{}.json", index + 1), reply.to_string());
    }
    sandbox.write("runs", "");
    let script = "echo run >> runs; cat reply-$(($(wc -l < runs))).json";
    let mut config = kubeconfig(cluster);
    config["users"][0]["user"] = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never",
    }});
    sandbox.write("config.json", config.to_string());
}

#[test]
fn a_credential_plugin_runs_once_and_again_when_it_must() {
    let (sandbox, cluster) = (Sandbox::new(), Cluster::shared());
    let certificate = |name: &str| {
        let [certificate, key] =
            ["crt", "key"].map(|end| cluster.read(cluster.dir().join(format!("pki/{name}.{end}"))));
        json!({"clientCertificateData": certificate, "clientKeyData": key})
    };
    let runs = || sandbox.read("runs").lines().count();

    use_plugin(&sandbox, cluster, &[certificate("admin")]);
    let address = format!("127.0.0.1:{}", free_port());
    let flags =
        format!("--kubeconfig config.json --manage-single-node absent --server-address {address}");
    let kwok = sandbox.kwok(&flags).spawn();
    eventually("kwok to be ready", || {
        kwok_tests::http_get(&format!("http://{address}/readyz"))
    });
    assert_eq!(runs(), 1);
    drop(kwok);

    let mut expired = certificate("admin");
    expired["expirationTimestamp"] = "2020-01-01T00:00:00Z".into();
    // The apiserver does not know this certificate's CA.
    for stale in [
        expired,
        certificate("kubelet-client"),
        json!({"token": "revoked"}),
    ] {
        use_plugin(&sandbox, cluster, &[stale, certificate("admin")]);
        assert_exports(&sandbox, sandbox.kwokctl(EXPORT));
        assert_eq!(runs(), 2);
    }

    use_plugin(&sandbox, cluster, &[json!("secret-text")]);
    let error = sandbox.kwokctl(EXPORT).fails();
    assert!(
        error.contains("gave no ExecCredential") && !error.contains("secret-text"),
        "{error}"
    );
}

/// As on k3s: the CA that pods are given has not signed the certificate that the apiserver shows to kubelets.
#[test]
fn in_a_pod_the_clusters_client_ca_is_trusted_too() {
    let (sandbox, cluster) = (Sandbox::new(), Cluster::shared());
    let pki = |file: &str| cluster.dir().join("pki").join(file);
    let start = |user: &str| {
        let config = cluster.kwokctl(&format!("get kubeconfig {user}")).ok();
        sandbox.write("config.yaml", config);
        let address = format!("127.0.0.1:{}", free_port());
        let script = r#"d=/var/run/secrets/kubernetes.io/serviceaccount
            mount -t tmpfs tmpfs /var/run && mkdir -p $d && cp "$0" $d/ca.crt && exec "$@""#;
        let kwok = sandbox
            .command("unshare")
            .args(["--map-root-user", "--mount", "sh", "-c", script])
            .args([pki("kubelet-ca.crt"), kwok_tests::kwok_path()])
            .words(&format!(
                "--kubeconfig config.yaml --manage-single-node absent --server-address {address}"
            ))
            .spawn();
        (kwok, format!("https://{address}/exec/default/absent/app"))
    };
    let answer = |url: &str, identity: &str| {
        let curl = sandbox
            .command("curl")
            .words("--silent --insecure --noproxy * -w %{http_code}");
        curl.arg("--cert")
            .arg(pki(&format!("{identity}.crt")))
            .arg("--key")
            .arg(pki(&format!("{identity}.key")))
            .arg(url)
            .run()
            .stdout
    };

    let (_kwok, url) = start("");
    eventually("the caller to get past the guard", || {
        let answer = answer(&url, "admin");
        (answer.ends_with("400") || answer.ends_with("404"))
            .then_some(())
            .ok_or(answer)
    });
    assert!(answer(&url, "front-proxy-client").ends_with("401"));

    let (_kwok, url) = start("--user nobody --group nobodies");
    eventually("a refusal with the way out", || {
        let answer = answer(&url, "admin");
        (answer.contains("--client-ca-file") && answer.ends_with("401"))
            .then_some(())
            .ok_or(answer)
    });
}
