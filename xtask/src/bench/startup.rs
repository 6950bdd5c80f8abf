//! From nothing to a Running pod, against a bare control plane answering `/readyz`.

use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kwok_client::{Client, Method, Request, Resource};
use kwok_tests::{Cluster, Components, block_on, free_port, kwokctl_path};
use serde_json::json;

use super::meter::median;
use super::report::Row;

const RUNS: usize = 7;

pub(super) fn measure() -> Result<Vec<Row>> {
    // It warms the caches, and lends the bare servers its certificates.
    let lender = Cluster::create("");
    lender.kwokctl("stop cluster").ok();
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        ours.push(first_pod(&kwokctl_path())?);
        bare.push(bare_readyz(&lender, run)?);
    }
    let range = |times: &[f64]| {
        let (low, high) = times.iter().fold((f64::MAX, 0.0_f64), |(low, high), time| {
            (low.min(*time), high.max(*time))
        });
        format!("{:.2} s ({low:.2} to {high:.2})", median(times.to_vec()))
    };
    let detail = format!(
        "{} against {}; medians of {RUNS}",
        range(&ours),
        range(&bare)
    );
    let ratio = median(ours) / median(bare);
    Ok(vec![
        Row::new(
            "First scheduled pod Running, over a bare `/readyz`",
            ratio,
            "×",
        )
        .at_most(1.0)
        .detail(detail),
    ])
}

/// The harness's own polling backs off, which would blur the result.
fn poll(mut done: impl FnMut() -> bool) -> Result<()> {
    let began = Instant::now();
    while !done() {
        ensure!(
            began.elapsed() < Duration::from_secs(60),
            "the cluster did not come up"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub(super) fn first_pod(kwokctl: &Path) -> Result<f64> {
    let cluster = Cluster::unborn();
    let pod = json!({"metadata": {"name": "first"}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    let began = Instant::now();
    cluster.kwokctl_at(kwokctl, "create cluster --nodes 1").ok();
    cluster.send(Request::create(&Resource::pods(), "default", &pod))?;
    poll(|| {
        cluster
            .get("/api/v1/namespaces/default/pods/first")
            .is_some_and(|pod| pod["status"]["phase"] == "Running")
    })?;
    Ok(began.elapsed().as_secs_f64())
}

/// Only the flags without which the two do not start or cannot be reached.
fn bare_readyz(lender: &Cluster, run: usize) -> Result<f64> {
    let [client_port, peer_port, port] = [(); 3].map(|()| free_port());
    let [ca, certificate, key] =
        ["ca.crt", "admin.crt", "admin.key"].map(|file| lender.dir().join("pki").join(file));
    let server = format!("https://127.0.0.1:{port}");
    let client = block_on(Client::with_certificate(
        &server,
        &ca,
        (&certificate, &key),
        "bench",
    ))?;
    let (etcd_url, peer_url) = (
        format!("http://127.0.0.1:{client_port}"),
        format!("http://127.0.0.1:{peer_port}"),
    );
    let etcd = lender.command(Components::get().path("etcd")).words(&format!(
        "--data-dir bare-{run} --listen-client-urls {etcd_url} --advertise-client-urls {etcd_url} \
         --listen-peer-urls {peer_url} --initial-advertise-peer-urls {peer_url} --initial-cluster default={peer_url}"
    ));
    let apiserver = lender.command(Components::get().path("kube-apiserver")).current_dir(lender.dir().join("pki")).words(&format!(
        "--etcd-servers {etcd_url} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
         --endpoint-reconciler-type none --authorization-mode Node,RBAC --client-ca-file ca.crt \
         --tls-cert-file admin.crt --tls-private-key-file admin.key --service-account-issuer https://bare \
         --service-account-key-file sa.pub --service-account-signing-key-file sa.key"
    ));
    let began = Instant::now();
    let _etcd = etcd.spawn();
    // Started any sooner, the apiserver would lose a second to a back-off, and flatter us.
    poll(|| TcpStream::connect(("127.0.0.1", client_port)).is_ok())?;
    let _apiserver = apiserver.spawn();
    poll(|| block_on(client.send_raw(Request::raw(Method::GET, "/readyz"))).is_ok())?;
    Ok(began.elapsed().as_secs_f64())
}
