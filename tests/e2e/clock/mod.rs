//! The virtual clock, and `--heartbeats off`.

mod commands;
mod heartbeats;
mod programs;
mod survival;
mod truth;

use jiff::Timestamp;
use kwok_api::object::text;
use kwok_tests::Cluster;
use serde_json::Value;

fn clock(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.kwokctl("time -o json").ok()).unwrap()
}

fn offset(cluster: &Cluster) -> f64 {
    clock(cluster)["offsetSeconds"].as_f64().unwrap()
}

/// The process id of the member of that name.
fn member(cluster: &Cluster, name: &str) -> Option<u64> {
    let members = clock(cluster)["members"].take();
    let found = members.as_array()?.iter().find(|it| it["name"] == name);
    found?["pid"].as_u64()
}

/// Since 1970.
#[track_caller]
fn seconds(time: &Value) -> i64 {
    let time: Timestamp = text(time).parse().expect("a time");
    time.as_second()
}
