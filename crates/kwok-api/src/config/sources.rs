//! The values of `--config`, in which a comma may separate paths or be part of one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::expand_home;

/// The paths in `values`. Commas separate them, except inside a path that exists. Empty ones are left out.
pub fn split_sources(values: &[impl AsRef<OsStr>]) -> Vec<PathBuf> {
    let exists = |path: &Path| path == Path::new("-") || expand_home(path).exists();
    let split = |value| split(value, exists);
    values.iter().map(AsRef::as_ref).flat_map(split).collect()
}

fn split(value: &OsStr, exists: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let pieces: Vec<&[u8]> = value.as_bytes().split(|&byte| byte == b',').collect();
    let joined = |pieces: &[&[u8]]| PathBuf::from(OsStr::from_bytes(&pieces.join(&b',')));
    let (mut paths, mut rest) = (Vec::new(), &pieces[..]);
    while let [first, others @ ..] = rest {
        let longest = (1..=rest.len()).rfind(|&count| exists(&joined(&rest[..count])));
        // What is missing is named in full if its directory shows that the commas are part of it.
        let in_directory = || {
            (2..=rest.len()).find(|&count| {
                let path = joined(&rest[..count]);
                let has_comma = |path: &&Path| path.as_os_str().as_bytes().contains(&b',');
                path.parent().filter(has_comma).is_some_and(&exists)
            })
        };
        let count = longest.or_else(in_directory).unwrap_or(1);
        if count > 1 || !first.is_empty() {
            paths.push(joined(&rest[..count]));
        }
        rest = &others[count - 1..];
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_separate_paths_unless_they_are_in_one() {
        let present = ["a", "b", "/x", "/x, y", "/x, y/k.yaml", "c,d,e"].map(Path::new);
        for (value, paths) in [
            ("a,b", &["a", "b"][..]),
            (",a,,b,", &["a", "b"]),
            ("", &[]),
            ("/x, y/k.yaml", &["/x, y/k.yaml"]),
            (
                "a,/x, y/k.yaml,c,d,e,b",
                &["a", "/x, y/k.yaml", "c,d,e", "b"],
            ),
            ("missing,b", &["missing", "b"]),
        ] {
            let found = split(value.as_ref(), |path| present.contains(&path));
            assert_eq!(found, paths.iter().map(Path::new).collect::<Vec<_>>());
        }
        let missing = split("/x, y/typo,b".as_ref(), |path| path == Path::new("/x, y"));
        assert_eq!(missing, ["/x, y/typo", "b"].map(Path::new));
    }
}
