//! A turn's front end: what it shows becomes the session's updates, and its approvals become permission requests.

use agent_client_protocol::v1::schema::{
    ContentBlock, ImageContent, Plan, PlanEntry, PlanEntryPriority, PlanEntryStatus, RequestPermissionOutcome,
    RequestPermissionRequest, ResourceLink, SessionUpdate, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields,
};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use demiurge_agent::{
    Addition, Approval, ApprovalRequest, Artifact, ArtifactKind, CutShort, Delivery, DeliveryKind, FrontEnd,
    ReplyStream, Runtime, ToolActivity, TurnReport,
};
use demiurge_store::{Todo, new_id};
use demiurge_surface::manifest::ToolDisplay;
use parking_lot::Mutex;
use url::Url;

use super::cards;
use super::editor::Editor;

/// A larger picture is sent as a link to its file.
const LARGEST_PICTURE: u64 = 8 << 20;
const VOIDED: &str = "\n\n*The reply broke off here, so the text above is void.*";

pub(super) struct Relay {
    editor: Editor,
    runtime: Runtime,
    /// As the store knows it.
    session: String,
    reply: Mutex<ReplyStream>,
    /// The model's calls run one at a time.
    running: Mutex<Option<ToolCallId>>,
    asked: Mutex<Option<Asked>>,
    outcome: Mutex<Result<Option<CutShort>, String>>,
}

/// The card of the latest question. If it was about a call of the model's, that call starts next and keeps the card.
struct Asked {
    id: ToolCallId,
    tool: String,
    summary: String,
    is_approved: bool,
}

impl Relay {
    pub fn new(editor: Editor, runtime: Runtime, session: String) -> Self {
        let (reply, running, asked) = Default::default();
        Self { editor, runtime, session, reply, running, asked, outcome: Mutex::new(Ok(None)) }
    }

    pub fn message(&self, text: &str) {
        self.write(|reply| reply.message(text));
    }

    /// Sends what was held back, and says how the turn ended, if there was one.
    pub fn finish(&self) -> Result<Option<CutShort>, String> {
        self.close_question();
        let outcome = self.outcome.lock().clone();
        // The editor is told why a turn stopped, which explains a reply that is not whole.
        self.write(|reply| {
            let rest = reply.finish();
            Addition { voids: rest.voids && outcome.is_ok(), ..rest }
        });
        outcome
    }

    fn write(&self, add: impl FnOnce(&mut ReplyStream) -> Addition) {
        let mut reply = self.reply.lock();
        let Addition { voids, text } = add(&mut reply);
        if voids {
            self.editor.say(VOIDED);
        }
        if !text.is_empty() {
            self.editor.say(text);
        }
    }

    /// Ends the card of a question that no call of the model's followed, such as a slot's or a child agent's.
    fn close_question(&self) {
        if let Some(Asked { id, is_approved, .. }) = self.asked.lock().take() {
            self.end_card(id, !is_approved, None);
        }
    }

    fn end_card(&self, id: ToolCallId, has_failed: bool, content: Option<Vec<ToolCallContent>>) {
        let status = if has_failed { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
        let fields = ToolCallUpdateFields::new().status(status).content(content);
        self.editor.update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
    }

    fn show_plan(&self) {
        let Ok(todos) = self.runtime.store().read(|view| view.todos(&self.session)) else { return };
        let entry = |Todo { text, done }| {
            let status = if done { PlanEntryStatus::Completed } else { PlanEntryStatus::Pending };
            PlanEntry::new(demiurge_agent::with_plain_addresses(&text, |_| false), PlanEntryPriority::Medium, status)
        };
        self.editor.update(SessionUpdate::Plan(Plan::new(todos.into_iter().map(entry).collect())));
    }
}

#[async_trait]
impl FrontEnd for Relay {
    fn draft(&self, text: &str) {
        self.close_question();
        self.write(|reply| reply.draft(text));
    }

    fn draft_reset(&self) {
        self.reply.lock().end_draft();
    }

