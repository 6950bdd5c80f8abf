//! Each test is a configuration and the plan that it gives. No program is needed.

use std::fmt::Write;

use kwok_api::config::Config;

use serde_json::json;

use super::add_ons::Catalog;
use super::host::Host;
use super::selection::Platform;
use super::settings::Settings;
use super::*;
use crate::WorkDir;
use crate::names::{APISERVER, ETCD, SCHEDULER};
use crate::runtime::Program;

mod add_ons;
mod tuning;

fn containers(runs_own_executable: bool) -> Isolation {
    Isolation::Containers {
        host_name: "host.docker.internal".to_owned(),
        runs_own_executable,
        sharing: Default::default(),
        memory: None,
    }
}

fn try_plan(config: &str, isolation: &Isolation, kube: &str, etcd: &str) -> Result<Plan> {
    plan_with(&Catalog::embedded(), config, isolation, kube, etcd)
}

fn document(config: &str) -> String {
    format!("apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\n{config}")
}

fn plan_with(
    add_ons: &Catalog,
    config: &str,
    isolation: &Isolation,
    kube: &str,
    etcd: &str,
) -> Result<Plan> {
    let documents = yaml::read_documents(document(config).as_bytes(), "test.yaml")?;
    let (config, additions, warnings) = kwokctl::read(&Config::from_documents(documents)?)?;
    assert_eq!(warnings, []);
    let platform = Platform {
        add_ons,
        has_containers: *isolation != Isolation::None,
        provided: &[],
    };
    let settings = Settings::resolve(config, &additions, &[], &platform)?;
    let program = |name: String| {
        let version = if name == ETCD { etcd } else { kube }.parse().ok();
        let program = match settings.is_contained(isolation, &name) {
            true => Program {
                image: Some(format!("images/{name}")),
                version,
                ..Program::default()
            },
            false => Program {
                binary: Some(format!("/bin/{name}").into()),
                version,
                ..Program::default()
            },
        };
        (name, program)
    };
    let requests = network::port_requests(&settings).into_iter().zip(30_001..);
    let fetched = needs::needs(&settings)?.into_iter().map(|(name, _)| name);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy"});
    let scheduler = json!({"kind": "KubeSchedulerConfiguration", "clientConnection": {"kubeconfig": "/old", "qps": 7}});
    let inputs = Inputs {
        layout: &WorkDir::at("/w".into())?.cluster(&"demo".parse()?),
        settings: &settings,
        runtime: "test",
        isolation,
        host: &Host {
            architecture: "amd64".to_owned(),
            memory: Some(24 << 30),
            ..Host::default()
        },
        ports: &requests
            .map(|(it, picked)| {
                (
                    (it.component.to_owned(), it.in_container),
                    it.chosen.unwrap_or(picked),
                )
            })
            .collect(),
        programs: &fetched
            .filter(|name| settings.fetches(name))
            .map(program)
            .collect(),
        audit_policy: settings.options.kube_audit_policy.as_ref().map(|_| &policy),
        scheduler_config: settings
            .options
            .kube_scheduler_config
            .as_ref()
            .map(|_| &scheduler),
        documents: &[],
        manifests: &[],
        verbosity: 0,
    };
    plan(
        &inputs,
        crate::control_plane::of_runtime("test", inputs.layout).provision(&inputs),
    )
}

#[test]
fn an_engine_in_a_virtual_machine_has_its_own_memory_and_keeps_what_is_written() {
    let isolation = Isolation::Containers {
        host_name: "host.lima.internal".to_owned(),
        runs_own_executable: false,
        sharing: volumes::Sharing::ReadOnly,
        memory: Some(3 << 30),
    };
    let config = "options: {prometheusPort: 9090, kubeAuditPolicy: audit.yaml}";
    let plan = try_plan(config, &isolation, "1.34.3", "3.6.10").unwrap();
    let components = &plan.config.components;
    let apiserver = components.iter().find(|found| found.name == APISERVER);
    let limit = apiserver
        .unwrap()
        .envs
        .iter()
        .find(|env| env.name == "GOMEMLIMIT");
    assert_eq!(limit.unwrap().value, "1024MiB");
    let mounts = components.iter().flat_map(|component| &component.volumes);
    let written: Vec<_> = mounts.filter(|volume| !volume.read_only).collect();
    assert_eq!(written.len(), 2, "etcd's and Prometheus's: {written:?}");
    assert!(written.into_iter().all(volumes::is_in_engine));
}

