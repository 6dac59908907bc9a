//! The editor, as one of its sessions writes to it.

use agent_client_protocol::Client;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, Notice, NoticeSeverity, SessionId, SessionNotification, SessionUpdate,
};
use demiurge_gateway::code_block;

#[derive(Clone)]
pub(super) struct Editor {
    pub connection: ConnectionTo<Client>,
    pub session: SessionId,
    /// Whether it has a place for notices, outside the conversation.
    pub shows_notices: bool,
}

impl Editor {
    /// It fails only when the editor has gone, and its turns are then being cancelled.
    pub fn update(&self, update: SessionUpdate) {
        _ = self.connection.send_notification(SessionNotification::new(self.session.clone(), update));
    }

    /// More of the reply.
    pub fn say(&self, content: impl Into<ContentBlock>) {
        self.update(SessionUpdate::AgentMessageChunk(ContentChunk::new(content.into())));
    }

    /// Markdown that is no part of the reply.
    pub fn remark(&self, text: &str) {
        self.update(SessionUpdate::AgentThoughtChunk(ContentChunk::new(format!("{text}\n\n").into())));
    }

    pub fn warn(&self, warning: &str) {
        tracing::warn!("{warning}");
        if self.shows_notices {
            let notice = Notice::new(NoticeSeverity::Warning, "Demiurge").description(code_block("", warning));
            self.update(SessionUpdate::Notice(notice));
        } else {
            self.remark(&code_block("", &format!("Warning: {warning}")));
        }
    }
}
