//! What a front end hands over to start a turn.

use std::path::PathBuf;
use std::sync::Arc;

use demiurge_ctx::Delivery;
pub use demiurge_grants::Sender;
pub use demiurge_grants::flow::Marks;
use demiurge_providers::Model;
use demiurge_store::Tx;
use demiurge_surface::Core;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::report::TurnReport;
use crate::session_servers::SessionServers;

pub fn new_session_id() -> String {
    demiurge_store::new_id("session")
}

/// What started a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Person,
    Schedule,
    /// The end of a background task.
    TaskReport,
    /// Another turn, as its child agent.
    Parent,
    /// Another program, to call one tool.
    Call,
}

/// A file that arrives with a message. The turn copies it into the session's folder.
#[derive(Debug, Clone)]
pub struct Attachment {
    /// The sender's name for the file; it need not be safe.
    pub filename: String,
    /// Guessed from the name when absent.
    pub media_type: Option<String>,
    pub content: AttachmentContent,
    /// Further facts for `ctx.input.attachments`, such as `duration_seconds`.
    pub details: Map<String, Value>,
}

#[derive(Debug, Clone)]
pub enum AttachmentContent {
    File(PathBuf),
    Bytes(Vec<u8>),
}

impl Attachment {
    pub fn from_bytes(filename: String, media_type: Option<String>, bytes: Vec<u8>) -> Self {
        Self { filename, media_type, content: AttachmentContent::Bytes(bytes), details: Map::new() }
    }

    pub fn from_file(path: PathBuf) -> Self {
        let filename = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { filename, media_type: None, content: AttachmentContent::File(path), details: Map::new() }
    }
}

/// The conversation before a message, from a client that keeps it. Nothing shows where its words came from.
#[derive(Debug, Clone, Default)]
pub struct ClientHistory {
    /// The client's own system prompt.
    pub instructions: String,
    /// Oldest first.
    pub messages: Vec<EarlierMessage>,
}

#[derive(Debug, Clone)]
pub struct EarlierMessage {
    /// Whether it is the assistant's, and not the user's.
    pub is_reply: bool,
    pub text: String,
    pub attachments: Vec<Attachment>,
}

/// Lets a gateway write its inbox and outbox rows in the turn's own commits.
pub trait Mailbox: Send + Sync {
    /// Called once for each visible `message` delivery, in order, in the commit that makes it durable. `id` tells the
    /// turn's messages apart.
    fn enqueue(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> demiurge_store::Result<()>;

    /// Called in order once that commit is on disk, and never if it failed. It stands in for the front end's `deliver`.
    fn committed(&self, id: usize);

    /// Called once, in the commit that ends the turn, however it ended. Only parallel slots `enqueue` after it.
    fn finish(&self, tx: &mut Tx<'_>, report: &TurnReport) -> demiurge_store::Result<()>;

    /// How the gateway finds this conversation again for a reminder, if it can write there unasked.
    fn return_address(&self) -> Option<Value> {
        None
    }
}

/// One turn to run. Start from [`TurnRequest::new`] and set the fields that differ.
#[non_exhaustive]
pub struct TurnRequest {
    pub core: Arc<Core>,
    pub text: String,
    /// Whether the text is `/NAME …`, for one of the core's commands or skills. Only a sender's own words can be.
    pub is_command: bool,
    /// Whether the sender wrote the text themselves, so that it vouches for recipients if they are an operator.
    pub is_typed: bool,
    /// The words that the sender wrote, if the text holds more than those, such as piped input. Only they vouch.
    pub typed_part: Option<String>,
    /// Whether it is a message that is sent again, whose text or context already quotes its short attachments.
    pub is_retry: bool,
    /// Whether it is a turn of the terminal's chat, to which a recurring reminder can come back.
    pub is_chat: bool,
    /// What the text brings to the session, beyond what the turn can tell from the sender, the context and the files.
    pub marks: Marks,
    /// A line that tells the model who is speaking, where several people could be.
    pub speaker: String,
    /// What came with the text but is not the sender's own words, such as the message that it replies to. The model
    /// and the history get it before the text. It is in `ctx.input.raw_text` only where a slot may rewrite that.
    pub context: String,
    /// With one, even an empty one, the session is untrusted and private, and the text vouches for nothing.
    pub history: Option<ClientHistory>,
    /// Whether the front end passes Markdown to a client that cannot take any back, through a [`crate::ReplyStream`].
    /// It then gets drafts only if the output slots are sure to send them unchanged, and links as a channel does.
    pub is_append_only: bool,
    /// The session to resume, or to create under this id; `None` starts one with a fresh id.
    pub session: Option<String>,
    pub sender: Sender,
    pub cause: Cause,
    pub attachments: Vec<Attachment>,
    /// Shown to slots as `ctx.turn.metadata`, so it must hold no credentials. The turn adds `channel` and the time zone.
    pub metadata: Map<String, Value>,
    /// Input slots to run serially in place of the pipeline, as a schedule's `modules.input`.
    pub input_slots: Option<Vec<String>>,
    /// Output slots to run serially in place of the pipeline, as a schedule's `modules.output`.
    pub output_slots: Option<Vec<String>>,
    /// Tools that the operator approved ahead of the turn.
    pub approved_tools: Vec<String>,
    /// A workspace for this turn alone, in place of the runtime's or the core's.
    pub workspace: Option<PathBuf>,
    /// A model for this turn and its children, in place of the one that the runtime would choose.
    pub model: Option<Model>,
    /// Stops the turn. Keep awaiting it afterwards: it still has to record how it ended.
    pub cancel: CancellationToken,
    pub mailbox: Option<Arc<dyn Mailbox>>,
    /// MCP servers for this turn, beside the core's.
    pub mcp_servers: SessionServers,
    /// Whether the turn acts in `session` but is recorded in a new child of it, and so does not wait for it.
    pub(crate) is_aside: bool,
}

impl TurnRequest {
    /// A turn in a new session, for the person at the terminal.
    pub fn new(core: Arc<Core>, text: impl Into<String>) -> Self {
        Self {
            core,
            text: text.into(),
            is_command: false,
            is_typed: true,
            typed_part: None,
            is_retry: false,
            is_chat: false,
            marks: Marks::default(),
            speaker: String::new(),
            context: String::new(),
            history: None,
            is_append_only: false,
            session: None,
            sender: Sender::local(),
            cause: Cause::Person,
            attachments: Vec::new(),
            metadata: Map::new(),
            input_slots: None,
            output_slots: None,
            approved_tools: Vec::new(),
            workspace: None,
            model: None,
            cancel: CancellationToken::new(),
            mailbox: None,
            mcp_servers: SessionServers::default(),
            is_aside: false,
        }
    }
}
