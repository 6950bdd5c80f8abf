//! The rules of docs/architecture.md that the compiler does not keep.

mod imports;
mod links;

use std::path::Path;

use kwok_tests::{Cmd, repository};
use serde_json::Value;

/// A crate may use only those of earlier rows.
const ROWS: [&[&str]; 9] = [
    &["kwok-api"],
    &["kwok-lang", "kwok-client", "kwok-clock"],
    &["kwok-engine"],
    &["kwok-memory"],
    &["kwok-server", "kwok-load"],
    &["kwok-sim", "kwok-cluster"],
    &["kwok"],
    &["kwok-scenario", "kwok-faults"],
    &["kwokctl"],
];

fn packages() -> Vec<Value> {
    let metadata = Cmd::from(kwok_tests::cargo()).words("metadata --no-deps --format-version 1");
    let mut metadata: Value = serde_json::from_str(&metadata.ok()).unwrap();
    serde_json::from_value(metadata["packages"].take()).unwrap()
}

/// Cargo allows a circle through the dependencies of tests; this does not.
#[test]
fn each_crate_uses_only_rows_below_it() {
    let row = |name: &Value| {
        ROWS.iter()
            .position(|row| row.iter().any(|known| name == known))
    };
    for package in packages() {
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        if !manifest.starts_with(repository("crates")) {
            continue;
        }
        let name = &package["name"];
        let own = row(name).unwrap_or_else(|| panic!("{name} has no row"));
        for dependency in package["dependencies"].as_array().unwrap() {
            let used = &dependency["name"];
            assert!(row(used).is_none_or(|row| row < own), "{name} uses {used}");
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for package in packages() {
        for target in package["targets"].as_array().unwrap() {
            if target["kind"][0] == "lib" || target["kind"][0] == "bin" {
                let root = Path::new(target["src_path"].as_str().unwrap());
                let found = imports::circles(root).into_iter();
                circles.extend(found.map(|circle| format!("{}: {circle}", target["name"])));
            }
        }
    }
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn circles_are_found_through_re_exports_macros_and_inner_modules() {
    let circles = |source: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, source).unwrap();
        imports::circles(file.path())
    };
    let a = "pub use a::A; mod a { pub struct A; mod inner { use super::super::b::{self, B}; } }";
    assert_eq!(
        circles(&format!("{a} mod b {{ fn f() {{ vec![crate::A]; }} }}")).len(),
        1
    );
    assert_eq!(
        circles(&format!(
            "{a} mod b {{ use crate::c::C; }} mod c {{ use crate::a::*; }}"
        ))
        .len(),
        1
    );
    assert!(circles(&format!("{a} mod b {{ #[cfg(test)] use crate::A; }}")).is_empty());
}
