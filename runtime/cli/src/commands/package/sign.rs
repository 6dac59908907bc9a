//! `package sign`.

use std::path::PathBuf;

use demiurge_packages::Unsigned;
use serde_json::json;

use super::change::progress_if_any;
use crate::app::App;
use crate::error::CommandResult;
use crate::ui::Text;

/// Sign the packages of a repository with an SSH key
///
/// Each signature covers a recipe with the hashes of its files and wheels. They are written to the repository's
/// `signatures` folder.
#[derive(clap::Args)]
pub struct Args {
    /// The repository's folder, or its alias
    repository: String,
    /// A private key, or the public half of one that your SSH agent holds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Sign only this package
    #[arg(long, value_name = "ID")]
    package: Vec<String>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.home()?;
    let unsigned = Unsigned::read(&home, &args.repository, &args.package, &progress_if_any(&app.ui)).await?;
    let signer = unsigned.sign(&args.key)?;
    app.ui.report(&json!({"ok": true, "key": signer.key, "packages": unsigned.statements}), |ui| {
        for one in &unsigned.statements {
            let covered = format!(" (files: {}, wheels: {})", one.files.len(), one.wheels.len());
            ui.line(Text::new().good("Signed").plain(format!(" {}", one.package)).dim(covered));
        }
        ui.line(format!("The key is {}. Publish the `signatures` folder with the repository.", signer.key));
    })
}
