//! The operations that take a path.

use std::collections::BTreeMap;
use std::fs::FileTimes;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Metadata, OpenOptions};
use demiurge_grants::is_sensitive_name;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, DescriptorType, DirectoryEntry, ErrorCode, OpenFlags,
};

use super::open::{Open, OpenFile, Status, kind};
use super::resolve::{Entry, Place, Purpose};
use super::{Files, MOST_OPEN_FILES, Outcome, READ_FOLDER, Source, WRITE_FILE, WRITE_FOLDER};
use crate::{Barrier, FileUse, embedded};

/// What a new file or folder costs of the quota, so that empty ones are not free.
const ENTRY_BYTES: u64 = 4096;

impl Files {
    pub(super) fn status(&mut self, path: PathBuf, follow: bool) -> Outcome<Status> {
        match self.resolve(path, follow, if follow { Purpose::Look } else { Purpose::Peek })? {
            (path, Place::Folder) => Ok(Status::made_up(&path, None)),
            (path, Place::Bytes(bytes)) => Ok(Status::made_up(&path, Some(bytes.len()))),
            (_, Place::Host(entry)) => Ok(Status::of(&entry.about.ok_or(ErrorCode::NoEntry)?)),
        }
    }

    pub(super) fn open(&mut self, path: PathBuf, follow: bool, how: OpenFlags, mode: DescriptorFlags) -> Outcome<Open> {
        let writable = mode.contains(DescriptorFlags::WRITE);
        let writing = writable || how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE);
        // `chdir` opens its folder. Listing one is judged when it is listed.
        if !writing && how.contains(OpenFlags::DIRECTORY) && self.is_landmark(&path) {
            return Ok(Open::Folder(path));
        }
        let used = FileUse { writing, is_folder: how.contains(OpenFlags::DIRECTORY) };
        let (path, place) = self.resolve(path, follow, Purpose::Use(used))?;
        let entry = match place {
            Place::Folder => return Ok(Open::Folder(path)),
            Place::Bytes(_) if how.contains(OpenFlags::DIRECTORY) => return Err(ErrorCode::NotDirectory),
            Place::Bytes(bytes) => return Ok(Open::Bytes(path, bytes)),
            Place::Host(entry) => entry,
        };
        self.account.used(&path, used);
        match entry.about.as_ref().map(|about| kind(about.file_type())) {
            Some(_) if how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE) => return Err(ErrorCode::Exist),
            Some(DescriptorType::Directory) if writing => return Err(ErrorCode::IsDirectory),
            Some(DescriptorType::Directory) => return Ok(Open::Folder(path)),
            Some(_) if how.contains(OpenFlags::DIRECTORY) => return Err(ErrorCode::NotDirectory),
            Some(DescriptorType::RegularFile) => {}
            Some(DescriptorType::SymbolicLink) => return Err(ErrorCode::Loop),
            // A pipe, a device or a socket.
            Some(_) => return Err(ErrorCode::NotPermitted),
            None if how.contains(OpenFlags::CREATE) => self.account.charge(&path, ENTRY_BYTES)?,
            None => return Err(ErrorCode::NoEntry),
        }
        self.open.retain(|open| open.strong_count() > 0);
        if self.open.len() >= MOST_OPEN_FILES {
            return Err(ErrorCode::InsufficientMemory);
        }
        let readable = mode.contains(DescriptorFlags::READ) || !writable;
        let mut options = OpenOptions::new();
        options.read(readable).write(writing).follow(FollowSymlinks::No).nonblock(true);
        options.create(how.contains(OpenFlags::CREATE)).truncate(how.contains(OpenFlags::TRUNCATE));
        options.create_new(how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE));
        let file = entry.parent.open_with(&entry.name, &options)?.into_std();
        let inode = Status::of(&Metadata::from_file(&file)?).inode;
        let open = Arc::new(OpenFile { file, path, inode, readable, writable, account: self.account.clone() });
        self.open.push(Arc::downgrade(&open));
        Ok(Open::File(open))
    }

    pub(super) fn list(&mut self, path: PathBuf) -> Outcome<Vec<DirectoryEntry>> {
        let mut names = BTreeMap::new();
        let (path, place) = self.resolve(path, true, Purpose::Use(READ_FOLDER))?;
        if let Place::Host(folder) = place {
            for entry in folder.parent.open_dir_nofollow(&folder.name)?.entries()? {
                let entry = entry?;
                let name = entry.file_name().into_string().ok();
                if let Some(name) = name.filter(|name| !(folder.hides_sensitive && is_sensitive_name(name))) {
                    names.insert(name, kind(entry.file_type()?));
                }
            }
        } else if path.starts_with(super::resolve::STANDARD_LIBRARY) {
            let listed = embedded::list(path.to_string_lossy().trim_start_matches('/'));
            names.extend(listed.into_iter().map(|(name, is_folder)| (name.to_owned(), folder_or_file(is_folder))));
        }
        for mount in &self.mounts {
            let Some(name) = mount.at.strip_prefix(&path).ok().and_then(|below| below.iter().next()) else { continue };
            let is_file = mount.at.parent() == Some(&path)
                && match &mount.source {
                    Source::Host { base, below, .. } => base.join(below.join("/")).is_file(),
                    source => matches!(source, Source::Bytes(_)),
                };
            names.entry(name.to_string_lossy().into_owned()).or_insert(folder_or_file(!is_file));
        }
        Ok(names.into_iter().map(|(name, type_)| DirectoryEntry { type_, name }).collect())
    }

    pub(super) fn read_link(&mut self, path: PathBuf) -> Outcome<String> {
        let (_, Place::Host(entry)) = self.resolve(path, false, Purpose::Peek)? else { return Err(ErrorCode::Invalid) };
        let target = entry.parent.read_link_contents(&entry.name)?;
        target.into_os_string().into_string().map_err(|_| ErrorCode::IllegalByteSequence)
    }

    pub(super) fn create_folder(&mut self, path: PathBuf) -> Outcome<()> {
        if self.is_database_lock(&path) {
            return self.lock_database(path);
        }
        // So that `mkdir(parents=True, exist_ok=True)` passes through folders that the guest cannot write.
        if self.status(path.clone(), false).is_ok() {
            return Err(ErrorCode::Exist);
        }
        let (path, entry) = self.changeable(path, WRITE_FOLDER)?;
        self.account.charge(&path, ENTRY_BYTES)?;
        Ok(entry.parent.create_dir(&entry.name)?)
    }

    pub(super) fn remove(&mut self, path: PathBuf, is_folder: bool) -> Outcome<()> {
        if is_folder && self.unlock_database(&path) {
            return Ok(());
        }
        let (_, Entry { parent, name, .. }) = self.changeable(path, WRITE_FILE)?;
        Ok(if is_folder { parent.remove_dir(name) } else { parent.remove_file(name) }?)
    }

    pub(super) fn rename(&mut self, from: PathBuf, to: PathBuf) -> Outcome<()> {
        let ((path, from), (target, to)) = (self.changeable(from, WRITE_FILE)?, self.changeable(to, WRITE_FILE)?);
        // Moving a folder would take what is in it out from under a `deny`, or put it there.
        if from.about.as_ref().is_some_and(Metadata::is_dir) {
            self.account.admit(&path, WRITE_FOLDER, true)?;
            self.account.admit(&target, WRITE_FOLDER, true)?;
        }
        // From another folder, a relative link would point somewhere new.
        if from.about.is_some_and(|about| about.is_symlink()) {
            return Err(self.refuse_link(&path));
        }
        if from.base != to.base {
            return Err(ErrorCode::CrossDevice);
        }
        Ok(from.parent.rename(&from.name, &to.parent, &to.name)?)
    }

    pub(super) fn set_times(&mut self, path: PathBuf, times: FileTimes) -> Outcome<()> {
        let (_, Place::Host(entry)) = self.resolve(path, true, Purpose::Use(WRITE_FILE))? else {
            return Err(ErrorCode::Access);
        };
        let mut options = OpenOptions::new();
        options.read(true).follow(FollowSymlinks::No).nonblock(true);
        Ok(entry.parent.open_with(&entry.name, &options)?.into_std().set_times(times)?)
    }

    /// The host's own handle of a folder, to make a rename in it durable.
    pub(super) fn folder_to_sync(&mut self, path: PathBuf) -> Outcome<Option<std::fs::File>> {
        let (_, Place::Host(entry)) = self.resolve(path, true, Purpose::Use(READ_FOLDER))? else { return Ok(None) };
        Ok(Some(entry.parent.open_dir_nofollow(&entry.name)?.open(".")?.into_std()))
    }

    pub(super) fn refuse_link(&self, path: &Path) -> ErrorCode {
        self.account.refuse(path, WRITE_FILE, Barrier::Link)
    }

    pub(super) fn changeable(&mut self, path: PathBuf, how: FileUse) -> Outcome<(PathBuf, Entry)> {
        match self.resolve(path, false, Purpose::Use(how))? {
            (path, Place::Host(entry)) if !entry.is_top => {
                self.account.used(&path, WRITE_FILE);
                Ok((path, *entry))
            }
            _ => Err(ErrorCode::Busy),
        }
    }
}

fn folder_or_file(is_folder: bool) -> DescriptorType {
    if is_folder { DescriptorType::Directory } else { DescriptorType::RegularFile }
}
