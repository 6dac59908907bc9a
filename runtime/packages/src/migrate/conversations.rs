//! Copies the sessions in `runtime/runtime.sqlite3`, with their messages and summaries, into the store.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use demiurge_grants::Sender;
use demiurge_store::{Import, Message, Role, Session, Store, ToolCall, Tx, check_session_id};
use demiurge_surface::Home;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, Row};
use serde_json::Value;
use tempfile::TempDir;
use url::Url;

use super::{Left, Migration, MovedConversation};

const FILE: &str = "runtime/runtime.sqlite3";
/// Sessions are written this many to a commit, and only those are held in memory.
const SESSIONS_A_COMMIT: usize = 32;

/// For each channel, the field of a session's metadata that names the person who began it.
const SENDER_FIELDS: [(&str, &str); 6] = [
    ("telegram", "telegram_user_id"),
    ("slack", "slack_user_id"),
    ("mattermost", "mattermost_user_id"),
    ("matrix", "matrix_sender"),
    ("email", "email_sender"),
    ("webhook", "webhook_source"),
];

/// Makes a session the one that its owner goes on with in its channel's conversation.
pub type Bind = fn(&mut Tx<'_>, &Session) -> demiurge_store::Result<()>;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("its conversations cannot be read: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("its conversations cannot be read: {0}")]
    File(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] demiurge_store::Error),
}

/// A database that cannot be read stops nothing else, and is listed as left.
pub(super) fn bring(
    home: &Home,
    store: Option<&Store>,
    preview: bool,
    bind: Bind,
    migration: &mut Migration,
) -> crate::Result<()> {
    let path = home.root().join(FILE);
    if !path.is_file() {
        return Ok(());
    }
    let reason = match Database::open(&path).and_then(|database| copy(&database, store, preview, bind, migration)) {
        Ok(()) => "its tasks, approvals and schedule runs".into(),
        Err(Failure::Store(error)) => return Err(crate::Error::Refused(error.to_string())),
        Err(failure) => failure.to_string(),
    };
    migration.left.push(Left { path: FILE.into(), reason });
    Ok(())
}

fn copy(
    database: &Database,
    store: Option<&Store>,
    preview: bool,
    bind: Bind,
    migration: &mut Migration,
) -> Result<(), Failure> {
    let bound = database.bound_sessions()?;
    for batch in database.sessions()?.chunks(SESSIONS_A_COMMIT) {
        let (mut imports, mut locks) = (Vec::new(), Vec::new());
        for found in batch {
            let id = &found.session.id;
            let mut leave = |why: String| {
                migration.left.push(Left { path: FILE.into(), reason: format!("the session `{id}`: {why}") });
            };
            if let Err(error) = check_session_id(id) {
                leave(error.to_string());
                continue;
            }
            if let Some(store) = store.filter(|_| !preview) {
                let Some(lock) = store.try_lock_session(id)? else {
                    leave("a turn is running in it; migrate again when that has ended".into());
                    continue;
                };
                locks.push(lock);
            }
            let known = store.map(|store| store.read(|view| Ok((view.imported(id)?, view.session(id)?.is_some()))));
            let already_read = match known.transpose()?.unwrap_or_default() {
                (None, true) => {
                    leave("another session here has that id; delete that one and migrate again".into());
                    continue;
                }
                // It was brought before, and has been deleted since.
                (Some(_), false) => continue,
                (read, _) => read.unwrap_or(0),
            };
            let (import, damaged) = match database.history(found, already_read) {
                Ok(history) => history,
                Err(error) => {
                    leave(format!("it cannot be read: {error}"));
                    continue;
                }
            };
            if damaged > 0 {
                leave(format!("{damaged} of its messages cannot be read"));
            }
            if !import.messages.is_empty() {
                let Session { id, core, owner, .. } = import.session.clone();
                let is_bound = bound.contains(&id) && import.session.conversation.is_some();
                migration.conversations.push(MovedConversation { id, core, owner, messages: import.messages.len() });
                imports.push((import, is_bound));
            }
        }
        if let Some(store) = store.filter(|_| !preview && !imports.is_empty()) {
            store.write_blocking(move |tx| {
                imports.into_iter().try_for_each(|(import, is_bound)| {
                    if is_bound {
                        bind(tx, &import.session)?;
                    }
                    tx.import(import)
                })
            })?;
        }
    }
    Ok(())
}

