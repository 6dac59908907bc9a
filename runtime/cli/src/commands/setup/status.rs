//! `demiurge setup status`, and how a provider is described. Neither shows a key.

use demiurge_providers::setup::Settings;
use demiurge_providers::{FAKE, Overrides, Profile};
use serde_json::{Value, json};
use url::Url;

use crate::app::App;
use crate::error::CommandResult;
use crate::ui::{Table, Text};

pub fn run(app: &App) -> CommandResult {
    let settings = Settings::read(app.home()?)?;
    let (home, core) = (&settings.home, app.core_id(&settings.home)?);
    let zone = app.zone(home)?;
    let loaded = home.core_dir(&core).exists().then(|| home.load_core(&core)).transpose()?;
    let (provider, model) = loaded.map(|core| settings.providers(Overrides::default()).choice(&core.model)).unzip();
    let model = model.flatten();
    let report = json!({
        "ok": true,
        "home": home.root(),
        "home_exists": home.exists(),
        "host_config": home.config_path(),
        "env_file": home.env_path(),
        "default_provider": settings.config.providers.default,
        "runtime_timezone": zone.name(),
        "runtime_timezone_source": zone.source,
        "runtime_timezone_explicit": zone.is_explicit(),
        "runtime_local_now": jiff::Timestamp::now().to_zoned_datetime(zone.zone.clone()).strftime("%FT%T%:z").to_string(),
        "providers": described(&settings.profiles()?),
        "core_model": {"core": core, "path": home.core_dir(&core), "provider": provider, "model": model},
    });
    let absent = |there: bool| if there { "" } else { " (not created yet: run `demiurge init`)" };
    let mut table = Table::default();
    table.row(["Home".into(), format!("{}{}", home.root().display(), absent(home.exists()))]);
    table.row(["Core".into(), format!("{core}{}", absent(provider.is_some()))]);
    if let Some(provider) = &provider {
        table.row(["Provider", provider]).row(["Model", model.as_deref().unwrap_or("none chosen")]);
        match settings.profile(provider) {
            Ok(profile) => table.row(["Address".into(), address(&profile)]).row(["Key".into(), key_text(&profile)]),
            Err(_) if provider == FAKE => table.row(["", "It only echoes. `demiurge setup` connects a real one."]),
            Err(error) => table.row([Text::new(), Text::new().bad(error)]),
        };
    }
    table.row(["Time zone".into(), zone.to_string()]);
    app.ui.report(&report, |ui| ui.table(&table))
}

pub fn described(profiles: &[Profile]) -> Value {
    profiles.iter().map(|profile| (profile.id.clone(), describe(profile))).collect()
}

pub fn describe(profile: &Profile) -> Value {
    json!({
        "type": if profile.preset.is_some() { "builtin" } else { "custom" },
        "api_mode": profile.api_mode,
        "base_url": address(profile),
        "api_key_env": profile.key_variable,
        "api_key_source": key_source(profile),
    })
}

pub fn table(profiles: &[Profile], default: Option<&str>) -> Table {
    let mut table = Table::new(["PROVIDER", "ADDRESS", "KEY"]);
    for profile in profiles {
        let mark = if default == Some(&profile.id) { " (default)" } else { "" };
        table.row([Text::new().bold(&profile.id).dim(mark), address(profile).into(), key_text(profile)]);
    }
    table
}

pub fn key_source(profile: &Profile) -> String {
    match (&profile.key, &profile.key_variable) {
        (Some(key), _) => key.origin.clone(),
        (None, Some(variable)) => format!("env:{variable} (missing)"),
        (None, None) => "not configured".into(),
    }
}

fn key_text(profile: &Profile) -> Text {
    if profile.key.is_some() { Text::new().good(key_source(profile)) } else { Text::new().dim(key_source(profile)) }
}

/// The base URL without a password or a query, either of which may be a credential.
pub fn address(profile: &Profile) -> String {
    let plain = |url: Url| format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    Url::parse(&profile.base_url).map(plain).unwrap_or_default()
}
