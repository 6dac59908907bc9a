//! `demiurge setup providers`.

use clap::builder::PossibleValuesParser;
use demiurge_providers::{Preset, Profile, normalize_id};
use demiurge_surface::config::{ApiMode, BUILTIN_PROVIDERS, is_reserved_provider};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::settings::{Change, Settings};
use super::{probe, status};
use crate::app::App;
use crate::error::{CommandError, CommandResult};

const DEFAULT: &[&str] = &["providers", "default"];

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
        Action::Remove(Named { id }) => remove(app, &mut settings, &id),
        Action::SetDefault(Named { id }) => {
            let id = settings.known_id(&id)?;
            settings.change(&[(DEFAULT, Some(json!(id)))])?;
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
    let id = normalize_id(&edit.id);
    let providers = &settings.config.providers;
    let existing = providers.custom.get(&id);
    // Where the id is free for one, an address without `--preset` means a custom provider.
    let is_new_custom = !is_reserved_provider(&id)
        && edit.base_url.is_some()
        && edit.preset.is_none()
        && !providers.builtin.contains_key(&id);
    let preset = Preset::find(&id).filter(|_| existing.is_none() && !is_new_custom);
    if is_new_custom && existing.is_none() && Preset::find(&id).is_some() {
        app.ui.note(format!(
            "This custom provider hides the preset {id}. With `--preset {id}`, only the preset's address changes."
        ));
    }
    if preset.is_some_and(|preset| preset.key_variables.is_empty()) && edit.api_key.is_some() {
        let error = CommandError::usage(format!("the preset `{id}` sends no key"));
        return Err(error.hint("add a custom provider with --base-url"));
    }
    check(&id, &edit, preset.is_some(), existing.is_some())?;
    let (key_for_env, key) = if edit.write_env { (edit.api_key, Some(String::new())) } else { (None, edit.api_key) };
    let unnamed = key_for_env.is_some() && preset.is_none() && existing.is_none_or(|old| old.api_key_env.is_none());
    let variable = edit.api_key_env.or_else(|| unnamed.then(|| usual_variable(&id)));
    let fields =
        [("base_url", edit.base_url), ("api_mode", edit.api_mode), ("api_key_env", variable), ("api_key", key)];

    let section = if preset.is_some() { "builtin" } else { "custom" };
    let places: Vec<_> =
        fields.into_iter().filter_map(|(name, value)| Some((["providers", section, &id, name], value?))).collect();
    // An empty value takes the field out.
    let value = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(Value::from);
    let mut changes: Vec<Change> = places.iter().map(|(keys, text)| (&keys[..], value(text))).collect();
    changes.extend(edit.set_default.then(|| (DEFAULT, Some(json!(id)))));
    settings.change(&changes)?;

    if let (Some(key), Some(variable)) = (key_for_env, settings.profile(&id)?.key_variable) {
        settings.write_key(&variable, &key)?;
        if settings.secrets().get(&variable)?.is_some_and(|used| used.expose_secret() != key.trim()) {
            app.ui.warn(format!("{variable} is also in the environment or the secret store, which comes before .env"));
        }
    }
    settings.profile(&id)
}

fn check(id: &str, edit: &Edit, is_preset: bool, exists: bool) -> CommandResult {
    let refuse = |message: &str, hint: &str| Err(CommandError::usage(message).hint(hint));
    let is_name = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if edit.preset.as_ref().is_some_and(|preset| preset != id) {
        refuse("--preset must be the same as the provider's id", "for another id, give --base-url instead")
    } else if is_preset && edit.api_key_env.is_some() {
        refuse("a preset's key variable is fixed", "add a custom provider with an id of your own")
    } else if is_preset && edit.api_key.is_some() && !edit.write_env {
        refuse("a preset's key is not kept in config.yaml", "add --write-env")
    } else if !is_preset && !exists && edit.base_url.is_none() {
        let hint = demiurge_grants::nearest(id, BUILTIN_PROVIDERS).map(|nearest| format!("did you mean `{nearest}`?"));
        let message = format!("`{id}` is not a preset, so it needs --base-url");
        refuse(&message, hint.as_deref().unwrap_or("`demiurge setup providers list` shows the presets"))
    } else if edit.api_key_env.as_deref().is_some_and(|name| !is_name(name.trim())) {
        refuse(
            "--api-key-env takes the name of a variable, such as LOCAL_API_KEY",
            "give the key itself with --api-key",
        )
    } else {
        Ok(())
    }
}

fn usual_variable(id: &str) -> String {
    format!("{}_API_KEY", id.to_uppercase().replace('-', "_"))
}

fn remove(app: &App, settings: &mut Settings, id: &str) -> CommandResult {
    let Profile { id, preset, .. } = settings.profile(id)?;
    let providers = &settings.config.providers;
    let is_default = providers.default.as_deref().map(normalize_id).as_ref() == Some(&id);
    if preset.is_some() && !providers.builtin.contains_key(&id) && !is_default {
        return Err(format!("`{id}` is a preset, and config.yaml has no changes to it").into());
    }
    let place = ["providers", if preset.is_some() { "builtin" } else { "custom" }, &id];
    let mut changes: Vec<Change> = vec![(&place, None)];
    changes.extend(is_default.then_some((DEFAULT, Some(Value::Null))));
    settings.change(&changes)?;
    let report = json!({"ok": true, "removed": id, "default_provider": settings.config.providers.default});
    app.ui.report(&report, |ui| ui.line(format!("Removed {id} from config.yaml.")))
}
