//! `demiurge audit`.

use demiurge_store::AuditEntry;
use jiff::Timestamp;
use serde_json::json;

use crate::app::App;
use crate::error::CommandResult;
use crate::records::Records;
use crate::ui::{Text, Ui};

/// Show who did, or was denied, what
///
/// Each entry names the component, the sender it acted for, the action, its target and the turn. The newest come
/// last. With --core, only that core's are shown.
#[derive(clap::Args)]
pub struct Args {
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
    /// How many of the newest entries to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    limit: usize,
}

impl Args {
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

pub async fn run(app: &App, args: Args) -> CommandResult {
    let records = Records::open(app)?;
    let since = args.since.as_deref().map_or(Ok(Timestamp::MIN), |text| records.moment("--since", text))?;
    let until = args.until.as_deref().map_or(Ok(Timestamp::MAX), |text| records.moment("--until", text))?;
    let mut entries = Vec::new();
    let progress = app.ui.progress("Reading the audit");
    records.store.read(|view| {
        view.scan_audit(since, |entry| {
            if (since..until).contains(&entry.at)
                && app.core_flag().is_none_or(|core| core == entry.core)
                && args.matches(&entry)
            {
                entries.push(entry);
            }
            Ok(entries.len() <= args.limit)
        })
    })?;
    drop(progress);
    let more = entries.len() > args.limit;
    entries.truncate(args.limit);
    entries.reverse();
    app.ui.report(&json!({"ok": true, "entries": entries, "more": more}), |ui| {
        match (more, entries.is_empty()) {
            (true, _) => ui.line(Text::new().dim(format!("These are the newest {}; --limit shows more.", args.limit))),
            (false, true) => ui.line("Nothing in the audit matches."),
            (false, false) => {}
        }
        for group in entries.chunk_by(|a, b| (&a.turn, &a.session, &a.sender) == (&b.turn, &b.session, &b.sender)) {
            show_turn(ui, &records, group);
        }
    })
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
