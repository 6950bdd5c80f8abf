//! `kwokctl status`

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use jiff::Timestamp;
use kwok::progress::Reporter;
use kwok::{Census, Cluster, ErrorKind, Overview, Result, Status};
use kwok_api::duration;
use serde_json::{Value, json};

use crate::context::Context;
use crate::printer::Printer;

const INTERVAL: Duration = Duration::from_secs(1);
/// The most rows of one table, so that all fit a screen.
const ROWS: usize = 5;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep looking until interrupted; into a pipe, or as JSON, print only when something has changed
    #[arg(short, long)]
    watch: bool,
    /// The format to print in; with --watch, JSON is one line each time
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (cluster, printer) = (context.existing().await?, &context.printer);
    let is_json = args.output == "json";
    if args.watch {
        // The screen says what is unwell, and a warning would come every second.
        let silent = context.environment.clone().reporter(Reporter::silent());
        return watch(&silent.handle(cluster.name())?, is_json, printer).await;
    }
    let overview = cluster.overview().await?;
    match is_json {
        true => printer.json(&as_json(cluster, &overview)),
        false => show(cluster, &overview, printer),
    }
    Ok(())
}

async fn watch(cluster: &Cluster, is_json: bool, printer: &Printer) -> Result<()> {
    let redraws = !is_json && std::io::stdout().is_terminal();
    let mut shown = Value::Null;
    loop {
        let began = std::time::Instant::now();
        match cluster.overview().await {
            Ok(overview) => {
                let json = as_json(cluster, &overview);
                let mut timeless = json.clone();
                timeless["clock"]["now"].take();
                if redraws {
                    printer.data(CLEAR_SCREEN);
                    show(cluster, &overview, printer);
                } else if timeless != shown && is_json {
                    printer.data(format!("{json}\n"));
                } else if timeless != shown {
                    show(cluster, &overview, printer);
                    printer.data("\n");
                }
                shown = timeless;
            }
            // An apiserver refuses requests while it starts.
            Err(error) if error.kind() == ErrorKind::Refused => printer.warn(error),
            Err(error) => return Err(error),
        }
        // Looking at a large cluster must not become most of what it does.
        tokio::time::sleep(INTERVAL.max(began.elapsed() * 3)).await;
    }
}

fn now(overview: &Overview) -> Timestamp {
    overview.now.try_into().unwrap_or_default()
}

fn as_json(cluster: &Cluster, overview: &Overview) -> Value {
    let components = overview.components.iter();
    let components = components
        .map(|it| json!({"name": it.name, "status": it.status.to_string(), "version": it.version}));
    let mut json = json!({
        "name": cluster.name(),
        "status": Status::of_all(&overview.components).to_string(),
        "components": Value::from_iter(components),
        "clock": {
            "now": format!("{:.3}", now(overview)),
            "virtual": overview.clock_offset.is_some(),
            "offsetSeconds": number(overview.clock_offset.unwrap_or_default().as_secs_f64()),
        },
    });
    let Some(census) = &overview.census else {
        return json;
    };
    let states = node_states(census);
    json["nodes"] =
        json!({"total": states.values().sum::<u64>(), "states": states, "pools": census.nodes});
    json["pods"] = json!({
        "total": census.pods.values().sum::<u64>(),
        "phases": census.pods,
        "unready": census.unready_pods,
        "terminating": census.terminating_pods,
    });
    let resources = census.resources.iter().map(|(name, it)| {
        let (requested, allocatable) = (number(it.requested), number(it.allocatable));
        (
            name,
            json!({"requested": requested, "allocatable": allocatable}),
        )
    });
    json["resources"] = resources.collect();
    let pending = census.pending.iter();
    json["pending"] = (pending.map(|it| json!({"reason": it.0, "pods": it.1}))).collect();
    let failures = census.failures.iter().map(|it| {
        let kind = if it.are_nodes { "Node" } else { "Pod" };
        json!({"failure": it.kind.to_string(), "kind": kind, "names": it.names})
    });
    json["failures"] = failures.collect();
    json
}

/// Whole numbers have no point, so that scripts can compare them.
fn number(value: f64) -> Value {
    match value as i64 {
        whole if whole as f64 == value => whole.into(),
        _ => value.into(),
    }
}

fn node_states(census: &Census) -> BTreeMap<String, u64> {
    let mut states = BTreeMap::new();
    for (state, count) in census.nodes.values().flatten() {
        *states.entry(state.clone()).or_default() += count;
    }
    states
}

