//! The messages of a request: stored history, fitted to a budget by whole turns.

use std::path::Path;

use demiurge_providers::{ContextWindow, Image, Message, Reasoning, Reply, Request, ToolCall, ToolDefinition};
use demiurge_store::{Artifact, Message as Stored, Role, Tail, Tokens};
use serde_json::{Map, Value};

use crate::error::Error;

/// Anthropic's limit on one picture, which is the lowest, and is counted in base64.
pub(crate) const LARGEST_IMAGE: u64 = (5 << 20) / 4 * 3;
/// Pictures are read from disk for each request that holds them, so only the latest are sent again.
const EARLIER_IMAGES: usize = 4;
/// The pictures from tools that one request holds. A browser returns one at every step.
pub(crate) const RESULT_IMAGES: usize = 8;
const IMAGE_TOKENS: usize = 1600;
const MESSAGE_TOKENS: usize = 4;

/// A cautious estimate that needs no tokenizer: a Chinese character is three bytes, and an English token about four.
pub(crate) const BYTES_PER_TOKEN: usize = 3;
/// The bytes below which a result would be of no use to the model.
const SHORTEST_RESULT: usize = 1000;

/// The names that servers give to the limit on an answer.
pub(crate) const MAX_TOKENS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

const NOT_KEPT: &str = "[This result was not kept. Call the tool again if you need it.]";
const PLACEHOLDER_TOKENS: usize = MESSAGE_TOKENS + NOT_KEPT.len().div_ceil(BYTES_PER_TOKEN);
const IMAGE_LEFT_OUT: &str = "\n[A picture that was here is left out to fit the request.]";
const CUT: &str = "\n[The rest was cut to fit the context. Ask for less at a time.]";

