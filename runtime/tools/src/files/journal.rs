//! What the file tools have changed in a session, kept so that it can be shown and taken back.
//!
//! Each turn that edited has a folder. In it, each entry is a record, and a copy of the file from before and from after.

use std::path::{Path, PathBuf};
use std::{fs, io};

use demiurge_store::new_id;
use demiurge_surface::{Home, SECRET_COPY, create_private_dir, files};
use serde::{Deserialize, Serialize};

use super::{Area, FileEdit, Place, Reach, edit, open_folder};
use crate::ToolError;

/// It lies in the folder of a turn of which an undo has had to leave something.
const TRIED: &str = "tried";

/// The edits of one session. All its methods block.
pub struct Journal {
    home: Home,
    folder: PathBuf,
}

/// What became of one file in an undo.
pub struct Undone {
    /// From its workspace.
    pub name: String,
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Restored,
    /// The turn had created it.
    Removed,
    /// Something else has changed it since, so it was left alone.
    Changed,
    /// Something else changed it between two of the turn's edits, so only the later ones were taken back.
    Partly,
    Failed(String),
}

/// All that an unbroken run of edits did to one file.
pub struct Difference {
    pub name: String,
    /// A unified diff. A file that may hold credentials has none, nor has one whose copies are gone.
    pub diff: Option<String>,
    /// Whether something else changed the file after these edits.
    pub is_overtaken: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    workspace: PathBuf,
    /// From the workspace.
    name: PathBuf,
    is_new: bool,
    new_folders: usize,
    is_sensitive: bool,
}

/// One or more edits of a file in one turn, with no other change between them.
struct Entry {
    /// Where the record lies.
    file: PathBuf,
    record: Record,
}

impl Journal {
    pub fn of(home: &Home, session: &str) -> Self {
        Self { home: home.clone(), folder: home.edits_dir(session) }
    }

    /// Keeps an edit that the turn `turn` has made.
    pub fn add(&self, turn: &str, workspace: &Path, edit: &FileEdit) -> io::Result<()> {
        let (folder, workspace) = (self.folder.join(turn), workspace.canonicalize()?);
        let name = edit.path.strip_prefix(&workspace).map_err(io::Error::other)?.to_owned();
        let last = entries(&folder)?.into_iter().rfind(|entry| entry.path() == edit.path);
        if let Some(last) = last.filter(|last| last.after().is_ok_and(|after| Some(after) == edit.before)) {
            return keep(&last.copy("after"), edit.after.as_bytes());
        }
        create_private_dir(&folder)?;
        let FileEdit { new_folders, is_sensitive, .. } = *edit;
        let record = Record { workspace, name, is_new: edit.before.is_none(), new_folders, is_sensitive };
        let entry = Entry { file: folder.join(new_id("edit")).with_extension("json"), record };
        edit.before.iter().try_for_each(|before| keep(&entry.copy("before"), before))?;
        keep(&entry.copy("after"), edit.after.as_bytes())?;
        keep(&entry.file, &serde_json::to_vec(&entry.record)?)
    }

    /// Takes back the edits of the latest turn that has any. A turn is passed over if an earlier undo has said that it
    /// leaves those files alone, and they still cannot be restored.
    pub fn undo(&self) -> io::Result<Vec<Undone>> {
        for turn in listing(&self.folder)?.iter().rev() {
            let mut undone: Vec<Undone> = Vec::new();
            for entry in entries(turn)?.iter().rev() {
                let known = undone.iter().position(|later| later.name == entry.name());
                if known.is_some_and(|at| !undone[at].outcome.is_whole()) {
                    continue;
                }
                let outcome = self.take_back(entry).unwrap_or_else(|error| Outcome::Failed(error.to_string()));
                match known {
                    Some(at) if outcome == Outcome::Changed => undone[at].outcome = Outcome::Partly,
                    Some(at) => undone[at].outcome = outcome,
                    None => undone.push(Undone { name: entry.name(), outcome }),
                }
            }
            let is_news = !turn.join(TRIED).exists() || undone.iter().any(|file| file.outcome.has_changed_file());
            if undone.iter().all(|file| file.outcome.is_whole()) {
                fs::remove_dir_all(turn)?;
            } else {
                fs::write(turn.join(TRIED), "")?;
            }
            if is_news && !undone.is_empty() {
                undone.sort_by(|a, b| a.name.cmp(&b.name));
                return Ok(undone);
            }
        }
        Ok(Vec::new())
    }

