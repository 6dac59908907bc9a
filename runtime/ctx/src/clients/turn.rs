//! What a call can read about its session, its turn and the message.

use demiurge_sandbox::wit::{input, session, turn};
use wasmtime::Result;

use crate::call::TurnInfo;
use crate::view::{Row, View, row};

pub(super) fn rows<H: Send + Sync + 'static + ?Sized>() -> Vec<Row> {
    vec![row!(H, session), row!(H, turn, Turn), row!(H, input, Input)]
}

impl<H: Send + Sync + 'static + ?Sized> session::Host for View<'_, H> {
    async fn describe(&mut self) -> Result<session::Facts> {
        Ok(session::Facts {
            session_id: self.guest.turn.session_id.clone(),
            core_id: self.guest.core.id.clone(),
            core_revision: self.guest.turn.core_revision.clone(),
            workspace: self.guest.turn.workspace.to_string_lossy().into(),
            session_root: self.guest.turn.session_dir.to_string_lossy().into(),
        })
    }
}

impl<H: Send + Sync + 'static + ?Sized> turn::Host for View<'_, H> {
    async fn describe(&mut self) -> Result<turn::Facts> {
        let TurnInfo { turn_id, metadata, sender, .. } = &*self.guest.turn;
        Ok(turn::Facts {
            turn_id: turn_id.clone(),
            metadata: serde_json::Value::from(metadata.clone()).to_string(),
            channel: sender.channel.clone(),
            sender_id: sender.id.clone(),
            sender_name: sender.name.clone(),
            sender_is_operator: sender.operator,
        })
    }

    async fn text(&mut self) -> Result<String> {
        Ok(self.guest.text.lock().clone())
    }
}

impl<H: Send + Sync + 'static + ?Sized> input::Host for View<'_, H> {
    async fn attachments(&mut self) -> Result<Vec<String>> {
        Ok(self.guest.turn.attachments.iter().map(ToString::to_string).collect())
    }
}
