//! Versions as users write them and as programs report them.

use semver::{Prerelease, Version};

/// The release taken for a version that names no patch.
const KNOWN_PATCHES: &[(u64, u64, u64)] = &[
    (1, 29, 14),
    (1, 30, 14),
    (1, 31, 14),
    (1, 32, 13),
    (1, 33, 12),
    (1, 34, 3),
    (1, 35, 5),
    (1, 36, 1),
    (1, 37, 3),
    (3, 4, 16),
    (3, 5, 24),
    (3, 6, 10),
    (3, 7, 0),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) major: u64,
    pub(super) minor: u64,
    pub(super) patch: Option<u64>,
    prerelease: Prerelease,
}

impl Wanted {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_prefix('v').unwrap_or(text);
        let (numbers, suffix) = text.split_once('-').unwrap_or((text, ""));
        let numbers: Vec<u64> = numbers
            .split('.')
            .map(|number| number.parse().ok())
            .collect::<Option<_>>()?;
        // `-0` counts builds of the etcd image; it is no part of etcd's version.
        let suffix = if suffix.bytes().all(|byte| byte.is_ascii_digit()) {
            ""
        } else {
            suffix
        };
        let prerelease = Prerelease::new(suffix).ok()?;
        match numbers[..] {
            [major, minor] => Some(Self {
                major,
                minor,
                patch: None,
                prerelease,
            }),
            [major, minor, patch] => Some(Self {
                major,
                minor,
                patch: Some(patch),
                prerelease,
            }),
            _ => None,
        }
    }

    pub(super) fn release(&self) -> Version {
        let known = KNOWN_PATCHES
            .iter()
            .find(|known| (known.0, known.1) == (self.major, self.minor));
        let patch = self.patch.or(known.map(|known| known.2)).unwrap_or(0);
        Version {
            pre: self.prerelease.clone(),
            ..Version::new(self.major, self.minor, patch)
        }
    }
}

/// The first `x.y.z` in a program's output.
pub(crate) fn reported(output: &str) -> Option<Version> {
    output
        .split(|letter: char| !letter.is_ascii_digit() && letter != '.')
        .find_map(|word| Version::parse(word).ok())
}
