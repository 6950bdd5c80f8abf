//! `cargo xtask image`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use kwok_cluster::artifacts::DEFAULT_KUBE_VERSION;
use kwok_cluster::image::Recipe;
use kwok_tests::Components;

use crate::cargo;

const KWOK: &str = "/usr/local/bin/kwok";
const ENTRYPOINT: &str = "/entrypoint.sh";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The images are PREFIX/kwok and PREFIX/cluster
    #[arg(long, default_value = "localhost/kwok")]
    prefix: String,
    #[arg(long, default_value = concat!("v", env!("CARGO_PKG_VERSION")))]
    tag: String,
    /// The Kubernetes in the all-in-one image
    #[arg(long, default_value = DEFAULT_KUBE_VERSION)]
    kube_version: String,
    /// The engine to load them into
    #[arg(long, default_value = "docker")]
    engine: String,
    /// Write kwok.tar and cluster.tar here, and use no engine
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Take kwok and kwokctl from here, and make no release build
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let executables = match &args.bin_dir {
        Some(directory) => directory.clone(),
        None => cargo::build(&["--release", "--package", "kwokctl", "--package", "kwok-sim"])?,
    };
    let components = Components::gather(&args.kube_version, None)?;
    for (name, mut recipe) in [
        ("kwok", simulator(&executables)?),
        ("cluster", all_in_one(&executables, &components)?),
    ] {
        recipe.shell()?;
        recipe.env("HOME", "/root");
        recipe.scratch("/root");
        let image = format!("{}/{name}:{}", args.prefix, args.tag);
        if let Some(directory) = &args.output {
            fs_err::create_dir_all(directory)?;
            let mut archive =
                fs_err::File::create(directory.join(format!("{name}.tar")))?.into_file();
            recipe.write(&mut archive, |_| image.clone())?;
        } else {
            let mut archive = tempfile::tempfile()?;
            recipe.write(&mut archive, |_| image.clone())?;
            cargo::read(Command::new(&args.engine).arg("load").stdin(archive))?;
        }
        println!("{image}");
    }
    Ok(())
}

fn simulator(executables: &Path) -> Result<Recipe> {
    let mut recipe = Recipe::new(KWOK);
    recipe.program(&executables.join("kwok"), KWOK)?;
    Ok(recipe)
}

fn all_in_one(executables: &Path, components: &Components) -> Result<Recipe> {
    let mut recipe = Recipe::new(ENTRYPOINT);
    recipe.text(
        ENTRYPOINT,
        include_str!("../../templates/images/cluster-entrypoint.sh"),
        0o755,
    );
    recipe.program(&executables.join("kwokctl"), "/usr/local/bin/kwokctl")?;
    for entry in fs_err::read_dir(components.directory())? {
        let entry = entry?;
        recipe.program(
            &entry.path(),
            &format!("/usr/local/bin/{}", entry.file_name().display()),
        )?;
    }
    recipe.env("KWOK_RUNTIME", "binary");
    recipe.env("KWOK_ARTIFACT_SOURCE", "local");
    recipe.env("KWOK_KUBE_VERSION", &components.kube_version);
    Ok(recipe)
}
