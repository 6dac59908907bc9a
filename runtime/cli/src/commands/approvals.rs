//! `demiurge approvals`.

use std::path::{Path, PathBuf};

use demiurge_agent::{HypotheticalCall, Prediction, Sender};
use demiurge_grants::Capability;
use demiurge_grants::flow::Marks;
use demiurge_revisions::Revisions;
use demiurge_store::AuditEntry;
use demiurge_surface::rules::{Citation, Commands, Hosts, Paths, Rule, Senders, Tools, edit};
use demiurge_surface::{ApprovalPolicy, Core, Fault, Faults, Home, HomeLock, Loader, files, yaml};
use serde_json::json;

use crate::app::App;
use crate::args::{SessionFlags, TurnFlags};
use crate::error::{CommandError, CommandResult, Explain};
use crate::ui::{Table, Text};

/// List, add and remove approval rules, and explain what they make of a call
///
/// Without a command, lists the rules.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the rules of the core, and those for all cores
    List,
    /// Add a rule
    ///
    /// It goes last, unless an earlier rule would keep it from taking effect.
    Add(Box<NewRule>),
    /// Remove a rule
    Remove {
        /// Its number in the list
        number: usize,
        /// From agents/agent.yaml, which holds for all cores
        #[arg(long)]
        all_cores: bool,
    },
    /// Say whether a call by the model would run, ask or be denied, and why
    ///
    /// Nothing runs, not even a hook.
    Explain(Box<Question>),
}

#[derive(clap::Args)]
struct NewRule {
    /// auto, guarded, prompt or deny
    #[arg(long, value_parser = policy)]
    policy: ApprovalPolicy,
    /// A tool's name, which may end in `*`
    #[arg(long, value_name = "NAME")]
    tool: Option<Tools>,
    /// A capability that the call uses
    #[arg(long, value_name = "NAME")]
    capability: Option<Capability>,
    /// The first words of a command
    #[arg(long, value_name = "WORDS")]
    command: Option<Commands>,
    /// A file, a folder or a glob, from the workspace or absolute
    #[arg(long, value_name = "GLOB")]
    path: Option<Paths>,
    /// HOST, HOST:PORT or *.DOMAIN
    #[arg(long)]
    host: Option<Hosts>,
    /// operators, others, or CHANNEL:ID
    #[arg(long, value_name = "WHO")]
    sender: Option<Senders>,
    /// Give it this number in the list
    #[arg(long, value_name = "NUMBER")]
    at: Option<std::num::NonZeroUsize>,
    /// To agents/agent.yaml, which holds for all cores
    #[arg(long)]
    all_cores: bool,
}

#[derive(clap::Args)]
struct Question {
    /// The tool's name
    tool: String,
    /// Its arguments, as a JSON object
    #[arg(default_value = "{}")]
    arguments: String,
    /// Whose turn it is: operators, others, or CHANNEL:ID [default: you]
    #[arg(long, value_name = "WHO")]
    sender: Option<Senders>,
    /// Take the marks and the vouched recipients of this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Assume that the session has read untrusted text
    #[arg(long)]
    untrusted: bool,
    /// Assume that this tool was approved in advance, as TOOL or TOOL:guarded; may be repeated
    #[arg(long, value_name = "TOOL")]
    approve: Vec<String>,
    /// The folder that paths start from
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

fn policy(text: &str) -> Result<ApprovalPolicy, &'static str> {
    yaml::parse("", text).map_err(|_| "use auto, guarded, prompt or deny")
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(app, &home),
        Action::Add(new) => add(app, &home, *new),
        Action::Remove { number, all_cores } => remove(app, &home, number, all_cores),
        Action::Explain(question) => explain(app, *question).await,
    }
}