fn render(config: &str, isolation: &Isolation, kube: &str, etcd: &str) -> String {
    let plan = try_plan(config, isolation, kube, etcd).unwrap();
    let mut text = String::new();
    for component in &plan.config.components {
        let place = if component.on_host {
            " (on the host)"
        } else {
            ""
        };
        writeln!(
            text,
            "{}{place} after {:?}",
            component.name, component.links
        )
        .unwrap();
        let envs = component
            .envs
            .iter()
            .map(|env| format!("{}={}", env.name, env.value));
        let ports = component.ports.iter().map(|port| {
            format!(
                "port {}:{} -> {}",
                port.host_ip.unwrap(),
                port.host_port,
                port.port
            )
        });
        let volumes = component.volumes.iter().map(|volume| {
            format!(
                "mount {} -> {}{}",
                volume.host_path.display(),
                volume.mount_path,
                if volume.read_only { " ro" } else { "" }
            )
        });
        for line in component
            .args
            .iter()
            .cloned()
            .chain(envs)
            .chain(ports)
            .chain(volumes)
        {
            writeln!(text, "  {line}").unwrap();
        }
    }
    let files = plan.steps.iter().filter_map(|step| match step {
        Step::WriteFile { path, content } => Some((path, content)),
        _ => None,
    });
    let kubeconfigs = plan.steps.iter().filter_map(|step| match step {
        Step::WriteKubeconfig { path, server } => Some((path, server)),
        _ => None,
    });
    for (path, content) in files.chain(kubeconfigs) {
        writeln!(text, "{}:\n{}", path.display(), content.trim_end()).unwrap();
    }
    plan.warnings
        .iter()
        .fold(text, |text, warning| format!("{text}warning: {warning}\n"))
}

#[test]
fn defaults_on_the_host() {
    insta::assert_snapshot!(render("", &Isolation::None, "1.34.3", "3.6.10"));
}

#[test]
fn defaults_in_containers() {
    insta::assert_snapshot!(render("", &containers(true), "1.34.3", "3.6.10"));
}

#[test]
fn many_options_on_old_versions() {
    let config = "
options:
  kubeVersion: 1.29.4
  bindAddress: 0.0.0.0
  etcdPort: 2379
  etcdPrefix: /other
  kubeApiserverInsecurePort: 8080
  kubeAuthorization: false
  kubeFeatureGates: A=true
  kubeRuntimeConfig: api/all=true
  kubeAuditPolicy: audit.yaml
  kubeSchedulerConfig: scheduler.yaml
  disableQPSLimits: true
  heartbeatFactor: 0.5
  stages: [general, chaos]
  jobRunFor: 10s
  enableCRDs: [Logs]
components:
- {name: mine, binary: /bin/mine, links: [kube-apiserver], args: [--a=1], ports: [{port: 9000}]}
";
    insta::assert_snapshot!(render(config, &Isolation::None, "1.29.4", "3.4.16"));
}

fn args_of(plan: &Plan, component: &str, flag: &str) -> Vec<String> {
    let component = plan
        .config
        .components
        .iter()
        .find(|known| known.name == component)
        .unwrap();
    component
        .args
        .iter()
        .filter(|arg| arg.starts_with(flag))
        .cloned()
        .collect()
}

#[test]
fn a_simulator_that_cannot_be_contained_runs_beside_the_containers() {
    let plan = try_plan("", &containers(false), "1.34.3", "3.6.10").unwrap();
    let on_host: Vec<_> = plan
        .config
        .components
        .iter()
        .filter(|component| component.on_host)
        .collect();
    assert_eq!(
        (
            on_host.len(),
            on_host[0].name.as_str(),
            on_host[0].volumes.len()
        ),
        (1, SIMULATOR, 0)
    );
    assert_eq!(
        args_of(&plan, SIMULATOR, "--kubeconfig"),
        ["--kubeconfig=/w/clusters/demo/pki/token.kubeconfig"]
    );
    assert_eq!(
        args_of(&plan, SIMULATOR, "--node-name"),
        ["--node-name=host.docker.internal"]
    );
    assert_eq!(
        args_of(&plan, SIMULATOR, "--node-port"),
        ["--node-port=30004"]
    );
}

