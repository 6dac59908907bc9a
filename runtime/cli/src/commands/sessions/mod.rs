//! `demiurge sessions`.

mod conversation;

use demiurge_store::{AuditEntry, Session, SessionFilter};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::records::{Records, count, counted};
use crate::ui::{Table, Text};

const TITLE_WIDTH: usize = 50;

/// List, read, export or delete sessions
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List sessions, the most recently used first; with --core, only that core's
    List {
        /// Only those of this sender, as CHANNEL:ID
        #[arg(long, value_name = "SENDER")]
        owner: Option<String>,
        /// Include the sessions of child agents
        #[arg(long)]
        children: bool,
        /// How many to show
        #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Show a session and its latest messages, under the ids of their turns
    Show {
        /// The session
        id: String,
        /// How many messages to show
        #[arg(long, short = 'n', value_name = "N", default_value_t = 30)]
        limit: usize,
    },
    /// Print a whole session as Markdown; with --json, also its traces, state and tasks
    Export {
        /// The session
        id: String,
    },
    /// Delete sessions with their messages, traces, state and files
    Delete {
        /// The sessions
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let records = Records::open(app)?;
    match args.action {
        Action::List { owner, children, limit } => list(
            app,
            &records,
            SessionFilter { owner: owner.as_deref(), core: app.core_flag(), top_level: !children },
            limit,
        ),
        Action::Show { id, limit } => conversation::show(&app.ui, &records, &id, limit),
        Action::Export { id } => conversation::export(&app.ui, &records, &id),
        Action::Delete { ids, yes } => delete(app, &records, ids, yes),
    }
}

fn list(app: &App, records: &Records, filter: SessionFilter<'_>, limit: usize) -> CommandResult {
    let mut sessions = records.store.read(|view| view.sessions(filter, limit.saturating_add(1)))?;
    let more = sessions.len() > limit;
    sessions.truncate(limit);
    app.ui.report(&json!({"ok": true, "sessions": sessions, "more": more}), |ui| {
        if sessions.is_empty() && !more {
            return ui.line("There are no sessions.");
        }
        // The id has to stay whole to be copied, so a narrow terminal loses columns instead of wrapping them.
        let wide = ui.width().is_none_or(|width| width >= 120);
        let headings = ["SESSION", "LAST USED", "TURNS", "CORE", "OWNER"];
        let columns = if wide { headings.len() } else { 3 };
        let facts = |session: &Session| {
            let Session { id, updated, turns, core, owner, .. } = session.clone();
            [id, records.time(updated), count(turns), core, owner].into_iter().take(columns).map(Text::from)
        };
        let mut table = Table::new(headings.into_iter().take(columns).chain(["TITLE"]));
        for session in &sessions {
            table.row(facts(session).chain([Text::from(&session.title).shorten(TITLE_WIDTH)]));
        }
        ui.lines(table.lines(None).iter().map(|line| line.shorten(ui.width().unwrap_or(usize::MAX))));
        if more {
            ui.line(Text::new().dim("There are older ones; --limit shows more."));
        }
    })
}

fn delete(app: &App, records: &Records, mut ids: Vec<String>, yes: bool) -> CommandResult {
    ids.sort();
    ids.dedup();
    let sessions = ids.iter().map(|id| records.session(id)).collect::<CommandResult<Vec<_>>>()?;
    if !yes {
        let messages = counted(sessions.iter().map(|session| session.messages).sum(), "message", "messages");
        app.ui.confirm(&format!("Delete {}, with {messages}, for good?", ids.join(", ")), "--yes")?;
    }
    let (mut deleted, mut busy) = (Vec::new(), Vec::new());
    for Session { id, core, .. } in sessions {
        if records.store.delete_session(&records.home, &id)? {
            let entry =
                AuditEntry { core, session: Some(id.clone()), ..AuditEntry::by_operator("session.delete", &id) };
            records.store.write_blocking(|tx| tx.audit(entry))?;
            deleted.push(id);
        } else {
            busy.push(id);
        }
    }
    let error = (!busy.is_empty()).then(|| format!("a turn or a task is running in {}", busy.join(", ")));
    app.ui.report(&json!({"ok": busy.is_empty(), "deleted": deleted, "busy": busy, "error": error}), |ui| {
        ui.lines(deleted.iter().map(|id| format!("Deleted {id}.").into()));
    })?;
    error.map_or(Ok(()), |error| Err(CommandError::failed(error).hint("try again when it has ended")))
}
