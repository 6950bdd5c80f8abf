//! Certificates and keys. Four separate authorities, so that no credential opens more than one door.

use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SigningKey,
};
use time::{Duration, OffsetDateTime};
use yasna::models::ObjectIdentifier;

use crate::error::Context;
use crate::kubeconfig::{Entry, Pem};
use crate::{Layout, Result, files};

pub const ADMIN_USER: &str = "kwok-admin";
pub const ADMIN_GROUP: &str = "system:masters";
pub(crate) const FRONT_PROXY_USER: &str = "front-proxy-client";
const AUTHORITY_NAME: &str = "kwok-ca";
const SERVER_NAME: &str = "kwok-component";
/// In the cluster's directory.
pub(crate) const TOKEN_FILE: &str = "pki/tokens.csv";
/// Everything that [`generate`] writes.
pub(crate) const FILES: [&str; 17] = [
    "admin.crt",
    "admin.key",
    "ca.crt",
    "ca.key",
    "etcd-ca.crt",
    "etcd-client.crt",
    "etcd-client.key",
    "etcd.crt",
    "etcd.key",
    "front-proxy-ca.crt",
    "front-proxy-client.crt",
    "front-proxy-client.key",
    "kubelet-ca.crt",
    "kubelet-client.crt",
    "kubelet-client.key",
    "sa.key",
    "sa.pub",
];

/// A certificate and its key, as PEM.
#[derive(Clone, Default)]
pub(crate) struct Pair {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

impl Authority {
    fn new(name: &str) -> Result<Self, rcgen::Error> {
        let mut params = parameters(name, None, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = new_key()?;
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            issuer: Issuer::new(params, key),
        })
    }

    /// The cluster's own, which is the only one whose key is kept.
    fn read(layout: &Layout) -> Result<Self> {
        let Pair { certificate, key } = read_pair(layout, "ca")?;
        let issuer =
            KeyPair::from_pem(&key).and_then(|key| Issuer::from_ca_cert_pem(&certificate, key));
        Ok(Self {
            issuer: issuer.context("cannot use the cluster's authority")?,
            certificate,
        })
    }

