//! Model APIs behind one trait: the fake provider, OpenAI's Chat Completions and Responses, and Anthropic's Messages.
#![forbid(unsafe_code)]

mod anthropic;
mod connection;
mod context_window;
mod conversation;
mod embeddings;
mod error;
mod events;
mod fake;
mod history;
mod live;
mod openai;
#[doc(hidden)]
pub mod parsers;
mod presets;
mod profile;
mod protocol;
mod quirks;
mod reasoning;
mod refusal;
mod remote;
mod responses;
mod schema;
mod selection;
pub mod setup;
mod structured;
mod think_tags;
mod tool;
mod unusable;

use std::time::Duration;

use serde_json::Value;

pub use context_window::{ContextWindow, WindowSource};
pub use conversation::{Finish, Image, Message, Reply, Request, ToolCall, Usage};
pub use embeddings::{EMBEDDING_BATCH, Embeddings};
pub use error::{Error, Failure};
pub use fake::Fake;
pub use presets::{PRESETS, Preset};
pub use profile::{FAKE, Key, Profile, normalize_id, taken_by_policy};
pub use reasoning::Reasoning;
pub use refusal::Refusal;
pub use selection::{Model, Overrides, Providers};
pub use tool::ToolDefinition;

#[async_trait::async_trait]
pub trait Provider: Send + Sync {
    /// Asks the model for its next message, retrying what is worth retrying. Dropping the future cancels the call
    /// and closes its connection.
    async fn complete(&self, request: Request<'_>, watch: &Watch<'_>) -> Result<Reply, Error>;

    /// The same for an answer in JSON that fits `schema`. Not every server can enforce that, so check the answer.
    async fn complete_json(&self, request: Request<'_>, _schema: &Value, watch: &Watch<'_>) -> Result<Reply, Error> {
        self.complete(request, watch).await
    }

    /// Embeds as many of the leading `texts` as the server takes in one request: at least one, and at most
    /// [`EMBEDDING_BATCH`]. A refusal for length is therefore about the first.
    async fn embed(&self, model: &str, texts: &[String], watch: &Watch<'_>) -> Result<Embeddings, Error>;

    /// The names of the models that the server offers.
    async fn models(&self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// How much `model` can read. Without `look_up`, the server is asked only if it would truncate in silence.
    async fn context_window(&self, _model: &str, _look_up: bool) -> ContextWindow {
        ContextWindow::default()
    }
}

/// Is told how a call is going. Pass `&|_| ()` to ignore that.
pub type Watch<'a> = dyn Fn(Progress<'_>) + Send + Sync + 'a;

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// The next piece of the reply's text.
    Text(&'a str),
    /// The attempt failed, and the next starts after `wait`. Any text seen so far is void.
    /// `reason` reads on from the provider's name.
    Retrying { wait: Duration, reason: &'a str },
    /// The request was refused, and is sent again in another form, as the sentence says. Any text so far is void.
    Adapting(&'a str),
    /// The model goes without something that it was meant to have, as the sentence says.
    Warning(&'a str),
}
