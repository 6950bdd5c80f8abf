//! A step that reads or writes other objects, and then says what remains to be done.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kwok_client::Error;
use serde_json::Value;

use crate::context::Context;

type Run<T> = dyn Fn(Arc<Context>, Value) -> BoxFuture<'static, Result<T, Error>> + Send + Sync;

/// It runs again from its start after a transient failure, so it must be safe to repeat.
pub(crate) struct Errand<T>(Box<Run<T>>);

impl<T> Errand<T> {
    /// `run` is given the play's object.
    pub(super) fn new<F>(run: impl Fn(Arc<Context>, Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Self(Box::new(move |context, object| {
            run(context, object).boxed()
        }))
    }

    pub(super) fn run(
        &self,
        context: &Arc<Context>,
        object: &Value,
    ) -> BoxFuture<'static, Result<T, Error>> {
        self.0(context.clone(), object.clone())
    }
}

impl<T> std::fmt::Debug for Errand<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Errand")
    }
}
