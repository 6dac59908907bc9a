//! What a message holds besides its sender's own words, and how the model is told of it.
//!
//! It is kept apart from the text because others may have written it: only the text can be a command or answer an
//! approval. Each note starts with our words in square brackets. What others wrote is JSON inside them, or quoted
//! lines below them, so it cannot pass for a note or for the sender's words.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::message::{FileSource, Inbound, InboundFile};

/// In characters. It is more than any service allows in one message, so a quoted message is never cut.
const LONGEST_QUOTATION: usize = 65_536;
const LONGEST_DETAILS: usize = 8000;
const LONGEST_NAME: usize = 200;

/// How a note names the bot as an author.
pub const YOU: &str = "you, the assistant";

pub const EMOTE: &str = "[The message is an emote (/me): it says what its sender does]";

/// A message with its context, as a channel hands it in.
pub struct Incoming {
    pub message: Inbound,
    pub context: Context,
}

/// It is stored with its message, so a field may only be added.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// Whether it may have come from a group. `Channel::speaker` makes sure when the turn starts.
    pub in_group: bool,
    /// Fetched with `Channel::quoted` when the turn starts, so that the message is acknowledged at once.
    pub replies_to: Option<Reference>,
    pub notes: Vec<String>,
    /// Messages that are accepted together and have the same album become one.
    #[serde(skip)]
    pub album: Option<String>,
}

/// An earlier message, of which the service gave only the id.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reference {
    pub id: String,
    /// Every message in a thread refers to its start, which a session needs only once.
    pub starts_thread: bool,
    /// What the sender's app copied from it, for when it cannot be fetched.
    pub excerpt: Option<String>,
}

/// An earlier message, as its service has it.
pub struct Quoted {
    /// From [`person`], or [`YOU`].
    pub author: String,
    pub text: String,
    pub notes: Vec<String>,
    pub files: Vec<InboundFile>,
}

impl From<Inbound> for Incoming {
    fn from(message: Inbound) -> Self {
        Self { message, context: Context::default() }
    }
}

impl Incoming {
    /// Takes in a further part of the same album. Each part repeats what the album replies to, and where it is from.
    pub fn absorb(&mut self, part: Self) {
        let Self { message, context } = self;
        message.text = format!("{}\n\n{}", message.text, part.message.text).trim().to_owned();
        for file in part.message.files {
            let is_repeat = matches!(file.source, FileSource::Remote(_))
                && file.details.contains_key("quoted")
                && message.files.iter().any(|known| known.source == file.source);
            message.files.extend((!is_repeat).then_some(file));
        }
        for note in part.context.notes {
            if !context.notes.contains(&note) {
                context.notes.push(note);
            }
        }
    }
}

impl Reference {
    pub fn thread_start(id: &str) -> Self {
        Self { id: id.to_owned(), starts_thread: true, excerpt: None }
    }

    /// The note for a message that could not be fetched.
    pub fn unfetched(&self, cause: &str) -> String {
        let heading = format!("In reply to a message that could not be fetched: {}", name(cause));
        match &self.excerpt {
            Some(excerpt) => quotation(&format!("{heading}. The sender's app quotes it as"), excerpt),
            None => format!("[{heading}]"),
        }
    }
}

impl Quoted {
    /// The note for a reply to this message, and its pictures, which a reply is often about. Other files are named.
    pub fn replied_to(self) -> (String, Vec<InboundFile>) {
        let (mut lines, mut pictures) = ([vec![self.text], self.notes].concat(), Vec::new());
        for mut file in self.files {
            if file.media_type.as_deref().is_some_and(|media_type| media_type.starts_with("image/")) {
                lines.push(format!("[The picture {}, which is attached]", name(&file.name)));
                file.details.insert("quoted".into(), true.into());
                pictures.push(file);
            } else {
                lines.push(format!("[The file {}, which is not attached]", name(&file.name)));
            }
        }
        (quotation(&format!("In reply to a message from {}", self.author), &lines.join("\n")), pictures)
    }
}

/// A short text that somebody else chose, quoted and escaped so that it cannot pass for our words.
pub fn name(text: &str) -> String {
    json!(shortened(text, LONGEST_NAME).replace(is_line_break, " ")).to_string()
}

/// Anyone can take any name, so the id goes with it.
pub fn person(called: Option<&str>, id: &str) -> String {
    match called.filter(|called| !called.trim().is_empty()) {
        Some(called) => format!("{} (id {})", name(called), name(id)),
        None => name(id),
    }
}

pub fn quotation(heading: &str, text: &str) -> String {
    let text = shortened(text.trim(), LONGEST_QUOTATION).replace("\r\n", "\n");
    if text.is_empty() {
        return format!("[{heading}]");
    }
    text.split(is_line_break).fold(format!("[{heading}:]"), |note, line| note + "\n> " + line)
}

/// For something that is neither text nor a file that we can take. `what` is in our words.
pub fn description(what: &str, details: &Value) -> String {
    if details.is_null() || details.as_object().is_some_and(|details| details.is_empty()) {
        return format!("[The message holds {what}]");
    }
    let details = shortened(&details.to_string(), LONGEST_DETAILS).replace(is_line_break, " ");
    format!("[The message holds {what}: {details}]")
}

pub fn link(label: &str, address: &str) -> String {
    format!("[The words {} link to {}]", name(label), json!(address.replace(is_line_break, "")))
}

fn is_line_break(character: char) -> bool {
    matches!(character, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}… (cut short)", &text[..end]),
        None => text.to_owned(),
    }
}
