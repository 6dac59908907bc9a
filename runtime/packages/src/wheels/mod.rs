//! The Python libraries that all guests share: pinned pure-Python wheels, unpacked without running any of their code.
//!
//! A change builds a whole new folder, with its own lock file inside, and swaps it for the old one in one step.

pub(crate) mod index;
mod lock;
mod native;
mod requirement;
mod resolve;
pub(crate) mod wheel;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use demiurge_surface::Home;
pub use index::Index;
pub use lock::{Lock, Pin};
use pep508_rs::PackageName;
use resolve::{Resolver, Wanted};
use wheel::Wheel;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The argument is neither a requirement nor a wheel.
    #[error("`{text}` is not a requirement such as `jinja2` or `jinja2==3.1.6`, or a .whl file: {cause}")]
    Requirement { text: String, cause: String },
    #[error("{wheel} cannot be installed: {cause}")]
    Refused { wheel: String, cause: String },
    #[error("{0}")]
    Unresolved(String),
    #[error("cannot read the package index {index}: {cause}")]
    Index { index: String, cause: String },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

type Result<T> = std::result::Result<T, Error>;

fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::File { path: path.to_owned(), cause: cause.to_string() }
}

/// The libraries of one runtime home.
pub struct Environment {
    runtime: PathBuf,
}

pub enum Change<'a> {
    /// Requirements, or the paths of wheels. What is installed keeps its version where it can, unless `upgrade` is set.
    Add { wanted: &'a [String], upgrade: bool },
    /// Names that were added. What only they needed goes with them.
    Remove(&'a [String]),
}

/// A new environment that is not in use yet. Dropping it changes nothing.
pub struct Staged {
    pub before: Lock,
    pub after: Lock,
    folder: PathBuf,
    environment: Environment,
    _exclusive: File,
}

impl Environment {
    pub fn of(home: &Home) -> Self {
        Self { runtime: home.runtime_dir() }
    }

    /// The folder that guests import from.
    pub fn folder(&self) -> PathBuf {
        self.runtime.join("site-packages")
    }

    /// Where the pinned wheels are kept, so that a change needs the index only for what is new.
    fn wheels(&self) -> PathBuf {
        self.runtime.join("wheels")
    }

    pub fn lock(&self) -> Result<Lock> {
        Lock::read(&self.folder())
    }

    /// Resolves, fetches and unpacks. `progress` is told of each download.
    pub async fn stage(self, change: Change<'_>, index: &Index, progress: &(dyn Fn(&str) + Sync)) -> Result<Staged> {
        let wheels = self.wheels();
        fs::create_dir_all(&wheels).map_err(at(&wheels))?;
        let exclusive = demiurge_surface::files::lock(&self.runtime.join("wheels.lock")).map_err(at(&wheels))?;
        let before = self.lock()?;
        let mut resolver = Resolver::new(index, &wheels, &before, progress);
        let mut wanted = before.requested.iter().map(|text| Wanted::parse(text)).collect::<Result<Vec<_>>>()?;
        match change {
            Change::Add { wanted: texts, upgrade } => {
                for text in texts {
                    let one = resolver.want(text.trim(), upgrade)?;
                    wanted.retain(|other| other.name() != one.name());
                    wanted.push(one);
                }
            }
            Change::Remove(names) => {
                let names = names.iter().map(|name| added_name(name, &wanted, &before)).collect::<Result<Vec<_>>>()?;
                wanted.retain(|one| !names.contains(one.name()));
            }
        }
        let (after, chosen) = resolver.resolve(&wanted).await?;

        let folder = self.runtime.join("site-packages.next");
        remove_all(&folder).and_then(|()| fs::create_dir(&folder)).map_err(at(&folder))?;
        let staged = Staged { before, after, folder, environment: self, _exclusive: exclusive };
        chosen.iter().try_for_each(|wheel| wheel.unpack(&staged.folder))?;
        chosen.iter().try_for_each(|wheel| wheel.keep(&wheels))?;
        staged.after.write(&staged.folder)?;
        Ok(staged)
    }
}

fn added_name(text: &str, wanted: &[Wanted], lock: &Lock) -> Result<PackageName> {
    let name = Wanted::parse(text.trim())?.name().clone();
    if wanted.iter().any(|one| *one.name() == name) {
        return Ok(name);
    }
    let installed = lock.packages.iter().map(|pin| pin.name.as_ref());
    Err(Error::Unresolved(match (lock.pin(&name), demiurge_grants::nearest(name.as_ref(), installed)) {
        (Some(pin), _) => {
            format!("{name} is there for {}, and goes when that is removed", pin.required_by.join(" and "))
        }
        (None, Some(nearest)) => format!("{name} is not installed; did you mean `{nearest}`?"),
        (None, None) => format!("{name} is not installed; `demiurge deps list` shows what is"),
    }))
}

impl Staged {
    /// The new folder, for compiling its modules before it is used.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn commit(&self) -> Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        let live = self.environment.folder();
        let flags = if live.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, &self.folder, CWD, &live, flags).map_err(at(&live))?;
        for entry in fs::read_dir(self.environment.wheels()).into_iter().flatten().flatten() {
            if !self.after.packages.iter().any(|pin| entry.file_name() == *Wheel::kept_name(&pin.sha256)) {
                // One that stays costs only its space.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

/// After a commit the folder is the old environment.
impl Drop for Staged {
    fn drop(&mut self) {
        // The next change tries again.
        let _ = remove_all(&self.folder);
    }
}

fn remove_all(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}
