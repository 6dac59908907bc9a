//! The policy `guarded`: when what a session has read means that a call has to ask, and whom the operator has vouched for.

use std::sync::Arc;

use demiurge_grants::flow::{Effect, Labels, Marks, in_words};
use demiurge_grants::vouch::{Known, is_named_in, links};
use demiurge_store::Voucher;
use demiurge_tools::text::excerpt;
use demiurge_tools::{Ask, Needs, ToolError};
use parking_lot::Mutex;
use serde_json::Value;

use super::Turn;
use crate::catalog::Entry;

/// A call with more different recipients and links than this asks, so that judging one takes bounded time.
pub(super) const MOST_DESTINATIONS: usize = 200;

/// A call, as the policy `guarded` sees it.
pub(super) struct Attempt<'a> {
    pub arguments: &'a Value,
    /// Those that count against this call: the session's, and those of a package that makes or rewrote it.
    pub marks: Marks,
    /// Why a hook wants a person to be asked, whatever the policy allows.
    pub question: Option<String>,
}

/// What has come to vouch during a turn and its children, which the store may not have yet.
#[derive(Clone, Default)]
pub(super) struct Vouchers(Arc<Mutex<Vec<Voucher>>>);

/// All that vouches in a session.
pub(super) struct Vouched<'a> {
    known: Vec<&'a Known>,
    vouchers: Vec<Voucher>,
}

impl Vouched<'_> {
    pub fn covers(&self, value: &str) -> bool {
        let is_whole = |value: &str| {
            self.known.iter().any(|pattern| pattern.matches(value))
                || self.vouchers.iter().any(|voucher| match voucher {
                    Voucher::Typed(text) => is_named_in(value, text),
                    Voucher::Approved(values) => values.iter().any(|approved| approved == value),
                })
        };
        // Many tools take a list of mail addresses as one string.
        let parts = || value.split([',', ';']).map(str::trim).filter(|part| !part.is_empty());
        let is_list = (2..=MOST_DESTINATIONS).contains(&parts().count()) && !value.contains('/');
        is_whole(value) || (is_list && parts().all(is_whole))
    }
}

impl Turn {
    /// Why a `guarded` call has to ask, in words for the operator, if it has to.
    pub(super) fn concern(
        &self,
        entry: &Entry,
        needs: &Needs,
        attempt: &Attempt<'_>,
    ) -> Result<Option<String>, ToolError> {
        if !attempt.marks.is_untrusted() || needs.ask == Ask::Harmless {
            return Ok(None);
        }
        let danger = match entry.labels.effect {
            Effect::Read => return Ok(None),
            Effect::Change => "this call changes something".to_owned(),
            Effect::Send => {
                let destinations = destinations(&entry.labels, attempt.arguments);
                let vouched = self.vouched().map_err(ToolError::failed)?;
                match destinations.iter().take(MOST_DESTINATIONS).find(|value| !vouched.covers(value)) {
                    Some(value) => format!(
                        "this call names {:?}, which the operator has not typed or approved, and `approval.known` does not list",
                        excerpt(value, 200)
                    ),
                    None if destinations.len() > MOST_DESTINATIONS => {
                        format!("this call has more than {MOST_DESTINATIONS} recipients and links")
                    }
                    None => return Ok(None),
                }
            }
        };
        let read = in_words(&attempt.marks.untrusted);
        Ok(Some(format!("This session has read {read}. Such text can steer the model, and {danger}.")))
    }

    /// A person has said yes to this call, so a later send to the same recipients need not ask.
    pub(super) fn vouch(&self, entry: &Entry, attempt: &Attempt<'_>) {
        if entry.labels.effect == Effect::Send {
            let approved = destinations(&entry.labels, attempt.arguments).into_iter().take(MOST_DESTINATIONS);
            self.keep_voucher(Voucher::Approved(approved.collect()));
        }
    }

    pub(super) fn keep_voucher(&self, voucher: Voucher) {
        self.record.vouch(self.root_session(), voucher.clone());
        self.vouchers.0.lock().push(voucher);
    }

    pub(super) fn vouched(&self) -> demiurge_store::Result<Vouched<'_>> {
        let mut vouchers = self.vouchers.0.lock().clone();
        vouchers.extend(self.runtime.store().read(|view| view.vouchers(self.root_session()))?);
        let known = self.core.manifest.approval.known.iter().chain(&self.core.fallback.approval.known).collect();
        Ok(Vouched { known, vouchers })
    }
}

/// Where a send could take its arguments: each recipient, and each link in the other arguments.
fn destinations(labels: &Labels, arguments: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let is_recipient = labels.recipients.iter().any(|recipient| recipient.trim().eq_ignore_ascii_case(name));
        leaves(value, &mut |text, is_key| {
            if is_recipient && !is_key {
                found.push(text.trim().to_owned());
            } else {
                found.extend(links(text).map(str::to_owned));
            }
        });
    }
    found.retain(|value| !value.is_empty());
    found.sort();
    found.dedup();
    found
}

/// Visits every string and number in `value`, and every key.
fn leaves(value: &Value, visit: &mut impl FnMut(&str, bool)) {
    match value {
        Value::String(text) => visit(text, false),
        Value::Number(number) => visit(&number.to_string(), false),
        Value::Array(items) => items.iter().for_each(|item| leaves(item, visit)),
        Value::Object(members) => {
            for (key, member) in members {
                visit(key, true);
                leaves(member, visit);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
