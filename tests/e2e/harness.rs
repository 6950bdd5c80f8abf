//! The harness's own promises.

use kwok_tests::{Components, Sandbox};

#[test]
fn a_sandbox_has_the_real_components_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let version = sandbox.command("kube-apiserver").arg("--version").ok();
    assert_eq!(
        version.trim(),
        format!("Kubernetes {}", Components::get().kube_version)
    );
    let file = sandbox.write("a/b", "text");
    assert_eq!(sandbox.command("cat").arg("a/b").ok(), "text");
    drop(sandbox);
    assert!(!file.exists());
}
