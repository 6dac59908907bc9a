//! A history made valid for the strictest server, whatever its turns did and whichever provider they used.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

use crate::{
    Image, Message, Reasoning,
    quirks::{CallIds, Quirks},
    tool::sent_name,
};

/// OpenAI refuses a longer one.
const LONGEST_CALL_ID: usize = 40;
/// Mistral takes no other length.
const SHORT_CALL_ID: usize = 9;

const NO_MESSAGE: &str = "(empty message)";
const NO_REPLY: &str = "(No reply is recorded here.)";
const NO_OUTPUT: &str = "(no output)";
const PICTURES_FOLLOW: &str = "(The tools also returned pictures.)";
const PICTURES: &str = "Images from the tool results above.";
const PICTURE_REFUSED: &str = "[A picture was here. The provider refused it, so you cannot see it.]";

pub(crate) enum Entry<'a> {
    User { text: Cow<'a, str>, images: Vec<&'a Image> },
    Assistant { text: Cow<'a, str>, calls: Vec<Call<'a>>, reasoning: Option<&'a Reasoning> },
    Tool { call_id: Cow<'a, str>, text: Cow<'a, str>, is_error: bool, images: Vec<&'a Image> },
}

pub(crate) struct Call<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// Always an object.
    pub arguments: &'a RawValue,
}

/// The user speaks first, and only ever after the assistant. No message is blank, and every call has a valid name and
/// an id of its own. The caller sees to it that each call is followed by its result.
pub(crate) fn valid<'a>(messages: &'a [Message], quirks: &Quirks) -> Vec<Entry<'a>> {
    let this_turn = messages.iter().rposition(|message| matches!(message, Message::User { .. })).unwrap_or(0);
    let (mut entries, mut ids) = (Vec::with_capacity(messages.len()), Ids::default());
    let mut result_images = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        match message {
            Message::User { text, images } => {
                if matches!(entries.last(), Some(Entry::User { .. } | Entry::Tool { .. })) {
                    entries.push(Entry::said(NO_REPLY));
                }
                let (text, images) = content(text, images, NO_MESSAGE, quirks);
                entries.push(Entry::User { text, images });
            }
            Message::Assistant { text, tool_calls, .. } if text.trim().is_empty() && tool_calls.is_empty() => {}
            Message::Assistant { text, tool_calls, reasoning } => {
                let calls = tool_calls.iter().map(|call| Call {
                    id: ids.of_call(&call.id, quirks.call_ids, index > this_turn),
                    name: sent_name(&call.name),
                    arguments: call.replayed_arguments(),
                });
                let (calls, mut reasoning) = (calls.collect(), reasoning.as_ref());
                let mut text = Cow::from(if text.trim().is_empty() { "" } else { text });
                let joins = |last: &mut Entry| quirks.alternating_roles && matches!(last, Entry::Assistant { .. });
                if let Some(Entry::Assistant { text: before, reasoning: earlier, .. }) = entries.pop_if(joins) {
                    text = format!("{before}\n\n{text}").trim_end().to_owned().into();
                    reasoning = reasoning.or(earlier.filter(|_| tool_calls.is_empty()));
                }
                if quirks.calls_without_text && !tool_calls.is_empty() {
                    text = "".into();
                }
                if entries.is_empty() {
                    entries.push(Entry::User { text: NO_MESSAGE.into(), images: Vec::new() });
                }
                entries.push(Entry::Assistant { text, calls, reasoning });
            }
            Message::Tool { call_id, text, is_error, images, .. } => {
                let (text, mut images) = content(text, images, NO_OUTPUT, quirks);
                if !quirks.images_in_results {
                    result_images.append(&mut images);
                }
                let text = if text.is_empty() && images.is_empty() { PICTURES_FOLLOW.into() } else { text };
                entries.push(Entry::Tool { call_id: ids.of_result(call_id), text, is_error: *is_error, images });
                // Nothing may come between the results of one reply.
                if !result_images.is_empty() && !matches!(messages.get(index + 1), Some(Message::Tool { .. })) {
                    entries.push(Entry::said(PICTURES_FOLLOW));
                    entries.push(Entry::User { text: PICTURES.into(), images: std::mem::take(&mut result_images) });
                }
            }
        }
    }
    entries
}

impl Entry<'_> {
    fn said(text: &'static str) -> Self {
        Self::Assistant { text: text.into(), calls: Vec::new(), reasoning: None }
    }
}

/// A message's text and the pictures that the server takes. The text says so where it takes fewer.
fn content<'a>(text: &'a str, images: &'a [Image], blank: &'a str, quirks: &Quirks) -> (Cow<'a, str>, Vec<&'a Image>) {
    let taken: Vec<_> = images.iter().filter(|image| !quirks.refuses(image)).collect();
    let text = if taken.len() < images.len() {
        let notes = vec![PICTURE_REFUSED; images.len() - taken.len()].join("\n");
        format!("{text}\n\n{notes}").trim_start().to_owned().into()
    } else if text.trim().is_empty() {
        if taken.is_empty() { blank } else { "" }.into()
    } else {
        text.into()
    };
    (text, taken)
}

/// The ids under which calls are sent. Each depends only on what comes before it, so that the history can grow
/// without its start changing.
#[derive(Default)]
struct Ids<'a> {
    used: HashSet<Cow<'a, str>>,
    latest: HashMap<&'a str, Cow<'a, str>>,
}

impl<'a> Ids<'a> {
    /// A long id of `this_turn` came from this very server, and some keep a signature in it.
    fn of_call(&mut self, id: &'a str, rule: CallIds, this_turn: bool) -> Cow<'a, str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let fits = !id.is_empty() && (id.len() <= LONGEST_CALL_ID || this_turn);
        let is_valid = match rule {
            CallIds::Any => fits,
            CallIds::Plain => fits && id.chars().all(is_plain),
            CallIds::Short => id.len() == SHORT_CALL_ID && id.chars().all(|c| c.is_ascii_alphanumeric()),
        };
        let mut sent = Cow::from(id);
        if !is_valid {
            sent = short_id(id, self.used.len());
        }
        while !self.used.insert(sent.clone()) {
            sent = short_id(&sent, self.used.len());
        }
        self.latest.insert(id, sent.clone());
        sent
    }

    fn of_result(&self, id: &'a str) -> Cow<'a, str> {
        self.latest.get(id).cloned().unwrap_or(id.into())
    }
}

fn short_id(id: &str, place: usize) -> Cow<'static, str> {
    blake3::hash(format!("{place} {id}").as_bytes()).to_hex()[..SHORT_CALL_ID].to_owned().into()
}
