//! Every source of programs, and the order in which they are tried.

mod world;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use self::world::*;
use super::*;

const RELEASE: Option<Source> = Some(Source::Release);
const LOCAL: Option<Source> = Some(Source::Local);

#[tokio::test]
async fn simultaneous_requests_download_once_and_show_progress() {
    let world = World::new();
    let request = world.publish_apiserver();
    let binaries = world
        .artifacts(RELEASE)
        .get_all(&vec![request; 6])
        .await
        .unwrap();
    assert!(
        binaries
            .iter()
            .all(|binary| binary.version == Some(Version::new(1, 34, 3)))
    );
    assert_eq!(world.hits("/kube-apiserver"), 1);
    assert_eq!(world.cached(), ["kube-apiserver"]);
    let size = script("1.34.3").len();
    assert!(
        world.was_told("Downloading kube-apiserver")
            && world.was_told(&format!("{size}/Some({size})"))
    );
}

#[tokio::test]
async fn a_download_is_whole_and_verified_or_absent() {
    let world = World::new();
    let request = world.publish_apiserver();
    world
        .site
        .lock()
        .unwrap()
        .cuts
        .insert("/kube-apiserver".to_owned(), 5);
    assert!(
        world
            .refusal(RELEASE, &request)
            .await
            .contains("cannot download URL/kube-apiserver")
    );
    assert_eq!(world.cached(), [""; 0]);

    // A wrong checksum is not a reason to try the next source.
    world.serve("/kube-apiserver", script("6.6.6"));
    assert!(
        world
            .refusal(None, &request)
            .await
            .starts_with("URL/kube-apiserver has SHA-256")
    );
    world.serve("/kube-apiserver.sha256", "<html>Please sign in</html>");
    assert!(
        world
            .refusal(RELEASE, &request)
            .await
            .contains("holds no SHA-256")
    );
    assert_eq!(world.cached(), [""; 0]);

    world.publish_apiserver();
    world
        .site
        .lock()
        .unwrap()
        .cuts
        .insert("/kube-apiserver".to_owned(), 2);
    assert_eq!(world.version(RELEASE, &request).await, "1.34.3");
}

#[tokio::test]
async fn etcd_and_its_tools_come_from_one_archive() {
    let world = World::new();
    let etcd = world.request(Program::ETCD, "3.6.10-0");
    let url = etcd.url().unwrap();
    let path = url
        .strip_prefix(&world.url)
        .unwrap()
        .strip_suffix("#etcd")
        .unwrap();
    let archive = gzip(&tar(&["etcd", "etcdctl", "etcdutl", "README.md"], "3.6.10"));
    world.serve(
        "/SHA256SUMS",
        format!(
            "{}  other.zip\n{}  {}\n",
            sha256(b""),
            sha256(&archive),
            &path[1..]
        ),
    );
    world.serve(path, archive);
    assert_eq!(world.version(RELEASE, &etcd).await, "3.6.10");
    assert_eq!(
        world
            .version(RELEASE, &world.request(Program::ETCDUTL, "3.6.10"))
            .await,
        "3.6.10"
    );
    assert_eq!(world.hits(path), 1);
    assert_eq!(world.cached(), ["etcd", "etcdctl", "etcdutl"]);
}

#[tokio::test]
async fn sources_are_tried_in_order() {
    let world = World::new();
    let request = world.publish_apiserver();
    world.install("bin/kube-apiserver", script("1.34.1"));
    assert_eq!(world.version(None, &request).await, "1.34.1");
    world.install("assets/kube-apiserver", script("1.33.9"));
    assert_eq!(world.version(None, &request).await, "1.34.1");
    world.install("assets/kube-apiserver", script("1.34.2"));
    assert_eq!(world.version(None, &request).await, "1.34.2");
    assert_eq!(world.hits("/kube-apiserver"), 0);

    assert_eq!(world.version(RELEASE, &request).await, "1.34.3");
    assert_eq!(world.version(None, &request).await, "1.34.3");
    assert_eq!(world.version(LOCAL, &request).await, "1.34.2");
    let location = Some(
        world
            .install("mine#1", script("1.20.0"))
            .display()
            .to_string(),
    );
    assert_eq!(
        world
            .version(
                RELEASE,
                &Request {
                    location,
                    ..request
                }
            )
            .await,
        "1.20.0"
    );
}

