//! `demiurge slot new`.

use demiurge_grants::Lane;
use demiurge_surface::consent::Kind;
use demiurge_surface::edit::{self, Place};
use demiurge_surface::files;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::scaffold;

/// Start a slot, a tool or a command: typed code, a manifest and a first test
///
/// An input slot goes before base_input in its pipeline, and any other slot goes last.
#[derive(clap::Args)]
pub struct Args {
    /// The phase in which it runs, or what else it is
    #[arg(value_parser = scaffold::kinds(), ignore_case = true)]
    kind: Kind,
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
    let Args { kind, id, before, after } = args;
    let phase = match kind {
        Kind::Slot(phase) => phase,
        _ if before.is_some() || after.is_some() => {
            return Err(CommandError::usage(format!("a {kind} is in no pipeline, so it takes no --before or --after")));
        }
        Kind::Command => return command(app, &id),
        _ => return crate::commands::tool::create(app, &id),
    };
    let home = app.ready_home()?;
    let lock = home.lock()?;
    let core = app.load_core(&home)?;
    scaffold::check_free(&core, kind, &id)?;
    let place = match (&before, &after) {
        (Some(neighbour), _) => Place::Before(neighbour),
        (_, Some(neighbour)) => Place::After(neighbour),
        _ if core.pipeline(phase).serial.iter().any(|slot| slot.id == "base_input") => Place::Before("base_input"),
        _ => Place::Last,
    };
    let pipelines = core.root.join(core.roots.pipelines());
    let edited = edit::insert_slot(&pipelines, &files::read_exact(&pipelines)?, phase, Lane::Serial, &id, place)?;
    let folder = core.root.join(core.roots.phase(phase)).join(&id);
    let created = scaffold::create(&folder, &scaffold::starters(kind), || files::replace(&pipelines, edited))?;
    drop(lock);

    let remark = format!("Added {id} to the {phase} pipeline in {}", pipelines.display());
    let next = [scaffold::command(app, &["slot", "run", &id]), scaffold::command(app, &["slot", "test", &id])];
    scaffold::report(app, &id, &created, Some(remark), &next)
}

fn command(app: &App, id: &str) -> CommandResult {
    scaffold::check_name(Kind::Command, id)?;
    let home = app.ready_home()?;
    let lock = home.lock()?;
    let core = app.load_core(&home)?;
    scaffold::check_free(&core, Kind::Command, id)?;
    let folder = core.root.join(core.roots.commands()).join(id);
    let created = scaffold::create(&folder, &scaffold::starters(Kind::Command), || Ok(()))?;
    drop(lock);

    // A slot or a tool may have the same id.
    let test = scaffold::command(app, &["slot", "test", &format!("commands/{id}")]);
    scaffold::report(app, id, &created, None, &[scaffold::command(app, &["run", &format!("/{id} some text")]), test])
}
