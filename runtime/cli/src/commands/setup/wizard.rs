//! A bare `demiurge setup`: the questions that lead from a new home to a model that answers.

use demiurge_providers::Profile;

use super::profiles::{self, Edit};
use super::settings::Settings;
use crate::app::App;
use crate::error::{CommandResult, ErrorKind, Explain};

const INSTEAD: &str = "a command, such as `demiurge setup providers add openai --set-default`";

pub async fn run(app: &App) -> CommandResult {
    let ui = &app.ui;
    let known = Settings::read(app.home()?)?.profiles()?;
    let mut choices: Vec<_> =
        known.iter().map(|profile| profile.preset.map_or(&*profile.id, |preset| preset.label)).collect();
    choices.push("Another server, such as Ollama, llama.cpp or vLLM");
    let ready = known.iter().position(|profile| profile.key.is_some());
    let chosen = known.get(ui.select("Provider", &choices, ready.unwrap_or(0), INSTEAD)?);

    let mut settings = Settings::read(app.ready_home()?)?;
    let profile = loop {
        match profiles::save(app, &mut settings, ask_profile(app, chosen)?) {
            Err(error) if error.kind == ErrorKind::Usage => ui.error(&error),
            saved => break saved?,
        }
    };
    let model = loop {
        let model = ui.input("Model", profile.preset.and_then(|preset| preset.model), INSTEAD)?;
        if !model.trim().is_empty() {
            break model.trim().to_owned();
        }
    };
    let core = settings.core_id(app);
    settings.set_model(&core, &profile.id, &model)?;
    ui.line(format!("The core {core} now uses {model} from {}.", profile.id));
    if ui.yes_or_no("Send it a short test message?", true, INSTEAD)? {
        let tested = profiles::test(app, &settings, &profile.id, Some(model)).await;
        tested.hint("the settings are saved; run `demiurge setup` again to change them")?;
    }
    ui.line("Start a chat with `demiurge`.");
    Ok(())
}

fn ask_profile(app: &App, known: Option<&Profile>) -> CommandResult<Edit> {
    let ui = &app.ui;
    let mut edit = Edit { set_default: true, ..Edit::default() };
    if let Some(profile) = known {
        edit.id = profile.id.clone();
    } else {
        edit.id = ui.input("A name for it", Some("local"), INSTEAD)?;
        edit.base_url = Some(ui.input("Address", Some("http://localhost:11434/v1"), INSTEAD)?);
        let modes = ["openai-chat", "anthropic-messages"];
        edit.api_mode = Some(modes[ui.select("Protocol", &modes, 0, INSTEAD)?].into());
    }
    let question = match known.map(|profile| &profile.key) {
        Some(Some(key)) => format!("API key (Enter keeps the one from {})", key.origin),
        _ => "API key (Enter for none)".into(),
    };
    edit.api_key = Some(ui.password(&question, INSTEAD)?).filter(|key| !key.trim().is_empty());
    edit.write_env = edit.api_key.is_some();
    Ok(edit)
}
