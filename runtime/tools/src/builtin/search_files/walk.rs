//! Searching a tree on several threads, with the result that one walk in the order of the names would give.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cap_std::fs::Dir;
use demiurge_grants::{Name, is_sensitive_name};
use demiurge_surface::ApprovalPolicy;
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use tokio_util::sync::CancellationToken;

use super::query::Query;
use super::{Args, Match, Target};
use crate::files::{Place, Reach, open_folder};
use crate::{Screen, ToolError, text};

const MAX_LINE_CHARS: usize = 300;
/// A file is searched up to its first line that is longer than this.
const MAX_LINE_BYTES: usize = 16 << 20;

pub(super) struct Search {
    pub args: Args,
    pub query: Query,
    pub reach: Reach,
    pub root: Place,
    pub screen: Option<Screen>,
    pub cancel: CancellationToken,
}

pub(super) struct Found {
    /// More than were asked for, if there are more.
    pub matches: Vec<Match>,
    pub unread: usize,
    pub held_back: usize,
}

/// What the threads have found so far.
#[derive(Default)]
struct Tally {
    /// Of the files with matches, only as many of the first as it takes to pass the limit.
    first: Mutex<BTreeMap<PathBuf, Vec<Match>>>,
    is_full: AtomicBool,
    unread: AtomicUsize,
    held_back: AtomicUsize,
}

/// One thread's part in a search.
struct Worker<'a> {
    search: &'a Search,
    tally: &'a Tally,
    /// The strictest policy that a file may be under.
    passed: Option<ApprovalPolicy>,
    /// A copy of its own, so that threads do not contend for the matcher's caches.
    matcher: RegexMatcher,
    searcher: Searcher,
    /// The folder of the last file, in which the next most likely lies too.
    folder: Option<(PathBuf, Dir)>,
}

impl Search {
    pub(super) fn run(&self) -> Result<Found, ToolError> {
        self.root.path.symlink_metadata().map_err(|error| self.root.fault(error))?;
        // The gate has judged the folder. A file in it that is under a stricter rule has not been let through.
        let (tally, passed) = (Tally::default(), self.policy(&self.root).max(Some(ApprovalPolicy::Guarded)));
        let mut walk = WalkBuilder::new(&self.root.path);
        walk.hidden(false).parents(false).git_global(false).require_git(false).build_parallel().run(|| {
            let searcher = SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(MAX_LINE_BYTES))
                .build();
            let matcher = self.query.lines.clone();
            let mut worker = Worker { search: self, tally: &tally, passed, matcher, searcher, folder: None };
            Box::new(move |entry| entry.map_or(WalkState::Continue, |entry| worker.visit(&entry)))
        });
        if self.cancel.is_cancelled() {
            return Err(ToolError::Cancelled);
        }
        Ok(Found {
            matches: tally.first.into_inner().into_values().flatten().collect(),
            unread: tally.unread.into_inner(),
            held_back: tally.held_back.into_inner(),
        })
    }

    fn policy(&self, place: &Place) -> Option<ApprovalPolicy> {
        self.screen.as_ref().map(|screen| screen(place.footprint(Name::FsRead)))
    }

    /// Each folder is judged whole as it is entered, so of a file in it only the name is left to judge.
    fn is_open(&self, entry: &DirEntry, is_folder: bool) -> bool {
        let sensitive_too = self.args.include_sensitive || self.root.sensitive;
        if is_folder {
            return self.reach.place(entry.path().to_owned()).is_some_and(|place| sensitive_too || !place.sensitive);
        }
        sensitive_too || !is_sensitive_name(&entry.file_name().to_string_lossy())
    }
}

impl Tally {
    fn add(&self, path: &Path, matches: Vec<Match>, limit: usize) {
        let mut first = self.first.lock();
        first.insert(path.to_owned(), matches);
        let mut count = 0;
        first.retain(|_, matches| {
            let is_needed = count <= limit;
            count += matches.len();
            is_needed
        });
        self.is_full.store(count > limit, Ordering::Relaxed);
    }

    /// Whether enough matches come before `path`, and so before all that lies under it.
    fn is_past(&self, path: &Path) -> bool {
        self.is_full.load(Ordering::Relaxed)
            && self.first.lock().last_key_value().is_some_and(|(last, _)| path > last.as_path())
    }
}

impl Worker<'_> {
    fn visit(&mut self, entry: &DirEntry) -> WalkState {
        let (search, path) = (self.search, entry.path());
        let Some(kind) = entry.file_type() else { return WalkState::Continue };
        if search.cancel.is_cancelled() {
            return WalkState::Quit;
        }
        if self.tally.is_past(path) || !search.is_open(entry, kind.is_dir()) {
            return WalkState::Skip;
        }
        if !kind.is_file() {
            return WalkState::Continue;
        }
        let name = || search.reach.shown(path);
        if !search.query.selects(name, || path.strip_prefix(&search.root.path).unwrap_or(path)) {
            return WalkState::Continue;
        }
        let is_passed = |file: Place| search.policy(&file) <= self.passed;
        if search.screen.is_some() && !search.reach.place(path.to_owned()).is_some_and(is_passed) {
            self.tally.held_back.fetch_add(1, Ordering::Relaxed);
            return WalkState::Continue;
        }
        let (limit, mut matches) = (search.args.max_results, Vec::new());
        let name = || name().to_string_lossy().into_owned();
        if search.query.names.as_ref().is_some_and(|names| names.is_match(&name())) {
            matches.push(Match::Name { path: name() });
        }
        if search.args.target != Target::Name {
            let collect = sinks::Lossy(|line, found| {
                let text = text::excerpt(found.trim_end(), MAX_LINE_CHARS).into_owned();
                matches.push(Match::Content { path: name(), line, text });
                Ok(matches.len() <= limit)
            });
            if self.open(path).and_then(|file| self.searcher.search_reader(&self.matcher, file, collect)).is_err() {
                self.tally.unread.fetch_add(1, Ordering::Relaxed);
            }
        }
        if !matches.is_empty() {
            self.tally.add(path, matches, limit);
        }
        WalkState::Continue
    }

    /// Follows no link, and does not wait for a named pipe, in case one has taken the file's place.
    fn open(&mut self, path: &Path) -> io::Result<File> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let known = self.folder.take().filter(|(known, _)| known.as_os_str() == parent.as_os_str());
        let (_, folder) = self.folder.insert(match known {
            Some(known) => known,
            None => (parent.to_owned(), open_folder(parent, false)?),
        });
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&*folder, name, flags, Mode::empty())?.into())
    }
}
