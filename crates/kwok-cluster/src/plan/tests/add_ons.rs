//! Add-ons, and the policies and placeholders that they share with the user's own components.

use super::*;

fn on_host(config: &str) -> Result<Plan> {
    try_plan(config, &Isolation::None, "1.34.3", "3.6.10")
}

fn objects_in(plan: &Plan, file: &str) -> Vec<Value> {
    let batch = plan.steps.iter().find_map(|step| match step {
        Step::WriteManifests { path, objects } if path.ends_with(file) => Some(objects.clone()),
        _ => None,
    });
    batch.unwrap_or_default()
}

#[test]
fn every_shipped_add_on_can_be_planned_without_a_warning() {
    let catalog = Catalog::embedded();
    assert!(catalog.names().count() >= 2);
    for name in catalog.names() {
        let config = format!("options: {{enable: [{name}]}}");
        let plan = try_plan(&config, &containers(true), "1.34.3", "3.6.10").unwrap();
        assert_eq!(plan.warnings, [""; 0], "{name}");
    }
}

#[test]
fn the_file_of_prometheus_agrees_with_the_released_constant() {
    let (_, policies) = Catalog::embedded()
        .read("prometheus", &mut Vec::new())
        .unwrap()
        .unwrap();
    let program = policies["prometheus"].program.as_ref().unwrap();
    let variable = crate::plan::add_ons::variable("prometheus", "binary");
    let program = crate::artifacts::Program::declared(program, &variable).unwrap();
    assert_eq!(program, crate::artifacts::Program::PROMETHEUS);
}

#[test]
fn the_metrics_api_follows_the_simulator_and_the_version() {
    let planned = |isolation: &Isolation, version| {
        let plan = try_plan(
            "options: {enableMetricsServer: true}",
            isolation,
            version,
            "3.6.10",
        )
        .unwrap();
        assert_eq!(plan.config.components.len(), 5, "it has no process");
        let objects = objects_in(&plan, "kwok-controller.after-start.json");
        let service = &objects.last().unwrap()["spec"]["service"];
        (
            objects.len(),
            objects[1]["spec"]["externalName"].clone(),
            service["port"].clone(),
        )
    };
    assert_eq!(
        planned(&Isolation::None, "1.36.1"),
        (3, json!("localhost"), json!(30004))
    );
    assert_eq!(
        planned(&containers(true), "1.37.0"),
        (4, json!("kwok-demo-kwok-controller"), json!(10247))
    );
    assert_eq!(
        planned(&containers(false), "1.34.3"),
        (3, json!("host.docker.internal"), json!(30004))
    );
    let by_port = on_host("options: {metricsServerPort: 4443}").unwrap();
    assert_eq!(
        args_of(&by_port, SIMULATOR, "--enable-metrics-api"),
        [""; 0]
    );
}

#[test]
fn a_file_turns_a_missing_add_on_into_one_that_runs_where_it_can() {
    let mut catalog = Catalog::embedded();
    let file = "
components:
- name: jaeger
  program: {name: all-in-one, version: 1.76.0, image: 'example.com/jaeger:{n}'}
  args: [--listen=$(kwok.listen ui)]
  ports: [{name: ui, port: 16686}, {name: otlp, port: 4317}]
  freePorts: true
componentsPatches:
- {name: etcd, extraArgs: [{key: trace-to, value: $(kwok.address jaeger/otlp)}]}
";
    catalog.insert("jaeger", "jaeger.yaml".into(), document(file).into());
    let planned =
        |config, isolation| plan_with(&catalog, config, isolation, "1.34.3", "3.6.10").unwrap();

    let in_containers = containers(true);
    let plan = planned("options: {jaegerPort: 7000}", &in_containers);
    assert_eq!(
        args_of(&plan, ETCD, "--trace-to"),
        ["--trace-to=kwok-demo-jaeger:4317"]
    );
    assert_eq!(plan.config.components[5].ports[0].host_port, 7000);

    let plan = planned(
        "options: {jaegerPort: 7000, jaegerBinary: /bin/jaeger}",
        &Isolation::None,
    );
    assert_eq!(
        args_of(&plan, "jaeger", "--listen"),
        ["--listen=127.0.0.1:7000"]
    );
    assert_eq!(
        args_of(&plan, ETCD, "--trace-to"),
        ["--trace-to=127.0.0.1:30008"]
    );

    let plan = planned("options: {jaegerPort: 7000}", &Isolation::None);
    assert_eq!(args_of(&plan, ETCD, "--trace-to"), [""; 0]);
    assert_eq!(
        plan.warnings,
        [
            "the add-on jaeger is left out: it needs a container runtime, or its program in KWOK_JAEGER_BINARY"
        ]
    );
}

#[test]
fn a_shell_substitution_is_no_placeholder() {
    let plan =
        on_host("components: [{name: x, binary: /bin/x, args: ['$(id) {{ .A }}']}]").unwrap();
    assert_eq!(args_of(&plan, "x", ""), ["$(id) {{ .A }}"]);
}

