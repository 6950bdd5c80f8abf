//! JUnit XML: a test for each variant's validity, and one for each expectation.

use maud::html;

use crate::results::Results;

pub(super) fn document(results: &Results) -> String {
    let mut cases: Vec<(String, Option<String>)> = Vec::new();
    for (name, variant) in results.in_order() {
        let figures = &variant.figures;
        cases.push((
            format!("{name} is valid"),
            (!figures.valid).then(|| figures.invalid_because.join("; ")),
        ));
    }
    for expectation in &results.expectations {
        let failure = (!expectation.met).then(|| format!("not met: {}", expectation.detail));
        cases.push((expectation.expression.clone(), failure));
    }
    if results.partial {
        cases.push((
            "every run ended".to_owned(),
            Some("the results are partial".to_owned()),
        ));
    }
    let failures = cases
        .iter()
        .filter(|(_, failure)| failure.is_some())
        .count();
    let runs = results.variants.values().flat_map(|variant| &variant.runs);
    let seconds = format!("{:.3}", runs.fold(0.0, |sum, run| sum + run.real_seconds));
    let body = html! {
        testsuites tests=(cases.len()) failures=(failures) {
            testsuite name=(results.scenario) tests=(cases.len()) failures=(failures) errors="0" time=(seconds) {
                @for (name, failure) in &cases {
                    testcase classname=(results.scenario) name=(name) {
                        @if let Some(message) = failure { failure message=(message) {} }
                    }
                }
            }
        }
    };
    // XML has no way to write most control characters.
    let body = body.into_string().replace(char::is_control, " ");
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{body}\n")
}
