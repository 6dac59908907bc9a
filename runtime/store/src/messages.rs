//! The history of a session: appending to it, reading its tail, and searching it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Order, Result, Session, SessionFilter, Table, Tx, View, new_id};

/// By `(session, seq)`.
pub(crate) const MESSAGES: Table<Message> = Table::new("messages");

const TITLE_CHARS: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
    Tool,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    /// Its place in the session, from 1. The store sets it.
    pub seq: u64,
    /// The turn that wrote it. [`crate::OpenTurn::push`] sets it.
    pub turn: String,
    /// The model step of that turn, from 1, for tool calls and their results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    pub at: Timestamp,
    pub role: Role,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_name: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Artifact>,
    /// What the provider wants handed back with this message, such as signed reasoning, in its own form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_data: Option<String>,
    /// For a user's message to which input slots added something, what they were given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Box<Sent>>,
    /// Whether the user saw it.
    pub visible: bool,
    /// Whether later requests to the model include it.
    pub model_visible: bool,
}

/// A user's message before the input slots added to it, and after any had rewritten it. `/retry` sends it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub text: String,
    /// What came with the text, such as the message that it replies to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub context: String,
}

impl Message {
    /// A message that both the user and the model see.
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self {
            id: new_id("msg"),
            seq: 0,
            turn: String::new(),
            step: None,
            at: Timestamp::now(),
            role,
            text: text.into(),
            tool_calls: Vec::new(),
            tool_call_id: None,
            tool_name: None,
            is_error: false,
            attachments: Vec::new(),
            provider_data: None,
            sent: None,
            visible: true,
            model_visible: true,
        }
    }

    /// The answer to a tool call, which only the model sees.
    pub fn tool_result(call: &ToolCall, text: impl Into<String>, is_error: bool) -> Self {
        Self {
            tool_call_id: Some(call.id.clone()),
            tool_name: Some(call.name.clone()),
            is_error,
            visible: false,
            ..Self::new(Role::Tool, text)
        }
    }
}

/// The part of a history that fits a request.
#[derive(Debug, Clone, Default)]
pub struct Tail {
    /// Whole turns, oldest first, without what is hidden from the model.
    pub messages: Vec<Message>,
    /// Whether older turns were left out for want of room.
    pub truncated: bool,
}

/// A message that a search found.
#[derive(Debug, Clone)]
pub struct Hit {
    pub session: String,
    pub message: Message,
}

