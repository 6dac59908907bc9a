//! `demiurge prune`.

use demiurge_surface::config::Retention;
use jiff::Timestamp;
use serde_json::json;

use crate::app::App;
use crate::error::CommandResult;
use crate::records::{Records, counted};

/// Check the store, and delete what the retention settings no longer keep
///
/// A gateway or a chat does the same once a day. The settings are under `retention` in config.yaml.
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(app: &App, _args: Args) -> CommandResult {
    let Records { home, config, store, .. } = Records::open(app)?;
    let progress = app.ui.progress("Checking the store");
    store.verify()?;
    progress.set("Deleting what is past its retention");
    let deleted = store.prune(&home, &config.retention, Timestamp::now())?;
    let caches = demiurge_tools::native::prune_caches(&home);
    drop(progress);
    app.ui.report(&json!({"ok": true, "deleted": deleted, "deleted_mcp_caches": caches}), |ui| {
        if caches > 0 {
            ui.line(format!("Deleted {}.", counted(caches as u64, "unused cache", "unused caches")));
        }
        if config.retention == Retention::default() {
            return ui.line("The store is whole. config.yaml has no `retention` settings, so everything is kept.");
        }
        let counts = [
            (deleted.sessions, "session", "sessions"),
            (deleted.traces, "trace", "traces"),
            (deleted.audit, "audit entry", "audit entries"),
            (deleted.schedule_runs, "schedule run", "schedule runs"),
        ];
        let counts = counts.map(|(number, one, many)| counted(number as u64, one, many));
        ui.line(format!("The store is whole. Deleted {}.", counts.join(", ")));
    })
}
