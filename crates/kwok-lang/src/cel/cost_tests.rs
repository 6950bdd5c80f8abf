//! Every function, operator and macro pays for its work, and stops at a limit.

use jiff::Timestamp;
use serde_json::Value;

use super::Program;
use super::functions::SIGNATURES;
use crate::error::Result;
use crate::schema::POD;
use crate::testing::{assert_stops, fixed_rng, hard_inputs, lines, unpaid_work};

fn run(program: &Program, data: &Value) -> Result<()> {
    program
        .evaluate_on(data, Timestamp::UNIX_EPOCH, &mut fixed_rng())
        .map(drop)
}

#[test]
fn every_function_operator_and_macro_pays_for_what_it_does_with_large_arguments() {
    let calls = SIGNATURES.iter().flat_map(|(name, arity, ..)| {
        let args = ["self.a", "self.b"];
        arity
            .clone()
            .map(move |count| format!("{name}({})", args[..count].join(", ")))
    });
    let operators = "+ - * / % == != < <= > >= in && ||".split(' ');
    let operators = operators.map(|operator| format!("self.a {operator} self.b"));
    let macros = "all exists exists_one map filter".split(' ');
    let macros = macros.map(|name| format!("self.a.{name}(x, x != self.b)"));
    let others = [
        "self.a[self.b]",
        "-self.a",
        "[self.a, self.b]",
        "{self.a: self.b}",
        "has(self.a.k)",
        "Now().getHours(self.a)",
    ];
    let sources = calls
        .chain(operators)
        .chain(macros)
        .chain(others.map(String::from));
    let programs: Vec<_> = sources
        .map(|source| Program::for_stage(&source, None).unwrap())
        .collect();

    let (inputs, mut failures) = (hard_inputs(), Vec::new());
    for (a, b) in inputs
        .keys()
        .flat_map(|a| inputs.keys().map(move |b| (a, b)))
    {
        let data = serde_json::json!({"a": inputs[a], "b": inputs[b]});
        // The macros are slow without optimisation, and do the same whatever `b` is.
        for program in programs
            .iter()
            .filter(|program| a == b || !program.reads("(x,"))
        {
            failures.extend(unpaid_work(&format!("{program} on {a}, {b}"), || {
                run(program, &data)
            }));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn work_that_grows_faster_than_its_arguments_stops_at_a_limit() {
    let data = Value::from(hard_inputs());
    let cases = r#"
        self.text.matches("x{1000}y")
        self.numbers.all(a, self.numbers.all(b, self.list == self.list))
        self.numbers.all(a, duration(self.digits) == duration("1s") || true)
        self.absent || self.numbers.map(a, self.text) == [] || true
        [[self.text + ""] + self.numbers].all(l, self.numbers.all(a, self.numbers.all(b, l.exists(c, true))))
    "#;
    for source in lines(cases) {
        let program = Program::for_stage(source, None).unwrap();
        assert_stops(source, || run(&program, &data));
    }
    let misspelt =
        "[0, 1, 2, 3, 4, 5, 6].all(a, [0, 1, 2, 3, 4, 5, 6].all(b, self.spec['x'] == 1 || true))";
    let program = Program::for_stage(misspelt, Some(&POD)).unwrap();
    assert_stops(misspelt, || run(&program, &data));
}
