//! `demiurge mcp import`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use demiurge_egress::Secrets;
use demiurge_revisions::Revisions;
use demiurge_surface::consent::hash_bytes;
use demiurge_surface::manifest::McpManifest;
use demiurge_surface::{Core, Fault, McpServer, edit, files};
use serde::Serialize;
use serde_json::{Value, json};

use super::{foreign, secrets};
use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::scaffold;
use crate::ui::{Text, Ui};

const MOST_SERVERS: usize = 200;

/// Declare and grant the servers of another client's mcp.json
///
/// Reads the files of Claude Desktop, Claude Code, Cursor, VS Code and the like. Secrets that are written out move to
/// the secret store. Nothing is started or overwritten, and each server asks before it connects.
#[derive(clap::Args)]
pub struct Args {
    /// Such as .mcp.json or claude_desktop_config.json
    file: PathBuf,
}

#[derive(Default, Serialize)]
struct Report {
    /// What the file calls it.
    name: String,
    id: String,
    outcome: Outcome,
    /// Its declaration, from the core's folder.
    path: Option<String>,
    /// Why it was skipped.
    error: Option<String>,
    /// The names under which its secrets were stored.
    stored_secrets: Vec<String>,
    /// The variables that it needs, and that are not set.
    missing_variables: Vec<String>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Imported,
    Unchanged,
    #[default]
    Skipped,
}

pub fn run(app: &App, args: Args) -> CommandResult {
    let file = foreign::read(&args.file)?;
    if file.servers.len() > MOST_SERVERS {
        return Err(Fault::new(args.file, format!("it has more than the limit of {MOST_SERVERS} servers")).into());
    }
    let home = app.ready_home()?;
    let lock = home.lock()?;
    let core = app.load_core(&home)?;
    if let Some(package) = &core.packaged {
        let error = CommandError::failed(format!("the core `{}` belongs to the package `{}`", core.id, package.id));
        return Err(error.hint("choose a core of your own with --core"));
    }
    let store = Secrets::new(home.root(), home.env()?);
    let (mut reports, mut ids) = (Vec::new(), BTreeSet::new());
    for (name, entry) in &file.servers {
        let mut report = Report { name: name.clone(), id: fresh_id(name, &mut ids), ..Report::default() };
        report.error = import(&core, &store, entry, &mut report).err().and_then(|error| error.message());
        reports.push(report);
    }
    drop(lock);
    Revisions::of(&home).autosave(Some("Import MCP servers"));

    let missing: BTreeSet<&str> =
        reports.iter().flat_map(|report| &report.missing_variables).map(String::as_str).collect();
    let mut next: Vec<_> = missing.into_iter().map(|name| scaffold::command(app, &["secret", "set", name])).collect();
    let ok = reports.iter().any(|report| report.outcome != Outcome::Skipped);
    next.extend(ok.then(|| scaffold::command(app, &["mcp", "list"])));
    app.ui.report(
        &json!({"ok": ok, "core": core.id, "servers": reports, "notes": file.notes, "next": next}),
        |ui| {
            reports.iter().for_each(|report| show(ui, report));
            file.notes.iter().for_each(|note| ui.paragraph(0, note));
            if ok {
                ui.line("\nNext:");
                ui.lines(next.iter().map(|command| Text::new().plain("  ").accent(command)));
            }
        },
    )?;
    if ok { Ok(()) } else { Err(CommandError::reported()) }
}

/// An id that is fit for a file, a grant and a tool's name, and is not in `taken`.
fn fresh_id(name: &str, taken: &mut BTreeSet<String>) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let joined = words.join("-");
    let first = match demiurge_tools::text::head(joined.trim_start_matches(['_', '-']), 60) {
        "" => format!("server-{}", &hash_bytes(name.as_bytes())[..6]),
        plain => plain.to_owned(),
    };
    let (mut id, mut number) = (first.clone(), 1);
    // Some file systems ignore case.
    while !taken.insert(id.to_lowercase()) {
        number += 1;
        id = format!("{first}-{number}");
    }
    id
}

/// Checks all that can be checked before it writes anything.
fn import(core: &Core, store: &Secrets, entry: &Value, report: &mut Report) -> CommandResult {
    let id = report.id.clone();
    let mut declared = foreign::declaration(&id, entry, &mut report.notes)?;
    let path = format!("{}/{id}.yaml", core.roots.mcp);
    let file = core.root.join(&path);
    let parse = |text: &str| {
        let faults = |faults: demiurge_surface::Faults| {
            faults.into_iter().map(|fault| fault.message).collect::<Vec<_>>().join("; ")
        };
        McpManifest::parse(&file, text).map_err(faults)
    };
    let written_out = parse(&declared.to_string())?;
    let script = written_out.shell_script().and_then(|index| Some((index, written_out.args.get(index)?)));
    if let Some((index, _)) = script {
        // No variable would be filled in there.
        declared["args"][index] = "".into();
    }
    let found = secrets::extract(&id, &mut declared, store)?;
    if let Some((index, script)) = script {
        declared["args"][index] = script.as_str().into();
        report.notes.push("its shell script is kept as it is, and sees only the variables under `env`".into());
    }
    let text = edit::change(&file, "", |root| {
        *root = declared;
        Ok(())
    })?;
    let server = McpServer { id, path, manifest: parse(&text)?, package: None };

    let mut entries =
        core.root.join(&core.roots.mcp).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let outcome =
        match entries.find(|other| other.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(&server.id))) {
            None => Outcome::Imported,
            Some(_) if core.mcp_servers.contains(&server) => Outcome::Unchanged,
            Some(other) => {
                return Err(format!("{} exists and differs; delete it to import this one", other.display()).into());
            }
        };
    let settings = core.root.join("agent.yaml");
    let mut granted = files::read_exact(&settings)?;
    for needed in [server.connect_capability(), server.call_capability()] {
        if !core.defaults().allows(&needed) {
            granted = edit::set(&settings, &granted, &["capabilities", "defaults", &needed.to_string()], &json!({}))?;
        }
    }
    for (name, value) in found {
        store.set(&name, &value)?;
        report.stored_secrets.push(name);
    }
    // A grant that the operator has since taken away stays away.
    if outcome == Outcome::Imported {
        let folder = core.root.join(&core.roots.mcp);
        std::fs::create_dir_all(&folder).map_err(|error| Fault::io(folder, "create", &error))?;
        files::replace(&settings, granted)?;
        files::replace(&file, text)?;
    }
    let is_unset = |name: &&str| store.get(name).is_ok_and(|value| value.is_none());
    report.missing_variables =
        server.manifest.required_variables().into_iter().filter(is_unset).map(String::from).collect();
    (report.outcome, report.path) = (outcome, Some(server.path));
    Ok(())
}

fn show(ui: &Ui, report: &Report) {
    let heading = match report.outcome {
        Outcome::Imported => Text::new().good("Imported and granted "),
        Outcome::Unchanged => Text::new().dim("Already imported "),
        Outcome::Skipped => Text::new().bad("Skipped "),
    };
    let detail = report.path.as_ref().or(report.error.as_ref()).map_or("", String::as_str);
    ui.paragraph(0, heading.bold(&report.name).plain(": ").plain(detail));
    let stored =
        report.stored_secrets.iter().map(|name| format!("a secret of it is now in the secret store, as {name}"));
    let missing = report.missing_variables.iter().map(|name| format!("it needs ${{{name}}}, which is not set"));
    let notes = report.notes.iter().filter(|_| report.outcome != Outcome::Skipped).cloned();
    stored.chain(missing).chain(notes).for_each(|note| ui.paragraph(2, format!("- {note}")));
}
