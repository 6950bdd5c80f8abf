//! The command-line driver against what nerdctl prints. Each reply follows the code in nerdctl that is named with it.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;

/// A nerdctl that gives this one answer to any call.
struct Answer(cli::Cli, #[expect(dead_code)] tempfile::TempDir);

fn answer(stdout: impl ToString, stderr: &str, code: u8) -> Answer {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name).display().to_string();
    std::fs::write(path("stdout"), stdout.to_string()).unwrap();
    std::fs::write(path("stderr"), stderr).unwrap();
    let script = format!("#!/bin/sh\ncd \"${{0%/*}}\"; cat stdout; cat stderr >&2; exit {code}\n");
    std::fs::write(path("script"), script).unwrap();
    // Written by another process, so that no fork of this one holds it open when it is run.
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.args([path("script"), path("nerdctl")])
            .status()
            .unwrap()
            .success()
    );
    std::fs::set_permissions(path("nerdctl"), PermissionsExt::from_mode(0o755)).unwrap();
    let dialect = Dialect {
        executable: path("nerdctl").leak(),
        ..*dialect("nerdctl")
    };
    Answer(cli::Cli(Box::leak(Box::new(dialect))), directory)
}

/// How logrus words a fatal error when stderr is no terminal.
fn fatal(message: &str) -> String {
    format!("time=\"2026-01-01T00:00:00Z\" level=fatal msg={message:?}\n")
}

/// pkg/inspecttypes/dockercompat: `ContainerFromNative` and `statusFromNative`.
#[tokio::test]
async fn a_container_that_would_be_restarted_is_not_restarting() {
    // `Restarting` is the wish of the restart policy, and `Status` is the task's.
    let state = |status: &str, is_wanted: bool, exit_code: u8| {
        json!({
            "Status": status, "Running": status == "running", "Paused": status == "paused",
            "Restarting": is_wanted, "Pid": 0, "ExitCode": exit_code, "Error": "",
            "FinishedAt": "0001-01-01T00:00:00Z",
        })
    };
    let inspect = async |state: Value| {
        let labels = json!({OWNER: "ours", "containerd.io/restart.policy": "unless-stopped"});
        let reply =
            json!([{"Id": "5f", "RestartCount": 0, "State": state, "Config": {"Labels": labels}}]);
        let found = answer(format!("{reply:#}\n"), "", 0).0.inspect("c").await;
        Container::parse(&found.unwrap().unwrap(), jiff::Timestamp::now())
    };
    for (state, status) in [
        (state("running", true, 0), Status::Running),
        (state("restarting", true, 1), Status::Unwell),
        (state("paused", true, 0), Status::Unwell),
        (state("exited", true, 137), Status::Stopped),
        (state("created", true, 0), Status::Stopped),
        // It has no task.
        (state("", true, 0), Status::Stopped),
    ] {
        assert_eq!(inspect(state.clone()).await.status, status, "{state}");
    }
    let ended = inspect(state("exited", false, 3)).await;
    assert_eq!((ended.exit_code, &*ended.labels[OWNER]), (Some(3), "ours"));
}

/// pkg/inspecttypes/dockercompat: `Info`.
#[tokio::test]
async fn info_from_inside_lima() {
    let reply = json!({
        "ID": "0d", "Driver": "overlayfs", "KernelVersion": "6.14.0-23-generic", "OperatingSystem": "Ubuntu 25.04",
        "OSType": "linux", "Architecture": "aarch64", "NCPU": 4, "MemTotal": 4_094_660_608_u64, "Name": "lima-default",
        "ServerVersion": "v2.1.3", "Warnings": null,
        "SecurityOptions": ["name=apparmor", "name=seccomp,profile=builtin", "name=cgroupns", "name=rootless"],
    });
    let info = answer(reply, "", 0).0.info().await.unwrap();
    let expected = Info {
        version: "v2.1.3".to_owned(),
        rootless: true,
        runs_linux: true,
        sharing: Sharing::ReadOnly,
        memory: Some(4_094_660_608),
        ..Info::default()
    };
    assert_eq!(Info::parse(&info, "24.5.0"), expected);

    let down = fatal(
        "cannot access containerd socket \"/run/containerd/containerd.sock\": no such file or directory",
    );
    let error = answer("", &down, 1).0.info().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(answer("", &down, 1).0.inspect("c").await.is_err());
}

