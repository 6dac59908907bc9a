//! `demiurge setup`: providers, a core's model and the time zone.

mod probe;
mod profiles;
mod status;
mod wizard;

use std::path::PathBuf;

use demiurge_providers::setup::Settings;
use demiurge_revisions::Revisions;
use demiurge_surface::{Home, Zone, edit};
use serde_json::json;

use crate::app::App;
use crate::args::named_zone;
use crate::error::{CommandError, CommandResult};

/// Choose providers, a core's model and the time zone
///
/// Without a command, asks for a provider, its key and a model.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    topic: Option<Topic>,
}

#[derive(clap::Subcommand)]
enum Topic {
    /// Show the provider, model and time zone in use, and where each key comes from
    Status,
    /// List, add, change and test providers
    Providers {
        #[command(subcommand)]
        action: Option<profiles::Action>,
    },
    /// Choose a core's model
    #[command(subcommand)]
    Model(ModelAction),
    /// Choose the time zone that schedules run in
    #[command(subcommand)]
    Timezone(ZoneAction),
}

#[derive(clap::Subcommand)]
enum ModelAction {
    /// Write the provider and the model into the core's agent.yaml
    Set {
        /// A provider's id, or `fake`
        #[arg(long, value_name = "ID")]
        provider: String,
        /// The model, as the provider names it
        #[arg(long, value_name = "NAME")]
        model: String,
    },
}

#[derive(clap::Subcommand)]
enum ZoneAction {
    /// Use this time zone
    Set {
        /// An IANA name, such as Asia/Shanghai
        timezone: String,
    },
    /// Use the system's time zone
    Clear,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match args.topic {
        None => wizard::run(app).await,
        Some(Topic::Status) => status::run(app),
        Some(Topic::Providers { action }) => profiles::run(app, action).await,
        Some(Topic::Model(ModelAction::Set { provider, model })) => set_model(app, &provider, &model),
        Some(Topic::Timezone(ZoneAction::Set { timezone })) => set_zone(app, Some(&timezone)),
        Some(Topic::Timezone(ZoneAction::Clear)) => set_zone(app, None),
    }
}

fn set_model(app: &App, provider: &str, model: &str) -> CommandResult {
    let settings = Settings::read(app.ready_home()?)?;
    let (provider, model, core) = (settings.known_id(provider)?, model.trim(), app.core_id(&settings.home)?);
    if model.is_empty() {
        return Err(CommandError::usage("--model is empty"));
    }
    let path = write_model(&settings.home, &core, &provider, model)?;
    let report = json!({"ok": true, "core": core, "path": path, "provider": provider, "model": model});
    app.ui.report(&report, |ui| ui.line(format!("The core {core} now uses {model} from {provider}.")))
}

/// Gives the file that was changed.
fn write_model(home: &Home, core: &str, provider: &str, model: &str) -> CommandResult<PathBuf> {
    let revisions = Revisions::of(home);
    revisions.autosave(None);
    let lock = home.lock()?;
    let path = home.load_core(core)?.root.join("agent.yaml");
    lock.edit(&path, |text| {
        let text = edit::set(&path, text, &["model", "provider"], &provider)?;
        edit::set(&path, &text, &["model", "model_name"], &model)
    })?;
    drop(lock);
    revisions.autosave(Some(&format!("Set the model of {core}")));
    Ok(path)
}

fn set_zone(app: &App, name: Option<&str>) -> CommandResult {
    let chosen = name.map(named_zone).transpose()?;
    let Settings { home, env, .. } = Settings::read(app.ready_home()?)?;
    let (path, name) = (home.config_path(), chosen.as_ref().map(Zone::name));
    home.lock()?.edit(&path, |text| edit::set(&path, text, &["runtime", "timezone"], &name))?;
    let zone = Zone::resolve(None, &env, &home.config()?)?;
    let report = json!({"ok": true, "runtime_timezone": zone.name(), "runtime_timezone_source": zone.source});
    app.ui.report(&report, |ui| ui.line(format!("The time zone is {zone}.")))
}
