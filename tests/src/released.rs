//! The released commit, kept in the test cache: what users' scripts, code and files were made with.

use std::fs::File;
use std::path::PathBuf;

use crate::{Cmd, cache_dir, cargo, repository};

pub const COMMIT: &str = "ab23b25";

/// Holds `source`, and what is made from it.
pub fn directory() -> PathBuf {
    cache_dir().join(format!("released-{COMMIT}"))
}

/// Its source tree.
pub fn source() -> PathBuf {
    once("source", |fresh| {
        let archive = fresh.with_extension("tar");
        let git = Cmd::new("git").current_dir(repository(""));
        let output = git.args(["archive", COMMIT, "-o"]).arg(&archive).run();
        assert!(
            output.code == Some(0),
            "this clone lacks the released commit; run `git fetch --unshallow`\n{output}"
        );
        let tar = Cmd::new("tar").current_dir(fresh);
        tar.arg("-xf").arg(&archive).ok();
        std::fs::remove_file(archive).expect("the archive goes");
    })
}

/// The directory of its `kwokctl` and `kwok`.
pub fn programs() -> PathBuf {
    build("bin", &[], "debug")
}

/// The same, for benchmarks.
pub fn optimised_programs() -> PathBuf {
    build("optimised", &["--release"], "release")
}

fn build(name: &str, flags: &[&str], output: &str) -> PathBuf {
    let source = source();
    once(name, |fresh| {
        let target = tempfile::tempdir_in(directory()).expect("a build directory");
        let built = cargo()
            .current_dir(&source)
            .args(["build", "--quiet", "--locked", "--bins"])
            .args(flags)
            .args(["--package=kwokctl", "--package=kwok-sim", "--target-dir"])
            .arg(target.path())
            .env("CARGO_INCREMENTAL", "0")
            .status();
        assert!(built.expect("cargo runs").success(), "the release builds");
        for program in ["kwokctl", "kwok"] {
            let built = target.path().join(output).join(program);
            std::fs::rename(built, fresh.join(program)).expect("the program was built");
        }
    })
}

/// Fills a directory unless an earlier run has. It is whole or absent.
fn once(name: &str, fill: impl FnOnce(&std::path::Path)) -> PathBuf {
    let path = directory().join(name);
    std::fs::create_dir_all(directory()).expect("the cache");
    let lock = File::create(path.with_extension("lock")).expect("a lock file");
    lock.lock().expect("the lock");
    if !path.exists() {
        let fresh = tempfile::tempdir_in(directory()).expect("a directory");
        fill(fresh.path());
        std::fs::rename(fresh.keep(), &path).expect("it moves into place");
    }
    path
}
