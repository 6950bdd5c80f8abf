//! The two images of `cargo xtask image`.

use kwok_tests::{Cluster, Cmd, Components, corpus, eventually, kwokctl_path, xtask_path};

use super::{Afterwards, docker, run_pod};

#[test]
fn the_published_images_work() {
    let cluster = Cluster::create("--runtime docker --disable kwok-controller");
    let prefix = format!("localhost/{}", cluster.name());
    let images = ["kwok", "cluster"].map(|name| format!("{prefix}/{name}:test"));
    let _images = Afterwards(Some(docker("rmi --force").args(&images)));
    let build = Cmd::new(xtask_path()).args(["image", "--tag", "test", "--prefix", &prefix]);
    let build = build
        .args(["--kube-version", &Components::get().kube_version])
        .arg("--bin-dir")
        .arg(kwokctl_path().parent().unwrap());
    assert_eq!(build.ok().lines().collect::<Vec<_>>(), images);

    simulator_runs_with_a_service_account(&cluster, &images[0]);
    cluster.kwokctl("stop cluster").ok();
    whole_cluster_serves_another_container(&cluster, &images[1]);
}

fn simulator_runs_with_a_service_account(cluster: &Cluster, image: &str) {
    let manifests = cluster.kwokctl("get manifests").ok();
    cluster.apply(manifests);
    cluster.wait_for("/apis/kwok.x-k8s.io/v1alpha1", "Stage is served", |group| {
        group["resources"].to_string().contains("\"stages\"")
    });
    cluster.apply(cluster.kwokctl("get manifests --stages fast").ok());
    cluster.write(
        "account/token",
        cluster
            .kubectl("-n kube-system create token kwok-controller")
            .ok()
            .trim(),
    );
    cluster.write("account/namespace", "kube-system");
    cluster.write(
        "account/ca.crt",
        cluster.read(cluster.dir().join("pki/ca.crt")),
    );

    let project = format!("kwok-{}", cluster.name());
    let name = format!("{project}-in-cluster");
    let _container = Afterwards(Some(docker("rm --force").arg(&name)));
    let _simulator =
        docker("run --entrypoint /usr/local/bin/kwok --env KUBERNETES_SERVICE_PORT=6443")
            .args(["--name", &name, "--network", &project])
            .arg(format!(
                "--env=KUBERNETES_SERVICE_HOST={project}-kube-apiserver"
            ))
            .arg(format!(
                "--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro",
                cluster.path("account").display()
            ))
            .args([
                image,
                "--manage-all-nodes",
                "--enable-crds=Stage",
                "--node-lease-duration-seconds=40",
            ])
            .spawn();
    cluster.kwokctl("scale node --replicas 1 --wait 3m").ok();
    run_pod(cluster, "simulated");
}

/// As kube-scheduler-simulator uses it: the API in plain HTTP, and etcd read directly.
fn whole_cluster_serves_another_container(cluster: &Cluster, image: &str) {
    let Some(config) = corpus("users/kubernetes-sigs__kube-scheduler-simulator__kwok.yaml") else {
        return;
    };
    let network = format!("kwok-{}", cluster.name());
    let name = format!("{network}-all-in-one");
    let _container = Afterwards(Some(docker("rm --force").arg(&name)));
    let mut server = docker("run --env KWOK_KUBE_APISERVER_PORT=3131")
        .args(["--name", &name, "--network", &network])
        .arg(format!(
            "--volume={}:/root/.kwok/kwok.yaml:ro",
            config.display()
        ))
        .arg(image)
        .spawn();
    server.wait_for_output("The API is on port 3131");

    let client = |program: &str| {
        docker("run --rm --network").args([&network, "--entrypoint", program, image])
    };
    let kubectl = || client("kubectl").arg(format!("--server=http://{name}:3131"));
    kubectl().words("create configmap note").ok();
    let keys = client("etcdctl").arg(format!("--endpoints=http://{name}:2379"));
    let keys = keys
        .words("get --prefix --keys-only /kube-scheduler-simulator/configmaps/default/")
        .ok();
    assert!(keys.contains("/configmaps/default/note"), "{keys}");
    assert!(
        !docker("exec")
            .arg(&name)
            .words("kwokctl get components")
            .ok()
            .contains("kube-scheduler")
    );

    docker("stop -t 120").arg(&name).ok();
    server.wait().success();
    docker("start").arg(&name).ok();
    eventually("the data to be served again", || {
        kubectl().words("get configmap note").run().code == Some(0)
    });
}
