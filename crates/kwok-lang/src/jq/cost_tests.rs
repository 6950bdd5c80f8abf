//! Every function and operator pays for its work, and stops at a limit.

use std::collections::BTreeSet;

use jaq_json::Val;
use jiff::Timestamp;
use serde_json::Value;

use super::convert::to_jaq;
use super::general::{Allowance, Filter, ON_OWN_THREAD};
use super::{Program, library, parse};
use crate::error::Result;
use crate::testing::{assert_stops, hard_inputs, lines, unpaid_work};

fn compile(source: &str) -> Filter {
    Filter::new(parse(source).unwrap(), source).unwrap_or_else(|error| panic!("{source}: {error}"))
}

/// On this thread, where its allocations are counted.
fn run(filter: &Filter, input: &Val) -> Result<Vec<Value>> {
    filter.attempt(input.clone(), Timestamp::UNIX_EPOCH, ON_OWN_THREAD)
}

fn with_stack(test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20);
        thread.spawn_scoped(scope, test).unwrap();
    });
}

#[test]
fn every_native_of_jaqs_has_a_declared_cost_or_is_ours() {
    let declared = library::COSTS
        .iter()
        .flat_map(|(names, _)| names.split_whitespace());
    let theirs: BTreeSet<_> = library::of_jaq().map(|(name, ..)| name).collect();
    assert_eq!(theirs, declared.collect());

    let offered: BTreeSet<_> = library::signatures().collect();
    for (name, args, _) in jaq_json::funs::<jaq_core::data::JustLut<Val>>() {
        assert!(offered.contains(&(name, args.len())), "{name}");
    }
}

#[test]
fn every_function_and_operator_pays_for_what_it_does_with_large_arguments() {
    let call = |(name, arity): (&str, usize)| match arity {
        0 => name.to_owned(),
        _ => format!("{name}({})", ["$b", "\"g\"", "$b"][..arity].join("; ")),
    };
    let operators = "+ - * / % == < // and"
        .split(' ')
        .map(|operator| format!(". {operator} $b"));
    let syntax = ".[$b] .[$b:] .[] .. -. [.,$b] {(.):$b} \"\\(.)\" .[$b]=. .[1:]=$b .[]|=$b .[]+=$b (..|=.) path(..) fromjson|-.*.";
    let programs: BTreeSet<String> = library::signatures()
        .map(call)
        .chain(operators)
        .chain(syntax.split(' ').map(String::from))
        .collect();
    let inputs: Vec<(String, Val)> = hard_inputs()
        .iter()
        .map(|(name, input)| (name.clone(), to_jaq(input)))
        .collect();
    // Enough for any native to run once. Many of the others never end.
    let allowance = Allowance {
        steps: 6000,
        ..ON_OWN_THREAD
    };
    with_stack(|| {
        let mut failures = Vec::new();
        for program in &programs {
            let filter = compile(&format!(
                ".[1] as $b | .[0] | try ({program} | empty) catch empty"
            ));
            for (a, input) in &inputs {
                let is_tried = |(b, _): &&(String, Val)| {
                    b == a
                        || program.contains("$b")
                            && ["empty", "many", "most", "numbers", "text"].contains(&b.as_str())
                };
                for (b, argument) in inputs.iter().filter(is_tried) {
                    let pair = [input.clone(), argument.clone()].into_iter().collect();
                    let label = format!("{program} on {a}, {b}");
                    failures.extend(unpaid_work(&label, || {
                        filter.attempt(pair, Timestamp::UNIX_EPOCH, allowance)
                    }));
                }
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    });
}

#[test]
fn work_that_grows_faster_than_its_arguments_stops_at_a_limit() {
    let cases = r#"
        "x" * 2000000 | indices("x" * 1000000) | length
        ("x" * 100000 + "y" | explode) | contains("y" * 100000 | explode)
        ("x" * 100000 | explode) | .[.[:50000]]
        "9" * 3000000 | tonumber
        "[" * 100000 | fromjson
        "[" * 100000 | tonumber
        "[ # \"\n" * 100000 | fromjson
        "[" + "{}," * 1000000 | fromjson
        jn(2000000000; 1e10)
        yn(-2000000000; 1e10)
        "x" * 1000000 | test("x{1000}y")
        "x" * 2000000 | gsub(""; "yy") | length
        "x" * 200000 | [scan(".*y|x")]
        "x" * 4000000 | explode
        "x" * 4000000 | . / ""
        0 | strftime("%255Y" * 800000)
        .text as $key | .numbers + .numbers + .numbers | sort_by($key * 50)
        .numbers as $list | range(1e9) | first($list[])
        .list as $list | range(1e9) | try ($list + 1) catch .
        .text as $text | .numbers | .[] = $text
        .[range(100) | tostring][200000] = 1
        reduce range(1000) as $i (0; [.]) | 1
        reduce range(1000) as $i ({}; .a = .) | 1
    "#;
    let input = to_jaq(&hard_inputs().into());
    with_stack(|| {
        for source in lines(cases) {
            let filter = compile(source);
            assert_stops(source, || run(&filter, &input));
        }
    });
}

#[test]
fn nothing_overflows_a_callers_stack_or_grows_while_compiling() {
    let input = Value::from(hard_inputs());
    let nested_assignments = format!("{}.a{}", "(".repeat(60), " = 1)".repeat(60));
    for source in [
        "null | path(last(recurse(.a)))",
        "select(.numbers[]) | select(.numbers[])",
        &format!("null | {}", ".a".repeat(8000)),
        &format!(". as {}$a{} | 1", "[".repeat(4000), "]".repeat(4000)),
    ] {
        assert_stops(source, || {
            Program::compile(source)?.run(&input, Timestamp::UNIX_EPOCH)
        });
    }
    assert!(Program::compile(&nested_assignments).is_ok());
}

#[test]
fn ordinary_work_on_a_large_object_is_within_the_limits() {
    let cases = r#"
        .list | sort_by(.key), unique, (group_by(.value % 7) | map(length)), from_entries, INDEX(.key) | length
        .map | with_entries(.value += 1) | keys | join(",") | split(",") | length
        [.list[] | select(.key | test("^\\d+$")) | .key | sub("0"; "o")] | length
        reduce .list[] as $item ([]; . + [$item.key]) | length
        .list += .list + .list + .list | .list[].a.b = "x" | length
        [.. | .key? // empty] | length
        .list[].value |= . + 1 | tojson | fromjson | length
        .text * 60 | @base64 | @base64d | ascii_upcase | test("error|warning")
    "#;
    let input = Value::from(hard_inputs());
    for source in lines(cases) {
        let result = Program::compile(source)
            .unwrap()
            .run(&input, Timestamp::UNIX_EPOCH);
        assert_eq!(result.err(), None, "{source}");
    }
}
