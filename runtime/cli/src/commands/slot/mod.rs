//! `demiurge slot`.

mod new;
mod run;
pub mod test;

use std::path::Path;
use std::sync::Arc;

use demiurge_surface::{Component, Core, Home, real_path};
use demiurge_trial::Sources;

use crate::app::App;
use crate::error::{CommandError, CommandResult};

/// Start, try and test a slot or an authored tool
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    New(new::Args),
    Run(Box<run::Args>),
    Test(test::Args),
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match args.command {
        Command::New(args) => new::run(app, args).await,
        Command::Run(args) => run::run(app, *args).await,
        Command::Test(args) => test::run(app, args).await,
    }
}

/// The slot or tool that `name` means: its id, the end of its path in the core, or its folder on disk.
fn find<'a>(core: &'a Core, name: &str) -> CommandResult<&'a Arc<Component>> {
    let by_name = core.components().find(|component| Path::new(&component.path).ends_with(name) && !name.is_empty());
    let by_folder = || core.components().find(|component| component.folder == real_path(name.as_ref()));
    by_name.or_else(by_folder).ok_or_else(|| {
        let id = name.trim_end_matches('/').rsplit('/').next().unwrap_or(name);
        let hint = match demiurge_grants::nearest(id, core.components().map(|component| component.id.as_str())) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if Path::new(name).is_dir() => {
                "a repository's folder must be listed in a recipe under packages/".to_owned()
            }
            None => "`demiurge inspect` lists them".to_owned(),
        };
        CommandError::failed(format!("the core `{}` has no slot or tool `{name}`", core.id)).hint(hint)
    })
}

/// What a package repository's recipes install from the folder `name`, if it is such a folder and holds any of it.
fn in_repository(home: &Home, name: &str) -> CommandResult<Option<Sources>> {
    let sources = if name.is_empty() { None } else { Sources::at(home, name.as_ref())? };
    Ok(sources.filter(|sources| !(sources.found.is_empty() && sources.faults.is_empty())))
}
