//! Settings that differ from stock: the built-in components' token, and feature gates.

use kwok_tests::Cluster;

const WHO: &str = "auth whoami -o jsonpath={.status.userInfo.username}{.status.userInfo.uid}{.status.userInfo.groups}";

#[test]
fn the_token_is_the_same_user_as_the_certificate() {
    let cluster = Cluster::shared();
    let with_token = cluster.dir().join("pki/token.kubeconfig");
    let text = std::fs::read_to_string(&with_token).unwrap();
    assert!(
        text.contains("token:") && !text.contains("client-"),
        "{text}"
    );
    let seen = cluster.kubectl(WHO).env("KUBECONFIG", with_token).ok();
    assert_eq!(seen, cluster.kubectl(WHO).ok());
    assert!(seen.starts_with("kwok-admin"), "{seen}");
}

#[test]
fn a_watch_that_names_no_version_begins_with_what_there_is() {
    let cluster = Cluster::shared();
    // Moves etcd past all that the cache of ConfigMaps has seen.
    cluster
        .kubectl("create serviceaccount after-the-config-maps")
        .ok();
    let watch = "/api/v1/namespaces/kube-system/configmaps?watch=true&timeoutSeconds=5";
    let events = cluster.kubectl("get --raw").arg(watch).ok();
    assert!(events.starts_with(r#"{"type":"ADDED""#), "{events}");
}

#[test]
fn with_a_token_file_of_the_users_the_components_use_the_certificate() {
    let cluster = Cluster::create("--nodes 1 --extra-args kube-apiserver=token-auth-file=");
    assert!(!cluster.dir().join("pki/tokens.csv").exists());
    cluster.kwokctl("scale pod --replicas 1 --wait 3m").ok();
}
