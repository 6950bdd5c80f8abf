//! Registries, release sites and proxies, each played by a loopback server.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc;

use kwok_cluster::image::Recipe;
use kwok_tests::{Cluster, Cmd, Components, Reply, Sandbox, WebServer, free_port};
use serde_json::{Value, json};

use super::{Afterwards, docker, inspect, remains};

/// `user:???>>>~~~`, whose base64 differs from its base64url wherever it stands.
const CREDENTIALS: &str = "dXNlcjo/Pz8+Pj5+fn4=";
const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// A registry that asks for a password, and has an image of the scheduler under any tag.
fn registry(sandbox: &Sandbox) -> WebServer {
    let mut recipe = Recipe::new("/wrong-entrypoint");
    recipe
        .program(
            &Components::get().path("kube-scheduler"),
            "/bin/kube-scheduler",
        )
        .unwrap();
    recipe.text("/unique", &sandbox.path("").display().to_string(), 0o644);
    let archive = sandbox.path("image.tar");
    recipe
        .write(&mut std::fs::File::create(&archive).unwrap(), str::to_owned)
        .unwrap();
    sandbox.command("tar").arg("-xf").arg(archive).ok();
    let index: Value = serde_json::from_str(&sandbox.read("manifest.json")).unwrap();

    let mut blobs = HashMap::new();
    let mut describe = |file: &Path, media_type: &str| {
        let content = std::fs::read(file).unwrap();
        let (digest, size) = (format!("sha256:{}", sha256(&content)), content.len());
        blobs.insert(digest.clone(), content);
        json!({"mediaType": media_type, "digest": digest, "size": size})
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": describe(&sandbox.path(index[0]["Config"].as_str().unwrap()), "application/vnd.docker.container.image.v1+json"),
        "layers": [describe(&sandbox.path("layer.tar"), "application/vnd.docker.image.rootfs.diff.tar")],
    })
    .to_string();
    WebServer::start(
        move |target, head| match target.split('/').collect::<Vec<_>>()[..] {
            _ if !head.contains(CREDENTIALS) => {
                Reply::status(401).header("WWW-Authenticate: Basic realm=\"test\"")
            }
            ["", "v2", "kube-scheduler", "manifests", _] => Reply::ok(manifest.clone())
                .header(&format!("Content-Type: {MANIFEST_TYPE}"))
                .header(&format!(
                    "Docker-Content-Digest: sha256:{}",
                    sha256(manifest.as_bytes())
                )),
            ["", "v2", _, "blobs", digest] => blobs
                .get(digest)
                .map_or(Reply::status(404), |blob| Reply::ok(blob.clone())),
            _ => Reply::status(404),
        },
    )
}

