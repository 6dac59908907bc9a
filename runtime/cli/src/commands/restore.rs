//! `demiurge restore`.

use std::path::PathBuf;

use demiurge_backup::Unpacked;
use demiurge_store::Store;
use serde_json::json;

use crate::app::App;
use crate::error::CommandResult;
use crate::records::by_operator;
use crate::ui::Text;

/// Bring back a backup, even while a gateway runs
///
/// The backup is checked whole before anything changes, and what it replaces is kept under runtime/replaced.
#[derive(clap::Args)]
pub struct Args {
    /// A file that `demiurge backup` wrote
    file: PathBuf,
    /// Replace what the home holds without asking
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.home()?;
    let in_use = [home.agents_dir(), home.config_path(), home.store_path(), home.env_path(), home.workspace_dir()];
    let in_use = in_use.iter().any(|path| path.exists());
    let progress = app.ui.progress("Checking the backup");
    let unpacked = Unpacked::read(&args.file, &home)?;
    drop(progress);
    let backup = unpacked.label.clone();
    let made = backup.created.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
    if in_use && !args.yes {
        let question =
            format!("Replace the cores, settings and sessions in {} with those of {made}?", home.root().display());
        app.ui.confirm(&question, "--yes")?;
    }
    let progress = app.ui.progress("Restoring");
    let replaced = unpacked.restore()?.map(|folder| folder.to_string_lossy().into_owned());
    let entry = by_operator("", None, "home.restore", &args.file.to_string_lossy());
    Store::open(home.store_path())?.write(|tx| tx.audit(entry)).await?;
    drop(progress);
    let report = json!({"ok": true, "home": home.root().to_string_lossy(), "backup": backup, "replaced": replaced});
    app.ui.report(&report, |ui| {
        ui.line(Text::from("Restored ").bold(home.root().display()).plain(format!(" to {made}.")));
        match &replaced {
            Some(folder) => ui.line(Text::new().dim(format!("What was there is in {folder}."))),
            None if !backup.extras.secrets => ui.line("The backup holds no secrets; `demiurge setup` asks for a key."),
            None => {}
        }
    })
}
