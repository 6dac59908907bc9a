//! What turns and background tasks have to show or ask. It is queued, since one loop owns the terminal.

use async_trait::async_trait;
use demiurge_agent::{Approval, ApprovalRequest, Delivery, FrontEnd, ToolActivity};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

pub enum Event {
    Draft(String),
    DraftReset,
    Delivery(Delivery),
    ToolStarted(String),
    /// The last lines of a running call.
    ToolOutput(String),
    ToolFinished(FinishedTool),
    Warning(String),
    Question(Question),
}

pub enum Question {
    Approve(Box<ApprovalRequest>, oneshot::Sender<Approval>),
    Clarify { question: String, choices: Vec<String>, answer: oneshot::Sender<String> },
}

pub struct FinishedTool {
    pub name: String,
    pub summary: String,
    pub arguments: Value,
    pub output: String,
    pub is_error: bool,
    pub display: crate::args::ToolDisplay,
}

pub struct Relay(pub mpsc::UnboundedSender<Event>);

impl Relay {
    fn send(&self, event: Event) {
        // Once the chat has ended, there is nobody to tell.
        let _ = self.0.send(event);
    }
}

#[async_trait]
impl FrontEnd for Relay {
    fn draft(&self, text: &str) {
        self.send(Event::Draft(text.to_owned()));
    }

    fn draft_reset(&self) {
        self.send(Event::DraftReset);
    }

    async fn deliver(&self, delivery: &Delivery) {
        self.send(Event::Delivery(delivery.clone()));
    }

    fn tool_started(&self, call: &ToolActivity<'_>) {
        self.send(Event::ToolStarted(call.summary.to_owned()));
    }

    fn tool_output(&self, lines: &str) {
        self.send(Event::ToolOutput(lines.to_owned()));
    }

    fn tool_finished(&self, call: &ToolActivity<'_>, output: &str, is_error: bool) {
        self.send(Event::ToolFinished(FinishedTool {
            name: call.name.to_owned(),
            summary: call.summary.to_owned(),
            arguments: call.arguments.clone(),
            output: output.to_owned(),
            is_error,
            display: call.display.into(),
        }));
    }

    fn warn(&self, warning: &str) {
        self.send(Event::Warning(warning.to_owned()));
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        let (answer, answered) = oneshot::channel();
        self.send(Event::Question(Question::Approve(request.clone().into(), answer)));
        answered.await.unwrap_or(Approval::Unavailable)
    }

    async fn clarify(&self, question: &str, choices: &[String]) -> Option<String> {
        let (answer, answered) = oneshot::channel();
        self.send(Event::Question(Question::Clarify {
            question: question.to_owned(),
            choices: choices.to_vec(),
            answer,
        }));
        answered.await.ok()
    }
}
