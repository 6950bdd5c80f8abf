//! `cargo xtask dist`.

mod charts;
mod executables;
mod generated;
mod wheel;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kwok_tests::repository;

use self::executables::{Executables, Platform};
use crate::cargo;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub(crate) struct Args {
    /// By default this machine's. Another needs `rustup target add`, and macOS needs a Mac
    #[arg(long, value_delimiter = ',')]
    platform: Vec<Platform>,
    /// The simulator's image, for kwok.yaml and the chart
    #[arg(long, default_value = "localhost/kwok/kwok", value_name = "REPOSITORY")]
    image: String,
    /// A new directory to write to, in place of target/dist
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Take this machine's kwok and kwokctl from here, and build nothing. They may not run elsewhere
    #[arg(long, value_name = "DIR", conflicts_with = "platform")]
    bin_dir: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    if let Some(output) = &args.output {
        ensure!(
            !output.exists(),
            "{} exists; name a new directory",
            output.display()
        );
    }
    let output = std::path::absolute(args.output.unwrap_or_else(|| repository("target/dist")))?;
    let here = Platform::here()?;
    let built = match args.bin_dir {
        Some(directory) => vec![Executables::given(here, &directory)?],
        None if args.platform.is_empty() => vec![Executables::build(here)?],
        None => args
            .platform
            .into_iter()
            .map(Executables::build)
            .collect::<Result<_>>()?,
    };
    let kwokctl = match built.iter().find(|it| it.platform == here) {
        Some(own) => own.directory.join("kwokctl"),
        None => cargo::build(&["--package", "kwokctl"])?.join("kwokctl"),
    };

    let parent = output.with_file_name("");
    fs_err::create_dir_all(&parent)?;
    let staging = tempfile::tempdir_in(parent)?;
    let fresh = &staging.path().join("dist");
    fs_err::create_dir(fresh)?;
    for executables in &built {
        executables.copy_to(fresh)?;
        wheel::write(executables, VERSION, fresh)?;
    }
    let install = generated::write(&kwokctl, &format!("{}:v{VERSION}", args.image), fresh)?;
    charts::write(install, VERSION, fresh)?;
    let sums = checksums(fresh)?;
    fs_err::write(fresh.join("SHA256SUMS"), &sums)?;
    if output.exists() {
        fs_err::remove_dir_all(&output)?;
    }
    fs_err::rename(fresh, &output)?;
    print!("{sums}");
    eprintln!("Wrote {}", output.display());
    Ok(())
}

fn checksums(directory: &Path) -> Result<String> {
    let mut files = fs_err::read_dir(directory)?.collect::<Result<Vec<_>, _>>()?;
    files.sort_by_key(fs_err::DirEntry::file_name);
    let line = |file: &fs_err::DirEntry| {
        let digest = ring::digest::digest(&ring::digest::SHA256, &fs_err::read(file.path())?);
        Ok(format!(
            "{}  {}\n",
            hex::encode(digest),
            file.file_name().display()
        ))
    };
    files.iter().map(line).collect()
}
