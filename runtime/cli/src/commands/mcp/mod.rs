//! `demiurge mcp`.

mod import;
mod list;

use crate::app::App;
use crate::error::CommandResult;

/// Import MCP servers, and see their state and tools
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Import(import::Args),
    List(list::Args),
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match args.command {
        Command::Import(args) => import::run(app, args),
        Command::List(args) => list::run(app, args).await,
    }
}
