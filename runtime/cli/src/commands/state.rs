//! `demiurge state`.

use std::io::Read;

use demiurge_store::{AuditEntry, Scope, StateLimits, StateOp, StatePath, View};
use demiurge_surface::Size;
use demiurge_surface::policy::cite_limit;
use serde_json::{Value, json};

use crate::app::App;
use crate::error::{CommandError, CommandResult, Explain};
use crate::records::Records;

/// Read or change what slots keep in ctx.state
///
/// Works on the core's state, or on that of one session or one sender. A key is a dotted path, such as
/// preferences.tone, or a JSON list of names that may hold dots, such as ["seen", "ada@example.com"].
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Use this session's state instead of the core's
    #[arg(long, global = true, value_name = "ID")]
    session: Option<String>,
    /// Use what the core keeps for this sender, such as cli:local or telegram:42
    #[arg(long, global = true, value_name = "CHANNEL:ID", conflicts_with = "session")]
    sender: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a value as JSON, or without a key the whole state
    Get {
        /// A dotted path
        key: Option<String>,
    },
    /// Change a value in one atomic step
    Set(Set),
    /// Remove a key
    Delete {
        /// A dotted path
        key: String,
    },
}

#[derive(clap::Args)]
struct Set {
    /// A dotted path
    key: String,
    /// JSON, or plain text for a string; `-` reads JSON from standard input
    #[arg(allow_negative_numbers = true)]
    value: String,
    /// Merge this object into the one at the key
    #[arg(long, conflicts_with_all = ["append", "string"])]
    merge: bool,
    /// Add the value to the list at the key
    #[arg(long)]
    append: bool,
    /// Store the text as a string even if it reads as JSON
    #[arg(long)]
    string: bool,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let records = Records::open(app)?;
    let (core, scope) = match &args.session {
        Some(id) => {
            let scope = Scope::Session(id.clone());
            // `migrate` brings a session's state without the session, which begins with its next turn.
            let is_migrated =
                |view: &View<'_>| Ok(view.session(id)?.is_none() && !view.state_snapshot(&scope)?.is_empty());
            (
                if records.store.read(is_migrated)? { app.core_id(&records.home)? } else { records.session(id)?.core },
                scope,
            )
        }
        None => {
            let core = app.core_id(&records.home)?;
            let cores = records.home.core_ids();
            if !cores.contains(&core) {
                let error = CommandError::failed(format!("there is no core `{core}`"));
                return Err(error.hint(format!("this home has {}", cores.join(", "))));
            }
            let scope = match &args.sender {
                Some(sender) if sender.contains(':') => Scope::sender(&core, sender),
                Some(_) => return Err(CommandError::usage("a sender is written CHANNEL:ID, such as telegram:42")),
                None => Scope::Core(core.clone()),
            };
            (core, scope)
        }
    };
    let limits = StateLimits::from(&records.config.limits);
    let get = |key: &str| -> CommandResult<Value> {
        let value = records.store.read(|view| view.state(&scope, path(key)))?;
        value.ok_or_else(|| {
            CommandError::failed(format!("`{key}` is not set")).hint("without a key, all of the state is shown")
        })
    };
    let change = |op: StateOp, key: &str, operand: Value| {
        let action = match scope {
            Scope::Core(_) => "state.core.write",
            Scope::Sender(_) => "state.sender.write",
            Scope::Session(_) => "state.session.write",
        };
        let entry = AuditEntry { session: args.session.clone(), ..AuditEntry::by_operator(action, key).of_core(&core) };
        let (scope, key) = (scope.clone(), path(key));
        records.store.write(move |tx| tx.audit(entry).and_then(|()| tx.change_state(&scope, op, key, operand, limits)))
    };
    let (key, value) = match args.action {
        Action::Get { key } => {
            let key = key.unwrap_or_default();
            let value = get(&key)?;
            (key, value)
        }
        Action::Set(Set { key, .. }) | Action::Delete { key } if key.trim_matches('.').is_empty() => {
            return Err(CommandError::usage("a state key needs a name, such as `count` or `preferences.tone`"));
        }
        Action::Set(set) => {
            let op = if set.merge {
                StateOp::Merge
            } else if set.append {
                StateOp::Append
            } else {
                StateOp::Set
            };
            let value = change(op, &set.key, set.operand(limits.value)?).await?;
            (set.key, value)
        }
        // It prints the value that it removed, so that a slip can be undone.
        Action::Delete { key } => {
            let value = get(&key)?;
            change(StateOp::Delete, &key, Value::Null).await?;
            (key, value)
        }
    };
    let mut report = json!({"ok": true, "core": core, "session": args.session, "key": key, "value": value});
    if let Some(sender) = &args.sender {
        report["sender"] = json!(sender);
    }
    app.ui.report(&report, |ui| ui.document(&format!("{value:#}\n")))
}

fn path(key: &str) -> StatePath {
    serde_json::from_str(key).map_or_else(|_| StatePath::from(key), StatePath::Parts)
}

impl Set {
    fn operand(&self, limit: Size) -> CommandResult<Value> {
        let mut text = self.value.clone();
        if text == "-" {
            // JSON that is laid out for people is longer than the value that it stands for.
            let (mut bytes, longest) = (Vec::new(), (limit.bytes() as u64).saturating_mul(16));
            std::io::stdin().take(longest).read_to_end(&mut bytes).context("cannot read standard input")?;
            if bytes.len() as u64 == longest {
                return Err(format!("the input is past the limit of {limit} ({})", cite_limit("state_value")).into());
            }
            let read = String::from_utf8(bytes).map_err(|_| CommandError::usage("standard input is not UTF-8 text"))?;
            text = read.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into();
        }
        if self.string {
            return Ok(text.into());
        }
        match serde_json::from_str(&text) {
            Ok(value) => Ok(value),
            // What is piped in comes from a program or a file, where anything else is a failed export.
            Err(error) if self.value == "-" || text.trim_start().starts_with(['{', '[', '"']) => {
                Err(CommandError::usage(format!("the value is not valid JSON: {error}"))
                    .hint("--string stores it as text"))
            }
            Err(_) => Ok(text.into()),
        }
    }
}
