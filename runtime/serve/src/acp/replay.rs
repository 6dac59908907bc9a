//! A stored session as the updates that show it again.

use std::collections::HashMap;

use agent_client_protocol::Result;
use agent_client_protocol::v1::schema::{ContentChunk, SessionUpdate, ToolCallStatus};
use demiurge_agent::{Runtime, with_plain_addresses};
use demiurge_store::{Message, Order, Role, ToolCall};

use super::editor::Editor;
use super::{cards, failed};

pub(super) fn send(runtime: &Runtime, editor: &Editor) -> Result<()> {
    let id = &*editor.session.0;
    let replayed = runtime.store().read(|view| {
        let Some(session) = view.session(id)? else { return Ok(()) };
        let marks = view.marks(&session)?;
        let hides_links = marks.is_untrusted() && marks.is_private();
        let mut replay = Replay { editor, hides_links, calls: HashMap::new(), last: None };
        view.scan_messages(id, Order::Ascending, |message| {
            replay.show(message);
            Ok(true)
        })
    });
    replayed.map_err(failed)
}

struct Replay<'a> {
    editor: &'a Editor,
    /// The history has the model's words as it wrote them, and a picture in them could carry private text away.
    hides_links: bool,
    /// Those whose results are still to come, by the model's id for them.
    calls: HashMap<String, ToolCall>,
    /// Whose text was sent last. An editor joins the chunks of one speaker.
    last: Option<Role>,
}

impl Replay<'_> {
    fn show(&mut self, message: Message) {
        self.calls.extend(message.tool_calls.iter().map(|call| (call.id.clone(), call.clone())));
        if message.role == Role::Tool {
            return self.show_call(&message);
        }
        if !message.visible || message.text.trim().is_empty() {
            return;
        }
        let text = if self.hides_links { with_plain_addresses(&message.text, |_| false) } else { message.text };
        let gap = if self.last.replace(message.role) == Some(message.role) { "\n\n" } else { "" };
        let chunk = ContentChunk::new(format!("{gap}{text}").into());
        self.editor.update(match message.role {
            Role::User => SessionUpdate::UserMessageChunk(chunk),
            _ => SessionUpdate::AgentMessageChunk(chunk),
        });
    }

    fn show_call(&mut self, result: &Message) {
        let Some(call) = result.tool_call_id.as_ref().and_then(|id| self.calls.remove(id)) else { return };
        let status = if result.is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
        // A model may use one id in several turns, and the result's own is unique.
        let card = cards::card(result.id.clone().into(), &call.name, &call.name, None)
            .status(status)
            .raw_input(serde_json::from_str::<serde_json::Value>(&call.arguments).ok())
            .content(vec![cards::verbatim("", &result.text)]);
        self.editor.update(SessionUpdate::ToolCall(card));
        self.last = None;
    }
}
