//! The revisions of a home's live agents tree: saving it, reading its history, and putting a tree in its place.

use std::fs;
use std::path::{Path, PathBuf};

use demiurge_store::AuditEntry;
use demiurge_surface::consent::is_within;
use demiurge_surface::{Home, HomeLock, files};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, failed};
use crate::git::{Git, LIVE, PREVIOUS, Revision, git_program};
use crate::secrets::{self, Withheld};
use crate::tree::{ChangeKind, FileChange, Tree};

/// The history of one home. Its methods block, and those that write wait for any other change to the agents tree.
#[derive(Clone, Debug)]
pub struct Revisions {
    pub(crate) home: Home,
    pub(crate) git: Git,
}

/// How the live tree stands against its last revision.
#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub changes: Vec<FileChange>,
    pub diff: String,
    /// What revisions do not keep: data folders, sensitive names and very large files.
    pub left_out: Vec<String>,
}

/// The digest of the live revision's tree, by which an unchanged tree is recognised without Git.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    revision: String,
    digest: String,
}

impl Revisions {
    pub fn of(home: &Home) -> Self {
        Self { home: home.clone(), git: Git { dir: home.root().join(".core.git") } }
    }

    pub fn git_dir(&self) -> &Path {
        &self.git.dir
    }

    /// The live revision's id. It starts no process.
    pub fn current(&self) -> Option<String> {
        self.git.read_ref(LIVE)
    }

    /// The revision that was live before this one.
    pub fn previous(&self) -> Option<String> {
        self.git.read_ref(PREVIOUS)
    }

    /// Up to `limit` revisions, the live one first.
    pub fn versions(&self, limit: usize) -> Result<Vec<Revision>> {
        git_program().ok_or(Error::NoGit)?;
        self.current().map_or(Ok(Vec::new()), |live| self.git.log(&live, limit))
    }

    /// The unsaved edits. It writes nothing.
    pub fn edits(&self) -> Result<Edits> {
        git_program().ok_or(Error::NoGit)?;
        let (saved, live) = (self.saved_tree()?, self.live_tree()?);
        Ok(Edits { changes: saved.changes(&live), diff: saved.diff(&live), left_out: live.left_out })
    }

    /// As [`save`](Self::save), for work that must go on whatever happens: a failure is logged, and no Git is no failure.
    pub fn autosave(&self, summary: Option<&str>) {
        match self.save(summary) {
            Ok(Some(revision)) if summary.is_none() => self.audit_edits(revision),
            Ok(_) | Err(Error::NoGit) => {}
            Err(error) => tracing::warn!("the agents tree was not saved as a revision: {error}"),
        }
    }

    /// A rule or a grant that is written by hand passes no command, so this is where the audit hears of it.
    fn audit_edits(&self, Revision { id, summary, .. }: Revision) {
        if let Err(error) = AuditEntry::by_operator("core.save", id).with_detail(summary).record(&self.home) {
            tracing::warn!("an edit of the agents tree is not in the audit: {error}");
        }
    }

    /// Makes a revision of the live tree, unless it is unchanged, in which case no process is started.
    pub fn save(&self, summary: Option<&str>) -> Result<Option<Revision>> {
        git_program().ok_or(Error::NoGit)?;
        if self.live_tree().is_ok_and(|live| self.is_stamped(&live)) {
            return Ok(None);
        }
        let _lock = self.home.lock()?;
        let (saved, live) = (self.saved_tree()?, self.live_tree()?);
        let changes = saved.changes(&live);
        if let Some(current) = self.current().filter(|_| changes.is_empty()) {
            return self.stamp(&current, &live).map(|()| None);
        }
        self.remember_secrets(&live)?;
        self.commit(&live, &summary.map_or_else(|| describe(&changes), str::to_owned)).map(Some)
    }

    /// Puts the live revision back over the unsaved edits, and returns what they were.
    pub fn discard_edits(&self) -> Result<Vec<FileChange>> {
        git_program().ok_or(Error::NoGit)?;
        let lock = self.home.lock()?;
        self.current().ok_or(Error::NoRevision)?;
        let (saved, live) = (self.saved_tree()?, self.live_tree()?);
        self.check_out(&lock, &live, &saved)?;
        Ok(saved.changes(&live))
    }

