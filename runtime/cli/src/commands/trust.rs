//! `demiurge trust`.

use std::path::{Path, PathBuf};

use demiurge_store::{AuditEntry, Store};
use demiurge_surface::{Home, LoadedProject, real_path};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text};

/// List, add and remove the folders whose AGENTS.md and skills are trusted
///
/// The model is given those of any workspace. Until the folder is trusted, they mark the session as untrusted. Without a
/// command, lists the folders.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the trusted folders
    List,
    /// Trust a folder, but not the folders inside it
    Add(Folder),
    /// Stop trusting a folder
    Remove(Folder),
}

#[derive(clap::Args)]
struct Folder {
    /// The workspace
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let store = Store::open(home.store_path())?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(app, &store),
        Action::Add(Folder { folder }) => add(app, &home, &store, &real_path(&folder)).await,
        Action::Remove(Folder { folder }) => remove(app, &store, &real_path(&folder)).await,
    }
}

fn list(app: &App, store: &Store) -> CommandResult {
    let folders = store.read(|view| view.trusted_folders())?;
    app.ui.report(&json!({"ok": true, "folders": folders}), |ui| {
        if folders.is_empty() {
            return ui.note("No folder is trusted. `demiurge trust add` trusts the current one.");
        }
        let mut table = Table::new(["FOLDER", "SINCE"]);
        for folder in &folders {
            table
                .row([Text::new().accent(folder.path.display()), Text::new().plain(folder.since.strftime("%Y-%m-%d"))]);
        }
        ui.table(&table);
    })
}

async fn add(app: &App, home: &Home, store: &Store, folder: &Path) -> CommandResult {
    if !folder.is_dir() {
        return Err(CommandError::failed(format!("{} is not a folder", folder.display())));
    }
    set(store, folder, true).await?;
    let project = LoadedProject::read(home, folder).project;
    project.problems.iter().for_each(|problem| app.ui.warn(problem.to_string()));
    let parts = if project.is_empty() { "no instructions or skills yet".to_owned() } else { project.in_words() };
    app.ui.report(&json!({"ok": true, "folder": folder.to_string_lossy(), "trusted": true}), |ui| {
        ui.line(format!("Trusted {}, which has {parts}.", folder.display()));
    })
}

async fn remove(app: &App, store: &Store, folder: &Path) -> CommandResult {
    if !set(store, folder, false).await? {
        let error = CommandError::failed(format!("{} is not trusted", folder.display()));
        return Err(error.hint("`demiurge trust` lists the folders that are"));
    }
    app.ui.report(&json!({"ok": true, "folder": folder.to_string_lossy(), "trusted": false}), |ui| {
        ui.line(format!("{} is no longer trusted.", folder.display()));
    })
}

async fn set(store: &Store, folder: &Path, is_trusted: bool) -> CommandResult<bool> {
    let (entry, folder) = (AuditEntry::of_trust(folder, is_trusted), folder.to_owned());
    Ok(store.write(move |tx| tx.set_trust(&folder, is_trusted, entry)).await?)
}
