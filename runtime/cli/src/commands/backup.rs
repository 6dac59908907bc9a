//! `demiurge backup`.

use std::path::{Path, PathBuf};

use demiurge_backup::{Backup, Extras};
use demiurge_egress::encryption::Identity;
use demiurge_store::AuditEntry;
use demiurge_surface::Fault;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult, Explain};
use crate::ui::Text;

/// Write the home to one file, even while a gateway runs
///
/// The file holds the store, config.yaml, the cores with their data and revisions, what packages were granted, and
/// the files of sessions.
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or a folder for it [default: demiurge-TIME.tar.zst here]
    file: Option<PathBuf>,
    /// Include .env and the stored secrets
    #[arg(long)]
    with_secrets: bool,
    /// Encrypt the file with age, to this public key. May be repeated
    #[arg(long, short, value_name = "KEY")]
    recipient: Vec<String>,
    /// Encrypt the file with age, to the key of the home's secret store
    #[arg(long)]
    encrypt: bool,
    /// Include the home's own workspace folder
    #[arg(long)]
    with_workspace: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let mut recipients = super::secret::recipients(&args.recipient)?;
    if args.encrypt {
        let own = Identity::of(&home).context("--encrypt needs the home's key");
        recipients.extend(own.hint("run `demiurge secret encrypt` first, or pass --recipient KEY")?.recipients());
    }
    let encrypted = !recipients.is_empty();
    let named = args.file.unwrap_or_else(|| ".".into());
    if named.to_string_lossy().ends_with('/') {
        demiurge_surface::create_private_dir(&named).map_err(|error| Fault::io(&named, "create", &error))?;
    }
    let mut file = demiurge_surface::real_path(&named);
    if file.is_dir() {
        file = unused_name(&file, if encrypted { ".age" } else { "" });
    }
    if !encrypted && file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("age")) {
        let error = CommandError::usage("the name ends in .age, but no key was given to encrypt the backup to");
        return Err(error.hint("pass --recipient KEY, or --encrypt"));
    }
    if file.exists() && !args.force {
        return Err(
            CommandError::failed(format!("{} exists", file.display())).hint("choose another name, or pass --force")
        );
    }
    let progress = app.ui.progress("Writing the backup");
    let extras = Extras { secrets: args.with_secrets, workspace: args.with_workspace };
    let backup = Backup::write(&home, extras, &recipients, &file)?;
    let secrets = if args.with_secrets { "with the secrets" } else { "without the secrets" };
    let detail = if encrypted { format!("{secrets}, encrypted") } else { secrets.to_owned() };
    AuditEntry::by_operator("home.backup", file.to_string_lossy()).with_detail(detail).record(&home)?;
    drop(progress);
    let bytes = file.metadata()?.len();
    app.ui.report(
        &json!({"ok": true, "file": file.to_string_lossy(), "bytes": bytes, "encrypted": encrypted, "backup": backup}),
        |ui| {
            ui.line(Text::from("Wrote ").bold(file.display()).plain(format!(" ({}).", indicatif::BinaryBytes(bytes))));
            ui.line(match args.with_secrets {
                true if encrypted => Text::from("It holds your secrets, and is encrypted."),
                true => Text::new().warn("It holds your secrets, unencrypted. --recipient KEY encrypts it."),
                false => Text::new().dim("It leaves out .env and the stored secrets; --with-secrets includes them."),
            });
        },
    )
}

/// A file in `folder` that is named after the present second, or after the first later one that is not taken.
fn unused_name(folder: &Path, ending: &str) -> PathBuf {
    let mut time = Timestamp::now();
    loop {
        let file = folder.join(format!("demiurge-{}.tar.zst{ending}", time.strftime("%Y%m%dT%H%M%SZ")));
        if !file.exists() {
            return file;
        }
        time += SignedDuration::from_secs(1);
    }
}