    /// A client certificate, which also serves `hosts` if there are any.
    fn issue(
        &self,
        user: &str,
        group: Option<&str>,
        hosts: &[String],
    ) -> Result<Pair, rcgen::Error> {
        let mut usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        usages.extend((!hosts.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        self.sign(parameters(user, group, hosts)?, usages)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        usages: Vec<ExtendedKeyUsagePurpose>,
    ) -> Result<Pair, rcgen::Error> {
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = usages;
        let key = new_key()?;
        Ok(Pair {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn parameters(
    name: &str,
    group: Option<&str>,
    hosts: &[String],
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - Duration::days(1);
    params.not_after = now + Duration::days(36_500);
    Ok(params)
}

/// `hosts` are the names and addresses that the servers answer to.
pub(crate) fn generate(layout: &Layout, hosts: &[String]) -> Result<()> {
    let generate = || -> Result<Vec<_>, rcgen::Error> {
        let masters = Some(ADMIN_GROUP);
        let (api, etcd) = (
            Authority::new(AUTHORITY_NAME)?,
            Authority::new("kwok-etcd-ca")?,
        );
        let (kubelet, front_proxy) = (
            Authority::new("kwok-kubelet-ca")?,
            Authority::new("kwok-front-proxy-ca")?,
        );
        let admin = api.issue(ADMIN_USER, masters, hosts)?;
        let service_accounts = new_key()?;
        let mut files = vec![
            (layout.pki("ca.crt"), api.certificate.clone()),
            // Only this authority signs again later, so only its key is kept.
            (layout.pki("ca.key"), api.issuer.key().serialize_pem()),
            (layout.pki("etcd-ca.crt"), etcd.certificate.clone()),
            (layout.pki("kubelet-ca.crt"), kubelet.certificate.clone()),
            (
                layout.pki("front-proxy-ca.crt"),
                front_proxy.certificate.clone(),
            ),
            (layout.pki("sa.key"), service_accounts.serialize_pem()),
            (layout.pki("sa.pub"), service_accounts.public_key_pem()),
        ];
        for (name, pair) in [
            ("admin", admin),
            ("etcd", etcd.issue("etcd", None, hosts)?),
            ("etcd-client", etcd.issue("etcd-client", None, &[])?),
            (
                "kubelet-client",
                kubelet.issue("kube-apiserver-kubelet-client", masters, &[])?,
            ),
            (
                "front-proxy-client",
                front_proxy.issue(FRONT_PROXY_USER, None, &[])?,
            ),
        ] {
            files.push((layout.pki(&format!("{name}.crt")), pair.certificate));
            files.push((layout.pki(&format!("{name}.key")), pair.key));
        }
        Ok(files)
    };
    let generated = generate().context("cannot generate certificates")?;
    generated
        .iter()
        .try_for_each(|(path, content)| files::write_private(path, content))
}

/// Writes a certificate that serves `hosts` and is no client's, under the names that a TLS Secret has.
pub(crate) fn issue_serving(layout: &Layout, directory: &Path, hosts: &[String]) -> Result<()> {
    let authority = Authority::read(layout)?;
    let issue = || {
        authority.sign(
            parameters(SERVER_NAME, None, hosts)?,
            vec![ExtendedKeyUsagePurpose::ServerAuth],
        )
    };
    let pair = issue().context("cannot issue a certificate")?;
    files::write_private(&directory.join("ca.crt"), &authority.certificate)?;
    files::write_private(&directory.join("tls.crt"), pair.certificate)?;
    files::write_private(&directory.join("tls.key"), pair.key)
}

/// Refuses a directory in which [`issue_serving`] would replace a file that it did not write.
pub(crate) fn check_replaceable(directory: &Path) -> Result<()> {
    let names = |certificate: &str, name: &str| {
        let parsed = pem::parse(std::fs::read(directory.join(certificate)).unwrap_or_default());
        parsed.is_ok_and(|it| memchr::memmem::find(it.contents(), name.as_bytes()).is_some())
    };
    for (file, is_ours) in [
        ("ca.crt", names("ca.crt", AUTHORITY_NAME)),
        ("tls.crt", names("tls.crt", SERVER_NAME)),
        ("tls.key", names("tls.crt", SERVER_NAME)),
    ] {
        let path = directory.join(file);
        if !is_ours && path.exists() {
            let message = format!("{} exists, and kwokctl did not write it", path.display());
            return Err(
                crate::Error::of(kwok_api::ErrorKind::AlreadyExists, message).hint(
                    "name another directory, or none if the program has certificates of its own",
                ),
            );
        }
    }
    Ok(())
}

/// Writes the administrator's token for the apiserver, and into a kubeconfig for each path and server.
pub(crate) fn issue_token(layout: &Layout, kubeconfigs: &[(PathBuf, String)]) -> Result<()> {
    let secret = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    let secret = secret.map_err(|_| std::io::Error::other("the system gives no random bytes"))?;
    let token = hex::encode(secret.expose());
    // With no UID, as the certificate has none.
    let row = format!("{token},{ADMIN_USER},,{ADMIN_GROUP}\n");
    files::write_private(&layout.join(TOKEN_FILE), row)?;
    kubeconfigs.iter().try_for_each(|(path, server)| {
        let entry = context(layout, server.clone(), Pair::default())?;
        files::write_private(path, entry.to_yaml_with_token(&token))
    })
}

/// A kubeconfig's context with the certificates inside.
pub(crate) fn context(layout: &Layout, server: String, client: Pair) -> Result<Entry> {
    let authority = fs_err::read_to_string(layout.pki("ca.crt"))?;
    Ok(Entry {
        name: layout.project(),
        server,
        certificate_authority: Some(Pem::Inline(authority)),
        insecure_skip_tls_verify: false,
        client_certificate: Some(Pem::Inline(client.certificate)),
        client_key: Some(Pem::Inline(client.key)),
    })
}

pub(crate) fn read_pair(layout: &Layout, name: &str) -> Result<Pair> {
    Ok(Pair {
        certificate: fs_err::read_to_string(layout.pki(&format!("{name}.crt")))?,
        key: fs_err::read_to_string(layout.pki(&format!("{name}.key")))?,
    })
}

/// A new client certificate from the cluster's authority.
pub(crate) fn mint(layout: &Layout, user: &str, groups: &[String]) -> Result<Pair> {
    let (authority, failed) = (Authority::read(layout)?, "cannot issue a certificate");
    let mut pair = authority.issue(user, None, &[]).context(failed)?;

    // rcgen keeps one value per attribute, and a user may be in many groups. So the subject is
    // replaced, and the certificate signed again.
    const SUBJECT: usize = 5;
    let fields = |der: &[u8]| {
        yasna::parse_der(der, |reader| {
            reader.collect_sequence_of(|field| field.read_der())
        })
    };
    let certificate =
        fields(pem::parse(&pair.certificate).context(failed)?.contents()).context(failed)?;
    let mut content = fields(&certificate[0]).context(failed)?;
    content[SUBJECT] = subject(user, groups);
    let content = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            content
                .iter()
                .for_each(|field| writer.next().write_der(field))
        });
    });
    let signature = authority.issuer.key().sign(&content).context(failed)?;
    let signed = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_der(&content);
            writer.next().write_der(&certificate[1]);
            writer
                .next()
                .write_bitvec_bytes(&signature, signature.len() * 8);
        });
    });
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pair.certificate = pem::encode_config(&pem::Pem::new("CERTIFICATE", signed), style);
    Ok(pair)
}

fn subject(user: &str, groups: &[String]) -> Vec<u8> {
    const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
    const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];
    let attributes = groups
        .iter()
        .map(|group| (ORGANIZATION, group.as_str()))
        .chain([(COMMON_NAME, user)]);
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            for (kind, value) in attributes {
                writer.next().write_set(|writer| {
                    writer.next().write_sequence(|writer| {
                        writer
                            .next()
                            .write_oid(&ObjectIdentifier::from_slice(&kind));
                        writer.next().write_utf8_string(value);
                    });
                });
            }
        });
    })
}

/// Go has fast code for P-256 alone. With P-384, rcgen's default, the apiserver's connections to etcd
/// cost seconds at each start.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listed_files_are_written_and_every_key_is_p256() {
        let directory = tempfile::tempdir().unwrap();
        let work_dir = crate::WorkDir::at(directory.path().into()).unwrap();
        let layout = work_dir.cluster(&"demo".parse().unwrap());
        generate(&layout, &["localhost".to_owned()]).unwrap();
        assert_eq!(layout.join("pki").read_dir().unwrap().count(), FILES.len());
        for file in FILES {
            let text = std::fs::read_to_string(layout.pki(file)).unwrap();
            if file.ends_with(".key") {
                let key = KeyPair::from_pem(&text).unwrap();
                assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256, "{file}");
            }
        }
    }
}
