//! How a turn's deliveries are printed, and the front end that only prints: that of `run` and of a piped chat.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_agent::{
    Approval, ApprovalRequest, Attachment, AttachmentContent, Delivery, DeliveryKind, FrontEnd, ToolActivity,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{CommandError, CommandResult};
use crate::ui::{Progress, Text, Ui, markdown};

/// Markdown is laid out on a terminal, and left as it is for a program.
pub fn show_markdown(ui: &Ui, text: &str) {
    match ui.width() {
        Some(width) => ui.lines(markdown(text, width)),
        None => ui.line(text.trim_end_matches('\n')),
    }
}

/// Messages go to standard output; progress and notices, being no part of the answer, to standard error.
pub fn show_delivery(ui: &Ui, delivery: &Delivery) {
    match delivery.kind {
        DeliveryKind::Message if delivery.text.is_empty() => {}
        DeliveryKind::Message => show_markdown(ui, &delivery.text),
        DeliveryKind::Progress | DeliveryKind::Notice => ui.note(Text::new().dim(&delivery.text)),
    }
    for artifact in &delivery.artifacts {
        let path = artifact.path.as_ref().map(|path| path.display().to_string());
        let place = path.as_ref().or(artifact.url.as_ref()).unwrap_or(&artifact.filename);
        ui.line(Text::new().dim(format_args!("[{}] ", artifact.media_type)).plain(place));
    }
}

pub struct Printer {
    ui: Ui,
    progress: Progress,
}

impl Printer {
    pub fn new(ui: &Ui) -> Arc<Self> {
        Arc::new(Self { ui: ui.clone(), progress: ui.progress("Working") })
    }
}

/// Waits for SIGTERM, or for the terminal to close. Heeding these lets the commands that a turn started be stopped too.
pub async fn told_to_end() {
    match (signal(SignalKind::terminate()), signal(SignalKind::hangup())) {
        // `nohup` asks for a hang-up to be ignored, and also takes the terminal off standard output.
        (Ok(mut terminate), Ok(mut hangup)) => tokio::select! {
            _ = terminate.recv() => {}
            _ = hangup.recv(), if std::io::stdout().is_terminal() => {}
        },
        _ => std::future::pending().await,
    }
}

/// Awaits `work`. Ctrl-C or SIGTERM cancels it, and a second one stops waiting for it to wind up.
pub async fn cancel_on_interrupt<T>(cancel: &CancellationToken, work: impl Future<Output = T>) -> T {
    let cancel = cancel.clone();
    let _interrupts = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok(()) = tokio::signal::ctrl_c() => {}
                () = told_to_end() => {}
            }
            if cancel.is_cancelled() {
                std::process::exit(1);
            }
            cancel.cancel();
        }
    }));
    work.await
}

/// A file that the user names, checked before the turn starts.
pub fn attachment(path: &Path) -> CommandResult<Attachment> {
    let refuse = |cause: String| CommandError::failed(format!("cannot attach {}: {cause}", path.display()));
    let file = path.canonicalize().map_err(|error| refuse(error.to_string()))?;
    if !file.is_file() {
        return Err(refuse("it is not a file".into()));
    }
    Ok(Attachment { content: AttachmentContent::File(file), ..Attachment::from_file(path.to_owned()) })
}

#[async_trait]
impl FrontEnd for Printer {
    async fn deliver(&self, delivery: &Delivery) {
        if !self.ui.is_json() {
            show_delivery(&self.ui, delivery);
        }
    }

    fn tool_started(&self, call: &ToolActivity<'_>) {
        self.progress.set(call.summary);
    }

    fn tool_finished(&self, _call: &ToolActivity<'_>, _output: &str, _is_error: bool) {
        self.progress.set("Working");
    }

    fn warn(&self, warning: &str) {
        self.ui.warn(warning);
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        let tool = &request.tool;
        // The turn itself warns of a server that it goes without.
        if !tool.starts_with("mcp.connect:") {
            let flag = if request.is_forced { String::new() } else { format!(" For one run, pass --approve {tool}") };
            self.ui.warn(request.refusal() + &flag);
        }
        Approval::Unavailable
    }
}
