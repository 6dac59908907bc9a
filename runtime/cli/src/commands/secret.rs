//! `demiurge secret`.

use std::io::{IsTerminal, Read};

use demiurge_egress::{SecretError, Secrets};
use demiurge_surface::Env;
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};

/// Keep secrets that slots, providers and MCP servers use by name
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a secret, read from a hidden prompt or from standard input
    ///
    /// The value is never an argument, which other users and the shell's history could read.
    Set {
        /// Its name, such as API_KEY, or CORE/PACKAGE/OPTION for a package's option
        name: String,
        #[arg(hide = true, allow_hyphen_values = true)]
        misplaced: Vec<String>,
    },
    /// List the names of the stored secrets
    List,
    /// Delete a stored secret
    Remove {
        /// Its name
        name: String,
    },
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let secrets = Secrets::new(app.home()?.root(), Env::default());
    match args.action {
        Action::Set { name, misplaced } => {
            if !misplaced.is_empty() || name.contains('=') {
                let error = CommandError::usage("a secret's value is not taken as an argument");
                return Err(error.hint("give the name alone, and type the value at the prompt or pipe it in"));
            }
            Secrets::check_name(&name).map_err(CommandError::usage)?;
            let value = read_value(app, &name)?;
            app.ready_home()?;
            secrets.set(&name, &value).map_err(|error| match error {
                SecretError::Empty(_) => CommandError::usage(error).hint("type it at the prompt, or pipe it in"),
                error => error.into(),
            })?;
            app.ui.report(&json!({"ok": true, "name": name}), |ui| ui.line(format!("Stored {name}.")))
        }
        Action::List => {
            let names = secrets.names()?;
            app.ui.report(&json!({"ok": true, "secrets": names}), |ui| {
                names.iter().for_each(|name| ui.line(name));
                if names.is_empty() {
                    ui.note("No secrets are stored. Add one with `demiurge secret set NAME`.");
                }
            })
        }
        Action::Remove { name } => {
            if !secrets.remove(&name)? {
                let names = secrets.names()?;
                let hint = match demiurge_grants::nearest(&name, names.iter().map(String::as_str)) {
                    Some(nearest) => format!("did you mean `{nearest}`?"),
                    None => "`demiurge secret list` shows those that are".into(),
                };
                return Err(CommandError::failed(format!("no secret `{name}` is stored")).hint(hint));
            }
            app.ui.report(&json!({"ok": true, "name": name}), |ui| ui.line(format!("Removed {name}.")))
        }
    }
}

fn read_value(app: &App, name: &str) -> CommandResult<String> {
    // More than the store takes, so that it is the store that names the limit.
    const MOST_BYTES: u64 = 1 << 20;
    let value = if std::io::stdin().is_terminal() {
        app.ui.password(&format!("Value of {name}"), "the value on standard input")?
    } else {
        std::io::read_to_string(std::io::stdin().take(MOST_BYTES)).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => CommandError::usage("standard input is not UTF-8 text"),
            _ => format!("cannot read the value: {error}").into(),
        })?
    };
    Ok(value.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim().to_owned())
}
