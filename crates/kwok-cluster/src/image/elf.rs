//! What an executable needs beside itself in order to run.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};

/// Before 2.34, glibc opens these by name when it resolves a host.
const RESOLVERS: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];

#[derive(Default)]
pub(super) struct Linkage {
    pub(super) loader: Option<PathBuf>,
    pub(super) libraries: Vec<PathBuf>,
}

pub(super) fn linkage(executable: &Path) -> io::Result<Linkage> {
    // `ldd` will not do: it calls a Go program that needs a loader but no library "statically linked".
    let loader = loader(File::open(executable)?)
        .map_err(|_| io::Error::other("it is not a 64-bit Linux executable"))?;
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

/// The loader that a 64-bit ELF file names, if any.
fn loader(file: File) -> object::Result<Option<PathBuf>> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    for segment in header.program_headers(endian, data)? {
        if let Some(name) = segment.interpreter(endian, data)? {
            return Ok(Some(OsStr::from_bytes(name).into()));
        }
    }
    Ok(None)
}
