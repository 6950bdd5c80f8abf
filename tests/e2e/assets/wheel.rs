//! The wheel, in a new virtual environment.

use std::path::PathBuf;

use kwok_tests::{Cluster, Cmd, python_with, repository};

use super::asset;

fn wheel() -> PathBuf {
    let mut files = std::fs::read_dir(asset(""))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .find(|file| file.extension().is_some_and(|it| it == "whl"))
        .unwrap()
}

#[test]
fn the_wheel_gives_the_programs_and_a_fixture() {
    let sandbox = Cluster::unborn();
    let (environment, bin) = (sandbox.path("venv"), sandbox.path("venv/bin"));
    // The user's own variables, since they say where packages come from.
    Cmd::new("python3").words("-m venv").arg(&environment).ok();
    let pip = Cmd::new(bin.join("pip"))
        .words("install --quiet --no-compile pytest==8.4.2 kubernetes==37.0.2");
    pip.arg(wheel()).ok();
    for program in ["kwokctl", "kwok"] {
        assert!(
            sandbox
                .command(bin.join(program))
                .arg("--version")
                .ok()
                .contains("kwok-rs")
        );
    }

    sandbox.write(
        "project/pytest.ini",
        "[pytest]\nkwok_flags = --config 'the cluster.yaml' --nodes 2 --wait 5m\n",
    );
    sandbox.write(
        "project/the cluster.yaml",
        "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\noptions: {clock: virtual}\n",
    );
    let tests = std::fs::read(repository("packaging/python/tests/test_fixture.py")).unwrap();
    sandbox.write("project/test_fixture.py", tests);
    // No kwokctl is on this PATH.
    let pytest = sandbox
        .command(bin.join("pytest"))
        .env("PATH", "/usr/bin:/bin");
    let report = pytest.words("--quiet project").ok();
    assert!(report.contains("5 passed"), "{report}");
    assert_eq!(sandbox.kwokctl("get clusters").ok(), "");
    assert!(!sandbox.user_kubeconfig().exists());

    let uvx = sandbox.command(python_with(&["uv==0.13.15"]).join("uvx"));
    let uvx = uvx
        .words("--offline --python")
        .arg(bin.join("python"))
        .arg("--from")
        .arg(wheel());
    assert!(uvx.words("kwokctl --version").ok().contains("kwok-rs"));
}
