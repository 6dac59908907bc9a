//! `/status`.

use super::{Invocation, Outcome, inline};

pub(super) async fn status(call: Invocation<'_>) -> Outcome {
    let Invocation { runtime, at, .. } = call;
    let (provider, model) = super::model::in_use(call)?;
    let (session, summary, today) = runtime
        .store()
        .read(|view| Ok((view.session(&at.session)?, view.summary(&at.session)?, view.tokens_on(runtime.today())?)))?;
    let marks = session.as_ref().map(|session| runtime.store().read(|view| view.marks(session))).transpose()?;
    let marks = marks.unwrap_or_default();
    // A source can be a path on the operator's machine.
    let marks = if at.sender.operator || marks.is_clean() { marks.to_string() } else { marks.names().join(", ") };
    let (turns, messages) = session.map_or((0, 0), |session| (session.turns, session.messages));
    let summarized = summary.map(|summary| format!(", the first {} summarized", summary.through)).unwrap_or_default();
    let mut lines = vec![
        format!("Core: `{}`", at.core.id),
        format!("Model: {} from {}", inline(model.as_deref().unwrap_or("none chosen"), 100), inline(&provider, 100)),
        format!("Session: `{}` (turns: {turns}, messages: {messages}{summarized})", at.session.replace('`', "'")),
        format!("Marks: {}", inline(&marks, 1500)),
        format!("Time zone: {}", inline(&runtime.timezone().to_string(), 100)),
    ];
    if at.sender.operator {
        let ceiling = runtime.config().limits.daily_tokens.map(|ceiling| format!(" of {ceiling}")).unwrap_or_default();
        lines.push(format!("Workspace: {}", inline(&call.workspace()?.to_string_lossy(), 500)));
        lines.push(format!("Tokens today: {}{ceiling}", today.total()));
        if let Some(reason) = runtime.0.cores.broken(&at.core.id) {
            lines.push(format!(
                "The core on disk is broken, so its last good version is running: {}",
                inline(&reason, 1000)
            ));
        }
    }
    Ok(format!("- {}", lines.join("\n- ")).into())
}
