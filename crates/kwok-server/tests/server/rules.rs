//! Which rule applies, and which are refused.

use kwok_server::{Options, check_rules};

use crate::{Running, bind, documents};

#[tokio::test]
async fn a_pods_own_object_wins_then_the_first_cluster_object_with_an_entry() {
    let directory = tempfile::tempdir().unwrap();
    let entry = |containers: &str, label: &str| {
        let file = directory.path().join(label);
        std::fs::write(&file, label).unwrap();
        format!("{{containers: [{containers}], logsFile: {file:?}}}")
    };
    let own = format!(
        "metadata: {{name: special, namespace: default}}, spec: {{logs: [{}]}}",
        entry("app", "own")
    );
    let narrow = format!(
        "metadata: {{name: z}}, spec: {{selector: {{matchNamespaces: [team], matchNames: [web]}}, logs: [{}]}}",
        entry("app", "narrow")
    );
    let wide = format!(
        "metadata: {{name: a}}, spec: {{logs: [{}, {}]}}",
        entry("", "any"),
        entry("other", "named")
    );
    let server = Running::open_to_all(&[
        ("ClusterLogs", &narrow),
        ("ClusterLogs", &wide),
        ("Logs", &own),
    ])
    .await;
    for (target, expected) in [
        ("default/special/app", "own"),
        ("default/special/other", "pod special is simulated"),
        ("team/special/app", "any"),
        ("team/web/app", "narrow"),
        ("team/web/other", "named"),
        ("default/web/app", "any"),
    ] {
        let (_, log) = server.get(&format!("/containerLogs/{target}")).await;
        assert!(log.starts_with(expected), "{target}: {log}");
    }
}

#[test]
fn mistakes_are_refused_or_reported() {
    let check = |kind, rest| check_rules(&documents(&[(kind, rest)]));
    let warnings = check(
        "ClusterExec",
        "spec: {execs: [{local: {workDirectory: /}}]}",
    )
    .unwrap();
    assert!(
        warnings[0].to_string().contains("workDir"),
        "{}",
        warnings[0]
    );
    for (kind, rest, path) in [
        (
            "ClusterExec",
            "spec: {selector: {matchName: [a]}, execs: [{local: {}}]}",
            "spec.selector.matchName",
        ),
        (
            "ClusterExec",
            "spec: {selecter: {matchNames: [a]}, execs: [{local: {}}]}",
            "spec.selecter",
        ),
        (
            "ClusterPortForward",
            "spec: {forwards: [{ports: [80]}]}",
            "spec.forwards[0]",
        ),
        (
            "ClusterPortForward",
            "spec: {forwards: [{ports: [70000], command: [cat]}]}",
            "spec.forwards[0].ports[0]",
        ),
    ] {
        assert_eq!(check(kind, rest).unwrap_err().path(), path);
    }
}

#[tokio::test]
async fn a_kind_cannot_come_from_both_a_file_and_the_cluster() {
    let options = Options {
        documents: documents(&[("Exec", "spec: {}")]),
        live_kinds: vec!["Exec".into()],
        ..Options::default()
    };
    assert!(
        bind(options)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("Exec comes from the cluster")
    );
}