    pub(crate) fn live_tree(&self) -> Result<Tree> {
        Tree::read(&self.home.agents_dir())
    }

    pub(crate) fn saved_tree(&self) -> Result<Tree> {
        self.current().map_or_else(|| Ok(Tree::default()), |live| self.git.tree(&live))
    }

    /// The caller holds the lock.
    pub(crate) fn commit(&self, tree: &Tree, message: &str) -> Result<Revision> {
        self.git.ensure(&self.home.runtime_dir())?;
        let revision = self.git.commit(LIVE, tree, self.current().as_deref(), message)?;
        self.stamp(&revision.id, tree)?;
        Ok(revision)
    }

    /// Changes the files on disk from `live` to `target`. If it is killed, the next command puts all of `live` back.
    pub(crate) fn check_out(&self, lock: &HomeLock, live: &Tree, target: &Tree) -> Result<()> {
        let (root, changes) = (self.home.agents_dir(), live.changes(target));
        let (removed, written): (Vec<_>, Vec<_>) = changes.iter().partition(|one| one.kind == ChangeKind::Removed);
        if let Some(blocked) = written.iter().find(|one| live.left_out.iter().any(|kept| is_within(kept, &one.path))) {
            return Err(Error::InTheWay(blocked.path.clone()));
        }
        let known = self.remember_secrets(live)?;
        let mut change = lock.change()?;
        for one in &removed {
            change.remove(&root.join(&one.path));
        }
        for FileChange { path, .. } in &written {
            // The newest secret wins, so a rollback does not bring back one that has been replaced.
            let value = |place: &str| [&known, &target.withheld].into_iter().find_map(|all| all.get(path)?.get(place));
            let bytes = secrets::fill(path, &target.files[path].bytes, |place| value(place).map(String::as_str));
            change.write(&root.join(path), &bytes)?;
        }
        change.commit()?;
        for FileChange { path, .. } in written {
            target.files[path].set_mode(&root.join(path)).map_err(failed("write", &root.join(path)))?;
        }
        for FileChange { path, .. } in removed {
            let folders = Path::new(path).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
            let _ = folders.map(|folder| root.join(folder)).try_for_each(|folder| {
                let _ = fs::remove_dir_all(folder.join("__pycache__"));
                fs::remove_dir(folder)
            });
        }
        Ok(())
    }

    /// Adds the tree's secrets to the host's own file, since no revision could bring them back, and returns them all.
    fn remember_secrets(&self, tree: &Tree) -> Result<Withheld> {
        let path = self.home.runtime_dir().join("withheld.json");
        let before: Withheld = read_record(&path).unwrap_or_default();
        let mut known = before.clone();
        for (file, values) in &tree.withheld {
            known.entry(file.clone()).or_default().extend(values.clone());
        }
        if known != before {
            write_record(&path, &known)?;
        }
        Ok(known)
    }

    fn stamp_path(&self) -> PathBuf {
        self.home.runtime_dir().join("revision.json")
    }

    fn is_stamped(&self, tree: &Tree) -> bool {
        self.current()
            .is_some_and(|revision| read_record(&self.stamp_path()) == Some(Stamp { revision, digest: tree.digest() }))
    }

    fn stamp(&self, revision: &str, tree: &Tree) -> Result<()> {
        write_record(&self.stamp_path(), &Stamp { revision: revision.to_owned(), digest: tree.digest() })
    }
}

fn describe(changes: &[FileChange]) -> String {
    let listed: String = changes.iter().map(|one| format!("\n{} {}", one.kind.as_str(), one.path)).collect();
    match changes {
        [only] => format!("Save a local edit of {}", only.path),
        _ => format!("Save local edits of {} files\n{listed}", changes.len()),
    }
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    format: u32,
    content: T,
}

const FORMAT: u32 = 1;

/// One of this crate's own files, unless it is missing, damaged or of another format.
pub(crate) fn read_record<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let record: Record<T> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (record.format == FORMAT).then_some(record.content)
}

pub(crate) fn write_record(path: &Path, content: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec_pretty(&Record { format: FORMAT, content })
        .map_err(|error| failed("write", path)(error.into()))?;
    Ok(files::replace(path, json)?)
}
