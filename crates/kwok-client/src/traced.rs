//! A transport that makes a span of each request.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;

use crate::spans::{Kind, Parent, Tracer};
use crate::{Error, Request, Transport};

pub(crate) struct Traced(pub(crate) Arc<dyn Transport>, pub(crate) Tracer);

impl Traced {
    async fn record<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut request: Request,
        send: impl FnOnce(Request) -> F,
    ) -> Result<T, Error> {
        let name = || format!("HTTP {}", request.method);
        let Some(mut span) = self.1.span(Parent::current(), Kind::Client, name) else {
            return send(request).await;
        };
        span.text("http.request.method", request.method.as_str());
        span.text("url.path", &request.path);
        if let Some((_, query)) = request.path_and_query().split_once('?') {
            span.text("url.query", query);
        }
        request.traceparent = Some(span.header());
        let reply = send(request).await;
        if let Some(code) = reply.as_ref().err().and_then(Error::code) {
            span.number("http.response.status_code", code.into());
        }
        span.end(reply.as_ref().err().map(ToString::to_string));
        reply
    }
}

#[async_trait::async_trait]
impl Transport for Traced {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        self.record(request, |request| self.0.fetch(request)).await
    }

    /// The span ends when the reply begins, since a watch may last for an hour.
    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.record(request, |request| self.0.open(request)).await
    }
}
