//! Every link in the manual leads somewhere, and every page is linked to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kwok_tests::repository;
use regex::Regex;

/// The lines outside code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs_err::read_to_string(page).unwrap();
    let outside = text.split("\n```").step_by(2);
    outside.flat_map(str::lines).map(str::to_owned).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let mut seen = BTreeMap::new();
    let anchor = |line: &String| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
        let mut name = title.to_lowercase().replace(' ', "-");
        name.retain(|it| it.is_alphanumeric() || "-_".contains(it));
        let earlier = *seen
            .entry(name.clone())
            .and_modify(|it| *it += 1)
            .or_insert(0);
        Some(if earlier == 0 {
            name
        } else {
            format!("{name}-{earlier}")
        })
    };
    prose(page).iter().filter_map(anchor).collect()
}

fn pages(path: PathBuf) -> Vec<PathBuf> {
    match fs_err::read_dir(&path) {
        Ok(entries) => entries.flat_map(|it| pages(it.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "md") => {
            vec![path.canonicalize().unwrap()]
        }
        Err(_) => Vec::new(),
    }
}

#[test]
fn the_manual_has_no_broken_link_and_no_lost_page() {
    let link = Regex::new(r"\]\(([^):#\s]*)(?:#([^)\s]+))?\)").unwrap();
    let (mut broken, mut reached) = (Vec::new(), BTreeSet::new());
    for page in ["README.md", "docs", "examples"]
        .map(repository)
        .into_iter()
        .flat_map(pages)
    {
        for found in link.captures_iter(&prose(&page).join("\n")) {
            let target = match &found[1] {
                "" => Some(page.clone()),
                path => page.with_file_name("").join(path).canonicalize().ok(),
            };
            let has_anchor = |target: &PathBuf| {
                found
                    .get(2)
                    .is_none_or(|it| anchors(target).contains(&it.as_str().to_owned()))
            };
            match target.filter(has_anchor) {
                Some(target) => reached.extend((target != page).then_some(target)),
                None => broken.push(format!("{}: {}", page.display(), &found[0])),
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    let mut lost = pages(repository("docs"));
    lost.retain(|page| !reached.contains(page));
    assert!(lost.is_empty(), "{lost:#?}");
}