/// The file of the chosen core or of all cores, with that core's id. The core need not load, since a rule may be why not.
fn file(app: &App, home: &Home, all_cores: bool) -> CommandResult<(PathBuf, Option<String>)> {
    if all_cores {
        return Ok((home.fallback_path(), None));
    }
    let id = app.core_id(home)?;
    if !Loader::new(home).core_ids().contains(&id) {
        home.load_core(&id)?;
    }
    Ok((home.core_dir(&id).join("agent.yaml"), Some(id)))
}

fn list(app: &App, home: &Home) -> CommandResult {
    let core = app.load_core(home)?;
    let rules = demiurge_surface::rules::Rulebook::new(&core, &[]).citations();
    core.problems.iter().for_each(|problem| app.ui.warn(problem.to_string()));
    app.ui.report(&json!({"ok": true, "core": core.id, "rules": rules}), |ui| {
        if rules.is_empty() {
            return ui.note("There are no rules. `demiurge approvals add` adds one, and so does `save` at a prompt.");
        }
        let mut table = Table::new(["NO.", "FOR", "RULE"]);
        for Citation { core, number, rule, .. } in &rules {
            let holder = core.as_deref().unwrap_or("all cores");
            table.row([Text::new().accent(number), holder.into(), rule.to_string().into()]);
        }
        ui.table(&table);
    })
}

fn add(app: &App, home: &Home, new: NewRule) -> CommandResult {
    let NewRule { policy, tool, capability, command, path, host, sender, at, all_cores } = new;
    let rule = Rule { sender, tool, capability, command, path, host, policy };
    if rule == (Rule { policy, ..Rule::default() }) {
        let error = CommandError::usage("a rule without a condition would hold for every call");
        return Err(error.hint("give --tool, --capability, --command, --path, --host or --sender; for all, --tool '*'"));
    }
    let (path, core) = file(app, home, all_cores)?;
    let lock = HomeLock::acquire(home.root())?;
    let before = if path.exists() { files::read_exact(&path)? } else { String::new() };
    let rules = edit::rules_in(&path, &before)?;
    let known = rules.iter().position(|old| *old == rule);
    let index =
        known.unwrap_or_else(|| at.map_or_else(|| edit::place_for(&rules, &rule), |at| rules.len().min(at.get() - 1)));
    if known.is_none() {
        let after = edit::insert(&path, &before, index, &rule)?;
        let faults = new_faults(home, core.as_deref(), (&before, &after), &path)?;
        if !faults.is_empty() {
            return Err(CommandError::failed(Faults(faults))).context("the rule was not added");
        }
        files::replace(&path, after)?;
    }
    drop(lock);
    Revisions::of(home).autosave(Some("Add an approval rule"));
    let added = Citation { core, number: index + 1, rule, floor: None };
    if known.is_none() {
        audit(home, "rule.add", &added)?;
    }
    let verb = if known.is_some() { "There is already" } else { "Added" };
    app.ui
        .report(&json!({"ok": true, "added": known.is_none(), "rule": added}), |ui| ui.line(format!("{verb} {added}.")))
}

/// What the file's new text would have wrong that its old text has not, without the lines, since it is not written.
fn new_faults(
    home: &Home,
    core: Option<&str>,
    (before, after): (&str, &str),
    path: &Path,
) -> CommandResult<Vec<Fault>> {
    let loader = Loader::new(home);
    let (old, mut new) = (loader.check_rules(core, path, before)?, loader.check_rules(core, path, after)?);
    // A rule's number may have changed, so it is the count that shows whether anything got worse.
    if new.len() <= old.len() {
        return Ok(Vec::new());
    }
    new.retain(|fault| old.iter().all(|known| known.message != fault.message));
    Ok(new.into_iter().map(|fault| Fault { line: None, ..fault }).collect())
}

