//! The step of action.yml, against a stand-in for the release site.

use kwok_tests::{Cluster, Reply, WebServer, repository};

use super::{asset, executable};

#[test]
fn the_action_installs_a_verified_kwokctl_and_starts_a_cluster() {
    let site = WebServer::start(|target, _| match target.rsplit_once('/') {
        Some(("/us/ours/releases/download/v2", file)) if file != "SHA256SUMS" => {
            Reply::ok("tampered")
        }
        Some(("/us/ours/releases/download/v1" | "/us/ours/releases/download/v2", file)) => {
            Reply::ok(std::fs::read(asset(file)).unwrap())
        }
        _ => Reply::status(404),
    });
    let cluster = Cluster::unborn();
    let step = |version: &str| {
        cluster
            .command(repository("packaging/action.sh"))
            .env("NO_PROXY", "127.0.0.1")
            .env("GITHUB_SERVER_URL", format!("http://{}", site.address))
            .env("GITHUB_PATH", cluster.path("path"))
            .env("RUNNER_TEMP", cluster.path("runner's temp"))
            .env("INPUT_REPOSITORY", "us/ours")
            .env("INPUT_VERSION", version)
            .env("INPUT_COMMAND", "kwokctl")
            .env("INPUT_CLUSTER", "true")
            .env(
                "INPUT_FLAGS",
                format!(
                    "--name {}\n--nodes 2 --wait 5m --kubeconfig '$HOME `id`'",
                    cluster.name()
                ),
            )
    };
    assert!(
        step("v3")
            .fails()
            .contains("check the inputs 'kwok-version' and 'repository'")
    );
    assert!(
        step("v2")
            .fails()
            .contains(&format!("{} does not match", executable("kwokctl")))
    );
    assert!(
        step("v1")
            .env("INPUT_COMMAND", "kind")
            .fails()
            .contains("write kwokctl or kwok")
    );
    assert!(!cluster.path("path").exists());

    step("1").ok();
    assert!(
        cluster
            .path(cluster.read("path").trim())
            .join("kwokctl")
            .exists()
    );
    assert!(cluster.read("$HOME `id`").contains(cluster.name()));
    assert_eq!(cluster.list("/api/v1/nodes").len(), 2);
}
