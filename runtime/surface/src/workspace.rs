//! Which folder a turn works in, and whether guests may be shown it.

use std::path::{Path, PathBuf};

use crate::home::{create_private_dir, expand_tilde, real_path};
use crate::{Core, Env, Fault, Home};

/// The folder that file tools, the terminal and file grants work in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Workspace {
    /// Absolute, with links resolved.
    pub path: PathBuf,
    /// What chose it: `--workspace`, `DEMIURGE_WORKSPACE`, `the current folder`, `runtime.workspace` or `the default`.
    pub source: &'static str,
    /// Set when it overlaps the runtime home or the cache. It is then not mounted, and this warning says so.
    pub warning: Option<String>,
}

impl Workspace {
    /// The folder to mount for a guest that holds a grant for it.
    pub fn mountable(&self) -> Option<&Path> {
        self.warning.is_none().then_some(&self.path)
    }
}

impl Home {
    /// The first of `flag`, `DEMIURGE_WORKSPACE`, `launched_in`, the core's `runtime.workspace` and `<home>/workspace`.
    /// Only commands that a person runs from a project's folder pass `launched_in`.
    pub fn workspace(
        &self,
        core: &Core,
        env: &Env,
        flag: Option<&Path>,
        launched_in: Option<&Path>,
    ) -> Result<Workspace, Fault> {
        // A package does not choose the folder that it works in.
        let of_core = core.manifest.runtime.workspace.as_deref().filter(|_| core.packaged.is_none());
        let of_core = of_core.map(|path| core.root.join(expand_tilde(path.as_ref())));
        let choices = [
            (flag, "--workspace"),
            (env.get("DEMIURGE_WORKSPACE").map(Path::new), "DEMIURGE_WORKSPACE"),
            (launched_in, "the current folder"),
            (of_core.as_deref(), "runtime.workspace"),
        ];
        if let Some((path, source)) = choices.into_iter().find_map(|(path, source)| Some((path?, source))) {
            return self.workspace_at(path, source);
        }
        let default = self.workspace_dir();
        create_private_dir(&default).map_err(|error| Fault::io(&default, "create", &error))?;
        self.workspace_at(&default, "the default")
    }

    /// The workspace at `path`, which must be a folder.
    pub fn workspace_at(&self, path: &Path, source: &'static str) -> Result<Workspace, Fault> {
        let path = real_path(path);
        if !path.is_dir() {
            let fault = Fault::new(path, format!("the workspace chosen by {source} is not a folder"));
            return Err(fault.hint("create it, or choose another with `--workspace`"));
        }
        let overlap = |folder: &Path, name: &str, exempt: bool| {
            let relation = match (folder.starts_with(&path), path.starts_with(folder) && !exempt) {
                (true, true) => "is",
                (true, false) => "contains",
                (false, true) => "lies inside",
                (false, false) => return None,
            };
            Some(format!(
                "the workspace {} {relation} {name} {}, so slots and authored tools cannot reach it; \
                 choose another with `--workspace`",
                path.display(),
                folder.display()
            ))
        };
        let warning = overlap(self.root(), "the runtime home", path.starts_with(self.workspace_dir()))
            .or_else(|| overlap(self.cache_dir(), "the cache", false));
        Ok(Workspace { path, source, warning })
    }
}
