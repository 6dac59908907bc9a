//! The tool loop: ask the model, run the tools that it calls, and ask again until it answers.

use std::sync::Arc;

use demiurge_ctx::DeliveryKind;
use demiurge_providers::{Finish, Message, Reasoning, Reply};
use demiurge_store::{Message as Stored, Role, ToolCall};
use demiurge_tools::ToolResult;

use super::gate::{Answer, Arguments};
use super::model::is_empty;
use super::origin::Caller;
use super::{Turn, attachments};
use crate::catalog::Catalog;
use crate::error::{Error, suggestion};
use crate::history::Window;
use crate::report::CutShort;

const NO_REPLY: &str = "The model gave an empty reply, twice. Please send your message again, or put it another way.";
const STUCK: &str = "I stopped before finishing, because I kept repeating a call that fails. Tell me how to go on.";

impl Turn {
    /// Returns the model's final text.
    pub(super) async fn model_and_tools(self: &Arc<Self>, message: Message) -> Result<String, Error> {
        self.flush().await?;
        let catalog = self.catalog().await?;
        self.check_approved_tools(&catalog);
        self.mark_descriptions(&catalog);
        let mut sent = self.conversation(catalog, message).await?;
        let most = self.core.manifest.runtime.max_model_steps;
        for step in 1..=most {
            let reply = self.ask_model(&mut sent, step).await?;
            if is_empty(&reply) {
                self.warn("the model gave an empty reply twice".into());
                return Ok(NO_REPLY.into());
            }
            if reply.tool_calls.is_empty() {
                self.slots.state.lock().cut_short = (reply.finish == Finish::Length).then_some(CutShort::Tokens);
                self.deliveries.keep_with_next(stored_reasoning(&reply.reasoning));
                return Ok(reply.text);
            }
            if let Some(response) = Box::pin(self.run_tools(reply, step, &mut sent.window)).await? {
                return Ok(response);
            }
            if self.tools.repeats.lock().is_stuck() {
                self.warn("the turn was ended, since the model went on repeating a call that fails".into());
                return Ok(STUCK.into());
            }
        }
        self.slots.state.lock().cut_short = Some(CutShort::Steps);
        self.warn(format!(
            "the model was still calling tools after {most} steps (runtime.max_model_steps in agent.yaml)"
        ));
        Ok(format!(
            "I stopped before finishing, because this turn used all of its {most} model steps. Tell me if I should go on."
        ))
    }

    /// A misspelt name would otherwise show only as a refusal of the tool that was meant.
    fn check_approved_tools(&self, catalog: &Catalog) {
        let is_unknown = |name: &&str| catalog.get(name).is_none() && !name.starts_with("mcp.connect:");
        let names = self.tools.approved.iter().map(|written| demiurge_surface::manifest::approved_ahead(written).0);
        for name in names.filter(is_unknown).filter(|_| !self.origin.is_child()) {
            let hint = suggestion(name, catalog.entries().map(|entry| entry.name()));
            self.warn_once(format!("`{name}` is approved, but this core has no such tool{hint}"));
        }
    }

    /// Runs one step's calls in order. Returns the turn's response if a tool ended the loop.
    async fn run_tools(
        self: &Arc<Self>,
        reply: Reply,
        step: u32,
        window: &mut Window,
    ) -> Result<Option<String>, Error> {
        let Reply { text, tool_calls, reasoning, .. } = reply;
        let calls = tool_calls.iter().cloned();
        let calls: Vec<ToolCall> =
            calls.map(|call| ToolCall { id: call.id, name: call.name, arguments: call.arguments }).collect();
        // These words pass no output slot, so a core that hides its drafts does not show them either.
        let shown = self.shows_drafts() && !self.origin.is_child() && !text.trim().is_empty();
        self.record.push(Stored {
            step: Some(step),
            tool_calls: calls.clone(),
            provider_data: stored_reasoning(&reasoning),
            visible: shown,
            ..Stored::new(Role::Assistant, &text)
        });
        if shown {
            self.say(DeliveryKind::Message, text.trim().to_owned());
        }
        window.push(Message::Assistant { text, tool_calls, reasoning });

        let mut response = None;
        for call in calls {
            let Answer { mut result, current_turn_only, .. } = if response.is_some() || self.cancel.is_cancelled() {
                ToolResult::error("This call was not run, because the turn ended first.").into()
            } else {
                self.call_tool(&Caller::Model, &call.name, Arguments::Written(&call.arguments)).await
            };
            let mut text = demiurge_tools::for_model(&result).into_owned();
            let returned = std::mem::take(&mut result.images);
            let (files, images) =
                attachments::of_result(&self.runtime, &self.info.session_id, returned, &mut text).await;
            let stored = Stored::tool_result(&call, &text, result.is_error);
            self.record.push(Stored {
                step: Some(step),
                attachments: files.into_iter().inspect(|file| self.record.artifact(file.clone())).collect(),
                model_visible: result.is_error || !current_turn_only,
                ..stored
            });
            if result.terminate {
                if result.data.as_ref().is_some_and(|data| data["needs_user"] == true) {
                    self.user.set_needed();
                }
                response = Some(result.content.clone());
            }
            let is_error = result.is_error;
            if self.origin.is_child() {
                self.tools.results.lock().push((call.name.clone(), result));
            }
            window.push(Message::Tool { call_id: call.id, name: call.name, text, is_error, images });
        }
        if self.cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        if response.is_none() {
            self.save().await?;
        }
        Ok(response)
    }
}

fn stored_reasoning(reasoning: &Option<Reasoning>) -> Option<String> {
    serde_json::to_string(reasoning.as_ref()?).ok()
}
