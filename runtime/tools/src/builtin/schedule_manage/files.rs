//! The core's schedule files. Where a run delivers and which slots it uses stay the operator's.

use std::path::Path;

use demiurge_grants::Sender;
use demiurge_surface::rules::{Rule, Rulebook, Senders};
use demiurge_surface::{ApprovalPolicy, Fault, Schedule, edit};
use serde_json::{Value, json};

use super::{Action, Args, saved};
use crate::files::{Edit, Place, blocking};
use crate::text::excerpt;
use crate::{Asker, Needs, Prepared, Preview, ToolContext, ToolError, ToolResult};

pub(super) fn prepare<'a>(
    cx: &'a ToolContext<'a>,
    id: String,
    args: Args,
    asker: Asker,
) -> Result<Prepared<'a>, ToolError> {
    if args.at.is_some() || args.delay.is_some() {
        return Err(ToolError::Invalid(format!("{id} is a recurring schedule, so it takes neither at nor in.")));
    }
    let (path, exists) = file(cx, &id);
    // The operator approved those tools for the run that they read, not for whatever is written here later.
    let is_trusted = cx.core.manifest.approval.schedules.get(&id).is_some_and(|tools| !tools.is_empty());
    let runs_as = Sender::schedule(&id);
    let names_it = |rule: &Rule| {
        rule.policy < ApprovalPolicy::Prompt
            && matches!(&rule.sender, Some(one @ Senders::One(_)) if one.may_be(&runs_as))
    };
    let is_trusted = is_trusted || Rulebook::new(cx.core, &[]).rules().any(names_it);
    if is_trusted && !matches!(args.action, Action::Disable | Action::Delete) {
        return Err(ToolError::Blocked(format!("The operator approved tools for {id}, so only they may change it.")));
    }
    let place = Place::in_core(&cx.core.root, Path::new(&path))?;
    let needs = Needs::new(format!("{:?} the schedule {id}", args.action)).on(&path).once();
    if args.action == Action::Delete {
        let remove = blocking(move || {
            place
                .parent(false)
                .and_then(|(folder, name)| folder.remove_file(name))
                .map_err(|error| place.fault(error))?;
            Ok(ToolResult::json(json!({"success": true, "schedule_id": id})))
        });
        return Ok(Prepared::new(needs, remove));
    }
    let changed = |text: &str| change(Path::new(&path), text, &args);
    let edit = if exists { Edit::rewrite(place, changed)? } else { Edit::whole(place, changed("enabled: true\n")?)? };
    let schedule = Schedule::parse(cx.core, &path, edit.after()).map_err(|faults| {
        ToolError::Invalid(faults.into_iter().map(|fault| fault.message).collect::<Vec<_>>().join("\n"))
    })?;
    let needs = needs.showing(Preview::Diff(edit.diff.clone()));
    Ok(Prepared::new(needs, async move {
        if args.prompt.is_some() && matches!(args.action, Action::Create | Action::Update) {
            cx.host.record_writer(&schedule.manifest.prompt).await?;
        } else {
            cx.host.read_schedule(cx.core.schedule(&id).unwrap_or(&schedule))?;
        }
        blocking(move || edit.apply(true)).await?;
        Ok(saved(cx, &asker, described(&schedule)))
    }))
}

pub(super) fn exists(cx: &ToolContext<'_>, id: &str) -> bool {
    file(cx, id).1
}

/// The schedule's file from the core's folder, and whether it is there. The disk is asked, so that a schedule made in
/// this turn, or one with a fault, can be changed.
fn file(cx: &ToolContext<'_>, id: &str) -> (String, bool) {
    let named = |extension| format!("{}/{id}.{extension}", cx.core.roots.schedules);
    let found = ["yaml", "yml"].map(named).into_iter().find(|path| cx.core.root.join(path).exists());
    found.map_or((named("yaml"), false), |path| (path, true))
}

/// The text with the fields that the action sets, and its comments kept.
fn change(path: &Path, text: &str, args: &Args) -> Result<String, ToolError> {
    let given = [("schedule", &args.schedule), ("prompt", &args.prompt)];
    let fields: Vec<(&str, Value)> = match args.action {
        Action::Enable | Action::Disable => vec![("enabled", (args.action == Action::Enable).into())],
        _ => given.into_iter().filter_map(|(field, value)| Some((field, value.as_deref()?.into()))).collect(),
    };
    if fields.is_empty() {
        return Err(ToolError::invalid("This action needs schedule or prompt."));
    }
    let set = |text: String, (field, value): (&str, Value)| edit::set(path, &text, &[field], &value);
    fields.into_iter().try_fold(text.to_owned(), set).map_err(|fault: Fault| ToolError::failed(fault))
}

pub(super) fn list(cx: &ToolContext<'_>) -> Result<Vec<Value>, ToolError> {
    let reloaded = (!cx.core.is_current()).then(|| cx.home.load_core(&cx.core.id).ok()).flatten();
    let schedules = &reloaded.as_ref().unwrap_or(cx.core).schedules;
    schedules.iter().try_for_each(|schedule| cx.host.read_schedule(schedule))?;
    Ok(schedules.iter().map(described).collect())
}

fn described(schedule: &Schedule) -> Value {
    json!({
        "schedule_id": schedule.id, "enabled": schedule.manifest.enabled, "schedule": schedule.cron.as_str(),
        "in_words": schedule.cron.describe(), "prompt_preview": excerpt(&schedule.manifest.prompt, 120),
        "delivery": schedule.target.as_ref().map_or("local", |to| &to.channel), "relative_path": schedule.path,
    })
}
