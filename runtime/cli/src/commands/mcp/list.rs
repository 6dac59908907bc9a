//! `demiurge mcp list`.

use std::path::PathBuf;

use async_trait::async_trait;
use demiurge_agent::{Approval, ApprovalRequest, FrontEnd, Preview, ServerReport, ServerState};
use demiurge_tools::text::excerpt;
use serde_json::json;

use crate::app::App;
use crate::args::TurnFlags;
use crate::error::CommandResult;
use crate::records::counted;
use crate::ui::{Table, Text, Ui};

/// Connect to each server, and show its state and its tools
///
/// A server that needs approval is started only after a yes at the terminal, or with --approve.
#[derive(clap::Args)]
pub struct Args {
    /// Approve connecting in advance, as in `mcp.connect:ID`; may be repeated
    #[arg(long, value_name = "ACTION")]
    approve: Vec<String>,
    /// The folder that the servers work in
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    app.existing_home()?;
    let runtime = app.runtime_here(TurnFlags { workspace: args.workspace, ..TurnFlags::default() })?;
    let core = runtime.core(app.core_flag())?;
    let approved = app.approved(&args.approve);
    let servers = runtime.mcp_report(&core, &approved, &Asking(&app.ui)).await;
    runtime.shutdown().await;
    let servers = servers?;
    app.ui.report(&json!({"ok": true, "core": core.id, "servers": servers}), |ui| {
        servers.iter().for_each(|server| show(ui, server));
        if servers.is_empty() {
            ui.note("This core has no MCP servers. Add some with `demiurge mcp import FILE`.");
        }
    })
}

fn show(ui: &Ui, server: &ServerReport) {
    let name = Text::new().bold(&server.id).plain("  ");
    let heading = match server.state {
        ServerState::Connected => {
            name.good(format!("connected, {}", counted(server.tools.len() as u64, "tool", "tools")))
        }
        ServerState::Disabled => name.dim("disabled"),
        ServerState::NeedsApproval => name.warn("needs approval"),
        ServerState::Denied => name.warn("denied"),
        ServerState::Failed => name.bad("failed"),
        ServerState::LeftOut => name.bad("left out"),
    };
    ui.line(heading.plain("  ").dim(&server.path));
    server.problems.iter().for_each(|problem| ui.paragraph(2, problem));
    let mut table = Table::default();
    for tool in &server.tools {
        let gist = tool.description.lines().next().and_then(|line| line.split(". ").next()).unwrap_or_default();
        table.row([Text::new(), Text::new().accent(&tool.name), Text::new().plain(excerpt(gist, 100))]);
    }
    ui.table(&table);
}

struct Asking<'a>(&'a Ui);

#[async_trait]
impl FrontEnd for Asking<'_> {
    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        if !self.0.is_interactive() {
            return Approval::Unavailable;
        }
        self.0.note(Text::new().bold(&request.summary));
        if let Preview::Command(line) = &request.preview {
            self.0.note(Text::new().plain("  ").accent(line));
        }
        request.warnings.iter().for_each(|warning| self.0.note(format!("  {warning}")));
        match self.0.yes_or_no("Go ahead?", false, "--approve") {
            Ok(true) => Approval::Once,
            _ => Approval::Refused(None),
        }
    }
}
