//! An approval as an elicitation: the form that the client shows, and what its answer means.

use std::time::Duration;

use demiurge_agent::{Approval, ApprovalRequest, Preview};
use rmcp::RoleServer;
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use rmcp::service::RequestContext;
use serde_json::json;

/// How long a person has to answer.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(10 * 60);

/// How the client of one request can be asked.
#[derive(Clone, Copy)]
pub(super) struct Asking {
    pub is_possible: bool,
    /// The current revision has no requests from the server. A question is the call's result, and the client repeats
    /// the call with the answer.
    pub is_by_result: bool,
    /// Over HTTP that revision has no sessions either, so a yes cannot outlast its call.
    has_session: bool,
}

impl Asking {
    pub fn of(context: &RequestContext<RoleServer>, is_connected: bool) -> Self {
        let elicitation = context.client_capabilities().and_then(|client| client.elicitation);
        let is_by_result = context.protocol_version().is_some_and(|version| !version.has_initialize());
        Self {
            is_possible: elicitation.is_some_and(|modes| modes.supports_form()),
            is_by_result,
            has_session: is_connected || !is_by_result,
        }
    }

    /// It never offers to save a rule, since a client may answer without showing anybody the form.
    pub fn form(self, request: &ApprovalRequest) -> serde_json::Result<ElicitRequestParams> {
        let mut paragraphs = vec![format!("Allow `{}`, for {}?\n{}", request.tool, request.asker, request.summary)];
        if let Preview::Command(text) | Preview::Diff(text) | Preview::Text(text) = &request.preview {
            paragraphs.push(text.clone());
        }
        paragraphs.extend_from_slice(&request.warnings);
        let mut fields = json!({});
        if let Some(covered) = request.always.as_ref().filter(|_| self.has_session) {
            let description = format!("`session` allows {covered}.");
            fields["allow"] = json!({"type": "string", "title": "Allow", "description": description, "enum": ["once", "session"], "default": "once"});
        }
        let schema = json!({"type": "object", "properties": fields});
        serde_json::from_value(json!({"mode": "form", "message": paragraphs.join("\n\n"), "requestedSchema": schema}))
    }
}

/// `None` stands for an answer that did not come, or could not be read.
pub(super) fn approval(answer: Option<ElicitResult>) -> Approval {
    let Some(answer) = answer else { return Approval::Unavailable };
    match answer.action {
        ElicitationAction::Accept if answer.content.is_some_and(|form| form["allow"] == "session") => Approval::Session,
        ElicitationAction::Accept => Approval::Once,
        ElicitationAction::Decline => Approval::Refused(None),
        // The form was closed unanswered, which is also what a client does that has nobody to show it to.
        _ => Approval::Unavailable,
    }
}
