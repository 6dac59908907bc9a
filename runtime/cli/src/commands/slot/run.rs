//! `demiurge slot run`.

use std::path::PathBuf;

use demiurge_ctx::Status;
use demiurge_egress::Secrets;
use demiurge_surface::Component;
use demiurge_trial::{CASES_FILE, Cases, Given, Reach, Record, Stage};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text, Ui};

/// Run one slot or tool, and show what it added, sent and stored
///
/// It runs in the real sandbox with its real grants, but without a model and in a scratch copy of the core: no real
/// session, state or file changes.
#[derive(clap::Args)]
pub struct Args {
    /// The id or the folder of a slot or tool
    slot: String,
    /// The user's message [default: hello]
    text: Option<String>,
    /// The model's reply, for an output slot [default: ok]
    #[arg(long, value_name = "TEXT")]
    response: Option<String>,
    /// A tool's arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    arguments: Option<Map<String, Value>>,
    /// Start from the `given` of this case in its cases.yaml
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Work in this real folder instead of an empty one
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Really send the HTTP requests that have no scripted answer, with the home's secrets
    #[arg(long)]
    network: bool,
}

fn object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!(r#"{error}; write it like '{{"name": "value"}}'"#))
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    path: &'a str,
    #[serde(flatten)]
    record: &'a Record,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let core = app.load_core(&home)?;
    let component = super::find(&core, &args.slot)?;
    let mut given = args.case.as_deref().map_or(Ok(Given::default()), |name| given_of(component, name))?;
    given.text = args.text.or(given.text);
    given.response = args.response.or(given.response);
    given.arguments = args.arguments.unwrap_or(given.arguments);
    let reach = Reach {
        network: if args.network { Some(Secrets::new(home.root(), home.env()?)) } else { None },
        workspace: args.workspace.map(|path| home.workspace_at(&path, "--workspace")).transpose()?,
    };
    reach.workspace.iter().flat_map(|workspace| &workspace.warning).for_each(|warning| app.ui.warn(warning));

    let runner = app.runner(&home)?;
    app.warm(&runner).await?;
    let record = {
        let _progress = app.ui.progress(format!("Running {}", component.path));
        Stage::new(&runner, &home, &core)?.run(component, &given, &reach).await?
    };
    let report = Report { ok: record.status == Status::Ok, path: &component.path, record: &record };
    app.ui.report(&report, |ui| show(ui, &report, &given))?;
    if report.ok { Ok(()) } else { Err(CommandError::reported()) }
}

fn given_of(component: &Component, name: &str) -> CommandResult<Given> {
    let mut cases = Cases::read(&component.folder.join(CASES_FILE))?.cases;
    match cases
        .iter()
        .position(|case| case.name == name)
        .or_else(|| cases.iter().position(|case| case.name.contains(name)))
    {
        Some(index) => Ok(cases.swap_remove(index).given),
        None => {
            let names: Vec<_> = cases.iter().map(|case| format!("`{}`", case.name)).collect();
            let error = CommandError::failed(format!("{} has no case `{name}`", component.path));
            Err(error.hint(format!("its cases are {}", names.join(", "))))
        }
    }
}

fn show(ui: &Ui, Report { ok, path, record }: &Report, given: &Given) {
    let word = |value: Value| value.as_str().unwrap_or_default().replace('_', " ");
    let status = if *ok { Text::new().good("ok") } else { Text::new().bad(word(json!(record.status))) };
    ui.line(Text::new().bold(path).plain(" ").append(&status).dim(format_args!(" in {:.1} ms", record.millis)));

    let effects = &record.effects;
    let mut table = Table::default();
    let mut rows = |label: &str, texts: &mut dyn Iterator<Item = String>| {
        texts.for_each(|text| _ = table.row([Text::new().accent(format_args!("  {label}")), text.trim_end().into()]));
    };
    rows("bootstrap", &mut effects.bootstrap.iter().cloned());
    rows("system", &mut effects.system.iter().cloned());
    rows("user", &mut effects.user.iter().cloned());
    rows("rewrite", &mut effects.rewrite.iter().cloned());
    rows("skill", &mut effects.skills.iter().cloned());
    rows("tool", &mut effects.tool_calls.iter().map(|call| format!("{} {}", call.name, json!(call.arguments))));
    rows("child", &mut effects.agent_calls.iter().map(|call| format!("{}: {}", call.core, call.text)));
    rows("request", &mut effects.requests.iter().map(|request| format!("{} {}", request.method, request.url)));
    for sent in &effects.deliveries {
        let files = sent.artifacts.iter().map(|file| format!("[{}] {}", file.media_type, file.filename));
        let label = if sent.visible { word(json!(sent.kind)) } else { "hidden".into() };
        rows(&label, &mut (!sent.text.is_empty()).then(|| sent.text.clone()).into_iter().chain(files));
    }
    for (scope, now, before) in
        [("session", &record.state.session, &given.state.session), ("core", &record.state.core, &given.state.core)]
    {
        let changed = now.iter().filter(|(key, value)| before.get(*key) != Some(value));
        rows("state", &mut changed.map(|(key, value)| format!("{scope}.{key} = {value}")));
    }
    let written = record.files.iter().filter(|(path, text)| given.files.get(*path) != Some(text));
    rows("wrote", &mut written.map(|(path, text)| format!("{path}: {}", Text::from(text.trim_end()).shorten(48))));
    rows("removed", &mut given.files.keys().filter(|path| !record.files.contains_key(*path)).cloned());
    rows("result", &mut effects.result.iter().map(Value::to_string));
    rows(if record.is_error == Some(true) { "tool error" } else { "returned" }, &mut record.content.iter().cloned());
    rows("data", &mut record.data.iter().map(Value::to_string));
    rows("printed", &mut (!record.printed.is_empty()).then(|| record.printed.clone()).into_iter());
    rows("used", &mut effects.used.iter().map(ToString::to_string));
    let lines = table.lines(ui.width());
    if lines.is_empty() && *ok {
        ui.line(Text::new().dim("  It added, sent and stored nothing."));
    }
    ui.lines(lines);
    super::test::show_trouble(ui, 2, record);
    if !effects.requests.is_empty() && !effects.unscripted.is_empty() {
        ui.paragraph(2, Text::new().dim("With --network, requests are really sent."));
    }
}
