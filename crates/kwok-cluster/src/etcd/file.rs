//! Snapshot files in etcd's own format: its database, and then the SHA-256 of that.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use kwok_api::atomic::AtomicFile;
use kwok_api::progress::Task;
use kwok_api::{Context, Error, ErrorKind};
use kwok_client::etcd::{Etcd, Put};
use ring::digest;

use super::database;

/// Begins the value of a key of ours, before the clock's offset in nanoseconds. It is no text, so that no
/// object's content is taken for it.
const OFFSET_MARK: &[u8] = b"\xffkwok-rs clock offset 1\xff";
const OFFSET_LENGTH: usize = OFFSET_MARK.len() + 8;

/// Stores a virtual clock's offset with the data, outside Kubernetes' keys, so that a snapshot has it.
pub(crate) async fn note_offset(etcd: &Etcd, offset: Duration) -> Result<()> {
    let value = [OFFSET_MARK, &(offset.as_nanos() as u64).to_be_bytes()].concat();
    let key = "kwok.sim/clock-offset".to_owned();
    etcd.put(&Put { key, value }).await
}

/// Older versions of the key may be there too, but the offset only grows.
fn highest_offset(bytes: &[u8]) -> Duration {
    let offsets = memchr::memmem::find_iter(bytes, OFFSET_MARK)
        .filter_map(|at| bytes[at + OFFSET_MARK.len()..].first_chunk())
        .map(|offset| Duration::from_nanos(u64::from_be_bytes(*offset)));
    offsets.max().unwrap_or_default()
}

type Result<T> = std::result::Result<T, Error>;

pub(crate) fn refuse_existing(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(exists(path)),
        Err(_) => Ok(()),
    }
}

fn exists(path: &Path) -> Error {
    Error::of(
        ErrorKind::AlreadyExists,
        format!("{} already exists", path.display()),
    )
    .hint("choose another --path, or remove it")
}

/// The file appears whole, checked and private, or not at all.
pub(crate) async fn save(etcd: &Etcd, path: &Path, task: &Task) -> Result<()> {
    let failed = format!("cannot write {}", path.display());
    let new = AtomicFile::new(path).context(&failed)?;
    let (mut snapshot, mut done) = (etcd.snapshot().await?, 0);
    while let Some((piece, left)) = snapshot.next().await? {
        new.file().write_all(&piece).context(&failed)?;
        done += piece.len() as u64;
        task.transferred(done, Some(done + left));
    }
    verify(new.partial_path(), "").await.context(&failed)?;
    new.file().sync_all().context(&failed)?;
    match new.create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(exists(path)),
        created => created.map(drop).context(failed),
    }
}

/// Checks a whole snapshot: its signature, its checksum, and that it holds a cluster under `prefix`.
/// Gives the offset of the clock that it was saved on.
pub(crate) async fn verify(path: &Path, prefix: &str) -> Result<Duration> {
    let (path, prefix) = (path.to_owned(), prefix.to_owned());
    tokio::task::spawn_blocking(move || verify_file(&path, &prefix))
        .await
        .context("cannot check the snapshot")?
}

fn verify_file(path: &Path, prefix: &str) -> Result<Duration> {
    const CHUNK: u64 = 1 << 20;
    let mut file = fs_err::File::open(path)?;
    let mut left = file
        .metadata()?
        .len()
        .saturating_sub(digest::SHA256_OUTPUT_LEN as u64);
    let landmark = format!("{}/namespaces/kube-system", prefix.trim_end_matches('/'));
    let (mut hash, mut window, mut has_landmark) =
        (digest::Context::new(&digest::SHA256), Vec::new(), false);
    let (mut is_database, mut offset) = (false, Duration::ZERO);
    loop {
        let carried = window.len();
        let read = (&mut file).take(left.min(CHUNK)).read_to_end(&mut window)?;
        is_database |= carried == 0 && database::has_signature(&window);
        if read == 0 || !is_database {
            break;
        }
        left -= read as u64;
        hash.update(&window[carried..]);
        has_landmark = has_landmark || memchr::memmem::find(&window, landmark.as_bytes()).is_some();
        offset = offset.max(highest_offset(&window));
        let overlap = landmark.len().max(OFFSET_LENGTH);
        window.drain(..window.len().saturating_sub(overlap));
    }
    let shown = path.display();
    if !is_database {
        return Err(
            Error::of(ErrorKind::Input, format!("{shown} is not an etcd snapshot"))
                .hint("for a YAML snapshot, pass --format k8s"),
        );
    }
    let mut checksum = Vec::new();
    file.read_to_end(&mut checksum)?;
    if checksum != hash.finish().as_ref() {
        return Err(Error::of(
            ErrorKind::Input,
            format!("{shown} is cut off or damaged: its checksum does not match"),
        )
        .hint("copy it again from where it was saved"));
    }
    if !has_landmark {
        return Err(Error::of(
            ErrorKind::Input,
            format!("{shown} holds no Kubernetes cluster under the etcd prefix {prefix}"),
        )
        .hint("create the cluster with the --etcd-prefix that the snapshot was saved under"));
    }
    Ok(offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_snapshot_of_a_cluster_passes() {
        let mut whole = vec![0; 2 << 20];
        whole[16..20].copy_from_slice(&0xED0C_DAED_u32.to_ne_bytes());
        // Across the border of two reads.
        let key = b"/registry/namespaces/kube-system";
        whole[(1 << 20) - 9..][..key.len()].copy_from_slice(key);
        whole.extend(digest::digest(&digest::SHA256, &whole).as_ref().to_vec());
        let mut flipped = whole.clone();
        flipped[5000] = 1;

        let file = tempfile::NamedTempFile::new().unwrap();
        let verdict = |bytes: &[u8], prefix| {
            std::fs::write(&file, bytes).unwrap();
            verify_file(file.path(), prefix)
                .map_or_else(|error| error.to_string(), |_| "passes".to_owned())
        };
        assert_eq!(verdict(&whole, "/registry"), "passes");
        assert!(verdict(&whole, "/other").contains("no Kubernetes cluster"));
        assert!(verdict(&flipped, "/registry").contains("cut off or damaged"));
        assert!(verdict(&whole[..1 << 20], "/registry").contains("cut off or damaged"));
        assert!(verdict(b"", "/registry").contains("not an etcd snapshot"));
        assert!(verdict(&b"kind: Pod\n".repeat(50), "/registry").contains("not an etcd snapshot"));
    }
}
