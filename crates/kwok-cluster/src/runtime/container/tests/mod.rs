//! What cannot be tried on a real engine here: nerdctl's commands, SELinux, rootless engines, contexts.

mod nerdctl;

use serde_json::json;

use super::spec::OWNER;
use super::*;
use crate::WorkDir;

fn layout() -> Layout {
    WorkDir::at("/srv/kwok".into())
        .unwrap()
        .cluster(&"demo".parse().unwrap())
}

fn component() -> Component {
    let component = json!({
        "name": "etcd",
        "image": "registry.k8s.io/etcd:3.6.10-0",
        "command": ["etcd", "--first"],
        "args": ["--name=node0"],
        "user": "1000:1000",
        "workDir": "/etcd-data",
        "envs": [{"name": "GOGC", "value": "400"}],
        "ports": [
            {"port": 2379, "hostPort": 32765},
            {"port": 53, "hostPort": 5353, "hostIP": "::1", "protocol": "UDP"},
            {"port": 2380},
        ],
        "volumes": [
            {"hostPath": "/srv/kwok/clusters/demo/etcd", "mountPath": "/etcd-data"},
            {"hostPath": "/srv/certs/ca.crt", "mountPath": "/ca.crt", "readOnly": true},
            {"hostPath": "/etc/ssl", "mountPath": "/etc/ssl", "readOnly": true},
            {"hostPath": "/srv/a:b", "mountPath": "/odd", "readOnly": true},
        ],
    });
    serde_json::from_value(component).unwrap()
}

fn dialect(name: &str) -> &'static Dialect {
    DIALECTS
        .iter()
        .find(|dialect| dialect.name == name)
        .unwrap()
}

/// Every command that the driver can issue, on a machine with SELinux.
fn commands(name: &str) -> String {
    let dialect = dialect(name);
    let spec = Spec::new(
        &layout(),
        &component(),
        dialect,
        &Info {
            selinux: true,
            ..Info::default()
        },
    );
    let (container, labels) = (spec.name.as_str(), spec::cluster_labels(&layout(), dialect));
    let calls = [
        Call::Info,
        Call::InspectImage(&spec.image),
        Call::Pull(&spec.image),
        Call::Load,
        Call::InspectNetwork(&spec.network),
        Call::CreateNetwork(&spec.network, &labels),
        Call::RemoveNetwork(&spec.network),
        Call::Inspect(container),
        Call::List("key=value"),
        Call::ListVolumes("key=value"),
        Call::CreateVolume("data", &labels),
        Call::RemoveVolume("data"),
        Call::Run(&spec, Restart::UnlessStopped),
        Call::Start(container),
        Call::Stop(container, Duration::from_millis(1500)),
        Call::Remove(container),
        Call::Logs(container, LogMode::Current),
        Call::Logs(container, LogMode::Follow),
    ];
    let text: String = calls.iter().map(|call| dialect.describe(call)).collect();
    text.replace(&spec.labels[OWNER], "[OWNER]")
        .replace(&spec.labels[REVISION], "[REVISION]")
}

#[test]
fn command_lines() {
    insta::assert_snapshot!("nerdctl", commands("nerdctl"));
    insta::assert_snapshot!("podman", commands("podman"));
    assert_eq!(
        commands("lima"),
        commands("nerdctl").replace("nerdctl", "nerdctl.lima")
    );
    assert_eq!(
        commands("finch"),
        commands("nerdctl").replace("nerdctl", "finch")
    );
}

