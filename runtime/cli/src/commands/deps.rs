//! `demiurge deps`.

use demiurge_packages::wheels::{self, Change, Environment, Index};
use demiurge_store::{AuditEntry, Store};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text};

/// Install Python libraries for slots and tools to import
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install libraries and what they need, each pinned to one version and hash
    Add {
        /// A requirement such as `jinja2` or `jinja2==3.1.6`, or the path of a .whl file
        #[arg(required = true, value_name = "REQUIREMENT")]
        requirements: Vec<String>,
        /// Take the newest version of those that are installed already
        #[arg(long)]
        upgrade: bool,
        /// The package index [default: dependencies.index_url in config.yaml, else $PIP_INDEX_URL, else PyPI]
        #[arg(long, value_name = "URL")]
        index_url: Option<String>,
    },
    /// List what is installed, and why
    List,
    /// Remove libraries, and what only they needed
    Remove {
        /// The name of a library that was added
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match &args.action {
        Action::Add { requirements, upgrade, index_url } => {
            apply(app, Change::Add { wanted: requirements, upgrade: *upgrade }, index_url.as_deref()).await
        }
        Action::Remove { names } => apply(app, Change::Remove(names), None).await,
        Action::List => list(app),
    }
}

fn list(app: &App) -> CommandResult {
    let lock = Environment::of(&app.home()?).lock()?;
    app.ui.report(&json!({"ok": true, "requested": lock.requested, "packages": lock.packages}), |ui| {
        if lock.packages.is_empty() {
            return ui.note("No libraries are installed. Add one with `demiurge deps add NAME`.");
        }
        let mut table = Table::new(["LIBRARY", "VERSION", "WANTED BY"]);
        for pin in &lock.packages {
            let wanted_by =
                pin.requested.then_some("you").into_iter().chain(pin.required_by.iter().map(String::as_str));
            table.row([pin.name.to_string(), pin.version.to_string(), wanted_by.collect::<Vec<_>>().join(", ")]);
        }
        ui.table(&table);
    })
}

async fn apply(app: &App, change: Change<'_>, index_url: Option<&str>) -> CommandResult {
    let home = app.ready_home()?;
    let index = Index::new(index_url, &home.config()?, &home.env()?)?;
    let progress = app.ui.progress("Choosing versions");
    let staged = Environment::of(&home).stage(change, &index, &|doing| progress.set(doing)).await;
    if let Err(wheels::Error::Forbidden(cause)) = &staged {
        AuditEntry::by_operator("library.install", "").denied(cause).record(&home)?;
    }
    let staged = staged.map_err(|error| match error {
        wheels::Error::Requirement { .. } => CommandError::usage(error),
        error => error.into(),
    })?;
    drop(progress);
    let runner = app.runner(&home)?;
    app.warm(&runner).await?;
    let progress = app.ui.progress("Preparing the libraries in the sandbox");
    let warnings = runner.prepare_libraries(staged.folder(), &|doing| progress.set(doing)).await?;
    staged.commit()?;
    let (before, after, notes) =
        (staged.before.clone(), staged.after.clone(), [&staged.notes[..], &warnings[..]].concat());
    // The old folder goes first, so that its snapshot counts as unused.
    drop(staged);
    runner.prune_snapshots();
    drop(progress);
    let (added, removed) = (after.without(&before), before.without(&after));
    let entries = before.audit_entries(&after);
    Store::open(home.store_path())?.write_blocking(|tx| entries.into_iter().try_for_each(|entry| tx.audit(entry)))?;
    app.ui.report(&json!({"ok": true, "added": added, "removed": removed, "notes": notes}), |ui| {
        for pin in &removed {
            ui.line(Text::new().bad("- ").plain(format!("{} {}", pin.name, pin.version)));
        }
        for pin in &added {
            let remark = if pin.left_out.is_empty() { "" } else { " (without its optional native speed-ups)" };
            ui.line(Text::new().good("+ ").plain(format!("{} {}", pin.name, pin.version)).dim(remark));
        }
        if added.is_empty() && removed.is_empty() {
            ui.line("The installed libraries are unchanged. `demiurge deps list` says what wants each.");
        }
        notes.iter().for_each(|note| ui.warn(note));
    })
}
