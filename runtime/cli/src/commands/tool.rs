//! `demiurge tool new`.

use std::path::Path;

use demiurge_surface::consent::Kind;
use demiurge_surface::{Toolset, edit, files};

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::scaffold;

/// Write tools that the model can call
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a tool: typed code, a manifest and a first test
    New {
        /// The name that the model calls it by, which also names its folder
        #[arg(value_parser = scaffold::new_id)]
        name: String,
    },
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let Command::New { name } = args.command;
    create(app, &name)
}

pub fn create(app: &App, name: &str) -> CommandResult {
    scaffold::check_name(Kind::Tool, name)?;
    let home = app.ready_home()?;
    let lock = home.lock()?;
    let core = app.load_core(&home)?;
    scaffold::check_free(&core, Kind::Tool, name)?;
    if let Some(set) = Toolset::reserving(name).filter(|set| core.manifest.tools.toolsets.contains(set)) {
        let error = CommandError::failed(format!("`{name}` is a built-in tool of the toolset `{set}`"));
        return Err(error.hint("choose another name"));
    }
    let usual = Path::new(&core.roots.surface).join("tools").to_string_lossy().into_owned();
    let manifest = core.root.join("agent.yaml");
    // Without `slots.tools`, a core loads no authored tools.
    let edited = match core.roots.tools {
        Some(_) => None,
        None => Some(edit::set(&manifest, &files::read_exact(&manifest)?, &["slots", "tools"], &usual)?),
    };
    let remark = edited.as_ref().map(|_| format!("Set slots.tools to {usual} in {}", manifest.display()));
    let folder = core.root.join(core.roots.tools.as_ref().unwrap_or(&usual)).join(name);
    let finish = || edited.map_or(Ok(()), |text| files::replace(&manifest, text));
    let created = scaffold::create(&folder, &scaffold::starters(Kind::Tool), finish)?;
    drop(lock);
    scaffold::report(app, name, &created, remark, &[scaffold::command(app, &["slot", "test", name])])
}
