//! A turn that starts with `/NAME`: one of the core's commands answers it or prompts the model, or a skill or an MCP
//! server's prompt is invoked.

use std::sync::Arc;
use std::time::Instant;

use demiurge_ctx::{CommandReply, DeliveryKind, Outcome, Role, Section, Status};
use demiurge_grants::Lane;
use demiurge_store::{Activity, AuditEntry, Fragment, Verdict};
use demiurge_surface::{Component, McpServer, Skill, Slash};
use demiurge_tools::mcp::Feature;
use serde_json::Value;

use super::Turn;
use super::gate::Arguments;
use super::guest_host::GuestHost;
use super::origin::Caller;
use crate::error::Error;

/// What is left of a turn once its command has run.
#[derive(PartialEq, Eq)]
pub(super) enum Next {
    /// The command has answered. Neither the model nor the history hears of it.
    End,
    /// The turn goes on as any other.
    Model,
}

impl Turn {
    pub(super) async fn command(self: &Arc<Self>) -> Result<Next, Error> {
        let Some(line) = &self.origin.command else { return Ok(Next::Model) };
        // The turn may have an older version of the core than the front end saw.
        let gone = || Error::Refused("that command is not in the version of the core that is running".into());
        let (invoked, text) =
            self.core.slash_in(line).or_else(|| self.project().project.slash_in(line)).ok_or_else(gone)?;
        let is_allowed = self.origin.sender.operator || !invoked.is_operator_only();
        let path = match invoked {
            Slash::Command(command) => &command.path,
            Slash::Skill(skill) => &skill.path,
            Slash::Prompts(server) => &server.path,
        };
        let verdict = if is_allowed { Verdict::Allowed } else { Verdict::Denied };
        self.record.audit(AuditEntry::new("sender", format!("/{}", invoked.name()), path, verdict));
        if !is_allowed {
            self.say_as(path, DeliveryKind::Message, format!("Only an operator can use /{}.", invoked.name()));
            return Ok(Next::End);
        }
        match invoked {
            Slash::Skill(skill) => {
                self.invoke_skill(skill, invoked.name());
                Ok(Next::Model)
            }
            Slash::Command(command) => self.run_command(command, line, text).await,
            Slash::Prompts(server) => self.use_prompt(server, line, text).await,
        }
    }

    /// It passes the gate as the model's call of the same tool would, which also marks the session.
    async fn use_prompt(self: &Arc<Self>, server: &McpServer, line: &str, text: &str) -> Result<Next, Error> {
        let answer = |text: String| {
            self.answer_as(&server.path, text);
            Ok(Next::End)
        };
        let id = &server.id;
        let Some((feature, arguments)) = Feature::typed(text) else {
            return answer(format!("Write it as `/{id}:PROMPT NAME=VALUE NAME=\"several words\"`."));
        };
        let tool = format!("{}{}", McpServer::tool_prefix(id), feature.name());
        if self.catalog().await?.get(&tool).is_none() {
            return answer(format!("The MCP server `{id}` offers no prompts, or is not connected."));
        }
        let result = self.call_tool(&Caller::Model, &tool, Arguments::Parsed(arguments)).await.result;
        if self.cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        if result.is_error || feature == Feature::ListPrompts {
            return answer(demiurge_tools::for_display(&result).into_owned());
        }
        if result.content.trim().is_empty() {
            return answer(format!("The MCP server `{id}` gave an empty prompt."));
        }
        self.send_in_place_of(line, &result.content)
    }

    fn send_in_place_of(&self, line: &str, prompt: &str) -> Result<Next, Error> {
        self.runtime.admit_message(prompt)?;
        let state = &mut self.slots.state.lock().prompt;
        // What follows the line is whatever came with the message, such as a quotation.
        let context = state.text.trim_start().strip_prefix(line.trim()).unwrap_or_default();
        state.text = format!("{prompt}{context}").into();
        Ok(Next::Model)
    }

    fn answer_as(self: &Arc<Self>, path: &str, text: String) {
        if !text.trim().is_empty() {
            self.slots.state.lock().response = text.as_str().into();
            self.say_as(path, DeliveryKind::Message, text);
        }
        self.open_history();
    }

    fn invoke_skill(&self, skill: &Skill, name: &str) {
        self.note(format!("/{name} put the skill {} in the prompt", skill.path));
        let prompt = &mut self.slots.state.lock().prompt;
        prompt.activate(skill);
        let request = format!("The user has invoked the skill {} by typing /{name}. Follow it now.", skill.name);
        prompt.add(Section::System, request, false);
    }

    async fn run_command(self: &Arc<Self>, command: &Arc<Component>, line: &str, text: &str) -> Result<Next, Error> {
        let since = Instant::now();
        let host = Arc::new(GuestHost::new(self.clone(), command.clone(), Lane::Serial));
        let outcome = self.call_guest(&host, Role::Command, Some(&Value::String(text.into()))).await?;
        let Outcome { status, error, command: reply, printed, .. } = outcome;
        // An input slot may yet redact a prompt, so the trace gets only its size.
        let prompt = match &reply {
            Some(CommandReply::Prompt(text)) => {
                vec![Fragment { role: "prompt".into(), text: format!("({} bytes)", text.len()) }]
            }
            _ => Vec::new(),
        };
        let status_word = status.as_str().to_owned();
        let event = Activity::Slot {
            component: command.path.clone(),
            phase: "command".into(),
            parallel: false,
            status: status_word.clone(),
            error: error.clone(),
            prompt,
            printed,
        };
        self.record.event(since, event);
        if status != Status::Ok {
            return Err(Error::Command { name: command.id.clone(), traceback: error.unwrap_or(status_word) });
        }
        match reply {
            Some(CommandReply::Prompt(prompt)) => {
                host.mark_words();
                return self.send_in_place_of(line, &prompt);
            }
            Some(CommandReply::Text(text)) => self.answer_as(&command.path, text),
            _ => self.open_history(),
        }
        Ok(Next::End)
    }
}
