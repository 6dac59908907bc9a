//! `ctx.history`.

use demiurge_grants::{Capability, Name};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::types::{self as wit, Message};

use super::Guest;
use crate::{HistoryMessage, MessageRole};

const MOST_MESSAGES: u32 = 1000;

pub(super) async fn recent(
    guest: &Guest,
    limit: u32,
    roles: &[wit::MessageRole],
    with_tools: bool,
) -> Answer<Vec<Message>> {
    let all = [
        (wit::MessageRole::User, MessageRole::User),
        (wit::MessageRole::Assistant, MessageRole::Assistant),
        (wit::MessageRole::Tool, MessageRole::Tool),
    ];
    let wanted =
        all.into_iter().filter(|(asked, role)| roles.contains(asked) && (with_tools || *role != MessageRole::Tool));
    let wanted: Vec<MessageRole> = wanted.map(|(_, role)| role).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    if with_tools && guest.component.is_packaged() {
        guest.used_named(Capability::bare(Name::HistoryTools));
    }
    let mut messages = guest.host()?.history(limit.min(MOST_MESSAGES) as usize, &wanted).await?;
    if !with_tools {
        messages.retain(|message| message.tool_calls.is_empty() || !message.content.is_empty());
        messages.iter_mut().for_each(|message| message.tool_calls.clear());
    }
    Ok(messages.into_iter().map(for_guest).collect())
}

fn for_guest(message: HistoryMessage) -> Message {
    Message {
        id: message.id,
        role: match message.role {
            MessageRole::User => wit::MessageRole::User,
            MessageRole::Assistant => wit::MessageRole::Assistant,
            MessageRole::Tool => wit::MessageRole::Tool,
        },
        content: message.content,
        turn_id: message.turn_id,
        created_at: message.created_at,
        step_id: message.step_id,
        tool_call_id: message.tool_call_id,
        tool_calls: message.tool_calls.iter().map(ToString::to_string).collect(),
        visible: message.visible,
        model_visible: message.model_visible,
        tool_name: message.tool_name,
        is_error: message.is_error,
    }
}
