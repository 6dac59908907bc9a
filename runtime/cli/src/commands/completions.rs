//! `demiurge completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::Cli;
use crate::app::App;
use crate::error::CommandResult;

/// Print a script that completes commands and flags in a shell
///
/// For bash, add `source <(demiurge completions bash)` to ~/.bashrc, and likewise for zsh. For fish, add
/// `demiurge completions fish | source` to config.fish.
#[derive(clap::Args)]
pub struct Args {
    /// The shell to write it for
    shell: Shell,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "demiurge", &mut script);
    let script = String::from_utf8(script)?;
    app.ui.report(&json!({"ok": true, "shell": args.shell.to_string(), "script": script}), |ui| ui.document(&script))
}
