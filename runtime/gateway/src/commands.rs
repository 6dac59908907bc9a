//! Telling a command from a message, and the list of the commands that only a channel has.

use demiurge_agent::{Approval, COMMANDS};
use demiurge_surface::config::BusyMode;

use crate::message::Inbound;

/// Name, arguments and summary.
const OWN: [(&str, &str, &str); 6] = [
    ("stop", "", "Cancel the answer in progress and the messages behind it"),
    ("queue", " TEXT", "Send a message without interrupting"),
    ("busy", " [interrupt|queue]", "Choose what a message does during an answer"),
    ("approve", " [CODE] [session]", "Let a tool call run (operators)"),
    ("deny", " [CODE]", "Refuse a tool call"),
    ("approvals", "", "List the tool calls that are waiting (operators)"),
];

/// Shared commands that only report, and so need not wait for a turn to end.
const ASIDES: [&str; 7] = ["help", "status", "sessions", "tools", "skills", "skill", "tasks"];

/// What a sender's text asks for.
pub enum Input {
    /// It waits for the turn in progress or interrupts it, as `busy_mode` says.
    Message,
    /// A bare yes or no. It is a message unless its sender has an approval waiting.
    YesOrNo(Approval),
    /// A message or a shared command that waits for the turn in progress, in the spelling that the turn is given.
    Queued(String),
    /// A shared command that runs beside any turn, in that spelling too.
    Aside(String),
    /// The rest act at once.
    Decide {
        approval: Approval,
        code: Option<String>,
    },
    ListApprovals,
    Stop,
    Busy(Option<BusyMode>),
    /// A command that cannot be carried out, with what its sender is told.
    Unusable(String),
}

/// Every command's name and summary, for a service that shows a menu.
pub fn menu() -> impl Iterator<Item = (&'static str, &'static str)> {
    let shared = COMMANDS.iter().map(|command| (command.name, command.summary));
    shared.chain(OWN.iter().map(|(name, _, summary)| (*name, *summary)))
}

/// What a channel adds to the shared answer to `/help`. `prefix` is what it tells people to type before a command.
pub fn more_help(prefix: char) -> String {
    let lines = OWN.iter().map(|(name, arguments, summary)| format!("\n- `/{name}{arguments}` {summary}"));
    let hint = "\n\nIf your app keeps `/` for itself, write `!help` and so on.";
    lines.chain((prefix == '!').then(|| hint.to_owned())).collect()
}

pub fn parse(message: &Inbound) -> Input {
    let text = &*message.text;
    let (word, rest) = text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()));
    let word = word.to_lowercase();
    let Some(name) = word.strip_prefix(['/', '!']) else {
        return match word.trim_end_matches(['.', '!']) {
            "yes" | "y" if rest.is_empty() => Input::YesOrNo(Approval::Once),
            "no" | "n" if rest.is_empty() => Input::YesOrNo(Approval::Refused),
            _ => Input::Message,
        };
    };
    match name {
        "approve" | "deny" => {
            // Only the first line counts: a mail has a signature below it.
            let arguments = rest.lines().next().unwrap_or_default().to_lowercase();
            let (lasting, codes): (Vec<_>, Vec<_>) = arguments.split_whitespace().partition(|word| *word == "session");
            let approval = match name {
                "deny" => Approval::Refused,
                _ if lasting.is_empty() => Approval::Once,
                _ => Approval::Session,
            };
            Input::Decide { approval, code: codes.first().map(|code| (*code).to_owned()) }
        }
        "approvals" => Input::ListApprovals,
        "stop" => Input::Stop,
        "busy" => match rest.to_lowercase().as_str() {
            "" => Input::Busy(None),
            "interrupt" => Input::Busy(Some(BusyMode::Interrupt)),
            "queue" => Input::Busy(Some(BusyMode::Queue)),
            _ => Input::Unusable("Write `/busy interrupt` or `/busy queue`.".into()),
        },
        "queue" if rest.is_empty() => Input::Unusable("Write the message after `/queue`.".into()),
        "queue" => Input::Queued(rest.to_owned()),
        _ if COMMANDS.iter().any(|command| command.name == name) => {
            let text = format!("/{name} {rest}").trim_end().to_owned();
            if ASIDES.contains(&name) { Input::Aside(text) } else { Input::Queued(text) }
        }
        _ => Input::Message,
    }
}
