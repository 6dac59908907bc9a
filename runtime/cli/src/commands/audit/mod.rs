//! `demiurge audit`.

mod follow;
mod verify;

use demiurge_store::{AuditEntry, AuditHash};
use jiff::Timestamp;
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::records::{Records, counted};
use crate::ui::{Text, Ui};

const DEFAULT_LIMIT: usize = 50;

/// Show who did, or was denied, what
///
/// Each entry names the component, the sender it acted for, the action, its target and the turn. The newest come
/// last. With --core, only that core's are shown.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Args, Default, PartialEq)]
struct Query {
    /// Only what was denied by a grant or a guard, or refused by a person
    #[arg(long)]
    denied: bool,
    /// Only this component: a path such as agent/input/hint, its last part, `model` or `operator`
    #[arg(long, value_name = "PATH")]
    component: Option<String>,
    /// Only actions that start with this, such as fs, network.fetch or tool.call:terminal
    #[arg(long, value_name = "NAME")]
    action: Option<String>,
    /// Only targets that contain this
    #[arg(long, value_name = "TEXT")]
    target: Option<String>,
    /// Only this sender, as CHANNEL:ID, or every sender of a channel
    #[arg(long, value_name = "SENDER")]
    sender: Option<String>,
    /// Only this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this turn
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// Only from this time on: how long ago, such as 2h, or a date
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only before this time
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// How many of the newest entries to show [default: 50]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Go on showing entries as they come; with --json, all that are kept, one on each line
    #[arg(long, short)]
    follow: bool,
    /// Follow from the entry after the one with this hash
    #[arg(long, value_name = "HASH", requires = "follow", conflicts_with = "limit")]
    after: Option<AuditHash>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the chain of hashes, and print its head
    ///
    /// Keep the head somewhere else. Given back with --head, it shows that nothing up to it was changed or cut off.
    Verify {
        /// A head that this command printed earlier, or the hash of any entry
        #[arg(long, value_name = "HASH")]
        head: Option<AuditHash>,
    },
}

impl Query {
    fn matches(&self, entry: &AuditEntry) -> bool {
        let passes = |filter: &Option<String>, test: &dyn Fn(&str) -> bool| filter.as_deref().is_none_or(test);
        (!self.denied || entry.verdict.is_stop())
            && passes(&self.component, &|name| std::path::Path::new(&entry.component).ends_with(name))
            && passes(&self.action, &|start| entry.action.starts_with(start))
            && passes(&self.target, &|part| entry.target.contains(part))
            && passes(&self.sender, &|who| entry.sender == who || entry.sender.split(':').next() == Some(who))
            && passes(&self.session, &|id| entry.session.as_deref() == Some(id))
            && passes(&self.turn, &|id| entry.turn.as_deref() == Some(id))
    }
}

pub async fn run(app: &App, Args { command, query }: Args) -> CommandResult {
    if let Some(Command::Verify { head }) = command {
        if query != Query::default() {
            return Err(CommandError::usage("`audit verify` checks every entry, and takes no filter"));
        }
        return verify::run(app, head);
    }
    let records = Records::open(app)?;
    let since = query.since.as_deref().map_or(Ok(Timestamp::MIN), |text| records.moment("--since", text))?;
    let until = query.until.as_deref().map_or(Ok(Timestamp::MAX), |text| records.moment("--until", text))?;
    let is_wanted = |entry: &AuditEntry| {
        (since..until).contains(&entry.at)
            && app.core_flag().is_none_or(|core| core == entry.core)
            && query.matches(entry)
    };
    if query.follow {
        return follow::run(&app.ui, &records, &query, is_wanted).await;
    }
    let (mut entries, limit) = (Vec::new(), query.limit.unwrap_or(DEFAULT_LIMIT));
    let progress = app.ui.progress("Reading the audit");
    records.store.read(|view| {
        view.scan_audit(since, |entry| {
            entries.extend(Some(entry).filter(is_wanted));
            Ok(entries.len() <= limit)
        })
    })?;
    drop(progress);
    let more = entries.len() > limit;
    entries.truncate(limit);
    entries.reverse();
    app.ui.report(&json!({"ok": true, "entries": entries, "more": more}), |ui| {
        match (more, entries.is_empty()) {
            (true, _) => ui.line(Text::new().dim(format!("These are the newest {limit}; --limit shows more."))),
            (false, true) => ui.line("Nothing in the audit matches."),
            (false, false) => {}
        }
        show(ui, &records, &entries);
    })
}

fn show(ui: &Ui, records: &Records, entries: &[AuditEntry]) {
    for group in
        entries.chunk_by(|a, b| (&a.turn, &a.session, &a.sender, &a.core) == (&b.turn, &b.session, &b.sender, &b.core))
    {
        show_turn(ui, records, group);
    }
}

/// Entries that follow each other in one turn, under one heading.
fn show_turn(ui: &Ui, records: &Records, entries: &[AuditEntry]) {
    let first = &entries[0];
    let session = first.session.as_ref().map(|id| format!("session {id}"));
    let facts = [first.turn.clone(), session, Some(first.core.clone()).filter(|core| !core.is_empty())];
    let heading =
        facts.iter().flatten().fold(Text::new().bold(one_line(&first.sender)), |text, fact| text.dim("  ").dim(fact));
    ui.line(heading);
    for entry in entries {
        let verdict = format!("{:8}", entry.verdict.as_str());
        let start = Text::new().dim(records.time(entry.at)).plain("  ");
        let line = if entry.verdict.is_stop() { start.bad(verdict) } else { start.good(verdict) };
        let mut line = line.plain(format!("  {}  ", entry.component)).accent(one_line(&entry.action));
        if !entry.target.is_empty() {
            line = line.plain("  ").plain(one_line(&entry.target));
        }
        if let Some(bytes) = entry.bytes_sent {
            line = line.dim(format!("  {} sent", counted(bytes, "byte", "bytes")));
        }
        if !entry.marks.is_empty() {
            line = line.dim(format!("  ({})", entry.marks.join(", ")));
        }
        ui.line(Text::from("  ").append(&line));
        if let Some(detail) = &entry.detail {
            ui.paragraph(6, Text::new().dim(one_line(detail)));
        }
    }
}

/// A target is a guest's or a model's text, and a line break in it could pass for another entry.
fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}
