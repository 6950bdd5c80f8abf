use bytes::Bytes;
use futures::stream::BoxStream;

use crate::{Error, Request};

/// Carries requests to an apiserver, or in tests to a model of one.
#[async_trait::async_trait]
pub trait Transport: Send + Sync {
    /// The body of a successful reply.
    async fn fetch(&self, request: Request) -> Result<Bytes, Error>;
    /// The body of a successful reply, as it arrives.
    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error>;
}