    async fn deliver(&self, delivery: &Delivery) {
        match delivery.kind {
            DeliveryKind::Message => self.message(&delivery.text),
            DeliveryKind::Notice | DeliveryKind::Progress => self.editor.remark(&delivery.text),
        }
        for file in &delivery.artifacts {
            match block(file).await {
                Some(block) => self.editor.say(block),
                None => self.warn(&format!("the file {} could not be sent", file.filename)),
            }
        }
    }

    fn tool_started(&self, call: &ToolActivity<'_>) {
        self.reply.lock().end_draft();
        let asked = self.asked.lock().take_if(|asked| asked.tool == call.name && asked.summary == call.summary);
        self.close_question();
        let id = asked.as_ref().map_or_else(|| new_id("call").into(), |asked| asked.id.clone());
        let card = cards::card(id.clone(), call.name, call.summary, call.rewrite);
        let card = card.status(ToolCallStatus::InProgress).raw_input(call.arguments.clone());
        self.editor.update(match asked {
            Some(_) => SessionUpdate::ToolCallUpdate(card.into()),
            None => SessionUpdate::ToolCall(card),
        });
        *self.running.lock() = Some(id);
    }

    fn tool_finished(&self, call: &ToolActivity<'_>, output: &str, is_error: bool) {
        self.close_question();
        let Some(id) = self.running.lock().take() else { return };
        // A card with a diff keeps it, and as in the chat a quiet tool does not hide its failure.
        let is_shown = is_error || (call.rewrite.is_none() && call.display != ToolDisplay::Quiet);
        self.end_card(id, is_error, is_shown.then(|| vec![cards::verbatim("", output)]));
        if call.name == "todo" && !is_error {
            self.show_plan();
        }
    }

    fn ended(&self, report: &TurnReport) {
        *self.outcome.lock() = report.error.clone().map_or(Ok(report.cut_short), Err);
    }

    fn warn(&self, warning: &str) {
        self.editor.warn(warning);
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.close_question();
        let id = ToolCallId::from(new_id("call"));
        let card = cards::question(id.clone(), request);
        let (tool, summary) = (request.tool.clone(), request.summary.clone());
        self.editor.update(SessionUpdate::ToolCall(card.clone()));
        // If the turn is cancelled meanwhile, this is dropped while it waits, and must still end its card.
        let mut open = Open { relay: self, asked: Some(Asked { id, tool, summary, is_approved: false }) };
        let asking = RequestPermissionRequest::new(self.editor.session.clone(), card.into(), cards::options(request));
        let answer = match self.editor.connection.send_request(asking).block_task().await.map(|answer| answer.outcome) {
            Ok(RequestPermissionOutcome::Selected(selected)) => cards::answer(request, &selected.option_id.0),
            Ok(_) => Approval::Unavailable,
            Err(error) => {
                tracing::warn!("the editor did not answer a permission request: {}", error.message);
                Approval::Unavailable
            }
        };
        if let Some(asked) = &mut open.asked {
            asked.is_approved = answer.is_yes();
        }
        answer
    }
}

/// A question that the editor has yet to answer. It becomes the latest when the wait ends, however that ends.
struct Open<'a> {
    relay: &'a Relay,
    asked: Option<Asked>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        *self.relay.asked.lock() = self.asked.take();
    }
}

/// A picture as itself, and any other file as a link.
async fn block(file: &Artifact) -> Option<ContentBlock> {
    let uri = match (&file.url, &file.path) {
        (Some(url), _) => url.clone(),
        (None, Some(path)) => {
            if file.kind == ArtifactKind::Image && tokio::fs::metadata(path).await.ok()?.len() <= LARGEST_PICTURE {
                let data = STANDARD.encode(tokio::fs::read(path).await.ok()?);
                return Some(ContentBlock::Image(ImageContent::new(data, &file.media_type)));
            }
            Url::from_file_path(path).ok()?.into()
        }
        (None, None) => return None,
    };
    Some(ContentBlock::ResourceLink(ResourceLink::new(&file.filename, uri).mime_type(file.media_type.clone())))
}
