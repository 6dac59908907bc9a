//! `/model`. Anyone may see the model, but only an operator may change it, since that spends the operator's money
//! and decides which provider reads the conversation.

use demiurge_store::{ModelPick, Verdict};

use super::{CommandReply, Invocation, Outcome, inline};
use crate::error::Error;

const LONGEST_NAME: usize = 200;
const USAGE: &str = "`/model NAME`, `/model PROVIDER NAME` or `/model default`";

/// The provider's id and the model's name, which can be shown even if the provider lacks its key.
pub(super) fn in_use(call: Invocation<'_>) -> Result<(String, Option<String>), Error> {
    Ok(match call.runtime.model_pick(&call.at.session)? {
        Some(pick) => (pick.provider, Some(pick.model)),
        None => call.runtime.0.providers.choice(&call.at.core.model),
    })
}

pub(super) async fn model(call: Invocation<'_>) -> Outcome {
    let Invocation { runtime, at, args } = call;
    if args.is_empty() {
        return show(call);
    }
    if !at.sender.operator {
        call.audit("model", &inline(args, LONGEST_NAME), Verdict::Denied);
        return Ok("Only an operator can change the model.".into());
    }
    let (providers, settings) = (&runtime.0.providers, &at.core.model);
    let words: Vec<&str> = args.split_whitespace().map(|word| word.trim_matches(['`', '"', '\''])).collect();
    let is_name = |word: &&str| (1..=LONGEST_NAME).contains(&word.len()) && !word.contains(char::is_control);
    let picked = match words[..] {
        [word] if word.eq_ignore_ascii_case("default") => None,
        [name] if is_name(&name) => Some(providers.picked(settings, &in_use(call)?.0, name)?),
        [provider, name] if words.iter().all(is_name) => Some(providers.picked(settings, provider, name)?),
        _ => return Err(Error::Refused(format!("write {USAGE}"))),
    };
    let pick = picked.as_ref().map(|model| ModelPick {
        provider: model.provider_id.clone(),
        model: model.name.clone(),
        process: runtime.store().process().into(),
    });
    let model = picked.map_or_else(|| providers.model(settings), Ok)?;
    call.audit("model", &model.to_string(), Verdict::Allowed);
    let text = format!("This conversation now uses {}.", inline(&model.to_string(), 2 * LONGEST_NAME));
    let session = at.session.clone();
    let saving = runtime.store().write(move |tx| {
        // Whoever asks for a model wants it tried, even if it was down a moment ago.
        tx.set_outage(&model.provider_id, &model.name, None)?;
        tx.set_model_pick(&session, pick.as_ref())
    });
    saving.await?;
    // A conversation that has had no turn yet must go on in the session that the choice was stored for.
    Ok(CommandReply { switch_to: Some(at.session.clone()), ..CommandReply::from(text) })
}

fn show(call: Invocation<'_>) -> Outcome {
    let Invocation { runtime, at, .. } = call;
    let model = runtime.session_model(&at.core, &at.session)?;
    let down = if runtime.is_down(&model)? { ", which is unavailable at the moment" } else { "" };
    let mut text = format!("This conversation uses {}{down}.", inline(&model.to_string(), 2 * LONGEST_NAME));
    if at.sender.operator {
        let fallbacks: Vec<String> = at.core.model.fallbacks().iter().map(ToString::to_string).collect();
        if !fallbacks.is_empty() {
            text += &format!(" It falls back on {}.", inline(&fallbacks.join(", and then "), 1000));
        }
        text += &format!(" To change it, write {USAGE}.");
    }
    Ok(text.into())
}
