//! What a tool returns, whether it is built in, authored or served over MCP.

use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    /// Pictures for the model, each as the bytes of its file. Only the host's own tools set them.
    #[serde(skip)]
    pub images: Vec<Vec<u8>>,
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
}
