//! Python libraries: wheels that are pinned by hash, and unpacked without running any of their code.
//!
//! An environment is a folder with its lock file inside. The operator has one, and so has each package that lists
//! `dependencies`. A change builds a whole new folder, and puts it in its place in one step.

mod explain;
pub(crate) mod index;
mod lock;
mod native;
mod packaged;
mod project;
mod requirement;
mod resolve;
mod solve;
pub(crate) mod wheel;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_surface::Home;
use demiurge_surface::consent::Ledger;
pub use index::Index;
pub use lock::{Lock, Pin};
pub use packaged::lost_environments;
pub(crate) use packaged::{dependency_fault, prune, resolve_pinned, stage_all};
use pep508_rs::PackageName;
use project::Flaw;
use requirement::Requirement;
pub use resolve::Resolution;
use resolve::Resolver;
use wheel::Wheel;

/// Is told of each step that takes time.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The argument is neither a requirement nor a wheel.
    #[error("`{text}` is not a requirement such as `jinja2` or `jinja2==3.1.6`, or a .whl file: {cause}")]
    Requirement { text: String, cause: String },
    #[error("{wheel} cannot be installed: {cause}")]
    Refused { wheel: String, cause: String },
    #[error("{}", explain::refusal(.library, .flaw))]
    Unusable { library: String, flaw: Flaw },
    #[error("{0}")]
    Unresolved(String),
    #[error(transparent)]
    Forbidden(#[from] demiurge_surface::policy::Forbidden),
    #[error("cannot read the package index {index}: {cause}")]
    Index { index: String, cause: String },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

type Result<T> = std::result::Result<T, Error>;

fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::File { path: path.to_owned(), cause: cause.to_string() }
}

/// The operator's libraries.
pub struct Environment {
    home: Home,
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
    /// What the operator should know of the choice of versions.
    pub notes: Vec<String>,
    folder: PathBuf,
    live: PathBuf,
    home: Home,
    _exclusive: Arc<File>,
}

/// Where the pinned wheels are kept, so that a change needs the index only for what is new.
fn kept_wheels(home: &Home) -> PathBuf {
    home.runtime_dir().join("wheels")
}

/// Waits until no other process is changing any environment of the home.
fn exclusive(home: &Home) -> Result<Arc<File>> {
    let path = home.runtime_dir().join("wheels.lock");
    demiurge_surface::files::lock(&path).map(Arc::new).map_err(at(&path))
}

impl Environment {
    pub fn of(home: &Home) -> Self {
        Self { home: home.clone() }
    }

    pub fn lock(&self) -> Result<Lock> {
        Lock::read(&self.home.libraries_dir(None))
    }

    /// Resolves, fetches and unpacks.
    pub async fn stage(self, change: Change<'_>, index: &Index, progress: Progress<'_>) -> Result<Staged> {
        let (exclusive, kept, before) = (exclusive(&self.home)?, kept_wheels(&self.home), self.lock()?);
        let mut resolver = Resolver::new(index, &kept, progress);
        before.packages.iter().for_each(|pin| resolver.pin(&pin.file, &pin.sha256));
        let mut wanted = before.requested.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?;
        match change {
            Change::Add { wanted: texts, upgrade } => {
                for text in texts {
                    let one = want(&mut resolver, text.trim(), upgrade)?;
                    wanted.retain(|other| other.name != one.name);
                    wanted.push(one);
                }
            }
            Change::Remove(names) => {
                let names = names.iter().map(|name| added_name(name, &wanted, &before)).collect::<Result<Vec<_>>>()?;
                wanted.retain(|one| !names.contains(&one.name));
            }
        }
        resolver.resolve(wanted).await?.unpack(&self.home, self.home.libraries_dir(None), before, exclusive)
    }
}

fn parse(text: &str) -> Result<Requirement> {
    requirement::parse(text).map_err(|cause| Error::Requirement { text: text.into(), cause })
}

/// Reads an argument of `deps add`.
fn want(resolver: &mut Resolver<'_>, text: &str, upgrade: bool) -> Result<Requirement> {
    let is_file = text.ends_with(".whl") && !text.contains("://");
    let wanted = if is_file { parse(&resolver.take_file(Path::new(text))?)? } else { parse(text)? };
    if requirement::comes_with_guest(&wanted.name) {
        return Err(Error::Unresolved(format!("{} is built in: slots can import it already", wanted.name)));
    }
    if upgrade && !is_file {
        resolver.unpin(&wanted.name);
    }
    Ok(wanted)
}

fn added_name(text: &str, wanted: &[Requirement], lock: &Lock) -> Result<PackageName> {
    let name = parse(text.trim())?.name;
    if wanted.iter().any(|one| one.name == name) {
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

impl Resolution {
    /// Makes the folder that is to replace `live`, beside it.
    fn unpack(&self, home: &Home, live: PathBuf, before: Lock, exclusive: Arc<File>) -> Result<Staged> {
        let (folder, kept) = (live.with_extension("next"), kept_wheels(home));
        remove_all(&folder).and_then(|()| fs::create_dir_all(&folder)).map_err(at(&folder))?;
        let (after, notes, home) = (self.lock.clone(), self.notes.clone(), home.clone());
        let staged = Staged { before, after, notes, folder, live, home, _exclusive: exclusive };
        self.wheels.iter().try_for_each(|wheel| wheel.unpack(&staged.folder))?;
        fs::create_dir_all(&kept).map_err(at(&kept))?;
        self.wheels.iter().try_for_each(|wheel| wheel.keep(&kept))?;
        staged.after.write(&staged.folder)?;
        Ok(staged)
    }
}

impl Staged {
    /// The new folder, for preparing it before it is used.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes it a step of a change to the home.
    pub(crate) fn join(&self, change: &mut demiurge_surface::Change<'_>) -> Result<()> {
        change.move_folder(&self.folder, &self.live).map_err(at(&self.live))
    }

    pub fn commit(&self) -> Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        let flags = if self.live.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, &self.folder, CWD, &self.live, flags).map_err(at(&self.live))
    }
}

/// After a commit the folder is the old environment.
impl Drop for Staged {
    fn drop(&mut self) {
        // The next change tries again.
        let _ = remove_all(&self.folder);
        remove_unused(&self.home);
    }
}

/// Deletes the wheels and the packages' environments that nothing pins. The caller holds the [`exclusive`] lock.
/// One that stays costs only its space, so a failure is passed over.
fn remove_unused(home: &Home) {
    let Ok(ledger) = Ledger::load(home.root()) else { return };
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let in_use: Vec<String> = ledger.packages.iter().filter_map(|record| record.environment()).collect();
    for unused in entries(home.environments_dir()).filter(|entry| in_use.iter().all(|id| entry.file_name() != **id)) {
        let _ = fs::remove_dir_all(unused.path());
    }
    let Ok(lock) = Environment::of(home).lock() else { return };
    let packaged = ledger.packages.iter().flat_map(|record| &record.wheels).map(|wheel| &wheel.sha256);
    let pinned: Vec<_> =
        packaged.chain(lock.packages.iter().map(|pin| &pin.sha256)).map(|hash| Wheel::kept_name(hash)).collect();
    for unused in entries(kept_wheels(home)).filter(|entry| pinned.iter().all(|name| entry.file_name() != **name)) {
        let _ = fs::remove_file(unused.path());
    }
}

fn remove_all(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}
