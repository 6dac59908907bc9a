//! A bare `demiurge setup`: the questions that lead from a new home to a model that answers.

use demiurge_providers::Profile;
use demiurge_providers::setup::Settings;
use demiurge_surface::config::ApiMode;

use super::probe;
use super::profiles::{self, Edit};
use crate::app::App;
use crate::error::{CommandResult, ErrorKind, Explain};

const INSTEAD: &str = "a command, such as `demiurge setup providers add openai --set-default`";

pub async fn run(app: &App) -> CommandResult {
    let ui = &app.ui;
    let known = Settings::read(app.home()?)?.profiles()?;
    let mut choices: Vec<_> =
        known.iter().map(|profile| profile.preset.map_or(&*profile.id, |preset| preset.label)).collect();
    choices.push("Another server, such as llama.cpp or vLLM");
    let ready = known.iter().position(|profile| profile.key.is_some());
    let chosen = known.get(ui.select("Provider", &choices, ready.unwrap_or(0), INSTEAD)?);

    let mut settings = Settings::read(app.ready_home()?)?;
    let profile = loop {
        match profiles::save(app, &mut settings, ask_profile(app, chosen)?) {
            Err(error) if error.kind == ErrorKind::Usage => ui.error(&error),
            saved => break saved?,
        }
    };
    let model = ask_model(app, &settings, &profile).await?;
    let core = app.core_id(&settings.home)?;
    super::write_model(&settings.home, &core, &profile.id, &model)?;
    ui.line(format!("The core {core} now uses {model} from {}.", profile.id));
    if ui.yes_or_no("Send it a short test message?", true, INSTEAD)? {
        let tested = probe::test(app, &settings, &profile.id, Some(model)).await;
        tested.hint("the settings are saved; run `demiurge setup` again to change them")?;
    }
    ui.line("Start a chat with `demiurge`.");
    Ok(())
}

async fn ask_model(app: &App, settings: &Settings, profile: &Profile) -> CommandResult<String> {
    let (ui, usual) = (&app.ui, profile.preset.and_then(|preset| preset.model));
    match probe::models(app, settings, &profile.id).await {
        Ok(mut models) if !models.is_empty() => {
            let default = models.iter().position(|name| Some(name.as_str()) == usual).unwrap_or(0);
            models.push("Another model".into());
            let chosen = ui.select("Model", &models, default, INSTEAD)?;
            if chosen + 1 < models.len() {
                return Ok(models.swap_remove(chosen));
            }
        }
        Ok(_) => ui.note("The server lists no models."),
        Err(error) => ui.note(format!("Its models cannot be listed: {}", error.message().unwrap_or_default())),
    }
    loop {
        let model = ui.input("Model", usual, INSTEAD)?;
        if !model.trim().is_empty() {
            return Ok(model.trim().to_owned());
        }
    }
}

fn ask_profile(app: &App, known: Option<&Profile>) -> CommandResult<Edit> {
    let ui = &app.ui;
    let mut edit = Edit { set_default: true, ..Edit::default() };
    if let Some(profile) = known {
        edit.id = profile.id.clone();
    } else {
        edit.id = ui.input("A name for it", Some("local"), INSTEAD)?;
        edit.base_url = Some(ui.input("Address", Some("http://localhost:8080/v1"), INSTEAD)?);
        edit.api_mode = Some(ApiMode::NAMES[ui.select("Protocol", &ApiMode::NAMES, 0, INSTEAD)?].into());
    }
    if let Some(profile) = known.filter(|profile| profile.preset.is_some_and(|preset| preset.key_variables.is_empty()))
    {
        let address = ui.input("Address", Some(&profile.base_url), INSTEAD)?;
        return Ok(Edit { preset: Some(profile.id.clone()), base_url: Some(address), ..edit });
    }
    let question = match known.map(|profile| &profile.key) {
        Some(Some(key)) => format!("API key (Enter keeps the one from {})", key.origin),
        _ => "API key (Enter for none)".into(),
    };
    edit.api_key = Some(ui.password(&question, INSTEAD)?).filter(|key| !key.trim().is_empty());
    edit.write_env = edit.api_key.is_some();
    Ok(edit)
}
