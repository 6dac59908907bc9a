//! The messages of a request: stored history made valid for a provider, and fitted to a budget by whole turns.

use std::path::Path;

use demiurge_providers::{Image, Message, Request, ToolCall, ToolDefinition};
use demiurge_store::{Artifact, Message as Stored, OpenTurn, Role};

use crate::Error;

/// The smaller of the two protocols' limits on one picture, which they count in base64.
const LARGEST_IMAGE: u64 = (5 << 20) / 4 * 3;
/// Pictures are read from disk for each request that holds them, so only the latest are sent again.
const EARLIER_IMAGES: usize = 4;
const IMAGE_TOKENS: usize = 1600;
const MESSAGE_TOKENS: usize = 4;

/// A cautious estimate that needs no tokenizer: a Chinese character is three bytes, and an English token about four.
const BYTES_PER_TOKEN: usize = 3;
/// The bytes below which a result would be of no use to the model.
const SHORTEST_RESULT: usize = 1000;

const NOT_KEPT: &str = "[This result was not kept. Call the tool again if you need it.]";
const CUT: &str = "\n[The rest was cut to fit the context. Ask for less at a time.]";

pub(crate) fn tokens(bytes: usize) -> usize {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

pub(crate) fn request_tokens(request: &Request<'_>) -> usize {
    let tools: usize = request.tools.iter().map(ToolDefinition::size).sum();
    tokens(request.system.len() + request.turn_system.len() + tools) + request.messages.iter().map(cost).sum::<usize>()
}

fn cost(message: &Message) -> usize {
    let (bytes, images) = match message {
        Message::User { text, images } | Message::Tool { text, images, .. } => (text.len(), images.len()),
        Message::Assistant { text, tool_calls, .. } => {
            (text.len() + tool_calls.iter().map(|call| call.name.len() + call.arguments.len()).sum::<usize>(), 0)
        }
    };
    MESSAGE_TOKENS + tokens(bytes) + images * IMAGE_TOKENS
}

/// The messages that one turn sends. It grows with each step, and gives up its oldest parts to stay in budget.
#[derive(Default)]
pub(crate) struct Window {
    messages: Vec<Message>,
    /// How many messages each earlier turn has, oldest first. This turn's follow them.
    earlier: Vec<usize>,
    /// Whether anything was left out for want of room.
    pub cut: bool,
}

impl Window {
    /// Reads the newest turns after the message `after` that fit, and no more of the store than those.
    pub fn read(record: &OpenTurn, home: &Path, after: u64, budget: usize, most_turns: usize) -> Result<Self, Error> {
        let (mut turns, mut turn) = (0, String::new());
        let tail = record.earlier(after, budget, |message| {
            if message.turn != turn {
                turn.clone_from(&message.turn);
                turns += 1;
            }
            let calls: usize = message.tool_calls.iter().map(|call| call.arguments.len()).sum();
            match turns {
                _ if turns > most_turns => usize::MAX,
                // `fit` can make room in the latest turn by leaving out its results.
                1 if message.role == Role::Tool => MESSAGE_TOKENS,
                _ => MESSAGE_TOKENS + tokens(message.text.len() + calls),
            }
        })?;
        let mut stored = tail.messages;
        if tail.truncated {
            stored.drain(..steady_start(&stored));
        }
        let mut room = EARLIER_IMAGES;
        for message in stored.iter_mut().rev() {
            message.attachments.retain(is_picture);
            message.attachments.truncate(room);
            room -= message.attachments.len();
        }
        let mut window = Self { cut: tail.truncated, ..Self::default() };
        for turn in stored.chunk_by_mut(|a, b| a.turn == b.turn) {
            let before = window.messages.len();
            replay(turn, home, &mut window.messages);
            window.earlier.push(window.messages.len() - before);
        }
        Ok(window)
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    pub fn tokens(&self) -> usize {
        self.messages.iter().map(cost).sum()
    }

    /// Gives up what matters least until the rest fits, and says whether anything went. The turn before this one
    /// goes last among the earlier ones, and only after its tool results, since "go on" means nothing without it.
    pub fn fit(&mut self, budget: usize) -> bool {
        let before = self.tokens();
        let mut excess = before.saturating_sub(budget);
        if excess == 0 {
            return false;
        }
        self.drop_turns(1, &mut excess);
        self.drop_results(self.earlier.iter().sum(), &mut excess);
        self.drop_turns(0, &mut excess);
        let last_step = self.messages.iter().rposition(|message| matches!(message, Message::Assistant { .. }));
        self.drop_results(last_step.unwrap_or(0), &mut excess);
        self.shorten_results(excess);
        self.cut = true;
        self.tokens() < before
    }

    fn drop_turns(&mut self, keep: usize, excess: &mut usize) {
        while *excess > 0 && self.earlier.len() > keep {
            let freed = self.messages.drain(..self.earlier.remove(0)).map(|message| cost(&message)).sum();
            *excess = excess.saturating_sub(freed);
        }
    }

    /// Among the first `count` messages, oldest first.
    fn drop_results(&mut self, count: usize, excess: &mut usize) {
        for text in results(&mut self.messages[..count]).filter(|text| text.len() > NOT_KEPT.len()) {
            if *excess > 0 {
                *excess = excess.saturating_sub(tokens(text.len()) - tokens(NOT_KEPT.len()));
                *text = NOT_KEPT.into();
            }
        }
    }

    /// Cuts the results that are left to an equal share of the room that there is for them.
    fn shorten_results(&mut self, excess: usize) {
        let long: Vec<_> = results(&mut self.messages).filter(|text| text.len() > SHORTEST_RESULT).collect();
        let room = long.iter().map(|text| text.len()).sum::<usize>().saturating_sub(excess * BYTES_PER_TOKEN);
        let Some(share) = room.checked_div(long.len()).filter(|_| excess > 0) else { return };
        for text in long.into_iter().filter(|text| text.len() > share) {
            text.truncate(text.floor_char_boundary(share.max(SHORTEST_RESULT) - CUT.len()));
            text.push_str(CUT);
        }
    }

    /// Says whether there were any.
    pub fn drop_images(&mut self) -> bool {
        let mut found = false;
        for message in &mut self.messages {
            if let Message::User { images, .. } = message {
                found |= !std::mem::take(images).is_empty();
            }
        }
        found
    }
}

fn results(messages: &mut [Message]) -> impl Iterator<Item = &mut String> {
    messages.iter_mut().filter_map(|message| if let Message::Tool { text, .. } = message { Some(text) } else { None })
}

/// Where to start a history that was cut. Moving the start by one turn each time would change every request from its
/// first message, and so void the provider's cache; this start holds still for many turns, and gives up at most a
/// quarter of what fits.
fn steady_start(messages: &[Stored]) -> usize {
    let (Some(first), Some(stride)) = (messages.first(), (messages.len() / 5).checked_ilog2()) else { return 0 };
    let mark = first.seq.next_multiple_of(1 << stride);
    let starts_turn = |at: &usize| *at == 0 || messages[at - 1].turn != messages[*at].turn;
    (0..=messages.len() / 4).filter(starts_turn).find(|at| messages[*at].seq >= mark).unwrap_or(0)
}

/// Adds one stored turn, with each tool call followed at once by a result, as providers require. The store may hold a
/// tool's own deliveries between the two, or a result that is hidden from the model.
fn replay(turn: &mut [Stored], home: &Path, into: &mut Vec<Message>) {
    for at in 0..turn.len() {
        let (done, later) = turn.split_at_mut(at + 1);
        let stored = &mut done[at];
        match stored.role {
            Role::User => {
                into.push(Message::User {
                    text: std::mem::take(&mut stored.text),
                    images: pictures(&stored.attachments, home),
                });
            }
            Role::Assistant if stored.text.is_empty() && stored.tool_calls.is_empty() => {}
            Role::Assistant => {
                let calls = stored.tool_calls.iter().cloned();
                into.push(Message::Assistant {
                    text: std::mem::take(&mut stored.text),
                    tool_calls: calls
                        .map(|call| ToolCall { id: call.id, name: call.name, arguments: call.arguments })
                        .collect(),
                    reasoning: stored.provider_data.as_deref().and_then(|notes| serde_json::from_str(notes).ok()),
                });
                for call in stored.tool_calls.drain(..) {
                    let mut step = later.iter_mut().take_while(|message| message.tool_calls.is_empty());
                    let (text, is_error) = match step.find(|message| message.tool_call_id.as_ref() == Some(&call.id)) {
                        Some(result) => (std::mem::take(&mut result.text), result.is_error),
                        None => (NOT_KEPT.into(), false),
                    };
                    into.push(Message::Tool { call_id: call.id, name: call.name, text, is_error, images: Vec::new() });
                }
            }
            Role::Tool => {}
        }
    }
}

/// Whether a model can be shown this attachment.
pub(crate) fn is_picture(attachment: &Artifact) -> bool {
    attachment.media_type.as_deref().is_some_and(Image::is_supported)
        && attachment.bytes.is_some_and(|bytes| bytes <= LARGEST_IMAGE)
}

/// A slot may have changed or removed an attachment since it arrived; such a one is left out.
pub(crate) fn pictures(attachments: &[Artifact], home: &Path) -> Vec<Image> {
    let read = |attachment: &Artifact| {
        let path = home.join(attachment.path.as_ref()?);
        let unchanged =
            path.symlink_metadata().is_ok_and(|file| file.is_file() && Some(file.len()) == attachment.bytes);
        let bytes = unchanged.then(|| std::fs::read(path).ok()).flatten()?;
        Some(Image { media_type: attachment.media_type.clone()?, bytes: bytes.into() })
    };
    attachments.iter().filter(|attachment| is_picture(attachment)).filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Messages `first..=last` of a session whose turns have two each.
    fn stored(first: u64, last: u64) -> Vec<Stored> {
        (first..=last)
            .map(|seq| Stored { seq, turn: seq.div_ceil(2).to_string(), ..Stored::new(Role::User, "x") })
            .collect()
    }

    #[test]
    fn a_cut_history_keeps_its_start_for_many_turns() {
        let mut starts = Vec::new();
        for turn in 0..100 {
            let messages = stored(1001 + 2 * turn, 1400 + 2 * turn);
            let start = steady_start(&messages);
            assert!(start <= 100 && messages[start].seq % 2 == 1, "it keeps most turns, and whole ones");
            starts.push(messages[start].seq);
        }
        starts.dedup();
        assert!(starts.len() <= 5, "{starts:?}");
    }

    #[test]
    fn a_short_history_gives_up_nothing() {
        assert_eq!([0, 2, 4, 8].map(|count| steady_start(&stored(11, 10 + count))), [0; 4]);
    }
}
