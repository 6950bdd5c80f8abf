use kwok_api::{Document, yaml};
use serde::Deserialize;
use serde_json::json;

fn last(text: &str) -> Document {
    let mut documents = yaml::read_documents(text.as_bytes(), "f.yaml").unwrap();
    documents.pop().unwrap()
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    etcd_port: u16,
    secure: bool,
    version: String,
    items: Vec<Item>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Item {
    name: String,
}

#[test]
fn fields_are_found_in_later_documents() {
    for separator in ["---\n", "...\n---\n", "--- # é\n"] {
        let text =
            format!("é: 1\n{separator}a:\n  x.io/y: 1\n  list:\n  - k: 1\n  - k: 2\n    z: 3\n");
        let document = last(&text);
        let first = 2 + separator.lines().count();
        assert_eq!(document.line("a.x.io/y"), Some(first + 1));
        assert_eq!(document.line("a.list[1].z"), Some(first + 5));
        assert_eq!(document.line("a.list[1].absent"), Some(first + 4));
    }
    assert_eq!(last("{\"a\":1}\n{\n\t\"b\": 2\n}").line("b"), Some(3));
}

#[test]
fn lines_inside_block_scalars_are_found() {
    for (text, line) in [
        ("a: 1\nt: |\n  one\n  two\n  three\n", 4),
        ("a: 1\nt: |- # note\n\n  two\n  three\n", 4),
        ("a: 1\nt: \"one\\ntwo\"\n", 2),
    ] {
        assert_eq!(
            last(text).error_in_text("t", 2, "").line(),
            Some(line),
            "{text}"
        );
    }
}

#[test]
fn diagnostics_show_the_line_or_else_the_path() {
    let error = last("a:\n  b: 1\n").error("a.b", "wrong").hint("fix it");
    assert_eq!(
        error.to_string(),
        "f.yaml:2:3: wrong\n  2 |   b: 1\n    |   ^\nhint: fix it"
    );
    let object = Document::from_value(json!({}), "Stage x");
    assert_eq!(
        object.error("a.b", "wrong").to_string(),
        "Stage x: a.b: wrong"
    );
}

#[test]
fn list_items_keep_their_lines() {
    let items = last("kind: StageList\napiVersion: v\nitems:\n- a: 1\n- a: 2\n").into_items();
    assert_eq!((items[1].kind(), items[1].line("a")), ("Stage", Some(5)));
}

#[test]
fn decoding_forgives_and_names_unknown_fields() {
    let text = "kind: K\nETCDport: '80'\nsecure: 'true'\nversion: 1.30\nitems:\nsecuer: 1\n";
    let (options, unknown) = last(text).decode::<Options>().unwrap();
    let expected = Options {
        etcd_port: 80,
        secure: true,
        version: "1.30".into(),
        items: Vec::new(),
    };
    assert_eq!(options, expected);
    let unknown: Vec<_> = unknown.iter().map(|f| (&*f.path, f.nearest)).collect();
    assert_eq!(unknown, [("secuer", Some("secure"))]);
}

#[test]
fn decoding_errors_point_at_the_field() {
    for (text, expected) in [
        ("secure: 1\n", "f.yaml:1:1: expected true or false, found 1"),
        (
            "a: 1\netcdPort: 70000\n",
            "f.yaml:2:1: invalid value: integer `70000`, expected u16",
        ),
        (
            "items:\n- name: a\n- {}\n",
            "f.yaml:3:3: the field `name` is required",
        ),
        (
            "items:\n- x: 1\n  nmae: a\n",
            "f.yaml:3:3: unknown field `nmae`",
        ),
        (
            "items: {a: 1}\n",
            "f.yaml:1:1: expected a list, found a mapping",
        ),
    ] {
        assert_eq!(
            last(text).decode::<Options>().unwrap_err().summary(),
            expected
        );
    }
}
