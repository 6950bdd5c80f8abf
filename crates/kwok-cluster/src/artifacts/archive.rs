//! Takes programs out of `.tar.gz`, `.tar` and `.zip` files.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(super) fn has_archive_name(name: &str) -> bool {
    [".tar.gz", ".tgz", ".tar", ".zip"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
}

/// Puts each regular file whose base name is among `names` into `directory`. The archive's own paths are never used.
pub(super) fn extract(archive: &Path, names: &[String], directory: &Path) -> io::Result<()> {
    fs_err::create_dir_all(directory)?;
    let take = |path: &Path, content: &mut dyn Read| -> io::Result<()> {
        match names
            .iter()
            .find(|name| path.file_name() == Some(name.as_ref()))
        {
            Some(name) if !directory.join(name).exists() => {
                let partial = directory.join(name).with_added_extension("partial");
                let copied = fs_err::File::create(&partial)
                    .and_then(|mut file| io::copy(content, &mut file));
                let result = copied.and_then(|_| publish(&partial, &directory.join(name)));
                let _ = std::fs::remove_file(&partial);
                result
            }
            _ => Ok(()),
        }
    };
    let mut file = BufReader::with_capacity(1 << 16, fs_err::File::open(archive)?);
    let reader: Box<dyn Read> = match file.fill_buf()? {
        [b'P', b'K', ..] => {
            let mut zip = zip::ZipArchive::new(file)?;
            for index in 0..zip.len() {
                let mut entry = zip.by_index(index)?;
                if entry.is_file() {
                    let name = entry.name().to_owned();
                    take(Path::new(&name), &mut entry)?;
                }
            }
            return Ok(());
        }
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    for entry in tar::Archive::new(reader).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() {
            let path = entry.path()?.into_owned();
            take(
                &path,
                &mut Whole {
                    left: entry.size(),
                    inner: entry,
                },
            )?;
        }
    }
    Ok(())
}

/// Gives a finished file its name, as an executable that survives a power cut.
pub(super) fn publish(partial: &Path, destination: &Path) -> io::Result<()> {
    fs_err::set_permissions(partial, std::fs::Permissions::from_mode(0o755))?;
    fs_err::File::open(partial)?.sync_all()?;
    fs_err::rename(partial, destination)
}

/// Fails where the tar reader would just end early.
struct Whole<R> {
    inner: R,
    left: u64,
}

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the archive is cut off",
            ));
        }
        self.left = self.left.saturating_sub(count as u64);
        Ok(count)
    }
}