pub(crate) fn tokens(bytes: usize) -> usize {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// The tokens that a request may have: the operator's `limit`, or the model's window less the room for its reply.
pub(crate) fn input_tokens(limit: usize, window: &ContextWindow, options: &Map<String, Value>) -> usize {
    let Some((window, _)) = window.known else { return limit };
    let asked = MAX_TOKENS.iter().find_map(|name| options.get(*name)?.as_u64());
    let reply = asked.map_or(window / 8, |asked| usize::try_from(asked).unwrap_or(usize::MAX).min(window / 2));
    limit.min(window - reply)
}

pub(crate) fn request_tokens(request: &Request<'_>) -> usize {
    let tools: usize = request.tools.iter().map(ToolDefinition::size).sum();
    tokens(request.system.len() + request.turn_system.len() + tools) + request.messages.iter().map(cost).sum::<usize>()
}

/// What the server reported, or else an estimate, so that a server which reports nothing, or only zeros,
/// cannot spend past a ceiling.
pub(crate) fn spent(request: &Request<'_>, reply: &Reply) -> Tokens {
    match reply.usage.filter(|usage| usage.input_tokens > 0 || usage.output_tokens > 0) {
        Some(usage) => Tokens {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: usage.cache_read_tokens,
            cache_write: usage.cache_write_tokens,
        },
        None => {
            let written = reply.text.len() + reply.tool_calls.iter().map(|call| call.arguments.len()).sum::<usize>();
            Tokens { input: request_tokens(request) as u64, output: tokens(written) as u64, ..Tokens::default() }
        }
    }
}

fn cost(message: &Message) -> usize {
    let (bytes, images) = match message {
        Message::User { text, images } | Message::Tool { text, images, .. } => (text.len(), images.len()),
        Message::Assistant { text, tool_calls, reasoning } => {
            let calls: usize = tool_calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
            (text.len() + calls + reasoning.as_ref().map_or(0, Reasoning::size), 0)
        }
    };
    MESSAGE_TOKENS + tokens(bytes) + images * IMAGE_TOKENS
}

/// The messages that one turn sends. It grows with each step, and gives up its oldest parts to stay in budget.
#[derive(Default)]
pub(crate) struct Window {
    messages: Vec<Message>,
    /// The turns that `messages` starts with, oldest first. This turn's follow them.
    earlier: Vec<EarlierTurn>,
    /// The `seq` of the last stored message that is left out for want of room, and that no summary covers.
    left_out: Option<u64>,
}

struct EarlierTurn {
    /// How many of the window's messages are its.
    count: usize,
    last_seq: u64,
}

impl Window {
    /// Reads the newest turns that fit, and no more of the store than those. `tail` reads up to the message `last`
    /// at the cost that it is given.
    pub fn read(
        home: &Path,
        last: u64,
        most_turns: usize,
        tail: impl FnOnce(&mut dyn FnMut(&Stored) -> usize) -> demiurge_store::Result<Tail>,
    ) -> Result<Self, Error> {
        let (mut turns, mut turn) = (0, String::new());
        let mut cost = |message: &Stored| {
            if message.turn != turn {
                turn.clone_from(&message.turn);
                turns += 1;
            }
            let calls: usize = message.tool_calls.iter().map(|call| call.arguments.len()).sum();
            match turns {
                _ if turns > most_turns => usize::MAX,
                // `fit` can make room in the latest turn by leaving out its results.
                1 if message.role == Role::Tool => MESSAGE_TOKENS,
                _ => {
                    MESSAGE_TOKENS
                        + tokens(message.text.len() + calls + message.provider_data.as_ref().map_or(0, String::len))
                }
            }
        };
        let tail = tail(&mut cost)?;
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
        let left_out = tail.truncated.then(|| stored.first().map_or(last, |first| first.seq - 1));
        let mut window = Self { left_out, ..Self::default() };
        for turn in stored.chunk_by_mut(|a, b| a.turn == b.turn) {
            let before = window.messages.len();
            replay(turn, home, &mut window.messages);
            let last_seq = turn.last().map_or(0, |last| last.seq);
            window.earlier.push(EarlierTurn { count: window.messages.len() - before, last_seq });
        }
        Ok(window)
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn push(&mut self, message: Message) {
        self.messages.push(message);
        let results = self.messages.iter().filter(|message| matches!(message, Message::Tool { .. }));
        let excess = results.map(|result| result.images().len()).sum::<usize>().saturating_sub(RESULT_IMAGES);
        drop_images(self.messages.iter_mut().filter(|message| matches!(message, Message::Tool { .. })), excess);
    }

    pub fn tokens(&self) -> usize {
        self.messages.iter().map(cost).sum()
    }

    pub fn earlier_turns(&self) -> usize {
        self.earlier.len()
    }

    pub fn leaves_out_turns(&self) -> bool {
        self.left_out.is_some()
    }

    /// If any turn is or would be left out, the message up to which a summary should reach. That frees half of both
    /// limits, so that summaries are rare and the request's start holds still between them.
    pub fn to_summarize(&self, budget: usize, most_turns: usize) -> Option<u64> {
        let (mut through, mut tokens, mut rest) = (self.left_out, self.tokens(), &self.messages[..]);
        if through.is_none() && tokens <= budget {
            return None;
        }
        for (turn, turns_left) in self.earlier.iter().zip((1..=self.earlier.len()).rev()) {
            let (own, later) = rest.split_at(turn.count);
            let stays = if turns_left == 1 {
                // As in `fit`, the turn before this one gives up its results first.
                let results = own.iter().filter(|message| matches!(message, Message::Tool { .. }));
                let spare: usize = results.map(|result| cost(result).saturating_sub(PLACEHOLDER_TOKENS)).sum();
                tokens - spare <= budget
            } else {
                tokens <= budget / 2 && turns_left <= most_turns / 2
            };
            if stays {
                break;
            }
            (through, tokens, rest) = (Some(turn.last_seq), tokens - own.iter().map(cost).sum::<usize>(), later);
        }
        through
    }

    /// Lets go of the turns up to the message `through`, for which a summary now stands in.
    pub fn summarized(&mut self, through: u64) {
        let turns = self.earlier.partition_point(|turn| turn.last_seq <= through);
        let count: usize = self.earlier.drain(..turns).map(|turn| turn.count).sum();
        self.messages.drain(..count);
        self.left_out = self.left_out.filter(|last| *last > through);
    }

    /// Gives up what matters least until the rest fits. The turn before this one
    /// goes last among the earlier ones, and only after its tool results, since "go on" means nothing without it.
    pub fn fit(&mut self, budget: usize) {
        let mut excess = self.tokens().saturating_sub(budget);
        if excess == 0 {
            return;
        }
        self.drop_turns(1, &mut excess);
        self.drop_results(self.earlier.iter().map(|turn| turn.count).sum(), &mut excess);
        self.drop_turns(0, &mut excess);
        let last_step = self.messages.iter().rposition(|message| matches!(message, Message::Assistant { .. }));
        self.drop_results(last_step.unwrap_or(0), &mut excess);
        self.shorten_results(excess);
    }

    fn drop_turns(&mut self, keep: usize, excess: &mut usize) {
        while *excess > 0 && self.earlier.len() > keep {
            let EarlierTurn { count, last_seq } = self.earlier.remove(0);
            let freed = self.messages.drain(..count).map(|message| cost(&message)).sum();
            self.left_out = Some(last_seq);
            *excess = excess.saturating_sub(freed);
        }
    }

    /// Among the first `count` messages, oldest first.
    fn drop_results(&mut self, count: usize, excess: &mut usize) {
        for message in &mut self.messages[..count] {
            let before = cost(message);
            if let Message::Tool { text, images, .. } = message
                && *excess > 0
                && (text.len() > NOT_KEPT.len() || !images.is_empty())
            {
                (*text, *images) = (NOT_KEPT.into(), Vec::new());
                *excess = excess.saturating_sub(before.saturating_sub(cost(message)));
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

    /// Gives up the older half of the pictures, and says whether there were any.
    pub fn drop_images(&mut self) -> bool {
        let count: usize = self.messages.iter().map(|message| message.images().len()).sum();
        drop_images(self.messages.iter_mut(), count.div_ceil(2));
        count > 0
    }

    /// Gives up the earlier turns that ended with no reply, and says whether there were any.
    pub fn drop_unanswered_turns(&mut self) -> bool {
        let (before, mut start) = (self.earlier.len(), 0);
        self.earlier.retain(|&EarlierTurn { count, .. }| {
            let is_answered = count == 0 || matches!(self.messages[start + count - 1], Message::Assistant { .. });
            if is_answered {
                start += count;
            } else {
                self.messages.drain(start..start + count);
            }
            is_answered
        });
        self.earlier.len() < before
    }
}

/// The first `count` pictures of these messages give way to a note.
fn drop_images<'a>(messages: impl Iterator<Item = &'a mut Message>, mut count: usize) {
    for message in messages {
        if let Message::User { text, images } | Message::Tool { text, images, .. } = message {
            let dropped = images.drain(..count.min(images.len())).count();
            text.push_str(&IMAGE_LEFT_OUT.repeat(dropped));
            count -= dropped;
        }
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
                    let (text, is_error, images) =
                        match step.find(|message| message.tool_call_id.as_ref() == Some(&call.id)) {
                            Some(result) => {
                                (std::mem::take(&mut result.text), result.is_error, pictures(&result.attachments, home))
                            }
                            None => (NOT_KEPT.into(), false, Vec::new()),
                        };
                    into.push(Message::Tool { call_id: call.id, name: call.name, text, is_error, images });
                }
            }
            Role::Tool => {}
        }
    }
}

/// Whether this attachment claims to be a picture that a model can be shown.
fn is_picture(attachment: &Artifact) -> bool {
    attachment.media_type.as_deref().is_some_and(Image::is_supported)
        && attachment.bytes.is_some_and(|bytes| bytes <= LARGEST_IMAGE)
}

/// The attachment as a model is shown it. A slot may have changed or removed it since it arrived; then it is left out.
pub(crate) fn picture(attachment: &Artifact, home: &Path) -> Option<Image> {
    let path = home.join(attachment.path.as_ref().filter(|_| is_picture(attachment))?);
    let unchanged = path.symlink_metadata().is_ok_and(|file| file.is_file() && Some(file.len()) == attachment.bytes);
    Image::from_bytes(unchanged.then(|| std::fs::read(path).ok()).flatten()?)
}

fn pictures(attachments: &[Artifact], home: &Path) -> Vec<Image> {
    attachments.iter().filter_map(|attachment| picture(attachment, home)).collect()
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
