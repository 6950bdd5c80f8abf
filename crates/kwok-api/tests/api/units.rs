use kwok_api::{LabelSelector, Quantity, duration};
use serde_json::json;

#[test]
fn durations_read_and_print_as_in_go() {
    for (text, printed) in [
        ("0", "0s"),
        ("90s", "1m30s"),
        ("1.5h", "1h30m0s"),
        ("+.25s", "250ms"),
        ("1m10.5s", "1m10.5s"),
        ("1500ns", "1.5µs"),
        ("100ms900ms", "1s"),
    ] {
        assert_eq!(duration::format(duration::parse(text).unwrap()), printed);
    }
    for text in [
        "", "5", "s", "1d", "1s2", "1..2s", ".s", "-1s", "1 s", "3000000h",
    ] {
        assert!(duration::parse(text).is_err(), "{text}");
    }
    assert_eq!(duration::parse_signed("-1m").unwrap().as_secs(), -60);
}

#[test]
fn quantities_are_exact_and_print_canonically() {
    let quantity = |text: &str| text.parse::<Quantity>().unwrap();
    for (text, printed) in [
        ("1.5", "1500m"),
        ("1.5Gi", "1536Mi"),
        ("1000", "1k"),
        ("1024Mi", "1Gi"),
        ("0.5Ki", "512"),
        ("12e6", "12e6"),
        ("1E", "1E"),
        ("-0.1n", "-1n"),
        ("0Gi", "0"),
        ("7Ei", "7Ei"),
    ] {
        assert_eq!(quantity(text).to_string(), printed);
    }
    assert_eq!(quantity("0.1") + quantity("200m"), quantity("0.3"));
    assert_eq!((quantity("1001u").millis(), quantity("1m").value()), (2, 1));
    for text in ["", "Gi", "1GB", "1K", "1e", "1.2.3", "1 Gi", "1e99"] {
        assert!(text.parse::<Quantity>().is_err(), "{text}");
    }
}

#[test]
fn selectors_match_as_in_kubernetes() {
    let labels = json!({"app": "web", "size": "5", "empty": ""});
    for (text, expected) in [
        ("", true),
        ("app=web, size == 5", true),
        ("app!=web", false),
        ("absent!=web,absent notin (a)", true),
        ("app in (db, web),!absent,empty=", true),
        ("size>4,size<5", false),
        ("absent", false),
    ] {
        let selector: LabelSelector = text.parse().unwrap();
        assert_eq!(selector.matches(&labels), expected, "{text}");
    }
    for text in [
        "=a", "a b", "a in b", "a,,b", "a=b=c", "a>x", "!a=b", "a in (b",
    ] {
        assert!(text.parse::<LabelSelector>().is_err(), "{text}");
    }
}
