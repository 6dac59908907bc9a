//! `demiurge inspect`.

use std::collections::BTreeSet;

use demiurge_grants::{Ban, Capability, Grants, Lane, Phase};
use demiurge_surface::manifest::FallbackModel;
use demiurge_surface::policy::Loss;
use demiurge_surface::{Component, Config, Core, Home, Policy};
use serde::Serialize;

use crate::app::App;
use crate::error::CommandResult;
use crate::ui::{Table, Text, Ui};

/// Show who may do what in a core
///
/// Lists each slot, authored tool and command with its grants, then the model and the MCP servers. With --json it also lists
/// the interfaces that each one's sandbox imports; an interface that is not there cannot be called.
#[derive(clap::Args)]
pub struct Args {}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    core: &'a str,
    components: Vec<Entry<'a>>,
    /// `capabilities.defaults`, which governs the model's tools and MCP.
    model_capabilities: &'a Grants,
    mcp_servers: Vec<&'a str>,
    /// `model.fallbacks`, whose providers may also be sent the conversation.
    fallbacks: &'a [FallbackModel],
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<PolicyReport>,
}

#[derive(Serialize)]
struct PolicyReport {
    files: Vec<PolicyFile>,
    takes_away: Vec<Loss>,
}

#[derive(Serialize)]
struct PolicyFile {
    file: String,
    hash: String,
    terms: Vec<String>,
}

fn policy(home: &Home, core: &Core) -> CommandResult<Option<PolicyReport>> {
    let policy = Policy::current();
    if policy.layers().is_empty() {
        return Ok(None);
    }
    let files = policy.layers().iter().map(|layer| PolicyFile {
        file: layer.file.display().to_string(),
        hash: layer.digest.clone(),
        terms: layer.terms(),
    });
    let config = Config::load(&home.config_path())?;
    let providers = demiurge_providers::taken_by_policy(&core.model, &config.providers);
    let takes_away = [policy.taken_from_core(core), providers, policy.taken_from_config(home, &config)].concat();
    Ok(Some(PolicyReport { files: files.collect(), takes_away }))
}

#[derive(Serialize)]
struct Entry<'a> {
    id: &'a str,
    path: &'a str,
    kind: &'static str,
    phase: Option<Phase>,
    /// None for a tool, and for a slot that is in no pipeline.
    lane: Option<Lane>,
    /// `REPOSITORY/ID`, unless it is the operator's own code.
    package: Option<String>,
    /// Whether that package's words make a session untrusted.
    untrusted: bool,
    /// Whether that package is kept out of private sessions, for want of `conversation.private`.
    needs_private_grant: bool,
    description: &'a str,
    capabilities: &'a Grants,
    /// What it cannot use of those, whoever the sender is.
    denied: Vec<Denied<'a>>,
    imports: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Denied<'a> {
    capability: &'a Capability,
    setting: &'a str,
}

/// The bans that cut into `grants`.
fn denied(grants: &Grants) -> Vec<Denied<'_>> {
    let cuts = |ban: &&Ban| grants.iter().any(|held| ban.cuts_into(held));
    grants.bans().iter().filter(cuts).map(|ban| Denied { capability: &ban.capability, setting: &ban.setting }).collect()
}

pub async fn run(app: &App, _args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let core = app.load_core(&home)?;
    let runner = app.runner(&home)?;
    let _progress = app.ui.progress("Deriving each sandbox's imports");
    let mut components = Vec::new();
    for component in in_running_order(&core) {
        let (phase, lane) = (component.phase(), core.lane(component));
        let role = component.runs_as(lane.unwrap_or(Lane::Serial));
        components.push(Entry {
            id: &component.id,
            path: &component.path,
            kind: if phase.is_some() { "slot" } else { component.kind().as_str() },
            phase,
            lane,
            package: component.trust.name().map(str::to_owned),
            untrusted: component.trust.untrusted_package().is_some(),
            needs_private_grant: component.trust.needs_private_grant().is_some(),
            description: component.description(),
            capabilities: component.grants(),
            denied: denied(component.grants()),
            // Only the JSON shows them, and finding them may compile the guest.
            imports: if app.ui.is_json() { runner.imports(component, role).await? } else { Vec::new() },
        });
    }
    let mcp_servers = core.mcp_servers.iter().map(|server| server.path.as_str()).collect();
    let policy = policy(&home, &core)?;
    let report = Report {
        ok: true,
        core: &core.id,
        components,
        model_capabilities: core.defaults(),
        fallbacks: core.model.fallbacks(),
        mcp_servers,
        policy,
    };
    core.problems.iter().for_each(|problem| app.ui.warn(problem.to_string()));
    app.ui.report(&report, |ui| show(ui, &report))
}

