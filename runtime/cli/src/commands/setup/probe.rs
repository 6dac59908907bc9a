//! What `setup` asks of a provider's server: its models, and a short conversation with a tool call.

use demiurge_providers::setup::Settings;
use demiurge_providers::{FAKE, Overrides, Progress};
use demiurge_surface::manifest::ModelSettings;
use serde_json::json;

use super::status;
use crate::app::App;
use crate::error::CommandResult;

pub async fn models(app: &App, settings: &Settings, id: &str) -> CommandResult<Vec<String>> {
    let _progress = app.ui.progress(format!("Asking {id} for its models"));
    Ok(settings.providers(Overrides::default()).provider(id)?.models().await?)
}

pub async fn test(app: &App, settings: &Settings, id: &str, model: Option<String>) -> CommandResult {
    let id = settings.known_id(id)?;
    let of_core = settings.home.load_core(&app.core_id(&settings.home)?).ok().map(|core| core.model);
    let uses_it = |model: &ModelSettings| settings.providers(Overrides::default()).choice(model).0 == id;
    let chosen = of_core.filter(uses_it).unwrap_or_default();
    let model =
        settings.providers(Overrides { provider: Some(id.clone()), model, fake_script: None }).model(&chosen)?;

    let watch = |progress: Progress<'_>| {
        if let Progress::Warning(warning) = progress {
            app.ui.warn(warning);
        }
    };
    let progress = app.ui.progress(format!("Asking {} at {id}", model.name));
    let (reply, called) = model.try_a_tool_call(&chosen.model_options, &watch).await?;
    let window = model.context_window(true).await;
    drop(progress);

    if !called && id != FAKE {
        app.ui.warn(format!(
            "{} did not call the tool that it was asked to, so it may not use an agent's tools",
            model.name
        ));
    }
    window.warning.into_iter().for_each(|warning| app.ui.warn(warning));
    let response = demiurge_tools::text::head(reply.text.trim(), 200);
    let (tokens, source) = window.known.unzip();
    let mut report = json!({
        "ok": true,
        "provider": id,
        "model": model.name,
        "response": response,
        "tool_call": called,
        "context_window": tokens,
        "context_window_source": source,
    });
    if let Ok(profile) = settings.profile(&id) {
        report["api_mode"] = json!(profile.api_mode);
        report["base_url"] = status::address(&profile).into();
        report["api_key"] = status::key_source(&profile).into();
    }
    app.ui.report(&report, |ui| {
        ui.line(format!(
            "{} at {id} {}answered: {response}",
            model.name,
            if called { "called a tool and " } else { "" }
        ));
        tokens.iter().for_each(|tokens| ui.line(format!("Its context window is {tokens} tokens.")));
    })
}
