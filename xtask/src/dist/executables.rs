//! kwokctl and kwok, for one platform.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kwok_tests::repository;

use crate::{cargo, tools};

const PROGRAMS: [&str; 2] = ["kwokctl", "kwok"];
/// The oldest glibc that Rust supports: CentOS 7's.
const GLIBC: &str = "2.17";

/// By Go's names, as upstream KWOK's assets have them.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Platform {
    LinuxAmd64,
    LinuxArm64,
    DarwinAmd64,
    DarwinArm64,
}

impl Platform {
    pub(super) fn here() -> Result<Self> {
        let is_here = |platform: &&Self| {
            platform.is_linux() == cfg!(target_os = "linux")
                && platform.triple().starts_with(std::env::consts::ARCH)
        };
        let found = Self::value_variants().iter().find(is_here);
        found
            .copied()
            .context("no release is made for this kind of machine")
    }

    fn is_linux(self) -> bool {
        matches!(self, Self::LinuxAmd64 | Self::LinuxArm64)
    }

    fn triple(self) -> &'static str {
        match self {
            Self::LinuxAmd64 => "x86_64-unknown-linux-gnu",
            Self::LinuxArm64 => "aarch64-unknown-linux-gnu",
            Self::DarwinAmd64 => "x86_64-apple-darwin",
            Self::DarwinArm64 => "aarch64-apple-darwin",
        }
    }

    fn wheel_tag(self) -> &'static str {
        match self {
            Self::LinuxAmd64 => "manylinux_2_17_x86_64",
            Self::LinuxArm64 => "manylinux_2_17_aarch64",
            Self::DarwinAmd64 => "macosx_11_0_x86_64",
            Self::DarwinArm64 => "macosx_11_0_arm64",
        }
    }
}

pub(super) struct Executables {
    pub(super) platform: Platform,
    pub(super) directory: PathBuf,
    pub(super) wheel_tag: String,
}

impl Executables {
    pub(super) fn build(platform: Platform) -> Result<Self> {
        let (triple, target) = (platform.triple(), repository("target"));
        let mut command = kwok_tests::cargo();
        if platform.is_linux() {
            command.env("PATH", tools::path_with([tools::python()])?);
            command.args(["zigbuild", &format!("--target={triple}.{GLIBC}")]);
        } else {
            ensure!(
                cfg!(target_os = "macos"),
                "executables for macOS are built on a Mac"
            );
            command.env("MACOSX_DEPLOYMENT_TARGET", "11.0");
            command.args(["build", "--target", triple]);
        }
        command.args([
            "--release",
            "--locked",
            "--package=kwokctl",
            "--package=kwok-sim",
        ]);
        cargo::run(command.arg("--target-dir").arg(&target))?;
        Ok(Self {
            platform,
            directory: target.join(triple).join("release"),
            wheel_tag: platform.wheel_tag().to_owned(),
        })
    }

    pub(super) fn given(platform: Platform, directory: &Path) -> Result<Self> {
        Ok(Self {
            platform,
            directory: fs_err::canonicalize(directory)?,
            // This tag promises no other machine anything.
            wheel_tag: platform.wheel_tag().replace("manylinux_2_17", "linux"),
        })
    }

    pub(super) fn copy_to(&self, output: &Path) -> Result<()> {
        let platform = self.platform.to_possible_value().context("it has a name")?;
        for program in PROGRAMS {
            let asset = output.join(format!("{program}-{}", platform.get_name()));
            fs_err::copy(self.directory.join(program), asset)?;
        }
        Ok(())
    }
}
