//! The guides, followed to the letter.

use kwok_tests::{Cluster, repository};

/// A shell script of the page's `sh` blocks. A block after "… as `NAME`:" is saved under that name.
fn script(page: &str) -> String {
    let mut script = String::new();
    let parts: Vec<&str> = page.split("\n```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, body) = pair[1].split_once('\n').unwrap();
        let name = pair[0]
            .trim_end()
            .strip_suffix("`:")
            .and_then(|text| text.rsplit_once(" as `"));
        match name {
            Some((_, name)) => {
                script += &format!("cat > {name} <<'END_OF_FILE'\n{body}\nEND_OF_FILE\n")
            }
            None if language == "sh" => script += &format!("{body}\n"),
            None => {}
        }
    }
    script
}

/// Returns what the commands printed.
#[track_caller]
fn follow(guide: &str) -> String {
    let page = std::fs::read_to_string(repository(&format!("docs/{guide}.md"))).unwrap();
    let sandbox = Cluster::unborn();
    let script = sandbox.write("guide.sh", script(&page));
    let printed = sandbox
        .command("bash")
        .words("-euxo pipefail")
        .arg(script)
        .ok();
    assert_eq!(
        sandbox.kwokctl("get clusters").ok(),
        "",
        "a cluster is left"
    );
    printed
}
