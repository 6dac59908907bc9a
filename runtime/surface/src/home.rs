//! The runtime home: where it is, and where each thing lies in it.

use std::fs::{self, DirBuilder};
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::{Config, Core, Env, Fault, Faults, HomeLock, Loader, Policy};

/// A runtime home, which need not exist yet. Its paths are absolute, with links resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home {
    root: PathBuf,
    cache: PathBuf,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Home {
    /// The first of `--home`, `DEMIURGE_HOME` and `~/.demiurge`.
    pub fn locate(flag: Option<&Path>) -> Result<Self, Fault> {
        let chosen = flag.map(Path::to_owned).or_else(|| variable("DEMIURGE_HOME"));
        chosen.or_else(|| Some(dirs::home_dir()?.join(".demiurge"))).map(Self::at).ok_or_else(|| {
            Fault::new("~/.demiurge", "this user has no home folder").hint("pass `--home`, or set DEMIURGE_HOME")
        })
    }

    pub fn at(root: impl AsRef<Path>) -> Self {
        let root = real_path(root.as_ref());
        let cache = variable("DEMIURGE_CACHE_DIR").or_else(|| Some(dirs::cache_dir()?.join("demiurge")));
        Self { cache: cache.map_or_else(|| root.join("runtime/cache"), |cache| real_path(&cache)), root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where compiled code is kept, for all of a user's homes: `DEMIURGE_CACHE_DIR`, else the user's cache folder.
    pub fn cache_dir(&self) -> &Path {
        &self.cache
    }

    pub fn config_path(&self) -> PathBuf {
        self.root.join("config.yaml")
    }

    pub fn env_path(&self) -> PathBuf {
        self.root.join(".env")
    }

    /// The live agents tree: the fallback `agent.yaml`, and a folder for each core.
    pub fn agents_dir(&self) -> PathBuf {
        self.root.join("agents")
    }

    pub fn fallback_path(&self) -> PathBuf {
        self.agents_dir().join("agent.yaml")
    }

    /// The folder of a core. Check an id from outside with [`crate::is_folder_name`] first.
    pub fn core_dir(&self, id: &str) -> PathBuf {
        self.agents_dir().join(id)
    }

    /// The host's own data: the store, consent, secrets and artifacts.
    pub fn runtime_dir(&self) -> PathBuf {
        self.root.join("runtime")
    }

    /// The folder of the packages' own environments.
    pub fn environments_dir(&self) -> PathBuf {
        self.runtime_dir().join("environments")
    }

    /// The Python libraries of a package's environment, or else the operator's.
    pub fn libraries_dir(&self, environment: Option<&str>) -> PathBuf {
        environment.map_or_else(|| self.runtime_dir().join("site-packages"), |name| self.environments_dir().join(name))
    }

    /// Lets the code in the scratch home `other` import from this one's environments. A guest can only read them.
    pub fn lend_libraries(&self, other: &Home) -> std::io::Result<()> {
        let places = |home: &Home| [home.libraries_dir(None), home.environments_dir()];
        for (own, link) in places(self).into_iter().zip(places(other)) {
            let Ok(own) = own.canonicalize() else { continue };
            std::fs::create_dir_all(other.runtime_dir())?;
            std::os::unix::fs::symlink(own, link)?;
        }
        Ok(())
    }

    /// The workspace when nothing chooses another.
    pub fn workspace_dir(&self) -> PathBuf {
        self.root.join("workspace")
    }

    pub fn exists(&self) -> bool {
        self.agents_dir().is_dir()
    }

    /// Waits for the right to change the home's files.
    pub fn lock(&self) -> Result<HomeLock, Fault> {
        HomeLock::acquire(&self.root)
    }

    /// The home's settings, with its limits under the policy's ceilings.
    pub fn config(&self) -> Result<Config, Faults> {
        let policy = Policy::load()?;
        Ok(Config::load(&self.config_path())?.under(&policy))
    }

    pub fn env(&self) -> Result<Env, Faults> {
        Env::load(&self.env_path())
    }

    /// Loads a core of the live agents tree.
    pub fn load_core(&self, id: &str) -> Result<Core, Faults> {
        Loader::new(self).load(id)
    }

    /// The ids of the cores in the live agents tree, in order.
    pub fn core_ids(&self) -> Vec<String> {
        Loader::new(self).core_ids()
    }
}

/// Creates a folder and its missing parents, each for its owner alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Replaces a leading `~` with the user's home folder.
pub fn expand_tilde(path: &Path) -> PathBuf {
    path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest))).unwrap_or_else(|| path.to_owned())
}

/// The absolute path that `path` names, or will name once it exists, with `~`, `..` and links resolved.
pub fn real_path(path: &Path) -> PathBuf {
    let path = expand_tilde(path);
    let path = std::path::absolute(&path).unwrap_or(path);
    fs::canonicalize(&path).unwrap_or_else(|_| {
        path.components().fold(PathBuf::new(), |mut real, part| {
            if part == Component::ParentDir {
                real.pop();
            } else {
                real.push(part);
            }
            fs::canonicalize(&real).unwrap_or(real)
        })
    })
}
