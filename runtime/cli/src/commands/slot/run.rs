//! `demiurge slot run`.

use std::path::PathBuf;

use demiurge_ctx::clients::turn::GivenSender;
use demiurge_ctx::{Scripted, Status};
use demiurge_egress::Secrets;
use demiurge_surface::{Component, Faults};
use demiurge_trial::{CASES_FILE, Cases, Given, Reach, Record, Sources, Stage};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text, Ui};

/// Run one slot, tool or command, and show what it added, sent and stored
///
/// It runs in the real sandbox with its real grants, but without a model and in a scratch copy of the core: no real
/// session, state or file changes.
#[derive(clap::Args)]
pub struct Args {
    /// The id or the folder of a slot, tool or command, in the core or in a package repository
    slot: String,
    /// The user's message [default: hello], or what follows a command's name
    text: Option<String>,
    /// The model's reply, for an output slot [default: ok]
    #[arg(long, value_name = "TEXT")]
    response: Option<String>,
    /// A tool's arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    arguments: Option<Map<String, Value>>,
    /// The tool that is called, for a before_tool or after_tool slot [default: the first that it names]
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// What that tool gave back, for an after_tool slot [default: ok]
    #[arg(long, value_name = "TEXT")]
    result: Option<String>,
    /// Run it for this sender, who is no operator [default: you]
    #[arg(long, value_name = "CHANNEL:ID", value_parser = sender)]
    sender: Option<GivenSender>,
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

fn sender(text: &str) -> Result<GivenSender, String> {
    let (channel, id) = text.split_once(':').ok_or("write it like telegram:42")?;
    Ok(GivenSender { id: id.into(), channel: Some(channel.into()), name: None, operator: false })
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    path: &'a str,
    #[serde(flatten)]
    record: &'a Record,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.home()?;
    let runner = app.runner(&home)?;
    let (stage, component) = match super::in_repository(&home, &args.slot)? {
        Some(Sources { found, .. }) if found.len() == 1 => found[0].stage(&runner, &home).await?,
        Some(Sources { found, faults }) if found.is_empty() => return Err(Faults(faults).into()),
        Some(_) => return Err(CommandError::usage(format!("{} holds several slots or tools; name one", args.slot))),
        None => {
            let core = app.load_core(&app.existing_home()?)?;
            let component = super::find(&core, &args.slot)?.clone();
            (Stage::new(&runner, &home, &core)?, component)
        }
    };
    let component = &*component;
    let mut given = args.case.as_deref().map_or(Ok(Given::default()), |name| given_of(component, name))?;
    given.turn.text = args.text.or(given.turn.text);
    given.turn.sender = args.sender.or(given.turn.sender);
    given.output.response = args.response.or(given.output.response);
    let call = &mut given.effects.call;
    call.name = args.tool.or(call.name.take());
    call.result = args.result.map(Scripted::Text).or(call.result.take());
    if let Some(arguments) = args.arguments {
        call.arguments.clone_from(&arguments);
        given.turn.arguments = arguments;
    }
    let reach = Reach {
        network: if args.network { Some(Secrets::new(home.root(), home.env()?)) } else { None },
        workspace: args.workspace.map(|path| home.workspace_at(&path, "--workspace")).transpose()?,
    };
    reach.workspace.iter().flat_map(|workspace| &workspace.warning).for_each(|warning| app.ui.warn(warning));

    app.warm(&runner).await?;
    let record = {
        let _progress = app.ui.progress(format!("Running {}", component.path));
        stage.run(component, &given, &reach).await?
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

/// The fields of a record that have a form of their own in [`show`]. Any other gets a row for each of its values.
const SHOWN_APART: &[&str] = &[
    "agent_calls",
    "checked",
    "deliveries",
    "denials",
    "marks",
    "requests",
    "result",
    "sent",
    "skills",
    "state",
    "tool_calls",
    "unscripted",
    "used",
];

fn show(ui: &Ui, Report { ok, path, record }: &Report, given: &Given) {
    let word = |value: Value| value.as_str().unwrap_or_default().replace('_', " ");
    let status = if *ok { Text::new().good("ok") } else { Text::new().bad(word(json!(record.status))) };
    ui.line(Text::new().bold(path).plain(" ").append(&status).dim(format_args!(" in {:.1} ms", record.millis)));

    let Record { noted, left, .. } = record;
    let mut table = Table::default();
    let mut rows = |label: &str, texts: &mut dyn Iterator<Item = String>| {
        texts.for_each(|text| _ = table.row([Text::new().accent(format_args!("  {label}")), text.trim_end().into()]));
    };
    let mut fields = json!(noted).as_object().cloned().unwrap_or_default();
    fields.extend(json!(record.effects).as_object().cloned().unwrap_or_default());
    for (name, value) in fields.iter().filter(|(name, _)| !SHOWN_APART.contains(&name.as_str())) {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
        let plain = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
        rows(&name.replace('_', " "), &mut items.filter(|item| !item.is_null()).map(plain));
    }
    rows("skill", &mut noted.prompt.skills.iter().cloned());
    rows("tool", &mut noted.tools.tool_calls.iter().map(|call| format!("{} {}", call.name, json!(call.arguments))));
    rows("child", &mut noted.agents.agent_calls.iter().map(|call| format!("{}: {}", call.core, call.text)));
    rows("request", &mut noted.http.requests.iter().map(|request| format!("{} {}", request.method, request.url)));
    for sent in &noted.delivery.deliveries {
        let files = sent.artifacts.iter().map(|file| format!("[{}] {}", file.media_type, file.filename));
        let label = if sent.visible { word(json!(sent.kind)) } else { "hidden".into() };
        rows(&label, &mut (!sent.text.is_empty()).then(|| sent.text.clone()).into_iter().chain(files));
    }
    let (now, before) = (&noted.state.state, &given.state.state);
    let scopes = [
        ("session", &now.session, &before.session),
        ("sender", &now.sender, &before.sender),
        ("core", &now.core, &before.core),
    ];
    for (scope, now, before) in scopes {
        let changed = now.iter().filter(|(key, value)| before.get(*key) != Some(value));
        rows("state", &mut changed.map(|(key, value)| format!("{scope}.{key} = {value}")));
        rows("deleted", &mut before.keys().filter(|key| !now.contains_key(*key)).map(|key| format!("{scope}.{key}")));
    }
    let (now, before) = (noted.marks.marks, given.marks.marks);
    let marks = [("untrusted", now.untrusted && !before.untrusted), ("private", now.private && !before.private)];
    rows("marked", &mut marks.into_iter().filter(|(_, is_new)| *is_new).map(|(name, _)| name.to_owned()));
    let (texts, binaries) = (&given.turn.files, &given.turn.binary_files);
    let written =
        left.files.iter().filter(|(path, text)| texts.get(*path) != Some(text) && !binaries.contains_key(*path));
    rows("wrote", &mut written.map(|(path, text)| format!("{path}: {}", Text::from(text.trim_end()).shorten(48))));
    rows("removed", &mut texts.keys().chain(binaries.keys()).filter(|path| !left.files.contains_key(*path)).cloned());
    rows("result", &mut noted.output.result.iter().map(Value::to_string));
    rows(if left.is_error == Some(true) { "tool error" } else { "returned" }, &mut left.content.iter().cloned());
    rows("data", &mut left.data.iter().map(Value::to_string));
    rows(
        "picture",
        &mut left.images.iter().map(|image| format!("{} bytes", image.trim_end_matches('=').len() * 3 / 4)),
    );
    rows("prompt", &mut left.prompt.iter().cloned());
    rows("printed", &mut (!left.printed.is_empty()).then(|| left.printed.clone()).into_iter());
    rows("used", &mut noted.capability.used.iter().map(ToString::to_string));
    let lines = table.lines(ui.width());
    if lines.is_empty() && *ok {
        ui.line(Text::new().dim("  It added, sent and stored nothing."));
    }
    ui.lines(lines);
    super::test::show_trouble(ui, 2, record);
    if !noted.http.requests.is_empty() && !noted.capability.unscripted.is_empty() {
        ui.paragraph(2, Text::new().dim("With --network, requests are really sent."));
    }
}
