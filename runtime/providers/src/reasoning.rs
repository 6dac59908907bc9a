//! A thinking model's reasoning: what is kept with its message, and which of that may be sent back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Reply, Request, ToolCall,
    history::{Call, Entry},
    protocol::items,
    quirks::{Quirks, Replay},
    tool::SentTool,
};

/// What a provider wants back with a message that it wrote. Keep it with that message, and pass it in every later
/// request: it is left out of those in which it would be refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reasoning {
    #[serde(flatten)]
    pub(crate) origin: Origin,
    /// In the protocol's own form: fields of the message for Chat Completions, and a [`Layout`] for the others.
    pub(crate) notes: Value,
}

/// The request that some reasoning answered. The first release stored only the provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    provider: String,
    /// The protocol and the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    /// A hash of the system message, the tools and the messages, without their reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    /// How many earlier messages had their reasoning in the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<usize>,
}

impl Reasoning {
    pub(crate) fn new(notes: Value) -> Self {
        Self { origin: Origin::default(), notes }
    }

    /// About how many bytes it adds to a request.
    pub fn size(&self) -> usize {
        fn text_bytes(value: &Value) -> usize {
            match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(text_bytes).sum(),
                Value::Object(fields) => fields.values().map(text_bytes).sum(),
                _ => 0,
            }
        }
        text_bytes(&self.notes)
    }
}

