//! Seeded fuzzing of the parsers. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen the search.

use std::time::Duration;

use kwok_api::{KwokctlResource, LabelSelector, Quantity, duration, yaml};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig::default();
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config.failure_persistence = None;
    config
}

fn text_from(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

const YAML_PIECES: &[&str] = &[
    "\n", "\n", "\n  ", " ", "\t", "\r", "a", "template", "//", ": ", ":", "- ", "-", "? ", "#",
    "|", ">", "[", "]", "{", "}", ",", "&x ", "*x", "<<", "!!str ", "!", "'", "\"", "\\", "---",
    "...", "%", "0", "1", ".", "e", "_", "x", "~", "y", "é", "😀", "\u{feff}", "\u{85}", "\u{a0}",
    "\u{2028}", "\0", "=",
];
const NUMBER_PIECES: &[&str] = &[
    "0",
    "1",
    "999999999",
    "5",
    ".",
    "-",
    "+",
    "e",
    "E",
    "i",
    "K",
    "m",
    "n",
    "s",
    "h",
    "µ",
    " ",
];
const SELECTOR_PIECES: &[&str] = &[
    "a", "é", "1", "=", "!", ",", " ", "(", ")", " in ", " notin ", "<", ">",
];

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<i32>().prop_map(|n| Value::from(f64::from(n) + 0.25)),
        8 => text_from(YAML_PIECES, 6).prop_map(Value::from),
    ];
    let key = || prop_oneof![9 => text_from(YAML_PIECES, 4), 1 => Just("k".repeat(1100))];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn written_yaml_reads_back(value in any_value()) {
        let text = yaml::to_string(&value);
        prop_assert_eq!(yaml::parse(&text), Ok(value), "{}", text);
    }

    #[test]
    fn any_text_gives_documents_or_a_line(text in text_from(YAML_PIECES, 30)) {
        match yaml::read_documents(text.as_bytes(), "f") {
            Ok(documents) => for document in documents {
                let error = document.error_in_text("template", 2, "wrong");
                prop_assert!(error.to_string().contains("wrong"));
                if let Err(error) = document.decode::<KwokctlResource>() {
                    prop_assert_eq!(error.label(), "f");
                }
            },
            Err(error) => prop_assert!(error.line().is_some() || text.contains('\0'), "{error}"),
        }
    }

    #[test]
    fn any_bytes_decode_to_lf_text_or_fail(
        mark in select(vec![&b""[..], b"\xff\xfe", b"\xfe\xff"]),
        bytes in prop::collection::vec(any::<u8>(), 0..12),
    ) {
        if let Ok(text) = yaml::decode_text(&[mark, &bytes].concat(), "f") {
            prop_assert!(!text.contains('\r'));
        }
    }

    #[test]
    fn quantities_and_durations_survive_printing(text in text_from(NUMBER_PIECES, 7)) {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }
        if let Ok(length) = duration::parse(&text) {
            prop_assert_eq!(duration::parse(&duration::format(length)), Ok(length));
        }
    }

    #[test]
    fn printed_durations_read_back(nanos in 0..i64::MAX as u64, shift in 0..63) {
        let length = Duration::from_nanos(nanos >> shift);
        prop_assert_eq!(duration::parse(&duration::format(length)), Ok(length));
    }

    #[test]
    fn selectors_survive_printing(text in text_from(SELECTOR_PIECES, 8)) {
        if let Ok(selector) = text.parse::<LabelSelector>() {
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }
}
