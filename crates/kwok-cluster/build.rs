//! Embeds every file of `templates/add-ons`, so that adding one changes no Rust.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const DIRECTORY: &str = "../../templates/add-ons";
    println!("cargo::rerun-if-changed={DIRECTORY}");
    let mut rows = Vec::new();
    for entry in std::fs::read_dir(DIRECTORY)? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if let Some(name) = file.strip_suffix(".yaml") {
            let path = format!("/{DIRECTORY}/{file}");
            rows.push(format!(
                "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?})))"
            ));
        }
    }
    rows.sort();
    let table = Path::new(&std::env::var("OUT_DIR")?).join("add_ons.rs");
    Ok(std::fs::write(table, format!("&[{}]", rows.join(",")))?)
}
