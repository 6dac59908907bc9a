//! `demiurge setup providers`.

use clap::builder::PossibleValuesParser;
use demiurge_providers::Profile;
use demiurge_providers::setup::{ProfileEdit, Saved, Settings, SetupError};
use demiurge_store::AuditEntry;
use demiurge_surface::config::{ApiMode, BUILTIN_PROVIDERS};
use serde_json::json;

use super::{probe, status};
use crate::app::App;
use crate::error::{CommandError, CommandResult};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the presets and the custom providers
    List,
    /// Show one provider
    Show(Named),
    /// Set up a preset, or add a custom provider
    Add(Edit),
    /// Change a provider
    Edit(Edit),
    /// Remove a custom provider, or the changes to a preset
    Remove(Named),
    /// Choose the provider of cores that name none
    SetDefault(Named),
    /// List the models that a provider's server offers
    Models(Named),
    /// Have a provider's model call a tool and answer
    Test {
        /// The provider's id
        id: String,
        /// The model to ask [default: the core's if it uses this provider, else the preset's]
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The provider's id
    id: String,
}

#[derive(clap::Args, Default)]
pub struct Edit {
    /// A preset's id, or one of your choice
    pub id: String,
    /// The preset, which must be the same as the id
    #[arg(long, value_name = "ID", value_parser = PossibleValuesParser::new(BUILTIN_PROVIDERS))]
    pub preset: Option<String>,
    /// The protocol [default: the preset's, else openai-chat]
    #[arg(long, value_name = "MODE", value_parser = ApiMode::NAMES)]
    pub api_mode: Option<String>,
    /// The API's address, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The variable or secret that holds a custom provider's key
    #[arg(long, value_name = "NAME")]
    pub api_key_env: Option<String>,
    /// The key itself
    #[arg(long, value_name = "KEY")]
    pub api_key: Option<String>,
    /// Write --api-key to the home's .env instead of config.yaml
    #[arg(long, requires = "api_key")]
    pub write_env: bool,
    /// Also make it the default provider
    #[arg(long)]
    pub set_default: bool,
}

pub async fn run(app: &App, action: Option<Action>) -> CommandResult {
    let action = action.unwrap_or(Action::List);
    let only_reads = matches!(action, Action::List | Action::Show(_) | Action::Models(_) | Action::Test { .. });
    let mut settings = Settings::read(if only_reads { app.home()? } else { app.ready_home()? })?;
    match action {
        Action::List => {
            let (profiles, default) = (settings.profiles()?, settings.config.providers.default.as_deref());
            let report = json!({"ok": true, "providers": status::described(&profiles), "default_provider": default});
            app.ui.report(&report, |ui| ui.table(&status::table(&profiles, default)))
        }
        Action::Show(Named { id }) => show(app, &settings, settings.profile(&id)?),
        Action::Add(edit) | Action::Edit(edit) => {
            let profile = save(app, &mut settings, edit)?;
            if let (None, Some(variable)) = (&profile.key, &profile.key_variable) {
                app.ui.note(format!("It has no key yet: set {variable}, or run `demiurge secret set {variable}`."));
            }
            show(app, &settings, profile)
        }
        Action::Remove(Named { id }) => {
            let id = settings.remove(&id).map_err(explained)?;
            AuditEntry::by_operator("provider.remove", &id).record(&settings.home)?;
            let report = json!({"ok": true, "removed": id, "default_provider": settings.config.providers.default});
            app.ui.report(&report, |ui| ui.line(format!("Removed {id} from config.yaml.")))
        }
        Action::SetDefault(Named { id }) => {
            let id = settings.set_default(&id).map_err(explained)?;
            AuditEntry::by_operator("provider.default", &id).record(&settings.home)?;
            let report = json!({"ok": true, "default_provider": id});
            app.ui.report(&report, |ui| ui.line(format!("The default provider is {id}.")))
        }
        Action::Models(Named { id }) => {
            let id = settings.known_id(&id)?;
            let models = probe::models(app, &settings, &id).await?;
            if models.is_empty() {
                app.ui.note(format!("{id} lists no models."));
            }
            let report = json!({"ok": true, "provider": id, "models": models});
            app.ui.report(&report, |ui| ui.lines(models.iter().map(|name| name.as_str().into())))
        }
        Action::Test { id, model } => probe::test(app, &settings, &id, model).await,
    }
}

fn show(app: &App, settings: &Settings, profile: Profile) -> CommandResult {
    let default = settings.config.providers.default.as_deref();
    let report = json!({"ok": true, "provider": profile.id, "profile": status::describe(&profile), "default": default});
    app.ui.report(&report, |ui| ui.table(&status::table(&[profile], default)))
}

/// Writes what the flags give, and leaves the rest of the profile as it is.
pub fn save(app: &App, settings: &mut Settings, edit: Edit) -> CommandResult<Profile> {
    let Edit { id, preset, api_mode, base_url, api_key_env, api_key, write_env, set_default } = edit;
    let detail = api_key.is_some().then(|| "with a new key".to_owned());
    let edit = ProfileEdit { id, preset, api_mode, base_url, api_key_env, api_key, write_env, set_default };
    let Saved { profile, hides_preset, shadowed_variable } = settings.save(edit).map_err(explained)?;
    AuditEntry { detail, ..AuditEntry::by_operator("provider.set", &profile.id) }.record(&settings.home)?;
    if hides_preset {
        let id = &profile.id;
        app.ui.note(format!(
            "This custom provider hides the preset {id}. With `--preset {id}`, only the preset's address changes."
        ));
    }
    if let Some(variable) = shadowed_variable {
        app.ui.warn(format!("{variable} is also in the environment or the secret store, which comes before .env"));
    }
    Ok(profile)
}

fn explained(error: SetupError) -> CommandError {
    match error {
        SetupError::Invalid { message, hint } => {
            hint.into_iter().fold(CommandError::usage(message), CommandError::hint)
        }
        error => error.into(),
    }
}
