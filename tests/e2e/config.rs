//! `kwokctl config`, and the ways of passing configuration.

use kwok_api::yaml;
use kwok_tests::{Sandbox, corpus};
use serde_json::Value;

const HEAD: &str = "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlConfiguration\n";
const STAGE: &str = "apiVersion: kwok.x-k8s.io/v1alpha1\nkind: Stage\nmetadata: {name: nothing}\n\
    spec: {resourceRef: {apiGroup: v1, kind: Pod}, selector: {}}\n";

fn documents(text: &str) -> Vec<Value> {
    let documents = yaml::read_documents(text.as_bytes(), "output").unwrap();
    documents
        .into_iter()
        .map(|document| document.value)
        .collect()
}

#[test]
fn view_merges_files_variables_and_defaults() {
    let sandbox = Sandbox::new();
    sandbox.write(
        sandbox.workdir().join("kwok.yaml"),
        format!("{HEAD}options: {{etcdPort: 1, kubeSchedulerPort: 1}}\n"),
    );
    sandbox.write(
        sandbox.home().join("mine.yaml"),
        format!("{STAGE}---\n{HEAD}options: {{etcdPort: '2', etcdPrefx: /x}}\n"),
    );
    let output = sandbox
        .kwokctl("config view --config=~/mine.yaml -c -")
        .stdin(format!(
            "{HEAD}options: {{kubeApiserverPort: 3, kwokControllerPort: 3}}\n"
        ))
        .env("KWOK_CONTROLLER_PORT", "4")
        .run()
        .success();
    let shown = documents(&output.stdout);
    let options = &shown[0]["options"];
    let ports = [
        "kubeSchedulerPort",
        "etcdPort",
        "kubeApiserverPort",
        "kwokControllerPort",
    ];
    assert_eq!(ports.map(|port| options[port].clone()), [1, 2, 3, 4]);
    assert_eq!(options["etcdPrefix"], "/registry");
    assert_eq!(shown[1]["kind"], "Stage");
    assert!(
        output.stderr.contains("mine.yaml:8:")
            && output.stderr.contains("did you mean `etcdPrefix`?"),
        "{}",
        output.stderr
    );

    let substituted = sandbox
        .command("bash")
        .words("-c 'kwokctl config view -c <(cat ~/mine.yaml)'")
        .ok();
    assert_eq!(documents(&substituted)[0]["options"]["etcdPort"], 2);
}

#[test]
fn kustomizations_with_transformers_are_built() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "stages/kustomization.yaml",
        "namePrefix: my-\nresources: [stage.yaml]\n",
    );
    sandbox.write("stages/stage.yaml", STAGE);
    let shown = documents(&sandbox.kwokctl("config view -c stages").ok());
    assert_eq!(shown.last().unwrap()["metadata"]["name"], "my-nothing");
}

#[test]
fn tidy_convert_and_reset_lose_nothing_unasked() {
    let sandbox = Sandbox::new();
    let default = sandbox.workdir().join("kwok.yaml");
    let foreign = "kind: Note\ntext: keep me\n";
    sandbox.write(
        &default,
        format!("{foreign}---\n{HEAD}options: {{etcdPort: 1, fromTheFuture: true}}\n"),
    );
    sandbox.write(
        "more.yaml",
        format!("{STAGE}---\n{HEAD}options: {{kubeSchedulerPort: 2}}\n"),
    );
    let before = sandbox.read(&default);
    assert!(
        sandbox
            .kwokctl("config tidy -c more.yaml --dry-run")
            .ok()
            .starts_with("cat <<")
    );
    assert_eq!(sandbox.read(&default), before);
    for _ in 0..2 {
        sandbox.kwokctl("config tidy -c more.yaml").ok();
        let tidied = documents(&sandbox.read(&default));
        let kinds: Vec<&Value> = tidied.iter().map(|document| &document["kind"]).collect();
        assert_eq!(kinds, ["KwokctlConfiguration", "Note", "Stage"]);
        assert_eq!(
            tidied[0]["options"],
            serde_json::json!({"etcdPort": 1, "fromTheFuture": true, "kubeSchedulerPort": 2})
        );
    }

    sandbox.write(
        "old.yaml",
        format!("kind: KwokctlConfiguration\r\noptions: {{etcdPort: 5}}\r\n---\r\n{foreign}"),
    );
    let converted = format!("{HEAD}options:\n  etcdPort: 5\n---\n{foreign}");
    assert_eq!(
        sandbox.kwokctl("config convert old.yaml absent.yaml").ok(),
        converted
    );
    sandbox.kwokctl("config convert --write old.yaml").ok();
    assert_eq!(sandbox.read("old.yaml"), converted);

    // A default file that cannot be read stops everything but the command that removes it.
    sandbox.write(&default, "options:\n\tetcdPort: 1\n");
    assert!(
        sandbox
            .kwokctl("config view")
            .fails()
            .contains("kwok.yaml:2:1: a tab is used for indentation")
    );
    sandbox.kwokctl("config reset").ok();
    assert!(!default.exists());
    sandbox.kwokctl("config reset").ok();
}

#[test]
fn view_takes_other_projects_files() {
    let Some(directory) = corpus("users") else {
        return;
    };
    let sandbox = Sandbox::new();
    let files = std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = files
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "yaml")
        })
        .collect();
    assert!(!files.is_empty());
    for file in files {
        let shown = sandbox.kwokctl("config view -c").arg(&file).ok();
        let again = sandbox.kwokctl("config view -c -").stdin(&shown).ok();
        assert_eq!(shown, again, "{}", file.display());
    }
}
