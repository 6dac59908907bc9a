//! `demiurge schedule`.

use demiurge_store::schedule_log::{self, Run, RunStatus};
use demiurge_store::{AuditEntry, Reminder, Store};
use demiurge_surface::{Core, Home, Schedule, Zone};
use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::args::{TurnFlags, named_zone};
use crate::error::{CommandError, CommandResult};
use crate::transcript::{cancel_on_interrupt, show_delivery};
use crate::ui::{Table, Text};

/// List, try and look back on a core's schedules
///
/// It is `demiurge gateway` that fires them on time.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the schedules, with their next and last runs, and everyone's reminders
    List {
        #[command(flatten)]
        zone: ZoneFlag,
    },
    /// Show when a schedule is next due
    Next {
        /// The name of its file, without the extension
        id: String,
        /// Count from this time instead of now; without an offset it is in the time zone
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many times to show
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=10_000))]
        count: u16,
        #[command(flatten)]
        zone: ZoneFlag,
    },
    /// Run a schedule now, enabled or not, and deliver its reply
    Run {
        /// The name of its file, without the extension
        id: String,
        #[command(flatten)]
        turn: TurnFlags,
    },
    /// Delete a reminder that was set in a conversation
    Cancel {
        /// Its id, as `schedule list` shows it
        id: String,
        /// Whose it is, where several people have one of this id
        #[arg(long, value_name = "CHANNEL:ID")]
        sender: Option<String>,
    },
    /// List a schedule's runs, newest first
    Runs {
        /// The name of its file, without the extension
        id: String,
        /// The most runs to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
        #[command(flatten)]
        zone: ZoneFlag,
    },
}

