//! What a tool call comes to: a result, or an error that the model can act on.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text;

/// The most characters of one result that reach the model.
pub const MAX_RESULT_CHARS: usize = 50_000;

/// The outcome of a call. Its fields are those of the SDK's `ToolResult`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub content: String,
    /// Structured detail for a slot that called the tool. The model does not see it.
    pub data: Option<Value>,
    pub is_error: bool,
    /// Ends the tool loop: `content` becomes the turn's response.
    pub terminate: bool,
    /// What the model sees in place of `content`.
    pub model_output: Option<String>,
    /// What a person sees in place of `content`.
    pub display_output: Option<String>,
}

impl ToolResult {
    pub fn text(content: impl Into<String>) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    pub fn error(content: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(content) }
    }

    /// A result whose content is `data` written as JSON.
    pub fn json(data: Value) -> Self {
        Self::text(data.to_string()).with_data(data)
    }

    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    pub fn with_model_output(self, output: impl Into<String>) -> Self {
        Self { model_output: Some(output.into()), ..self }
    }

    /// The text for the model and the history, within [`MAX_RESULT_CHARS`].
    pub fn for_model(&self) -> Cow<'_, str> {
        text::bounded(self.model_output.as_deref().unwrap_or(&self.content), MAX_RESULT_CHARS)
    }

    /// The text for a person, within [`MAX_RESULT_CHARS`]. It may hold control characters.
    pub fn for_display(&self) -> Cow<'_, str> {
        text::bounded(self.display_output.as_deref().unwrap_or(&self.content), MAX_RESULT_CHARS)
    }
}

/// Why a call has no result. The text goes back to the caller, so it says what to do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolError {
    /// The arguments are wrong.
    #[error("{0}")]
    Invalid(String),
    /// No approval could allow this call. The gate audits it as a denial.
    #[error("{0}")]
    Blocked(String),
    /// The call was tried, and failed.
    #[error("{0}")]
    Failed(String),
    #[error("The call was cancelled.")]
    Cancelled,
}

impl ToolError {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<ToolError> for ToolResult {
    fn from(error: ToolError) -> Self {
        Self::error(error.to_string())
    }
}
