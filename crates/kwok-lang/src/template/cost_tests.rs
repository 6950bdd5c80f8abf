//! Every function pays for its work, and stops at a limit.

use jiff::Timestamp;
use serde_json::Value;

use super::{Template, library};
use crate::error::Result;
use crate::testing::{assert_stops, fixed_rng, hard_inputs, lines, unpaid_work};

fn render(template: &Template, data: &Value) -> Result<String> {
    template.render(
        data,
        &mut |_, _| Ok(Value::Null),
        Timestamp::UNIX_EPOCH,
        &mut fixed_rng(),
    )
}

#[test]
fn every_function_pays_for_what_it_does_with_large_arguments() {
    let inputs = DATA.as_object().unwrap();
    let mut failures = Vec::new();
    for function in library::all() {
        let mut calls = std::collections::BTreeSet::new();
        for (a, b) in inputs
            .keys()
            .flat_map(|a| inputs.keys().map(move |b| (a, b)))
        {
            for order in [[a, b, a], [a, b, b], [b, b, a]] {
                let count = (*function.arity.end()).min(2).max(*function.arity.start());
                calls.insert(order[..count].to_vec());
            }
        }
        for args in calls {
            let call = args.iter().fold(function.name().to_owned(), |call, arg| {
                format!("{call} .{arg}")
            });
            let template = Template::compile(&format!("{{{{ $_ := {call} }}}}"), &[]).unwrap();
            // A template that changes maps is given a copy of the data, which is not its own work.
            let template = Template {
                mutates: false,
                ..template
            };
            failures.extend(unpaid_work(&call, || render(&template, &DATA)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

static DATA: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| hard_inputs().into());

#[test]
fn work_that_grows_faster_than_its_arguments_stops_at_a_limit() {
    let cases = r#"
        {{ regexFindAll ".*y|x" (repeat 200000 "x") -1 | len }}
        {{ regexMatch "x{1000}y" (repeat 1000000 "x") }}
        {{ regexMatch "((x{100}){100}){100}" "" }}
        {{ regexMatch (repeat 30 "(?i)[\\x00-\\x{10ffff}]") "" }}
        {{ regexReplaceAll "x+" .text (repeat 1000 "$0") }}
        {{ regexReplaceAll "x" "x" (repeat 100000 "${") }}
        {{ trimAll (repeat 1000000 "y" | printf "%sx") (repeat 1000000 "x") }}
        {{ semverCompare (repeat 20000 ">=1-a ") (print "1-" .text) }}
        {{ printf (repeat 100000 "%.0[1]v") .list }}
        {{ printf "%4000000d%4000000d" 1 1 }}
        {{ fromJson (repeat 100000 "[") }}
        {{ fromJson (print "[" (repeat 500000 "{\"\":0},")) }}
        {{ $v := repeat 2000000 "\n" }}{{ range 90 }}{{ $v = list $v }}{{ end }}{{ YAML $v }}
        {{ range 100000 }}{{ $_ := deepEqual $ $ }}{{ end }}
        {{ range 100000 }}{{ $_ := merge dict $.map }}{{ end }}
        {{ range 100000 }}{{ range $.map }}{{ break }}{{ end }}{{ end }}
        {{ repeat 600000 "- [a]\n" }}
        [&a0 [{{ .text }}]{{ range 12 }}, &a{{ add1 . }} [*a{{ . }}, *a{{ . }}]{{ end }}]
        {{ repeat 200 "- " }}a
    "#;
    for text in lines(cases) {
        let template = Template::compile(text, &[]).unwrap();
        assert_stops(text, || {
            template.render_yaml(
                &DATA,
                &mut |_, _| Ok(Value::Null),
                Timestamp::UNIX_EPOCH,
                &mut fixed_rng(),
            )
        });
    }
}

#[test]
fn ordinary_work_on_a_large_object_is_within_the_limits() {
    let cases = r#"
        {{ $l := list }}{{ range .list }}{{ if not (has .key $l) }}{{ $l = append $l .key }}{{ end }}{{ end }}
        {{ $d := dict }}{{ range .list }}{{ $_ := set $d .key .value }}{{ end }}{{ YAML $d 2 }}
        {{ $s := "" }}{{ range .list }}{{ $s = printf "%s,container-%s" $s .key }}{{ end }}
        {{ range .list }}{{ regexMatch "^(\\w+)-[0-9]+$" .key }}{{ regexReplaceAll "(\\d)" .key "<$1>" }}{{ end }}
        {{ repeat 60 .text | b64enc | sha256sum }}{{ toPrettyJson . | fromJson | len }}
    "#;
    for text in lines(cases) {
        assert_eq!(
            render(&Template::compile(text, &[]).unwrap(), &DATA).err(),
            None,
            "{text}"
        );
    }
}
