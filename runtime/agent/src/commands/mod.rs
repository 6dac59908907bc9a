//! The built-in slash commands that chat and channels share. None of them starts a turn, or is shown to the model.

mod abilities;
mod context;
mod edits;
mod evolve;
mod help;
mod model;
mod or_turn;
mod records;
mod retry;
mod sessions;
mod status;
mod tasks;
mod trust;
mod usage;

use std::path::PathBuf;
use std::sync::Arc;

use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::Core;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

pub use self::help::{CoreCommand, help_topic};
pub use self::retry::Retry;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::projects::OfferedProject;
use crate::request::Sender;
use crate::runtime::Runtime;
use crate::session_servers::SessionServers;

/// Where a command is typed.
pub struct Conversation {
    pub core: Arc<Core>,
    /// The current session, which need not have had a turn yet.
    pub session: String,
    pub sender: Sender,
    /// As [`crate::TurnRequest::workspace`].
    pub workspace: Option<PathBuf>,
    pub mcp_servers: SessionServers,
    pub front: Arc<dyn FrontEnd>,
    pub cancel: CancellationToken,
}

#[derive(Debug, Clone)]
pub struct CommandReply {
    /// Markdown.
    pub text: String,
    /// The session in which the conversation goes on, if that is now another.
    pub switch_to: Option<String>,
    /// A message with which the front end now starts a turn. The text is then a notice, and may be empty.
    pub again: Option<Retry>,
}

impl<T: Into<String>> From<T> for CommandReply {
    fn from(text: T) -> Self {
        Self { text: text.into(), switch_to: None, again: None }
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

impl Invocation<'_> {
    fn known_tools(self) -> Result<(Catalog, Vec<String>), Error> {
        Ok(self.runtime.known_tools(&self.at.core, &self.workspace()?, &self.at.mcp_servers))
    }

    fn workspace(self) -> Result<PathBuf, Error> {
        self.at.workspace.clone().map_or_else(|| Ok(self.runtime.workspace(&self.at.core)?.path), Ok)
    }

    fn project(self) -> Result<OfferedProject, Error> {
        self.runtime.project(&self.at.core, self.at.sender.clone(), self.at.workspace.as_deref())
    }

    fn audit(self, name: &str, target: &str, verdict: Verdict) {
        let (core, session, sender) = (self.at.core.id.clone(), Some(self.at.session.clone()), self.at.sender.key());
        let entry =
            AuditEntry { core, session, sender, ..AuditEntry::new("sender", format!("/{name}"), target, verdict) };
        self.runtime.store().defer(|tx| tx.audit(entry));
    }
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

impl Command {
    /// The built-in commands of `core`: all but those whose name one of its own commands or skills has kept.
    pub fn of(core: &Core) -> impl Iterator<Item = &'static Self> {
        COMMANDS.iter().filter(move |command| core.slash(command.name).is_none())
    }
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
    command!("clear", "", "Start a new session, on a clear screen", sessions::new),
    command!("retry", "", "Send the last message again, for another answer", retry::retry),
    command!("model", " [[PROVIDER] NAME|default]", "Show or change this conversation's model", model::model),
    command!("context", "", "Show what fills the model's context", context::context),
    command!("usage", "", "Show this session's tokens, and their cost", usage::usage),
    command!("sessions", " [COUNT]", "List recent sessions", sessions::list),
    command!("resume", " NUMBER|ID", "Go on with a session from that list", sessions::resume),
    command!("compact", " [FOCUS]", "Summarize the older turns, to free the model's context", sessions::compact),
    command!("tools", "", "List the model's tools", abilities::tools),
    command!("skills", " [CATEGORY]", "List the skills", abilities::skills),
    command!("skill", " NAME", "Show a skill", abilities::skill),
    command!("tasks", " [ID|cancel ID]", "List, show or cancel background tasks", tasks::tasks),
    command!("undo", "", "Take back the last turn's edits of files", edits::undo, operator_only: true),
    command!("diff", " [PATH]", "Show this session's edits of files", edits::diff, operator_only: true),
    command!("trust", " [add|remove]", "Show or set the trust in the workspace's instructions", trust::trust, operator_only: true),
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
        let command = Command::of(&at.core).find(|command| command.name == name)?;
        let call = Invocation { runtime: self, at, args: args.trim() };
        if command.operator_only && !at.sender.operator {
            call.audit(name, "", Verdict::Denied);
            return Some(format!("Only an operator can use /{name}.").into());
        }
        let outcome = (command.run)(call).await;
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
    let words = demiurge_tools::text::one_line(text);
    let line = demiurge_tools::text::excerpt(&words, most_chars);
    let inside_word =
        |at: usize| line[..at].ends_with(char::is_alphanumeric) && line[at + 1..].starts_with(char::is_alphanumeric);
    let is_markup = |(at, c): (usize, char)| "\\`*[<~".contains(c) || (c == '_' && !inside_word(at));
    if line.char_indices().any(is_markup) { format!("`{}`", line.replace('`', "'")) } else { line.into_owned() }
}
