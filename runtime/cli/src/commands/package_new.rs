//! `demiurge package new`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use demiurge_grants::Phase;
use demiurge_surface::consent::Kind;
use demiurge_surface::{Fault, is_valid_id, real_path};

use crate::app::App;
use crate::error::CommandResult;
use crate::scaffold;

/// Start a package: a recipe, and a slot, tool or command with typed code and a first test
#[derive(clap::Args)]
pub struct Args {
    /// The package's id, which its first component takes too
    #[arg(value_parser = scaffold::new_id)]
    id: String,
    /// What its first component is
    #[arg(long, default_value = "input", value_parser = scaffold::kinds())]
    kind: Kind,
    /// The repository to put it in, created if need be [default: this folder if it is one, else ./packages-ID]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

const REPOSITORY: &str = "repository.yaml";

pub async fn run(app: &App, args: Args) -> CommandResult {
    let Args { id, kind, dir } = args;
    scaffold::check_name(kind, &id)?;
    let usual = || if Path::new(REPOSITORY).exists() { ".".into() } else { format!("packages-{id}").into() };
    let root = real_path(&dir.unwrap_or_else(usual));
    let name = root.file_name().and_then(|name| name.to_str()).filter(|name| is_valid_id(name)).unwrap_or("local");

    let recipe_path = root.join("packages").join(format!("{id}.yaml"));
    if recipe_path.exists() {
        return Err(Fault::new(recipe_path, "this package already exists, and is left as it is")
            .hint("choose another id")
            .into());
    }
    let mut files = vec![(recipe_path, recipe(&id, kind))];
    if !root.join(REPOSITORY).exists() {
        files.push((root.join(REPOSITORY), format!("schema_version: 1\nid: \"{name}\"\nsummary: My packages.\n")));
    }
    let finish = || files.iter().try_for_each(|(path, text)| write_new(path, text));
    let mut created = scaffold::create(&root.join(kind.as_str()).join(&id), &scaffold::starters(kind), finish)?;
    created.extend(files.into_iter().map(|(path, _)| path));

    let known = app.home()?.config().unwrap_or_default().packages.repositories;
    let is_this = |path: &String| real_path(path.as_ref()) == root;
    let alias =
        known.iter().find(|(_, known)| known.path.as_ref().is_some_and(is_this)).map(|(alias, _)| alias.as_str());
    let add =
        || scaffold::command(app, &["package", "repo", "add", &root.to_string_lossy(), "--alias", name, "--trust"]);
    let install = scaffold::command(app, &["package", "install", &format!("{}/{id}", alias.unwrap_or(name))]);
    let test = scaffold::command(app, &["slot", "test", &id]);
    let next: Vec<String> = alias.is_none().then(add).into_iter().chain([install, test]).collect();
    scaffold::report(app, &id, &created, None, &next)
}

fn recipe(id: &str, kind: Kind) -> String {
    let pipeline = match kind.phase() {
        Some(Phase::Input) => "    pipeline: {group: serial, before: base_input}\n",
        Some(_) => "    pipeline: {group: serial, append: true}\n",
        None => "",
    };
    format!(
        "schema_version: 1
id: \"{id}\"
summary: Say here what the package does.
tags: []
# A component's grants are the `capabilities` in its own manifest. Whoever installs it sees them first.
components:
  - id: \"{id}\"
    kind: {kind}
    source: \"{id}\"
{pipeline}"
    )
}

fn write_new(path: &Path, text: &str) -> Result<(), Fault> {
    let file = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create_new(path));
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| Fault::io(path, "create", &error))
}