/// By phase, each pipeline in its order and then the slots that are in none; the tools and commands last.
fn in_running_order(core: &Core) -> impl Iterator<Item = &Component> {
    let slots = Phase::ALL.iter().flat_map(|&phase| {
        let pipeline = core.pipeline(phase);
        let idle = core.slots_of(phase).filter(|slot| core.lane(slot).is_none());
        pipeline.serial.iter().chain(&pipeline.parallel).chain(idle)
    });
    slots.chain(&core.tools).chain(&core.commands).map(|component| &**component)
}

fn show(ui: &Ui, report: &Report) {
    let mut table = Table::new(["WHO", "RUNS", "FROM", "MAY"]);
    for entry in &report.components {
        let runs = match (entry.phase, entry.lane) {
            (None, _) => Text::from(format!("as a {}", entry.kind)),
            (Some(phase), Some(Lane::Serial)) => Text::from(phase.as_str()),
            (Some(phase), Some(Lane::Parallel)) => Text::from(phase.as_str()).dim("\nin parallel"),
            (Some(phase), None) => Text::from(phase.as_str()).dim("\nunlisted"),
        };
        let from = entry.package.as_ref().map_or(Text::from("you"), |package| Text::new().warn(package));
        let from = from.dim(if entry.untrusted { "\nuntrusted" } else { "" });
        let from = from.dim(if entry.needs_private_grant { "\nnot in private sessions" } else { "" });
        table.row([Text::new().accent(entry.id), runs, from, may(entry.capabilities)]);
    }
    table.row([Text::new().accent("the model"), "tool calls".into(), Text::new(), may(report.model_capabilities)]);
    ui.table(&table);
    let denials = report.components.iter().flat_map(|entry| &entry.denied);
    let losses = report.policy.as_ref().map_or(&[][..], |policy| &policy.takes_away[..]);
    let denials = denials.filter(|denied| losses.iter().all(|loss| loss.setting != denied.setting));
    for Denied { capability, setting } in denials.collect::<BTreeSet<_>>() {
        ui.paragraph(0, format!("{capability} is denied by {setting}."));
    }
    for PolicyFile { file, terms, .. } in report.policy.iter().flat_map(|policy| &policy.files) {
        ui.line("");
        ui.line(Text::from("Under the policy ").bold(file).plain(if terms.is_empty() {
            ", which is empty."
        } else {
            ":"
        }));
        terms.iter().for_each(|term| ui.paragraph(2, term));
    }
    if !losses.is_empty() {
        ui.line("");
        ui.line("What the policy takes away:");
        losses.iter().for_each(|loss| ui.paragraph(2, format!("{loss}.")));
    }
    if !report.fallbacks.is_empty() {
        let fallbacks: Vec<String> = report.fallbacks.iter().map(ToString::to_string).collect();
        ui.line("");
        ui.paragraph(
            0,
            format!("Fallbacks, which get the conversation when the model is down: {}", fallbacks.join(", ")),
        );
    }
    if !report.mcp_servers.is_empty() {
        ui.line("");
        ui.paragraph(0, format!("MCP servers, which run outside WebAssembly: {}", report.mcp_servers.join(", ")));
    }
    ui.line("");
    ui.paragraph(0, Text::new().dim("Every slot may also use its phase's own ctx clients, and read its own folder."));
}

fn may(grants: &Grants) -> Text {
    if grants.is_empty() {
        return Text::new().dim("-");
    }
    let held = Text::from(grants.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    denied(grants).iter().fold(held, |text, denied| text.bad(format_args!("\ndenied: {}", denied.capability)))
}