struct Database {
    connection: Connection,
    _copy: Option<TempDir>,
}

struct FoundSession {
    session: Session,
    /// The id of the last message that its summary covers.
    summarized_through: Option<String>,
}

impl Database {
    /// Leaves the file and its folder as they are, which SQLite's read-only mode would not.
    fn open(path: &Path) -> Result<Self, Failure> {
        let log = path.with_extension("sqlite3-wal");
        if log.metadata().is_ok_and(|log| log.len() > 0) {
            // The program was killed, so its last commits are in the log, which SQLite reads only where it may write.
            let folder = tempfile::tempdir()?;
            demiurge_surface::create_private_dir(&folder.path().join("private"))?;
            let copy = folder.path().join("private/copy");
            std::fs::copy(path, &copy)?;
            std::fs::copy(log, copy.with_file_name("copy-wal"))?;
            return Ok(Self { connection: Connection::open(copy)?, _copy: Some(folder) });
        }
        let address = Url::from_file_path(std::path::absolute(path)?);
        let address = address.map_err(|()| std::io::Error::other("its path is not absolute"))?;
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        Ok(Self { connection: Connection::open_with_flags(format!("{address}?immutable=1"), flags)?, _copy: None })
    }

    /// The sessions in which a channel's conversations stand.
    fn bound_sessions(&self) -> rusqlite::Result<HashSet<String>> {
        let mut query = self.connection.prepare("SELECT session_id FROM session_bindings")?;
        query.query_map([], |row| Ok(text(row, 0)))?.collect()
    }

    /// Oldest first, so that a child agent's session comes after its caller's.
    fn sessions(&self) -> rusqlite::Result<Vec<FoundSession>> {
        let mut query = self.connection.prepare(
            "SELECT session_id, core_id, channel, target_json, created_at, updated_at FROM sessions \
             ORDER BY created_at, rowid",
        )?;
        let mut owners = HashMap::<String, String>::new();
        let found = query.query_map([], |row| {
            let details: Value = serde_json::from_str(&text(row, 3)).unwrap_or_default();
            let scope = &details["principal_scope"];
            let parent = string(&scope["origin_session_id"]).filter(|_| scope["authority"] == "delegated_agent");
            let on_channel = sender_on(&text(row, 2), &details);
            let conversation =
                string(&details["conversation_key"]).filter(|_| on_channel.is_some() && parent.is_none());
            let sender = on_channel.or_else(|| schedule_of(scope)).unwrap_or_else(Sender::local);
            let owner = parent.as_ref().and_then(|parent| owners.get(parent).cloned()).unwrap_or_else(|| sender.key());
            let session = Session {
                channel: Some(sender.channel),
                conversation,
                parent,
                created: time(row, 4),
                updated: time(row, 5),
                ..Session::new(text(row, 0), text(row, 1), owner)
            };
            owners.insert(session.id.clone(), session.owner.clone());
            Ok(FoundSession { session, summarized_through: string(&details["compacted_until_message_id"]) })
        })?;
        found.collect()
    }