#[derive(clap::Args)]
struct ZoneFlag {
    /// An IANA time zone, such as Asia/Shanghai, in place of the home's
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

impl ZoneFlag {
    fn open(self, app: &App) -> CommandResult<(Home, Core, Zone)> {
        let home = app.existing_home()?;
        let flag = app.turn_flags(TurnFlags { timezone: self.timezone, ..TurnFlags::default() }).timezone;
        let zone = match flag {
            Some(name) => named_zone(&name)?,
            None => app.zone(&home)?,
        };
        let core = app.load_core(&home)?;
        Ok((home, core, zone))
    }
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match args.action {
        Action::List { zone } => list(app, zone),
        Action::Next { id, after, count, zone } => next(app, &id, after.as_deref(), count, zone),
        Action::Run { id, turn } => run_now(app, &id, turn).await,
        Action::Cancel { id, sender } => cancel(app, &id, sender.as_deref()).await,
        Action::Runs { id, limit, zone } => runs(app, &id, limit, zone),
    }
}

fn list(app: &App, zone: ZoneFlag) -> CommandResult {
    let (home, core, zone) = zone.open(app)?;
    let (store, now) = (Store::open(home.store_path())?, Timestamp::now());
    let (mut rows, mut table) = (Vec::new(), Table::new(["ID", "WHEN", "NEXT", "DELIVERY", "LAST RUN"]));
    for schedule in &core.schedules {
        let next = due_times(schedule, now, &zone).next().filter(|_| schedule.manifest.enabled);
        let last = schedule_log::runs(&store, &core.id, &schedule.id, 1)?.pop();
        let delivery = schedule.target.as_ref().map_or("local".into(), |to| format!("{} {}", to.channel, to.target));
        table.row([
            Text::from(&schedule.id),
            schedule.cron.as_str().into(),
            next.map_or(Text::new().dim("disabled"), |time| short(time, &zone).into()),
            delivery.into(),
            last.as_ref().map_or(Text::new().dim("never"), status),
        ]);
        rows.push(json!({
            "id": schedule.id, "enabled": schedule.manifest.enabled, "schedule": schedule.cron.as_str(),
            "prompt": schedule.manifest.prompt, "next": next.map(|time| rfc3339(time, &zone)),
            "delivery": schedule.target.as_ref().map(|to| json!({"channel": to.channel, "target": to.target})),
            "approved_tools": schedule.approved_tools, "last_run": last.map(|run| described(&run, &zone)),
        }));
    }
    let faults: Vec<_> = faults(&core, None).collect();
    let reminders = store.read(|view| view.reminders(&core.id, None))?;
    let listed: Vec<_> = reminders.iter().map(|reminder| described_reminder(reminder, &zone)).collect();
    let report = json!({"ok": true, "timezone": zone.name(), "schedules": rows, "reminders": listed, "faults": faults});
    app.ui.report(&report, |ui| {
        if rows.is_empty() {
            ui.line(format!("No schedules. Add a file to {}.", core.root.join(&core.roots.schedules).display()));
        } else {
            ui.table(&table);
        }
        if !reminders.is_empty() {
            ui.line("");
            ui.table(&reminder_table(&reminders, &zone));
        }
        ui.line(Text::new().dim(format_args!("Times are in {zone}.")));
        faults.iter().for_each(|fault| ui.warn(fault.to_string()));
    })
}

fn reminder_table(reminders: &[Reminder], zone: &Zone) -> Table {
    let mut table = Table::new(["REMINDER", "WHEN", "NEXT", "SENDER"]);
    for Reminder { id, cron, due, enabled, owner, .. } in reminders {
        let next = if *enabled { short(*due, zone).into() } else { Text::new().dim("disabled") };
        table.row([Text::from(id), cron.as_deref().unwrap_or("once").into(), next, Text::from(owner)]);
    }
    table
}

fn described_reminder(reminder: &Reminder, zone: &Zone) -> serde_json::Value {
    json!({
        "id": reminder.id, "sender": reminder.owner, "enabled": reminder.enabled, "schedule": reminder.cron,
        "prompt": reminder.prompt, "next": reminder.enabled.then(|| rfc3339(reminder.due, zone)),
    })
}

async fn cancel(app: &App, id: &str, sender: Option<&str>) -> CommandResult {
    let home = app.existing_home()?;
    let (core, store) = (app.load_core(&home)?, Store::open(home.store_path())?);
    let mut found = store.read(|view| view.reminders(&core.id, sender))?;
    found.retain(|reminder| reminder.id == id);
    let owners = found.iter().map(|reminder| reminder.owner.as_str()).collect::<Vec<_>>().join(", ");
    let Some(reminder) = found.pop() else {
        let error = CommandError::failed(format!("there is no reminder `{id}`"));
        return Err(error.hint("`demiurge schedule list` shows them; a schedule is stopped in its file"));
    };
    if !found.is_empty() {
        let error = CommandError::failed(format!("each of {owners} has a reminder `{id}`"));
        return Err(error.hint("choose one with --sender"));
    }
    let entry = AuditEntry::by_operator("reminder.cancel", id).of_core(&core.id).with_detail(&owners);
    store.write(move |tx| tx.delete_reminder(&reminder).and_then(|()| tx.audit(entry))).await?;
    app.ui.report(&json!({"ok": true, "id": id, "sender": owners}), |ui| {
        ui.line(format!("Deleted the reminder {id} of {owners}."));
    })
}

fn next(app: &App, id: &str, after: Option<&str>, count: u16, zone: ZoneFlag) -> CommandResult {
    let (_, core, zone) = zone.open(app)?;
    let schedule = find(&core, id)?;
    let after = after.map_or(Ok(Timestamp::now()), |written| parse_time(written.trim(), &zone))?;
    let times: Vec<_> = due_times(schedule, after, &zone).take(count.into()).map(|time| rfc3339(time, &zone)).collect();
    app.ui.report(&times, |ui| {
        times.iter().for_each(|time| ui.line(time));
        let disabled = if schedule.manifest.enabled { "" } else { " It is disabled." };
        ui.line(Text::new().dim(format_args!("`{}` in {zone}.{disabled}", schedule.cron)));
    })
}

async fn run_now(app: &App, id: &str, turn: TurnFlags) -> CommandResult {
    let runtime = app.runtime(turn)?;
    let core = runtime.core(app.core_flag())?;
    let schedule = find(&core, id)?;
    app.warm(runtime.runner()).await?;
    let (cancel, progress) = (CancellationToken::new(), app.ui.progress(format!("Running {}", schedule.id)));
    let outcome =
        cancel_on_interrupt(&cancel, demiurge_gateway::run_now(&runtime, &core, schedule, cancel.clone())).await;
    cancel_on_interrupt(&cancel, cancel.run_until_cancelled(runtime.wait_for_children())).await;
    runtime.shutdown().await;
    drop(progress);
    let (run, turn) = outcome?;
    let ok = run.status == RunStatus::Succeeded;
    let report = json!({
        "ok": ok, "error": run.error, "run": described(&run, runtime.timezone()), "deliveries": turn.deliveries,
    });
    app.ui.report(&report, |ui| {
        turn.deliveries.iter().for_each(|delivery| show_delivery(ui, delivery));
        if let Some(to) = schedule.target.as_ref().filter(|_| ok && !turn.deliveries.is_empty()) {
            ui.note(format!("Sent to {} on {}.", to.target, to.channel));
        }
    })?;
    match run.error {
        _ if ok => Ok(()),
        _ if app.ui.is_json() => Err(CommandError::reported()),
        cause => Err(format!(
            "run {} is {}: {}",
            run.number,
            run.status.as_str(),
            cause.as_deref().unwrap_or("it was cancelled")
        )
        .into()),
    }
}

fn runs(app: &App, id: &str, limit: usize, zone: ZoneFlag) -> CommandResult {
    let (home, core, zone) = zone.open(app)?;
    let runs = schedule_log::runs(&Store::open(home.store_path())?, &core.id, id, limit)?;
    // The runs of a schedule that has been deleted can still be listed.
    if runs.is_empty() {
        find(&core, id)?;
    }
    app.ui.report(&runs.iter().map(|run| described(run, &zone)).collect::<Vec<_>>(), |ui| {
        let mut table = Table::new(["RUN", "STARTED", "STATUS", "SESSION", "NOTE"]);
        for run in &runs {
            let note = run.error.as_deref().or(run.due.is_none().then_some("by hand")).unwrap_or_default();
            let started = short(run.started, &zone).into();
            table.row([run.number.to_string().into(), started, status(run), Text::from(&run.session_id), note.into()]);
        }
        if runs.is_empty() {
            ui.line(format!("{id} has not run yet."))
        } else {
            ui.table(&table)
        }
        ui.line(Text::new().dim(format_args!("Times are in {zone}.")));
    })
}

fn find<'a>(core: &'a Core, id: &str) -> CommandResult<&'a Schedule> {
    core.schedule(id).ok_or_else(|| {
        let faults: Vec<_> = faults(core, Some(id)).map(ToString::to_string).collect();
        if !faults.is_empty() {
            return CommandError::failed(faults.join("\n"));
        }
        let hint = match demiurge_grants::nearest(id, core.schedules.iter().map(|schedule| &*schedule.id)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "`demiurge schedule list` shows those that it has".into(),
        };
        CommandError::failed(format!("the core `{}` has no schedule `{id}`", core.id)).hint(hint)
    })
}

