//! Where a component may go: directly inside the folder for its kind, under a name that hides nothing.

use std::path::Path;
use std::sync::Arc;

use demiurge_surface::consent::Kind;
use demiurge_surface::{Component, Core, ID_RULE, Slash, Toolset, is_valid_id};

use crate::error::{Result, refuse};
use crate::recipe::{RecipeComponent, is_yaml};

/// The path under `agents/` that `component` takes when it is installed in `core`.
pub(crate) fn of(component: &RecipeComponent, core: &Core) -> Result<String> {
    let (id, kind) = (&component.id, component.kind);
    if kind == Kind::Core {
        let name = component.target_core_id.as_ref().unwrap_or(id);
        if !is_valid_id(name) || is_yaml(name) {
            refuse!("the component `{id}` cannot install a core as `{name}`; {ID_RULE}");
        }
        // The host runs the evolver with the right to edit every core.
        if name.eq_ignore_ascii_case("evolver") || *name == core.id {
            refuse!("the component `{id}` cannot replace the core `{name}`");
        }
        return Ok(name.clone());
    }

    let Some(root) = root(kind, core) else {
        refuse!("the core `{}` loads no tools; add `tools: agent/tools` under `slots:` in its agent.yaml", core.id);
    };
    let name = match component.target.as_deref().map(|target| target.trim().trim_end_matches('/')) {
        None => component.source.trim_end_matches('/').rsplit('/').next().unwrap_or_default(),
        Some(target) => match target.trim_start_matches("./").rsplit_once('/') {
            // A recipe is written for the usual layout, and goes to the same place in a core that has moved its folders.
            Some((folder, name)) if folder == root || folder == usual_root(kind) => name,
            _ => refuse!("the component `{id}` has the target `{target}`, which is not directly inside {root}"),
        },
    };
    let path = if root.is_empty() { name.to_owned() } else { format!("{root}/{name}") };
    if !is_valid_id(name.trim_start_matches('_')) || name.starts_with("__") {
        refuse!("the component `{id}` cannot have the target `{path}`; {ID_RULE}");
    }
    if kind.is_file() && !is_yaml(name) {
        refuse!("the component `{id}` has the target `{path}`, which is not a `.yaml` or `.yml` file");
    }
    if kind == Kind::Lib && (name.contains('.') || ["demiurge", "yaml"].contains(&name)) {
        refuse!("the library `{path}` could stand in for another module; the recipe must give it another name");
    }
    if kind == Kind::Tool && (Toolset::reserving(name).is_some() || name.contains("__")) {
        refuse!("the tool `{path}` would pass for a built-in or MCP tool; the recipe must give it another name");
    }
    // The loader would leave out whichever came second, which could be the one that is there already.
    let is_twin = |other: &&Arc<Component>| other.path != path && Slash::key(&other.id) == Slash::key(name);
    if let Some(twin) = core.commands.iter().find(is_twin).filter(|_| kind == Kind::Command) {
        refuse!("the command `{path}` would take the name of {}; move that away first", twin.path);
    }
    Ok(format!("{}/{path}", core.id))
}

/// The folder of `core` that holds components of `kind`, if it has one.
pub(crate) fn root(kind: Kind, core: &Core) -> Option<String> {
    let roots = &core.roots;
    match kind {
        Kind::Slot(phase) => Some(roots.phase(phase)),
        Kind::Lib => Some(roots.lib.clone()),
        Kind::Tool => roots.tools.clone(),
        Kind::Command => Some(roots.commands()),
        Kind::Skill => Some(roots.skills.clone()),
        Kind::Mcp => Some(roots.mcp.clone()),
        Kind::Schedule => Some(roots.schedules.clone()),
        Kind::Core => None,
    }
}

fn usual_root(kind: Kind) -> String {
    let plural = matches!(kind, Kind::Tool | Kind::Command | Kind::Skill | Kind::Schedule);
    format!("agent/{kind}{}", if plural { "s" } else { "" })
}

/// What makes two paths the same module or id: `notes`, `Notes` and `notes.py` are one, and so are `a.yaml` and `a.yml`.
pub(crate) fn identity(path: &str) -> String {
    let path = path.to_lowercase();
    let stem = [".py", ".md", ".yaml", ".yml"].iter().find_map(|end| path.strip_suffix(end));
    stem.unwrap_or(&path).to_owned()
}

/// The paths under `agents` that are already there and that `path` would replace or shadow.
pub(crate) fn occupants(agents: &Path, path: &str) -> Vec<String> {
    let folder = path.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
    let entries = agents.join(&folder).read_dir().into_iter().flatten().flatten();
    let paths = entries.map(|entry| format!("{folder}{}", entry.file_name().to_string_lossy()));
    paths.filter(|other| identity(other) == identity(path)).collect()
}
