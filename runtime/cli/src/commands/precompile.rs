//! `demiurge precompile`.

use std::path::PathBuf;
use std::sync::Arc;

use demiurge_surface::files;
use serde_json::json;

use crate::app::App;
use crate::error::CommandResult;

/// Write the sandbox's machine code to a file, for a build of Demiurge that is to carry it
///
/// The code runs on every processor of this machine's kind. A build that finds the file's path in DEMIURGE_MACHINE_CODE
/// embeds it, and then compiles nothing at its first start.
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    /// Where to write it
    output: PathBuf,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.ready_home()?;
    let (runner, core) = (app.runner(&home)?, home.load_core(&app.core_id(&home)?)?);
    app.warm(&runner).await?;
    let progress = app.ui.progress("Compiling the sandbox for any processor");
    files::replace(&args.output, runner.portable_code(&Arc::new(core)).await?)?;
    drop(progress);
    let output = args.output.to_string_lossy();
    app.ui.report(&json!({"ok": true, "output": output}), |ui| ui.line(format!("Wrote {output}")))
}
