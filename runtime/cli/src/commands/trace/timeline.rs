//! A trace as a waterfall: a row and a bar for each thing that took time, with what came of it underneath.

use anstyle::Style;
use demiurge_store::{Activity, Event, Turn, TurnStatus};
use jiff::Timestamp;

use super::Trace;
use crate::records::{self, Records, count, duration};
use crate::ui::text::{ACCENT, BAD, DIM, GOOD, WARN};
use crate::ui::{Text, Ui};

const TIME: usize = 8;
const KIND: usize = 10;

struct Canvas<'a> {
    ui: &'a Ui,
    full: bool,
    width: usize,
    /// The columns for a row's kind and name, and for its bar.
    label: usize,
    bar: usize,
    started: Timestamp,
    /// The microseconds that a whole bar stands for.
    span: u64,
}

pub fn draw(ui: &Ui, records: &Records, trace: &Trace, full: bool) {
    let Turn { id, session, number, core, sender, started, .. } = &trace.turn;
    let mut heading = Text::new().bold(id).plain("  ").append(&records::status(trace.turn.status));
    if let Some(finished) = trace.turn.finished {
        heading = heading.plain(format!(" in {}", duration(between(*started, finished))));
    }
    ui.line(if trace.turn.steps > 0 {
        heading.plain(format!(" · {}", records::tokens(trace.turn.tokens)))
    } else {
        heading
    });
    let (time, zone) = (records.time(*started), records.zone.name());
    ui.paragraph(0, Text::new().dim(format!("turn {number} of {session} · core {core} · {sender} · {time} ({zone})")));
    if !trace.turn.marks.is_empty() {
        ui.line(Text::new().warn(format!("The session is {}.", trace.turn.marks.join(" and "))));
    }
    ui.line("");

    let width = ui.width().unwrap_or(100).clamp(60, 140);
    let room = width - 2 * (TIME + 2) - 2;
    let span = end(trace, *started).max(1);
    let canvas = Canvas { ui, full, width, label: room * 3 / 5, bar: room * 2 / 5, started: *started, span };
    canvas.turn(trace, 0);
    match (trace.turn.status, &trace.turn.error) {
        (_, Some(error)) => ui.paragraph(0, Text::from("\n").bad(error.trim_end())),
        (TurnStatus::Interrupted, _) => ui.line(Text::from("\n").warn("Its process ended before the turn did.")),
        _ => {}
    }
}

fn between(start: Timestamp, end: Timestamp) -> u64 {
    u64::try_from(end.as_microsecond() - start.as_microsecond()).unwrap_or(0)
}

/// When the last thing in the trace ended, which for parallel slots and background children is after the turn.
fn end(trace: &Trace, origin: Timestamp) -> u64 {
    let offset = between(origin, trace.turn.started);
    let events = trace.events.iter().map(|event| offset + event.at + event.micros);
    let children = trace.children.iter().map(|child| end(child, origin));
    events.chain(children).chain(trace.turn.finished.map(|time| between(origin, time))).max().unwrap_or(0)
}