#[tokio::test]
async fn any_recent_etcd_fits_unless_one_is_chosen() {
    let world = World::new();
    let request = world.request(Program::ETCD, "3.6.10-0");
    world.install("bin/etcd", script("3.3.27"));
    assert!(
        world
            .refusal(LOCAL, &request)
            .await
            .contains("etcd 3.4 or later")
    );
    world.install("bin/etcd", script("3.4.16"));
    assert_eq!(world.version(LOCAL, &request).await, "3.4.16");
    for (version, fits) in [
        ("3.6.10", false),
        ("3.4.15", false),
        ("v3.4.16-0", true),
        ("3.4", true),
    ] {
        let chosen = Request {
            version_chosen: true,
            ..world.request(Program::ETCD, version)
        };
        assert_eq!(
            world.artifacts(LOCAL).get(&chosen).await.is_ok(),
            fits,
            "{version}"
        );
    }
}

#[tokio::test]
async fn conda_is_the_last_resort_and_may_give_another_patch() {
    let world = World::new();
    let request = world.request(Program::KUBE_SCHEDULER, "v1.33.12");
    world.install("bin/kube-scheduler", script("1.31.0"));
    assert_eq!(
        world.refusal(None, &request).await,
        "cannot get kube-scheduler v1.33.12. Tried:
  - cache: not in /cache
  - local: /bin/kube-scheduler is version 1.31.0
  - release: cannot download URL/kube-scheduler: its checksum file kube-scheduler.sha256 is not there (404): no such release?
  - conda-forge: no micromamba, mamba or conda on PATH
hint: put kube-scheduler on PATH, set KWOK_KUBE_SCHEDULER_BINARY to a path or URL, set HTTPS_PROXY if this network needs a proxy, or install micromamba"
    );
    world.install("bin/packaged", script("1.33.4"));
    let client = world.install(
        "bin/mamba",
        "#!/bin/sh\nmkdir -p \"$8/bin\"\n[ \"$9\" = kubernetes-server=1.33 ] || { echo no match; exit 1; }\n\
         cp \"${0%/*}/packaged\" \"$8/bin/kube-scheduler\"\n",
    );
    assert!(
        world
            .refusal(None, &world.request(Program::KUBE_SCHEDULER, "1.20"))
            .await
            .contains("=1.20: no match")
    );
    assert_eq!(world.version(None, &request).await, "1.33.4");
    assert!(world.was_told("conda-forge has no kubernetes-server=1.33.12"));
    std::fs::remove_file(client).unwrap();
    assert_eq!(world.version(Some(Source::Conda), &request).await, "1.33.4");
}

