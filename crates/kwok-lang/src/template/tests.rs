use jiff::Timestamp;
use serde_json::{Value, json};

use super::Template;
use crate::error::Result;
use crate::testing::{fixed_rng, lines};

fn data() -> Value {
    json!({"name": "web", "n": 3, "zero": 0, "half": 0.5, "nothing": null, "list": ["a", "b", "c"],
           "map": {"b": 2, "a": 1}, "created": "2024-02-29T23:59:58Z"})
}

fn render(text: &str) -> Result<String> {
    let now: Timestamp = "2024-03-01T10:20:30.5Z".parse().unwrap();
    Template::compile(text, &["Twice"])?.render(
        &data(),
        &mut |_, args| Ok(json!([args[0], args[0]])),
        now,
        &mut fixed_rng(),
    )
}

/// Each line is a template, ` => `, and its output, in which `\n` is written `~`.
fn check(cases: &str) {
    let wrong = |case: &str| {
        let (text, expected) = case.rsplit_once(" => ").unwrap();
        let output = render(text).map(|output| output.replace('\n', "~"));
        (output.as_deref() != Ok(expected)).then(|| format!("{case}, but got {output:?}"))
    };
    let failures: Vec<_> = lines(cases).filter_map(wrong).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_language_agrees_with_an_independent_implementation() {
    fn convert(value: &Value) -> gtmpl_ng::Value {
        match value {
            Value::Null => gtmpl_ng::Value::Nil,
            Value::Bool(flag) => (*flag).into(),
            Value::Number(number) => number
                .as_i64()
                .map_or(number.as_f64().unwrap().into(), Into::into),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => gtmpl_ng::Value::Array(items.iter().map(convert).collect()),
            Value::Object(fields) => gtmpl_ng::Value::Map(
                fields
                    .iter()
                    .map(|(key, field)| (key.clone(), convert(field)))
                    .collect(),
            ),
        }
    }
    let cases = r#"
        {{ .name }} {{ .absent }} {{ .absent.deeper }} {{ .nothing }} {{ .list }} {{ .map }} {{ .half }} {{ $.map.a }}
        a {{- 1 -}} b {{/* note */}} c {{- /* note */ -}} d {{-3}}
        {{ if .zero }}a{{ else if .absent }}b{{ else if .list }}c{{ else }}d{{ end }}
        {{ with .map }}{{ .a }}{{ $.name }}{{ end }}{{ with $x := .zero }}{{ else }}{{ $x }}{{ end }}
        {{ range $i, $v := .list }}{{ $i }}{{ $v }}{{ . }}{{ end }}{{ range $k, $v := .map }}{{ $k }}{{ $v }}{{ end }}
        {{ range .absent }}a{{ else }}b{{ end }}{{ range 3 }}{{ . }}{{ end }}
        {{ range .list }}{{ if eq . "a" }}{{ continue }}{{ end }}{{ . }}{{ break }}{{ end }}
        {{ $x := 1 }}{{ range .list }}{{ $x = . }}{{ $x := 5 }}{{ $x }}{{ end }}{{ $x }}
        {{ define "t" }}<{{ . }}{{ $ }}>{{ end }}{{ template "t" .n }}{{ block "u" .name }}{{ . }}{{ end }}
        {{ or .absent .zero "x" }} {{ and .n .name }} {{ or .n (index .list 9) }} {{ .n | or 0 }} {{ not .list }}
        {{ index .list 1 }} {{ index .map "b" }} {{ index .map "z" }} {{ len .name }} {{ (index . "map").a }}
        {{ eq .n 1 2 3 }} {{ ne .name "web" }} {{ lt 1 2 }} {{ ge "a" "b" }} {{ eq .absent "x" }}
        {{ "a\tb\u00e9" }} {{ `r}}` }} {{ 'a' }} {{ 0x1F }} {{ 1e3 }} {{ .5 }} {{ true }}
        {{ print 1 2 "a" "b" 3 }}|{{ println 1 "a" }}|{{ .name | printf "%s-%s" "x" }}
        {{ printf "%5d|%-5d|%05d|%+d|%x|%#o|%b|%c|%.3d" 1 2 -3 4 255 8 5 65 7 }}
        {{ printf "%6.2f|%e|%g|%v|%q|%5s|%.2s|%t|%x|%%" 3.14159 1234.5 0.5 .list "a\"b" "ab" "abc" true "hi" }}
        {{ printf "%d|%d" "a" }} {{ printf "%d" 1 2 }} {{ printf "%[2]d%[1]d" 1 2 }} {{ printf "%*d" 3 1 }}
        {{ html "<a href='x'>&" }} {{ js "a'b<c" }} {{ urlquery "a b&é" }}
    "#;
    for text in lines(cases) {
        assert_eq!(
            render(text).unwrap(),
            gtmpl_ng::template(text, convert(&data())).unwrap(),
            "{text}"
        );
    }
}

#[test]
fn kwok_functions_and_numbers() {
    check(
        r#"
        {{ Quote "a<b" }} {{ Quote 5 }} {{ Quote .absent }} {{ Quote .list }} => "a\u003cb" "5" "null" "[\"a\",\"b\",\"c\"]"
        {{ Now }} {{ (index NodeConditions 4).reason }} {{ Twice .n }} => 2024-03-01T10:20:30.5Z RouteCreated [3 3]
        {{ YAML .map }}|{{ YAML .map 1 }}| => a: 1~b: 2~|~  a: 1~  b: 2~  |
        {{ eq .n 3 }} {{ eq .n "3" }} {{ lt .n 10 }} {{ lt .n "10" }} {{ eq .half 0.5 }} => true true true true true
        {{ printf "%s %d %q" .n .n .n }} {{ upper .n }} {{ if .zero }}yes{{ else }}no{{ end }} => 3 3 "3" 3 no
        {{ "\x41\101" }} => AA
        {{ with .zero }}a{{ else with .name }}{{ . }}{{ else }}c{{ end }} => web
        "#,
    );
}

#[test]
fn sprig_text() {
    check(
        r#"
        {{ trim " a " }}|{{ trimAll "$" "$5$" }}|{{ trimPrefix "w" .name }}|{{ trimSuffix "x" .name }} => a|5|eb|web
        {{ title "hello wor-ld" }}|{{ untitle "A B" }}|{{ swapcase "aB" }}|{{ initials "First Try" }} => Hello Wor-Ld|a b|Ab|FT
        {{ snakecase "HTTPServerName" }} {{ kebabcase "FirstName" }} {{ camelcase "http_server" }} => http_server_name first-name HttpServer
        {{ substr 0 5 "hello world" }}|{{ trunc -5 "hello world" }}|{{ abbrev 5 "hello world" }}|{{ abbrevboth 5 10 "1234 5678 9123" }} => hello|world|he...|...5678...
        {{ wrap 5 "aa bb cc" }}|{{ wrapWith 2 "/" "abcde" }}|{{ nindent 2 "a\nb" }}|{{ repeat 2 "ab" }} => aa bb~cc|ab/cd/e|~  a~  b|abab
        {{ quote .name .absent 1 }} {{ squote "a" }} {{ cat "a" 1 }} {{ replace " " "-" "a b" }} {{ plural "one" "many" 2 }} => "web" "1" 'a' a 1 a-b many
        {{ join "," .list }} {{ splitList "/" "a/b" }} {{ (split "/" "a/b")._1 }} {{ (splitn "/" 2 "a/b/c")._1 }} {{ sortAlpha (list 2 10) }} => a,b,c [a b] b b/c [10 2]
        {{ regexMatch "^w" .name }} {{ regexFindAll "[2,4]" "1234" -1 }} {{ regexReplaceAll "a(x*)b" "-ab-axxb-" "${1}W" }} {{ mustRegexSplit "z+" "pizza" -1 }} => true [2 4] -W-xxW- [pi a]
        {{ regexFind "\\w+" "é1_a" }} {{ regexSplit "," "a,b,c" 2 }} {{ regexSplit "," "a" 0 }} {{ regexReplaceAllLiteral "\\b" "ab c" "$1" }} => 1_a [a b,c] [] $1ab$1 $1c$1
        {{ base "a/b.c" }} {{ dir "a/b/c" }} {{ ext "a.b/c.d" }} {{ clean "/a/../../b/" }} {{ dir "a" }} => b.c a/b .d /b .
        {{ len (randAlphaNum 7) }} {{ regexMatch "^[0-9]{4}$" (randNumeric 4) }} {{ len uuidv4 }} {{ randInt 4 5 }} => 7 true 36 4
        {{ b64enc "hi" }} {{ b64dec "aGk=" }} {{ b32enc "foobar" }} {{ b32dec "MZXW6YTBOI======" }} {{ adler32sum "Wikipedia" }} => aGk= hi MZXW6YTBOI====== foobar 300286872
        {{ sha256sum "" | trunc 8 }} {{ sha1sum "" | trunc 8 }} {{ toJson .map }} {{ (fromJson "{\"a\":[1]}").a }} => e3b0c442 da39a3ee {"a":1,"b":2} [1]
        {{ $u := urlParse "http://me@host:80/p?q=1#f" }}{{ $u.hostname }} {{ urlJoin $u }} => host http://me@host:80/p?q=1#f
        {{ (semver "v1.34").Minor }} {{ semverCompare ">= 1.30, <2" "1.34.3" }} {{ semverCompare ">=1.30-0" "v1.34.3-gke" }} {{ semverCompare "~1.2 || !=1.34" "1.34.3" }} => 34 true true false
        "#,
    );
}

#[test]
fn sprig_data_numbers_and_dates() {
    check(
        r#"
        {{ default "d" .absent }} {{ .zero | default 7 }} {{ coalesce "" .name }} {{ ternary 1 2 false }} {{ empty dict }} {{ kindOf .map }} => d 7 web 2 true map
        {{ first .list }} {{ rest .list }} {{ initial .list }} {{ append .list 1 }} {{ uniq (list 1 1 2) }} {{ without .list "b" }} => a [b c] [a b] [a b c 1] [1 2] [a c]
        {{ has "a" .list }} {{ slice .list 1 2 }} {{ slice .name 1 }} {{ chunk 2 .list }} {{ concat .list (list 1) | reverse }} => true [b] eb [[a b] [c]] [1 c b a]
        {{ $d := dict }}{{ range .list }}{{ $_ := set $d . 1 }}{{ end }}{{ $_ := unset $d "b" }}{{ $d }} => map[a:1 c:1]
        {{ $_ := set .map "z" 9 }}{{ .map.z }} {{ keys .map }} {{ pick .map "a" }} {{ dig "map" "q" "none" . }} => 9 [a b z] map[a:1] none
        {{ merge (dict "a" 5) .map }} {{ mergeOverwrite (dict "m" (dict "a" 5 "c" 3)) (dict "m" .map) }} => map[a:5 b:2] map[m:map[a:1 b:2 c:3]]
        {{ add .n "4" }} {{ div 7 2 }} {{ mod 7 2 }} {{ max 1 9 }} {{ addf 0.1 0.2 }} {{ round 1.256 2 }} {{ ceil 1.1 }} {{ int "x" }} => 7 3 1 9 0.3 1.26 2 0
        {{ until 3 }} {{ untilStep 3 6 2 }} {{ seq 3 }}|{{ seq 2 -1 }}|{{ seq 0 2 4 }} => [0 1 2] [3 5] 1 2 3|2 1 0 -1|0 2 4
        {{ now | date "2006-01-02T15:04:05Z07:00" }} {{ now | dateModify "-1.5h" | date "Jan _2 3:04PM" }} {{ now.Unix }} => 2024-03-01T10:20:30Z Mar  1 8:50AM 1709288430
        {{ toDate "2006-01-02" "2024-03-01" | unixEpoch }} {{ ago .created }} {{ duration 95 }} {{ durationRound "2h10m" }} => 1709251200 10h20m33s 1m35s 2h
        "#,
    );
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (text, expected) in [
        (
            "\na\n{{ Qoute .name }}",
            "line 3: unknown function `Qoute`; did you mean `Quote`?",
        ),
        ("{{ if .a }}\n{{ .b }}", "line 1: `if` has no `{{ end }}`"),
        (
            "{{ $now := 1 }}\n{{ $nwo }}",
            "line 2: undefined variable `$nwo`; did you mean `$now`?",
        ),
        ("{{ .a }", "line 1: unclosed action: `}}` is missing"),
        (
            "{{ .labels.my-key }}",
            "line 1: unexpected `-key`; read a key that contains `-` with `index .map \"a-b\"`",
        ),
        (
            "{{ Quote }}",
            "line 1: wrong number of arguments for `Quote`: it takes 1 and is given 0",
        ),
        (
            "{{ env \"HOME\" }}",
            "line 1: function `env` is not available: templates cannot read the simulator's environment",
        ),
        (
            "{{ PodIP }}",
            "line 1: function `PodIP` is only for Pod stages",
        ),
        (
            "{{ template \"x\" }}",
            "line 1: template \"x\" is not defined",
        ),
        (
            "a\n{{ .nothing.x }}",
            "line 2: cannot read the field `x` of null",
        ),
        (
            "{{ len .absent }}",
            "line 1: len: a missing value has no length",
        ),
        (
            "{{ upper .absent }}",
            "line 1: upper: expected a string, found a missing value",
        ),
        (
            "{{ index .list 3 }}",
            "line 1: index: 3 is out of range for a length of 3",
        ),
        ("{{ div 1 0 }}", "line 1: div: division by zero"),
    ] {
        assert_eq!(render(text).unwrap_err().to_string(), expected, "{text}");
    }
}

#[test]
fn loops_and_explosions_stop_at_a_limit() {
    let nested = format!("{{{{ {}1{} }}}}", "(".repeat(10_000), ")".repeat(10_000));
    let cases = r#"
        {{ range 1000000000000 }}{{ end }}
        {{ define "r" }}{{ template "r" . }}{{ end }}{{ template "r" . }}
        {{ range 1000 }}{{ repeat 1000000 "x" }}{{ end }}
        {{ repeat 1000000000000 "x" }}
        {{ until 1000000000000 }}
        {{ printf "%999999999999d" 1 }}
        {{ indent 1000000000000 "x" }}
        {{ $s := "x" }}{{ range 64 }}{{ $s = print $s $s }}{{ end }}
        {{ $l := list }}{{ range 64 }}{{ $l = list $l $l }}{{ end }}
        {{ $l := list }}{{ range 1000 }}{{ $l = list $l }}{{ end }}
        {{ $d := dict }}{{ $_ := set $d "self" $d }}
        {{ $top := dict }}{{ $d := $top }}{{ range 15000 }}{{ $n := dict }}{{ $_ := set $d "n" $n }}{{ $d = $n }}{{ end }}{{ $top }}
        {{ $s := repeat 1000000 "x" }}{{ replace "x" $s $s }}
    "#;
    for text in lines(cases).chain([nested.as_str()]) {
        let error = render(text).unwrap_err();
        assert!(error.is_limit(), "{text}: {error}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn no_text_panics(text in r#"(\{\{-? ?| ?-?\}\}|if |else |end|range |with |define |template |\$x?|:=|=|,|\.|\.list|\(|\)|\||"|`|'|\\|/\*|\*/|é|-?[0-9]e?| |printf "%.\*\[|slice |index ){0,14}"#) {
        let _ = render(&text);
    }

    #[test]
    fn no_arguments_panic(
        function in proptest::sample::select(super::library::names()),
        args in proptest::collection::vec(proptest::sample::select(vec![
            ".", ".list", ".absent", "nil", "0", "-1", "7", "9223372036854775807", "-9223372036854775808", "1e300", "\"\"", "\"é%*d.-\"", "now",
        ]), 0..4),
    ) {
        let _ = render(&format!("{{{{ {function} {} }}}}", args.join(" ")));
    }
}
