//! `demiurge mcp`.

mod import;
mod list;
mod login;
mod serve;

use crate::app::App;
use crate::error::CommandResult;

/// Use MCP servers, or serve the core's tools as one
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Import(import::Args),
    List(list::Args),
    Login(login::Args),
    Logout(login::LogoutArgs),
    Serve(serve::Args),
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match args.command {
        Command::Import(args) => import::run(app, args),
        Command::List(args) => list::run(app, args).await,
        Command::Login(args) => login::login(app, args).await,
        Command::Logout(args) => login::logout(app, args).await,
        Command::Serve(args) => serve::run(app, args).await,
    }
}
