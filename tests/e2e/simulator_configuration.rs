//! kwokctl and the simulator agree on what is in force, however it was configured.

use kwok_api::object;
use kwok_tests::{Cluster, Sandbox};

const SELECTOR: &str = "apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokConfiguration
options: {manageNodesWithLabelSelector: mine=yes}
";

#[test]
fn a_selector_in_a_file_and_a_lease_in_extra_args_count_everywhere() {
    let no_leases = "--extra-args kwok-controller=node-lease-duration-seconds=0";
    let cluster = Cluster::with_config(SELECTOR, &format!("--nodes 2 {no_leases}"));
    cluster.kubectl("label node node-000000 mine=yes").ok();
    cluster.wait_for("/api/v1/nodes/node-000000", "Ready", object::is_ready);
    let other = cluster.get("/api/v1/nodes/node-000001").unwrap();
    assert!(!object::is_ready(&other), "nobody manages it: {other}");

    for command in ["stage list", "stage explain node/node-000000"] {
        let text = cluster.kwokctl(command).ok();
        assert!(text.contains("node-heartbeat"), "{text}");
        assert!(!text.contains("node-heartbeat-with-lease"), "{text}");
    }
}

#[test]
fn a_lack_of_node_stages_is_named_with_a_way_out_that_works() {
    const LACK: &str = "o Node stage is in force";
    let cluster = Cluster::unborn();
    let create = || cluster.kwokctl("create cluster --wait 5m --enable-crds Stage --nodes 1");
    let created = create().run().success().stderr;
    assert!(created.contains(LACK), "{created}");
    assert!(cluster.kwokctl("logs kwok-controller").ok().contains(LACK));
    let failed = cluster.kwokctl("scale node --replicas 2 --wait 1s").fails();
    assert!(failed.contains(LACK), "{failed}");

    let (_, way_out) = failed.split_once("or these: ").unwrap();
    cluster.command("sh").args(["-c", way_out]).ok();
    cluster.kwokctl("scale node --replicas 2 --wait 2m").ok();
    cluster.kwokctl("scale pod --wait 2m").ok();
    assert!(!create().run().success().stderr.contains(LACK));
}

#[test]
fn paths_may_hold_commas_spaces_and_quotes() {
    const ODD: &str = "a, b'c\"d";
    let sandbox = Sandbox::new();
    let work_dir = sandbox.path(ODD).join("work");
    let kwokctl = |line| sandbox.kwokctl(line).env("KWOK_WORKDIR", &work_dir);
    let options = "{kind: KwokctlConfiguration, apiVersion: config.kwok.x-k8s.io/v1alpha1, options: {stages: [general]}}";
    let first = sandbox.write(format!("{ODD}/one,1.yaml"), options);
    sandbox.write(
        "two.yaml",
        SELECTOR.replace(
            "manageNodesWithLabelSelector: mine=yes",
            "cidr: 10.9.0.0/16",
        ),
    );
    let kubeconfig = sandbox.path(ODD).join("kube,config");
    // The sandbox's own cleaning does not know this work directory.
    kwokctl("create cluster --wait 5m --nodes 1 --ephemeral")
        .arg(format!("--config={},two.yaml", first.display()))
        .arg("--kubeconfig")
        .arg(&kubeconfig)
        .ok();
    assert!(kwokctl("stage list").ok().contains("built-in set general"));
    let stored = std::fs::read_to_string(work_dir.join("clusters/kwok/kwok.yaml")).unwrap();
    assert!(stored.contains("10.9.0.0/16"));
    let kubectl = sandbox.command("kubectl").env("KUBECONFIG", &kubeconfig);
    assert!(kubectl.words("get nodes").ok().contains(" Ready"));
    kwokctl("scale pod --direct --spread --wait 2m").ok();
    let snapshot = sandbox.path(ODD).join("a,b.db");
    kwokctl("snapshot save --path").arg(&snapshot).ok();
    kwokctl("snapshot restore --wait 5m --path")
        .arg(&snapshot)
        .ok();
    kwokctl("delete cluster").ok();
}
