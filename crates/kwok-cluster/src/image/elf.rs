//! What an executable needs beside itself in order to run.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const PT_INTERP: u64 = 3;
/// Before 2.34, glibc opens these by name when it resolves a host.
const RESOLVERS: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];

#[derive(Default)]
pub(super) struct Linkage {
    pub(super) loader: Option<PathBuf>,
    pub(super) libraries: Vec<PathBuf>,
}

pub(super) fn linkage(executable: &Path) -> io::Result<Linkage> {
    // `ldd` will not do: it calls a Go program that needs a loader but no library "statically linked".
    let loader = loader(&File::open(executable)?)
        .ok_or_else(|| io::Error::other("it is not a 64-bit Linux executable"))?;
    let Some(loader) = loader else {
        return Ok(Linkage::default());
    };
    let listing = Command::new(&loader)
        .arg("--list")
        .arg(executable.canonicalize()?)
        .env_remove("LD_PRELOAD")
        .output()
        .map_err(|error| {
            io::Error::other(format!(
                "its loader {} does not run: {error}",
                loader.display()
            ))
        })?;
    if !listing.status.success() {
        return Err(io::Error::other(
            String::from_utf8_lossy(&listing.stderr).trim().to_owned(),
        ));
    }
    let mut libraries = Vec::new();
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        let Some((name, rest)) = line.trim().split_once(" => ") else {
            continue;
        };
        let path = Path::new(rest.rsplit_once(" (").map_or(rest, |(path, _address)| path));
        let (Some(directory), Some(file)) = (
            path.parent().filter(|_| path.is_absolute()),
            path.file_name(),
        ) else {
            return Err(io::Error::other(format!("its library {name} is missing")));
        };
        let directory = directory.canonicalize()?;
        libraries.push(directory.join(file));
        if name == "libc.so.6" {
            libraries.extend(
                RESOLVERS
                    .iter()
                    .map(|name| directory.join(name))
                    .filter(|path| path.exists()),
            );
        }
    }
    Ok(Linkage {
        loader: Some(loader),
        libraries,
    })
}

/// `None` if it is not a 64-bit ELF file; `Some(None)` if it is one that names no loader.
fn loader(file: &File) -> Option<Option<PathBuf>> {
    let bytes = |offset: u64, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let big_endian = match bytes(0, 6)?[..] {
        [0x7f, b'E', b'L', b'F', 2, order] => order == 2,
        _ => return None,
    };
    let number = |offset: u64, length: usize| {
        let mut bytes = bytes(offset, length)?;
        if !big_endian {
            bytes.reverse();
        }
        Some(
            bytes
                .into_iter()
                .fold(0, |number, byte| number << 8 | u64::from(byte)),
        )
    };
    let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    for index in 0..entries {
        let entry = table.checked_add(index * entry_size)?;
        if number(entry, 4)? == PT_INTERP {
            let name = bytes(
                number(entry + 8, 8)?,
                number(entry + 32, 8)?.min(4096) as usize,
            )?;
            return Some(Some(
                std::str::from_utf8(&name)
                    .ok()?
                    .trim_end_matches('\0')
                    .into(),
            ));
        }
    }
    Some(None)
}