impl Canvas<'_> {
    fn turn(&self, trace: &Trace, depth: usize) {
        let offset = between(self.started, trace.turn.started);
        for event in &trace.events {
            self.event(event, offset, depth);
            if let Activity::Child { session, .. } = &event.what
                && let Some(child) = trace.children.iter().find(|child| child.turn.session == *session)
            {
                self.detail(depth, DIM, child.turn.status.as_str(), &child.turn.id);
                self.turn(child, depth + 1);
            }
        }
    }

    fn event(&self, event: &Event, offset: u64, depth: usize) {
        let row =
            |kind: &str, name: Text, style| self.row(offset + event.at, Some(event.micros), depth, kind, name, style);
        let mark = |kind: &str, name: Text, style| self.row(offset + event.at, None, depth, kind, name, style);
        let detail = |style, label: &str, text: &str| self.detail(depth, style, label, text);
        let or_bad = |failed: bool, style| if failed { BAD } else { style };
        match &event.what {
            Activity::Slot { component, phase, parallel, status, error, prompt, printed } => {
                let name = Text::from(short(component)).dim(if *parallel { " (parallel)" } else { "" });
                row(phase, name, or_bad(status != "ok", GOOD));
                prompt.iter().for_each(|fragment| detail(GOOD, &format!("+ {}", fragment.role), &fragment.text));
                detail(DIM, "printed", printed);
                // The last line of a traceback is the one that says what went wrong.
                let error = error.as_deref().unwrap_or_default().trim_end();
                detail(BAD, status, if self.full { error } else { error.lines().last().unwrap_or_default() });
            }
            Activity::Model { step, caller, provider, model, tokens, error } => {
                let name = Text::from(model).dim(match caller {
                    Some(caller) => format!(" ({provider}) by {}", short(caller)),
                    None => format!(" ({provider}), step {}", count((*step).into())),
                });
                row("model", name, or_bad(error.is_some(), ACCENT));
                match error {
                    Some(error) => detail(BAD, "failed", error),
                    None => detail(DIM, "used", &records::tokens(*tokens)),
                }
            }
            Activity::Tool { name, caller, arguments, result, is_error } => {
                row("tool", called(name, caller), or_bad(*is_error, WARN));
                detail(DIM, "→", arguments);
                detail(or_bad(*is_error, DIM), "←", result);
            }
            Activity::Child { core, caller, error, .. } => {
                row("child", called(core, caller), or_bad(error.is_some(), ACCENT));
                detail(BAD, "failed", error.as_deref().unwrap_or_default());
            }
            Activity::Delivery { component, kind, text } => {
                detail(ACCENT, &format!("{kind} from {}", short(component)), text)
            }
            Activity::Denial { component, action, target } => {
                mark("denied", Text::from(short(component)), BAD);
                detail(BAD, action, if target.is_empty() { "was not allowed" } else { target });
            }
            Activity::Note { text } => detail(WARN, "note", text),
        }
    }

    fn row(&self, at: u64, micros: Option<u64>, depth: usize, kind: &str, name: Text, style: Style) {
        let label = Text::new()
            .dim("│ ".repeat(depth))
            .styled(style, format!("{kind:KIND$}"))
            .append(&name)
            .shorten(self.label);
        let column = |time: u64| (u128::from(time) * self.bar as u128 / u128::from(self.span)) as usize;
        let first = column(at).min(self.bar - 1);
        let length = column(at + micros.unwrap_or(0)).clamp(first + 1, self.bar) - first;
        let line = Text::new().dim(format!("{:>TIME$}  ", duration(at))).append(&label);
        let line = line.plain(" ".repeat(self.label.saturating_sub(label.width()) + 2)).dim("·".repeat(first));
        let line = line.styled(style, if micros.is_some() { "█" } else { "◆" }.repeat(length));
        let time = micros.map(|micros| format!("  {:>TIME$}", duration(micros))).unwrap_or_default();
        self.ui.line(line.dim("·".repeat(self.bar - first - length)).plain(time));
    }

    fn detail(&self, depth: usize, style: Style, label: &str, text: &str) {
        if text.trim().is_empty() {
            return;
        }
        let margin = Text::from(" ".repeat(TIME + 2)).dim("│ ".repeat(depth)).plain("  ");
        let room = self.width.saturating_sub(margin.width()).max(20);
        let label = Text::new().styled(style, label).plain("  ");
        let lines = if self.full {
            label.plain(text.trim_end()).wrap(room)
        } else {
            vec![label.plain(text.split_whitespace().collect::<Vec<_>>().join(" ")).shorten(room)]
        };
        self.ui.lines(lines.iter().map(|line| margin.clone().append(line)));
    }
}

/// A component's own name, without the folders above it.
fn short(component: &str) -> &str {
    component.rsplit('/').next().unwrap_or(component)
}

fn called(name: &str, caller: &str) -> Text {
    Text::from(name).dim(if caller == "model" { String::new() } else { format!(" by {}", short(caller)) })
}
