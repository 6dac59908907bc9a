//! `demiurge restore`.

use std::path::PathBuf;

use demiurge_backup::{Error, Unpacked};
use demiurge_egress::{SecretSource, Secrets};
use demiurge_store::AuditEntry;
use demiurge_surface::Env;
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::Text;

/// Bring back a backup, even while a gateway runs
///
/// The backup is checked whole before anything changes, and what it replaces is kept under runtime/replaced.
#[derive(clap::Args)]
pub struct Args {
    /// A file that `demiurge backup` wrote
    file: PathBuf,
    /// The age identity that opens an encrypted backup [default: that of the home's secret store]
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Replace what the home holds without asking
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.home()?;
    let in_use = [home.agents_dir(), home.config_path(), home.store_path(), home.env_path(), home.workspace_dir()];
    let in_use = in_use.iter().any(|path| path.exists());
    let progress = app.ui.progress("Checking the backup");
    let unpacked = Unpacked::read(&args.file, &home, args.identity.as_deref()).map_err(|error| match error {
        Error::Encrypted { .. } => CommandError::failed(error).hint("--identity FILE names the key that opens it"),
        error => error.into(),
    })?;
    drop(progress);
    let backup = unpacked.label.clone();
    let made = backup.created.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
    if in_use && !args.yes {
        let question =
            format!("Replace the cores, settings and sessions in {} with those of {made}?", home.root().display());
        app.ui.confirm(&question, "--yes")?;
    }
    let progress = app.ui.progress("Restoring");
    let secrets = Secrets::new(home.root(), Env::default());
    let was_encrypted = secrets.is_encrypted().unwrap_or_default();
    let replaced = unpacked.restore()?.map(|folder| folder.to_string_lossy().into_owned());
    AuditEntry::by_operator("home.restore", args.file.to_string_lossy()).record(&home)?;
    drop(progress);
    if backup.extras.secrets {
        warn_of_secrets(app, &secrets, was_encrypted);
    }
    // A record that cannot be read is for the next command to report, since the restore has succeeded.
    let missing = demiurge_packages::missing_secrets(&home, &secrets).unwrap_or_default();
    let report = json!({
        "ok": true, "home": home.root().to_string_lossy(), "backup": backup, "replaced": replaced,
        "missing_secrets": missing,
    });
    app.ui.report(&report, |ui| {
        ui.line(Text::from("Restored ").bold(home.root().display()).plain(format!(" to {made}.")));
        match &replaced {
            Some(folder) => ui.line(Text::new().dim(format!("What was there is in {folder}."))),
            None if !backup.extras.secrets => ui.line("The backup holds no secrets; `demiurge setup` asks for a key."),
            None => {}
        }
        for name in &missing {
            ui.line(Text::new().warn(format!("A package lacks its secret; run `demiurge secret set {name}`.")));
        }
    })
}

/// Says what a person would not expect of the secret store that has just come back.
fn warn_of_secrets(app: &App, secrets: &Secrets, was_encrypted: bool) {
    let sources = match secrets.sources() {
        Ok(sources) => sources,
        Err(error) => return app.ui.warn(error.to_string()),
    };
    for (name, source) in sources.iter().filter(|(_, source)| matches!(source, SecretSource::Command { .. })) {
        app.ui.warn(format!("the secret {name} comes from {source}, which runs unconfined when it is next needed"));
    }
    if was_encrypted && !secrets.is_encrypted().unwrap_or_default() {
        app.ui.warn("the restored secret store is not encrypted; `demiurge secret encrypt` encrypts it again");
    }
}
