use std::collections::HashMap;
use std::process::Command;

use serde_json::json;

use super::{junit, report};
use crate::input::objects::Pods;
use crate::measure::{Change, Ledger, Round, Seen};
use crate::results::{Results, Run};

const HOSTILE: &str = "<script>\"\u{1}&";
const JOBS: u64 = 100_000;

/// A job comes each second, waits for up to ten minutes, and runs for 1,000 s on one of 1,000 nodes.
fn long_run() -> Ledger {
    let mut ledger = Ledger::new(HashMap::new(), false);
    for index in 0..1000 {
        let node = json!({"metadata": {"name": format!("node-{index:03}")}, "status": {
            "allocatable": {"pods": 3}, "conditions": [{"type": "Ready", "status": "True"}],
        }});
        ledger.observe(vec![(0.0, Change::Added, Seen::node(&node))]);
    }
    let mut events = Vec::new();
    for job in 0..JOBS {
        let start = job + (job * 7919 % 601) * (job % 30_000) / 30_000;
        events.extend([
            (job, job, "Pending"),
            (start, job, "Running"),
            (start + 1000, job, "Succeeded"),
        ]);
    }
    events.sort_by_key(|(at, ..)| *at);
    for (serial, (at, job, phase)) in (1..).zip(events) {
        let began = at as f64;
        ledger.begin(Round {
            serial,
            began,
            skipped: 0.0,
        });
        if phase == "Pending" {
            ledger.submit(began, job, HOSTILE.into(), 1000.0, Pods::each(1));
            continue;
        }
        let pod = json!({
            "metadata": {"uid": job.to_string(), "labels": {"kwok.sim/job": job.to_string()}},
            "spec": {"nodeName": format!("node-{:03}", job * 31 % (500 + job / 200))},
            "status": {"phase": phase},
        });
        let change = if phase == "Running" {
            Change::Added
        } else {
            Change::Deleted
        };
        ledger.observe(vec![(began, change, Seen::pod(&pod))]);
        ledger.take_finished();
    }
    ledger
}

#[test]
fn a_browser_shows_the_report_of_a_hundred_thousand_jobs_and_names_stay_text() {
    let (mut figures, history) = long_run().conclude(102_000.0, false);
    figures.valid = true;
    let run = Run {
        figures,
        ..Run::default()
    };
    let results = Results::new(HOSTILE, vec![(HOSTILE.into(), vec![run])], false);
    let page = report::page(&results, &[history]);
    assert!(page.len() < 500_000, "{}", page.len());
    assert!(page.contains("<td>100000 ") && page.contains("20 nodes to a row"));
    for text in [&page, &junit::document(&results)] {
        assert!(text.contains("&lt;script&gt;&quot;") && !text.contains("<script"));
    }
    assert!(!junit::document(&results).contains('\u{1}'));

    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("report.html"), page).unwrap();
    let browser = Command::new("chromium")
        .args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
        ])
        .args([
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ])
        .args([
            "--window-size=1100,2600",
            "--screenshot=report.png",
            "report.html",
        ])
        .env("HOME", directory.path())
        .current_dir(&directory)
        .output()
        .expect("chromium is needed");
    let screenshot = std::fs::read(directory.path().join("report.png"));
    // An empty page of this size packs into a fifth of this.
    assert!(screenshot.is_ok_and(|it| it.len() > 80_000), "{browser:?}");
}
