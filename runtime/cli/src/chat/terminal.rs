//! The chat at a terminal: who has the keyboard and the screen, at the prompt and during a turn.

use std::time::Duration;

use demiurge_store::Role;
use demiurge_surface::config::BusyMode;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::editor::{Completions, Editor, PROMPT, Read};
use super::events::Event;
use super::keyboard::{Key, Keyboard};
use super::{Chat, question, reminders, slash};
use crate::error::CommandResult;
use crate::transcript::show_markdown;
use crate::ui::{Text, screen};

const FRAME: Duration = Duration::from_millis(40);
/// How many of a resumed session's last messages are looked through for a reminder of where it stood.
const RECAP_MESSAGES: usize = 40;

/// What can interrupt the prompt.
enum News {
    Event(Event),
    TaskFinished,
    Reminders(Vec<demiurge_gateway::Unseen>),
}

impl Chat<'_> {
    pub(super) async fn at_terminal(&mut self, editor: &Editor) -> CommandResult {
        let ui = &self.app.ui;
        self.greet()?;
        self.app.warm(self.runtime.runner()).await?;
        let core = self.runtime.core(self.app.core_flag())?;
        let core_id = core.id.clone();
        self.runtime.hold(core);
        self.warn_of_stranded_reminders(&core_id)?;
        self.recap()?;
        let runtime = self.runtime.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = runtime.store().upkeep(runtime.home(), &runtime.config().retention) {
                tracing::warn!("{error}");
            }
        });
        let mut finished = self.runtime.finished_tasks();
        let mut was_interrupted = false;
        while !self.is_over {
            ui.line("");
            if let Some(line) = self.waiting.pop_front() {
                editor.echo(&line);
                self.enter(&line).await;
                continue;
            }
            let completions = Completions { commands: self.commands(), workspace: self.workspace().ok() };
            let news = async {
                loop {
                    tokio::select! {
                        Some(event) = self.events.recv() => return News::Event(event),
                        unseen = reminders::arrival(&self.runtime, &core_id, &self.session) => return News::Reminders(unseen),
                        session = finished.recv() => match session {
                            Ok(session) if session != self.session => {}
                            Err(RecvError::Closed) => std::future::pending().await,
                            _ => return News::TaskFinished,
                        },
                    }
                }
            };
            let (read, news) = editor.message(std::mem::take(&mut self.typed), completions, news).await?;
            let is_repeated = std::mem::take(&mut was_interrupted);
            self.view.start_afresh();
            match read {
                Read::Line(line) => _ = self.enter(&line).await,
                Read::Interrupted { was_empty: true } if !is_repeated => {
                    ui.line(Text::new().dim("Press Ctrl-C again to leave."));
                    was_interrupted = true;
                }
                Read::Interrupted { was_empty } => self.is_over = was_empty,
                Read::Ended => self.is_over = true,
                Read::Paused(typed) => {
                    // The blank line above the prompt goes with it.
                    ui.erase(1);
                    self.typed = typed;
                }
            }
            if let Some(news) = news.filter(|_| !self.is_over) {
                self.tell(editor, news).await.unwrap_or_else(|error| ui.error(&error));
            }
        }
        if self.runtime.store().read(|view| view.session(&self.session))?.is_some() {
            let core = self.app.core_flag().map(|core| format!(" --core {core}")).unwrap_or_default();
            ui.line(Text::new().dim("To go on: ").plain(format_args!("demiurge{core} --resume {}", self.session)));
        }
        Ok(())
    }

    fn greet(&self) -> CommandResult {
        let (ui, core) = (&self.app.ui, self.runtime.core(self.app.core_flag())?);
        let model = self.runtime.session_model(&core, &self.session)?;
        let title =
            Text::new().styled(self.view.accent.bold(), "Demiurge").dim(concat!(" ", env!("CARGO_PKG_VERSION")));
        ui.paragraph(0, title.dim(" · ").plain(&core.id).dim(" · ").plain(&model));
        ui.line(Text::new().dim("Workspace ").dim(self.workspace()?.display()));
        let offered = self.runtime.project(&core, demiurge_agent::Sender::local(), None)?;
        if !offered.project.is_empty() {
            let trust = if offered.trust.is_some() { "trusted" } else { "not trusted; /trust explains" };
            ui.line(Text::new().dim(format_args!("It has {} ({trust}).", offered.project.in_words())));
        }
        ui.line(Text::new().dim("/help lists commands and keys."));
        if model.provider_id == "fake" && self.app.turn_flags(Default::default()).provider.as_deref() != Some("fake") {
            ui.paragraph(0, Text::new().warn("The fake provider only echoes. `demiurge setup` connects a real model."));
        }
        Ok(())
    }

    /// Shows the last exchange of a session that has one.
    pub(super) fn recap(&self) -> CommandResult {
        let Some(editor) = &self.editor else { return Ok(()) };
        let mut messages = self.runtime.store().read(|view| view.last_messages(&self.session, RECAP_MESSAGES))?;
        messages.retain(|message| message.visible && message.role != Role::Tool && !message.text.trim().is_empty());
        let start = messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
        for message in &messages[start..] {
            self.app.ui.line("");
            match message.role {
                Role::User => {
                    editor.echo(Text::from(&message.text).shorten(screen().0.saturating_sub(PROMPT.len())).as_str())
                }
                _ => show_markdown(&self.app.ui, &message.text),
            }
        }
        Ok(())
    }

    async fn tell(&mut self, editor: &Editor, news: News) -> CommandResult {
        match news {
            News::Event(event) => {
                if let Some(question) = self.view.show(event) {
                    question::ask(editor, question, &CancellationToken::new()).await?;
                }
                self.view.settle();
            }
            News::Reminders(unseen) => self.show_reminders(unseen).await?,
            News::TaskFinished => {
                if let Some((report, idle)) = self.runtime.task_report(&self.session).await {
                    drop(idle);
                    self.view.remark(Text::new().dim("A background task has finished."));
                    self.say(&report.text, demiurge_agent::Cause::TaskReport).await?;
                }
            }
        }
        Ok(())
    }

    /// Shows what `work` does as it does it, and listens to the keyboard meanwhile.
    pub(super) async fn watch<T>(
        &mut self,
        editor: &Editor,
        cancel: &CancellationToken,
        mut work: JoinHandle<T>,
    ) -> CommandResult<T> {
        let ended = self.follow(editor, cancel, &mut work).await;
        self.view.settle();
        if ended.is_err() && !work.is_finished() {
            // The terminal has gone, and the turn must still record how it ended.
            cancel.cancel();
            self.is_over = true;
            let _ = work.await;
        }
        ended
    }

    async fn follow<T>(
        &mut self,
        editor: &Editor,
        cancel: &CancellationToken,
        work: &mut JoinHandle<T>,
    ) -> CommandResult<T> {
        let keyboard = Keyboard::take()?;
        let mut frames = tokio::time::interval_at(tokio::time::Instant::now() + FRAME, FRAME);
        frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                // Every event is shown before the end is noticed.
                biased;
                _ = frames.tick() => {
                    self.listen(&keyboard, cancel)?;
                    self.view.refresh(self.waiting.iter(), &self.typed, cancel.is_cancelled());
                }
                Some(event) = self.events.recv() => {
                    if let Some(question) = self.view.show(event) {
                        self.listen(&keyboard, cancel)?;
                        question::ask(editor, question, cancel).await?;
                        keyboard.resume()?;
                    }
                }
                ended = &mut *work => {
                    while let Ok(event) = self.events.try_recv() {
                        if let Some(question) = self.view.show(event) {
                            question::ask(editor, question, cancel).await?;
                        }
                    }
                    return Ok(ended?);
                }
            }
        }
    }

    fn listen(&mut self, keyboard: &Keyboard, cancel: &CancellationToken) -> CommandResult {
        while let Some(key) = keyboard.poll(&mut self.typed)? {
            let Key::Line(line) = key else {
                self.waiting.clear();
                cancel.cancel();
                continue;
            };
            match slash::split(&line).map(|(name, _)| name).as_deref() {
                Some("stop" | "interrupt") => {
                    cancel.cancel();
                    continue;
                }
                Some("exit" | "quit") | None if self.busy_mode == BusyMode::Interrupt => cancel.cancel(),
                _ => {}
            }
            self.waiting.push_back(line);
        }
        Ok(())
    }
}