    /// What the session has after its first `skipped` records, and how many of those that follow are damaged.
    fn history(&self, found: &FoundSession, skipped: usize) -> rusqlite::Result<(Import, usize)> {
        let mut query = self.connection.prepare(
            "SELECT message_id, turn_id, role, visibility, content_json, created_at FROM messages \
             WHERE session_id = ?1 ORDER BY runtime_seq, rowid",
        )?;
        let mut rows = query.query([&found.session.id])?;
        let mut import = Import { session: found.session.clone(), messages: Vec::new(), summary: None, records: 0 };
        let mut damaged = 0;
        while let Some(row) = rows.next()? {
            import.records += 1;
            if import.records <= skipped {
                continue;
            }
            let content: Value = serde_json::from_str(&text(row, 4)).unwrap_or_default();
            if content["kind"] == "compaction_summary" {
                import.summary = content["text"].as_str().map(summary_body).zip(found.summarized_through.clone());
            } else if let Some(message) = message(row, &content) {
                import.messages.push(message);
            } else {
                damaged += 1;
            }
        }
        Ok((import, damaged))
    }
}

/// A channel's conversation had one session for all who were in it. Here it is theirs alone who began it.
fn sender_on(channel: &str, details: &Value) -> Option<Sender> {
    let (_, field) = SENDER_FIELDS.iter().find(|(name, _)| *name == channel)?;
    let metadata = &details["metadata"];
    let mut id = string(&metadata[*field]).or_else(|| Some(metadata[*field].as_i64()?.to_string()))?;
    let principal = details["principal_scope"]["principal_id"].as_str().unwrap_or_default();
    match channel {
        "email" => id = id.to_lowercase(),
        // Without a token, the webhook knows a source only together with its address.
        "webhook" if !principal.ends_with(":configured-token") => {
            id = format!("{id}@{}", metadata["webhook_client"].as_str()?);
        }
        _ => {}
    }
    Some(Sender { channel: channel.into(), id, ..Sender::default() })
}

/// A schedule's run belongs to `principal:scheduler:CORE:SCHEDULE:RUN`.
fn schedule_of(scope: &Value) -> Option<Sender> {
    let id = scope["principal_id"].as_str()?.strip_prefix("principal:scheduler:")?.split(':').nth(1)?;
    Some(Sender::schedule(&percent_encoding::percent_decode_str(id).decode_utf8_lossy()))
}

fn message(row: &Row<'_>, content: &Value) -> Option<Message> {
    let role: Role = serde_json::from_value(text(row, 2).into()).ok()?;
    let metadata = &content["metadata"];
    let call = |call: &Value| {
        Some(ToolCall {
            id: string(&call["id"])?,
            name: string(&call["name"])?,
            arguments: call["arguments"].to_string(),
        })
    };
    Some(Message {
        id: text(row, 0),
        turn: text(row, 1),
        step: metadata["step_id"].as_str().and_then(|step| step.rsplit('_').next()?.parse().ok()),
        at: time(row, 5),
        tool_calls: metadata["tool_calls"].as_array().into_iter().flatten().filter_map(call).collect(),
        tool_call_id: string(&metadata["tool_call_id"]),
        tool_name: string(&metadata["tool_name"]),
        is_error: metadata["is_error"] == true,
        visible: text(row, 3) == "visible",
        model_visible: content["model_visible"] != false
            && content["kind"].as_str().is_none_or(|kind| kind == "message"),
        ..Message::new(role, content["text"].as_str()?)
    })
}

/// A summary without the paragraph before it and the line after it, which were that program's words to the model.
fn summary_body(summary: &str) -> String {
    let start = summary.strip_prefix("[CONTEXT COMPACTION").and_then(|rest| rest.split_once("\n\n"));
    let body = start.map_or(summary, |(_, body)| body);
    body.rsplit_once("\n\n--- END OF CONTEXT SUMMARY").map_or(body, |(body, _)| body).into()
}

fn string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// A column's text, which is empty if it holds anything else.
fn text(row: &Row<'_>, column: usize) -> String {
    row.get(column).unwrap_or_default()
}

fn time(row: &Row<'_>, column: usize) -> Timestamp {
    text(row, column).parse().unwrap_or_else(|_| Timestamp::now())
}
