//! Container images made from programs on this machine, with no engine, registry or base image.

mod elf;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256, digest};
use serde_json::json;
use tar::{EntryType, Header};

use crate::artifacts::{find_executable, fingerprint, go_arch, search_path, short_hash};
use crate::{Error, Result};

/// What an image with a shell has in `/bin`, as far as this machine has them. docs/concepts/runtimes.md repeats the list.
pub const TOOLS: &[&str] = &[
    "sh", "bash", "cat", "cp", "date", "echo", "env", "false", "grep", "head", "hostname", "id",
    "ls", "mkdir", "nc", "printf", "rm", "sed", "sleep", "socat", "stty", "tail", "tar", "tee",
    "test", "touch", "tr", "true", "tty", "uname", "wc",
];

#[derive(Clone, Debug)]
enum Item {
    Executable(PathBuf),
    Text {
        content: String,
        mode: u32,
    },
    Link(&'static str),
    /// Writable by any user.
    Scratch,
}

/// The content of a one-layer image. The same content always gives the same image.
#[derive(Clone, Debug)]
pub struct Recipe {
    items: BTreeMap<PathBuf, Item>,
    library_directories: BTreeSet<PathBuf>,
    entrypoint: String,
    env: Vec<String>,
}

impl Recipe {
    /// An image that runs `entrypoint`, a path inside it that is yet to be added.
    pub fn new(entrypoint: &str) -> Self {
        let mut recipe = Self {
            items: BTreeMap::from([("/tmp".into(), Item::Scratch)]),
            library_directories: BTreeSet::new(),
            entrypoint: entrypoint.to_owned(),
            env: vec!["PATH=/usr/local/bin:/bin".to_owned()],
        };
        recipe.text("/etc/nsswitch.conf", "hosts: files dns\n", 0o644);
        recipe
    }

    /// Adds the executable `source` as `path`, with the loader and libraries that it needs.
    pub fn program(&mut self, source: &Path, path: &str) -> Result<()> {
        let linkage = elf::linkage(source).map_err(|error| {
            Error::of(
                kwok_api::ErrorKind::Unsupported,
                format!("cannot put {} into an image: {error}", source.display()),
            )
            .hint("name a Linux executable or an image for it, or use --runtime binary")
        })?;
        self.items
            .insert(path.into(), Item::Executable(source.to_owned()));
        self.library_directories.extend(
            linkage
                .libraries
                .iter()
                .filter_map(|library| Some(library.parent()?.to_owned())),
        );
        for file in linkage.loader.into_iter().chain(linkage.libraries) {
            self.items.insert(file.clone(), Item::Executable(file));
        }
        Ok(())
    }

    /// Adds this machine's [`TOOLS`].
    pub fn shell(&mut self) -> Result<()> {
        let directories: Vec<PathBuf> = ["/bin".into(), "/usr/bin".into()]
            .into_iter()
            .chain(search_path())
            .collect();
        for tool in TOOLS {
            let Some(source) = find_executable(&directories, tool) else {
                continue;
            };
            match self.program(&source, &format!("/bin/{tool}")) {
                Err(error) if *tool == "sh" => return Err(error),
                // Some systems have a script under one of these names.
                Ok(()) | Err(_) => {}
            }
        }
        self.items.insert("/usr/bin".into(), Item::Link("../bin"));
        Ok(())
    }

    pub fn text(&mut self, path: &str, content: &str, mode: u32) {
        self.items.insert(
            path.into(),
            Item::Text {
                content: content.to_owned(),
                mode,
            },
        );
    }

    /// Adds a directory that any user can write to.
    pub fn scratch(&mut self, path: &str) {
        self.items.insert(path.into(), Item::Scratch);
    }

    pub fn env(&mut self, name: &str, value: &str) {
        self.env.push(format!("{name}={value}"));
    }

    /// Changes whenever the content may have, and costs no reading of it.
    pub(crate) fn fingerprint(&self) -> io::Result<String> {
        let mut description = format!("{} {self:?}", env!("CARGO_PKG_VERSION"));
        for item in self.items.values() {
            if let Item::Executable(source) = item {
                description.push_str(&fingerprint(source)?);
            }
        }
        Ok(short_hash(description.as_bytes()))
    }

