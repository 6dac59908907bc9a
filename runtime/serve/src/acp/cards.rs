//! A tool call as an editor shows it. Editors draw Markdown, so what a model or a tool wrote goes in code blocks.

use agent_client_protocol::v1::schema::{
    Diff, PermissionOption, PermissionOptionKind, ToolCall, ToolCallContent, ToolCallId, ToolCallLocation, ToolKind,
};
use demiurge_agent::{Approval, ApprovalRequest, Preview, with_plain_addresses};
use demiurge_gateway::code_block;
use demiurge_tools::Rewrite;

/// Each answer's option, with its id and its label.
const ANSWERS: [(Approval, PermissionOptionKind, &str, &str); 4] = [
    (Approval::Once, PermissionOptionKind::AllowOnce, "once", "Allow"),
    (Approval::Session, PermissionOptionKind::AllowAlways, "session", "Allow for this session"),
    (Approval::Saved, PermissionOptionKind::AllowAlways, "save", "Allow, and save a rule"),
    (Approval::Refused(None), PermissionOptionKind::RejectOnce, "deny", "Deny"),
];

pub(super) fn card(id: ToolCallId, tool: &str, summary: &str, rewrite: Option<&Rewrite>) -> ToolCall {
    let kind = match tool {
        _ if rewrite.is_some() => ToolKind::Edit,
        "write_file" | "patch" => ToolKind::Edit,
        "read_file" | "skill_view" => ToolKind::Read,
        "search_files" | "session_search" => ToolKind::Search,
        "terminal" | "run_python" => ToolKind::Execute,
        "web_extract" => ToolKind::Fetch,
        "todo" => ToolKind::Think,
        _ => ToolKind::Other,
    };
    let diff = rewrite.map(|file| Diff::new(&file.path, &file.after).old_text(file.before.clone()).into());
    ToolCall::new(id, with_plain_addresses(summary, |_| false))
        .name(tool)
        .kind(kind)
        .locations(Vec::from_iter(rewrite.map(|file| ToolCallLocation::new(&file.path))))
        .content(Vec::from_iter(diff))
}

pub(super) fn verbatim(language: &str, text: &str) -> ToolCallContent {
    code_block(language, text).into()
}

/// The card of a call that waits for an answer, with all that the chat would show.
pub(super) fn question(id: ToolCallId, request: &ApprovalRequest) -> ToolCall {
    let mut card = card(id, &request.tool, &request.summary, request.rewrite.as_deref());
    card.content.extend(match &request.preview {
        Preview::Command(command) => Some(verbatim("sh", command)),
        Preview::Diff(diff) if request.rewrite.is_none() => Some(verbatim("diff", diff)),
        Preview::Text(text) => Some(verbatim("", text)),
        Preview::Diff(_) | Preview::None => None,
    });
    let mut facts = vec![format!("{}, asked by {}", request.tool, request.asker)];
    facts.extend(request.warnings.iter().map(|warning| format!("Warning: {warning}")));
    facts.extend(request.always.iter().map(|covered| format!("For this session: {covered}")));
    facts.extend(request.save.iter().map(|rule| format!("Saving a rule: {rule}")));
    card.content.push(verbatim("", &facts.join("\n")));
    card
}

pub(super) fn options(request: &ApprovalRequest) -> Vec<PermissionOption> {
    let offered = ANSWERS.into_iter().filter(|(answer, ..)| request.offers(answer));
    offered.map(|(_, kind, id, label)| PermissionOption::new(id, label, kind)).collect()
}

/// An option that was not offered is no answer.
pub(super) fn answer(request: &ApprovalRequest, chosen: &str) -> Approval {
    let found = ANSWERS.into_iter().find(|(answer, _, id, _)| *id == chosen && request.offers(answer));
    found.map_or(Approval::Unavailable, |(answer, ..)| answer)
}
