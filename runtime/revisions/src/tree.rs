//! The content of an agents tree as a revision holds it: no data folders, no sensitive files, no secret values.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use demiurge_grants::{DATA_FOLDERS, is_sensitive_name};
use demiurge_surface::consent::{MARKER, is_litter};
use serde::Serialize;
use similar::TextDiff;
use walkdir::WalkDir;

use crate::error::{Error, Result, failed};
use crate::secrets::{self, Withheld};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TREE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Plain,
    Executable,
    Link,
}

impl Mode {
    pub(crate) fn for_git(self) -> &'static str {
        match self {
            Self::Plain => "100644",
            Self::Executable => "100755",
            Self::Link => "120000",
        }
    }

    pub(crate) fn from_git(mode: &str) -> Self {
        [Self::Executable, Self::Link].into_iter().find(|known| known.for_git() == mode).unwrap_or(Self::Plain)
    }
}

/// A file's bytes, or where a link leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct File {
    pub mode: Mode,
    pub bytes: Vec<u8>,
}

impl File {
    /// Gives the plain file at `path`, which holds these bytes, this file's mode.
    pub(crate) fn set_mode(&self, path: &Path) -> io::Result<()> {
        let mode = fs::metadata(path)?.permissions().mode();
        match self.mode {
            Mode::Plain => fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o111)),
            Mode::Executable => fs::set_permissions(path, fs::Permissions::from_mode(mode | 0o100)),
            Mode::Link => fs::remove_file(path).and_then(|()| symlink(&*String::from_utf8_lossy(&self.bytes), path)),
        }
    }
}

/// One path that differs between two trees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FileChange {
    /// From the top of the agents tree.
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

impl ChangeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    /// By their path from the top, with a placeholder for each secret.
    pub files: BTreeMap<String, File>,
    /// The secrets that were taken out.
    pub withheld: Withheld,
    /// Files from which secrets cannot be taken out with certainty. Such a tree is never committed.
    pub unmaskable: Vec<String>,
    /// What is on disk and no part of a revision, the litter of tools aside.
    pub left_out: Vec<String>,
}

impl Tree {
    /// Whether a revision holds `path`. Paths from Git pass here too, so none of them can lead out of the tree.
    pub(crate) fn keeps(path: &str) -> bool {
        let is_data =
            path.split('/').nth(1).is_some_and(|name| DATA_FOLDERS.iter().any(|data| data.eq_ignore_ascii_case(name)));
        let is_plain =
            |name: &str| !matches!(name, "" | "." | "..") && !name.contains(|c: char| c == '\\' || c.is_control());
        !is_data && path.split('/').all(|name| is_plain(name) && !is_sensitive_name(name) && !is_junk(name))
    }

    pub(crate) fn read(root: &Path) -> Result<Self> {
        let (mut tree, mut total) = (Self::default(), 0);
        let mut entries = WalkDir::new(root).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry.map_err(|error| failed("read", root)(error.into()))?;
            let inner = entry.path().strip_prefix(root).unwrap_or(entry.path());
            let (path, kind) = (inner.to_string_lossy().into_owned(), entry.file_type());
            let metadata = entry.metadata().map_err(|error| failed("read", entry.path())(error.into()))?;
            let fits = kind.is_dir() || kind.is_symlink() || kind.is_file() && metadata.len() <= MAX_FILE_BYTES;
            if !(fits && inner.to_str().is_some_and(Self::keeps)) {
                if kind.is_dir() {
                    entries.skip_current_dir();
                }
                tree.left_out.extend((!is_junk(&entry.file_name().to_string_lossy())).then_some(path));
            } else if kind.is_symlink() {
                let target = fs::read_link(entry.path()).map_err(failed("read", entry.path()))?;
                tree.insert(path, File { mode: Mode::Link, bytes: target.into_os_string().into_encoded_bytes() });
            } else if kind.is_file() {
                total += metadata.len();
                if total > MAX_TREE_BYTES {
                    return Err(Error::TooLarge { path: root.to_owned(), limit: MAX_TREE_BYTES >> 20 });
                }
                let mode = if metadata.permissions().mode() & 0o100 == 0 { Mode::Plain } else { Mode::Executable };
                tree.insert(path, File { mode, bytes: fs::read(entry.path()).map_err(failed("read", entry.path()))? });
            }
        }
        tree.left_out.sort();
        Ok(tree)
    }

    pub(crate) fn insert(&mut self, path: String, mut file: File) {
        if file.mode != Mode::Link
            && let Some(masked) = secrets::mask(&path, &file.bytes)
        {
            file.bytes = masked.text.into_bytes();
            self.unmaskable.extend((!masked.certain).then(|| path.clone()));
            self.withheld.extend((!masked.values.is_empty()).then(|| (path.clone(), masked.values)));
        }
        self.files.insert(path, file);
    }

    /// A file's text; empty if there is no such file.
    pub(crate) fn text(&self, path: &str) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.files.get(path).map_or(&[], |file| &file.bytes))
    }

    pub(crate) fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for (path, file) in &self.files {
            hasher
                .update(format!("{path}\0{} {}\0", file.mode.for_git(), file.bytes.len()).as_bytes())
                .update(&file.bytes);
        }
        hasher.finalize().to_string()
    }

    /// Writes the tree into the new folder `root`, with `stand_in` for each secret.
    pub(crate) fn write(&self, root: &Path, stand_in: &str) -> Result<()> {
        fs::create_dir_all(root).map_err(failed("create", root))?;
        for (name, file) in &self.files {
            let path = root.join(name);
            let bytes = secrets::fill(name, &file.bytes, |_| Some(stand_in));
            let written = fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| fs::write(&path, bytes));
            written.map_err(failed("write", &path))?;
        }
        // Links come last, so that nothing is written through one.
        for (name, file) in self.files.iter().filter(|(_, file)| file.mode != Mode::Plain) {
            file.set_mode(&root.join(name)).map_err(failed("write", &root.join(name)))?;
        }
        Ok(())
    }

    pub(crate) fn changes(&self, after: &Self) -> Vec<FileChange> {
        let paths: BTreeSet<&String> = self.files.keys().chain(after.files.keys()).collect();
        let compare = |path: &String| {
            let kind = match (self.files.get(path), after.files.get(path)) {
                (None, _) => ChangeKind::Added,
                (_, None) => ChangeKind::Removed,
                (old, new) if old != new => ChangeKind::Changed,
                _ => return None,
            };
            Some(FileChange { path: path.clone(), kind })
        };
        paths.into_iter().filter_map(compare).collect()
    }

    /// A unified diff from this tree to `after`.
    pub(crate) fn diff(&self, after: &Self) -> String {
        let mut diff = String::new();
        for FileChange { path, kind } in self.changes(after) {
            let name = |side, absent| if kind == absent { "/dev/null".to_owned() } else { format!("{side}/{path}") };
            let (old, new) = (self.text(&path), after.text(&path));
            diff += &format!("--- {}\n+++ {}\n", name("a", ChangeKind::Added), name("b", ChangeKind::Removed));
            if old.contains('\0') || new.contains('\0') {
                diff += "(a binary file)\n";
            } else if old == new {
                diff += "(no line differs)\n";
            } else {
                let lines =
                    TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old.as_ref(), new.as_ref());
                diff += &lines.unified_diff().to_string();
            }
        }
        diff
    }
}

/// What tools and editors leave behind. A package's marker is kept, as it must travel with a rollback.
fn is_junk(name: &str) -> bool {
    name != MARKER && name != ".git" && is_litter(name)
        || name.ends_with('~')
        || name.starts_with('.') && name.ends_with(".swp")
}
