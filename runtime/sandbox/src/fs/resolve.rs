//! Finds what a guest's path leads to, and whether the guest may use it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use demiurge_grants::is_sensitive_path;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::{Files, Outcome, READ_FILE, Source, normalized};
use crate::{Barrier, FileUse, embedded};

pub(super) const STANDARD_LIBRARY: &str = "/python";
/// Where the modules of the snapshot were while it was made. A traceback looks there for their source.
const BUILD_FOLDERS: [&str; 3] = ["/0", "/bundled", "/world"];
const MOST_LINKS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// `lstat` and `readlink`, which `Path.resolve` does to any path. A refusal is not reported.
    Peek,
    /// `stat`. A refusal is reported only where a grant would have helped.
    Look,
    Use(FileUse),
}

pub(super) enum Place {
    /// A folder of the guest's tree that is not on the host.
    Folder,
    Bytes(Arc<[u8]>),
    Host(Box<Entry>),
}

/// A name in a folder of the host that was reached without passing a link.
pub(super) struct Entry {
    pub parent: Dir,
    pub name: OsString,
    /// None if nothing has that name.
    pub about: Option<Metadata>,
    pub base: PathBuf,
    /// A mount's own top cannot be removed or renamed.
    pub is_top: bool,
    pub hides_sensitive: bool,
}

enum Step {
    Arrived(Place),
    /// A link led here, in the guest's tree.
    Redirected(PathBuf),
}

impl Files {
    /// Gives the path that was reached, after links.
    pub(super) fn resolve(&mut self, mut path: PathBuf, follow: bool, purpose: Purpose) -> Outcome<(PathBuf, Place)> {
        self.take_refusal();
        for _ in 0..MOST_LINKS {
            match self.step(&path, follow, purpose)? {
                Step::Arrived(place) => {
                    if let (Place::Host(_), Purpose::Use(how)) = (&place, purpose) {
                        self.account.admit(&path, how, false)?;
                    }
                    return Ok((path, place));
                }
                Step::Redirected(target) => path = target,
            }
        }
        Err(ErrorCode::Loop)
    }

    /// Whether `path` is a folder of the guest's tree whatever the host holds: one above a mount, or a closed one.
    pub(super) fn is_landmark(&self, path: &Path) -> bool {
        let marks = |at: &Path| at.starts_with(path) && at != path;
        let top = self.mount_of(path).filter(|index| self.mounts[*index].at == path);
        Path::new(STANDARD_LIBRARY).starts_with(path)
            || self.mounts.iter().any(|mount| marks(&mount.at))
            || top.is_some_and(|index| matches!(self.mounts[index].source, Source::Closed | Source::Scratch(_)))
    }

    pub(super) fn mount_of(&self, path: &Path) -> Option<usize> {
        let holding = self.mounts.iter().enumerate().filter(|(_, mount)| path.starts_with(&mount.at));
        holding.max_by_key(|(_, mount)| mount.at.as_os_str().len()).map(|(index, _)| index)
    }

