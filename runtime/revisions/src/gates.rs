//! The gates that need no sandbox: which paths a candidate touched, and whether it loads.

use std::path::Path;

use demiurge_surface::consent::{PROVENANCE_FILE, is_within};
use demiurge_surface::{Core, Fault};
use serde::Serialize;

use crate::secrets;
use crate::tree::{ChangeKind, FileChange, Mode, Tree};

/// Where a candidate names the Python packages that it needs, in a core's folder. Nothing installs them.
pub(crate) const DEPENDENCIES_FILE: &str = "manual-dependencies.txt";

const DEPENDENCY_NAMES: &[&str] =
    &["pyproject.toml", "uv.lock", "poetry.lock", "pipfile", "setup.py", "setup.cfg", "site-packages"];
const DEPENDENCY_ENDINGS: &[&str] = &[".whl", ".egg", ".pth", ".so", ".pyd", ".dylib", ".dist-info"];

/// One test that a change has to pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gate {
    pub name: &'static str,
    pub passed: bool,
    /// Why it failed, or what it could not try.
    pub details: Vec<String>,
}

impl Gate {
    /// A gate that passes if it found no fault.
    pub fn of(name: &'static str, faults: Vec<String>) -> Self {
        Self { name, passed: faults.is_empty(), details: faults }
    }
}

/// A fault with its path from the top of the tree at `agents`, which may be a temporary one.
pub fn located(fault: &Fault, agents: &Path) -> String {
    Fault { path: fault.path.strip_prefix(agents).unwrap_or(&fault.path).to_owned(), ..fault.clone() }.to_string()
}

/// `ids` are the candidate's cores. `cores` are the touched ones as they are and as they would be, so far as they load.
pub(crate) fn paths(before: &Tree, after: &Tree, changes: &[FileChange], ids: &[String], cores: &[Core]) -> Gate {
    let refused = changes
        .iter()
        .filter_map(|change| Some(format!("{}: {}", change.path, refusal(before, after, change, ids, cores)?)));
    let unkept = after
        .left_out
        .iter()
        .map(|path| format!("{path:?}: a candidate holds no data folder, sensitive name or file over 8 MiB"));
    let secret = after.withheld.keys().chain(&after.unmaskable).map(|path| {
        format!("{path}: a candidate writes no secret into a file, and its settings must be valid YAML; name a variable instead")
    });
    let mut faults: Vec<String> = refused.chain(unkept).chain(secret).collect();
    if changes.is_empty() && faults.is_empty() {
        faults.push("the candidate changes nothing".to_owned());
    }
    Gate::of("paths", faults)
}

fn refusal(before: &Tree, after: &Tree, change: &FileChange, ids: &[String], cores: &[Core]) -> Option<String> {
    let Some((id, inner)) = change.path.split_once('/') else {
        return Some("only the operator changes the fallback agent.yaml and other files beside the cores".to_owned());
    };
    if [before, after].iter().any(|tree| tree.files.get(&change.path).is_some_and(|file| file.mode == Mode::Link)) {
        return Some("a candidate makes and changes no links".to_owned());
    }
    let mut moved = false;
    secrets::fill(&change.path, after.text(&change.path).as_bytes(), |place| {
        moved |= before.withheld.get(&change.path).is_none_or(|known| !known.contains_key(place));
        None
    });
    if moved {
        return Some(format!("`{}` stands where the live file has no secret", secrets::PLACEHOLDER));
    }
    if change.kind != ChangeKind::Removed && inner.to_lowercase().split('/').any(is_dependency) {
        return Some(format!(
            "a candidate adds no dependency; it names one in {id}/{DEPENDENCIES_FILE} for a person to install"
        ));
    }
    if ids.iter().all(|known| known != id) {
        return Some(format!("{id} has no agent.yaml, and only the operator removes a core"));
    }
    let mut versions = cores.iter().filter(|core| core.id == id).peekable();
    // A core that does not load has no known surface, and fails the next gate.
    let allowed = versions.peek().is_none() || versions.any(|core| is_surface(core, inner));
    (!allowed).then(|| "this is outside the core's authored surface".to_owned())
}

fn is_dependency(name: &str) -> bool {
    DEPENDENCY_NAMES.contains(&name)
        || DEPENDENCY_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.starts_with("requirements") && (name.ends_with(".txt") || name.ends_with(".in"))
}

fn is_surface(core: &Core, path: &str) -> bool {
    let roots = &core.roots;
    let mut folders = [&roots.surface, &roots.skills, &roots.schedules, &roots.mcp]
        .into_iter()
        .chain(&roots.tools)
        .chain(&roots.souls);
    ["agent.yaml", PROVENANCE_FILE, DEPENDENCIES_FILE].contains(&path)
        || roots.surface.is_empty()
        || folders.any(|folder| is_within(path, folder))
        || core.components().any(|component| component.entrypoint.file == path)
}
