//! Turning a request away.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

const RETRY_AFTER_SECONDS: &str = "5";

/// A request that is turned away, with what its sender is told.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn malformed(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    pub fn too_large(why: String) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, why)
    }

    pub fn unavailable(why: &str) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{why}; send it again later"))
    }

    /// The response, with `body` in the shape of the caller's protocol.
    pub fn respond_with(&self, body: Value) -> Response {
        let retry_after = self.is_temporary().then_some([("retry-after", RETRY_AFTER_SECONDS)]);
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.0, retry_after, challenge, axum::Json(body)).into_response()
    }

    pub(super) fn is_temporary(&self) -> bool {
        [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&self.0)
    }

    pub fn unauthorized(why: &str) -> Self {
        Self(StatusCode::UNAUTHORIZED, why.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.respond_with(json!({"ok": false, "error": self.1}))
    }
}
