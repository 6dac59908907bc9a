//! Reading a line at the terminal, with editing, history and completion of slash commands and of `@path`.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use demiurge_surface::Home;
use demiurge_surface::config::{self, Align, UiConfig};
use reedline::{
    Color, ColumnarMenu, Completer, CompletionResult, EditCommand, Emacs, FileBackedHistory, Highlighter, KeyCode,
    KeyModifiers, MenuBuilder, Prompt, PromptEditMode, PromptHistorySearch, Reedline, ReedlineEvent, ReedlineMenu,
    Signal, Span, StyledText, Suggestion,
};
use unicode_width::UnicodeWidthStr;

use crate::mentions;
use crate::ui::{Text, Ui, screen};

const HISTORY_LINES: usize = 1000;
const MENU: &str = "commands";
pub const PROMPT: &str = "› ";

pub fn theme(config::Color(red, green, blue): config::Color) -> anstyle::Style {
    anstyle::RgbColor(red, green, blue).on_default()
}

pub enum Read {
    Line(String),
    /// Ctrl-C, and whether the line was empty.
    Interrupted {
        was_empty: bool,
    },
    /// Ctrl-D.
    Ended,
    /// Something else needed the terminal; this much had been typed.
    Paused(String),
}

#[derive(Clone)]
pub struct Editor {
    pub ui: Ui,
    history: PathBuf,
    colour: config::Color,
    align: Align,
}

impl Editor {
    pub fn new(ui: Ui, home: &Home, config: &UiConfig) -> Self {
        let history = home.runtime_dir().join("chat-history");
        Self { ui, history, colour: config.user_theme_color, align: config.user_message_align }
    }

    /// Shows a line of the user's as if it had just been entered.
    pub fn echo(&self, line: &str) {
        let columns = screen().0;
        let lines = Text::new().styled(theme(self.colour).bold(), PROMPT).plain(line).wrap(columns);
        let widest = lines.iter().map(Text::width).max().unwrap_or(0);
        let margin = " ".repeat(if self.align == Align::Right { columns.saturating_sub(widest) } else { 0 });
        self.ui.lines(lines.iter().map(|line| Text::from(&margin).append(line)));
    }

    /// Reads a message, starting from `typed`. If `wake` ends first, its value is returned too.
    pub async fn message<T>(
        &self,
        typed: String,
        completions: Completions,
        wake: impl Future<Output = T>,
    ) -> io::Result<(Read, Option<T>)> {
        let menu = ColumnarMenu::default().with_name(MENU).with_marker("");
        let mut editor = self
            .editor()
            .with_completer(Box::new(completions))
            .with_menu(ReedlineMenu::EngineCompleter(Box::new(menu)))
            .with_quick_completions(true)
            .with_partial_completions(true)
            .with_history_exclusion_prefix(Some(" ".into()));
        match FileBackedHistory::with_file(HISTORY_LINES, self.history.clone()) {
            Ok(history) => editor = editor.with_history(Box::new(history)),
            Err(error) => tracing::info!("no line history in {}: {error}", self.history.display()),
        }
        editor.run_edit_commands(&[EditCommand::InsertString(typed)]);
        let (read, woken) = self.read(editor, PROMPT, wake).await?;
        if let (Read::Line(line), Align::Right) = (&read, self.align) {
            self.ui.erase(rows(PROMPT, line));
            self.echo(line);
        }
        Ok((read, woken))
    }

    /// Reads the answer to a question, which stays out of the history.
    pub async fn answer(&self, prompt: &'static str, wake: impl Future<Output = ()>) -> io::Result<Read> {
        Ok(self.read(self.editor(), prompt, wake).await?.0)
    }

    fn editor(&self) -> Reedline {
        let mut keys = reedline::default_emacs_keybindings();
        let complete = ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext]);
        keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, complete);
        keys.add_binding(KeyModifiers::ALT, KeyCode::Enter, ReedlineEvent::Edit(vec![EditCommand::InsertNewline]));
        Reedline::create()
            .with_edit_mode(Box::new(Emacs::new(keys)))
            .with_highlighter(Box::new(Unstyled))
            .with_ansi_colors(self.ui.has_colour())
            .use_bracketed_paste(true)
    }

    async fn read<T>(
        &self,
        editor: Reedline,
        text: &'static str,
        wake: impl Future<Output = T>,
    ) -> io::Result<(Read, Option<T>)> {
        let pause = Arc::new(AtomicBool::new(false));
        let mut editor = editor.with_break_signal(pause.clone());
        let config::Color(red, green, blue) = self.colour;
        let (prompt, ui) = (Marker { text, colour: Color::Rgb(red, green, blue) }, self.ui.clone());
        let mut reading = tokio::task::spawn_blocking(move || {
            Ok::<_, io::Error>(match editor.read_line(&prompt)? {
                Signal::Success(line) => Read::Line(line),
                Signal::CtrlC(line) => Read::Interrupted { was_empty: line.is_empty() },
                Signal::ExternalBreak(typed) => {
                    ui.erase(rows(text, typed.get(..editor.current_insertion_point()).unwrap_or_default()) - 1);
                    Read::Paused(typed)
                }
                _ => Read::Ended,
            })
        });
        tokio::select! {
            read = &mut reading => Ok((read??, None)),
            woken = wake => {
                pause.store(true, Ordering::Relaxed);
                Ok((reading.await??, Some(woken)))
            }
        }
    }
}

/// The rows that `typed` takes on screen after `prompt`.
fn rows(prompt: &str, typed: &str) -> usize {
    let columns = screen().0;
    typed.split('\n').map(|line| (prompt.width() + line.width()) / columns + 1).sum()
}

struct Marker {
    text: &'static str,
    colour: Color,
}

impl Prompt for Marker {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        self.text.into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _mode: PromptEditMode) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "  ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("(search: {}) ", search.term).into()
    }

    fn get_prompt_color(&self) -> Color {
        self.colour
    }
}

/// The editor's own highlighter paints text white, which a light terminal cannot show.
struct Unstyled;

impl Highlighter for Unstyled {
    fn highlight(&self, line: &str, _cursor: usize) -> StyledText {
        StyledText { buffer: vec![(Default::default(), line.to_owned())] }
    }
}

/// What Tab can complete.
pub struct Completions {
    /// The name and summary of each.
    pub commands: Vec<(String, String)>,
    pub workspace: Option<PathBuf>,
}

impl Completer for Completions {
    fn complete(&mut self, line: &str, cursor: usize) -> CompletionResult {
        let typed = line.get(..cursor).unwrap_or_default();
        if let Some((at, paths)) = self.workspace.as_ref().and_then(|folder| mentions::completions(typed, folder)) {
            let suggestions = paths.into_iter().map(|value| Suggestion {
                append_whitespace: !value.ends_with('/'),
                value,
                span: Span::new(at, cursor),
                ..Suggestion::default()
            });
            return CompletionResult::fresh(suggestions.collect::<Vec<_>>());
        }
        let typed = typed.strip_prefix('/');
        let matching = self.commands.iter().filter(|(name, _)| typed.is_some_and(|typed| name.starts_with(typed)));
        let suggestions = matching.map(|(name, summary)| Suggestion {
            value: format!("/{name}"),
            description: Some(summary.to_owned()),
            span: Span::new(0, cursor),
            append_whitespace: true,
            ..Suggestion::default()
        });
        CompletionResult::fresh(suggestions.collect::<Vec<_>>())
    }
}
