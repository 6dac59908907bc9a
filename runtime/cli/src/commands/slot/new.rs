//! `demiurge slot new`.

use demiurge_grants::{Lane, Phase};
use demiurge_surface::edit::{self, Place};
use demiurge_surface::files;

use crate::app::App;
use crate::error::CommandResult;
use crate::scaffold;

/// Start a slot: typed code, a manifest and a first test, in its pipeline
///
/// An input slot goes before base_input, and any other goes last.
#[derive(clap::Args)]
pub struct Args {
    /// When it runs: bootstrap, input, before_tool, after_tool or output
    phase: Phase,
    /// Its id, which names its folder
    #[arg(value_parser = scaffold::new_id)]
    id: String,
    /// Put it before this slot
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// Put it after this slot
    #[arg(long, value_name = "ID", conflicts_with = "before")]
    after: Option<String>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let Args { phase, id, before, after } = args;
    let home = app.ready_home()?;
    let lock = home.lock()?;
    let core = app.load_core(&home)?;
    scaffold::check_free(&core, &id)?;
    let place = match (&before, &after) {
        (Some(neighbour), _) => Place::Before(neighbour),
        (_, Some(neighbour)) => Place::After(neighbour),
        _ if core.pipeline(phase).serial.iter().any(|slot| slot.id == "base_input") => Place::Before("base_input"),
        _ => Place::Last,
    };
    let pipelines = core.root.join(core.roots.pipelines());
    let edited = edit::insert_slot(&pipelines, &files::read_exact(&pipelines)?, phase, Lane::Serial, &id, place)?;
    let folder = core.root.join(core.roots.phase(phase)).join(&id);
    let created = scaffold::create(&folder, &scaffold::starters(Some(phase)), || files::replace(&pipelines, edited))?;
    drop(lock);

    let remark = format!("Added {id} to the {phase} pipeline in {}", pipelines.display());
    let next = [scaffold::command(app, &["slot", "run", &id]), scaffold::command(app, &["slot", "test", &id])];
    scaffold::report(app, &id, &created, Some(remark), &next)
}
