//! Log formats, queries and following.

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::Running;

const LOGS: &str = "/containerLogs/default/pod/app";

const CRI: &str = "\
2030-01-01T00:00:01.5Z stdout F one
not a record
2030-01-01T00:00:02Z stderr P tw
2030-01-01T00:00:02Z stderr F o
2030-01-01T01:00:03+01:00 stdout F three
";
const DOCKER: &str = r#"{"log":"one\n","stream":"stdout","time":"2030-01-01T00:00:01Z"}
{"log":"two\n","stream":"stderr","time":"2030-01-01T00:00:02Z"}"#;

async fn serving(file: &Path) -> Running {
    Running::open_to_all(&[(
        "ClusterLogs",
        &format!("spec: {{logs: [{{logsFile: {file:?}}}]}}"),
    )])
    .await
}

#[tokio::test]
async fn queries_apply_to_every_format() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = serving(file.path()).await;
    let long: String = (0..50_000).map(|number| format!("{number}\n")).collect();
    for (content, query, expected) in [
        (CRI, "", "one\ntwo\nthree\n"),
        (CRI, "tailLines=2", "o\nthree\n"),
        (CRI, "tailLines=4", "two\nthree\n"),
        (CRI, "tailLines=0", ""),
        (CRI, "tail=all&limitBytes=5", "one\nt"),
        (CRI, "sinceTime=2030-01-01T00:00:02Z", "two\nthree\n"),
        (
            CRI,
            "timestamps=true",
            "2030-01-01T00:00:01.500000000Z one\n2030-01-01T00:00:02.000000000Z two\n2030-01-01T00:00:03.000000000Z three\n",
        ),
        ("2001-01-01T00:00:00Z stdout F old\n", "sinceSeconds=60", ""),
        (DOCKER, "", "one\ntwo\n"),
        (DOCKER, "tailLines=1", "two\n"),
        ("one\n\nthree", "", "one\n\nthree"),
        (
            "one\n\nthree",
            "tailLines=2&sinceSeconds=99999999999999999",
            "\nthree",
        ),
        (
            "2030-01-01T00:00:00Z INFO up\n",
            "",
            "2030-01-01T00:00:00Z INFO up\n",
        ),
        ("", "tailLines=3", ""),
        (&long, "", &long),
        (&long, "tailLines=49999", &long[2..]),
    ] {
        fs::write(&file, content).unwrap();
        assert_eq!(
            server.get(&format!("{LOGS}?{query}")).await,
            (200, expected.to_owned()),
            "{query}"
        );
    }
}

#[tokio::test]
async fn following_survives_rotation_and_truncation() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("app.log");
    fs::write(&file, "first\n").unwrap();
    let server = serving(&file).await;
    let mut response = server.request(&format!("{LOGS}?follow=true")).await;
    let mut expect = async |text: &str| {
        let mut seen = Vec::new();
        while seen.len() < text.len() {
            seen.extend(response.chunk().await.unwrap().unwrap());
        }
        assert_eq!(String::from_utf8_lossy(&seen), text);
    };
    expect("first\n").await;
    fs::File::options()
        .append(true)
        .open(&file)
        .unwrap()
        .write_all(b"last words\n")
        .unwrap();
    fs::rename(&file, directory.path().join("app.log.1")).unwrap();
    fs::write(&file, "after rotation\n").unwrap();
    expect("last words\nafter rotation\n").await;
    fs::write(&file, "cut\n").unwrap();
    expect("cut\n").await;
}

#[tokio::test]
async fn without_a_rule_the_log_tells_the_simulated_life() {
    let server = Running::open_to_all(&[]).await;
    let (_, log) = server
        .get(&format!("{LOGS}?timestamps=1&tailLines=1"))
        .await;
    assert_eq!(
        log,
        "2030-01-01T00:00:05.000000000Z container app started from image app:1\n"
    );
    let (status, log) = server.get("/containerLogs/default/pod/other").await;
    assert!(
        status == 200 && log.contains("container other is waiting to start"),
        "{log}"
    );
}

#[tokio::test]
async fn each_mistake_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let server = serving(&directory.path().join("absent.log")).await;
    for (path, status, words) in [
        (LOGS, 400, "absent.log: No such file"),
        (
            &format!("{LOGS}?previous=true"),
            400,
            "has no previousLogsFile",
        ),
        (
            &format!("{LOGS}?tailLines=-1"),
            400,
            "tailLines must be a whole number from 0",
        ),
        (
            &format!("{LOGS}?sinceTime=noon"),
            400,
            "sinceTime must be an RFC 3339 time",
        ),
        (
            &format!("{LOGS}?follow=maybe"),
            400,
            "follow must be true or false",
        ),
        (
            "/containerLogs/default/missing/app",
            404,
            "pod \"missing\" does not exist",
        ),
        (
            "/containerLogs/default/pod/another-uid/app",
            404,
            "pod \"pod\" does not exist",
        ),
        (
            "/containerLogs/default/pod/nope",
            404,
            "container \"nope\" is not in pod default/pod",
        ),
        ("/containerLogs/default", 404, "the path must name"),
        (
            "/exec/default/pod/app?command=true",
            400,
            "at least one of stdin, stdout and stderr",
        ),
        (
            "/exec/default/pod/app?command=true&output=1",
            400,
            "no Exec or ClusterExec rule covers container \"app\"",
        ),
        ("/portForward/default/pod", 400, "needs an upgrade"),
    ] {
        let reply = server.get(path).await;
        assert!(
            reply.0 == status && reply.1.contains(words),
            "{path}: {reply:?}"
        );
    }
    let reply = serving(directory.path()).await.get(LOGS).await;
    assert!(reply.1.ends_with("it is not a regular file"), "{reply:?}");
}
