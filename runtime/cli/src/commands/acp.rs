//! `demiurge acp`.

use demiurge_serve::acp::Options;

use crate::app::App;
use crate::args::TurnFlags;
use crate::error::CommandResult;
use crate::service;

/// Be an editor's agent, over the Agent Client Protocol
///
/// The editor starts this command, and standard input and output carry the protocol. Each session works in the folder
/// that the editor names, unless --workspace or DEMIURGE_WORKSPACE names another.
#[derive(clap::Args)]
pub struct Args {
    /// Approve every call of this tool in advance, or with TOOL:guarded those that `guarded` allows; may be repeated
    #[arg(long, value_name = "TOOL")]
    approve: Vec<String>,
    #[command(flatten)]
    turn: TurnFlags,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    app.ui.reserve_output();
    let approved = app.approved(&args.approve);
    let options = Options { core: app.core_flag().map(String::from), approved };
    Ok(demiurge_serve::acp::stdio(app.runtime(args.turn)?, options, service::stop_token()?).await?)
}
