use kwok::Result;
use serde_json::{Value, json};

use super::file::File;
use super::objects::Pods;
use super::pools;
use super::source::Source;
use super::spec::Spec;
use super::work::{Row, Work};

const CLEAN: &str = "name,submit,duration,cpu,memory,gpu,replicas,priority
a,0,90,500m,1Gi,,,
b,30.5,3600,2,512Mi,1,4,-3
";

/// `spec` may name the file `data`.
fn with_file<T>(
    spec: &str,
    data: impl AsRef<[u8]>,
    read: impl Fn(&File, &Spec) -> Result<T>,
) -> Result<T> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("scenario.yaml");
    std::fs::write(
        &path,
        format!("apiVersion: kwok.sim/v1alpha1\nkind: Scenario\nspec:\n  {spec}"),
    )
    .unwrap();
    std::fs::write(directory.path().join("data"), data).unwrap();
    let (file, scenario) = File::read(&path)?;
    read(&file, &scenario.spec)
}

fn source(workload: &str, data: impl AsRef<[u8]>) -> Result<Source> {
    with_file(&format!("workloads: [{workload}]"), data, |file, spec| {
        Source::read(file, 0, &spec.workloads[0], 0)
    })
}

fn rows(source: &Source, seed: u64) -> Vec<(f64, Row)> {
    let row = |item: Result<_>| match item.unwrap() {
        (time, Work::Job(row)) => (time, row),
        other => panic!("{other:?}"),
    };
    source.work(seed).map(row).collect()
}

fn trace(data: impl AsRef<[u8]>) -> Result<Vec<(f64, Row)>> {
    source("{trace: {path: data}}", data).map(|source| rows(&source, 0))
}

