//! `ctx.history`.

use async_trait::async_trait;
use demiurge_grants::{Capability, Name};
use demiurge_sandbox::Answer;
pub use demiurge_sandbox::wit::types::{Message as HistoryMessage, MessageRole};
use demiurge_sandbox::wit::{history, history_full};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::HostError;
use crate::script::{Script, double};
use crate::view::{Row, View, row};

const MOST_MESSAGES: u32 = 1000;
/// Every given message bears this time, so that a case reads the same on each run.
const GIVEN_TIME: &str = "2000-01-01T00:00:00Z";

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

double! {
    given {
        /// The session's earlier messages, oldest first.
        history: Vec<Message>,
    }
    noted {}
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub role: Speaker,
    pub content: String,
    /// For the role `tool`.
    #[serde(default)]
    pub tool_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    User,
    Assistant,
    Tool,
}

#[async_trait]
impl HistoryHost for Script {
    async fn history(&self, limit: usize, roles: &[MessageRole]) -> Result<Vec<HistoryMessage>, HostError> {
        let messages = self.given.history.history.iter().zip(1..).map(|(message, number)| HistoryMessage {
            id: format!("message_{number}"),
            role: match message.role {
                Speaker::User => MessageRole::User,
                Speaker::Assistant => MessageRole::Assistant,
                Speaker::Tool => MessageRole::Tool,
            },
            content: message.content.clone(),
            turn_id: None,
            created_at: GIVEN_TIME.into(),
            step_id: None,
            tool_call_id: None,
            tool_calls: Vec::new(),
            visible: true,
            model_visible: true,
            tool_name: message.tool_name.clone(),
            is_error: None,
        });
        let mut messages: Vec<_> = messages.filter(|message| roles.contains(&message.role)).collect();
        Ok(messages.split_off(messages.len().saturating_sub(limit)))
    }
}
