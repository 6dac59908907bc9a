//! Declares and grants, in a core, the servers of another client's `mcp.json`.

mod foreign;
mod secrets;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;

use demiurge_egress::Secrets;
use demiurge_surface::consent::hash_bytes;
use demiurge_surface::manifest::McpManifest;
use demiurge_surface::{Core, Fault, McpServer, edit, files};
pub use foreign::File;
use serde::Serialize;
use serde_json::{Value, json};

const MOST_SERVERS: usize = 200;

/// What became of one server.
#[derive(Default, Serialize)]
pub struct Report {
    /// What the file calls it.
    pub name: String,
    pub id: String,
    pub outcome: Outcome,
    /// Its declaration, from the core's folder.
    pub path: Option<String>,
    /// Why it was skipped.
    pub error: Option<String>,
    /// The names under which its secrets were stored.
    pub stored_secrets: Vec<String>,
    /// The variables that it needs, and that are not set.
    pub missing_variables: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Imported,
    Unchanged,
    #[default]
    Skipped,
}

pub fn read(path: &Path) -> Result<File, Fault> {
    let file = foreign::read(path)?;
    if file.servers.len() > MOST_SERVERS {
        return Err(Fault::new(path, format!("it has more than the limit of {MOST_SERVERS} servers")));
    }
    Ok(file)
}

/// Imports each server that it can. The caller has held the home's lock since before it loaded `core`.
pub fn servers(core: &Core, store: &Secrets, file: &File) -> Vec<Report> {
    let (mut reports, mut ids) = (Vec::new(), BTreeSet::new());
    for (name, entry) in &file.servers {
        let mut report = Report { name: name.clone(), id: fresh_id(name, &mut ids), ..Report::default() };
        report.error = import(core, store, entry, &mut report).err().map(|error| error.to_string());
        reports.push(report);
    }
    reports
}

/// An id that is fit for a file, a grant and a tool's name, and is not in `taken`.
fn fresh_id(name: &str, taken: &mut BTreeSet<String>) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let joined = words.join("-");
    let first = match crate::text::head(joined.trim_start_matches(['_', '-']), 60) {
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
fn import(core: &Core, store: &Secrets, entry: &Value, report: &mut Report) -> Result<(), Box<dyn Error>> {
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
    let server = McpServer { id, path, manifest: parse(&text)?, package: None, trust: Default::default() };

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
