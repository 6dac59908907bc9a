//! One session's messages, for the screen and for export.

use std::collections::HashMap;
use std::fmt::Write;

use demiurge_store::{Artifact, Message, Order, Role, Scope, Session, Turn};
use demiurge_tools::text::fenced;
use serde_json::json;

use crate::commands::trace::Trace;
use crate::error::CommandResult;
use crate::records::{self, Records, counted};
use crate::ui::{Text, Ui};

pub fn show(ui: &Ui, records: &Records, id: &str, limit: usize) -> CommandResult {
    let session = records.session(id)?;
    let (messages, summary, turns) = records.store.read(|view| {
        let messages = view.last_messages(id, limit)?;
        // A turn that failed early has no message, so turns are counted separately.
        let mut turns = Vec::new();
        let oldest = messages.first().filter(|first| first.seq > 1).map(|first| first.turn.as_str());
        view.scan_turns(Some(id), Order::Descending, |turn| {
            let wanted = turns.len() < limit && oldest.is_none_or(|oldest| turn.id.as_str() >= oldest);
            turns.extend(wanted.then_some(turn));
            Ok(wanted)
        })?;
        turns.reverse();
        Ok((messages, view.summary(id)?, turns))
    })?;
    let report = json!({"ok": true, "session": session, "summary": summary, "turns": turns, "messages": messages});
    ui.report(&report, |ui| {
        ui.line(Text::new().bold(&session.id).plain("  ").plain(&session.title));
        ui.paragraph(0, Text::new().dim(facts(records, &session)));
        if let Some(summary) = &summary {
            ui.paragraph(
                0,
                Text::new().dim(format!("The model gets a summary of the first {} messages.", summary.through)),
            );
        }
        let earlier = session.messages.saturating_sub(messages.len() as u64);
        if earlier > 0 {
            ui.line(
                Text::new()
                    .dim(format!("{} not shown; --limit shows more.", counted(earlier, "message is", "messages are"))),
            );
        }
        let by_id: HashMap<_, _> = turns.iter().map(|turn| (turn.id.as_str(), turn)).collect();
        let mut groups: Vec<_> =
            messages.chunk_by(|a, b| a.turn == b.turn).map(|group| (group[0].turn.as_str(), group)).collect();
        let silent = turns.iter().filter(|turn| groups.binary_search_by_key(&turn.id.as_str(), |(id, _)| id).is_err());
        let silent: Vec<_> = silent.map(|turn| (turn.id.as_str(), &[][..])).collect();
        groups.extend(silent);
        groups.sort_by_key(|(id, _)| *id);
        for (id, messages) in groups {
            show_turn(ui, records, id, by_id.get(id).copied(), messages);
        }
    })
}

fn facts(records: &Records, session: &Session) -> String {
    let Session { core, owner, parent, .. } = session;
    let parent = parent.as_ref().map(|parent| format!(" · child of {parent}")).unwrap_or_default();
    let (turns, began) = (counted(session.turns, "turn", "turns"), records.time(session.created));
    format!("core {core} · {owner}{parent} · {turns} since {began} ({})", records.zone.name())
}

fn show_turn(ui: &Ui, records: &Records, id: &str, turn: Option<&Turn>, messages: &[Message]) {
    ui.line("");
    let time = turn.map(|turn| turn.started).or(messages.first().map(|message| message.at));
    let heading = Text::new().dim(format!("{id}  {}", time.map(|time| records.time(time)).unwrap_or_default()));
    ui.line(turn.iter().fold(heading, |heading, turn| heading.plain("  ").append(&records::status(turn.status))));
    let width = ui.width().unwrap_or(120).saturating_sub(4);
    for message in messages {
        if message.role == Role::Tool {
            let text = Text::new().dim("← ");
            let text = if message.is_error { text.bad(&message.text) } else { text.dim(&message.text) };
            ui.paragraph(4, text.shorten(width));
            continue;
        }
        ui.paragraph(2, Text::new().accent(message.role.as_str()).dim(hidden(message)));
        if !message.text.is_empty() {
            ui.paragraph(4, &message.text);
        }
        for call in &message.tool_calls {
            ui.paragraph(4, Text::new().dim("→ ").bold(&call.name).plain(" ").dim(&call.arguments).shorten(width));
        }
        message.attachments.iter().for_each(|file| ui.paragraph(4, Text::new().dim(describe(file))));
    }
    if let Some(error) = turn.and_then(|turn| turn.error.as_ref()) {
        ui.paragraph(2, Text::new().bad(error));
    }
}

fn hidden(message: &Message) -> &'static str {
    match (message.visible || !message.tool_calls.is_empty(), message.model_visible) {
        (true, true) => "",
        (true, false) => " (hidden from the model)",
        (false, true) => " (hidden from the user)",
        (false, false) => " (hidden from both)",
    }
}

fn describe(file: &Artifact) -> String {
    format!("{}: {}", file.kind, file.path.as_ref().or(file.url.as_ref()).or(file.name.as_ref()).unwrap_or(&file.id))
}

pub fn export(ui: &Ui, records: &Records, id: &str) -> CommandResult {
    let session = records.session(id)?;
    if !ui.is_json() {
        let messages = records.store.read(|view| view.last_messages(id, usize::MAX))?;
        ui.document(&markdown(records, &session, &messages)?);
        return Ok(());
    }
    let report = records.store.read(|view| {
        let mut turns = Vec::new();
        view.scan_turns(Some(id), Order::Ascending, |turn| {
            turns.push(Trace::flat(view, turn)?);
            Ok(true)
        })?;
        Ok(json!({
            "ok": true,
            "session": view.existing_session(id)?,
            "bootstrap": view.bootstrap(id)?,
            "summary": view.summary(id)?,
            "messages": view.last_messages(id, usize::MAX)?,
            "turns": turns,
            "state": view.state_snapshot(&Scope::Session(id.into()))?,
            "todos": view.todos(id)?,
            "tasks": view.tasks(id)?,
            "artifacts": view.artifacts(id)?,
        }))
    })?;
    ui.report(&report, |_| {})
}

fn markdown(records: &Records, session: &Session, messages: &[Message]) -> CommandResult<String> {
    let mut page = format!("# Session {}\n\n{}\n", session.id, facts(records, session));
    for message in messages {
        let time = records.time(message.at);
        if let Some(tool) = &message.tool_name {
            let what = if message.is_error { "Error from" } else { "Result of" };
            writeln!(page, "\n### {what} {tool:?}\n\n{}", fenced("", &message.text))?;
            continue;
        }
        let who = if message.role == Role::User { "User" } else { "Assistant" };
        writeln!(page, "\n## {who}, {time}{}", hidden(message))?;
        if !message.text.is_empty() {
            // Quoted, so that a heading in a message cannot pass for another speaker.
            page.push('\n');
            let text = message.text.replace("\r\n", "\n");
            text.split(['\n', '\r']).try_for_each(|line| writeln!(page, "> {line}"))?;
        }
        for call in &message.tool_calls {
            writeln!(page, "\n### Call of {:?}\n\n{}", call.name, fenced("", &call.arguments))?;
        }
        for file in &message.attachments {
            writeln!(page, "\n{}", fenced("", &describe(file)))?;
        }
    }
    Ok(page)
}
