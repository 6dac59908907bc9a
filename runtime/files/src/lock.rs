//! The lock under which a home's files are changed, and changes of several paths that happen whole or not at all.
//!
//! A change's new content is staged under `runtime/package-change/new`, the list of targets is made durable, and each is then
//! renamed into place, with what it replaces kept under `old`. Removing the list commits. While the list exists, whoever
//! next takes the lock puts everything back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Fault, files};

/// The exclusive right to change a home's settings, cores and packages. Take it before reading what will be changed.
///
/// It is not reentrant: saving a revision takes it too, so drop it first.
#[derive(Debug)]
pub struct HomeLock {
    home: PathBuf,
    _held: File,
}

/// A set of replacements and removals that has not happened yet. Dropping it changes nothing.
#[derive(Debug)]
pub struct Change<'a> {
    lock: &'a HomeLock,
    steps: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Step {
    /// Relative to the home, so that a home can be moved before it is recovered.
    target: PathBuf,
    /// Whether something takes the target's place.
    staged: bool,
}

/// Earlier versions lock the same file, and one of them may be running.
fn lock_path(home: &Path) -> PathBuf {
    home.join("runtime").join("packages.lock")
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

impl HomeLock {
    /// Waits for any other change to end, and undoes one that was killed.
    pub fn acquire(home: &Path) -> Result<Self, Fault> {
        let path = lock_path(home);
        Self::holding(home, files::lock(&path).map_err(failed("lock", &path))?)
    }

    /// As [`Self::acquire`], but gives `None` instead of waiting.
    pub fn try_acquire(home: &Path) -> Result<Option<Self>, Fault> {
        let path = lock_path(home);
        let file = create_parent(&path).and_then(|()| File::create(&path)).map_err(failed("lock", &path))?;
        match file.try_lock() {
            Ok(()) => Self::holding(home, file).map(Some),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(Fault::io(path, "lock", &error)),
        }
    }

    fn holding(home: &Path, held: File) -> Result<Self, Fault> {
        undo(home)?;
        Ok(Self { home: home.to_owned(), _held: held })
    }

    /// Whether a change was killed part-way, or is being made now. Taking the lock resolves both.
    pub fn has_unfinished_change(home: &Path) -> bool {
        list_path(home).exists()
    }

    /// Replaces the file at `path` with what `edit` makes of its text. A file that is missing is empty.
    pub fn edit<E: From<Fault>>(&self, path: &Path, edit: impl FnOnce(&str) -> Result<String, E>) -> Result<(), E> {
        let text = if path.exists() { files::read_exact(path)? } else { String::new() };
        Ok(files::replace(path, edit(&text)?)?)
    }

    /// Begins a change of several paths.
    pub fn change(&self) -> Result<Change<'_>, Fault> {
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
    pub fn write(&mut self, target: &Path, content: &[u8]) -> Result<(), Fault> {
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
    ) -> Result<(), Fault> {
        let staged = self.push(target, true);
        fs::create_dir(&staged).map_err(failed("write", target))?;
        for (name, content) in files {
            let path = staged.join(name);
            create_parent(&path).and_then(|()| write_durably(&path, content)).map_err(failed("write", target))?;
        }
        Ok(())
    }

    /// Puts at `target` the folder `source`, which is in the home too. It leaves its place at once, whatever follows.
    pub fn move_folder(&mut self, source: &Path, target: &Path) -> Result<(), Fault> {
        fs::rename(source, self.push(target, true)).map_err(failed("write", target))
    }

    /// Removes the file or folder at `target`, if there is one.
    pub fn remove(&mut self, target: &Path) {
        self.push(target, false);
    }

    /// Carries out every step, in the order given, or none.
    pub fn commit(self) -> Result<(), Fault> {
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

    fn apply(&self, index: usize) -> Result<(), Fault> {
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
fn undo(home: &Path) -> Result<(), Fault> {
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

fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| Fault::io(path, verb, &error)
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

    /// Each file under `folder` by its relative path, with its text.
    fn tree(folder: &Path) -> Vec<(String, String)> {
        let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
        let name = |path: &Path| path.strip_prefix(folder).unwrap().display().to_string();
        entries.filter_map(|entry| Some((name(entry.path()), fs::read_to_string(entry.path()).ok()?))).collect()
    }

    fn home() -> tempfile::TempDir {
        let home = tempfile::tempdir().unwrap();
        for path in ["agents/a/list.yaml", "agents/a/replaced/old.py", "agents/a/removed/gone.py"] {
            create_parent(&home.path().join(path)).unwrap();
            fs::write(home.path().join(path), "before").unwrap();
        }
        home
    }

    fn staged(lock: &HomeLock) -> Change<'_> {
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
            let tree = || tree(&home.path().join("agents"));
            let before = tree();
            let lock = HomeLock::acquire(home.path()).unwrap();
            let change = staged(&lock);
            change.begin().unwrap();
            (0..done).for_each(|index| change.apply(index).unwrap());
            std::mem::forget(change);
            drop(lock);
            assert_eq!(tree() == before, done == 0);
            assert!(HomeLock::has_unfinished_change(home.path()));
            HomeLock::acquire(home.path()).unwrap();
            assert_eq!(tree(), before, "killed after {done} steps");
        }
    }

    #[test]
    fn a_step_that_fails_undoes_those_before_it() {
        let home = home();
        let before = tree(&home.path().join("agents"));
        let lock = HomeLock::acquire(home.path()).unwrap();
        let mut change = staged(&lock);
        change.write(&home.path().join("agents/a/list.yaml/under-a-file"), b"x").unwrap();
        assert!(change.commit().is_err());
        assert_eq!(tree(&home.path().join("agents")), before);
    }

    #[test]
    fn a_committed_change_lasts() {
        let home = home();
        staged(&HomeLock::acquire(home.path()).unwrap()).commit().unwrap();
        HomeLock::acquire(home.path()).unwrap();
        let files: Vec<_> = tree(&home.path().join("agents/a")).into_iter().map(|(name, _)| name).collect();
        assert_eq!(files, ["lib/added/new.py", "list.yaml", "replaced/sub/new.py"]);
        assert_eq!(fs::read_to_string(home.path().join("agents/a/list.yaml")).unwrap(), "after");
    }
}
