//! The one way out to standard output and standard error. It keeps `--json` to one value, honours `NO_COLOR`,
//! survives a closed pipe, and writes only [`Text`], which cannot hold a control character.

mod ask;
mod markdown;
mod progress;
mod table;
pub mod text;

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::Serialize;

pub use self::markdown::markdown;
pub use self::progress::Progress;
pub use self::table::Table;
pub use self::text::{Text, clean};
use crate::error::{CommandError, CommandResult};

/// Where in the log a command's own remarks, warnings and errors are, when the log is JSON.
pub const LOG_TARGET: &str = "demiurge::command";

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Out,
    Err,
}

impl Stream {
    fn is_terminal(self) -> bool {
        match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        }
    }
}

#[derive(Clone)]
pub struct Ui(Arc<Shared>);

struct Shared {
    json: bool,
    colour_out: bool,
    colour_err: bool,
    is_log_json: AtomicBool,
    reported: Mutex<bool>,
    /// The first failure to write standard output, such as a full disk or a closed pipe.
    lost: Mutex<Option<io::Error>>,
}

impl Ui {
    pub fn new(json: bool) -> Self {
        let never = anstream::ColorChoice::Never;
        Self(Arc::new(Shared {
            json,
            colour_out: anstream::AutoStream::choice(&io::stdout()) != never,
            colour_err: anstream::AutoStream::choice(&io::stderr()) != never,
            is_log_json: AtomicBool::new(false),
            reported: Mutex::new(false),
            lost: Mutex::new(None),
        }))
    }

    pub fn is_json(&self) -> bool {
        self.0.json
    }

    pub fn has_colour(&self) -> bool {
        self.0.colour_err
    }

    /// Clears the terminal's current row, and `above` rows over it.
    pub fn erase(&self, above: usize) {
        self.write(Stream::Err, format!("\r{}\x1b[J", "\x1b[A".repeat(above)).as_bytes());
    }

    /// The terminal's columns, if standard output is one.
    pub fn width(&self) -> Option<usize> {
        Stream::Out.is_terminal().then(|| screen().0)
    }

    /// A command's result: `value` with `--json`, and otherwise whatever `for_people` prints.
    pub fn report(&self, value: &impl Serialize, for_people: impl FnOnce(&Ui)) -> CommandResult {
        if self.is_json() {
            let json = serde_json::to_string_pretty(value)?;
            if !std::mem::replace(&mut *self.0.reported.lock(), true) {
                self.write(Stream::Out, (escape_json(&json) + "\n").as_bytes());
            }
        } else {
            for_people(self);
        }
        Ok(())
    }

    /// Leaves standard output to a protocol. Even with `--json`, the outcome and any error then go to standard error.
    pub fn reserve_output(&self) {
        *self.0.reported.lock() = true;
    }

    /// One line of a stream of JSON values, which then stands for the command's one value.
    pub fn json_line(&self, json: &str) {
        *self.0.reported.lock() = true;
        self.write(Stream::Out, (escape_json(json) + "\n").as_bytes());
    }

    /// Whether standard output can no longer be written, so that a command that would go on for ever can stop.
    pub fn is_output_closed(&self) -> bool {
        self.0.lost.lock().is_some()
    }

    /// One or more lines on standard output; nothing with `--json`.
    pub fn line(&self, text: impl Into<Text>) {
        self.lines([text.into()]);
    }

    pub fn lines(&self, lines: impl IntoIterator<Item = Text>) {
        if !self.is_json() {
            let text: String = lines.into_iter().map(|line| self.render(Stream::Out, &line) + "\n").collect();
            self.write(Stream::Out, text.as_bytes());
        }
    }

    /// Prose, indented, and wrapped if standard output is a terminal.
    pub fn paragraph(&self, indent: usize, text: impl Into<Text>) {
        let lines = text.into().wrap(self.width().map_or(usize::MAX, |width| width.saturating_sub(indent)));
        let margin = Text::from(" ".repeat(indent));
        self.lines(lines.into_iter().map(|line| if line.is_empty() { line } else { margin.clone().append(&line) }));
    }

    pub fn table(&self, table: &Table) {
        self.lines(table.lines(self.width()));
    }