#[test]
fn rootless_engines_run_containers_as_their_root() {
    let nerdctl = json!({"ServerVersion": "v2.0.0", "OSType": "linux", "SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]});
    let podman = json!({"version": {"Version": "4.3.1"}, "host": {"security": {"rootless": true, "selinuxEnabled": true}}});
    let expected = |version: &str, selinux| Info {
        version: version.to_owned(),
        rootless: true,
        selinux,
        runs_linux: true,
        ..Info::default()
    };
    assert_eq!(Info::parse(&nerdctl, "6.1"), expected("v2.0.0", false));
    assert_eq!(Info::parse(&podman, "6.1"), expected("4.3.1", true));
    let spec = Spec::new(
        &layout(),
        &Component {
            user: None,
            ..component()
        },
        &DOCKER,
        &Info::parse(&nerdctl, "6.1"),
    );
    assert_eq!(spec.user, "0:0");
}

#[test]
fn an_engine_in_a_virtual_machine_is_told_from_one_on_this_kernel() {
    const WSL: &str = "6.6.87.2-microsoft-standard-WSL2";
    let docker = |kernel, system, name| json!({"KernelVersion": kernel, "OperatingSystem": system, "Name": name});
    let podman =
        |kernel, is_remote| json!({"host": {"kernel": kernel, "serviceIsRemote": is_remote}});
    for (info, own_kernel, sharing) in [
        (docker("6.8", "Ubuntu", "work"), "6.8", Sharing::Local),
        (docker(WSL, "Ubuntu", "work"), WSL, Sharing::Local),
        (
            docker("6.8", "Ubuntu", "lima-docker"),
            "6.8",
            Sharing::Local,
        ),
        (
            docker("6.8", "Ubuntu", "lima-docker"),
            "24.5.0",
            Sharing::ReadOnly,
        ),
        (
            docker("6.8", "Fedora", "lima-finch"),
            "24.5.0",
            Sharing::Shared,
        ),
        (docker("6.8", "Ubuntu", "colima"), "24.5.0", Sharing::Shared),
        (
            docker(WSL, "Docker Desktop", "docker-desktop"),
            WSL,
            Sharing::Shared,
        ),
        (podman("6.8", true), "6.8", Sharing::Local),
        (podman("6.8", true), "24.5.0", Sharing::Shared),
        (podman(WSL, true), WSL, Sharing::Shared),
    ] {
        assert_eq!(Info::parse(&info, own_kernel).sharing, sharing, "{info}");
    }
}

#[test]
fn docker_desktop_on_wsl_keeps_owners_so_containers_run_as_the_user() {
    let directory = tempfile::tempdir().unwrap();
    let work_dir = WorkDir::at(directory.path().to_owned()).unwrap();
    let layout = work_dir.cluster(&"demo".parse().unwrap());
    std::fs::create_dir_all(layout.etcd_data()).unwrap();
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        std::os::unix::fs::chown(layout.dir(), Some(1000), Some(1000)).unwrap();
    }
    let etcd =
        json!({"name": "etcd", "volumes": [{"hostPath": layout.etcd_data(), "mountPath": "/d"}]});
    let etcd: Component = serde_json::from_value(etcd).unwrap();
    let runs_as_root = |kernel: &str| {
        let info = json!({"OperatingSystem": "Docker Desktop", "KernelVersion": kernel});
        Spec::new(&layout, &etcd, &DOCKER, &Info::parse(&info, "")).user == "0:0"
    };
    assert!(runs_as_root("6.10.14-linuxkit"));
    assert!(!runs_as_root("6.6.87.2-microsoft-standard-WSL2"));
    // Data that root has written stays readable.
    std::fs::create_dir(layout.etcd_data().join("member")).unwrap();
    assert_eq!(runs_as_root("6.6.87.2-microsoft-standard-WSL2"), is_root);
}

#[test]
fn a_container_that_keeps_dying_is_not_running() {
    let now = "2026-01-01T00:00:10Z".parse().unwrap();
    let status = |state, restarts| {
        Container::parse(&json!({"State": state, "RestartCount": restarts}), now).status
    };
    assert_eq!(
        status(
            json!({"Status": "running", "Running": true, "Paused": false}),
            0
        ),
        Status::Running
    );
    assert_eq!(
        status(json!({"Status": "stopped", "Running": false}), 0),
        Status::Stopped
    );
    assert_eq!(status(json!(null), 0), Status::Stopped);
    assert_eq!(
        status(
            json!({"Status": "restarting", "Running": true, "Restarting": true}),
            1
        ),
        Status::Unwell
    );
    assert_eq!(
        status(
            json!({"Running": true, "StartedAt": "2026-01-01T00:00:09.9Z"}),
            5
        ),
        Status::Unwell
    );
    assert_eq!(
        status(
            json!({"Running": true, "StartedAt": "2026-01-01T00:00:01Z"}),
            5
        ),
        Status::Running
    );
}

#[test]
fn absence_is_told_from_failure() {
    for complaint in [
        "FATA[0000] 1 errors:\nno such container: kwok-demo-etcd",
        "FATA[0000] 1 errors:\nno such image: etcd",
        "FATA[0000] 1 errors: [no such object kwok-demo-etcd]",
        "FATA[0000] no such network: kwok-demo",
        "level=error msg=\"no network found matching: kwok-demo\"",
        "Error: inspecting object: etcd: image not known",
        "Error: unable to find network with name or ID kwok-demo: network not found",
        "Error response from daemon: network kwok-demo not found",
    ] {
        assert!(cli::means_absent(complaint), "{complaint}");
    }
    for complaint in [
        "dial unix /run/containerd/containerd.sock: connect: no such file or directory",
        "exec: \"runc\": not found",
    ] {
        assert!(!cli::means_absent(complaint), "{complaint}");
    }
}

#[test]
fn docker_is_found_where_its_command_line_would_find_it() {
    let directory = tempfile::tempdir().unwrap();
    let id = hex::encode(ring::digest::digest(&ring::digest::SHA256, b"colima"));
    let meta = directory.path().join("contexts/meta").join(id);
    std::fs::create_dir_all(&meta).unwrap();
    std::fs::write(
        meta.join("meta.json"),
        r#"{"Endpoints": {"docker": {"Host": "unix:///colima.sock"}}}"#,
    )
    .unwrap();
    std::fs::write(
        directory.path().join("config.json"),
        r#"{"currentContext": "colima"}"#,
    )
    .unwrap();
    let endpoint = |variables: &[(&str, &str)]| {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.to_owned())
        };
        DockerConfig::read(directory.path().to_owned())
            .endpoint(variable)
            .map_err(|error| error.to_string())
    };
    let socket = |path: &str| Ok(Endpoint::Socket(path.to_owned()));
    assert_eq!(endpoint(&[]), socket("/colima.sock"));
    assert_eq!(
        endpoint(&[("DOCKER_CONTEXT", "default")]),
        socket("/var/run/docker.sock")
    );
    assert_eq!(
        endpoint(&[("DOCKER_CONTEXT", "gone")]),
        Err("the Docker context \"gone\" does not exist".to_owned())
    );
    assert_eq!(
        endpoint(&[
            ("DOCKER_HOST", "unix:///mine.sock"),
            ("DOCKER_CONTEXT", "gone")
        ]),
        socket("/mine.sock")
    );
    assert_eq!(
        endpoint(&[("DOCKER_HOST", "tcp://localhost:2375")]),
        Ok(Endpoint::Http("localhost:2375".to_owned()))
    );
    assert_eq!(
        endpoint(&[
            ("DOCKER_HOST", "tcp://localhost:2376"),
            ("DOCKER_TLS_VERIFY", "1")
        ]),
        Ok(Endpoint::Other)
    );
    assert_eq!(
        endpoint(&[("DOCKER_HOST", "ssh://localhost")]),
        Ok(Endpoint::Other)
    );
}