impl View<'_> {
    /// Visits a session's messages for as long as `visit` answers `true`. `Descending` starts at the newest.
    pub fn scan_messages(&self, session: &str, order: Order, visit: impl FnMut(Message) -> Result<bool>) -> Result<()> {
        self.scan(MESSAGES, session, order, visit)
    }

    /// The same from the oldest on, among the messages with a `seq` in `range`.
    pub fn scan_message_range(
        &self,
        session: &str,
        range: std::ops::Range<u64>,
        visit: impl FnMut(Message) -> Result<bool>,
    ) -> Result<()> {
        self.scan_between(MESSAGES, ((session, range.start), (session, range.end)), Order::Ascending, visit)
    }

    /// The messages that `turn` wrote, oldest first, if none has been written since.
    pub fn last_messages_of(&self, session: &str, turn: &str) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        self.scan_messages(session, Order::Descending, |message| {
            let is_ours = message.turn == turn;
            messages.extend(is_ours.then_some(message));
            Ok(is_ours)
        })?;
        messages.reverse();
        Ok(messages)
    }

    /// The last `limit` messages of a session, oldest first.
    pub fn last_messages(&self, session: &str, limit: usize) -> Result<Vec<Message>> {
        let mut messages = self.take(MESSAGES, session, Order::Descending, limit)?;
        messages.reverse();
        Ok(messages)
    }

    /// The newest whole turns, among the messages with a `seq` in `range`, whose `cost` adds up to at most
    /// `budget`. It reads no further back than that.
    pub fn tail(
        &self,
        session: &str,
        range: std::ops::Range<u64>,
        budget: usize,
        cost: impl FnMut(&Message) -> usize,
    ) -> Result<Tail> {
        self.tail_before(Vec::new(), session, range, budget, cost)
    }

    /// The same, as if the session went on with `newer`.
    pub(crate) fn tail_before(
        &self,
        newer: Vec<Message>,
        session: &str,
        range: std::ops::Range<u64>,
        budget: usize,
        mut cost: impl FnMut(&Message) -> usize,
    ) -> Result<Tail> {
        let mut tail = Tail::default();
        let (mut spent, mut whole) = (0usize, 0);
        let mut take = |message: Message| {
            if !message.model_visible {
                return true;
            }
            if tail.messages.last().is_some_and(|newer| newer.turn != message.turn) {
                whole = tail.messages.len();
            }
            spent = spent.saturating_add(cost(&message));
            tail.truncated = spent > budget;
            tail.messages.push(message);
            !tail.truncated
        };
        if newer.into_iter().rev().all(&mut take) {
            let between = ((session, range.start), (session, range.end));
            self.scan_between(MESSAGES, between, Order::Descending, |message| Ok(take(message)))?;
        }
        if tail.truncated {
            tail.messages.truncate(whole);
        }
        tail.messages.reverse();
        Ok(tail)
    }

    /// Up to `limit` messages of one session that hold every word of `query` in any letter case, newest first.
    /// What is hidden from the model is not found.
    pub fn search_session(&self, session: &str, query: &str, limit: usize) -> Result<Vec<Hit>> {
        let query = query.to_lowercase();
        let mut hits = Vec::new();
        self.scan_messages(session, Order::Descending, |message| {
            let text = message.text.to_lowercase();
            if hits.len() < limit && message.model_visible && query.split_whitespace().all(|word| text.contains(word)) {
                hits.push(Hit { session: session.into(), message });
            }
            Ok(hits.len() < limit)
        })?;
        Ok(hits)
    }

    /// [`View::search_session`] over many sessions, the most recently used first. It may read all of them.
    pub fn search(&self, filter: SessionFilter<'_>, query: &str, limit: usize) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        self.scan_sessions(filter, Order::Descending, |session| {
            hits.extend(self.search_session(&session.id, query, limit - hits.len())?);
            Ok(hits.len() < limit)
        })?;
        Ok(hits)
    }
}

impl Tx<'_> {
    /// Replaces the text of a message, if the session still has it.
    pub fn correct_message(&mut self, session: &str, id: &str, text: String) -> Result<()> {
        let mut found = None;
        self.scan_messages(session, Order::Descending, |message| {
            found = Some(message).filter(|message| message.id == id);
            Ok(found.is_none())
        })?;
        found.map_or(Ok(()), |message| self.put(MESSAGES, (session, message.seq), &Message { text, ..message }))
    }

    /// Keeps a stored message out of later requests.
    pub fn hide_from_model(&mut self, session: &str, message: Message) -> Result<()> {
        self.put(MESSAGES, (session, message.seq), &Message { model_visible: false, ..message })
    }

    /// Stores the message and counts it in `session`, which the caller then stores.
    pub(crate) fn append(&mut self, session: &mut Session, mut message: Message) -> Result<()> {
        session.messages += 1;
        message.seq = session.messages;
        if session.title.is_empty() && message.role == Role::User {
            let words = message.text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
            session.title = words.take(TITLE_CHARS).collect::<String>().trim_end().into();
        }
        self.put(MESSAGES, (&session.id, message.seq), &message)
    }
}

/// An error result for each tool call among `messages` that has none, since providers refuse a history with one open.
pub(crate) fn close_tool_calls(messages: &[Message]) -> Vec<Message> {
    const UNKNOWN: &str = "The turn ended before this call returned. It may or may not have taken effect.";
    let mut open: Vec<(&Message, &ToolCall)> = Vec::new();
    for message in messages {
        open.extend(message.tool_calls.iter().map(|call| (message, call)));
        if let Some(answered) = open.iter().position(|(_, call)| Some(&call.id) == message.tool_call_id.as_ref()) {
            open.remove(answered);
        }
    }
    let close = |(caller, call): (&Message, _)| Message {
        turn: caller.turn.clone(),
        step: caller.step,
        model_visible: caller.model_visible,
        ..Message::tool_result(call, UNKNOWN, true)
    };
    open.into_iter().map(close).collect()
}
