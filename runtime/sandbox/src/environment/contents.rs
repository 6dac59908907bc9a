//! What a folder of libraries holds.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::cache::{Cache, key};
use crate::embedded;

/// What two installations of the same wheels differ in.
const INCIDENTAL: [&str; 2] = ["__pycache__", "demiurge-lock.json"];
/// What wheels put beside their libraries by mistake. These are imported only once a call has done so.
const STRAY: [&str; 9] =
    ["bin", "conftest", "docs", "examples", "setup", "sitecustomize", "test", "tests", "usercustomize"];
/// Importing one of these runs a program.
const PROGRAMS: [&str; 3] = ["__main__", "antigravity", "this"];

/// Tells one installation from another, under any name. An installation is replaced whole and never changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(folder: &Path) -> Option<Stamp> {
        let about = fs::metadata(folder).ok().filter(Metadata::is_dir)?;
        Some(Stamp { inode: about.ino(), modified: (about.mtime(), about.mtime_nsec()) })
    }
}

pub(super) struct Contents {
    pub folder: PathBuf,
    pub stamp: Stamp,
    /// A hash of the files.
    pub id: String,
    /// The native modules and the shared libraries that they need, by their paths in the folder.
    pub native: Vec<String>,
    modules: BTreeSet<String>,
}

impl Contents {
    /// Blocks. The files are read only if they have been touched since they last were.
    pub fn read(cache: &Cache, folder: &Path) -> io::Result<Contents> {
        let folder = folder.canonicalize()?;
        let stamp = Stamp::of(&folder).ok_or(io::ErrorKind::NotADirectory)?;
        let walk = WalkDir::new(&folder).min_depth(1).sort_by_file_name().into_iter();
        let (mut files, mut touched) = (Vec::new(), blake3::Hasher::new());
        for entry in walk.filter_entry(|one| one.depth() > 1 || !INCIDENTAL.iter().any(|name| one.file_name() == *name))
        {
            let entry = entry?;
            let path = entry.path().strip_prefix(&folder).ok().and_then(Path::to_str);
            if let Some(path) = path.filter(|_| entry.file_type().is_file()) {
                let about = entry.metadata()?;
                touched
                    .update(format!("{path}\0{} {} {}\0", about.ino(), about.ctime(), about.ctime_nsec()).as_bytes());
                files.push(path.to_owned());
            }
        }
        let known = key("contents", &[touched.finalize().as_bytes()]);
        let id = match cache.read(&known).and_then(|id| String::from_utf8(id).ok()) {
            Some(id) => id,
            None => hash(&folder, &files).inspect(|id| cache.write(&known, id.as_bytes()))?,
        };
        let modules = files.iter().filter_map(|path| module_of(path)).flat_map(|name| with_packages(&name)).collect();
        files.retain(|path| demiurge_linker::native::is_library(path));
        Ok(Contents { folder, stamp, id, native: files, modules })
    }

    pub fn is_empty(&self) -> bool {
        self.modules.is_empty()
    }

    /// The top-level modules that are meant to be imported.
    pub fn libraries(&self) -> BTreeSet<String> {
        let is_public =
            |name: &&String| !name.contains('.') && !name.starts_with('_') && !STRAY.contains(&name.as_str());
        self.modules.iter().filter(is_public).cloned().collect()
    }

    /// Whether a snapshot can hold this module: it is a library's or a standard one, and so never authored.
    pub fn can_hold(&self, module: &str) -> bool {
        (self.modules.contains(module) || embedded::has_standard_module(module))
            && !PROGRAMS.contains(&module)
            && !module.ends_with(".__main__")
    }

    /// The modules that these names stand for. Each is a module or a distribution, in any letter case.
    pub fn modules_named(&self, names: &[String]) -> Vec<String> {
        let plain = |name: &str| name.trim().to_lowercase().replace(['-', '.'], "_");
        let names: BTreeSet<String> = names.iter().map(|name| plain(name)).collect();
        let mut found: BTreeSet<String> =
            self.modules.iter().filter(|one| names.contains(&plain(one))).cloned().collect();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let release = name.to_str().and_then(|name| name.strip_suffix(".dist-info")?.rsplit_once('-'));
            if release.is_some_and(|(distribution, _)| names.contains(&plain(distribution))) {
                let listed = fs::read_to_string(entry.path().join("RECORD")).unwrap_or_default();
                found.extend(listed.lines().filter_map(|line| module_of(line.split(',').next()?)));
            }
        }
        let outermost = |module: &&String| !module.match_indices('.').any(|(at, _)| found.contains(&module[..at]));
        found.iter().filter(outermost).cloned().collect()
    }
}

/// Whether `module` is `package`, or is in it.
pub(super) fn is_within(module: &str, package: &str) -> bool {
    module.strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn hash(folder: &Path, files: &[String]) -> io::Result<String> {
    let mut all = blake3::Hasher::new();
    for path in files {
        let content = blake3::Hasher::new().update_reader(File::open(folder.join(path))?)?.finalize();
        all.update(path.as_bytes()).update(&[0]).update(content.as_bytes());
    }
    Ok(all.finalize().to_string())
}

fn module_of(path: &str) -> Option<String> {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = if file.ends_with(".so") { file.split('.').next()? } else { file.strip_suffix(".py")? };
    let parts: Vec<&str> = folder.split_terminator('/').chain(Some(stem).filter(|stem| *stem != "__init__")).collect();
    let is_name = |part: &&str| !part.is_empty() && part.chars().all(|one| one == '_' || one.is_alphanumeric());
    (!parts.is_empty() && parts.iter().all(is_name)).then(|| parts.join("."))
}

fn with_packages(module: &str) -> Vec<String> {
    let ends = module.match_indices('.').map(|(at, _)| at).chain([module.len()]);
    ends.map(|end| module[..end].to_owned()).collect()
}
