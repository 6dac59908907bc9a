//! `package repo`.

use demiurge_packages::{Catalog, NewRepository, RepositoryStatus};
use demiurge_store::AuditEntry;
use demiurge_surface::Home;
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text, Ui};

/// Manage the repositories that packages come from
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the repositories
    List,
    /// Add a folder or a Git repository
    Add {
        /// A folder, or a Git address
        location: String,
        /// Your name for it; without this, the id in its repository.yaml
        #[arg(long, value_parser = crate::scaffold::new_id)]
        alias: Option<String>,
        /// The Git branch, tag or commit to use
        #[arg(long = "ref", value_name = "REF")]
        git_ref: Option<String>,
        /// The folder inside it that holds repository.yaml
        #[arg(long)]
        subdir: Option<String>,
        /// Install and upgrade its packages without a question
        #[arg(long)]
        trust: bool,
    },
    /// Fetch Git repositories again; installed packages do not change until you upgrade them
    Sync {
        /// The repository; without this, all of them
        alias: Option<String>,
    },
    /// Forget a repository
    Remove {
        /// The repository
        alias: String,
        /// Go on even though packages from it are installed
        #[arg(long)]
        force: bool,
    },
}

pub fn run(app: &App, args: Args) -> CommandResult {
    execute(&app.ui, &app.ready_home()?, args.command.unwrap_or(Command::List))
}

pub fn execute(ui: &Ui, home: &Home, command: Command) -> CommandResult {
    let mut catalog = Catalog::of(home)?;
    let all: Vec<String> = catalog.aliases().map(str::to_owned).collect();
    let mut failures = Vec::new();
    let shown = match command {
        Command::List => all,
        Command::Add { location, alias, git_ref, subdir, trust } => {
            let _reading = ui.progress("Reading the repository");
            let wanted = AuditEntry::by_operator("repository.add", alias.clone().unwrap_or_default());
            let added = catalog.add(NewRepository { location, alias, git_ref, subdir, trusted: trust });
            if let Some(error) = added.as_ref().err().filter(|error| error.is_barred()) {
                wanted.denied(error).record(home)?;
            }
            let alias = added?;
            let location = catalog.status(&alias)?.location.unwrap_or_default();
            let detail = format!("{location}{}", if trust { ", trusted" } else { "" });
            AuditEntry::by_operator("repository.add", &alias).with_detail(detail).record(home)?;
            vec![alias]
        }
        Command::Sync { alias } => {
            let aliases = alias.map_or(all, |alias| vec![alias]);
            for alias in &aliases {
                let _fetching = ui.progress(format!("Syncing {alias}"));
                failures.extend(catalog.sync(alias).err().map(|error| error.to_string()));
            }
            aliases
        }
        Command::Remove { alias, force } => {
            catalog.remove(&alias, force)?;
            AuditEntry::by_operator("repository.remove", &alias).record(home)?;
            return ui.report(&json!({"ok": true, "removed": alias}), |ui| {
                ui.line(format!("Removed the repository {alias}."))
            });
        }
    };
    let statuses = shown.iter().map(|alias| catalog.status(alias)).collect::<Result<Vec<_>, _>>()?;
    let error = (!failures.is_empty()).then(|| failures.join("\n"));
    ui.report(&json!({"ok": error.is_none(), "error": error, "repositories": statuses}), |ui| show(ui, &statuses))?;
    error.map_or(Ok(()), |error| Err(if ui.is_json() { CommandError::reported() } else { error.into() }))
}

fn show(ui: &Ui, statuses: &[RepositoryStatus]) {
    let mut table = Table::new(["REPOSITORY", "PACKAGES", "TRUSTED", "FROM"]);
    for status in statuses {
        let count = if status.ready { Text::from(status.packages.to_string()) } else { Text::new().bad("unreadable") };
        let commit = status.commit.as_deref().and_then(|commit| commit.get(..12));
        let place = [status.location.as_deref().or(Some("built in")), status.git_ref.as_deref(), commit];
        let place: Vec<&str> = place.into_iter().flatten().collect();
        let trusted = if status.trusted { "yes" } else { "no" };
        table.row([Text::from(&status.alias), count, trusted.into(), place.join(" ").into()]);
    }
    ui.table(&table);
    statuses.iter().flat_map(|status| &status.problems).for_each(|problem| ui.warn(problem));
}
