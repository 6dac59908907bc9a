//! `schedule_manage`: writes the core's schedule files. Where a run delivers and which slots it uses stay the operator's.

use std::path::Path;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name, Sender};
use demiurge_surface::rules::{Rule, Rulebook, Senders};
use demiurge_surface::{ApprovalPolicy, Fault, ID_RULE, Risk, Schedule, edit, is_valid_id};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Edit, Place, blocking};
use crate::text::excerpt;
use crate::{Needs, Prepared, Preview, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct ScheduleManage(ToolSpec);

#[derive(Deserialize)]
struct Args {
    action: Action,
    schedule_id: Option<String>,
    schedule: Option<String>,
    prompt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Create,
    Update,
    Enable,
    Disable,
    Delete,
}

pub(super) fn tool() -> ScheduleManage {
    let parameters = json!({
        "action": {"type": "string", "enum": ["list", "create", "update", "enable", "disable", "delete"]},
        "schedule_id": {"type": "string", "description": "Which schedule. create makes one from the prompt if it is left out."},
        "schedule": {"type": "string", "description": "create, update: five crontab fields, in the runtime's time zone."},
        "prompt": {"type": "string", "description": "create, update: all that a run is told. It has no earlier conversation."},
    });
    let description =
        "List or change your recurring runs. A new one only records its reply, until the operator gives it a channel.";
    let spec = ToolSpec::new("schedule_manage", description, Schema::object(parameters, &["action"]))
        .labelled(Labels::trusted(Effect::Change));
    ScheduleManage(spec.needing(Capability::bare(Name::ScheduleManage)).prompting(Risk::High))
}

#[async_trait]
impl Tool for ScheduleManage {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        if args.action == Action::List {
            return Ok(Prepared::new(Needs::new("List the schedules").harmless(), async { list(cx) }));
        }
        let id = id(cx, &args)?;
        let (path, exists) = file(cx, &id);
        match (args.action, exists) {
            (Action::Create, true) => return Err(ToolError::Invalid(format!("The schedule {id} exists. Use update."))),
            (Action::Create, false) | (_, true) => {}
            (_, false) => return Err(ToolError::Invalid(format!("There is no schedule {id}. Use list."))),
        }
        // The operator approved those tools for the run that they read, not for whatever is written here later.
        let is_trusted = cx.core.manifest.approval.schedules.get(&id).is_some_and(|tools| !tools.is_empty());
        let runs_as = Sender { channel: "schedule".into(), id: id.clone(), ..Sender::default() };
        let names_it = |rule: &Rule| {
            rule.policy < ApprovalPolicy::Prompt
                && matches!(&rule.sender, Some(one @ Senders::One(_)) if one.may_be(&runs_as))
        };
        let is_trusted = is_trusted || Rulebook::new(cx.core, &[]).rules().any(names_it);
        if is_trusted && !matches!(args.action, Action::Disable | Action::Delete) {
            return Err(ToolError::Blocked(format!(
                "The operator approved tools for {id}, so only they may change it."
            )));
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
        let edit =
            if exists { Edit::rewrite(place, changed)? } else { Edit::whole(place, changed("enabled: true\n")?)? };
        let schedule = Schedule::parse(cx.core, &path, edit.after()).map_err(|faults| {
            ToolError::Invalid(faults.into_iter().map(|fault| fault.message).collect::<Vec<_>>().join("\n"))
        })?;
        let result =
            ToolResult::json(json!({"success": true, "schedule": described(&schedule), "timezone": cx.timezone}));
        let needs = needs.showing(Preview::Diff(edit.diff.clone()));
        Ok(Prepared::new(needs, async move {
            if args.prompt.is_some() && matches!(args.action, Action::Create | Action::Update) {
                cx.host.record_writer(&schedule.manifest.prompt).await?;
            } else {
                cx.host.read_schedule(cx.core.schedule(&id).unwrap_or(&schedule))?;
            }
            blocking(move || edit.apply(true).map(|()| result)).await
        }))
    }
}

fn id(cx: &ToolContext<'_>, args: &Args) -> Result<String, ToolError> {
    match args.schedule_id.as_deref().map(str::trim).filter(|id| !id.is_empty()) {
        Some(id) if is_valid_id(id) || cx.core.schedule(id).is_some() => Ok(id.to_owned()),
        Some(_) => Err(ToolError::Invalid(format!("That cannot be a schedule_id: {ID_RULE}."))),
        None if args.action == Action::Create => {
            let prompt = args.prompt.as_deref().unwrap_or_default().to_ascii_lowercase();
            let words =
                prompt.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| (1..=12).contains(&word.len()));
            let stem = Some(words.take(4).collect::<Vec<_>>().join("-")).filter(|stem| is_valid_id(stem));
            let stem = stem.unwrap_or_else(|| "schedule".into());
            let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
            Ok(names.find(|name| !file(cx, name).1).unwrap_or_default())
        }
        None => Err(ToolError::invalid("This action needs schedule_id.")),
    }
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
        _ => given.into_iter().filter_map(|(field, value)| Some((field, value.as_deref()?.trim().into()))).collect(),
    };
    if fields.is_empty() {
        return Err(ToolError::invalid("This action needs schedule or prompt."));
    }
    let set = |text: String, (field, value): (&str, Value)| edit::set(path, &text, &[field], &value);
    fields.into_iter().try_fold(text.to_owned(), set).map_err(|fault: Fault| ToolError::failed(fault))
}

fn list(cx: &ToolContext<'_>) -> Result<ToolResult, ToolError> {
    let reloaded = (!cx.core.is_current()).then(|| cx.home.load_core(&cx.core.id).ok()).flatten();
    let schedules = &reloaded.as_ref().unwrap_or(cx.core).schedules;
    schedules.iter().try_for_each(|schedule| cx.host.read_schedule(schedule))?;
    let schedules: Vec<_> = schedules.iter().map(described).collect();
    Ok(ToolResult::json(
        json!({"success": true, "count": schedules.len(), "timezone": cx.timezone, "schedules": schedules}),
    ))
}

fn described(schedule: &Schedule) -> Value {
    json!({
        "schedule_id": schedule.id, "enabled": schedule.manifest.enabled, "schedule": schedule.cron.as_str(),
        "in_words": schedule.cron.describe(), "prompt_preview": excerpt(&schedule.manifest.prompt, 120),
        "delivery": schedule.target.as_ref().map_or("local", |to| &to.channel), "relative_path": schedule.path,
    })
}