fn remove(app: &App, home: &Home, number: usize, all_cores: bool) -> CommandResult {
    let (path, core) = file(app, home, all_cores)?;
    let mut rule = Rule::default();
    HomeLock::acquire(home.root())?.edit(&path, |text| -> CommandResult<String> {
        let rules = edit::rules_in(&path, text)?;
        let missing = || CommandError::failed(format!("{} has no rule {number}", path.display()));
        let found = number.checked_sub(1).and_then(|index| rules.get(index));
        rule = found.ok_or_else(|| missing().hint("`demiurge approvals` lists them"))?.clone();
        Ok(edit::remove(&path, text, number - 1)?)
    })?;
    Revisions::of(home).autosave(Some("Remove an approval rule"));
    let removed = Citation { core, number, rule, floor: None };
    audit(home, "rule.remove", &removed)?;
    app.ui.report(&json!({"ok": true, "rule": removed}), |ui| ui.line(format!("Removed {removed}.")))
}

fn audit(home: &Home, action: &str, Citation { core, number, rule, .. }: &Citation) -> CommandResult {
    let place = format!("rule {number} of {}", core.as_deref().unwrap_or("all cores"));
    let entry = AuditEntry::by_operator(action, rule.to_string()).of_core(core.clone().unwrap_or_default());
    Ok(entry.with_detail(place).record(home)?)
}

async fn explain(app: &App, question: Question) -> CommandResult {
    let Question { tool, arguments, sender, session, untrusted, approve, workspace } = question;
    let runtime = app.runtime_here(TurnFlags { workspace, ..TurnFlags::default() })?;
    let core = runtime.core(app.core_flag())?;
    let flags = app.session_flags(SessionFlags { session, approve, ..SessionFlags::default() });
    let call = HypotheticalCall {
        tool,
        arguments,
        sender: supposed_sender(&core, sender)?,
        session: flags.session(&runtime, &core.id)?,
        marks: Marks::new("untrusted text", untrusted, false),
        approved_tools: flags.approve,
    };
    let explained = runtime.explain(&core, call).await;
    runtime.shutdown().await;
    let explanation = explained?;
    let mut report = json!(explanation);
    report["ok"] = true.into();
    app.ui.report(&report, |ui| {
        let verdict = match explanation.verdict {
            Prediction::Runs => Text::new().good("runs"),
            Prediction::Asks => Text::new().warn("asks"),
            Prediction::Denied => Text::new().bad("denied"),
        };
        ui.line(verdict.plain(format_args!(": {}", explanation.summary)));
        let source = explanation.rule.as_ref().map(|rule| format!(", by {rule}")).unwrap_or_default();
        ui.paragraph(2, Text::new().dim(format_args!("Its policy is {}{source}.", explanation.policy)));
        explanation.reasons.iter().chain(&explanation.remedy).for_each(|sentence| ui.paragraph(2, sentence));
        if !explanation.offered {
            ui.paragraph(2, "The model is not offered this tool in that sender's turns.");
        }
    })
}

fn supposed_sender(core: &Core, written: Option<Senders>) -> CommandResult<Sender> {
    let key = match written {
        None | Some(Senders::Operators) => return Ok(Sender::local()),
        Some(Senders::Others) => return Ok(Sender { channel: "CHANNEL".into(), id: "ID".into(), ..Sender::default() }),
        Some(Senders::One(key)) => key,
    };
    if let Some(sender) = Sender::built_in().into_iter().find(|sender| sender.key() == key) {
        return Ok(sender);
    }
    let channels = &core.manifest.channels;
    let parts = key
        .split_once(':')
        .filter(|(channel, _)| *channel == Sender::SCHEDULE_CHANNEL || channels.get(channel).is_some());
    let Some((channel, id)) = parts else {
        let names: Vec<&str> = channels.iter().map(|(name, _)| name).chain([Sender::SCHEDULE_CHANNEL]).collect();
        let error = CommandError::usage(format!("`{key}` is not a sender on a channel of the core `{}`", core.id));
        return Err(error.hint(format!("write CHANNEL:ID, where CHANNEL is one of {}", names.join(", "))));
    };
    let operator =
        channels.get(channel).is_some_and(|settings| settings.rules().operators().iter().any(|one| one == id));
    Ok(Sender { channel: channel.to_lowercase(), id: id.into(), name: None, operator })
}