fn show(cluster: &Cluster, overview: &Overview, printer: &Printer) {
    let line = |label: &str, text: String| printer.data(format!("{label:12}{text}\n"));
    let status = Status::of_all(&overview.components);
    line("Cluster", format!("{}, {status}", cluster.name()));
    let mut by_status = BTreeMap::<_, Vec<_>>::new();
    for it in &overview.components {
        (by_status.entry(it.status.to_string()).or_default()).push(it.name.as_str());
    }
    for (index, (status, names)) in by_status.iter().enumerate() {
        let label = if index == 0 { "Components" } else { "" };
        line(label, format!("{status}: {}", names.join(", ")));
    }
    let ahead = |offset: Duration| duration::format(Duration::from_secs(offset.as_secs()));
    let clock = overview
        .clock_offset
        .map(|it| format!("virtual, {} ahead", ahead(it)));
    let clock = clock.as_deref().unwrap_or("real");
    line("Clock", format!("{:.0}, {clock}", now(overview)));
    let Some(census) = &overview.census else {
        let start = cluster.command("start cluster");
        return line(
            "API",
            format!("no answer; `{start}` starts what is stopped"),
        );
    };
    line("Nodes", breakdown(&node_states(census)));
    let notes = [
        (census.unready_pods, "not ready"),
        (census.terminating_pods, "terminating"),
    ];
    let notes = notes.iter().filter(|it| it.0 > 0);
    let notes: String = notes
        .map(|(count, what)| format!("; {count} {what}"))
        .collect();
    line("Pods", breakdown(&census.pods) + &notes);
    show_tables(census, printer);
}

fn show_tables(census: &Census, printer: &Printer) {
    let mut pools: Vec<_> = census.nodes.iter().collect();
    pools.sort_by_key(|(_, states)| std::cmp::Reverse(states.values().sum::<u64>()));
    let pools = pools.into_iter().map(|(pool, states)| {
        let pool = if pool.is_empty() { "(none)" } else { pool };
        [pool.to_owned(), breakdown(states)]
    });
    table(printer, ["POOL", "NODES"], pools, ROWS);

    let resources = census.resources.iter().map(|(name, it)| {
        let full = match it.allocatable > 0.0 {
            true => format!("{:.0}%", (100.0 * it.requested / it.allocatable).floor()),
            false => "-".to_owned(),
        };
        [
            name.clone(),
            amount(name, it.requested),
            amount(name, it.allocatable),
            full,
        ]
    });
    table(
        printer,
        ["RESOURCE", "REQUESTED", "ALLOCATABLE", "FULL"],
        resources,
        ROWS * 2,
    );

    let pending = census
        .pending
        .iter()
        .map(|it| [it.1.to_string(), it.0.clone()]);
    table(printer, ["PENDING", "REASON"], pending, ROWS);

    let failures = census.failures.iter().map(|it| {
        let noun = if it.are_nodes { "node" } else { "pod" };
        let more = it.names.get(2..).filter(|rest| !rest.is_empty());
        let more = more.map(|rest| format!(" and {} more", rest.len()));
        let first = it.names[..it.names.len().min(2)].join(", ");
        [
            it.kind.to_string(),
            format!("{noun} {first}{}", more.unwrap_or_default()),
        ]
    });
    table(printer, ["FAILURE", "ON"], failures, ROWS * 2);
}

fn table<const N: usize>(
    printer: &Printer,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    most: usize,
) {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return;
    }
    printer.data("\n");
    printer.table(header, &rows[..rows.len().min(most)]);
    if rows.len() > most {
        printer.data(format!(
            "and {} more; `-o json` has all\n",
            rows.len() - most
        ));
    }
}

/// Such as `3: 2 Ready, 1 NotReady`.
fn breakdown(counts: &BTreeMap<String, u64>) -> String {
    let mut parts: Vec<_> = counts.iter().collect();
    parts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let parts: Vec<_> = parts
        .iter()
        .map(|it| format!("{} {}", it.1, it.0))
        .collect();
    match counts.values().sum::<u64>() {
        0 => "0".to_owned(),
        total => format!("{total}: {}", parts.join(", ")),
    }
}

fn amount(resource: &str, value: f64) -> String {
    let is_bytes =
        matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    let (mut value, mut unit) = (value, "");
    for larger in ["Ki", "Mi", "Gi", "Ti", "Pi"] {
        if is_bytes && value >= 1024.0 {
            (value, unit) = (value / 1024.0, larger);
        }
    }
    let precision = if is_bytes { 10.0 } else { 1000.0 };
    format!("{}{unit}", (value * precision).round() / precision)
}
