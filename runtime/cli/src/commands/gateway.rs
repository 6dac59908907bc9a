//! `demiurge gateway`.

use std::net::SocketAddr;
use std::time::Duration;

use demiurge_gateway::Gateway;
use serde_json::json;

use crate::app::App;
use crate::args::TurnFlags;
use crate::error::CommandResult;
use crate::service::{raise_descriptor_limit, stop_signals};

/// Run a core's channels and schedules until stopped
///
/// Edits to the core are picked up while it runs. SIGTERM or Ctrl-C stops it once the messages in hand are answered,
/// and a second one stops it at once. Either way, no acknowledged message is lost.
#[derive(clap::Args)]
pub struct Args {
    /// Serve GET /health and GET /metrics here, such as 127.0.0.1:8770
    #[arg(long, value_name = "ADDRESS")]
    health: Option<SocketAddr>,
    /// How long to go on answering after a signal to stop
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    drain_seconds: u32,
    #[command(flatten)]
    turn: TurnFlags,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let descriptors = raise_descriptor_limit();
    let runtime = app.runtime(args.turn)?;
    let core = runtime.core(app.core_flag())?;
    // Without a usable provider every message would be answered with an apology.
    let status = runtime.status(&core)?;
    app.warm(runtime.runner()).await?;
    runtime.runner().load_libraries().await;
    runtime.hold(core.clone());
    tracing::info!("model {} of {}, in {}", status.model, status.provider, status.workspace.display());

    let mut signals = stop_signals()?;
    let mut gateway = Gateway::start(runtime, core, args.health, descriptors).await?;
    gateway.serve_until(async { _ = signals.recv().await }).await;
    gateway
        .drain(async { _ = tokio::time::timeout(Duration::from_secs(args.drain_seconds.into()), signals.recv()).await })
        .await;
    app.ui.report(&json!({"ok": true}), |_| {})
}
