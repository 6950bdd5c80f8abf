use kwok_api::yaml;
use serde_json::{Value, json};

fn values(bytes: &[u8]) -> Vec<Value> {
    let documents = yaml::read_documents(bytes, "f").unwrap();
    documents.into_iter().map(|doc| doc.value).collect()
}

fn failure(text: impl AsRef<[u8]>) -> String {
    let result = yaml::read_documents(text.as_ref(), "f");
    result.unwrap_err().summary()
}

#[test]
fn scalars_mean_what_they_mean_to_kubernetes() {
    for (text, expected) in [
        ("", json!(null)),
        ("a:\n  \n", json!({"a": null})),
        (
            "[yes, off, y, N, True, tRue]",
            json!([true, false, true, false, true, "tRue"]),
        ),
        (
            "[0755, 0x1F, 0o17, 1_000, -0b11, 08]",
            json!([493, 31, 15, 1000, -3, 8]),
        ),
        (
            "[1.0, 1e3, 1.5, .5, 1.2.3, 100m]",
            json!([1, 1000, 1.5, 0.5, "1.2.3", "100m"]),
        ),
        (
            "[.inf, -inf, nan, +, 12:30]",
            json!([".inf", "-inf", "nan", "+", "12:30"]),
        ),
        ("2024-01-02T03:04:05Z", json!("2024-01-02T03:04:05Z")),
        ("[!!str 1, '1', !!int '1']", json!(["1", "1", 1])),
        (
            "{1: a, on: b, k: 1, k: 2}",
            json!({"1": "a", "true": "b", "k": 2}),
        ),
        ("a: |\n  text", json!({"a": "text"})),
        ("a: 1\n---\nb: 2", json!({"a": 1})),
    ] {
        assert_eq!(yaml::parse(text).unwrap(), expected, "{text}");
    }
}

#[test]
fn files_as_people_save_them_read_alike() {
    let clean = "a: 1\nb:\n  c: \"é😀\"\n  t: |\n    x\n    y\n";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let json =
        "{\n\t\"a\": 1,\n\t\"b\": {\"c\": \"\\u00e9\\ud83d\\ude00\", \"t\": \"x\\ny\\n\"}\n}";
    let anchors = "a: 1\nb:\n  c: é😀\n  <<: [&m {t: \"x\\ny\\n\", c: 0}, *m]\n";
    for variant in [
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(clean, u16::to_le_bytes),
        clean.replace('\n', "\r").into_bytes(),
        clean.trim_end().into(),
        format!("# note\n---\n---\n{clean}...\n---\n# only a comment\n").into_bytes(),
        json.into(),
        anchors.into(),
    ] {
        let shown = String::from_utf8_lossy(&variant);
        assert_eq!(values(&variant), values(clean.as_bytes()), "{shown}");
    }
    assert_eq!(values(b"{\"a\":1}\n{\"a\":2}").len(), 2);
    let joined = values("a: 1\n---\n\u{feff}a: 2\n".as_bytes());
    assert_eq!(joined, [json!({"a": 1}), json!({"a": 2})]);
}

#[test]
fn utf16_is_decoded_across_chunks() {
    let text = format!("\u{feff}a: {}\r\n", "😀".repeat(100_000));
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(values(&bytes), [json!({"a": "😀".repeat(100_000)})]);
    let halved = yaml::decode_text(&bytes[..bytes.len() - 1], "f").unwrap();
    assert!(halved.ends_with("😀\n\u{fffd}"));
}

#[test]
fn unreadable_text_gives_the_line_and_the_cause() {
    assert_eq!(
        failure("a:\n\tb: 1\n"),
        "f:2:1: a tab is used for indentation"
    );
    assert_eq!(
        failure("a:\n  b: 1\n\tc: 1\n"),
        "f:3:1: a tab is used for indentation"
    );
    assert_eq!(
        failure(b"a: 1\nb: caf\xe9\n"),
        "f:2:7: the text is neither UTF-8 nor UTF-16"
    );
    assert!(failure("a: 1\nb: *gone\n").starts_with("f:2:4: "));
    assert!(failure("a: 1\nb: x\0\0\nc: 1\n").starts_with("f:2:"));
}

#[test]
fn text_pasted_from_a_page_gets_its_cause() {
    let error = |text: &str| yaml::read_documents(text.as_bytes(), "f").unwrap_err();
    let no_break = error("a:\u{a0}1\nb: 2\n").summary();
    assert!(
        no_break.starts_with("f:1:3: ") && no_break.contains("no-break space"),
        "{no_break}"
    );
    assert_eq!(
        error("```yaml\na: 1\n```\n").hint_text(),
        Some("remove the Markdown code fence")
    );
    assert_eq!(
        error("{\n// note\n\"a\": 1}").hint_text(),
        Some("a comment starts with `#`")
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut bomb = format!("l0: &l0 {}\n", "x".repeat(10_000));
    for level in 1..12 {
        let items = format!("*l{},", level - 1).repeat(9);
        bomb += &format!("l{level}: &l{level} [{items}]\n");
    }
    assert!(failure(bomb).contains("aliases expand past the limit"));
    assert!(failure("[".repeat(200) + &"]".repeat(200)).contains("nested deeper"));
    assert!(failure("{\"a\":".repeat(100_000)).contains("limit"));
    let chain: String = (1..200)
        .map(|n| format!("- &a{n} [*a{}]\n", n - 1))
        .collect();
    assert!(failure(format!("- &a0 1\n{chain}")).contains("nested deeper"));
    assert!(failure(vec![b'#'; yaml::MAX_BYTES + 1]).contains("64 MiB"));
}

#[test]
fn output_is_in_the_style_of_kubectl() {
    let value = json!({
        "list": [{"b": 1, "a": []}, ["x"], "yes"],
        "map": {"empty": {}, "mode": "0644", "time": "2024-01-02T03:04:05Z", "star": "*"},
        "text": "one\n\ntwo\n",
    });
    let expected = "list:\n- a: []\n  b: 1\n- - x\n- \"yes\"\nmap:\n  empty: {}\n  mode: \"0644\"\n  \
        star: '*'\n  time: \"2024-01-02T03:04:05Z\"\ntext: |\n  one\n\n  two\n";
    assert_eq!(yaml::to_string(&value), expected);
}