/// Leaves in the history only the reasoning that the server will take, and gives the origin of the next.
///
/// Reasoning goes back only to the model that wrote it. Claude also signs each block over all that came before it,
/// earlier thinking included, and allows that thinking to be left out only from the start. So the latest message whose
/// prefix is unchanged decides: it goes with just the reasoning that was sent when it was written. For the same reason,
/// reasoning that was once refused and left out is never sent again.
pub(crate) fn keep_valid(
    history: &mut [Entry<'_>],
    provider: &str,
    request: &Request<'_>,
    tools: &[SentTool<'_>],
    quirks: &Quirks,
) -> Origin {
    let model = format!("{}:{}", quirks.protocol, request.model);
    let mut prefix = quirks.signed_prefix.then(|| Prefix::new(request, tools));
    let mut valid = Vec::new();
    for entry in history {
        let before = prefix.as_ref().map(Prefix::hash);
        prefix.iter_mut().for_each(|prefix| prefix.add_entry(entry));
        let Entry::Assistant { reasoning: kept @ Some(_), .. } = entry else { continue };
        *kept = kept.filter(|Reasoning { origin, .. }| {
            let is_same_model = origin.model.as_ref().is_none_or(|written| *written == model);
            origin.provider == provider
                && (is_same_model || quirks.reasoning == Replay::Required)
                && (before.is_none() || origin.prefix == before)
                && !quirks.without_reasoning
        });
        valid.extend(kept.is_some().then_some(kept));
    }
    let latest = valid.last().and_then(|latest| latest.and_then(|reasoning| reasoning.origin.earlier));
    let sent = latest.map_or(usize::MAX, |earlier| earlier.saturating_add(1)).min(valid.len());
    valid.into_iter().rev().skip(sent).for_each(|stale| *stale = None);
    let prefix = prefix.as_ref().map(Prefix::hash);
    Origin { provider: provider.into(), model: Some(model), prefix, earlier: Some(sent) }
}

struct Prefix(blake3::Hasher);

impl Prefix {
    fn new(request: &Request<'_>, tools: &[SentTool<'_>]) -> Self {
        let mut prefix = Self(blake3::Hasher::new());
        prefix.add([request.system, request.turn_system]);
        tools.iter().for_each(|tool| prefix.add([tool.name, tool.description.get(), tool.schema.get()]));
        prefix
    }

    fn add(&mut self, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for field in fields {
            self.0.update(&(field.as_ref().len() as u64).to_le_bytes()).update(field.as_ref());
        }
    }

    fn add_entry(&mut self, entry: &Entry<'_>) {
        match entry {
            Entry::User { text, .. } => self.add(["user", text]),
            Entry::Tool { call_id, text, is_error, .. } => {
                self.add([if *is_error { "error" } else { "result" }, call_id, text]);
            }
            Entry::Assistant { text, calls, .. } => {
                self.add(["assistant", text]);
                calls.iter().for_each(|call| self.add([&*call.id, &call.name, call.arguments.get()]));
            }
        }
        if let Entry::User { images, .. } | Entry::Tool { images, .. } = entry {
            self.add(images.iter().map(|image| &image.bytes));
        }
    }

    fn hash(&self) -> String {
        self.0.finalize().to_hex()[..32].to_owned()
    }
}

/// Takes a reply apart into its text, its calls, and the order of its blocks.
///
/// The order is a list that holds each block of reasoning whole, and only the place of each text and call: an output
/// slot may change the text, and no copy of the original must outlive that.
#[derive(Default)]
pub(crate) struct Layout {
    text: String,
    calls: Vec<ToolCall>,
    parts: Vec<Value>,
    /// Whether it holds more than the text and the calls say.
    is_needed: bool,
}

impl Layout {
    pub fn thought(&mut self, block: Value) {
        self.parts.push(block);
        self.is_needed = true;
    }

    /// `fields` are what else the protocol wants back with this block.
    pub fn text(&mut self, text: &str, fields: Value) {
        self.text.push_str(text);
        self.is_needed |= !fields.is_null() || !self.calls.is_empty();
        self.parts.push(json!({"text_end": self.text.len(), "fields": fields}));
    }

    pub fn call(&mut self, call: ToolCall, fields: Value) {
        self.parts.push(json!({"call": self.calls.len(), "fields": fields}));
        self.calls.push(call);
    }

    pub fn has_text(&self) -> bool {
        !self.text.is_empty()
    }

    pub fn into_reply(self) -> Reply {
        let reasoning = self.is_needed.then(|| Reasoning::new(self.parts.into()));
        Reply { text: self.text, tool_calls: ToolCall::settled(self.calls), reasoning, ..Reply::default() }
    }
}

/// One block of an assistant's message. A text and a call come with the fields that [`Layout`] was given.
pub(crate) enum Part<'a> {
    Thought(&'a Value),
    Text(&'a str, &'a Value),
    Call(&'a Call<'a>, &'a Value),
}

/// Puts a message's blocks back in the order in which the model wrote them.
pub(crate) fn in_order<'a>(reasoning: Option<&'a Reasoning>, text: &'a str, calls: &'a [Call<'a>]) -> Vec<Part<'a>> {
    let layout = reasoning.map_or(&[][..], |reasoning| items(&reasoning.notes));
    let end_of = |part: &Value| part["text_end"].as_u64().and_then(|end| usize::try_from(end).ok());
    let last_text = layout.iter().rposition(|part| end_of(part).is_some());
    // A text that a slot has changed cannot be cut where the model's was, so all of it takes the last place.
    let is_unchanged = last_text.and_then(|last| end_of(&layout[last])) == Some(text.len());
    let (mut parts, mut start, mut calls) = (Vec::new(), 0, calls.iter());
    for (index, part) in layout.iter().enumerate() {
        match end_of(part) {
            Some(end) if is_unchanged || Some(index) == last_text => {
                let end = if is_unchanged { text.floor_char_boundary(end).max(start) } else { text.len() };
                parts.push(Part::Text(&text[start..end], &part["fields"]));
                start = end;
            }
            Some(_) => {}
            None if part["call"].is_u64() => parts.extend(calls.next().map(|call| Part::Call(call, &part["fields"]))),
            None => parts.push(Part::Thought(part)),
        }
    }
    let first_call = parts.iter().position(|part| matches!(part, Part::Call(..))).unwrap_or(parts.len());
    parts.insert(first_call, Part::Text(&text[start..], &Value::Null));
    parts.extend(calls.map(|call| Part::Call(call, &Value::Null)));
    parts.retain(|part| !matches!(part, Part::Text(text, _) if text.trim().is_empty()));
    parts
}
