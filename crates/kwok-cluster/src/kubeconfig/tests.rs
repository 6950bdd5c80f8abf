use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;

const THEIRS: &str = "\
# Work clusters. Ask before changing.
apiVersion: v1
kind: Config
clusters: # all of them
  - name: prod
    cluster:
      server: https://prod.example
      extensions:
        - name: note
          extension: {enabled: \"yes\", mode: 0644}

  # retired, but kept
  - {name: old, cluster: {server: 'https://old.example'}}
# Contexts
contexts:
- context: {cluster: prod, user: me}
  name: prod
current-context: \"\" # chosen by hand
users:
- name: me
  user:
    exec:
      args:
      - |
        - not an item
future-field: kept
";

fn entry(name: &str) -> Entry {
    Entry {
        name: name.to_owned(),
        server: "https://127.0.0.1:32766".to_owned(),
        certificate_authority: Some(Pem::File("/a b/#1: ca.crt".into())),
        client_key: Some(Pem::Inline("key".to_owned())),
        ..Entry::default()
    }
}

fn with_file(content: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf, UserKubeconfig) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config");
    std::fs::write(&path, content).unwrap();
    (
        directory,
        path.clone(),
        UserKubeconfig::from_files(vec![path]).unwrap(),
    )
}

fn value(path: &Path) -> Value {
    edit::parse(path, &read(path).unwrap()).unwrap().unwrap()
}

fn names(path: &Path) -> Vec<Value> {
    value(path)["contexts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["name"].clone())
        .collect()
}

#[test]
fn adding_and_removing_gives_the_same_bytes_back() {
    for text in [
        THEIRS.to_owned(),
        THEIRS.replace('\n', "\r\n"),
        format!("\u{feff}{THEIRS}"),
    ] {
        let (directory, path, kubeconfig) = with_file(&text);
        kubeconfig
            .add(&Entry {
                server: "https://stale".to_owned(),
                ..entry("kwok-a")
            })
            .unwrap();
        kubeconfig.add(&entry("kwok-a")).unwrap();
        let config = value(&path);
        assert_eq!(config["current-context"], "kwok-a");
        assert_eq!(
            config["clusters"][2]["cluster"],
            json!({"server": "https://127.0.0.1:32766", "certificate-authority": "/a b/#1: ca.crt"})
        );
        assert_eq!(
            config["users"][1],
            json!({"name": "kwok-a", "user": {"client-key-data": "a2V5"}})
        );
        kubeconfig.remove("kwok-a").unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}

#[test]
fn other_styles_keep_their_meaning() {
    let utf16: Vec<u8> = "\u{feff}contexts:\n- name: 'on'\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for text in [
        &b"{\"contexts\": [{\"name\": \"on\"}]}"[..],
        b"contexts: [{name: 'on'}]\nusers: null",
        &utf16,
    ] {
        let (_directory, path, kubeconfig) = with_file(text);
        kubeconfig.add(&entry("kwok-a")).unwrap();
        assert_eq!(names(&path), ["on", "kwok-a"]);
        kubeconfig.remove("kwok-a").unwrap();
        assert_eq!(names(&path), ["on"]);
    }
    let (_directory, path, kubeconfig) = with_file("# nothing yet");
    kubeconfig.add(&entry("kwok-a")).unwrap();
    assert!(
        read(&path)
            .unwrap()
            .starts_with(b"# nothing yet\napiVersion: v1\n")
    );
}

#[test]
fn what_is_not_a_kubeconfig_is_left_alone() {
    for text in ["a: [", "- a", "kind: Pod", "clusters: 3", "a: 1\n---\nb: 2"] {
        let (_directory, path, kubeconfig) = with_file(text);
        assert!(
            matches!(kubeconfig.check(), Err(Error::Malformed { .. })),
            "{text}"
        );
        assert!(
            matches!(
                kubeconfig.add(&entry("kwok-a")),
                Err(Error::Malformed { .. })
            ),
            "{text}"
        );
        kubeconfig.remove("kwok-a").unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
    assert_eq!(UserKubeconfig::locate(Some("".as_ref())), None);
    assert_eq!(UserKubeconfig::locate(Some("/dev/null".as_ref())), None);
}

#[test]
fn links_and_modes_are_kept() {
    let directory = tempfile::tempdir().unwrap();
    let (link, real) = (
        directory.path().join("link"),
        directory.path().join("dotfiles/config"),
    );
    symlink("dotfiles/config", &link).unwrap();
    let kubeconfig = UserKubeconfig::from_files(vec![link.clone()]).unwrap();
    let mode = || real.metadata().unwrap().mode() & 0o777;
    kubeconfig.add(&entry("kwok-a")).unwrap();
    assert_eq!(mode(), 0o600);
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    kubeconfig.add(&entry("kwok-b")).unwrap();
    assert_eq!(mode(), 0o640);
    assert!(link.is_symlink());
    kubeconfig.remove("kwok-a").unwrap();
    assert_eq!(value(&real)["current-context"], "kwok-b");
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o400)).unwrap();
    assert!(
        kubeconfig
            .remove("kwok-b")
            .unwrap_err()
            .to_string()
            .contains("read-only")
    );
}

#[test]
fn a_list_is_edited_as_kubectl_would() {
    let (directory, first, _) = with_file(THEIRS);
    let [missing, last] = ["missing", "last"].map(|name| directory.path().join(name));
    std::fs::write(&last, entry("kwok-old").to_yaml()).unwrap();
    let list = std::env::join_paths([&missing, &PathBuf::new(), &first, &last]).unwrap();
    let kubeconfig = UserKubeconfig::locate(Some(&list)).unwrap();
    kubeconfig.add(&entry("kwok-a")).unwrap();
    kubeconfig.remove("kwok-old").unwrap();
    assert_eq!(names(&first), ["prod", "kwok-a"]);
    assert!(names(&last).is_empty());
    assert!(!missing.exists());
}

#[test]
fn simultaneous_edits_are_all_kept_despite_a_dead_writers_lock() {
    let (_directory, path, kubeconfig) = with_file(THEIRS);
    std::fs::write(path.with_added_extension("lock"), lock::MARK).unwrap();
    std::thread::scope(|scope| {
        for number in 0..16 {
            let kubeconfig = &kubeconfig;
            scope.spawn(move || kubeconfig.add(&entry(&format!("kwok-{number}"))).unwrap());
        }
    });
    assert_eq!(names(&path).len(), 17);
}

#[test]
fn kubectls_lock_is_waited_for() {
    let (_directory, path, kubeconfig) = with_file(THEIRS);
    let lock = path.with_added_extension("lock");
    std::fs::write(&lock, "").unwrap();
    let editor = std::thread::spawn(move || kubeconfig.add(&entry("kwok-a")));
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(names(&path), ["prod"]);
    std::fs::remove_file(lock).unwrap();
    editor.join().unwrap().unwrap();
    assert_eq!(names(&path), ["prod", "kwok-a"]);
}