    fn step(&mut self, path: &Path, follow: bool, purpose: Purpose) -> Outcome<Step> {
        let writing = matches!(purpose, Purpose::Use(how) if how.writing);
        if matches!(purpose, Purpose::Peek | Purpose::Look) && self.is_landmark(path) {
            return Ok(Step::Arrived(Place::Folder));
        }
        let Some(index) = self.mount_of(path) else { return self.unmounted(path, purpose).map(Step::Arrived) };
        let mount = &self.mounts[index];
        let rest = path.strip_prefix(&mount.at).unwrap_or(path);
        let (base, below, writable) = match &mount.source {
            Source::Closed => return Err(self.refuse(path, purpose, Barrier::Ungranted)),
            Source::Bytes(_) if writing => return Err(self.refuse(path, purpose, Barrier::Ungranted)),
            Source::Bytes(bytes) if path == mount.at => return Ok(Step::Arrived(Place::Bytes(bytes.clone()))),
            Source::Bytes(_) => return Err(ErrorCode::NotDirectory),
            Source::Host { base, below, writable } => (base.clone(), below.as_slice(), *writable),
            Source::Dependencies(base) => (base.clone(), [].as_slice(), false),
            Source::Scratch(parent) => (scratch(&mut self.scratch, parent)?, [].as_slice(), true),
        };
        let hides_sensitive = !matches!(mount.source, Source::Dependencies(_));
        if hides_sensitive && is_sensitive_path(rest) {
            return Err(self.refuse(path, purpose, Barrier::Sensitive));
        }
        if writing && !writable {
            return Err(self.refuse(path, purpose, Barrier::Ungranted));
        }

        let mut parent = Dir::open_ambient_dir(&base, ambient_authority()).or_else(|error| {
            if !writable {
                return Err(error);
            }
            std::fs::create_dir_all(&base)?;
            Dir::open_ambient_dir(&base, ambient_authority())
        })?;
        let names: Vec<&OsStr> = below.iter().map(OsStr::new).chain(rest).collect();
        for (depth, name) in names.iter().enumerate() {
            let ahead = &names[depth + 1..];
            if writable && depth < below.len() {
                // It usually exists, and any other failure shows when it is opened.
                let _ = parent.create_dir(name);
            }
            let about = match parent.symlink_metadata(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && ahead.is_empty() => None,
                about => Some(about?),
            };
            if about.as_ref().is_some_and(Metadata::is_symlink) && (follow || !ahead.is_empty()) {
                if depth < below.len() {
                    return Err(self.refuse(path, purpose, Barrier::Link));
                }
                let folder = path.ancestors().nth(ahead.len() + 1).unwrap_or(path);
                let mut target = normalized(folder, &parent.read_link_contents(name)?);
                target.extend(ahead);
                return Ok(Step::Redirected(target));
            }
            if ahead.is_empty() {
                let (name, is_top) = (name.to_os_string(), path == mount.at);
                return Ok(Step::Arrived(Place::Host(Box::new(Entry {
                    parent,
                    name,
                    about,
                    base,
                    is_top,
                    hides_sensitive,
                }))));
            }
            parent = parent.open_dir_nofollow(name)?;
        }
        let about = Some(parent.dir_metadata()?);
        Ok(Step::Arrived(Place::Host(Box::new(Entry {
            parent,
            name: ".".into(),
            about,
            base,
            is_top: true,
            hides_sensitive,
        }))))
    }

    fn unmounted(&self, path: &Path, purpose: Purpose) -> Outcome<Place> {
        let embedded = path.to_str().filter(|_| path.starts_with(STANDARD_LIBRARY)).map(|path| &path[1..]);
        match (purpose, embedded) {
            (Purpose::Use(how), _) if how.writing => Err(self.refuse(path, purpose, Barrier::Outside)),
            (_, Some(file)) => match embedded::read(file) {
                Some(bytes) => Ok(Place::Bytes(bytes.into())),
                None if embedded::list(file).is_empty() => Err(ErrorCode::NoEntry),
                None => Ok(Place::Folder),
            },
            _ if self.is_landmark(path) => Ok(Place::Folder),
            _ if BUILD_FOLDERS.iter().any(|folder| path.starts_with(folder)) => Err(ErrorCode::NoEntry),
            (Purpose::Use(_), None) => Err(self.refuse(path, purpose, Barrier::Outside)),
            _ => Err(ErrorCode::NoEntry),
        }
    }

    fn refuse(&self, path: &Path, purpose: Purpose, barrier: Barrier) -> ErrorCode {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        match (purpose, barrier) {
            // For the text of a `SyntaxError`, Python tries to open `<string>` and its like.
            (Purpose::Use(READ_FILE), _) if matches!(name, [b'<', .., b'>']) => ErrorCode::NoEntry,
            (Purpose::Peek, _) | (Purpose::Look, Barrier::Sensitive) => ErrorCode::Access,
            (Purpose::Look, _) => self.account.refuse(path, READ_FILE, barrier),
            (Purpose::Use(how), _) => self.account.refuse(path, how, barrier),
        }
    }
}

fn scratch(made: &mut Option<tempfile::TempDir>, parent: &Path) -> io::Result<PathBuf> {
    let folder = match made {
        Some(folder) => folder,
        None => {
            std::fs::create_dir_all(parent)?;
            made.insert(demiurge_surface::scratch_dir(parent)?)
        }
    };
    Ok(folder.path().to_owned())
}
