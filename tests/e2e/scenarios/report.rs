//! report.html, in a real browser.

use kwok_tests::{Sandbox, repository};

use super::Ran;

const HOSTILE: &str = "=1+<img src=x onerror=document.title='run'>";

/// Measures the page from a frame around it, since the page itself allows no script.
const PROBE: &str = r#"<!doctype html><iframe src="results/report.html" width="1100" height="900"></iframe><pre id="out"></pre>
<script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  out.textContent = "PROBE" + encodeURIComponent(JSON.stringify({
    headings: all("h2").map((it) => it.textContent),
    charts: all("svg").map((it) => [it.getBoundingClientRect().width, it.querySelectorAll("polyline, rect").length]),
    cells: all("th").map((it) => it.textContent),
    foreign: all("img, script, link, iframe, [src], [href]").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })) + "PROBE";
};
</script>"#;

fn chromium(sandbox: &Sandbox, flags: &str, page: &str) -> String {
    let command = sandbox.command("chromium").words(
        "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking \
         --disable-component-update --no-first-run --no-proxy-server '--host-resolver-rules=MAP * ~NOTFOUND' \
         --allow-file-access-from-files",
    );
    command
        .words(flags)
        .arg(format!("file://{}", sandbox.path(page).display()))
        .ok()
}

#[test]
fn the_zone_outage_example_gives_a_report_that_a_browser_shows() {
    let sandbox = Sandbox::new();
    let example =
        std::fs::read_to_string(repository("examples/zone-outage/scenario.yaml")).unwrap();
    sandbox.write(
        "scenario.yaml",
        example.replace("  timeline:", "  - trace: {path: odd.csv}\n  timeline:"),
    );
    sandbox.write(
        "odd.csv",
        format!("name,submit,duration,cpu\n{HOSTILE},0,1,1000\n"),
    );
    let ran = Ran::read(&sandbox, sandbox.kwokctl("run scenario.yaml").run(), 0);
    assert_eq!(ran.job(&format!("'{HOSTILE}"))["status"], "never-fits");
    assert!(ran.figure("nine/comparison/nodeHours/difference") > 0.0);

    sandbox.write("probe.html", PROBE);
    let dom = chromium(&sandbox, "--dump-dom", "probe.html");
    let encoded = dom.split("PROBE").nth(1).unwrap();
    let seen = percent_encoding::percent_decode_str(encoded).collect::<Vec<u8>>();
    let seen: serde_json::Value = serde_json::from_slice(&seen).expect(&dom);
    let headings = [
        "Comparison",
        "Utilisation",
        "Queue length",
        "Distribution of waits",
        "Nodes against time",
        "Why pods were pending",
    ];
    assert_eq!(seen["headings"], serde_json::json!(headings));
    let charts = seen["charts"].as_array().unwrap();
    assert_eq!(charts.len(), 6, "{seen}");
    assert!(
        charts
            .iter()
            .all(|it| it[0].as_f64() > Some(800.0) && it[1].as_u64() > Some(5)),
        "{seen}"
    );
    assert!(
        seen["cells"].as_array().unwrap().contains(&HOSTILE.into()),
        "{seen}"
    );
    assert!(seen["foreign"] == 0 && seen["overflows"] == false, "{seen}");

    chromium(
        &sandbox,
        "--window-size=1100,3000 --screenshot=report.png",
        "results/report.html",
    );
    // An empty page of this size packs into a fifth of this.
    assert!(sandbox.path("report.png").metadata().unwrap().len() > 80_000);
}
