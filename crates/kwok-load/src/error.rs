use kwok_api::Diagnostic;

/// Why an operation could not go on. Objects that fail one by one are counted, not raised.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Input(#[from] Diagnostic),
    #[error(transparent)]
    Api(#[from] kwok_client::Error),
    #[error("{message}{}", .hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default())]
    Other {
        message: String,
        hint: Option<String>,
    },
    /// An error with a kind and a hint of its own.
    #[error(transparent)]
    Kind(#[from] kwok_api::Error),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Api(error.into())
    }
}

impl From<Error> for kwok_api::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(diagnostic) => diagnostic.into(),
            Error::Api(error) => error.into(),
            Error::Kind(error) => error,
            Error::Other { message, hint } => hint.into_iter().fold(Self::new(message), Self::hint),
        }
    }
}
