//! `demiurge setup`: providers, a core's model and the time zone.

mod probe;
mod profiles;
mod settings;
mod status;
mod wizard;

use serde_json::json;

use self::settings::Settings;
use crate::app::App;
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
    let (provider, model, core) = (settings.known_id(provider)?, model.trim(), settings.core_id(app));
    if model.is_empty() {
        return Err(CommandError::usage("--model is empty"));
    }
    let path = settings.set_model(&core, &provider, model)?;
    let report = json!({"ok": true, "core": core, "path": path, "provider": provider, "model": model});
    app.ui.report(&report, |ui| ui.line(format!("The core {core} now uses {model} from {provider}.")))
}

fn set_zone(app: &App, name: Option<&str>) -> CommandResult {
    let mut settings = Settings::read(app.ready_home()?)?;
    let chosen = name.map(|name| settings.zone(Some(name))).transpose()?;
    settings.change(&[(&["runtime", "timezone"], Some(json!(chosen.as_ref().map(|zone| zone.name()))))])?;
    let zone = settings.zone(None)?;
    let report = json!({"ok": true, "runtime_timezone": zone.name(), "runtime_timezone_source": zone.source});
    app.ui.report(&report, |ui| ui.line(format!("The time zone is {zone}.")))
}