    /// A file's worth of text, such as an export: exact when redirected, cleaned on a terminal; nothing with `--json`.
    pub fn document(&self, text: &str) {
        match (self.is_json(), Stream::Out.is_terminal()) {
            (true, _) => {}
            (false, true) => self.write(Stream::Out, clean(text).as_bytes()),
            (false, false) => self.write(Stream::Out, text.as_bytes()),
        }
    }

    /// For a log in JSON, whose reader expects nothing else on standard error.
    pub fn remark_through_log(&self) {
        self.0.is_log_json.store(true, Ordering::Relaxed);
    }

    fn is_log_json(&self) -> bool {
        self.0.is_log_json.load(Ordering::Relaxed)
    }

    pub fn log_entry(&self, entry: &str) {
        if self.is_log_json() {
            self.write(Stream::Err, (escape_json(entry) + "\n").as_bytes());
        } else {
            // Indented, the later lines of a guest's text cannot pass for entries.
            self.note(entry.replace('\n', "\n    "));
        }
    }

    /// A remark on standard error, which is no part of the result.
    pub fn note(&self, text: impl Into<Text>) {
        if self.is_log_json() {
            return tracing::info!(target: LOG_TARGET, "{}", Into::<Text>::into(text));
        }
        self.write(Stream::Err, (self.render(Stream::Err, &text.into()) + "\n").as_bytes());
    }

    pub fn warn(&self, text: impl Into<Text>) {
        if self.is_log_json() {
            return tracing::warn!(target: LOG_TARGET, "{}", Into::<Text>::into(text));
        }
        let warning = Text::new().styled(text::WARN.bold(), "warning: ").append(&text.into());
        let width = if Stream::Err.is_terminal() { screen().0 } else { usize::MAX };
        warning.wrap(width).into_iter().for_each(|line| self.note(line));
    }

    /// Shows an error and its hints on standard error.
    pub fn error(&self, error: &CommandError) {
        if let Some(message) = error.message() {
            if self.is_log_json() {
                return tracing::error!(target: LOG_TARGET, hints = error.hints.join("; "), "{}", message.trim_end());
            }
            self.note(Text::new().styled(text::BAD.bold(), "error: ").plain(message.trim_end()));
        }
        for hint in &error.hints {
            self.note(Text::new().styled(text::ACCENT.bold(), "hint: ").plain(hint));
        }
    }

    /// Ends a command: says why it failed, sees that `--json` gave a value, and returns the exit code.
    pub fn finish(&self, result: CommandResult) -> u8 {
        progress::clear();
        let owes_json = self.is_json() && !*self.0.reported.lock();
        match &result {
            Ok(()) if owes_json => drop(self.report(&serde_json::json!({"ok": true}), |_| {})),
            Ok(()) => {}
            Err(error) if owes_json => {
                let (message, kind, hints) = (error.message(), error.kind, &error.hints);
                let value = serde_json::json!({"ok": false, "error": message, "kind": kind, "hints": hints});
                drop(self.report(&value, |_| {}));
            }
            Err(error) => self.error(error),
        }
        // A reader that has gone, like `head`, is no failure of the work.
        let lost = self.0.lost.lock().take().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        match (result, lost) {
            (Err(error), _) => error.kind.exit_code(),
            (Ok(()), None) => 0,
            (Ok(()), Some(error)) => self.finish(Err(format!("cannot write standard output: {error}").into())),
        }
    }

    fn render(&self, stream: Stream, text: &Text) -> String {
        let colour = if stream == Stream::Out { self.0.colour_out } else { self.0.colour_err };
        if colour { text.ansi() } else { text.to_string() }
    }

    fn write(&self, stream: Stream, bytes: &[u8]) {
        let written = progress::suspended(|| match stream {
            Stream::Out => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Stream::Err => io::stderr().write_all(bytes).or(Ok(())),
        });
        if let Err(error) = written {
            self.0.lost.lock().get_or_insert(error);
        }
    }
}

/// The terminal's columns and rows.
pub fn screen() -> (usize, usize) {
    match crossterm::terminal::window_size() {
        Ok(size) if size.columns > 0 && size.rows > 0 => (size.columns.into(), size.rows.into()),
        _ => (80, 24),
    }
}

/// JSON escapes only the C0 controls by itself. The rest can only occur inside strings, where an escape means the same.
fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if text::is_unsafe(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
