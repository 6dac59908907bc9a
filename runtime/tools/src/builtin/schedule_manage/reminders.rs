//! A sender's own reminders. No call reaches those of another, since every key starts with the caller.

use demiurge_store::{Reminder, ReturnAddress, Tx};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::when::When;
use super::{Action, Args, saved, success};
use crate::text::excerpt;
use crate::{Asker, Needs, Prepared, Preview, ToolContext, ToolError, ToolResult};

/// For each sender.
const MOST_REMINDERS: usize = 50;
const LONGEST_PROMPT: usize = 8000;

pub(super) fn create<'a>(
    cx: &'a ToolContext<'a>,
    id: String,
    args: &Args,
    asker: Asker,
) -> Result<Prepared<'a>, ToolError> {
    let (Some(When { due, cron }), Some(prompt)) = (When::of(args, cx.timezone)?, args.prompt.clone()) else {
        return Err(ToolError::invalid("create needs prompt, and one of at, in and schedule."));
    };
    let address = asker.address.clone().ok_or_else(|| {
        ToolError::failed(
            "No reminder can be set here, since this turn has no conversation that can be written to later. That is \
             so for a child agent, a schedule's run, and a client that only waits for its answer.",
        )
    })?;
    let (core, owner, marks) = (cx.core.id.clone(), cx.owner.to_owned(), asker.marks.clone());
    let new = Reminder { core, owner, id, prompt, due, cron, enabled: true, marks, address };
    save(cx, args.action, None, new, asker)
}

pub(super) fn change<'a>(
    cx: &'a ToolContext<'a>,
    old: Reminder,
    args: &Args,
    asker: Asker,
) -> Result<Prepared<'a>, ToolError> {
    let mut new = old.clone();
    match args.action {
        Action::Delete => return Ok(delete(cx, old)),
        Action::Disable => new.enabled = false,
        Action::Enable => {
            new.enabled = true;
            new.due = old.next(&cx.timezone.zone).unwrap_or(old.due);
            if new.due < Timestamp::now() {
                return Err(ToolError::invalid("Its time is in the past. Give it another with update first."));
            }
        }
        _ => {
            match When::of(args, cx.timezone)? {
                Some(When { due, cron }) => (new.due, new.cron) = (due, cron),
                None if args.prompt.is_some() => {}
                None => return Err(ToolError::invalid("update needs prompt, at, in or schedule.")),
            }
            new.prompt = args.prompt.clone().unwrap_or(new.prompt);
            new.marks.add(&asker.marks);
        }
    }
    save(cx, args.action, Some(old), new, asker)
}

fn needs(action: Action, reminder: &Reminder) -> Needs {
    let needs = Needs::new(format!("{action:?} the reminder {}", reminder.id)).on(&reminder.id);
    // A yes for the session covers them all, since none can do more than its sender could at that time.
    Needs { remember: Some("reminders".into()), ..needs }
}

fn delete<'a>(cx: &'a ToolContext<'a>, reminder: Reminder) -> Prepared<'a> {
    Prepared::new(needs(Action::Delete, &reminder), async move {
        let result = ToolResult::json(success(cx, json!({"schedule_id": reminder.id})));
        cx.store.write(move |tx| tx.delete_reminder(&reminder)).await.map_err(ToolError::failed)?;
        Ok(result)
    })
}

fn save<'a>(
    cx: &'a ToolContext<'a>,
    action: Action,
    old: Option<Reminder>,
    new: Reminder,
    asker: Asker,
) -> Result<Prepared<'a>, ToolError> {
    if new.prompt.chars().count() > LONGEST_PROMPT {
        return Err(ToolError::Invalid(format!("A reminder's prompt is limited to {LONGEST_PROMPT} characters.")));
    }
    let due = cx.timezone.in_words(new.due);
    let when = new.cron.as_ref().map_or(format!("Once, on {due}"), |cron| format!("At `{cron}`, next on {due}"));
    let needs = needs(action, &new).showing(Preview::Text(format!("{when}:\n{}", new.prompt)));
    Ok(Prepared::new(needs, async move {
        let stored = new.clone();
        cx.store.write(move |tx| replace(tx, old, &stored)).await.map_err(ToolError::failed)?;
        Ok(saved(cx, &asker, shown(cx, &new)))
    }))
}

/// While the call waited for its approval, the reminder may have been sent, or another conversation may have added some.
fn replace(tx: &mut Tx<'_>, old: Option<Reminder>, new: &Reminder) -> demiurge_store::Result<()> {
    use demiurge_store::Error::{Invalid, Limit};
    if tx.reminder(&new.core, &new.owner, &new.id)? != old {
        return Err(Invalid(format!("The reminder {} was sent or changed meanwhile. Use list.", new.id)));
    }
    if old.is_none() && tx.reminders(&new.core, Some(&new.owner))?.len() >= MOST_REMINDERS {
        return Err(Limit(format!("The limit is {MOST_REMINDERS} reminders for each person. Delete one first.")));
    }
    tx.put_reminder(new)
}

/// A reminder as a result shows it. The session takes its marks with its prompt.
pub(super) fn shown(cx: &ToolContext<'_>, reminder: &Reminder) -> Value {
    cx.host.mark(&reminder.marks);
    let delivery = match reminder.address {
        ReturnAddress::Terminal { .. } => "the terminal's chat",
        ReturnAddress::Channel(_) => "the conversation in which it was made",
    };
    json!({
        "schedule_id": reminder.id, "enabled": reminder.enabled, "schedule": reminder.cron,
        "next_run": cx.timezone.in_words(reminder.due), "prompt_preview": excerpt(&reminder.prompt, 120),
        "delivery": delivery,
    })
}