#[test]
fn a_csv_as_people_save_it_gives_the_same_jobs() {
    let clean = trace(CLEAN).unwrap();
    let b = Row {
        name: "b".into(),
        duration: 3600.0,
        cpu: 2.into(),
        memory: (512 << 20).into(),
        gpu: 1,
        replicas: 4,
        priority: -3,
        ..Row::default()
    };
    assert_eq!((clean.len(), &clean[1]), (2, &(30.5, b)));
    let lines: Vec<&str> = CLEAN.lines().collect();
    let dated = |first: &str, second: &str| {
        CLEAN
            .replace("a,0,", &format!("a,{first},"))
            .replace("30.5", second)
    };
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN
            .replace(',', ";")
            .replace("30.5", "30,5")
            .replace("500m", "0,5"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace(lines[0], &lines[0].to_uppercase()),
        format!(
            "Jobs of Monday, by name\n\n{}\n,,,,,,,\n{}\n\n{}",
            lines[0], lines[2], lines[1]
        ),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        CLEAN
            .replace(",90,", ",1m 30s,")
            .replace("3600", "1:00:00")
            .replace(",4,", ",4.0,"),
        dated("2025-03-01T01:00:00+01:00", "2025-03-01T00:00:30.5Z"),
        dated("2025-03-01 09:00:00", "2025-03-01 09:00:30.5"),
        dated("1740787200", "1740787230.5"),
    ] {
        assert_eq!(trace(&text).expect(&text), clean, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(trace(utf16).unwrap(), clean);
}

#[test]
fn a_flawed_trace_is_refused_with_its_line_and_the_cause() {
    for (text, said) in [
        (
            CLEAN.replace("3600", "soon"),
            "data:3: duration: `soon` is not a length of time",
        ),
        (
            format!(
                "Title\n\n{}",
                CLEAN.replace("\nb,", "\n\n\nb,").replace("3600", "-1")
            ),
            "data:7: duration: `-1` is negative",
        ),
        (
            CLEAN.trim_end().replace("3600", ""),
            "data:3: duration: the cell is empty",
        ),
        (
            CLEAN.replace("3600", "\"3,600\""),
            "data:3: duration: `3,600` may have a decimal mark",
        ),
        (
            CLEAN.replace(',', ";").replace("3600", "3.600"),
            "`3.600` may have a decimal mark",
        ),
        (CLEAN.replace("3600", "3 600s"), "not a length of time"),
        (
            CLEAN.replace("3600", "3,600"),
            "data:3: the row has 9 cells",
        ),
        (CLEAN.replace("3600", "NaN"), "not a length of time"),
        (
            CLEAN.replace("1Gi", "1GB"),
            "data:2: memory: `1GB` is not a quantity",
        ),
        (
            CLEAN.replace(",1,4,", ",0.5,4,"),
            "gpu: `0.5` is not a whole number",
        ),
        (
            CLEAN.replace(",4,", ",0,"),
            "replicas: `0` is not a whole number from 1",
        ),
        (
            CLEAN.replace("30.5", "2025-03-01T00:00:00Z"),
            "data:3: submit: this is a date",
        ),
        (CLEAN.replace("30.5", "01/02/2025"), "is not a time"),
        (
            CLEAN.replace("duration", "runtime"),
            "data:1: there is no column `duration`",
        ),
        (
            CLEAN.replace("gpu", "GPUs"),
            "there is a column `gpus`, but no `gpu`",
        ),
        (CLEAN.replace("gpu", "cpu"), "two columns are `cpu`"),
        (
            format!("{CLEAN}Total,30.5,3690,,,1,4,\n"),
            "data:4: name: this row is the total",
        ),
        (CLEAN.repeat(2), "data:4: the header is repeated"),
        (CLEAN.replace("a,0", "\"a,0"), "the row has 1 cells"),
        ("name,submit,duration\n".to_owned(), "it holds no job"),
        ("a,0,60\n".to_owned(), "it has no header"),
        (String::new(), "it has no header"),
        (
            "1 0 0 60 1 -1 -1 1 60 -1 1 1 1 1 1 1 -1\n".to_owned(),
            "data:1: the line has 17 fields",
        ),
    ] {
        let error = trace(&text).expect_err(&text).to_string();
        assert!(error.contains(said), "{error}\nfor {text}");
    }
    let error = trace(b"name,submit,duration\ncaf\xe9,0,1\n").unwrap_err();
    assert!(
        error
            .to_string()
            .contains("data:2: the text is neither UTF-8"),
        "{error}"
    );
}

#[test]
fn swf_and_openb_are_recognised() {
    let swf = "; Computer: none
2 160 5 30 6 -1 -1 6 60 1024 1 7 1 1 1 1 -1 -1
3 170 5 -1 1 -1 -1 1 60 -1 5 7 1 1 1 1 -1 -1
1 100 0 9.5 -1 -1 -1 2 60 -1 1 7 1 1 1 1 -1 -1
";
    let shape = |(time, row): &(f64, Row)| {
        (
            *time,
            row.duration,
            row.replicas,
            row.cpu.millis(),
            row.memory.value() >> 20,
            row.gpu,
        )
    };
    let shapes = |rows: Vec<(f64, Row)>| rows.iter().map(shape).collect::<Vec<_>>();
    assert_eq!(
        shapes(trace(swf).unwrap()),
        [(0.0, 9.5, 2, 1000, 0, 0), (60.0, 30.0, 6, 1000, 1, 0)]
    );
    let wide = source("{trace: {path: data, processorsPerPod: 4}}", swf).unwrap();
    assert_eq!(shapes(rows(&wide, 0))[1], (60.0, 30.0, 2, 3000, 3, 0));

    let openb = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
p,1500,100,1,250,A|B,LS,Running,5000,5100,5040
q,1000,200,0,0,,BE,Pending,5010,5030,
";
    let pods = trace(openb).unwrap();
    assert_eq!(pods[0].1.gpu_models, ["A", "B"]);
    assert_eq!(
        shapes(pods),
        [(0.0, 60.0, 1, 1500, 100, 1), (10.0, 20.0, 1, 1000, 200, 0)]
    );
}

#[test]
fn a_simkube_trace_gives_objects_with_their_lifetimes() {
    use rmpv::Value as Packed;
    fn pack(value: &Value) -> Packed {
        match value {
            Value::Object(fields) => Packed::Map(
                fields
                    .iter()
                    .map(|(key, it)| (key.as_str().into(), pack(it)))
                    .collect(),
            ),
            Value::Array(items) => items.iter().map(pack).collect(),
            other => other
                .as_i64()
                .map_or_else(|| other.as_str().unwrap().into(), Packed::from),
        }
    }
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "n"},
        "spec": {"containers": [], "nodeName": "real", "restartPolicy": "Never"}});
    let events = json!([{"ts": 1000, "applied_objs": [pod]}, {"ts": 1090, "deleted_objs": [pod]}]);
    let lives = Packed::Map(vec![(
        u64::MAX.into(),
        pack(&json!([{"Finished": [1001, 1031]}])),
    )]);
    let whole = Packed::Map(vec![
        ("version".into(), 2.into()),
        ("events".into(), pack(&events)),
        (
            "pod_lifecycles".into(),
            Packed::Map(vec![(pack(&json!(["v1.Pod", "n/p"])), lives)]),
        ),
    ]);
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &whole).unwrap();
    let work: Vec<_> = source("{trace: {path: data}}", &bytes)
        .unwrap()
        .work(0)
        .map(Result::unwrap)
        .collect();
    let [(0.0, Work::Apply(applied)), (90.0, Work::Delete(_))] = &work[..] else {
        panic!("{work:?}")
    };
    assert_eq!(
        applied["metadata"]["annotations"]["kwok.sim/run-for"],
        "30s"
    );
    assert!(applied["spec"]["nodeName"].is_null());
    for cut in 1..bytes.len() {
        assert!(
            source("{trace: {path: data}}", &bytes[..cut]).is_err(),
            "{cut}"
        );
    }
}

