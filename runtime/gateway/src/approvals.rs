//! Asking a channel's operators to approve a tool call, and hearing their answer.

use std::collections::HashMap;
use std::time::Duration;

use demiurge_agent::{Approval, ApprovalRequest, DeliveryKind};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::message::{Button, Outbound};
use crate::outbox::Replies;
use crate::question::{self, LIVE_WAIT};
use crate::records::Party;

const MAIL_WAIT: Duration = Duration::from_secs(4 * 3600);

/// The questions that are open, by code. They end with the process, as their turns do.
#[derive(Default)]
pub struct Approvals(Mutex<HashMap<String, Question>>);

pub struct Question {
    pub party: Party,
    text: String,
    request: ApprovalRequest,
    answer: oneshot::Sender<Approval>,
}

impl Question {
    /// What an operator is told of their answer. One that the question did not offer counts as a plain yes.
    pub fn acknowledgement(&self, approval: &Approval) -> &'static str {
        match approval {
            Approval::Refused(_) => "Denied.",
            _ if !self.request.offers(approval) => "Approved, for this call only.",
            _ => "Approved.",
        }
    }

    pub fn decide(self, approval: Approval) {
        _ = self.answer.send(if self.request.offers(&approval) { approval } else { Approval::Once });
    }
}

impl Approvals {
    pub fn is_waiting_for(&self, party: &Party) -> bool {
        self.0.lock().values().any(|question| question.party == *party)
    }

    /// Removes the question with this code on the party's channel or, without a code, the party's own. Someone
    /// else's always needs its code: its sender could replace it with a worse one while the operator is reading.
    pub fn take(&self, party: &Party, code: Option<&str>, only_own: bool) -> Option<Question> {
        let is_meant = |known: &String, question: &mut Question| match code {
            Some(code) => {
                code == known && question.party.channel == party.channel && (!only_own || question.party == *party)
            }
            None => question.party == *party,
        };
        self.0.lock().extract_if(is_meant).next().map(|(_, question)| question)
    }

    pub fn open_on(&self, channel: &str) -> Vec<String> {
        let questions = self.0.lock();
        questions.values().filter(|question| question.party.channel == channel).map(|open| open.text.clone()).collect()
    }
}

/// Withdraws a question when its turn stops waiting.
struct Asked<'a>(&'a Approvals, &'a str);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(self.1);
    }
}

/// Gives `None` if the gateway stops first, since no answer can arrive after that.
pub async fn ask(
    approvals: &Approvals,
    replies: &Replies,
    party: &Party,
    request: &ApprovalRequest,
) -> Option<Approval> {
    let outbox = &replies.outbox;
    let Some(ready) = outbox.channels.get(&party.channel).filter(|ready| !ready.operators.is_empty()) else {
        let remedy =
            format!("nobody can give one here until `channels.{}.operators` in agent.yaml names them", party.channel);
        replies.notify(format!("`{}` needs an approval, and {remedy}.", request.tool));
        tracing::warn!("{}: {}", party.channel, request.refusal());
        return Some(Approval::Unavailable);
    };
    let (features, is_own) = (ready.channel.features(), ready.operators.contains(&party.sender));
    let code = question::new_code();
    let text = question::wording(request, &party.sender, is_own, &code, features.command_prefix);
    let (answer, answered) = oneshot::channel();
    let open = Question { party: party.clone(), text: text.clone(), request: request.clone(), answer };
    approvals.0.lock().insert(code.clone(), open);
    let _asked = Asked(approvals, &code);

    let button = |label: &str, says: String| Button { label: label.into(), says };
    let mut buttons = vec![button("Approve", format!("/approve {code}")), button("Deny", format!("/deny {code}"))];
    if request.save.is_some() {
        buttons.insert(1, button("Save", format!("/approve {code} save")));
    }
    if request.always.is_some() {
        buttons.insert(1, button("For this session", format!("/approve {code} session")));
    }
    let others = ready.operators.iter().filter(|_| !is_own).filter_map(|operator| ready.channel.direct_route(operator));
    for route in others.chain([replies.route()]) {
        let message = Outbound::new(&party.channel, &route, DeliveryKind::Message, &text);
        outbox.post(Outbound { buttons: buttons.clone(), ..message });
    }
    replies.settle();

    let wait = if features.is_live { LIVE_WAIT } else { MAIL_WAIT };
    let answer = outbox.hub.stopping.run_until_cancelled(tokio::time::timeout(wait, answered)).await?;
    if answer.is_err() {
        replies.notify(format!("Nobody answered in {} minutes, so that is a no.", wait.as_secs() / 60));
    }
    Some(answer.ok().and_then(Result::ok).unwrap_or(Approval::Unavailable))
}
