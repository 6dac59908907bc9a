//! The folders that are the host's alone: the runtime home and the cache of compiled code.

use std::path::{Path, PathBuf};

use demiurge_surface::Home;

/// Answers for real paths, with their links resolved.
#[derive(Clone, Debug)]
pub(crate) struct HostFolders {
    home: PathBuf,
    cache: PathBuf,
}

impl HostFolders {
    pub(crate) fn of(home: &Home) -> Self {
        Self { home: home.root().to_owned(), cache: home.cache_dir().to_owned() }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn roots(&self) -> [&Path; 2] {
        [&self.home, &self.cache]
    }

    /// Whether `path` is the host's. The default workspace and the candidates of evolve runs are not.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        let Ok(inner) = path.strip_prefix(&self.home) else { return path.starts_with(&self.cache) };
        let in_candidate = inner
            .strip_prefix("runtime/evolve")
            .is_ok_and(|run| run.iter().nth(1).is_some_and(|name| name == "agents"));
        !(inner.starts_with("workspace") || in_candidate) || path.starts_with(&self.cache)
    }

    /// Whether one of the host's folders lies under `folder`.
    pub(crate) fn lies_in(&self, folder: &Path) -> bool {
        self.home.starts_with(folder) || self.cache.starts_with(folder)
    }
}
