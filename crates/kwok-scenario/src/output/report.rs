//! `report.html`: one file, with no script and nothing to fetch. The macro escapes all text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts;
use super::table::{self, number};
use crate::measure::{History, Record};
use crate::results::{Figures, Results};

const MOST_REASONS: usize = 8;

/// A variant's position, name, figures and first run.
struct Shown<'a> {
    index: usize,
    name: &'a str,
    figures: &'a Figures,
    history: &'a History,
}

pub(super) fn page(results: &Results, histories: &[History]) -> String {
    let variants = results.in_order().zip(histories).enumerate();
    let variants: Vec<_> = variants
        .map(|(index, ((name, variant), history))| Shown {
            index,
            name,
            figures: &variant.figures,
            history,
        })
        .collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (results.scenario) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { (results.scenario) }
                (notices(results, &variants))
                (comparison(results, &variants))
                @if !variants.is_empty() {
                    (over_time(&variants))
                    (waits(&variants))
                    (nodes(&variants))
                    (pending(&variants))
                }
            }
        }
    };
    page.into_string()
}

fn label(variant: &Shown<'_>) -> Markup {
    html! { span.swatch style={ "background:" (charts::colour(variant.index)) } {} (variant.name) }
}

fn legend(variants: &[Shown<'_>]) -> Markup {
    html! { div.legend { @for variant in variants { span { (label(variant)) } } } }
}

fn chart(svg: Option<String>) -> Markup {
    html! { @match svg { Some(svg) => (PreEscaped(svg)), None => p.note { "This chart could not be drawn." } } }
}

fn notices(results: &Results, variants: &[Shown<'_>]) -> Markup {
    html! {
        @if results.partial { p.alarm { b { "Partial results." } " Not every run was played to its end." } }
        @for variant in variants {
            @for reason in &variant.figures.invalid_because {
                p.alarm { b { (variant.name) " is not valid:" } " " (reason) }
            }
            @for warning in &variant.figures.warnings { p.warning { b { (variant.name) ":" } " " (warning) } }
        }
    }
}

fn comparison(results: &Results, variants: &[Shown<'_>]) -> Markup {
    let seeds = results
        .variants
        .values()
        .map(|it| it.runs.len())
        .max()
        .unwrap_or(0);
    html! {
        h2 { "Comparison" }
        table {
            thead { tr { th { "Measure" } @for variant in variants { th { (label(variant)) } } } }
            tbody {
                @for (path, cells) in table::rows(results) {
                    tr {
                        th { (path) }
                        @for cell in cells {
                            td {
                                (cell.value) " " span.error { (cell.error) } " "
                                span class=(if cell.change == "same" { "same" } else { "change" }) { (cell.change) }
                            }
                        }
                    }
                }
            }
        }
        p.note {
            "± is the error from the clock's step and the machine's lag"
            @if seeds > 1 { ", plus the 95% interval over " (seeds) " seeds. The charts show the first seed" } ". "
            @if variants.len() > 1 { "Changes are against the first variant; one within the error reads “same”. " }
            @if let Some(caveat) = results.caveat() { (caveat) }
        }
        @for expectation in &results.expectations {
            p.alarm[!expectation.met] {
                b { @if expectation.met { "Met:" } @else { "Not met:" } } " "
                code { (expectation.expression) } " " span.note { (expectation.detail) }
            }
        }
    }
}

fn over_time(variants: &[Shown<'_>]) -> Markup {
    let each = |points: &dyn Fn(&History) -> Vec<(f64, f64)>| -> Vec<_> {
        variants.iter().map(|it| points(it.history)).collect()
    };
    let shares = variants.iter().flat_map(|it| &it.history.utilisation);
    let used = shares.filter(|(_, points)| points.iter().any(|(_, share)| *share > 0.0));
    let mut resources: std::collections::BTreeSet<&str> =
        used.map(|(name, _)| name.as_str()).collect();
    if resources.len() > 1 {
        resources.remove("pods");
    }
    let percents = |history: &History, resource: &str| {
        let points = history.utilisation.get(resource).into_iter().flatten();
        points.map(|(time, share)| (*time, share * 100.0)).collect()
    };
    html! {
        h2 { "Utilisation" }
        (legend(variants))
        @for resource in resources {
            h3 { (resource) }
            (chart(charts::lines(&each(&|it| percents(it, resource)), ("Time", "Requested (%)"), Some(100.0))))
        }
        h2 { "Queue length" }
        (legend(variants))
        (chart(charts::lines(&each(&|it| it.queue.clone()), ("Time", "Jobs waiting"), None)))
    }
}

fn waits(variants: &[Shown<'_>]) -> Markup {
    let mut series: Vec<_> = variants.iter().map(|it| it.history.waits.clone()).collect();
    let longest = series
        .iter()
        .flatten()
        .map(|(wait, _)| *wait)
        .fold(0.0, f64::max);
    // A variant with no waits would otherwise hide in the axis.
    for points in series.iter_mut().filter(|points| !points.is_empty()) {
        points.push((longest, 100.0));
    }
    html! {
        h2 { "Distribution of waits" }
        (legend(variants))
        (chart(charts::lines(&series, ("Wait", "Jobs started (%)"), Some(100.0))))
        @for variant in variants {
            (jobs(variant, "the longest waits", &variant.history.longest_waits))
            (jobs(variant, "the first jobs that did not complete", &variant.history.not_completed))
        }
    }
}

fn jobs(variant: &Shown<'_>, what: &str, records: &[Record]) -> Markup {
    html! {
        @if !records.is_empty() {
            details {
                summary { (variant.name) ": " (what) }
                table {
                    thead { tr { th { "Job" } th { "Status" } th { "Submitted (s)" } th { "Wait (s)" } th { "Reason" } } }
                    tbody {
                        @for job in records {
                            tr {
                                th { (job.name) }
                                td { (job.status.word()) }
                                td { (number(job.submit)) }
                                td { (job.wait().map(number).unwrap_or_default()) }
                                td { (job.reason) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn nodes(variants: &[Shown<'_>]) -> Markup {
    html! {
        h2 { "Nodes against time" }
        p.note { "The darker the blue, the more of a node's scarcest resource is requested. Red is a node that is absent or not Ready." }
        @for variant in variants {
            @let rows = &variant.history.nodes;
            h3 {
                (label(variant))
                @if let Some(size @ 2..) = rows.first().map(|row| row.nodes) { span.note { ", " (size) " nodes to a row" } }
            }
            (chart(charts::nodes(rows, variant.history.end)))
        }
    }
}

fn pending(variants: &[Shown<'_>]) -> Markup {
    let all = variants
        .iter()
        .flat_map(|it| it.figures.pending_seconds.values());
    let longest = all.copied().fold(1.0, f64::max);
    let ranked = |variant: &Shown<'_>| {
        let mut reasons: Vec<_> = variant
            .figures
            .pending_seconds
            .clone()
            .into_iter()
            .collect();
        reasons.sort_by(|a, b| b.1.total_cmp(&a.1));
        reasons.truncate(MOST_REASONS);
        reasons
    };
    html! {
        h2 { "Why pods were pending" }
        @for variant in variants {
            h3 { (label(variant)) }
            table.reasons {
                thead { tr { th { "Reason" } th { "Pod-seconds" } th {} } }
                tbody {
                    @for (reason, seconds) in ranked(variant) {
                        tr {
                            th { (reason) }
                            td { (number(seconds)) }
                            td { div.bar style={ "width:" (number(100.0 * seconds / longest)) "%;background:" (charts::colour(variant.index)) } {} }
                        }
                    }
                }
            }
        }
    }
}
