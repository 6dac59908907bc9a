//! `ctx.history`.

use async_trait::async_trait;
use demiurge_grants::{Capability, Name};
use demiurge_sandbox::Answer;
pub use demiurge_sandbox::wit::types::{Message as HistoryMessage, MessageRole};
use demiurge_sandbox::wit::{history, history_full};

use crate::error::HostError;
use crate::view::{Row, View, row};

const MOST_MESSAGES: u32 = 1000;

pub(super) fn rows<H: HistoryHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, history, History), row!(H, history_full, History).granted_by(Name::HistoryTools)]
}

#[async_trait]
pub trait HistoryHost: Send + Sync + 'static {
    /// The session's last `limit` messages whose role is in `roles`, oldest first, this turn's included.
    /// Times are RFC 3339, and a tool call is a JSON object of `id`, `name` and `arguments`.
    async fn history(&self, limit: usize, roles: &[MessageRole]) -> Result<Vec<HistoryMessage>, HostError>;
}

impl<H: HistoryHost + ?Sized> history::Host for View<'_, H> {
    async fn recent(&mut self, limit: u32, mut roles: Vec<MessageRole>) -> Answer<Vec<HistoryMessage>> {
        roles.retain(|role| *role != MessageRole::Tool);
        let mut messages = read(self, limit, &roles).await?;
        messages.retain(|message| message.tool_calls.is_empty() || !message.content.is_empty());
        messages.iter_mut().for_each(|message| message.tool_calls.clear());
        Ok(messages)
    }
}

impl<H: HistoryHost + ?Sized> history_full::Host for View<'_, H> {
    async fn recent(&mut self, limit: u32, roles: Vec<MessageRole>) -> Answer<Vec<HistoryMessage>> {
        if !roles.is_empty() && self.guest.component.is_packaged() {
            self.guest.used_named(Capability::bare(Name::HistoryTools));
        }
        read(self, limit, &roles).await
    }
}

async fn read<H: HistoryHost + ?Sized>(
    view: &mut View<'_, H>,
    limit: u32,
    roles: &[MessageRole],
) -> Answer<Vec<HistoryMessage>> {
    // The guest's list can be of any length, and is searched for each message.
    let mut wanted = vec![MessageRole::User, MessageRole::Assistant, MessageRole::Tool];
    wanted.retain(|role| roles.contains(role));
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    Ok(view.clock().within(view.host()?.history(limit.min(MOST_MESSAGES) as usize, &wanted)).await??)
}