#[test]
fn extra_arguments_replace_defaults_and_add_up() {
    let config = "
options: {disableQPSLimits: false}
componentsPatches:
- name: kube-scheduler
  extraEnvs: [{name: GOGC, value: '100'}]
  extraArgs:
  - {key: leader-elect, value: true}
  - {key: x-repeated, value: 1}
  - {key: x-repeated, value: two}
  - {key: x-once, value: old}
  - {key: x-once, value: new, override: true}
  - {key: x-bare}
";
    let plan = try_plan(config, &Isolation::None, "1.34.3", "3.6.10").unwrap();
    assert_eq!(
        args_of(&plan, SCHEDULER, "--leader-elect"),
        ["--leader-elect=true"]
    );
    assert_eq!(
        args_of(&plan, SCHEDULER, "--x-"),
        [
            "--x-repeated=1",
            "--x-repeated=two",
            "--x-once=new",
            "--x-bare"
        ]
    );
    assert_eq!(args_of(&plan, SCHEDULER, "--kube-api-qps"), [""; 0]);
    let scheduler = plan
        .config
        .components
        .iter()
        .find(|component| component.name == SCHEDULER)
        .unwrap();
    let gogc: Vec<_> = scheduler
        .envs
        .iter()
        .filter(|env| env.name == "GOGC")
        .map(|env| &env.value)
        .collect();
    assert_eq!(gogc, ["100"]);
}

#[test]
fn extra_arguments_that_kwokctl_depends_on_set_their_options() {
    let config = "
options: {etcdPrefix: /given}
componentsPatches:
- {name: etcd, extraArgs: [{key: data-dir, value: /elsewhere}]}
- {name: kube-apiserver, extraArgs: [{key: etcd-prefix=/other}, {key: secure-port, value: 7001}]}
- {name: kube-scheduler, extraArgs: [{key: secure-port, value: '0'}]}
- {name: kwok-controller, extraArgs: [{key: server-address, value: '0.0.0.0:7002'}]}
";
    let plan = try_plan(config, &Isolation::None, "1.34.3", "3.6.10").unwrap();
    for (component, flag, value) in [
        (ETCD, "--data-dir", "/w/clusters/demo/etcd"),
        (APISERVER, "--etcd-prefix", "/other"),
        (APISERVER, "--secure-port", "7001"),
        (SCHEDULER, "--secure-port", "30006"),
        (SIMULATOR, "--server-address", "127.0.0.1:7002"),
    ] {
        assert_eq!(args_of(&plan, component, flag), [format!("{flag}={value}")]);
    }
    assert_eq!(plan.config.options.etcd_prefix.as_deref(), Some("/other"));
    assert_eq!(plan.warnings.len(), 3, "{:?}", plan.warnings);
}

#[test]
fn aggregator_routing_is_refused_where_it_cannot_reach_the_simulator() {
    let config = "
options: {enable: [metrics-server]}
componentsPatches: [{name: kube-apiserver, extraArgs: [{key: enable-aggregator-routing}]}]
";
    let error = try_plan(config, &Isolation::None, "1.33.4", "3.5.21").err();
    let error = error.unwrap().to_string();
    assert!(error.contains("--enable-aggregator-routing"), "{error}");
}

#[test]
fn refusals() {
    let refusal = |config: &str| {
        let error = try_plan(config, &Isolation::None, "1.34.3", "3.6.10")
            .err()
            .unwrap();
        format!(
            "{config}\n  {error}\n  hint: {}\n",
            error.way_out().unwrap_or("none")
        )
    };
    let configs = [
        "options: {disable: [etcd]}",
        "options: {enable: [promethus]}",
        "options: {enable: [metrics-server], disable: [kwok-controller]}",
        "options: {enableCRDs: [Stages]}",
        "options: {securePort: false}",
        "options: {bindAddress: localhost}",
        "options: {etcdQuotaBackendSize: lots}",
        "options: {heartbeatFactor: -1}",
        "componentsPatches: [{name: kube-schedular}]",
        "componentsPatches: [{name: kube-apiserver, extraArgs: [{key: secure-port, value: high}]}]",
        "components: [{name: ../x, binary: /bin/x}]",
        "components: [{name: x, image: x}]",
        "components: [{name: x, binary: /bin/x, links: [y]}]",
        "components: [{name: a, binary: /bin/x, links: [b]}, {name: b, binary: /bin/x, links: [a]}]",
    ];
    insta::assert_snapshot!(configs.map(refusal).concat());
}