#[test]
fn generators_follow_their_seed_and_their_distributions() {
    for (distribution, mean) in [
        ("constant: 1m", 60.0),
        ("exponential: {mean: 100}", 100.0),
        ("uniform: {min: 10, max: 30}", 20.0),
        (
            "logNormal: {median: 100, sigma: 0.5}",
            100.0 * 0.125f64.exp(),
        ),
        ("pareto: {min: 10, max: 100, shape: 2}", 200.0 / 11.0),
    ] {
        let workload = format!(
            "{{at: 5, generate: {{jobs: 10000, arrival: {{{distribution}}}, duration: {{{distribution}}}, sizes: [{{weight: 3}}, {{gpu: 1}}]}}}}"
        );
        let source = source(&workload, "").unwrap();
        let jobs = rows(&source, 1);
        let average =
            |of: fn(&Row) -> f64| jobs.iter().map(|(_, row)| of(row)).sum::<f64>() / 10000.0;
        assert!(
            (average(|row| row.duration) / mean - 1.0).abs() < 0.03,
            "{distribution}"
        );
        assert!(
            (jobs[9999].0 / 10000.0 / mean - 1.0).abs() < 0.03,
            "{distribution}"
        );
        assert!((average(|row| row.gpu.into()) - 0.25).abs() < 0.02);
        assert!(jobs[0].0 == 5.0 && jobs == rows(&source, 1) && jobs != rows(&source, 2));
    }
}

#[test]
fn a_row_becomes_a_job_or_whatever_its_template_says() {
    let made = |extra: &str| {
        let source = source(
            &format!("{{trace: {{path: data}}, {extra}}}"),
            CLEAN.replace("\nb,", "\n7 Ü/{{x}},"),
        )?;
        source.objects(&rows(&source, 0)[1].1, 9)
    };
    let (objects, pods) = made("patch: {metadata: {labels: {queue: a}}}").unwrap();
    let (job, pod) = (&objects[0], &objects[0]["spec"]["template"]);
    assert_eq!(
        job["metadata"],
        json!({"name": "job-7-x-9", "labels": {"queue": "a", "kwok.sim/job": "9"}})
    );
    assert_eq!(
        pod["metadata"]["annotations"]["kwok.sim/run-for"],
        "3600.000s"
    );
    assert_eq!(pod["spec"]["priorityClassName"], "priority-minus-3");
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"],
        json!({"nvidia.com/gpu": "1"})
    );
    assert_eq!(pods, Pods::each(4));

    let group = r#"template: "{apiVersion: x/v1, kind: Group, metadata: {name: {{ .name }} }, spec: {tasks: [ {template: {{ toJson .job.spec.template }} } ]}}""#;
    let (objects, pods) = made(group).unwrap();
    assert_eq!(
        objects[0]["spec"]["tasks"][0]["template"]["metadata"]["labels"]["kwok.sim/job"],
        "9"
    );
    assert_eq!(pods, Pods::each(4));
    for (extra, said) in [
        (
            group.replace(".name", ".nmae"),
            "a field that a job does not have",
        ),
        (
            group.replace("toJson .job.spec.template", "1"),
            "no object holds a pod",
        ),
        (group.replace("kind: Group,", ""), "the object has no kind"),
    ] {
        let error = made(&extra).unwrap_err().to_string();
        assert!(
            error.contains("scenario.yaml:4") && error.contains(said),
            "{error}"
        );
    }
}

