//! The `demiurge` command: arguments, rendering and chat.
#![forbid(unsafe_code)]

mod app;
mod args;
mod chat;
mod commands;
mod error;
mod logging;
mod mentions;
mod records;
mod scaffold;
mod service;
mod transcript;
mod ui;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
pub use demiurge_sandbox::use_shipped_code;
use demiurge_store::Panic;
use serde_json::json;

use crate::app::App;
use crate::commands::Cli;
use crate::error::{CommandError, CommandResult, Explain};
use crate::ui::Ui;

pub fn main() -> ExitCode {
    if let Some(status) = demiurge_agent::serve_as_worker() {
        return status;
    }
    set_panic_hook();
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let parsed = Cli::command().try_get_matches_from(&arguments).and_then(|matches| {
        // A service has nobody watching it, so its log says more.
        let is_service = matches.subcommand_name() == Some("gateway");
        Ok((Cli::from_arg_matches(&matches)?, is_service))
    });
    ExitCode::from(match parsed {
        Ok((cli, is_service)) => {
            let ui = Ui::new(cli.flags.global.json);
            logging::start(
                &ui,
                cli.flags.global.verbose.saturating_add(is_service.into()),
                cli.flags.global.log_format,
            );
            ui.finish(run(ui.clone(), cli))
        }
        Err(error) => {
            let ui = Ui::new(arguments.iter().take_while(|word| *word != "--").any(|word| word == "--json"));
            ui.finish(explain(&ui, &error))
        }
    })
}

/// A damaged store makes redb panic, and a person should read what to do about it instead of a backtrace.
fn set_panic_hook() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match Panic::classify() {
        Panic::Bug => report(panic),
        Panic::Damage => {}
        Panic::FatalDamage => {
            let (path, cause) = ("in this home".into(), "a page makes no sense".into());
            tracing::error!("{}", demiurge_store::Error::Damaged { path, cause });
            std::process::exit(1);
        }
    }));
}

fn run(ui: Ui, Cli { command, flags }: Cli) -> CommandResult {
    if !command.as_ref().is_some_and(commands::Command::needs_no_policy) {
        demiurge_surface::Policy::load()?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().context("cannot start threads")?;
    let app = App::new(ui, flags);
    let result = runtime.block_on(async {
        match command {
            Some(command) => command.run(&app).await,
            None => chat::run(&app).await,
        }
    });
    app.flush_spans();
    // A thread that still waits for standard input must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Help, the version, or what is wrong with the call.
fn explain(ui: &Ui, error: &clap::Error) -> CommandResult {
    let text = error.to_string();
    match error.kind() {
        clap::error::ErrorKind::DisplayVersion => {
            ui.report(&json!({"ok": true, "version": env!("CARGO_PKG_VERSION")}), |ui| ui.document(&text))
        }
        clap::error::ErrorKind::DisplayHelp => ui.report(&json!({"ok": true, "help": text}), |_| drop(error.print())),
        clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            Err(CommandError::usage(format!("a command or an argument is missing\n\n{text}")))
        }
        _ => Err(CommandError::usage(text.trim_start_matches("error: ").trim_end())),
    }
}

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::mentions::mentioned;
    pub use crate::ui::markdown;
    pub use crate::ui::text::is_unsafe;
}
