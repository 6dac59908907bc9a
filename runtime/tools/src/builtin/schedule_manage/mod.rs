//! `schedule_manage`: runs for later. What is made in a conversation is one of its sender's `reminders`, and a recurring
//! run that is made outside of any is one of the core's schedule `files`.

mod files;
mod reminders;
mod when;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_store::schedule_log::gateway_lock;
use demiurge_store::{Reminder, ReturnAddress};
use demiurge_surface::{ID_RULE, Risk, is_valid_id};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::{Asker, Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct ScheduleManage(ToolSpec);

#[derive(Deserialize)]
struct Args {
    action: Action,
    #[serde(default, deserialize_with = "given")]
    schedule_id: Option<String>,
    #[serde(default, deserialize_with = "given")]
    schedule: Option<String>,
    #[serde(default, deserialize_with = "given")]
    at: Option<String>,
    #[serde(default, deserialize_with = "given", rename = "in")]
    delay: Option<String>,
    #[serde(default, deserialize_with = "given")]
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

/// Models often fill a parameter that they do not mean with blank text.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Some(String::deserialize(deserializer)?.trim().to_owned()).filter(|text| !text.is_empty()))
}

pub(super) fn tool() -> ScheduleManage {
    let parameters = json!({
        "action": {"type": "string", "enum": ["list", "create", "update", "enable", "disable", "delete"]},
        "schedule_id": {"type": "string", "description": "create makes one from the prompt if it is left out."},
        "at": {"type": "string", "description": "Run once at this time in the user's zone: 2027-01-31T09:00, or 17:30."},
        "in": {"type": "string", "description": "Run once after this long: 20m, 2h 30m, 3 days."},
        "schedule": {"type": "string", "description": "Run repeatedly: five crontab fields, in the user's zone."},
        "prompt": {"type": "string", "description": "What you are told to do then. Make it complete by itself."},
    });
    let description = "List or change reminders and recurring runs. Your reply to one comes to this conversation. \
        create needs prompt, and one of at, in and schedule.";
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
        let (args, asker): (Args, _) = (arguments(args)?, cx.host.asker());
        let own = cx.store.read(|view| view.reminders(&cx.core.id, Some(cx.owner))).map_err(ToolError::failed)?;
        // The core's files are the operator's, so to any other sender there are none.
        let sees_files = asker.sender.operator || asker.sender.is_schedule();
        if args.action == Action::List {
            let needs = Needs::new("List the schedules").harmless();
            return Ok(Prepared::new(needs, async move { list(cx, &own, sees_files) }));
        }
        let reminder = |id: &str| own.iter().find(|reminder| reminder.id == id);
        let exists = |id: &str| reminder(id).is_some() || (sees_files && files::exists(cx, id));
        let id = match &args.schedule_id {
            Some(id) if is_valid_id(id) || (sees_files && cx.core.schedule(id).is_some()) => id.clone(),
            Some(_) => return Err(ToolError::Invalid(format!("That cannot be a schedule_id: {ID_RULE}."))),
            None if args.action == Action::Create => free_id(args.prompt.as_deref().unwrap_or_default(), exists),
            None => return Err(ToolError::invalid("This action needs schedule_id.")),
        };
        match (args.action, exists(&id), reminder(&id)) {
            (Action::Create, true, _) => Err(ToolError::Invalid(format!("The schedule {id} exists. Use update."))),
            (Action::Create, ..) if args.schedule.is_some() && sees_files && !asker.is_in_conversation => {
                files::prepare(cx, id, args, asker)
            }
            (Action::Create, ..) => reminders::create(cx, id, &args, asker),
            (_, _, Some(reminder)) => reminders::change(cx, reminder.clone(), &args, asker),
            (_, true, None) => files::prepare(cx, id, args, asker),
            (_, false, None) => Err(ToolError::Invalid(format!("There is no schedule {id}. Use list."))),
        }
    }
}

/// An id from the first words of the prompt.
fn free_id(prompt: &str, exists: impl Fn(&str) -> bool) -> String {
    let prompt = prompt.to_ascii_lowercase();
    let words = prompt.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| (1..=12).contains(&word.len()));
    let stem = Some(words.take(4).collect::<Vec<_>>().join("-")).filter(|stem| is_valid_id(stem));
    let stem = stem.unwrap_or_else(|| "schedule".into());
    let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| !exists(name)).unwrap_or_default()
}

fn list(cx: &ToolContext<'_>, own: &[Reminder], sees_files: bool) -> Result<ToolResult, ToolError> {
    let mut schedules: Vec<_> = own.iter().map(|reminder| reminders::shown(cx, reminder)).collect();
    if sees_files {
        schedules.extend(files::list(cx)?);
    }
    Ok(ToolResult::json(success(cx, json!({"count": schedules.len(), "schedules": schedules}))))
}

fn success(cx: &ToolContext<'_>, mut fields: Value) -> Value {
    fields["success"] = true.into();
    fields["timezone"] = cx.timezone.zone.iana_name().into();
    fields["now"] = cx.timezone.in_words(Timestamp::now()).into();
    fields
}

/// The result of a call that leaves a schedule in place. Someone at the terminal is told if nothing would fire it.
fn saved(cx: &ToolContext<'_>, asker: &Asker, schedule: Value) -> ToolResult {
    let is_waiting = schedule["enabled"] == true && matches!(asker.address, Some(ReturnAddress::Terminal { .. }));
    let mut result = success(cx, json!({"schedule": schedule}));
    if is_waiting && !cx.store.read(|view| view.is_locked(&gateway_lock(&cx.core.id))).unwrap_or(false) {
        let warning = format!(
            "no gateway is running, so this is not sent until you start `demiurge gateway --core {}`",
            cx.core.id
        );
        cx.host.warn(&warning);
        result["warning"] = warning.into();
    }
    ToolResult::json(result)
}