    fn take_back(&self, entry: &Entry) -> Result<Outcome, ToolError> {
        let place = self.place(entry)?;
        let gone = |error: io::Error| ToolError::Failed(format!("Its copy cannot be read: {error}."));
        let (before, after) = (entry.before().map_err(gone)?, entry.after().map_err(gone)?);
        let now = place.contents()?;
        if now != before {
            if now != Some(after) {
                return Ok(Outcome::Changed);
            }
            let written = match &before {
                Some(before) => edit::write(&place, before, false),
                None => remove(&place, entry.record.new_folders),
            };
            written.map_err(|error| place.fault(error))?;
        }
        fs::remove_file(&entry.file).map_err(ToolError::failed)?;
        Ok(if before.is_some() { Outcome::Restored } else { Outcome::Removed })
    }

    /// A record may have come with a backup, so it opens no more than a tool could.
    fn place(&self, entry: &Entry) -> Result<Place, ToolError> {
        let is_plain = entry.path().components().all(|part| part != std::path::Component::ParentDir);
        let place = Reach::new(&self.home, entry.record.workspace.clone()).place(entry.path());
        place
            .filter(|place| is_plain && place.area == Area::Workspace)
            .ok_or_else(|| ToolError::Blocked("It is not in the workspace.".into()))
    }

    /// The edits that have not been taken back, by file and then by time. Each diff is worked out as it is asked for.
    pub fn differences(&self, is_wanted: impl Fn(&Path) -> bool) -> io::Result<impl Iterator<Item = Difference>> {
        let mut all = Vec::new();
        for turn in listing(&self.folder)? {
            all.extend(entries(&turn)?.into_iter().filter(|entry| is_wanted(&entry.record.name)));
        }
        all.sort_by_key(Entry::path);
        let mut all = all.into_iter().peekable();
        let runs = std::iter::from_fn(move || {
            let first = all.next()?;
            let mut after = first.after().ok();
            let is_same_file = |next: &Entry| next.path() == first.path();
            while let Some(next) = all.next_if(|next| is_same_file(next) && next.before().is_ok_and(|old| old == after))
            {
                after = next.after().ok();
            }
            let now = || self.place(&first).and_then(|place| place.contents()).ok().flatten();
            let is_overtaken = all.peek().is_some_and(is_same_file) || (after.is_some() && now() != after);
            let copies = first.before().ok().zip(after).filter(|_| !first.record.is_sensitive);
            if copies.as_ref().is_some_and(|(before, after)| before.as_ref() == Some(after)) {
                return Some(None);
            }
            let diff = copies.map(|(before, after)| edit::diff(&first.name(), before.as_deref(), &after));
            Some(Some(Difference { name: first.name(), diff, is_overtaken }))
        });
        Ok(runs.flatten())
    }
}

impl Outcome {
    /// Whether nothing is left of the turn's edits of the file.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Restored | Self::Removed)
    }

    pub fn has_changed_file(&self) -> bool {
        self.is_whole() || *self == Self::Partly
    }
}

impl Entry {
    fn name(&self) -> String {
        self.record.name.to_string_lossy().into_owned()
    }

    fn path(&self) -> PathBuf {
        self.record.workspace.join(&self.record.name)
    }

    fn copy(&self, side: &str) -> PathBuf {
        let copy = self.file.with_extension(side);
        if self.record.is_sensitive { copy.with_added_extension(SECRET_COPY) } else { copy }
    }

    fn before(&self) -> io::Result<Option<Vec<u8>>> {
        (!self.record.is_new).then(|| fs::read(self.copy("before"))).transpose()
    }

    fn after(&self) -> io::Result<Vec<u8>> {
        fs::read(self.copy("after"))
    }
}

fn keep(path: &Path, content: &[u8]) -> io::Result<()> {
    files::replace(path, content).map_err(|fault| io::Error::other(fault.to_string()))
}

/// Oldest first, since the names are ids. A folder that does not exist is empty.
fn listing(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let found = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        found => found?,
    };
    let mut paths = found.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn entries(turn: &Path) -> io::Result<Vec<Entry>> {
    let read = |file: PathBuf| {
        let damaged = |error| io::Error::other(format!("{} is damaged: {error}", file.display()));
        let record = serde_json::from_slice(&fs::read(&file)?).map_err(damaged)?;
        Ok(Entry { file, record })
    };
    listing(turn)?.into_iter().filter(|file| file.extension().is_some_and(|end| end == "json")).map(read).collect()
}

/// Removes a file, and the folders that were made for it as far as they are then empty.
fn remove(place: &Place, new_folders: usize) -> io::Result<()> {
    let (folder, name) = place.parent(false)?;
    folder.remove_file(name)?;
    for (outer, name) in
        place.path.ancestors().skip(1).take(new_folders).filter_map(|made| made.parent().zip(made.file_name()))
    {
        if open_folder(outer, false).and_then(|outer| outer.remove_dir(name)).is_err() {
            break;
        }
    }
    Ok(())
}
