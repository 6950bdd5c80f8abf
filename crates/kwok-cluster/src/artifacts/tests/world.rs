//! A loopback download site, a private cache, and scripts that stand in for the programs.
// Progress arrives through the released trait, which tests its adapter too.
#![allow(deprecated)]

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use crate::artifacts::*;

#[derive(Default)]
pub(super) struct Site {
    files: HashMap<String, Vec<u8>>,
    /// How many more replies for a path stop half-way.
    pub cuts: HashMap<String, usize>,
    requests: Vec<String>,
}

pub(super) struct World {
    pub root: tempfile::TempDir,
    pub site: Arc<Mutex<Site>>,
    pub url: String,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Progress for Seen {
    fn begin(&self, label: &str) -> Box<dyn Transfer> {
        self.notice(label);
        Box::new(Seen(self.0.clone()))
    }

    fn notice(&self, message: &str) {
        self.0.lock().unwrap().push(message.to_owned());
    }
}

impl Transfer for Seen {
    fn update(&self, done: u64, total: Option<u64>) {
        self.notice(&format!("{done}/{total:?}"));
    }
}

pub(super) fn script(version: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho 'Some Version: v{version}'\n").into_bytes()
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

pub(super) fn tar(members: &[&str], version: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for member in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(script(version).len() as u64);
        archive
            .append_data(&mut header, format!("top/{member}"), &script(version)[..])
            .unwrap();
    }
    archive.into_inner().unwrap()
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

impl World {
    pub(super) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let site = Arc::<Mutex<Site>>::default();
        let served = site.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let mut site = served.lock().unwrap();
                site.requests.push(path.to_owned());
                let (status, body) = site
                    .files
                    .get(path)
                    .map_or((404, Vec::new()), |body| (200, body.clone()));
                let cuts = site.cuts.entry(path.to_owned()).or_default();
                let sent = if *cuts > 0 {
                    body.len() / 2
                } else {
                    body.len()
                };
                *cuts = cuts.saturating_sub(1);
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&body[..sent]);
            }
        });
        Self {
            root: tempfile::tempdir().unwrap(),
            site,
            url,
            seen: Arc::default(),
        }
    }

    pub(super) fn artifacts(&self, pin: Option<Source>) -> Artifacts {
        let root = self.root.path();
        let (assets, path) = (Some(root.join("assets")), vec![root.join("bin")]);
        Artifacts {
            cache: Cache::new(root.join("cache")),
            pin,
            assets,
            path,
            ..Artifacts::from_env(root, self.seen.clone()).unwrap()
        }
    }

    pub(super) fn request(&self, program: Program, version: &str) -> Request {
        Request {
            release_prefix: Some(self.url.clone()),
            ..Request::new(program, version)
        }
    }

    pub(super) fn at(&self, location: impl ToString) -> Request {
        Request {
            location: Some(location.to_string()),
            ..self.request(Program::ETCD, "3.6.10")
        }
    }

    pub(super) fn serve(&self, path: &str, body: impl Into<Vec<u8>>) {
        self.site
            .lock()
            .unwrap()
            .files
            .insert(path.to_owned(), body.into());
    }

    pub(super) fn publish_apiserver(&self) -> Request {
        self.serve("/kube-apiserver", script("1.34.3"));
        self.serve("/kube-apiserver.sha256", sha256(&script("1.34.3")));
        self.request(Program::KUBE_APISERVER, "v1.34.3")
    }

    pub(super) fn install(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.path().join(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by another process, so that no fork of this one holds it open when it is run.
        let mut writer = std::process::Command::new("tee");
        let mut writer = writer
            .arg(&path)
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        writer
            .stdin
            .as_ref()
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
        assert!(writer.wait().unwrap().success());
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub(super) fn hits(&self, path: &str) -> usize {
        self.site
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|request| *request == path)
            .count()
    }

    pub(super) fn was_told(&self, text: &str) -> bool {
        self.seen
            .0
            .lock()
            .unwrap()
            .iter()
            .any(|message| message.contains(text))
    }

    /// The names in the cache, without locks and remembered versions.
    pub(super) fn cached(&self) -> Vec<String> {
        fn walk(path: &Path, names: &mut Vec<String>) {
            match path.read_dir() {
                Ok(entries) => entries.for_each(|entry| walk(&entry.unwrap().path(), names)),
                Err(_) if path.exists() => {
                    names.push(path.file_name().unwrap().to_string_lossy().into_owned())
                }
                Err(_) => {}
            }
        }
        let mut names = Vec::new();
        walk(&self.root.path().join("cache"), &mut names);
        names.retain(|name| !name.ends_with(".lock"));
        names.sort();
        names
    }

    pub(super) async fn version(&self, pin: Option<Source>, request: &Request) -> String {
        self.artifacts(pin)
            .get(request)
            .await
            .unwrap()
            .version
            .unwrap()
            .to_string()
    }

    pub(super) async fn refusal(&self, pin: Option<Source>, request: &Request) -> String {
        let error = kwok_api::Error::from(self.artifacts(pin).get(request).await.unwrap_err());
        let hint = error.way_out().map(|hint| format!("\nhint: {hint}"));
        format!("{error}{}", hint.unwrap_or_default())
            .replace(&self.url, "URL")
            .replace(self.root.path().to_str().unwrap(), "")
    }
}
