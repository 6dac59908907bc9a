//! A turn that starts with `/NAME`: one of the core's commands answers it or prompts the model, or a skill is invoked.

use std::sync::Arc;
use std::time::Instant;

use demiurge_ctx::{CommandReply, DeliveryKind, Outcome, Role, Section, Status};
use demiurge_grants::Lane;
use demiurge_store::{Activity, AuditEntry, Fragment, Verdict};
use demiurge_surface::{Component, Skill, Slash};
use serde_json::Value;

use super::Turn;
use super::guest_host::GuestHost;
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
        let (invoked, text) = self.core.slash_in(line).ok_or_else(gone)?;
        let is_allowed = self.origin.sender.operator || !invoked.is_operator_only();
        let path = match invoked {
            Slash::Command(command) => &command.path,
            Slash::Skill(skill) => &skill.path,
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
        }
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
                self.runtime.admit_message(&prompt)?;
                host.mark_words();
                let state = &mut self.slots.state.lock().prompt;
                // What follows the line is whatever came with the message, such as a quotation.
                let context = state.text.trim_start().strip_prefix(line.trim()).unwrap_or_default();
                state.text = format!("{prompt}{context}").into();
                return Ok(Next::Model);
            }
            Some(CommandReply::Text(text)) if !text.trim().is_empty() => {
                self.slots.state.lock().response = text.as_str().into();
                self.say_as(&command.path, DeliveryKind::Message, text);
            }
            _ => {}
        }
        self.open_history();
        Ok(Next::End)
    }
}
