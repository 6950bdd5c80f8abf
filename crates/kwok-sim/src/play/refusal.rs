use kwok_client::{Error, MissingRight};
use kwok_engine::ResourceRef;

/// Why a step cannot work as written.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Patch(#[from] kwok_engine::Error),
    #[error(
        "this kind has no `{0}` subresource; set the patch's subresource (or statusSubresource) to \"\""
    )]
    NoSubresource(String),
    #[error("the apiserver refused the write: {0}")]
    Write(Error),
    #[error("cannot read the object again: {0}")]
    Read(Error),
    #[error("the apiserver refused a request about another object: {0}")]
    Errand(Error),
    #[error("cannot apply a {0}: the cluster does not serve it")]
    NotServed(ResourceRef),
    #[error("cannot apply a {0}: {1}")]
    Discovery(ResourceRef, Error),
    #[error("cannot apply {} {key}: {error}", kind.kind)]
    Apply {
        kind: Box<ResourceRef>,
        key: String,
        error: Error,
    },
}

impl Refusal {
    /// The kind and key of another object that the step needs, and that does not exist yet.
    pub(crate) fn missing_object(&self) -> Option<(&ResourceRef, &str)> {
        match self {
            Self::Apply { kind, key, error } if error.is_not_found() => Some((kind, key)),
            _ => None,
        }
    }

    pub(crate) fn missing_right(&self) -> Option<MissingRight> {
        match self {
            Self::Write(error)
            | Self::Read(error)
            | Self::Errand(error)
            | Self::Discovery(_, error)
            | Self::Apply { error, .. } => MissingRight::named_in(&error.to_string()),
            Self::Patch(_) | Self::NoSubresource(_) | Self::NotServed(_) => None,
        }
    }
}
