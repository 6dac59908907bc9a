//! `/evolve`, `/versions` and `/rollback`. Their replies reach no model, so they may hold a token.

use demiurge_revisions::{Proposal, Revisions, short};

use super::{Invocation, Outcome, inline};
use crate::evolve::{Goal, wording};

const USAGE: &str = "Say what should change: `/evolve GOAL`. Then `/evolve review RUN`, and `/evolve promote RUN [TOKEN]` or `/evolve discard RUN`.";

pub(super) async fn evolve(call: Invocation<'_>) -> Outcome {
    let Invocation { runtime, at, args } = call;
    let words: Vec<&str> = args.split_whitespace().take(4).collect();
    let action = words.first().map(|word| word.to_lowercase()).unwrap_or_default();
    let text = match (action.as_str(), words.get(1..).unwrap_or_default()) {
        ("" | "review" | "promote" | "discard", []) => {
            let runs = Revisions::of(runtime.home()).runs();
            runs.iter().fold(format!("{USAGE}\n"), |text, run| {
                format!("{text}\n- `{}` {}", run.run_id, inline(&run.goal, 100))
            })
        }
        ("review", [id]) => {
            let proposal = runtime.review_run(id).await?;
            let id = proposal.subject();
            if proposal.review.passed() {
                offer(&proposal, &format!("/evolve promote {id}"))?
            } else {
                format!(
                    "{}\nIt cannot be promoted. Drop it with `/evolve discard {id}`.",
                    wording::markdown(&proposal.review)
                )
            }
        }
        ("promote", [id, token @ ..]) if token.is_empty() || id.starts_with("evolve-") => {
            let proposal = runtime.review_run(id).await?;
            match token.first() {
                None if proposal.token()?.is_some() => {
                    offer(&proposal, &format!("/evolve promote {}", proposal.subject()))?
                }
                token => wording::now_live(&runtime.make_live(proposal, token.copied(), None, &at.sender).await?),
            }
        }
        ("discard", [id]) => runtime.discard_run(id).await.map(|()| "The run is discarded.".to_owned())?,
        _ => {
            let (core, sender, front, cancel) =
                (at.core.clone(), at.sender.clone(), at.front.clone(), at.cancel.clone());
            let evolved = runtime.evolve(Goal { core, text: args.to_owned(), sender, front, cancel }).await?;
            let summary = inline(&evolved.summary, 2000);
            format!(
                "The evolver says: {summary}\n\nNothing is live yet. See the change with `/evolve review {}`.",
                evolved.run.run_id
            )
        }
    };
    Ok(text.into())
}

pub(super) async fn versions(call: Invocation<'_>) -> Outcome {
    let revisions = call.runtime.revise(|revisions| revisions.versions(20)).await?;
    let zone = &call.runtime.timezone().zone;
    let lines = revisions.iter().enumerate().map(|(index, revision)| {
        let time = revision.created.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M").to_string();
        let mark = if index == 0 { " (live)" } else { "" };
        format!("- `{}` {time} {}{mark}", short(&revision.id), inline(&revision.summary, 120))
    });
    let list = lines.collect::<Vec<_>>().join("\n");
    Ok(if list.is_empty() { "There is no revision yet.".to_owned() } else { list }.into())
}

pub(super) async fn rollback(call: Invocation<'_>) -> Outcome {
    let mut words = call.args.split_whitespace();
    let (target, token) = (words.next().unwrap_or_default(), words.next());
    let proposal = call.runtime.review_rollback(target).await?;
    if token.is_none() && proposal.token()?.is_some() {
        return Ok(offer(&proposal, &format!("/rollback {}", proposal.subject()))?.into());
    }
    Ok(wording::now_live(&call.runtime.make_live(proposal, token, None, &call.at.sender).await?).into())
}

/// The review, and the command that agrees to it.
fn offer(proposal: &Proposal, command: &str) -> demiurge_revisions::Result<String> {
    let review = wording::markdown(&proposal.review);
    Ok(match proposal.token()? {
        Some(token) => {
            format!("{review}\nThis changes what the agent may do. To agree to all of it, type `{command} {token}`")
        }
        None => format!("{review}\nTo make it live, type `{command}`"),
    })
}
