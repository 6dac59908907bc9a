//! What the chat shows of a turn: lasting lines for deliveries and tools, and the draft and spinner under them.

use std::time::Duration;

use anstyle::Style;
use demiurge_agent::{Delivery, DeliveryKind, TurnReport};
use demiurge_surface::config::UiConfig;

use super::editor::{PROMPT, theme};
use super::events::{Event, FinishedTool, Question};
use crate::args::ToolDisplay;
use crate::transcript::show_delivery;
use crate::ui::{Progress, Text, Ui, markdown, screen};

const THINKING: &str = "Thinking";
/// Of a tool's output, with `--tool-display full`.
const MOST_OUTPUT_LINES: usize = 40;
/// Of a call that is running, and of one that has failed.
const LAST_LINES: usize = 12;
const MOST_ROWS: usize = 3;

pub struct View {
    ui: Ui,
    pub tool_display: ToolDisplay,
    pub accent: Style,
    activity: String,
    /// The end of what the running call has printed.
    printed: String,
    draft: String,
    /// The draft laid out, until it changes.
    draft_lines: Option<Vec<Text>>,
    live: Option<Progress>,
    /// Whether the last thing shown was a message, which a blank line sets off from whatever follows.
    after_message: bool,
}

impl View {
    pub fn new(ui: Ui, tool_display: ToolDisplay, config: &UiConfig) -> Self {
        let accent = theme(config.demiurge_theme_color);
        let (activity, draft) = (THINKING.to_owned(), String::new());
        Self {
            ui,
            tool_display,
            accent,
            activity,
            printed: String::new(),
            draft,
            draft_lines: None,
            live: None,
            after_message: true,
        }
    }

    /// Shows an event, or hands it back if it needs an answer.
    pub fn show(&mut self, event: Event) -> Option<Question> {
        match event {
            Event::Draft(text) => {
                self.draft.push_str(&text);
                self.draft_lines = None;
            }
            Event::DraftReset => self.drop_draft(),
            Event::Delivery(delivery) => self.deliver(&delivery),
            Event::ToolStarted(activity) => {
                self.drop_draft();
                self.activity = activity;
            }
            Event::ToolOutput(lines) => self.printed = lines,
            Event::ToolFinished(tool) => {
                THINKING.clone_into(&mut self.activity);
                let printed = std::mem::take(&mut self.printed);
                self.live.iter().for_each(|live| live.set_above(&[]));
                self.show_tool(&tool, &printed);
            }
            Event::Warning(warning) => {
                self.space(false);
                self.ui.warn(warning);
            }
            Event::Question(question) => {
                self.live = None;
                self.after_message = true;
                return Some(question);
            }
        }
        None
    }

    /// Redraws the transient part, with what the user has typed or queued meanwhile.
    pub fn refresh(&mut self, waiting: impl Iterator<Item = impl AsRef<str>>, typed: &str, is_cancelling: bool) {
        let (columns, rows) = screen();
        let lay_out = || markdown(&self.draft, columns).iter().flat_map(|line| line.wrap(columns)).collect();
        let draft = self.draft_lines.get_or_insert_with(lay_out);
        let printed = if self.tool_display == ToolDisplay::Quiet { "" } else { &self.printed };
        let mut below: Vec<_> = last_lines(printed).iter().map(|line| indented(line).shorten(columns)).collect();
        below.extend(waiting.map(|line| Text::new().dim("next: ").dim(line.as_ref()).shorten(columns)));
        if !typed.is_empty() {
            below.extend(Text::from(PROMPT).plain(typed).wrap(columns));
        }
        // Lines that scrolled off the screen could not be taken back, so only the draft's end is shown.
        let mut lines: Vec<Text> = draft.iter().chain(&below).rev().take(rows.saturating_sub(3)).cloned().collect();
        lines.push(Text::new());
        lines.reverse();
        let label = if is_cancelling {
            "Cancelling"
        } else if self.draft.is_empty() {
            &self.activity
        } else {
            "Writing"
        };
        let live = self.live.get_or_insert_with(|| self.ui.progress_after(Duration::ZERO, ""));
        live.set_above(&lines);
        live.set(Text::from(label).shorten(columns.saturating_sub(28)).dim(" · Ctrl-C cancels ·"));
    }

    /// Takes the transient part away, at the end of a turn.
    pub fn settle(&mut self) {
        self.live = None;
        self.printed.clear();
        self.drop_draft();
        THINKING.clone_into(&mut self.activity);
    }

