//! A message from a front end that has no commands of its own, and so can leave it to us what the message is.

use std::sync::Arc;

use demiurge_ctx::{Delivery, DeliveryKind};

use super::{CommandReply, Conversation};
use crate::front_end::FrontEnd;
use crate::request::{TurnRequest, new_session_id};
use crate::runtime::Runtime;

impl Runtime {
    /// Gives the reply if the request's text is a built-in command. Otherwise it runs the turn to its end, and the
    /// front end hears how that went through [`FrontEnd::ended`].
    pub async fn command_or_turn(&self, mut request: TurnRequest, front: Arc<dyn FrontEnd>) -> Option<CommandReply> {
        if request.text.trim_start().starts_with('/') {
            let conversation = Conversation {
                core: request.core.clone(),
                session: request.session.get_or_insert_with(new_session_id).clone(),
                sender: request.sender.clone(),
                workspace: request.workspace.clone(),
                mcp_servers: request.mcp_servers.clone(),
                front: front.clone(),
                cancel: request.cancel.clone(),
            };
            match self.command(&conversation, &request.text).await {
                Some(CommandReply { text, again: Some(retry), .. }) => {
                    if !text.is_empty() {
                        front.deliver(&Delivery::text(DeliveryKind::Notice, text)).await;
                    }
                    retry.apply(&mut request);
                }
                Some(mut reply) => {
                    if !request.attachments.is_empty() {
                        reply.text += "\n\nThe message's files were not read, since its text was a command.";
                    }
                    return Some(reply);
                }
                None => {
                    request.is_command = self.is_own_command(&request.core, request.workspace.as_deref(), &request.text)
                }
            }
        }
        self.turn(request, front).await;
        None
    }
}
