use std::path::{Path, PathBuf};

use kwok_api::config::{self, CONFIG_API_VERSION, RESOURCE_API_VERSION};
use serde_json::json;

fn write(directory: &Path, name: &str, text: &str) -> PathBuf {
    let path = directory.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    path
}

fn stage(name: &str) -> String {
    format!("apiVersion: {RESOURCE_API_VERSION}\nkind: Stage\nmetadata: {{name: {name}}}\n")
}

#[test]
fn the_default_file_comes_first_and_later_files_win() {
    let home = tempfile::tempdir().unwrap();
    let head = format!("apiVersion: {CONFIG_API_VERSION}\nkind: KwokctlConfiguration\n");
    let body = "options:\n  a: 1\n  b: [1]\ncomponents:\n- {name: x, user: u}\n";
    let default = write(
        home.path(),
        "kwok.yaml",
        &format!("{head}{body}---\n{}", stage("s")),
    );
    let body = "options:\n  b: [2]\ncomponents:\n- {name: z}\n- {name: x, image: i}\n";
    let extra = write(home.path(), "extra.yaml", &format!("{head}{body}"));

    let config = config::load(home.path(), &[&extra, &default]).unwrap();
    assert_eq!(config.of_kind("Stage").count(), 1);
    let merged = config.merged("KwokctlConfiguration").unwrap();
    assert_eq!(merged.value["options"], json!({"a": 1, "b": [2]}));
    let components = json!([{"name": "x", "user": "u", "image": "i"}, {"name": "z"}]);
    assert_eq!(merged.value["components"], components);
    assert_eq!(
        merged.error("options.a", "").label(),
        default.to_str().unwrap()
    );
    assert_eq!(
        merged.error("options.b", "").label(),
        extra.to_str().unwrap()
    );
}

#[test]
fn unknown_kinds_warn_and_missing_files_fail() {
    let home = tempfile::tempdir().unwrap();
    let file = write(
        home.path(),
        "a.yaml",
        "kind: Stag\n---\nkind: Stage\napiVersion: v1\n",
    );
    let config = config::load(home.path(), &[file]).unwrap();
    assert_eq!((config.documents.len(), config.warnings.len()), (1, 2));
    assert_eq!(
        config.warnings[0].hint_text(),
        Some("did you mean `Stage`?")
    );
    let error = config::load(home.path(), &["absent.yaml"]).unwrap_err();
    assert!(error.to_string().starts_with("absent.yaml: cannot be read"));
}

#[test]
fn directories_are_kustomizations() {
    let root = tempfile::tempdir().unwrap();
    write(
        root.path(),
        "top/kustomization.yaml",
        "resources:\n- ../base\n- b.yaml\n",
    );
    write(root.path(), "top/b.yaml", &stage("b"));
    write(
        root.path(),
        "base/kustomization.yaml",
        "resources: [a.yaml]\n",
    );
    write(root.path(), "base/a.yaml", &stage("a"));
    let documents = config::read(root.path().join("top")).unwrap();
    assert_eq!(
        documents.iter().map(|d| d.name()).collect::<Vec<_>>(),
        ["a", "b"]
    );

    write(
        root.path(),
        "base/kustomization.yaml",
        "resources: [../top]\n",
    );
    let error = config::read(root.path().join("top")).unwrap_err();
    assert_eq!(error.message(), "the kustomization includes itself");

    let read = |text: &str| {
        write(root.path(), "base/kustomization.yaml", text);
        config::read(root.path().join("base"))
    };
    for (text, count) in [
        ("", 0),
        ("resources:\n", 0),
        (
            "\u{feff}---\r\nkind: Kustomization\r\nbases: [a.yaml]\r\n---\r\n",
            1,
        ),
        ("{\n\t\"resources\": [\"a.yaml\"]\n}", 1),
    ] {
        assert_eq!(read(text).unwrap().len(), count, "{text}");
    }
    for (text, line, words) in [
        ("# Ours\nresources: a.yaml\n", 2, "expected a sequence"),
        (
            "resources:\n- a.yaml\n- {path: b}\n",
            3,
            "expected a string",
        ),
        ("resources:\n- a.yaml\n- gone.yaml\n", 3, "not a local file"),
        ("resources:\n\t- a.yaml\n", 2, "a tab"),
        ("- a.yaml\n", 1, "expected a mapping"),
    ] {
        let error = read(text).unwrap_err();
        assert!(
            error.label().ends_with("base/kustomization.yaml"),
            "{error}"
        );
        assert!(
            error.line() == Some(line) && error.message().contains(words),
            "{error}"
        );
    }
}