    /// Says how a turn ended, where its deliveries do not.
    pub fn conclude(&mut self, report: &TurnReport) {
        if report.cancelled {
            self.remark(Text::new().warn("Cancelled."));
        } else if !report.ok {
            self.space(false);
        } else if report.deliveries.is_empty() {
            let why = if report.response.trim().is_empty() {
                "The model gave no reply."
            } else {
                "No output slot sent the reply."
            };
            self.remark(Text::new().dim(why));
        }
    }

    pub fn remark(&mut self, text: Text) {
        self.space(false);
        self.ui.line(text);
    }

    /// After the prompt.
    pub fn start_afresh(&mut self) {
        self.after_message = true;
    }

    /// Leaves a blank line before a message and after one, but not between two remarks.
    fn space(&mut self, is_message: bool) {
        if std::mem::replace(&mut self.after_message, is_message) || is_message {
            self.ui.line("");
        }
    }

    fn drop_draft(&mut self) {
        self.draft.clear();
        self.draft_lines = None;
        if let Some(live) = &self.live {
            live.set_above(&[]);
        }
    }

    fn deliver(&mut self, delivery: &Delivery) {
        let is_message = delivery.kind == DeliveryKind::Message;
        if is_message {
            self.drop_draft();
        }
        self.space(is_message);
        show_delivery(&self.ui, delivery);
    }

    fn show_tool(&mut self, tool: &FinishedTool, printed: &str) {
        // The user's `quiet` or `full` holds for every tool, and a tool's `quiet` does not hide its failure.
        let is_tools_choice =
            self.tool_display == ToolDisplay::Summary && !(tool.is_error && tool.display == ToolDisplay::Quiet);
        let display = if is_tools_choice { tool.display } else { self.tool_display };
        if display == ToolDisplay::Quiet {
            return;
        }
        self.space(false);
        let columns = screen().0;
        let mark = if tool.is_error { Text::new().bad("✗ ") } else { Text::new().styled(self.accent, "● ") };
        // A call that failed before it had a summary is known by its file.
        let path = tool.arguments["path"].as_str().filter(|_| tool.summary == tool.name);
        self.ui.line(mark.bold(&tool.name).dim(" · ").plain(path.unwrap_or(&tool.summary)).shorten(columns));
        let output = tool.output.trim();
        let count = output.lines().count();
        let most = if display == ToolDisplay::Full { MOST_OUTPUT_LINES } else { 1 };
        let shown = output.lines().take(most).map(indented);
        if display == ToolDisplay::Full {
            self.ui.paragraph(2, Text::new().dim(&tool.arguments));
            self.ui.lines(shown.map(|line| line.shorten(columns)));
            self.ui.lines((count > most).then(|| Text::new().dim(format_args!("  … and {} more lines", count - most))));
        } else if tool.is_error {
            output.lines().take(1).for_each(|line| self.show_wrapped(line));
        } else {
            let more = if count > 1 { format!(" (+{} more)", count - 1) } else { String::new() };
            self.ui.lines(shown.map(|line| line.shorten(columns.saturating_sub(more.len())).dim(&more)));
        }
        if tool.is_error && count > most {
            // What a command printed has its two streams in their true order, which its result has not.
            let rest = output.lines().skip(most).collect::<Vec<_>>().join("\n");
            last_lines(if printed.is_empty() { &rest } else { printed })
                .iter()
                .for_each(|line| self.show_wrapped(line));
        }
    }

    /// The cause of a failure is often at the end of a long line, so such a line gets a few rows.
    fn show_wrapped(&self, line: &str) {
        let rows = Text::new().dim(line).wrap(screen().0.saturating_sub(2));
        self.ui.lines(rows.iter().take(MOST_ROWS).map(|row| Text::new().dim("  ").append(row)));
    }
}

fn indented(line: &str) -> Text {
    Text::new().dim("  ").dim(line.replace('\t', "  "))
}

/// The end of a program's output without its colours, and of a line that it drew again and again only the last state.
fn last_lines(output: &str) -> Vec<String> {
    let drawn = output.lines().rev().filter_map(|line| line.rsplit('\r').find(|state| !state.trim().is_empty()));
    let mut lines: Vec<_> = drawn.take(LAST_LINES).map(|line| anstream::adapter::strip_str(line).to_string()).collect();
    lines.reverse();
    lines
}