    /// Writes an archive for `docker load`, and rewinds the file. `name` is given a hash of the content, and its
    /// result, the image's name, is returned.
    pub fn write(&self, file: &mut File, name: impl FnOnce(&str) -> String) -> io::Result<String> {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, &mut *file));
        let mut layer_header = header(EntryType::Regular, 0o644, 0);
        let mut entry = archive.append_writer(&mut layer_header, "layer.tar")?;
        let mut hash = Context::new(&SHA256);
        self.write_layer(Hashing(&mut entry, &mut hash))?;
        entry.finish()?;
        let layer_digest = hex::encode(hash.finish());

        let mut env = self.env.clone();
        if !self.library_directories.is_empty() {
            // The image has no ld.so.cache, and a program's $ORIGIN is not what it was.
            let directories =
                std::env::join_paths(&self.library_directories).map_err(io::Error::other)?;
            env.push(format!("LD_LIBRARY_PATH={}", directories.display()));
        }
        let config = json!({
            "architecture": go_arch(),
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": {"Entrypoint": [self.entrypoint], "Env": env},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer_digest}")]},
        })
        .to_string();
        let id = hex::encode(digest(&SHA256, config.as_bytes()));
        let name = name(&id[..16]);
        let config_file = format!("{id}.json");
        let manifest =
            json!([{"Config": config_file, "RepoTags": [name], "Layers": ["layer.tar"]}])
                .to_string();
        for (path, text) in [(config_file.as_str(), config), ("manifest.json", manifest)] {
            archive.append_data(
                &mut header(EntryType::Regular, 0o644, text.len() as u64),
                path,
                text.as_bytes(),
            )?;
        }
        archive.into_inner()?.rewind()?;
        Ok(name)
    }

    fn write_layer(&self, out: impl Write) -> io::Result<()> {
        let mut layer = tar::Builder::new(out);
        let mut written = BTreeSet::from([Path::new("")]);
        for (path, item) in &self.items {
            let path = path.strip_prefix("/").unwrap_or(path);
            let parents: Vec<&Path> = path.ancestors().skip(1).collect();
            for parent in parents
                .into_iter()
                .rev()
                .filter(|parent| written.insert(parent))
            {
                layer.append_data(
                    &mut header(EntryType::Directory, 0o755, 0),
                    parent,
                    io::empty(),
                )?;
            }
            written.insert(path);
            match item {
                Item::Executable(source) => {
                    let file = fs_err::File::open(source)?;
                    let mut header = header(EntryType::Regular, 0o755, file.metadata()?.len());
                    layer.append_data(
                        &mut header,
                        path,
                        io::BufReader::with_capacity(1 << 20, file),
                    )?;
                }
                Item::Text { content, mode } => {
                    let mut header = header(EntryType::Regular, *mode, content.len() as u64);
                    layer.append_data(&mut header, path, content.as_bytes())?;
                }
                Item::Link(target) => {
                    layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?
                }
                Item::Scratch => layer.append_data(
                    &mut header(EntryType::Directory, 0o1777, 0),
                    path,
                    io::empty(),
                )?,
            }
        }
        layer.finish()
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

struct Hashing<'a, W>(W, &'a mut Context);

impl<W: Write> Write for Hashing<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.0.write(bytes)?;
        self.1.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn tag(source: &Path) -> Result<String> {
        let mut recipe = Recipe::new("/program");
        recipe.program(source, "/program")?;
        Ok(recipe.write(&mut tempfile::tempfile()?, str::to_owned)?)
    }

    #[test]
    fn the_tag_follows_the_content_alone() {
        let copy = tempfile::NamedTempFile::new().unwrap();
        let shell = std::fs::read("/bin/sh").unwrap();
        std::fs::write(&copy, &shell).unwrap();
        assert_eq!(
            tag(copy.path()).unwrap(),
            tag(Path::new("/bin/sh")).unwrap()
        );
        std::fs::write(&copy, [&shell[..], b"\0"].concat()).unwrap();
        assert_ne!(
            tag(copy.path()).unwrap(),
            tag(Path::new("/bin/sh")).unwrap()
        );

        for content in [&b"#!/bin/sh\nexec etcd\n"[..], &shell[..70], b""] {
            std::fs::write(&copy, content).unwrap();
            assert!(
                tag(copy.path())
                    .unwrap_err()
                    .to_string()
                    .contains("not a 64-bit Linux executable")
            );
        }
    }

    #[test]
    fn the_manual_lists_the_tools() {
        let manual = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/concepts/runtimes.md"
        ))
        .unwrap();
        assert!(
            manual
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .contains(&TOOLS.join(" "))
        );
    }
}