#[test]
fn pools_come_from_files_and_variants_change_them() {
    let nodes = |pool: &str, data: &str| {
        let spec = format!(
            "nodePools: [{pool}]\n  variants: [{{name: v, nodePools: [{{name: p, labels: {{x: y1}}}}]}}]"
        );
        let pools = with_file(&spec, data, |file, spec| {
            let base = pools::changed(file, &[], "spec.nodePools", &spec.node_pools)?;
            pools::changed(
                file,
                &base,
                "spec.variants[0].nodePools",
                &spec.variants[0].node_pools,
            )
        });
        let pool = &pools.unwrap()[0];
        (0..pool.replicas())
            .map(|index| pool.node(index))
            .collect::<Vec<_>>()
    };
    let plain = nodes(
        "{name: p, replicas: 3, zones: [a, b], taints: [{key: k, effect: NoSchedule}]}",
        "",
    );
    let labels = |node: &Value| {
        ["topology.kubernetes.io/zone", "kwok.sim/pool", "x"]
            .map(|key| node["metadata"]["labels"][key].clone())
    };
    assert_eq!(
        plain.iter().map(labels).collect::<Vec<_>>(),
        [["a", "p", "y1"], ["b", "p", "y1"], ["a", "p", "y1"]]
    );
    assert_eq!(plain[2]["spec"]["taints"][0]["effect"], "NoSchedule");

    let openb = nodes(
        "{name: p, path: data}",
        "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,1024,2,T4\n",
    );
    assert_eq!(
        openb[0]["status"]["allocatable"],
        json!({"cpu": "8000m", "memory": "1024Mi", "nvidia.com/gpu": "2", "pods": "110"})
    );

    let exported = nodes(
        "{name: p, path: data}",
        "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Node, metadata: {name: real, uid: u},
          spec: {providerID: cloud, taints: [{key: node.kubernetes.io/unreachable}, {key: own}]},
          status: {allocatable: {cpu: 3}, addresses: [{address: 192.0.2.7}]}}]}",
    );
    assert_eq!(exported[0]["spec"], json!({"taints": [{"key": "own"}]}));
    assert_eq!(exported[0]["status"]["allocatable"]["cpu"], 3);
    assert!(exported[0]["status"]["addresses"].is_null());
}

/// With the end-to-end test, in which a cluster agrees with such a simulation, this ties runs to the theory.
#[test]
fn a_long_generated_queue_waits_as_erlang_c_says() {
    let workload = "{generate: {jobs: 200000, arrival: {exponential: {mean: 20}}, duration: {exponential: {mean: 24}}}}";
    let (mut free, mut waited) = ([0.0f64; 2], 0.0);
    for (submit, row) in rows(&source(workload, "").unwrap(), 1) {
        free.sort_by(f64::total_cmp);
        waited += (free[0] - submit).max(0.0);
        free[0] = free[0].max(submit) + row.duration;
    }
    // Two servers at a load of 0.6 keep a job waiting for 0.6² / (1 - 0.6²) of its duration.
    assert!((waited / 200_000.0 / 13.5 - 1.0).abs() < 0.05, "{waited}");
}
