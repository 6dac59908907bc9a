//! The policy `guarded`: when what a session has read means that a call has to ask.

use demiurge_grants::flow::{Effect, Labels, Marks, in_words};
use demiurge_grants::vouch::{Known, is_named_in, links};
use demiurge_store::Voucher;
use demiurge_surface::Core;
use demiurge_tools::text::excerpt;
use demiurge_tools::{Ask, Needs};
use serde_json::Value;

/// A call with more different recipients and links than this asks, so that judging one takes bounded time.
pub(crate) const MOST_DESTINATIONS: usize = 200;

/// A call, as the policy `guarded` sees it.
pub(crate) struct Attempt<'a> {
    pub arguments: &'a Value,
    /// Those that count against this call: the session's, and those of a package that makes or rewrote it.
    pub marks: Marks,
    /// Why a hook wants a person to be asked, whatever the policy allows.
    pub question: Option<String>,
}

/// All that vouches in a session.
pub(crate) struct Vouched<'a> {
    known: Vec<&'a Known>,
    vouchers: Vec<Voucher>,
}

impl<'a> Vouched<'a> {
    pub fn new(core: &'a Core, vouchers: Vec<Voucher>) -> Self {
        Self { known: core.manifest.approval.known.iter().chain(&core.fallback.approval.known).collect(), vouchers }
    }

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

/// Why a `guarded` call has to ask, in words for the operator, if it has to. Few calls need `vouched`.
pub(crate) fn concern<'a>(
    labels: &Labels,
    needs: &Needs,
    attempt: &Attempt<'_>,
    vouched: impl FnOnce() -> demiurge_store::Result<Vouched<'a>>,
) -> demiurge_store::Result<Option<String>> {
    if !attempt.marks.is_untrusted() || needs.ask == Ask::Harmless {
        return Ok(None);
    }
    let danger = match labels.effect {
        Effect::Read => return Ok(None),
        Effect::Change => "this call changes something".to_owned(),
        Effect::Send => {
            let destinations = destinations(labels, attempt.arguments);
            let vouched = vouched()?;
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

/// Where a send could take its arguments: each recipient, and each link in the other arguments.
pub(crate) fn destinations(labels: &Labels, arguments: &Value) -> Vec<String> {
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
