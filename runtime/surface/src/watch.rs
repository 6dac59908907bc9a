//! Notices that files have changed since they were read, by their metadata and without a process.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

/// The state of some paths. Record a path before reading it, so that an edit in between counts as a change.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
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
    tick_ends: SystemTime,
    settled: AtomicBool,
}

#[derive(Debug, PartialEq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    /// Unlike `modified`, no program can set this back.
    changed: Option<SystemTime>,
    inode: u64,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        let (changed, inode) = identity(&metadata);
        Some(Self { length: metadata.len(), modified: metadata.modified().ok(), changed, inode })
    }

    fn tick_ends(&self) -> Option<SystemTime> {
        let changed = self.changed?;
        let whole_seconds = changed.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() == 0);
        changed.checked_add(Duration::from_millis(if whole_seconds { 2_100 } else { 50 }))
    }
}

#[cfg(unix)]
fn identity(metadata: &Metadata) -> (Option<SystemTime>, u64) {
    use std::os::unix::fs::MetadataExt;
    let since = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    (SystemTime::UNIX_EPOCH.checked_add(since), metadata.ino())
}

#[cfg(not(unix))]
fn identity(metadata: &Metadata) -> (Option<SystemTime>, u64) {
    (metadata.modified().ok(), 0)
}

/// The hash of a file's bytes, or of a folder's names.
fn content(path: &Path) -> Option<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    if path.is_file() {
        hasher.update_reader(fs::File::open(path).ok()?).ok()?;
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
    /// Records one path, which need not exist.
    pub fn file(&mut self, path: PathBuf) {
        let now = SystemTime::now();
        let stamp = Stamp::of(&path);
        let tick_ends = stamp.as_ref().and_then(Stamp::tick_ends).filter(|&ends| now < ends);
        let young = tick_ends.map(|tick_ends| Young { content: content(&path), tick_ends, settled: false.into() });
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

    pub fn is_current(&self) -> bool {
        let now = SystemTime::now();
        self.entries.iter().all(|entry| {
            let unsettled = entry.young.as_ref().filter(|young| !young.settled.load(Ordering::Relaxed));
            Stamp::of(&entry.path) == entry.stamp
                && unsettled.is_none_or(|young| {
                    let same = content(&entry.path) == young.content;
                    young.settled.store(same && now >= young.tick_ends, Ordering::Relaxed);
                    same
                })
        })
    }
}
