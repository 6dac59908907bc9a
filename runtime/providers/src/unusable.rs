//! Stands in for a provider that could not be set up, in work that may well do without a model.

use std::sync::Arc;

use crate::{Embeddings, Error, Provider, Reply, Request, Watch};

/// Fails every call with the reason why the real one is missing.
pub(crate) struct Unusable(pub Arc<Error>);

#[async_trait::async_trait]
impl Provider for Unusable {
    async fn complete(&self, _: Request<'_>, _: &Watch<'_>) -> Result<Reply, Error> {
        Err(Error::Unusable(self.0.clone()))
    }

    async fn embed(&self, _: &str, _: &[String], _: &Watch<'_>) -> Result<Embeddings, Error> {
        Err(Error::Unusable(self.0.clone()))
    }
}
