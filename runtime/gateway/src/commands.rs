//! Telling a command from a message, and the list of the commands that only a channel has.

use demiurge_agent::{Approval, COMMANDS, Command, CoreCommand};
use demiurge_surface::Core;
use demiurge_surface::config::BusyMode;

use crate::context;
use crate::message::Inbound;

/// Name, arguments and summary.
const OWN: [(&str, &str, &str); 6] = [
    ("stop", "", "Cancel the answer in progress and the messages behind it"),
    ("queue", " TEXT", "Send a message without interrupting"),
    ("busy", " [interrupt|queue]", "Choose what a message does during an answer"),
    ("approve", " [CODE] [session|save]", "Let a tool call run (operators)"),
    ("deny", " [CODE] [REASON]", "Refuse a tool call"),
    ("approvals", "", "List the tool calls that are waiting (operators)"),
];

/// Shared commands that only report, and so need not wait for a turn to end, with their other names.
const ASIDES: &[&str] = &[
    "help",
    "status",
    "core",
    "provider",
    "sessions",
    "tools",
    "skills",
    "skill",
    "tasks",
    "subagents",
    "trace",
    "last",
    "events",
    "packages",
];

/// How a mail's signature starts, unless that is with a rule or its sender's name.
const SIGN_OFFS: &[&str] = &[
    "best",
    "best regards",
    "best wishes",
    "cheers",
    "kind regards",
    "many thanks",
    "regards",
    "sincerely",
    "thank you",
    "thanks",
    "warm regards",
    "yours",
];
const APP_FOOTERS: &[&str] = &["sent from ", "sent with ", "get outlook for "];

/// What a sender's text asks for.
pub enum Input {
    /// It waits for the turn in progress or interrupts it, as `busy_mode` says.
    Message,
    /// A bare yes or no. It is a message unless its sender has an approval waiting.
    YesOrNo(Approval),
    /// A message that starts with yes or no and says more. It answers no approval, though its sender may think so.
    QualifiedYesOrNo,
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

/// Every command's name and summary, for a service that shows a menu. Skills come last, since a menu may be cut short.
pub fn menu(core: Option<&Core>) -> impl Iterator<Item = (String, String)> {
    let shared: Vec<&Command> = core.map_or_else(|| COMMANDS.iter().collect(), |core| Command::of(core).collect());
    let shared = shared.into_iter().map(|command| (command.name, command.summary));
    let builtin = shared.chain(OWN.iter().map(|(name, _, summary)| (*name, *summary)));
    let own = core.map(CoreCommand::all).unwrap_or_default().into_iter().map(|command| (command.name, command.summary));
    builtin.map(|(name, summary)| (name.to_owned(), summary.to_owned())).chain(own)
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
        let approval = match word.trim_end_matches(['.', '!']) {
            "yes" | "y" => Approval::Once,
            "no" | "n" => Approval::Refused(None),
            _ => return Input::Message,
        };
        let is_alone_on_its_line = text.lines().next().is_some_and(|line| line.split_whitespace().count() == 1);
        let is_bare = rest.is_empty() || (is_alone_on_its_line && is_signature(rest, message));
        return if is_bare { Input::YesOrNo(approval) } else { Input::QualifiedYesOrNo };
    };
    // Of an answer, only the first line counts: a mail has a signature below it.
    let first_line =
        text.lines().next().and_then(|line| line.split_once(char::is_whitespace)).map_or("", |(_, rest)| rest.trim());
    match name {
        "approve" => {
            let arguments = first_line.to_lowercase();
            let (lasting, codes): (Vec<_>, Vec<_>) =
                arguments.split_whitespace().partition(|word| ["session", "always", "save"].contains(word));
            let approval = match lasting.first().copied() {
                None => Approval::Once,
                Some("save") => Approval::Saved,
                Some(_) => Approval::Session,
            };
            Input::Decide { approval, code: codes.first().map(|code| (*code).to_owned()) }
        }
        "deny" => {
            let end = first_line.find(|c: char| !c.is_alphanumeric()).unwrap_or(first_line.len());
            let is_code = end == 8 && first_line[..end].chars().all(|c| c.is_ascii_hexdigit());
            let (code, reason) = first_line.split_at(if is_code { end } else { 0 });
            Input::Decide { approval: Approval::refused_with(reason), code: is_code.then(|| code.to_lowercase()) }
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
        "attach" => {
            Input::Unusable("`/attach` works only in `demiurge chat`. Here, send the file with your message.".into())
        }
        "doctor" | "tool-display" | "exit" | "quit" => Input::Unusable(format!(
            "`/{name}` works only in `demiurge chat`. `/help` lists the commands that work here."
        )),
        _ if ASIDES.contains(&name) || COMMANDS.iter().any(|command| command.name == name) => {
            let text = format!("/{name} {rest}").trim_end().to_owned();
            if ASIDES.contains(&name) { Input::Aside(text) } else { Input::Queued(text) }
        }
        _ => Input::Message,
    }
}

/// Whether the lines below a yes or a no are a signature. Anything else may be a condition, and so is no answer.
fn is_signature(below: &str, message: &Inbound) -> bool {
    let first = below.lines().next().unwrap_or_default().trim().to_lowercase();
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let own_names = [message.sender_name.as_deref(), message.sender.split('@').next()].into_iter().flatten();
    let (own_names, line): (Vec<_>, _) = (own_names.flat_map(words).collect(), words(&first));
    let unsigned: Vec<&str> = line.iter().filter(|word| !own_names.contains(word)).map(String::as_str).collect();
    // A rule such as `-- ` has no words, and a name has none but the sender's own.
    (unsigned.is_empty() && (!line.is_empty() || first.starts_with(['-', '_', '—'])))
        || SIGN_OFFS.contains(&&*unsigned.join(" "))
        || APP_FOOTERS.iter().any(|footer| first.starts_with(footer))
}

/// What to say about the files of a message that turned out to be a command, since no turn gets them.
pub fn unread_files(message: &Inbound) -> Option<String> {
    let own = message.files.iter().filter(|file| !file.details.contains_key("quoted"));
    let names = own.map(|file| context::name(&file.name)).collect::<Vec<_>>().join(", ");
    (!names.is_empty())
        .then(|| format!("I did not read {names}, since the text was a command. Send files with other words, or none."))
}