#[tokio::test]
async fn what_is_not_there() {
    // cmd/nerdctl/inspect
    let no_object = answer("", &fatal("1 errors: [no such object c]"), 1);
    assert_eq!(no_object.0.inspect("c").await.unwrap(), None);
    // pkg/idutil/containerwalker: `WalkAll`
    let no_container = answer("", &fatal("1 errors:\nno such container: c"), 1);
    no_container.0.stop("c", Duration::ZERO).await.unwrap();

    // pkg/cmd/image/inspect.go, which in some versions says nothing and succeeds
    for reply in [
        answer("", &fatal("1 errors:\nno such image: i"), 1),
        answer("", "", 0),
        answer("[]\n", "", 0),
    ] {
        assert!(!reply.0.has_image("i").await.unwrap());
    }
    let image = json!([{"Id": "sha256:5f", "RepoTags": ["i:latest"]}]);
    assert!(answer(image, "", 0).0.has_image("i").await.unwrap());

    // pkg/cmd/network/inspect.go, before and after it stopped using the walker
    let newer = fatal("no network found matching: n").replace("fatal", "error")
        + &fatal("unable to find any network matching the provided request");
    for complaint in [fatal("1 errors:\nno such network: n"), newer] {
        let reply = answer("", &complaint, 1);
        assert_eq!(reply.0.network_labels("n").await.unwrap(), None);
    }
    // pkg/cmd/network/remove.go
    let in_use = answer(
        "",
        &fatal("1 errors:\nnetwork \"n\" is in use by container [\"c\"]"),
        1,
    );
    assert!(in_use.0.remove_network("n").await.is_err());
}

#[tokio::test]
async fn networks_and_lists() {
    // pkg/inspecttypes/dockercompat: `Network`
    for (labels, count) in [(json!({OWNER: "ours"}), 1), (Value::Null, 0)] {
        let network = json!([{"Name": "n", "Id": "9c", "IPAM": {"Config": [{"Subnet": "10.4.1.0/24"}]}, "Labels": labels}]);
        let labels = answer(network, "", 0).0.network_labels("n").await;
        assert_eq!(labels.unwrap().unwrap().len(), count);
    }
    // pkg/cmd/volume/list.go, and likewise `ps`: with --quiet, a line each and no heading
    let two = answer("first\nsecond\n", "", 0);
    assert_eq!(two.0.list("a=b").await.unwrap(), ["first", "second"]);
    assert_eq!(two.0.list_volumes("a=b").await.unwrap().len(), 2);
}

/// pkg/mountutil: `ProcessFlagMount` splits at commas, knows no quotes, and joins the paths with colons.
#[test]
fn paths_that_its_mount_flag_would_split() {
    let directory = tempfile::tempdir().unwrap();
    let layout_in = |name| {
        let work_dir = WorkDir::at(directory.path().join(name)).unwrap();
        work_dir.cluster(&"demo".parse().unwrap())
    };
    let (layout, nerdctl) = (layout_in("work"), dialect("nerdctl"));
    let volumes = ["/a,b", "/a \"b\"", "/a:b"]
        .map(|path| json!({"hostPath": path, "mountPath": "/in", "readOnly": true}));
    let component: Component =
        serde_json::from_value(json!({"name": "c", "volumes": volumes})).unwrap();
    let spec = Spec::new(&layout, &component, nerdctl, &Info::default());
    let arguments = nerdctl.arguments(&Call::Run(&spec, Restart::Never));
    let link = &spec.mounts[2].source;
    for flag in [
        "--volume=/a,b:/in:ro",
        "--mount=type=bind,source=/a \"b\",target=/in,readonly",
        &format!("--mount=type=bind,source={link},target=/in,readonly"),
    ] {
        assert!(arguments.iter().any(|found| found == flag), "{arguments:?}");
    }
    for _ in 0..2 {
        spec::link_mounts(&layout, &component, nerdctl).unwrap();
    }
    assert!(!link.contains(':'));
    assert_eq!(std::fs::read_link(link).unwrap().to_str(), Some("/a:b"));
    let refusal = spec::link_mounts(&layout_in("a:b"), &component, nerdctl).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
}