/// What keeps the core's schedules, or one of them, from loading.
fn faults<'a>(core: &'a Core, id: Option<&'a str>) -> impl Iterator<Item = &'a demiurge_surface::Fault> {
    let folder = core.root.join(&core.roots.schedules);
    let is_meant = move |path: &std::path::Path| {
        path.starts_with(&folder) && id.is_none_or(|id| path.file_stem() == Some(id.as_ref()))
    };
    core.problems.iter().filter(move |fault| is_meant(&fault.path))
}

fn due_times(schedule: &Schedule, after: Timestamp, zone: &Zone) -> impl Iterator<Item = Timestamp> {
    let first = schedule.cron.next_after(&after.to_zoned_datetime(zone.zone.clone()));
    std::iter::successors(first, |time| schedule.cron.next_after(time)).map(|time| time.timestamp())
}

fn parse_time(written: &str, zone: &Zone) -> CommandResult<Timestamp> {
    let local = || written.parse::<jiff::civil::DateTime>().and_then(|time| zone.zone.to_timestamp(time));
    written.parse().or_else(|_| local()).map_err(|_| {
        CommandError::usage(format!("`{written}` is not a time"))
            .hint("write it as 2027-01-31T09:00:00Z, or as 2027-01-31")
    })
}

fn rfc3339(time: Timestamp, zone: &Zone) -> String {
    time.to_zoned_datetime(zone.zone.clone()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}

fn short(time: Timestamp, zone: &Zone) -> String {
    time.to_zoned_datetime(zone.zone.clone()).strftime("%a %Y-%m-%d %H:%M").to_string()
}

fn status(run: &Run) -> Text {
    match run.status {
        RunStatus::Succeeded => Text::new().good(run.status.as_str()),
        RunStatus::Running => run.status.as_str().into(),
        _ => Text::new().bad(run.status.as_str()),
    }
}

fn described(run: &Run, zone: &Zone) -> serde_json::Value {
    let time = |time: Option<Timestamp>| time.map(|time| rfc3339(time, zone));
    json!({
        "number": run.number, "status": run.status, "due": time(run.due), "started": time(Some(run.started)),
        "finished": time(run.finished), "session_id": run.session_id, "error": run.error,
    })
}
