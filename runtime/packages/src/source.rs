//! Reads a repository's files into memory, so that what is previewed is what is installed. It follows no link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use demiurge_surface::consent::is_litter;
use demiurge_surface::{Fault, files};
use include_dir::{Dir, DirEntry, include_dir};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

static BUILTIN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../builtin/repository");

const MOST_FILES: usize = 10_000;
const MOST_BYTES: u64 = 64 << 20;

/// The content of a component, by path inside it. A component that is one file has the empty path.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

/// Paths in a repository with the SHA-256 of each. A file that changed between two readings is there twice.
pub(crate) type Hashes = BTreeSet<(String, String)>;

pub(crate) fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

/// The hashes of the component that was read from `path`.
pub(crate) fn hashes(path: &str, files: &Files) -> Hashes {
    let in_repository = |name: &str| format!("{path}/{name}").trim_end_matches('/').to_owned();
    files.iter().map(|(name, content)| (in_repository(name), sha256(content))).collect()
}

#[derive(Debug, Clone)]
pub(crate) enum Source {
    Builtin,
    Folder(PathBuf),
}

/// What is left of the limits on one package.
pub(crate) struct Allowance {
    files: usize,
    bytes: u64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { files: MOST_FILES, bytes: MOST_BYTES }
    }
}

/// Whether `path` is relative, has forward slashes, and never leaves the folder that it starts from.
pub(crate) fn is_plain_path(path: &str) -> bool {
    let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(|c: char| c == '\\' || c.is_control());
    path.trim_end_matches('/').split('/').all(plain)
}

/// Git's own files are left behind too, since they could hide a package's files from the core's history.
fn is_left_behind(name: &str) -> bool {
    is_litter(name) || matches!(name, ".gitignore" | ".gitattributes" | ".gitmodules")
}

impl Source {
    /// How a fault names the file at `path`.
    pub fn locate(&self, path: &str) -> PathBuf {
        match self {
            Self::Builtin => Path::new("builtin").join(path),
            Self::Folder(root) => root.join(path),
        }
    }

    pub fn has(&self, path: &str) -> bool {
        match self {
            Self::Builtin => BUILTIN.get_entry(path).is_some(),
            Self::Folder(root) => root.join(path).symlink_metadata().is_ok(),
        }
    }

    pub fn text(&self, path: &str) -> Result<String, Fault> {
        match self {
            Self::Builtin => {
                let text = BUILTIN.get_file(path).and_then(|file| file.contents_utf8());
                text.map(str::to_owned).ok_or_else(|| Fault::new(self.locate(path), "there is no such file"))
            }
            Self::Folder(root) => files::read_exact(&without_links(root, path)?),
        }
    }

    /// The names of what lies directly in the folder `path`, in order.
    pub fn names(&self, path: &str) -> Result<Vec<String>, Fault> {
        let mut names: Vec<String> = match self {
            Self::Builtin => {
                let entries = BUILTIN.get_dir(path).map(Dir::entries).unwrap_or_default();
                entries.iter().filter_map(|entry| Some(entry.path().file_name()?.to_str()?.to_owned())).collect()
            }
            Self::Folder(root) => {
                let folder = without_links(root, path)?;
                let entries = fs::read_dir(&folder).map_err(|error| Fault::io(&folder, "read", &error))?;
                entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
        };
        names.sort();
        Ok(names)
    }

    /// Every file at or under `path`.
    pub fn files(&self, path: &str, allowance: &mut Allowance) -> Result<Files, Fault> {
        match self {
            Self::Builtin => {
                let entry =
                    BUILTIN.get_entry(path).ok_or_else(|| Fault::new(self.locate(path), "it does not exist"))?;
                let mut files = Files::new();
                embedded(entry, Path::new(path), &mut files);
                Ok(files)
            }
            Self::Folder(root) => on_disk(&without_links(root, path)?, allowance),
        }
    }
}

fn link_fault(path: &Path) -> Fault {
    Fault::new(path, "this is a link, and a package can hold none").hint("put the file itself here")
}

/// `path` under `root`, if it exists and no part of it is a link.
pub(crate) fn without_links(root: &Path, path: &str) -> Result<PathBuf, Fault> {
    path.split('/').filter(|part| !part.is_empty()).try_fold(root.to_owned(), |above, part| {
        let here = above.join(part);
        match here.symlink_metadata() {
            Ok(found) if found.is_symlink() => Err(link_fault(&here)),
            Ok(_) => Ok(here),
            Err(error) => Err(Fault::io(root.join(path), "read", &error)),
        }
    })
}

fn inner_path(path: &Path, top: &Path) -> Option<String> {
    let parts: Option<Vec<&str>> = path.strip_prefix(top).ok()?.iter().map(|part| part.to_str()).collect();
    Some(parts?.join("/")).filter(|inner| inner.is_empty() || is_plain_path(inner))
}

fn embedded(entry: &DirEntry<'_>, top: &Path, files: &mut Files) {
    if entry.path().file_name().is_some_and(|name| is_left_behind(&name.to_string_lossy())) {
        return;
    }
    match entry {
        DirEntry::Dir(folder) => folder.entries().iter().for_each(|inner| embedded(inner, top, files)),
        DirEntry::File(file) => files.extend(inner_path(file.path(), top).map(|path| (path, file.contents().to_vec()))),
    }
}

fn on_disk(top: &Path, allowance: &mut Allowance) -> Result<Files, Fault> {
    let mut files = Files::new();
    let wanted =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_left_behind(&entry.file_name().to_string_lossy());
    for entry in WalkDir::new(top).into_iter().filter_entry(wanted) {
        let entry = entry.map_err(|error| Fault::io(top, "read", &error.into()))?;
        let (path, kind) = (entry.path(), entry.file_type());
        let too_much = |limit: &str| Fault::new(top, format!("the package is past the limit of {limit}"));
        allowance.files = allowance.files.checked_sub(1).ok_or_else(|| too_much("10,000 files and folders"))?;
        if kind.is_symlink() {
            return Err(link_fault(path));
        } else if kind.is_dir() {
            continue;
        } else if !kind.is_file() {
            return Err(Fault::new(path, "this is not an ordinary file, and a package can hold no other kind"));
        }
        let name = inner_path(path, top).ok_or_else(|| Fault::new(path, "a file's name must be plain UTF-8 text"))?;
        let mut content = Vec::new();
        let read = File::open(path).and_then(|file| file.take(allowance.bytes + 1).read_to_end(&mut content));
        let size = read.map_err(|error| Fault::io(path, "read", &error))?;
        allowance.bytes = allowance.bytes.checked_sub(size as u64).ok_or_else(|| too_much("64 MiB"))?;
        files.insert(name, content);
    }
    Ok(files)
}
