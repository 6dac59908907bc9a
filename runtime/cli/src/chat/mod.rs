//! The chat: a conversation of turns and slash commands, read from a terminal or, line by line, from a pipe.

mod editor;
mod events;
mod keyboard;
mod question;
mod reminders;
mod slash;
mod terminal;
mod view;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use demiurge_agent::{Attachment, Cause, CommandReply, Conversation, FrontEnd, Runtime, Sender, TurnRequest};
use demiurge_surface::config::BusyMode;
use tokio::io::AsyncBufReadExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::editor::Editor;
use self::events::{Event, Relay};
use self::keyboard::Modes;
use self::view::View;
use crate::app::App;
use crate::args::{SessionFlags, TurnFlags};
use crate::error::{CommandError, CommandResult};
use crate::mentions;
use crate::transcript::{Printer, cancel_on_interrupt, told_to_end};

struct Chat<'a> {
    app: &'a App,
    runtime: Runtime,
    session: String,
    approved_tools: Vec<String>,
    /// For the next message.
    attachments: Vec<Attachment>,
    busy_mode: BusyMode,
    is_over: bool,
    /// `None` when the chat is not at a terminal.
    editor: Option<Editor>,
    view: View,
    relay: Arc<Relay>,
    events: mpsc::UnboundedReceiver<Event>,
    /// Lines that were entered during a turn.
    waiting: VecDeque<String>,
    /// The start of a line that has not been entered yet.
    typed: String,
}

pub async fn run(app: &App) -> CommandResult {
    if app.ui.is_json() {
        return Err(CommandError::usage("the chat has no JSON form").hint("`demiurge run --json TEXT` runs one turn"));
    }
    let runtime = app.runtime_here(TurnFlags::default())?;
    let core = runtime.core(app.core_flag())?;
    let flags = app.session_flags(SessionFlags::default());
    let session = flags.session(&runtime, &core.id)?.unwrap_or_else(demiurge_agent::new_session_id);
    let config = runtime.config();
    let (sender, events) = mpsc::unbounded_channel();
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let at_terminal = app.ui.is_interactive() && app.ui.width().is_some() && !is_dumb;
    let mut chat = Chat {
        app,
        session,
        approved_tools: flags.approve,
        attachments: Vec::new(),
        busy_mode: config.channel.busy_mode,
        is_over: false,
        editor: at_terminal.then(|| Editor::new(app.ui.clone(), runtime.home(), &config.ui)),
        view: View::new(app.ui.clone(), app.tool_display().unwrap_or(core.tool_display().into()), &config.ui),
        relay: Arc::new(Relay(sender)),
        events,
        waiting: VecDeque::new(),
        typed: String::new(),
        runtime: runtime.clone(),
    };
    // If the chat is ended from outside, the line editor has no chance to give the terminal its modes back.
    let _modes = at_terminal.then(Modes::keep).transpose()?;
    let conversation = async {
        match chat.editor.clone() {
            Some(editor) => chat.at_terminal(&editor).await,
            None => chat.through_pipe().await,
        }
    };
    let result = tokio::select! {
        result = conversation => result,
        () = told_to_end() => Err(CommandError::reported()),
    };
    runtime.shutdown().await;
    result
}

impl Chat<'_> {
    /// No prompt, draft or question. It reads to the end, and fails if any line did.
    async fn through_pipe(&mut self) -> CommandResult {
        let mut lines = tokio::io::BufReader::new(tokio::io::stdin()).split(b'\n');
        let mut all_went_well = true;
        while !self.is_over {
            let line = tokio::select! {
                line = lines.next_segment() => line?,
                _ = tokio::signal::ctrl_c() => return Err("interrupted".into()),
            };
            let Some(line) = line else { break };
            let line = String::from_utf8_lossy(&line);
            all_went_well &= self.enter(line.trim_start_matches('\u{feff}').trim_end_matches('\r')).await;
        }
        self.runtime.wait_for_children().await;
        if all_went_well { Ok(()) } else { Err(CommandError::reported()) }
    }

    /// Acts on a line, and says whether that went well. A failure is shown, and the chat goes on.
    async fn enter(&mut self, line: &str) -> bool {
        let result = match slash::split(line) {
            Some((name, rest)) if name == "queue" && !rest.is_empty() => self.say(rest, Cause::Person).await,
            _ if self.is_cores_command(line) => self.say(line, Cause::Person).await,
            Some((name, rest)) => self.command(&name, rest).await,
            None if line.trim().is_empty() => Ok(()),
            None => self.say(line, Cause::Person).await,
        };
        result.inspect_err(|error| self.app.ui.error(error)).is_ok()
    }

    async fn say(&mut self, text: &str, cause: Cause) -> CommandResult {
        // Asked for afresh, so that an edit to the core takes effect in the next turn.
        let mut request = TurnRequest::new(self.runtime.core(self.app.core_flag())?, text);
        request.cause = cause;
        request.is_command = self.is_cores_command(text);
        request.attachments = std::mem::take(&mut self.attachments);
        if cause == Cause::Person && text.contains('@') {
            mentions::attach(&self.app.ui, text, &self.runtime, &mut request)?;
        }
        self.turn(request).await
    }

    async fn turn(&mut self, mut request: TurnRequest) -> CommandResult {
        request.session = Some(self.session.clone());
        request.is_chat = true;
        request.approved_tools = self.approved_tools.clone();
        let (runtime, cancel, front) = (self.runtime.clone(), request.cancel.clone(), self.front_end());
        let report = self.attend(&cancel, async move { runtime.turn(request, front).await }).await?;
        if self.editor.is_some() {
            self.view.conclude(&report);
        }
        match report.error {
            Some(error) if !(report.cancelled && self.editor.is_some()) => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn shared_command(&mut self, line: String) -> CommandResult<Option<CommandReply>> {
        let (runtime, cancel) = (self.runtime.clone(), CancellationToken::new());
        let conversation = Conversation {
            workspace: None,
            mcp_servers: Default::default(),
            core: runtime.core(self.app.core_flag())?,
            session: self.session.clone(),
            sender: Sender::local(),
            front: self.front_end(),
            cancel: cancel.clone(),
        };
        self.attend(&cancel, async move { runtime.command(&conversation, line.trim_end()).await }).await
    }

    fn workspace(&self) -> CommandResult<PathBuf> {
        Ok(self.runtime.workspace(&*self.runtime.core(self.app.core_flag())?)?.path)
    }

    fn front_end(&self) -> Arc<dyn FrontEnd> {
        if self.editor.is_some() { self.relay.clone() } else { Printer::new(&self.app.ui) }
    }

    /// Sees `work` to its end, which the user can hasten through `cancel`.
    async fn attend<T: Send + 'static>(
        &mut self,
        cancel: &CancellationToken,
        work: impl Future<Output = T> + Send + 'static,
    ) -> CommandResult<T> {
        match self.editor.clone() {
            Some(editor) => self.watch(&editor, cancel, tokio::spawn(work)).await,
            None => Ok(cancel_on_interrupt(cancel, work).await),
        }
    }
}