#[test]
fn images_are_pulled_or_else_built_from_a_verified_release() {
    let components = Components::get();
    let cluster = Cluster::unborn();
    std::fs::remove_file(cluster.workdir().join("cache")).unwrap();
    let registry = registry(&cluster);
    let apiserver = std::fs::read(components.path("kube-apiserver")).unwrap();
    let site = WebServer::start(move |target, _| match target {
        "/kube-apiserver" => Reply::ok(apiserver.clone()),
        "/kube-apiserver.sha256" => Reply::ok(sha256(&apiserver)),
        _ => Reply::status(404),
    });
    let official = format!(
        "{}/kube-scheduler:{}",
        registry.address, components.kube_version
    );
    let custom = format!("{}/kube-scheduler:custom", registry.address);
    let _images = Afterwards(Some(docker("rmi --force").args([&official, &custom])));
    let kwokctl = |line: &str| {
        cluster
            .kwokctl(line)
            .env("KWOK_RUNTIME", "docker")
            .env("KWOK_ARTIFACT_SOURCE", "release")
            .env("KWOK_KUBE_IMAGE_PREFIX", registry.address.to_string())
            .env(
                "KWOK_KUBE_BINARY_PREFIX",
                format!("http://{}", site.address),
            )
            .env("KWOK_ETCD_BINARY", components.path("etcd"))
    };
    let create =
        || kwokctl("create cluster --wait 5m --disable kube-controller-manager,kwok-controller");
    assert!(
        kwokctl("get artifacts --filter image")
            .ok()
            .lines()
            .any(|image| image == official)
    );

    // An image that the user names is never replaced by another.
    let message = create()
        .args(["--kube-scheduler-image", &custom])
        .env("KWOK_ARTIFACT_SOURCE", "local")
        .fails();
    assert!(
        message.contains(&format!("cannot pull {custom}")),
        "{message}"
    );
    assert_eq!(remains("docker", &cluster), "");

    cluster.write(
        "home/.docker/config.json",
        json!({"auths": {registry.address.to_string(): {"auth": CREDENTIALS}}}).to_string(),
    );
    let output = create().run().success();
    assert!(
        output.stderr.contains("built from the native program"),
        "{output}"
    );
    let image = |component| {
        inspect("docker", &cluster, component)["Config"]["Image"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(image("kube-scheduler"), official);
    assert!(image("kube-apiserver").starts_with("localhost/kwok/kube-apiserver:"));
    assert_eq!(
        site.targets(),
        ["/kube-apiserver.sha256", "/kube-apiserver"]
    );
    kwokctl("delete cluster").ok();

    // The password now comes from a credential helper, and nothing is built a second time.
    cluster.write("home/.docker/config.json", r#"{"credsStore": "test"}"#);
    let helper =
        "#!/bin/sh\ncat >/dev/null; echo '{\"Username\": \"user\", \"Secret\": \"???>>>~~~\"}'\n";
    cluster.write("helper", helper);
    cluster
        .command("install")
        .args(["helper", "docker-credential-test"])
        .ok();
    let path = format!("{}:/usr/bin:/bin", cluster.path("").display());
    let output = create()
        .args(["--kube-scheduler-image", &custom])
        .env("PATH", path)
        .run()
        .success();
    assert_eq!(image("kube-scheduler"), custom);
    assert!(!output.stderr.contains("Building"), "{output}");
    assert_eq!(site.targets().len(), 2);
    // An image in use would only lose its name.
    kwokctl("delete cluster").ok();
}

#[test]
fn downloads_go_through_the_proxy_and_a_failure_lists_what_was_tried() {
    let sandbox = Sandbox::new();
    let proxy = WebServer::start(|_, _| Reply::status(403));
    // Only `localhost` itself is always reached directly.
    let site = format!("http://releases.localhost:{}", free_port());
    let create = sandbox.kwokctl("create cluster --components etcd,kube-apiserver");
    let create = ["NO_PROXY", "no_proxy", "http_proxy"]
        .iter()
        .fold(create, Cmd::env_remove);
    let message = create
        .env("HTTP_PROXY", format!("http://{}", proxy.address))
        .env("KWOK_ARTIFACT_SOURCE", "release")
        .env("KWOK_ETCD_BINARY", Components::get().path("etcd"))
        .env("KWOK_KUBE_BINARY_PREFIX", &site)
        .fails();
    assert_eq!(proxy.targets(), [format!("{site}/kube-apiserver.sha256")]);
    for words in [
        "cannot get kube-apiserver",
        "cache: not in",
        "403 Forbidden",
        "unset KWOK_ARTIFACT_SOURCE",
    ] {
        assert!(message.contains(words), "{message}");
    }
    assert!(!sandbox.cluster_dir("kwok").exists());
}

/// A SOCKS5 proxy that joins every client to `site`, and tells which name each asked for.
fn socks_proxy(site: &WebServer) -> (String, mpsc::Receiver<String>) {
    let (listener, site) = (TcpListener::bind("127.0.0.1:0").unwrap(), site.address);
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let (tell, names) = mpsc::channel();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let read = |count: u8| {
                let mut bytes = vec![0; count.into()];
                (&client).read_exact(&mut bytes).unwrap();
                bytes
            };
            read(read(2)[1]);
            (&client).write_all(&[5, 0]).unwrap();
            assert_eq!(read(4), [5, 1, 0, 3], "a connection to a name");
            tell.send(String::from_utf8(read(read(1)[0])).unwrap())
                .unwrap();
            read(2);
            (&client)
                .write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
                .unwrap();
            let server = TcpStream::connect(site).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| std::io::copy(&mut &client, &mut &server));
                let _ = std::io::copy(&mut &server, &mut &client);
                let _ = client.shutdown(std::net::Shutdown::Both);
            });
        }
    });
    (url, names)
}

#[test]
fn downloads_take_a_socks_proxy_where_go_would() {
    const PROGRAM: &str = "#!/bin/sh\necho v1.34.3\n";
    let site = WebServer::start(|target, _| match target {
        "/kube-apiserver" => Reply::ok(PROGRAM),
        _ => Reply::ok(sha256(PROGRAM.as_bytes())),
    });
    let (proxy, names) = socks_proxy(&site);
    // The download succeeds, and then the script fails as an apiserver.
    let download = |variable: &str, host: &str| {
        let sandbox = Sandbox::new();
        let _ = std::fs::remove_file(sandbox.workdir().join("cache"));
        let create = sandbox.kwokctl("create cluster --components etcd,kube-apiserver");
        let prefix = format!("http://{host}:{}", site.address.port());
        let message = ["no_proxy", "http_proxy", "HTTP_PROXY"]
            .iter()
            .fold(create, Cmd::env_remove)
            .env(variable, &proxy)
            .env("NO_PROXY", ",<local>,")
            .env("KWOK_ARTIFACT_SOURCE", "release")
            .env("KWOK_ETCD_BINARY", Components::get().path("etcd"))
            .env("KWOK_KUBE_BINARY_PREFIX", prefix)
            .fails();
        assert!(message.contains("kube-apiserver stopped"), "{message}");
        names.try_iter().collect::<Vec<_>>()
    };
    assert_eq!(
        download("HTTP_PROXY", "releases.localhost"),
        ["releases.localhost"; 2]
    );
    assert_eq!(download("ALL_PROXY", "127.0.0.1"), [""; 0]);
}
