//! Image references, as a container runtime reads and spells them.

use super::draw::{digest, hash};

const DEFAULT_REGISTRY: &str = "docker.io";

pub(super) struct Image<'a> {
    given: &'a str,
    registry: &'a str,
    /// `library/` for Docker Hub's own images, or nothing.
    library: &'static str,
    path: &'a str,
    tag: &'a str,
    digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    /// Takes anything; [`Self::flaw`] says whether a runtime would.
    pub(super) fn parse(given: &'a str) -> Self {
        let (named, digest) = given
            .split_once('@')
            .map_or((given, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = named
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((named, "latest"));
        let is_host = |host: &str| {
            host == "localhost" || host.contains(|it: char| matches!(it, '.' | ':' | 'A'..='Z'))
        };
        let (registry, path) = name
            .split_once('/')
            .filter(|(host, _)| is_host(host) && *host != "index.docker.io")
            .unwrap_or((
                DEFAULT_REGISTRY,
                name.trim_start_matches("index.docker.io/"),
            ));
        let is_official = registry == DEFAULT_REGISTRY && !path.contains('/');
        let library = if is_official { "library/" } else { "" };
        Self {
            given,
            registry,
            library,
            path,
            tag,
            digest,
        }
    }

    fn repository(&self) -> String {
        [self.registry, "/", self.library, self.path].concat()
    }

    /// Whether both name the same image, however they are spelt.
    pub(super) fn is_same(&self, other: &Image<'_>) -> bool {
        (self.registry, self.digest) == (other.registry, other.digest)
            && (self.library.bytes().chain(self.path.bytes()))
                .eq(other.library.bytes().chain(other.path.bytes()))
            && (self.digest.is_some() || self.tag == other.tag)
    }

    /// The runtime's spelling.
    pub(super) fn name(&self) -> String {
        match self.digest {
            Some(digest) => format!("{}@{digest}", self.repository()),
            None => format!("{}:{}", self.repository(), self.tag),
        }
    }

    /// A digest reference.
    pub(super) fn id(&self) -> String {
        if self.digest.is_some() {
            return self.name();
        }
        let repository = self.repository();
        format!(
            "{repository}@sha256:{}",
            digest(hash(&[&repository, self.tag]))
        )
    }

    /// The kubelet's message, if this is no valid reference.
    pub(super) fn flaw(&self) -> Option<String> {
        const INVALID: &str = "invalid reference format";
        let given = self.given;
        let before_tag = self.path.split(':').next().unwrap_or_default();
        let is_hex = |text: &str| text.bytes().all(|it| it.is_ascii_hexdigit());
        let is_digest = |digest: &str| {
            let parts = digest.split_once(':');
            parts.is_some_and(|(kind, hex)| !kind.is_empty() && hex.len() >= 32 && is_hex(hex))
        };
        let problem = if given.len() == 64 && is_hex(given) {
            format!("invalid repository name ({given}), cannot specify 64-byte hexadecimal strings")
        } else if before_tag.contains(char::is_uppercase) {
            format!(
                "{INVALID}: repository name ({}{before_tag}) must be lowercase",
                self.library
            )
        } else if !(is_registry(self.registry)
            && self.path.split('/').all(is_path_part)
            && is_tag(self.tag)
            && self.digest.is_none_or(is_digest))
        {
            INVALID.to_owned()
        } else {
            return None;
        };
        Some(format!(
            "Failed to apply default image tag {given:?}: couldn't parse image name {given:?}: {problem}"
        ))
    }

    /// What the runtime says when the pull fails. A node runs no registry, and others lack the image.
    pub(super) fn pull_error(&self) -> String {
        let (name, registry) = (self.name(), self.registry);
        let failed = format!(
            "failed to pull and unpack image {name:?}: failed to resolve reference {name:?}"
        );
        match registry.split_once(':').unwrap_or((registry, "80")) {
            ("localhost" | "127.0.0.1", port) => format!(
                "{failed}: failed to do request: Head \"http://{registry}/v2/{}/manifests/{}\": \
                 dial tcp 127.0.0.1:{port}: connect: connection refused",
                self.path,
                self.digest.unwrap_or(self.tag),
            ),
            _ => format!("rpc error: code = NotFound desc = {failed}: {name}: not found"),
        }
    }
}

fn is_registry(registry: &str) -> bool {
    let with_port = registry
        .rsplit_once(':')
        .filter(|_| !registry.ends_with(']'));
    let (host, port) = with_port.unwrap_or((registry, "443"));
    let is_label = |label: &str| {
        label
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'-')
            && !label.is_empty()
            && label.trim_matches('-') == label
    };
    !port.is_empty()
        && port.bytes().all(|it| it.is_ascii_digit())
        && (host.starts_with('[') || host.split('.').all(is_label))
}

/// Letters and digits, joined by a dot, one or two underscores, or dashes.
fn is_path_part(part: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_joint =
        |joint: &str| matches!(joint, "." | "_" | "__") || joint.bytes().all(|it| it == b'-');
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_joint)
}

fn is_tag(tag: &str) -> bool {
    let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    tag.len() <= 128
        && tag.starts_with(is_word)
        && tag.chars().all(|it| is_word(it) || matches!(it, '.' | '-'))
}
