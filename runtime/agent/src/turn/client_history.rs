//! The conversation so far, when a client keeps it and sends it with each message.

use demiurge_store::{Artifact, Message, OpenTurn, Role};
use serde_json::json;

use super::attachments;
use super::prompt::paragraphs;
use crate::error::Error;
use crate::request::{ClientHistory, EarlierMessage};
use crate::runtime::Runtime;

/// A client sends its files again with every message, and each that is kept is written to the disk.
const KEPT_FILES: usize = 8;

/// A client's history whose files are in the session's folder.
#[derive(Default)]
pub(super) struct Received {
    instructions: String,
    /// Each starts with a message from the user, but perhaps the first.
    turns: Vec<Vec<Message>>,
}

pub(super) async fn receive(runtime: &Runtime, session: &str, history: ClientHistory) -> Result<Received, Error> {
    let mut turns = Vec::<Vec<EarlierMessage>>::new();
    for message in history.messages {
        match turns.last_mut() {
            Some(turn) if message.is_reply => turn.push(message),
            _ => turns.push(vec![message]),
        }
    }
    // No request to the model would hold the older ones.
    turns.drain(..turns.len().saturating_sub(runtime.config().limits.context_turns));
    let files: usize = turns.iter().flatten().map(|message| message.attachments.len()).sum();
    let mut excess = files.saturating_sub(KEPT_FILES);
    let mut received = Received { instructions: history.instructions, turns: Vec::new() };
    for turn in turns {
        let mut messages = Vec::new();
        for EarlierMessage { is_reply, mut text, mut attachments } in turn {
            for file in attachments.drain(..excess.min(attachments.len())) {
                text += &format!("\n[The file {} was attached here, and is left out.]", json!(file.filename));
                excess -= 1;
            }
            let files = attachments::receive(runtime, session, attachments).await?;
            let text = with_files(text, &files, runtime);
            let role = if is_reply { Role::Assistant } else { Role::User };
            messages.push(Message { attachments: files, ..Message::new(role, text) });
        }
        received.turns.push(messages);
    }
    Ok(received)
}

/// The message as the history would have kept it from a turn of its own.
fn with_files(text: String, files: &[Artifact], runtime: &Runtime) -> String {
    if files.is_empty() {
        return text;
    }
    let (quoted, (_, paths)) =
        (attachments::short_texts(files, runtime.home()), attachments::for_model(files, runtime.home()));
    paragraphs([quoted.as_str(), &text, &paths])
}

impl Received {
    /// Makes it the session's history, and gives the instructions for this turn's system message.
    pub fn keep(self, record: &OpenTurn) -> String {
        let files = self.turns.iter().flatten().flat_map(|message| &message.attachments);
        files.for_each(|file| record.artifact(file.clone()));
        self.turns.into_iter().for_each(|turn| record.push_earlier_turn(turn));
        self.instructions
    }

    /// All of it as one text. The client has kept the words that a redactor took out of earlier messages, so where a
    /// slot may rewrite the user's text, the history has to be a part of that.
    pub fn quoted(self) -> String {
        let instructions = (!self.instructions.is_empty()).then(|| format!("instructions: {}", self.instructions));
        let messages =
            self.turns.iter().flatten().map(|message| format!("{}: {}", message.role.as_str(), message.text));
        let lines: Vec<String> = instructions.into_iter().chain(messages).collect();
        if lines.is_empty() {
            return String::new();
        }
        format!("[What came before this message, as the client sent it:]\n> {}", lines.join("\n").replace('\n', "\n> "))
    }
}
