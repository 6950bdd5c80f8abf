//! The guides, followed to the letter.

use kwok_tests::{Cluster, python_with, repository};
use regex::Regex;

/// A page's `sh` blocks as one script, and the lines of its `text` blocks. A block after "… as `NAME`:" is
/// saved under that name.
fn read(page: &str) -> (String, Vec<&str>) {
    let (mut script, mut shown) = (String::new(), Vec::new());
    let parts: Vec<&str> = page.split("\n```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, body) = pair[1].split_once('\n').unwrap();
        let name = pair[0]
            .trim_end()
            .strip_suffix("`:")
            .and_then(|text| text.rsplit_once(" as `"));
        match (name, language) {
            (Some((_, name)), _) => {
                script += &format!("cat > {name} <<'END_OF_FILE'\n{body}\nEND_OF_FILE\n")
            }
            (None, "sh") => script += &format!("{body}\n"),
            (None, "text") => shown.extend(body.lines()),
            _ => {}
        }
    }
    (script, shown)
}

/// Every command must succeed, and print what the page shows, in that order. There `…` stands for any text.
#[track_caller]
fn follow(guide: &str) {
    follow_after("", guide);
}

#[track_caller]
fn follow_after(preparation: &str, guide: &str) {
    let page = std::fs::read_to_string(repository(&format!("docs/{guide}.md"))).unwrap();
    let (script, shown) = read(&page);
    let sandbox = Cluster::unborn();
    let script = sandbox.write("guide.sh", format!("{preparation}\n{script}"));
    let printed = sandbox
        .command("bash")
        .words("-euxo pipefail")
        .arg(script)
        .ok();
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut lines = printed.lines().map(squeezed);
    assert!(!shown.is_empty());
    for line in shown {
        let pattern = regex::escape(&squeezed(line)).replace('…', ".*");
        let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
        assert!(
            lines.any(|it| pattern.is_match(&it)),
            "no `{line}` in:\n{printed}"
        );
    }
    assert_eq!(
        sandbox.kwokctl("get clusters").ok(),
        "",
        "a cluster is left"
    );
}

#[test]
fn getting_started() {
    follow("getting-started");
}

#[test]
fn compare_schedulers() {
    follow("guides/compare-schedulers");
}

#[test]
fn test_an_operator() {
    let activate = python_with(&["kubernetes==37.0.2", "pytest==8.4.2"]).join("activate");
    let preparation = format!(". {}", kwok_api::shell::path(activate));
    follow_after(&preparation, "guides/test-an-operator");
}

#[test]
fn test_an_autoscaler() {
    follow("guides/test-an-autoscaler");
}

#[test]
fn study_an_incident() {
    follow("guides/study-an-incident");
}

#[test]
fn move_from_kwok() {
    follow("guides/move-from-kwok");
}

#[test]
fn move_from_envtest() {
    follow("guides/move-from-envtest");
}
