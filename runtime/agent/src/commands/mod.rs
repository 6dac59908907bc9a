//! The built-in slash commands that chat and channels share. None of them starts a turn, or is shown to the model.

mod abilities;
mod evolve;
mod help;
mod records;
mod sessions;
mod status;
mod tasks;

use std::sync::Arc;

use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::Core;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

pub use self::help::{CoreCommand, help_topic};
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::request::Sender;
use crate::runtime::Runtime;

/// Where a command is typed.
pub struct Conversation {
    pub core: Arc<Core>,
    /// The current session, which need not have had a turn yet.
    pub session: String,
    pub sender: Sender,
    pub front: Arc<dyn FrontEnd>,
    pub cancel: CancellationToken,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandReply {
    /// Markdown.
    pub text: String,
    /// The session in which the conversation goes on, if that is now another.
    pub switch_to: Option<String>,
}

impl<T: Into<String>> From<T> for CommandReply {
    fn from(text: T) -> Self {
        Self { text: text.into(), switch_to: None }
    }
}

/// One use of a command.
#[derive(Clone, Copy)]
struct Invocation<'a> {
    pub runtime: &'a Runtime,
    pub at: &'a Conversation,
    /// What follows the command's name, trimmed.
    pub args: &'a str,
}

type Outcome = Result<CommandReply, Error>;

pub struct Command {
    /// Without the slash.
    pub name: &'static str,
    pub usage: &'static str,
    pub summary: &'static str,
    pub operator_only: bool,
    run: for<'a> fn(Invocation<'a>) -> BoxFuture<'a, Outcome>,
}

macro_rules! command {
    ($name:literal, $arguments:literal, $summary:literal, $run:path $(, operator_only: $only:literal)?) => {
        Command {
            name: $name,
            usage: concat!("/", $name, $arguments),
            summary: $summary,
            operator_only: false $(|| $only)?,
            run: |invocation| $run(invocation).boxed(),
        }
    };
}

pub static COMMANDS: &[Command] = &[
    command!("help", " [NAME]", "List the commands, or explain one", help::help),
    command!("status", "", "Show the core, the model, the session and today's tokens", status::status),
    command!("new", "", "Start a new session", sessions::new),
    command!("sessions", " [COUNT]", "List recent sessions", sessions::list),
    command!("resume", " NUMBER|ID", "Go on with a session from that list", sessions::resume),
    command!("compact", " [FOCUS]", "Summarize the older turns, to free the model's context", sessions::compact),
    command!("tools", "", "List the model's tools", abilities::tools),
    command!("skills", " [CATEGORY]", "List the skills", abilities::skills),
    command!("skill", " NAME", "Show a skill", abilities::skill),
    command!("tasks", " [ID|cancel ID]", "List, show or cancel background tasks", tasks::tasks),
    command!("trace", " [TURN]", "Show what the last turn did", records::trace, operator_only: true),
    command!("events", " [TYPE] [COUNT]", "List the session's latest events", records::events, operator_only: true),
    command!("packages", "", "List the core's packages", records::packages, operator_only: true),
    command!("evolve", " GOAL|review|promote|discard", "Have the evolver change the core", evolve::evolve, operator_only: true),
    command!("versions", "", "List the core's revisions", evolve::versions, operator_only: true),
    command!("rollback", " [REVISION]", "Go back to an earlier revision", evolve::rollback, operator_only: true),
];

/// Other names that the commands have had.
const ALIASES: [(&str, &str); 4] =
    [("last", "trace"), ("subagents", "tasks"), ("core", "status"), ("provider", "status")];

impl Runtime {
    /// Runs `text` if it is one of [`COMMANDS`]. A failure is put in words in the reply.
    pub async fn command(&self, at: &Conversation, text: &str) -> Option<CommandReply> {
        let line = text.trim().strip_prefix('/')?;
        let (word, args) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        // In a group, Telegram adds the bot's name.
        let name = word.split('@').next()?.to_lowercase();
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name.as_str(), |(_, name)| name);
        let command = COMMANDS.iter().find(|command| command.name == name)?;
        if command.operator_only && !at.sender.operator {
            let entry = AuditEntry::new("sender", format!("/{name}"), "", Verdict::Denied);
            let entry = AuditEntry {
                core: at.core.id.clone(),
                session: Some(at.session.clone()),
                sender: at.sender.key(),
                ..entry
            };
            self.store().defer(|tx| tx.audit(entry));
            return Some(format!("Only an operator can use /{name}.").into());
        }
        let outcome = (command.run)(Invocation { runtime: self, at, args: args.trim() }).await;
        Some(outcome.unwrap_or_else(|error| match error {
            Error::Cancelled => format!("/{name} was cancelled.").into(),
            // Other errors may name the host's files and providers.
            error if at.sender.operator || matches!(error, Error::Refused(_)) => {
                format!("/{name} failed: {error}").into()
            }
            error => {
                at.front.warn(&format!("/{name} failed: {error}"));
                format!("/{name} failed. The operator's log says why.").into()
            }
        }))
    }
}

/// One short line of somebody's text, in which Markdown finds no markup. A code span does that where backslashes
/// would show on a channel that takes the reply as plain text.
fn inline(text: &str, most_chars: usize) -> String {
    let words = text.replace(char::is_control, " ").split_whitespace().collect::<Vec<_>>().join(" ");
    let line = demiurge_tools::text::excerpt(&words, most_chars);
    let inside_word =
        |at: usize| line[..at].ends_with(char::is_alphanumeric) && line[at + 1..].starts_with(char::is_alphanumeric);
    let is_markup = |(at, c): (usize, char)| "\\`*[<~".contains(c) || (c == '_' && !inside_word(at));
    if line.char_indices().any(is_markup) { format!("`{}`", line.replace('`', "'")) } else { line.into_owned() }
}
