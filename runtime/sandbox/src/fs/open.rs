//! What a guest's descriptor stands for, and the streams over it.

use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use cap_std::fs::{Metadata, MetadataExt};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::types::{DescriptorStat, DescriptorType, ErrorCode};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::{Account, Files, Outcome};
use crate::wit::files::LockMode;

const LARGEST_TRANSFER: usize = 1 << 20;

#[derive(Clone)]
pub(super) enum Open {
    /// Resolved again whenever it is used.
    Folder(PathBuf),
    Bytes(PathBuf, Arc<[u8]>),
    File(Arc<OpenFile>),
}

pub(super) struct OpenFile {
    pub file: File,
    pub path: PathBuf,
    pub inode: u64,
    pub readable: bool,
    pub writable: bool,
    pub account: Arc<Account>,
}

/// What `stat` gives. The guest's C library takes the inode number from a separate call.
pub(super) struct Status {
    pub stat: DescriptorStat,
    pub inode: u64,
}

fn hashed(identity: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(identity)
}

pub(super) fn kind(file_type: cap_std::fs::FileType) -> DescriptorType {
    match file_type {
        _ if file_type.is_dir() => DescriptorType::Directory,
        _ if file_type.is_file() => DescriptorType::RegularFile,
        _ if file_type.is_symlink() => DescriptorType::SymbolicLink,
        _ => DescriptorType::Unknown,
    }
}

impl Status {
    pub fn of(about: &Metadata) -> Status {
        let time = |seconds: i64, nanoseconds: i64| {
            Some(Datetime { seconds: seconds.try_into().ok()?, nanoseconds: nanoseconds.try_into().ok()? })
        };
        let stat = DescriptorStat {
            type_: kind(about.file_type()),
            link_count: about.nlink(),
            size: about.len(),
            data_access_timestamp: time(about.atime(), about.atime_nsec()),
            data_modification_timestamp: time(about.mtime(), about.mtime_nsec()),
            status_change_timestamp: time(about.ctime(), about.ctime_nsec()),
        };
        Status { stat, inode: hashed((about.dev(), about.ino())) }
    }

    /// Of a folder that is not on the host, or with a `size`, of such a file.
    pub fn made_up(path: &std::path::Path, size: Option<usize>) -> Status {
        let stat = DescriptorStat {
            type_: if size.is_some() { DescriptorType::RegularFile } else { DescriptorType::Directory },
            link_count: 1,
            size: size.unwrap_or_default() as u64,
            data_access_timestamp: None,
            data_modification_timestamp: None,
            status_change_timestamp: None,
        };
        Status { stat, inode: hashed(path) }
    }
}

impl Open {
    pub fn read(&self, offset: u64, length: u64) -> Outcome<Vec<u8>> {
        let length = length.min(LARGEST_TRANSFER as u64) as usize;
        match self {
            Open::Folder(_) => Err(ErrorCode::IsDirectory),
            Open::Bytes(_, bytes) => {
                let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default();
                Ok(rest[..length.min(rest.len())].to_vec())
            }
            Open::File(open) if !open.readable => Err(ErrorCode::BadDescriptor),
            Open::File(open) => {
                let mut buffer = vec![0; length];
                let count = open.file.read_at(&mut buffer, offset)?;
                buffer.truncate(count);
                Ok(buffer)
            }
        }
    }

    pub fn writable(&self) -> Outcome<&Arc<OpenFile>> {
        match self {
            Open::File(open) if open.writable => Ok(open),
            _ => Err(ErrorCode::BadDescriptor),
        }
    }
}

impl OpenFile {
    /// Charges for the hole that a write past the end leaves, too.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Outcome<()> {
        let hole = offset.saturating_sub(self.file.metadata()?.len());
        self.account.charge(&self.path, hole.saturating_add(bytes.len() as u64))?;
        Ok(self.file.write_all_at(bytes, offset)?)
    }

    /// Stays whole beside other calls that append to the same file.
    fn append(&self, bytes: &[u8]) -> Outcome<()> {
        use rustix::fs::{OFlags, fcntl_setfl};
        self.account.charge(&self.path, bytes.len() as u64)?;
        fcntl_setfl(&self.file, OFlags::APPEND).map_err(io::Error::from)?;
        Ok(io::Write::write_all(&mut &self.file, bytes)?)
    }

    pub fn resize(&self, size: u64) -> Outcome<()> {
        self.account.charge(&self.path, size.saturating_sub(self.file.metadata()?.len()))?;
        Ok(self.file.set_len(size)?)
    }
}

impl Files {
    /// The guest cannot name a descriptor when it locks a file, so of two for one file the later is used.
    pub(super) fn open_file(&self, inode: u64) -> Option<Arc<OpenFile>> {
        self.open.iter().rev().filter_map(|open| open.upgrade()).find(|open| open.inode == inode)
    }

    /// False if another holds the lock.
    pub fn try_lock(&self, inode: u64, mode: LockMode) -> io::Result<bool> {
        let open =
            self.open_file(inode).ok_or_else(|| io::Error::other("only an open file of the host can be locked"))?;
        let locked = match mode {
            LockMode::Shared => open.file.try_lock_shared(),
            LockMode::Exclusive => open.file.try_lock(),
            LockMode::Released => return open.file.unlock().map(|()| true),
        };
        match locked {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

pub(super) struct Reader {
    pub open: Open,
    pub offset: u64,
}

pub(super) struct Writer {
    pub open: Arc<OpenFile>,
    /// None appends.
    pub offset: Option<u64>,
}

fn failed(code: ErrorCode) -> StreamError {
    StreamError::LastOperationFailed(code.into())
}

impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let bytes = self.open.read(self.offset, size as u64).map_err(failed)?;
        if bytes.is_empty() && size > 0 {
            return Err(StreamError::Closed);
        }
        self.offset = self.offset.saturating_add(bytes.len() as u64);
        Ok(bytes.into())
    }
}

impl OutputStream for Writer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let Some(offset) = &mut self.offset else { return self.open.append(&bytes).map_err(failed) };
        self.open.write(*offset, &bytes).map_err(failed)?;
        *offset = offset.saturating_add(bytes.len() as u64);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(LARGEST_TRANSFER)
    }
}

#[async_trait::async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {}
}

#[async_trait::async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {}
}
