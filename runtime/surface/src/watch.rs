//! Notices that files have changed since they were read, by their metadata and without a process.

use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, statat};
use walkdir::WalkDir;

use crate::files::{SOURCE_LIMIT, read_start};

/// The state of some paths. Record a path before reading it, so that an edit in between counts as a change.
#[derive(Debug)]
pub(crate) struct Watch {
    base: PathBuf,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    /// From the base, if it lies there: most of the cost of a look is in walking the path.
    path: PathBuf,
    /// `None` for a path that did not exist.
    stamp: Option<Stamp>,
    young: Option<Young>,
}

/// A path that changed so lately that a second change could get the same timestamp. Its content is compared too,
/// until it has been seen unchanged after that tick of the file system's clock.
#[derive(Debug)]
struct Young {
    content: Option<blake3::Hash>,
    tick_ends: i128,
    settled: AtomicBool,
}

#[derive(Debug, PartialEq)]
struct Stamp {
    length: i128,
    inode: i128,
    /// Times are in nanoseconds since 1970.
    modified: i128,
    /// Unlike `modified`, no program can set this back.
    changed: i128,
}

const SECOND: i128 = 1_000_000_000;

impl Stamp {
    fn of(folder: impl AsFd, path: &Path) -> Option<Self> {
        let stat = statat(folder, path, AtFlags::empty()).ok()?;
        Some(Self {
            length: stat.st_size.into(),
            inode: stat.st_ino.into(),
            modified: i128::from(stat.st_mtime) * SECOND + i128::from(stat.st_mtime_nsec),
            changed: i128::from(stat.st_ctime) * SECOND + i128::from(stat.st_ctime_nsec),
        })
    }

    /// Some file systems count in ones or twos of seconds, and the rest in the kernel's ticks.
    fn tick_ends(&self) -> i128 {
        self.changed + if self.changed % SECOND == 0 { 2 * SECOND } else { 0 } + SECOND / 20
    }
}

/// The hash of as much of a file as could be loaded, or of a folder's names.
fn content(path: &Path) -> Option<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    if path.is_file() {
        hasher.update(&read_start(path, SOURCE_LIMIT).ok()?);
    } else {
        let mut names: Vec<_> = fs::read_dir(path).ok()?.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        for name in names {
            hasher.update(name.as_encoded_bytes()).update(b"/");
        }
    }
    Some(hasher.finalize())
}

impl Watch {
    /// `base` is the folder that most of the paths are in.
    pub fn new(base: PathBuf) -> Self {
        Self { base, entries: Vec::new() }
    }

    /// Records one path, which need not exist.
    pub fn file(&mut self, path: PathBuf) {
        let now = Timestamp::now().as_nanosecond();
        let stamp = Stamp::of(CWD, &path);
        let tick_ends = stamp.as_ref().map(Stamp::tick_ends).filter(|&ends| now < ends);
        let young = tick_ends.map(|tick_ends| Young { content: content(&path), tick_ends, settled: false.into() });
        let inside = path.strip_prefix(&self.base).ok().filter(|inside| !inside.as_os_str().is_empty());
        let path = inside.map(Path::to_owned).unwrap_or(path);
        self.entries.push(Entry { path, stamp, young });
    }

    /// Records a folder and all below it, but for what `skip` picks and Python's caches.
    pub fn tree(&mut self, folder: &Path, skip: impl Fn(&Path) -> bool) {
        self.file(folder.to_owned());
        let below = WalkDir::new(folder).min_depth(1).into_iter();
        for entry in below.filter_entry(|entry| entry.file_name() != "__pycache__" && !skip(entry.path())).flatten() {
            self.file(entry.into_path());
        }
    }

    /// Takes over all that `other` has recorded.
    pub fn absorb(&mut self, other: Self) {
        let Self { base, entries } = other;
        self.entries.extend(entries.into_iter().map(|entry| Entry { path: base.join(&entry.path), ..entry }));
    }

    pub fn is_current(&self) -> bool {
        let now = Timestamp::now().as_nanosecond();
        let Ok(base) = fs::File::open(&self.base) else { return false };
        self.entries.iter().all(|entry| {
            let unsettled = entry.young.as_ref().filter(|young| !young.settled.load(Ordering::Relaxed));
            Stamp::of(&base, &entry.path) == entry.stamp
                && unsettled.is_none_or(|young| {
                    let same = content(&self.base.join(&entry.path)) == young.content;
                    young.settled.store(same && now >= young.tick_ends, Ordering::Relaxed);
                    same
                })
        })
    }
}