#[test]
fn the_stored_policies_are_those_that_an_older_cluster_is_given() {
    let plan =
        on_host("options: {enable: [metrics-server, prometheus], kubeApiserverInsecurePort: 80}")
            .unwrap();
    let documents = yaml::read_documents(plan.config_text.as_bytes(), "kwok.yaml").unwrap();
    let (
        config,
        kwokctl::Additions {
            policies: mut stored,
            ..
        },
        _,
    ) = kwokctl::read(&Config::from_documents(documents).unwrap()).unwrap();
    let prometheus = stored.get_mut("prometheus").unwrap();
    (prometheus.program, prometheus.free_ports) = Default::default();
    assert_eq!(built_in::implied_policies(&config.components), stored);
}

#[test]
fn mistakes_are_refused() {
    for (fields, expected) in [
        (
            "args: [$(kwok.kubeconfg)]",
            "x: $(kwok.kubeconfg): unknown placeholder",
        ),
        ("args: ['$(kwok.port http']", "no closing parenthesis"),
        ("args: [$(kwok.port etcd/htp)]", "unknown port"),
        ("args: [$(kwok.host y/http)]", "unknown component"),
        ("args: [$(kwok.file a)]", "unknown file"),
        ("args: [$(kwok.pki ../kwok.yaml)]", "unknown file"),
        ("args: [$(kwok.certificate a)]", "unknown certificate"),
        ("args: [$(kwok.caBundle)]", "only for manifests"),
        ("files: {../a: text}", "cannot be the name of a file"),
        ("files: {kwok.yaml: text}", "is taken"),
        (
            "certificates: [{name: a/b}]",
            "cannot be the name of a certificate",
        ),
        ("sockets: [/run/x.sock]", "not in the cluster's directory"),
        (
            "manifests: {afterStart: [{kind: Pod}]}",
            "needs an apiVersion",
        ),
        (
            "manifests: {afterStart: [{kind: $(kwok.dataDir)}]}",
            "only for arguments",
        ),
        (
            "program: {name: x, version: '1.0'}",
            "needs a `release` or an `image`",
        ),
        (
            "program: {name: x, version: '1.0', image: x}",
            "and also a `binary`",
        ),
        ("servedBy: kube-apiserver", "has no process"),
        (
            "freePorts: true, ports: [{name: a}, {name: b}]",
            "the same number",
        ),
        ("servedBy: y", "which is no component"),
        ("role: boss", "is not one of store, api, webhook"),
        ("readiness: {authority: mine}", "unknown file"),
    ] {
        let config = format!("components: [{{name: x, binary: /bin/x, {fields}}}]");
        let error = on_host(&config).err().expect(fields);
        assert!(error.to_string().contains(expected), "{fields}: {error}");
        assert_eq!(error.kind(), kwok_api::ErrorKind::Input, "{fields}");
    }
}

fn images(config: &str) -> Vec<String> {
    let documents = yaml::read_documents(document(config).as_bytes(), "test.yaml").unwrap();
    let (config, added, _) = kwokctl::read(&Config::from_documents(documents).unwrap()).unwrap();
    let platform = Platform {
        add_ons: &Catalog::embedded(),
        has_containers: true,
        provided: &[],
    };
    let settings = Settings::resolve(config, &added, &[], &platform).unwrap();
    let needs = needs::needs(&settings).unwrap().into_iter();
    needs.filter_map(|(_, need)| need.image).collect()
}

#[test]
fn upstreams_options_choose_the_images() {
    assert_eq!(
        images("options: {kueuevizPort: 7000, kueueVersion: v0.17.0, kueueImagePrefix: m/k}"),
        ["kueue", "kueueviz-backend", "kueueviz-frontend"].map(|it| format!("m/k/{it}:v0.17.0"))
    );
    assert_eq!(
        images("options: {enable: [scheduler-plugins], schedulerPluginsControllerImage: mine}"),
        [
            "registry.k8s.io/scheduler-plugins/kube-scheduler:v0.34.7",
            "mine"
        ]
    );
    let config = "options: {kueuevizPort: 7000}";
    let plan = try_plan(config, &containers(true), "1.34.3", "3.6.10").unwrap();
    assert_eq!(
        plan.config.components.last().unwrap().ports[0].host_port,
        7000
    );
    let config = "options: {enable: [scheduler-plugins], schedulerPluginsBinary: /bin/x}";
    let error = on_host(config).err().unwrap();
    assert!(error.way_out().unwrap().contains("--kube-scheduler-binary"));
}

#[test]
fn etcd_gets_the_tracing_flags_that_its_version_has() {
    let config = "options: {jaegerPort: 7000, jaegerOtlpGrpcPort: 7001}";
    for (version, expected) in [
        ("3.5.10", None),
        ("3.5.11", Some("--experimental-distributed-tracing-address")),
        ("3.6.0", Some("--distributed-tracing-address")),
    ] {
        let plan = try_plan(config, &Isolation::None, "1.34.3", version).unwrap();
        let mut args = args_of(&plan, ETCD, "").into_iter();
        let address = args.find(|it| it.contains("tracing-address"));
        let expected = expected.map(|flag| format!("{flag}=127.0.0.1:7001"));
        assert_eq!(address.as_deref(), expected.as_deref());
        assert_eq!(
            args_of(&plan, SIMULATOR, "--tracing-endpoint"),
            ["--tracing-endpoint=127.0.0.1:7001"]
        );
    }
}
