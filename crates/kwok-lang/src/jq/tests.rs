use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Form, Program};
use crate::error::Result;

fn object() -> Value {
    json!({
        "metadata": {"labels": {"a.b/c": "x"}, "managedFields": [{"manager": "m"}]},
        "spec": {"n": 2, "on": false},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}, {"type": "Other"}]},
    })
}

fn run(source: &str) -> Result<Value> {
    Program::compile(source)?
        .run(&object(), Timestamp::constant(100, 0))
        .map(Value::from)
}

#[test]
fn programs_give_what_jq_gives() {
    for (source, expected) in [
        (
            r#".status.conditions.[] | select( .type == "Ready" ) | .status"#,
            json!(["True"]),
        ),
        (
            r#".metadata.labels.["a.b/c"], .metadata.annotations["k"], .status.conditions.[1].type"#,
            json!(["x", null, "Other"]),
        ),
        (
            r#"[.status.conditions[]? | select(.status != null)] | if length > 0 then "y" else "n" end"#,
            json!(["y"]),
        ),
        (
            ".spec.n * 3, .spec.n / 2, (.spec.n | tostring), now",
            json!([6, 1, "2", 100]),
        ),
        (
            "[range(3)], [range(5; 0; -2)], [limit(2; repeat(1))], ([1, null, \"a\"] | join(\"-\"))",
            json!([[0, 1, 2], [5, 3, 1], [1, 1], "1--a"]),
        ),
        ("[.metadata.managedFields[].manager]", json!([["m"]])),
        (
            r#".status.phase | IN("Pending", "Running"), test("^R"), ascii_downcase, "\(.)!""#,
            json!([true, true, "running", "Running!"]),
        ),
        (
            ".spec | .x.y = 1 | .l[1].k = .n | .n *= 4 | .c.d += 1 | del(.on)",
            json!([{"n": 8, "x": {"y": 1}, "l": [null, {"k": 2}], "c": {"d": 1}}]),
        ),
        (
            ".spec | with_entries(select(.value)) | setpath([\"a\", \"b\"]; 1) | .z //= 0",
            json!([{"n": 2, "a": {"b": 1}, "z": 0}]),
        ),
        (
            ".status.conditions | (.[].type |= ascii_upcase) | map(.type) | sort",
            json!([["OTHER", "READY"]]),
        ),
        (
            "def fact: if . < 2 then 1 else . * (. - 1 | fact) end; 10 | fact",
            json!([3_628_800]),
        ),
    ] {
        assert_eq!(run(source), Ok(expected), "{source}");
    }
}

#[test]
fn mistakes_are_refused_when_compiling() {
    for (source, expected) in [
        (
            ".a | selct(.b)",
            "unknown function `selct`; did you mean `select`? (a path starts with a dot, and a key with `-` or `/` is written .[\"key\"])",
        ),
        (".a |\n| .b", "line 2: expected term, found `|`"),
        (".a[", "line 1: expected closing bracket at the end"),
        (
            "select(1; 2)",
            "`select` is given the wrong number of arguments",
        ),
        (
            "env.HOME",
            "`env` is not available: programs cannot read the simulator's environment",
        ),
        (
            "$ENV.HOME",
            "`$ENV` is not available: programs cannot read the simulator's environment",
        ),
        ("halt", "`halt` is not available"),
        ("halt_error(1)", "`halt_error` is not available"),
        (" ", "it is empty"),
    ] {
        assert_eq!(
            Program::compile(source).err().unwrap().to_string(),
            expected,
            "{source}"
        );
    }
}

