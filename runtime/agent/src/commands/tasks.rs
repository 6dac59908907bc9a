//! `/tasks`: the background tasks of the current session.

use demiurge_store::Task;

use super::{Invocation, Outcome, inline};
use crate::error::Error;

const LISTED: usize = 20;

pub(super) async fn tasks(call: Invocation<'_>) -> Outcome {
    let (store, session) = (call.runtime.store(), call.at.session.as_str());
    let task = match call.args.split_whitespace().collect::<Vec<_>>()[..] {
        [] => {
            let tasks = store.read(|view| view.tasks(session))?;
            let lines: Vec<String> = tasks.iter().rev().take(LISTED).map(|task| format!("- {}", line(task))).collect();
            return Ok(if lines.is_empty() {
                "This session has no background tasks.".into()
            } else {
                lines.join("\n").into()
            });
        }
        [id] => store.read(|view| view.task(session, id))?,
        [verb, id] if verb.eq_ignore_ascii_case("cancel") => call.runtime.0.tasks.cancel(session, id).await?,
        _ => return Err(Error::Refused("write `/tasks`, `/tasks ID` or `/tasks cancel ID`".into())),
    };
    let task = task.ok_or_else(|| Error::Refused("this session has no such task; `/tasks` lists them".into()))?;
    let summary: String = task.summary.lines().map(|line| format!("\n    {line}")).collect();
    Ok(format!("{}\n{summary}", line(&task)).trim_end().into())
}

fn line(task: &Task) -> String {
    format!("`{}` {}: {}", task.id, task.status.as_str(), inline(&task.title, 80))
}
