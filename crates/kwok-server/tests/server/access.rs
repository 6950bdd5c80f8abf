//! Who may call what.

use kwok_server::{Access, Options, Subject};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

use crate::{Running, bind};

const LOGS: &str = "/containerLogs/default/pod/app";
const GUARDED: [&str; 5] = [
    LOGS,
    "/exec/default/pod/app?command=true&output=1",
    "/attach/default/pod/app",
    "/portForward/default/pod",
    "/explain",
];

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
fn identity(issuer: &CertifiedIssuer<'_, KeyPair>, user: &str, group: &str) -> String {
    let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, user);
    parameters
        .distinguished_name
        .push(DnType::OrganizationName, group);
    parameters.signed_by(&key, issuer).unwrap().pem() + &key.serialize_pem()
}

async fn status_over_tls(server: &Running, identity: Option<&str>, path: &str) -> u16 {
    let mut client = reqwest::Client::builder()
        .no_proxy()
        .danger_accept_invalid_certs(true);
    if let Some(identity) = identity {
        client = client.identity(reqwest::Identity::from_pem(identity.as_bytes()).unwrap());
    }
    client
        .build()
        .unwrap()
        .get(format!("https://{}{path}", server.address))
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

async fn trusting(issuer: &CertifiedIssuer<'_, KeyPair>, subjects: Vec<Subject>) -> Running {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, issuer.pem()).unwrap();
    let access = Access::Certificate {
        ca_file: Some(file.path().into()),
        subjects,
    };
    Running::start(Options {
        access,
        ..Options::default()
    })
    .await
}

#[tokio::test]
async fn guarded_routes_need_a_listed_subject_from_the_trusted_ca() {
    let trusted = authority();
    let server = trusting(&trusted, Subject::defaults()).await;
    let ordinary = identity(&trusted, "developer", "developers");
    let impostor = identity(
        &authority(),
        "kube-apiserver-kubelet-client",
        "system:masters",
    );
    for path in GUARDED {
        assert_eq!(server.get(path).await.0, 401, "{path}");
        assert_eq!(status_over_tls(&server, None, path).await, 401, "{path}");
        assert_eq!(
            status_over_tls(&server, Some(&impostor), path).await,
            401,
            "{path}"
        );
        assert_eq!(
            status_over_tls(&server, Some(&ordinary), path).await,
            403,
            "{path}"
        );
    }
    for (user, group) in [
        ("kube-apiserver-kubelet-client", "any"),
        ("any", "system:masters"),
    ] {
        assert_eq!(
            status_over_tls(&server, Some(&identity(&trusted, user, group)), LOGS).await,
            200
        );
    }
    assert_eq!(
        status_over_tls(&server, Some(&impostor), "/healthz").await,
        200
    );

    let server = trusting(&trusted, vec!["O=developers".parse().unwrap()]).await;
    assert_eq!(status_over_tls(&server, Some(&ordinary), LOGS).await, 200);
    assert_eq!(
        status_over_tls(
            &server,
            Some(&identity(&trusted, "developers", "system:masters")),
            LOGS
        )
        .await,
        403
    );
}

#[tokio::test]
async fn open_routes_answer_anyone_and_the_rest_stay_shut_by_default() {
    let server = Running::start(Options::default()).await;
    for (path, status) in [
        ("/healthz", 200),
        ("/livez", 200),
        ("/readyz", 503),
        ("/logs/", 405),
        ("/run/a/b", 405),
        ("/pods", 404),
        (LOGS, 401),
    ] {
        assert_eq!(server.get(path).await.0, status, "{path}");
    }
    assert!(server.get("/metrics").await.1.contains("up 1\n"));
    let open = Running::open_to_all(&[]).await;
    assert_eq!(
        open.get("/explain?name=a%20b").await.1,
        r#"[["name","a b"]]"#
    );

    let options = Options {
        access: Access::Anyone,
        disable_debugging_handlers: true,
        ..Options::default()
    };
    assert_eq!(Running::start(options).await.get(LOGS).await.0, 405);
}

#[tokio::test]
async fn a_ca_file_without_a_certificate_stops_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let access = Access::Certificate {
        ca_file: Some(file.path().into()),
        subjects: Subject::defaults(),
    };
    let error = bind(Options {
        access,
        ..Options::default()
    })
    .await
    .err()
    .unwrap();
    assert_eq!(
        error.to_string(),
        format!(
            "cannot use {}: it holds no PEM certificate",
            file.path().display()
        )
    );
}

#[tokio::test]
async fn the_metrics_api_admits_the_front_proxy_alone() {
    const API: &str = "/apis/metrics.k8s.io/v1beta1";
    let (front_proxy, file) = (authority(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, front_proxy.pem()).unwrap();
    let metrics_api = Some(Access::Certificate {
        ca_file: Some(file.path().into()),
        subjects: vec![Subject::User("front-proxy-client".into())],
    });
    let server = Running::start(Options {
        access: Access::Anyone,
        metrics_api,
        ..Options::default()
    })
    .await;
    for (caller, status) in [
        (None, 401),
        (
            Some(identity(
                &authority(),
                "front-proxy-client",
                "system:masters",
            )),
            401,
        ),
        (
            Some(identity(&front_proxy, "developer", "system:masters")),
            403,
        ),
        (
            Some(identity(&front_proxy, "front-proxy-client", "none")),
            200,
        ),
    ] {
        assert_eq!(
            status_over_tls(&server, caller.as_deref(), API).await,
            status
        );
    }
    assert_eq!(
        status_over_tls(&Running::start(Options::default()).await, None, API).await,
        404
    );
}