#[test]
fn loops_and_explosions_stop_at_a_limit() {
    let (deep, long) = (
        format!("{}1{}", "[".repeat(4000), "]".repeat(4000)),
        ". |".repeat(5000) + ".",
    );
    let branching = "select(.status.conditions[]) |".repeat(18) + ".";
    for source in [
        "def f: f; f",
        "def f: 1 + f; f",
        "def f(g): f(g | .); f(.)",
        "try (last(repeat(1))) catch 0",
        "[range(1e18)]",
        "reduce range(1e18) as $i (0; .)",
        "until(false; .)",
        "\"x\" * 1000000000000",
        ".status.phase *= 1000000000000",
        "reduce range(64) as $i (\"x\"; . + .)",
        "reduce range(64) as $i (\"x\"; \"\\(.)\\(.)\")",
        "reduce range(64) as $i (\"\\\"\"; tojson)",
        "reduce range(64) as $i ([]; [., .])",
        "reduce range(1000) as $i ([]; [.])",
        "reduce range(64) as $i (3; . * .)",
        ".a[1000000000000] = 1",
        &deep,
        &long,
        &branching,
    ] {
        let error = run(source).unwrap_err();
        assert!(error.is_limit(), "{source:.60}: {error}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded(150))]

    #[test]
    fn the_direct_evaluator_agrees_with_jaq(parts in proptest::collection::vec(proptest::sample::select(vec![
        ".", ".status", ".status.conditions[]", ".conditions", ".[]", ".[]?", ".status.conditions[0]", ".type", ".absent.deeper", ".spec.on", ".phase?", "not",
        r#"select(.type == "Ready")"#, r#"select(.status != null and .type)"#, r#"(.type == "Other" or .on)"#, "select(.[]?)",
    ]), 1..4)) {
        let source = parts.join(" | ");
        assert!(matches!(Program::compile(&source).unwrap().form, Form::Direct(_)));
        let by_jaq = Program::compile(&format!("({source}), empty # with managedFields")).unwrap();
        assert!(matches!(by_jaq.form, Form::General(_)));
        assert_eq!(run(&source).ok(), by_jaq.run(&object(), Timestamp::UNIX_EPOCH).map(Value::from).ok(), "{source}");
    }
}

/// Our values and natives stand in for jaq's, and must give what those give.
#[test]
fn metering_changes_no_result() {
    use jaq_core::load::{Arena, File, Loader};
    type Plain = jaq_core::data::JustLut<jaq_json::Val>;
    let by_jaq = |code| {
        let defs = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs());
        let funs = jaq_core::funs::<Plain>()
            .chain(jaq_std::funs())
            .chain(jaq_json::funs());
        let arena = Arena::default();
        let modules = Loader::new(defs)
            .load(&arena, File { code, path: () })
            .unwrap();
        let filter = jaq_core::Compiler::default()
            .with_funs(funs)
            .compile(modules)
            .unwrap();
        let context = jaq_core::Ctx::<Plain>::new(&filter.lut, jaq_core::Vars::new([]));
        let outputs = filter.id.run((context, super::convert::to_jaq(&object())));
        outputs
            .map(|output| super::convert::to_json(&output.unwrap()))
            .collect::<Value>()
    };
    let values = r#"(null, true, 0, -2, 1.5, 1e30, 100000000000000000000, "", "aébaé", "1", [], [1, 2, 1], [[1], "a"], {}, {"b": 1, "a": {"c": [2]}}, {"a": {"d": 1}}, {"start": 1})"#;
    let operations = r#"
        . + $b;; . - $b;; . / $b;; . % $b;; (select($b | . != 1e30 and . != 100000000000000000000) | select(. != 1e30 and . != 100000000000000000000) | . * $b)
        . == $b;; . < $b;; -.;; .[$b];; .[$b:];; .[:$b];; [.[]];; [paths];; length;; tojson;; tostring;; tonumber;; tobytes
        has($b);; contains($b);; indices($b);; bsearch($b);; ([., $b] | sort, unique, min);; ltrimstr($b);; @base64;; @html;; @uri;; todate
        del(.[0]);; del(.[1:]);; del(.a);; map_values($b);; map_values(error($b));; walk(numbers + 1);; to_entries;; explode
    "#;
    let searches = r#"
        [match("(?<first>a)(x)?(é)"; "g")];; test("É"; "i") | type;; [scan("a.")];; [splits("b*")];; gsub("(?<c>\\w)"; "<\(.c)>");; [match(""; "gn")]
    "#;
    let operations = crate::testing::lines(operations).flat_map(|line| line.split(";; "));
    let sources: Vec<String> = operations
        .map(|operation| format!("{values} as $b | {values} | try [{operation}] catch ."))
        .chain(
            searches
                .trim()
                .split(";; ")
                .map(|search| format!(r#"("aébaé 1", "") | {search}"#)),
        )
        .collect();
    for source in &sources {
        assert_eq!(run(source), Ok(by_jaq(source.as_str())), "{source}");
    }
}
