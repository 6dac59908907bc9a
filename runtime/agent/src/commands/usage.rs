//! `/usage`: the tokens of the session and of its child agents, by model. Only an operator is shown costs and the
//! day's total.

use std::collections::BTreeMap;

use demiurge_store::{Tokens, View};
use demiurge_tools::text::{count, counted};

use super::{Invocation, Outcome, inline};
use crate::prices::cost;

pub(super) async fn usage(call: Invocation<'_>) -> Outcome {
    let Invocation { runtime, at, .. } = call;
    let mut by_model = BTreeMap::<String, (u64, Tokens)>::new();
    let today = runtime.store().read(|view| {
        if let Some(session) = view.session(&at.session)? {
            // A child agent works for the sender of its caller's turn, which spares looking up everyone's sessions.
            let senders = [session.owner, at.sender.key()];
            let mut records = Vec::new();
            view.scan_usage(runtime.timezone().zone.to_datetime(session.created).date(), |usage| {
                records.extend((usage.session == at.session || senders.contains(&usage.sender)).then_some(usage));
            })?;
            for usage in records {
                if is_within(view, &usage.session, &at.session)? {
                    let (calls, tokens) = by_model.entry(usage.model).or_default();
                    *calls += usage.calls;
                    *tokens += usage.tokens;
                }
            }
        }
        view.tokens_on(runtime.today())
    })?;

    let mut text = String::from(match by_model.is_empty() {
        true => "This session has used no tokens yet.",
        false => "This session has used these tokens:\n",
    });
    for (model, (calls, tokens)) in by_model {
        let cached =
            if tokens.cache_read > 0 { format!(" ({} cached)", count(tokens.cache_read)) } else { String::new() };
        let (input, output, calls) = (count(tokens.input), count(tokens.output), counted(calls, "call", "calls"));
        text += &format!("\n- {}: {input} in{cached} and {output} out, in {calls}", inline(&model, 100));
        text += &match cost(runtime.config(), &model, tokens) {
            _ if !at.sender.operator => String::new(),
            Some(dollars) if dollars < 1.0 => format!(", for about ${dollars:.4}"),
            Some(dollars) => format!(", for about ${dollars:.2}"),
            None => ", at a price that is not known (`providers.prices` sets it)".into(),
        };
    }
    if at.sender.operator {
        let ceiling =
            runtime.config().limits.daily_tokens.map(|most| format!(" of {}", count(most))).unwrap_or_default();
        text += &format!("\n\nToday, all sessions have used {}{ceiling} tokens.", count(today.total()));
    }
    Ok(text.into())
}

/// Whether `session` is `root`, or that of one of its child agents at any depth.
fn is_within(view: &View<'_>, session: &str, root: &str) -> demiurge_store::Result<bool> {
    let mut next = Some(session.to_owned());
    while let Some(id) = next.take_if(|id| id.as_str() != root) {
        next = view.session(&id)?.and_then(|session| session.parent);
    }
    Ok(next.is_some())
}
