//! `/context`: what the session's next request holds before the new message, by the estimate that fits it.

use demiurge_providers::ToolDefinition;
use demiurge_tools::text::{count, counted};

use super::{Invocation, Outcome};
use crate::compact;
use crate::error::Error;
use crate::history::{Window, input_tokens, tokens};

pub(super) async fn context(call: Invocation<'_>) -> Outcome {
    let Invocation { runtime, at, .. } = call;
    let (store, limits) = (runtime.store(), &runtime.config().limits);
    let model = runtime.session_model(&at.core, &at.session)?;
    let window = at.cancel.run_until_cancelled(model.context_window(true)).await.ok_or(Error::Cancelled)?;
    let allowed = input_tokens(limits.context_tokens.get(), &window, &at.core.model.model_options);

    let (session, bootstrap, summary) = store
        .read(|view| Ok((view.session(&at.session)?, view.bootstrap(&at.session)?, view.summary(&at.session)?)))?;
    let summary = summary.unwrap_or_default();
    let catalog = runtime.judge_for(&at.core, at.sender.clone())?.offer(call.known_tools()?.0.into());
    let (tools, preamble) = (catalog.definitions(), runtime.0.cores.derived(&at.core).preamble.len());
    let mut parts = vec![
        ("System prompt and skills".to_owned(), tokens(preamble)),
        ("Bootstrap text".into(), tokens(bootstrap.unwrap_or_default().len())),
        (format!("Tools ({})", tools.len()), tokens(tools.iter().map(ToolDefinition::size).sum())),
        (
            format!("Summary of {}", counted(summary.through, "message", "messages")),
            tokens(compact::for_prompt(&summary.text).len()),
        ),
    ];
    let offered = call.project()?;
    if !offered.project.is_empty() {
        parts.insert(1, (format!("Workspace's {}", offered.project.in_words()), tokens(offered.prompt().len())));
    }
    let total = |parts: &[(String, usize)]| parts.iter().map(|(_, tokens)| tokens).sum::<usize>();
    let last = session.map_or(0, |session| session.messages);
    let room = allowed.saturating_sub(total(&parts));
    let history = Window::read(runtime.home().root(), last, limits.context_turns, |cost| {
        store.read(|view| view.tail(&at.session, summary.through + 1..last + 1, room, cost))
    })?;
    parts.push((format!("History ({})", counted(history.earlier_turns() as u64, "turn", "turns")), history.tokens()));

    let (used, shown) = (total(&parts), |tokens: usize| count(tokens as u64));
    let bound = if allowed < limits.context_tokens.get() { "the model's window" } else { "`limits.context_tokens`" };
    let mut text = format!(
        "About {} of the {} tokens that {bound} allows are in use ({}%).\n",
        shown(used),
        shown(allowed),
        used * 100 / allowed.max(1)
    );
    for (name, tokens) in parts.iter().filter(|(_, tokens)| *tokens > 0) {
        text += &format!("\n- {name}: {}", shown(*tokens));
    }
    text += &format!("\n- Free: {}\n\n", shown(allowed.saturating_sub(used)));
    text += match (history.leaves_out_turns(), at.core.manifest.runtime.auto_compact) {
        (false, true) => "When it is full, the older turns are summarized. `/compact` does that now.",
        (false, false) => "When it is full, the oldest turns are left out. `/compact` summarizes them.",
        (true, _) => "Some older turns do not fit, and are not summarized yet. `/compact` does that now.",
    };
    Ok(text.into())
}
