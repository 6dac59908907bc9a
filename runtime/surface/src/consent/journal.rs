//! Changes several paths of the home as one step, so that a failure or a kill part-way changes nothing.
//!
//! New content is staged under `runtime/package-change/new`, the list of targets is made durable, and each is then
//! renamed into place, with what it replaces kept under `old`. Removing the list commits. While the list exists, whoever
//! next takes the lock puts everything back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{ConsentError, Ledger, failed};

/// The exclusive right to change a home's packages.
#[derive(Debug)]
pub struct PackageLock {
    home: PathBuf,
    _held: File,
}

/// A set of replacements and removals that has not happened yet. Dropping it changes nothing.
#[derive(Debug)]
pub struct Change<'a> {
    lock: &'a PackageLock,
    steps: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Step {
    /// Relative to the home, so that a home can be moved before it is recovered.
    target: PathBuf,
    /// Whether something takes the target's place.
    staged: bool,
}

/// Readies a home's packages for use: undoes a change that was killed, and enters into the record the packages that
/// were installed without it. It writes only if there is one or the other.
pub fn settle(home: &Path) -> Result<(), ConsentError> {
    settle_with(home, |home| PackageLock::acquire(home).map(Some)).map(drop)
}

/// As [`settle`], but gives `false` at once where that would wait for another process.
pub fn try_settle(home: &Path) -> Result<bool, ConsentError> {
    settle_with(home, |home| PackageLock::take(home, false))
}

fn settle_with(
    home: &Path,
    lock: fn(&Path) -> Result<Option<PackageLock>, ConsentError>,
) -> Result<bool, ConsentError> {
    let agents = home.join("agents");
    if !list_path(home).exists() && Ledger::load(home)?.enrol(&agents).is_empty() {
        return Ok(true);
    }
    let Some(lock) = lock(home)? else { return Ok(false) };
    let mut ledger = Ledger::load(home)?;
    if ledger.enrol(&agents).is_empty() {
        return Ok(true);
    }
    let mut change = lock.change()?;
    change.write(&Ledger::path(home), &ledger.to_json())?;
    change.commit().map(|()| true)
}

fn work_dir(home: &Path) -> PathBuf {
    home.join("runtime").join("package-change")
}

fn list_path(home: &Path) -> PathBuf {
    work_dir(home).join("steps-v1.json")
}

fn place(home: &Path, side: &str, index: usize) -> PathBuf {
    work_dir(home).join(side).join(index.to_string())
}

impl PackageLock {
    /// Waits for any other change to end, and undoes one that was killed.
    pub fn acquire(home: &Path) -> Result<Self, ConsentError> {
        Self::take(home, true).map(|lock| lock.expect("it waited for the lock"))
    }

    fn take(home: &Path, wait: bool) -> Result<Option<Self>, ConsentError> {
        let runtime = home.join("runtime");
        fs::create_dir_all(&runtime).map_err(failed("create", &runtime))?;
        let path = runtime.join("packages.lock");
        let held = File::create(&path).map_err(failed("create", &path))?;
        if !wait && matches!(held.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Ok(None);
        }
        held.lock().map_err(failed("lock", &path))?;
        undo(home)?;
        Ok(Some(Self { home: home.to_owned(), _held: held }))
    }

    pub fn change(&self) -> Result<Change<'_>, ConsentError> {
        undo(&self.home)?;
        for side in ["new", "old"] {
            let folder = work_dir(&self.home).join(side);
            fs::create_dir_all(&folder).map_err(failed("create", &folder))?;
        }
        Ok(Change { lock: self, steps: Vec::new() })
    }
}

impl Change<'_> {
    /// Puts a file at `target`. One that it replaces passes on its permissions.
    pub fn write(&mut self, target: &Path, content: &[u8]) -> Result<(), ConsentError> {
        let staged = self.push(target, true);
        write_durably(&staged, content).map_err(failed("write", target))?;
        match fs::metadata(target) {
            Ok(old) if old.is_file() => {
                fs::set_permissions(&staged, old.permissions()).map_err(failed("write", target))
            }
            _ => Ok(()),
        }
    }

    /// Puts at `target` a folder that holds exactly these files, given by relative path.
    pub fn write_folder<'f>(
        &mut self,
        target: &Path,
        files: impl IntoIterator<Item = (&'f str, &'f [u8])>,
    ) -> Result<(), ConsentError> {
        let staged = self.push(target, true);
        fs::create_dir(&staged).map_err(failed("write", target))?;
        for (name, content) in files {
            let path = staged.join(name);
            create_parent(&path).and_then(|()| write_durably(&path, content)).map_err(failed("write", target))?;
        }
        Ok(())
    }

    /// Removes the file or folder at `target`, if there is one.
    pub fn remove(&mut self, target: &Path) {
        self.push(target, false);
    }

    /// Carries out every step, in the order given, or none.
    pub fn commit(self) -> Result<(), ConsentError> {
        let home = &self.lock.home;
        let list = list_path(home);
        self.begin().map_err(failed("write", &list))?;
        (0..self.steps.len()).try_for_each(|index| self.apply(index))?;
        for step in &self.steps {
            sync_parent(&home.join(&step.target));
        }
        fs::remove_file(&list).map_err(failed("remove", &list))?;
        sync_parent(&list);
        Ok(())
    }

    fn push(&mut self, target: &Path, staged: bool) -> PathBuf {
        let home = &self.lock.home;
        self.steps.push(Step { target: target.strip_prefix(home).unwrap_or(target).to_owned(), staged });
        place(home, "new", self.steps.len() - 1)
    }

    fn begin(&self) -> io::Result<()> {
        let list = list_path(&self.lock.home);
        let draft = list.with_extension("draft");
        write_durably(&draft, &serde_json::to_vec(&self.steps)?)?;
        sync_parent(&place(&self.lock.home, "new", 0));
        fs::rename(draft, &list)?;
        sync_parent(&list);
        Ok(())
    }

    fn apply(&self, index: usize) -> Result<(), ConsentError> {
        let (home, step) = (&self.lock.home, &self.steps[index]);
        let (target, old) = (home.join(&step.target), place(home, "old", index));
        let swap = || {
            match target.symlink_metadata() {
                // A file stays in place until its successor lands, so that a reader never finds it missing.
                Ok(found) if found.is_file() && step.staged => {
                    fs::hard_link(&target, &old).or_else(|_| fs::rename(&target, &old))?;
                }
                Ok(_) => fs::rename(&target, &old)?,
                Err(_) => {}
            }
            if step.staged {
                create_parent(&target)?;
                fs::rename(place(home, "new", index), &target)?;
            }
            Ok(())
        };
        swap().map_err(failed("change", &target))
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if let Err(error) = undo(&self.lock.home) {
            tracing::warn!("{error}; the next command will try again");
        }
    }
}

