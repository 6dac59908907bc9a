//! A throwaway copy of a core with a change made to it, so that the loader itself says what the change would bring.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use demiurge_grants::DATA_FOLDERS;
use demiurge_surface::consent::{Ledger, MARKER, PROVENANCE_FILE, is_litter};
use demiurge_surface::{Core, Fault, Faults, Home, Loader, files};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::error::Result;
use crate::operation::Step;
use crate::recipe::is_yaml;

pub(crate) struct Stage<'a> {
    pub home: &'a Home,
    agents: PathBuf,
    /// For paths under `agents/`, the places that a fault in them should name.
    origins: Vec<(String, PathBuf)>,
    _scratch: TempDir,
}

impl<'a> Stage<'a> {
    /// Copies the fallback file and those of `cores` that exist.
    pub fn new(home: &'a Home, cores: &[&str], origins: Vec<(String, PathBuf)>) -> Result<Self> {
        let copy = || {
            let scratch = tempfile::Builder::new().prefix("demiurge-stage-").tempdir()?;
            let agents = scratch.path().canonicalize()?;
            for name in cores.iter().chain(&["agent.yaml"]) {
                copy_core(&home.agents_dir().join(name), &agents.join(name), Extent::Outline)?;
            }
            Ok(Self { home, agents, origins, _scratch: scratch })
        };
        Ok(copy().map_err(|error| Fault::io(std::env::temp_dir(), "try the change in", &error))?)
    }

    pub fn apply(&self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let place = self.agents.join(step.path());
            let done = clear(&place).and_then(|()| match step {
                Step::Remove(_) => Ok(()),
                Step::File(_, content) => write(&place, content),
                Step::Folder(_, files) => {
                    let mut wanted = files.iter().filter(|(name, _)| !is_litter(name));
                    wanted.try_for_each(|(name, content)| write(&place.join(name), content))
                }
            });
            done.map_err(|error| Fault::io(self.home.agents_dir().join(step.path()), "write", &error))?;
        }
        Ok(())
    }

    /// Loads a core under `ledger`. The copy has no markers, so under an empty ledger every manifest is taken at its word.
    pub fn load(&self, core: &str, ledger: &Ledger) -> Result<Core, Faults> {
        let loaded = Loader::new(self.home).in_tree(&self.agents).with_ledger(ledger).of_outlines().load(core);
        loaded.map_err(|faults| self.relocate(faults))
    }

    /// Refuses a core in which any of the paths `own`, under `agents/`, has a problem.
    pub fn expect_sound(&self, core: &Core, own: &[&str]) -> Result<(), Faults> {
        let is_own = |fault: &&Fault| own.iter().any(|path| fault.path.starts_with(self.agents.join(path)));
        let faults: Vec<Fault> = core.problems.iter().filter(is_own).cloned().collect();
        if faults.is_empty() { Ok(()) } else { Err(self.relocate(faults)) }
    }

    fn relocate(&self, faults: impl IntoIterator<Item = Fault>) -> Faults {
        let real = |path: &Path| {
            let inside = path.strip_prefix(&self.agents).ok()?;
            let origin =
                self.origins.iter().find_map(|(target, origin)| Some((origin, inside.strip_prefix(target).ok()?)));
            Some(origin.map_or_else(
                || self.home.agents_dir().join(inside),
                |(origin, rest)| origin.iter().chain(rest).collect(),
            ))
        };
        Faults(
            faults.into_iter().map(|fault| Fault { path: real(&fault.path).unwrap_or(fault.path), ..fault }).collect(),
        )
    }
}

/// How much of a core is copied. Its data folders never are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// What the loader reads. Of code and other files it needs only the names.
    Outline,
    Whole,
}

/// The copy has no links, so nothing that is done to it can reach the original.
pub(crate) fn copy_core(from: &Path, to: &Path, extent: Extent) -> io::Result<()> {
    let wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_data = entry.depth() == 1 && DATA_FOLDERS.contains(&&*name);
        let is_unread = name.starts_with('.') || entry.depth() == 1 && name == PROVENANCE_FILE;
        !(is_data || is_litter(&name) && name != MARKER || is_unread && extent == Extent::Outline)
    };
    let home = from.canonicalize().unwrap_or_default();
    let stays_inside = |entry: &walkdir::DirEntry| {
        !entry.path_is_symlink() || entry.path().canonicalize().is_ok_and(|real| real.starts_with(&home))
    };
    let entries = WalkDir::new(from).follow_links(true).into_iter();
    for entry in entries.filter_entry(|entry| wanted(entry) && stays_inside(entry)).flatten() {
        let place: PathBuf = to.iter().chain(entry.path().strip_prefix(from).unwrap_or(Path::new(""))).collect();
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type().is_dir() {
            fs::create_dir_all(place)?;
        } else if entry.file_type().is_file() && extent == Extent::Whole {
            io::copy(&mut fs::File::open(entry.path())?, &mut fs::File::create(place)?)?;
        } else if entry.file_type().is_file() && (is_yaml(&name) || name.ends_with(".md")) {
            fs::write(place, files::read_start(entry.path(), files::MANIFEST_LIMIT)?)?;
        } else {
            fs::write(place, "")?;
        }
    }
    Ok(())
}

fn clear(place: &Path) -> io::Result<()> {
    match place.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(place),
        Ok(_) => fs::remove_file(place),
        Err(_) => Ok(()),
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)
}
