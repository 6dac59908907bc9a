//! Approvals over an API that cannot ask: the question ends one response, and the turn goes on in the next.

use demiurge_agent::Approval;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::request::Completion;
use super::sessions::Thread;
use super::turn::Answer;
use crate::commands::{self, Input};
use crate::message::Inbound;

/// The turns that wait for an operator, each with the rest of its answer. Dropping one cancels the turn.
#[derive(Default)]
pub struct Questions(Mutex<Vec<(Question, Answer)>>);

pub struct Question {
    pub code: String,
    pub decision: oneshot::Sender<Approval>,
}

impl Questions {
    pub fn keep(&self, question: Question, rest: Answer) {
        let mut open = self.0.lock();
        open.retain(|(question, _)| !question.decision.is_closed());
        open.push((question, rest));
    }

    /// The answer to a message that decides an approval. Any other message in the same conversation cancels the turn
    /// that was waiting, as it would interrupt it on another channel.
    pub fn take_answer(&self, thread: &Thread, completion: &Completion) -> Option<Answer> {
        // A long message is no command, and is not worth a copy.
        let text = completion.text.trim();
        let text = text[..text.floor_char_boundary(4096)].to_owned();
        let (approval, code, is_command) = match commands::parse(&Inbound { text, ..Inbound::default() }) {
            Input::Decide { approval, code } => (Some(approval), code, true),
            Input::YesOrNo(approval) => (Some(approval), None, false),
            _ => (None, None, false),
        };
        let previous = completion.history.messages.last().filter(|message| message.is_reply);
        let is_meant = |(question, rest): &mut (Question, Answer)| {
            let is_here = rest.thread.session == thread.session
                || previous.is_some_and(|previous| previous.text.contains(&question.code));
            rest.thread.sender.id == thread.sender.id && code.as_ref().map_or(is_here, |code| *code == question.code)
        };
        let waiting = self.0.lock().extract_if(.., is_meant).next();
        let resumed = waiting.zip(approval).and_then(|((question, rest), approval)| {
            question.decision.send(approval).ok()?;
            Some(rest)
        });
        resumed.or_else(|| is_command.then(|| Answer::saying(thread.clone(), "No such approval is waiting.")))
    }
}