/// Puts back whatever an uncommitted change has done, and clears its work folder. It can itself be killed and repeated.
fn undo(home: &Path) -> Result<(), ConsentError> {
    let list = list_path(home);
    if list.exists() {
        let bytes = fs::read(&list).map_err(failed("read", &list))?;
        let steps: Vec<Step> = serde_json::from_slice(&bytes).map_err(|error| failed("read", &list)(error.into()))?;
        for (index, step) in steps.iter().enumerate().rev() {
            let (target, new, old) = (home.join(&step.target), place(home, "new", index), place(home, "old", index));
            let present = |path: &Path| path.symlink_metadata().is_ok();
            if step.staged && !present(&new) && present(&target) {
                fs::rename(&target, &new).map_err(failed("restore", &target))?;
            }
            if present(&old) {
                create_parent(&target).and_then(|()| fs::rename(&old, &target)).map_err(failed("restore", &target))?;
            }
            sync_parent(&target);
        }
        fs::remove_file(&list).map_err(failed("remove", &list))?;
    }
    match fs::remove_dir_all(work_dir(home)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", &work_dir(home))(error)),
        _ => Ok(()),
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(content)?;
    file.sync_data()
}

/// Not every platform can sync a folder, and a rename is atomic without it.
fn sync_parent(path: &Path) {
    if let Some(folder) = path.parent().and_then(|parent| File::open(parent).ok()) {
        let _ = folder.sync_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consent::file_hashes;

    fn home() -> tempfile::TempDir {
        let home = tempfile::tempdir().unwrap();
        for path in ["agents/a/list.yaml", "agents/a/replaced/old.py", "agents/a/removed/gone.py"] {
            create_parent(&home.path().join(path)).unwrap();
            fs::write(home.path().join(path), "before").unwrap();
        }
        home
    }

    fn staged(lock: &PackageLock) -> Change<'_> {
        let core = lock.home.join("agents/a");
        let mut change = lock.change().unwrap();
        change.write(&core.join("list.yaml"), b"after").unwrap();
        change.write_folder(&core.join("replaced"), [("sub/new.py", &b"after"[..])]).unwrap();
        change.write_folder(&core.join("lib/added"), [("new.py", &b"after"[..])]).unwrap();
        change.remove(&core.join("removed"));
        change
    }

    #[test]
    fn a_change_killed_after_any_step_is_undone_by_the_next_command() {
        for done in 0..=4 {
            let home = home();
            let tree = || file_hashes(&home.path().join("agents"), &[]).unwrap();
            let before = tree();
            let lock = PackageLock::acquire(home.path()).unwrap();
            let change = staged(&lock);
            change.begin().unwrap();
            (0..done).for_each(|index| change.apply(index).unwrap());
            std::mem::forget(change);
            drop(lock);
            assert_eq!(tree() == before, done == 0);
            settle(home.path()).unwrap();
            assert_eq!(tree(), before, "killed after {done} steps");
        }
    }

    #[test]
    fn a_step_that_fails_undoes_those_before_it() {
        let home = home();
        let before = file_hashes(&home.path().join("agents"), &[]).unwrap();
        let lock = PackageLock::acquire(home.path()).unwrap();
        let mut change = staged(&lock);
        change.write(&home.path().join("agents/a/list.yaml/under-a-file"), b"x").unwrap();
        assert!(change.commit().is_err());
        assert_eq!(file_hashes(&home.path().join("agents"), &[]).unwrap(), before);
    }

    #[test]
    fn a_committed_change_lasts() {
        let home = home();
        staged(&PackageLock::acquire(home.path()).unwrap()).commit().unwrap();
        settle(home.path()).unwrap();
        let files: Vec<_> = file_hashes(&home.path().join("agents/a"), &[]).unwrap().into_keys().collect();
        assert_eq!(files, ["lib/added/new.py", "list.yaml", "replaced/sub/new.py"]);
        assert_eq!(fs::read_to_string(home.path().join("agents/a/list.yaml")).unwrap(), "after");
    }
}
