//! `demiurge backup`.

use std::path::PathBuf;

use demiurge_backup::{Backup, Extras};
use demiurge_surface::Fault;
use jiff::Timestamp;
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::Text;

/// Write the home to one file, even while a gateway runs
///
/// The file holds the store, config.yaml, the cores with their data and revisions, what packages were granted, and
/// the files of sessions.
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or a folder for it [default: demiurge-TIME.tar.zst here]
    file: Option<PathBuf>,
    /// Include .env and the stored secrets, unencrypted
    #[arg(long)]
    with_secrets: bool,
    /// Include the home's own workspace folder
    #[arg(long)]
    with_workspace: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let named = args.file.unwrap_or_else(|| ".".into());
    if named.to_string_lossy().ends_with('/') {
        demiurge_surface::create_private_dir(&named).map_err(|error| Fault::io(&named, "create", &error))?;
    }
    let mut file = demiurge_surface::real_path(&named);
    if file.is_dir() {
        file.push(format!("demiurge-{}.tar.zst", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")));
    }
    if file.exists() && !args.force {
        return Err(
            CommandError::failed(format!("{} exists", file.display())).hint("choose another name, or pass --force")
        );
    }
    let progress = app.ui.progress("Writing the backup");
    let backup = Backup::write(&home, Extras { secrets: args.with_secrets, workspace: args.with_workspace }, &file)?;
    drop(progress);
    let bytes = file.metadata()?.len();
    app.ui.report(&json!({"ok": true, "file": file.to_string_lossy(), "bytes": bytes, "backup": backup}), |ui| {
        ui.line(Text::from("Wrote ").bold(file.display()).plain(format!(" ({}).", indicatif::BinaryBytes(bytes))));
        ui.line(match args.with_secrets {
            true => Text::new().warn("It holds your secrets, unencrypted."),
            false => Text::new().dim("It leaves out .env and the stored secrets; --with-secrets includes them."),
        });
    })
}
