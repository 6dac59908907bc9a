//! `/retry`: the last message goes through a whole turn again, its input slots included.

use demiurge_store::{Artifact, Message, Role, Sent};
use demiurge_surface::Slash;

use super::records::latest_turns;
use super::{CommandReply, Invocation, Outcome};
use crate::error::Error;
use crate::request::{Attachment, TurnRequest};

/// A message to send again.
#[derive(Debug, Clone)]
pub struct Retry {
    sent: Sent,
    attachments: Vec<Attachment>,
    invokes_skill: bool,
}

impl Retry {
    /// Puts the message in place of the one that `request` has.
    pub fn apply(self, request: &mut TurnRequest) {
        let Sent { text, context } = self.sent;
        request.is_command = self.invokes_skill;
        // The session has the message's marks and vouchers already, and the stored text may be a slot's words.
        (request.text, request.is_typed) = (text, false);
        (request.speaker, request.context) = (context, String::new());
        (request.attachments, request.is_retry) = (self.attachments, true);
    }
}

pub(super) async fn retry(call: Invocation<'_>) -> Outcome {
    let (store, session) = (call.runtime.store(), &call.at.session);
    if !call.args.is_empty() {
        return Err(Error::Refused("it takes no words; to put the message another way, send a new one".into()));
    }
    let _idle = call.at.cancel.run_until_cancelled(store.lock_session(session)).await.ok_or(Error::Cancelled)??;
    // An old or imported turn has its messages and no record.
    let turn = match latest_turns(call, 1)?.pop() {
        Some(turn) => Some(turn.id),
        None => store.read(|view| view.last_messages(session, 1))?.pop().map(|message| message.turn),
    };
    let Some(turn) = turn else { return Ok("There is no message to send again yet.".into()) };
    let messages = store.read(|view| view.last_messages_of(session, &turn))?;
    let Some(Message { text, sent, attachments, .. }) = messages.iter().find(|one| one.role == Role::User).cloned()
    else {
        return Ok("The last turn left no message in the history, so please send it again yourself.".into());
    };
    let attach = |file: Artifact| {
        let copy = Attachment::from_file(call.runtime.home().root().join(file.path?));
        Some(Attachment { filename: file.name?, media_type: file.media_type, details: file.metadata, ..copy })
    };
    let sent = sent.map_or(Sent { text, context: String::new() }, |sent| *sent);
    let again = Retry {
        invokes_skill: invokes_skill(call, &sent.text),
        sent,
        attachments: attachments.into_iter().filter_map(attach).collect(),
    };
    let used_tools = messages.iter().any(|message| !message.tool_calls.is_empty());
    let session = session.clone();
    store.write(move |tx| messages.into_iter().try_for_each(|message| tx.hide_from_model(&session, message))).await?;
    let notice = if used_tools { "Whatever the tools did in the last turn stays done." } else { "" };
    Ok(CommandReply { again: Some(again), ..CommandReply::from(notice) })
}

/// A command leaves its prompt in the history, but a skill leaves only its name, and so has to be invoked again.
fn invokes_skill(Invocation { runtime, at, .. }: Invocation<'_>, text: &str) -> bool {
    match at.core.slash_in(text) {
        Some((invoked, _)) => matches!(invoked, Slash::Skill(_)),
        None => at.sender.operator && runtime.is_own_command(&at.core, at.workspace.as_deref(), text),
    }
}