#[tokio::test]
async fn locations_may_be_urls_and_archives() {
    let world = World::new();
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("../../server", zip::write::SimpleFileOptions::default())
        .unwrap();
    zip.write_all(&script("3.5.1")).unwrap();
    world.serve("/a.zip", zip.finish().unwrap().into_inner());
    assert_eq!(
        world
            .version(LOCAL, &world.at(format!("{}/a.zip#server", world.url)))
            .await,
        "3.5.1"
    );
    assert!(world.was_told("no checksum is published"));

    let local = world.install("b.tgz", gzip(&tar(&["etcd"], "3.5.2")));
    assert_eq!(
        world.version(LOCAL, &world.at(local.display())).await,
        "3.5.2"
    );
    assert!(local.exists());

    let cut = world.install("c.tar", &tar(&["etcd"], "3.5.3")[..520]);
    world.serve("/signed", script("3.5.4"));
    world.serve("/signed.sha256", sha256(b"other"));
    for (location, expected) in [
        (cut.display().to_string(), "cut off"),
        (
            format!("{}#absent", local.display()),
            "no file of that name",
        ),
        (format!("{}#../x", local.display()), "base name"),
        (format!("{}/signed", world.url), "has SHA-256"),
        (
            format!("{}/gone?token=secret", world.url),
            "URL/gone: the server answered 404",
        ),
        ("ftp://127.0.0.1/etcd".to_owned(), "only http and https"),
        ("/no/such/etcd".to_owned(), "no such file"),
    ] {
        let refusal = world.refusal(LOCAL, &world.at(location)).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert_eq!(world.cached(), ["etcd", "server"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_version_is_remembered_until_the_file_changes() {
    let world = World::new();
    // Any native program that prints a version will do.
    let bash = std::fs::read(find_executable(&search_path(), "bash").unwrap()).unwrap();
    let path = world.install("etcd", &bash);
    let request = world.at(path.display());
    let version = world.version(LOCAL, &request).await;
    let disable =
        || std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o644)).unwrap();
    disable();
    assert_eq!(world.version(LOCAL, &request).await, version);
    world.install("etcd", [&bash[..], b"\0"].concat());
    disable();
    assert!(
        world
            .refusal(LOCAL, &request)
            .await
            .starts_with("cannot run /etcd")
    );
}

#[tokio::test]
async fn a_preview_changes_nothing() {
    let world = World::new();
    let preview = world
        .artifacts(RELEASE)
        .preview(&world.publish_apiserver())
        .await
        .unwrap();
    let path = preview.binary.path.display();
    assert_eq!(
        preview.fetch,
        Some(format!("Download {}/kube-apiserver to {path}", world.url))
    );
    assert!(!world.root.path().join("cache").exists());
    assert_eq!(world.hits("/kube-apiserver"), 0);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn official_names() {
    let names = |program, version| {
        let need = Need::from(Request::new(program, version));
        format!(
            "{} {}",
            need.request.url().unwrap(),
            need.image_name().unwrap().unwrap()
        )
    };
    assert_eq!(
        names(Program::KUBE_APISERVER, "1.33"),
        "https://dl.k8s.io/release/v1.33.12/bin/linux/amd64/kube-apiserver registry.k8s.io/kube-apiserver:v1.33.12"
    );
    assert_eq!(
        names(Program::KUBECTL, "v1.35.0-rc.1"),
        "https://dl.k8s.io/release/v1.35.0-rc.1/bin/linux/amd64/kubectl registry.k8s.io/kubectl:v1.35.0-rc.1"
    );
    assert_eq!(
        names(Program::ETCD, default_etcd_version("v1.30.3")),
        "https://github.com/etcd-io/etcd/releases/download/v3.5.21/etcd-v3.5.21-linux-amd64.tar.gz#etcd registry.k8s.io/etcd:3.5.21-0"
    );
    assert!(names(Program::KUBECTL, "1.37").ends_with("kubectl:v1.37.3"));
    assert!(names(Program::ETCD, default_etcd_version("1.36")).ends_with("etcd:3.6.10-0"));
    assert!(names(Program::ETCD, default_etcd_version("1.37")).ends_with("etcd:3.7.0-0"));
    assert_eq!(
        names(Program::PROMETHEUS, "3.12.0"),
        "https://github.com/prometheus/prometheus/releases/download/v3.12.0/prometheus-3.12.0.linux-amd64.tar.gz#prometheus docker.io/prom/prometheus:v3.12.0"
    );
    for bad in ["", "latest", "1", "1.2.3.4", "1.34.3-../x"] {
        assert!(Request::new(Program::KUBECTL, bad).url().is_err(), "{bad}");
    }
}
