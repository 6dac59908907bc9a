//! Errors in the shape that OpenAI's clients read.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use demiurge_tools::text::excerpt;
use serde_json::{Value, json};

use crate::http::Refusal;

pub struct ApiError {
    refusal: Refusal,
    /// The field of the request that is at fault.
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    /// `fault` goes on from the name of the field, as in "must be text".
    pub fn in_field(field: &str, fault: &str) -> Self {
        let field = excerpt(field, 100);
        Self { refusal: Refusal::malformed(format!("`{field}` {fault}")), param: Some(field.into_owned()), code: None }
    }

    pub fn unknown_model(asked: &str, served: &str) -> Self {
        let why = format!("there is no model `{}` here; the only one is the core `{served}`", excerpt(asked, 100));
        Self {
            refusal: Refusal(StatusCode::NOT_FOUND, why),
            param: Some("model".into()),
            code: Some("model_not_found"),
        }
    }

    /// A cause can show the core's code and paths, so only an operator is told it.
    pub fn failed(cause: &str, sender: &demiurge_agent::Sender) -> Self {
        tracing::error!("{}: cannot answer {}: {cause}", sender.channel, sender.id);
        let why = if sender.operator { cause } else { "the turn failed, and the cause is in the gateway's log" };
        Refusal(StatusCode::INTERNAL_SERVER_ERROR, why.into()).into()
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self) -> Value {
        let kind = match self.refusal.0 {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.refusal.1, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, param: None, code: None }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        // The official clients would otherwise repeat a failed turn, whose tools may have acted already.
        let is_final = self.refusal.0 == StatusCode::INTERNAL_SERVER_ERROR;
        (is_final.then_some([("x-should-retry", "false")]), self.refusal.respond_with(self.body())).into_response()
    }
}
