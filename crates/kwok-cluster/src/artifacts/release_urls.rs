//! Where a program's release is published.

use super::Error;
use super::download::{Checksum, Download, parse_url};
use super::program::{Fit, Request, go_arch};

impl Request {
    /// The user's location or else the release's URL, as `get artifacts` prints it.
    pub fn url(&self) -> Result<String, Error> {
        if let Some(location) = self.explicit() {
            return Ok(location.to_owned());
        }
        let Download { url, member, .. } = self.release()?;
        Ok(member.map_or_else(|| url.to_string(), |member| format!("{url}#{member}")))
    }

    pub(super) fn release(&self) -> Result<Download, Error> {
        let program = self.program;
        let number = self.wanted()?.release().to_string();
        let fill = |pattern: &str| {
            pattern
                .replace("{n}", &number)
                .replace("{os}", go_os())
                .replace("{arch}", go_arch())
        };
        let mirror = self
            .release_prefix
            .as_deref()
            .filter(|prefix| !prefix.is_empty());
        // Kubernetes publishes its servers for Linux only. KWOK's builds for other systems may come without a checksum.
        let unofficial = program.fit == Fit::SameMinor && !cfg!(target_os = "linux");
        let prefix = match mirror {
            Some(prefix) => prefix.trim_end_matches('/').to_owned(),
            None if unofficial => {
                fill("https://github.com/kwok-ci/k8s/releases/download/v{n}-kwok.0-{os}-{arch}")
            }
            None => fill(program.release_prefix),
        };
        let file = fill(program.release_file);
        let sums = parse_url(&format!(
            "{prefix}/{}",
            fill(program.checksum_file).replace("{file}", &file)
        ))?;
        Ok(Download {
            url: parse_url(&format!("{prefix}/{file}"))?,
            checksum: if unofficial {
                Checksum::IfPublished(sums)
            } else {
                Checksum::Required(sums)
            },
            member: super::archive::has_archive_name(&file).then(|| program.name.to_owned()),
            companions: program.companions,
        })
    }
}

fn go_os() -> &'static str {
    match std::env::consts::OS {
        "macos" => "darwin",
        os => os,
    }
}
