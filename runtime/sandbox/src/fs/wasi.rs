//! `wasi:filesystem` over the guest's tree. It has one preopen, the root.

use std::fs::FileTimes;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cap_std::fs::Metadata;
use wasmtime::component::{HasData, Resource, ResourceTable};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream,
    ErrorCode, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::open::{Open, Reader, Status, Writer};
use super::{Files, normalized};

const LONGEST_PATH: usize = 4096;

pub(crate) struct HasFiles;

pub(crate) struct FilesView<'a> {
    pub files: &'a mut Files,
    pub table: &'a mut ResourceTable,
}

impl HasData for HasFiles {
    type Data<'a> = FilesView<'a>;
}

type Fd = Resource<Descriptor>;
type Listing = std::vec::IntoIter<DirectoryEntry>;

/// The bindings name wasmtime-wasi's own types. The table holds ours, and checks the type on every lookup.
fn retyped<A: 'static, B: 'static>(resource: &Resource<A>) -> Resource<B> {
    Resource::new_own(resource.rep())
}

fn follows(flags: PathFlags) -> bool {
    flags.contains(PathFlags::SYMLINK_FOLLOW)
}

fn file_times(accessed: NewTimestamp, modified: NewTimestamp) -> FileTimes {
    let time = |stamp| match stamp {
        NewTimestamp::NoChange => None,
        NewTimestamp::Now => Some(SystemTime::now()),
        NewTimestamp::Timestamp(at) => SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(at.seconds))?
            .checked_add(Duration::from_nanos(at.nanoseconds.into())),
    };
    let times = time(accessed).map_or(FileTimes::new(), |at| FileTimes::new().set_accessed(at));
    time(modified).map_or(times, |at| times.set_modified(at))
}

impl FilesView<'_> {
    fn get(&self, fd: &Fd) -> FsResult<&Open> {
        Ok(self.table.get(&retyped(fd))?)
    }

    fn path(&self, fd: &Fd, path: &str) -> FsResult<PathBuf> {
        let Open::Folder(folder) = self.get(fd)? else { return Err(ErrorCode::NotDirectory.into()) };
        if folder.as_os_str().len() + path.len() > LONGEST_PATH {
            return Err(ErrorCode::NameTooLong.into());
        }
        Ok(normalized(folder, Path::new(path)))
    }

    fn status(&mut self, fd: &Fd) -> FsResult<Status> {
        Ok(match self.get(fd)?.clone() {
            Open::Folder(path) => self.files.status(path, true)?,
            Open::Bytes(path, bytes) => Status::made_up(&path, Some(bytes.len())),
            Open::File(open) => Status::of(&Metadata::from_file(&open.file)?),
        })
    }

    fn writer(&mut self, fd: &Fd, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let writer: DynOutputStream = Box::new(Writer { open: self.get(fd)?.writable()?.clone(), offset });
        Ok(self.table.push(writer)?)
    }
}

impl preopens::Host for FilesView<'_> {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        Ok(vec![(retyped(&self.table.push(Open::Folder("/".into()))?), "/".into())])
    }
}

impl types::Host for FilesView<'_> {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn filesystem_error_code(&mut self, error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(self.table.get(&error)?.downcast_ref().copied())
    }
}

impl types::HostDescriptor for FilesView<'_> {
    async fn open_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        how: OpenFlags,
        mode: DescriptorFlags,
    ) -> FsResult<Fd> {
        let open = self.files.open(self.path(&fd, &path)?, follows(links), how, mode)?;
        Ok(retyped(&self.table.push(open)?))
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        self.table.delete::<Open>(retyped(&fd))?;
        Ok(())
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let open = self.get(&fd)?.clone();
        open.read(0, 0)?;
        Ok(self.table.push::<DynInputStream>(Box::new(Reader { open, offset }))?)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&fd, Some(offset))
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&fd, None)
    }

    async fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let bytes = self.get(&fd)?.read(offset, length)?;
        let at_end = bytes.is_empty() && length > 0;
        Ok((bytes, at_end))
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        self.get(&fd)?.writable()?.write(offset, &bytes)?;
        Ok(bytes.len() as u64)
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        Ok(self.get(&fd)?.writable()?.resize(size)?)
    }

    async fn advise(&mut self, _: Fd, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        let file = match self.get(&fd)?.clone() {
            Open::Folder(path) => self.files.folder_to_sync(path)?,
            Open::Bytes(..) => None,
            Open::File(open) => Some(open.file.try_clone()?),
        };
        let Some(file) = file else { return Ok(()) };
        Ok(tokio::task::spawn_blocking(move || file.sync_all()).await.map_err(|_| ErrorCode::Io)??)
    }

    async fn sync_data(&mut self, fd: Fd) -> FsResult<()> {
        self.sync(fd).await
    }

    async fn get_flags(&mut self, fd: Fd) -> FsResult<DescriptorFlags> {
        let only_if = |held: bool, flag| if held { flag } else { DescriptorFlags::empty() };
        Ok(match self.get(&fd)? {
            Open::Folder(_) => DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY,
            Open::Bytes(..) => DescriptorFlags::READ,
            Open::File(open) => {
                only_if(open.readable, DescriptorFlags::READ) | only_if(open.writable, DescriptorFlags::WRITE)
            }
        })
    }

    async fn get_type(&mut self, fd: Fd) -> FsResult<DescriptorType> {
        Ok(if matches!(self.get(&fd)?, Open::Folder(_)) {
            DescriptorType::Directory
        } else {
            DescriptorType::RegularFile
        })
    }

    async fn stat(&mut self, fd: Fd) -> FsResult<DescriptorStat> {
        Ok(self.status(&fd)?.stat)
    }

    async fn stat_at(&mut self, fd: Fd, links: PathFlags, path: String) -> FsResult<DescriptorStat> {
        Ok(self.files.status(self.path(&fd, &path)?, follows(links))?.stat)
    }

    async fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        Ok(MetadataHashValue { lower: self.status(&fd)?.inode, upper: 0 })
    }

    async fn metadata_hash_at(&mut self, fd: Fd, links: PathFlags, path: String) -> FsResult<MetadataHashValue> {
        // wasi-libc asks this first and never follows links for it, so the `stat-at` that comes next gives any error.
        let status = self.files.status(self.path(&fd, &path)?, follows(links));
        Ok(MetadataHashValue { lower: status.map_or(0, |status| status.inode), upper: 0 })
    }

    async fn is_same_object(&mut self, a: Fd, b: Fd) -> wasmtime::Result<bool> {
        Ok(self.status(&a).ok().zip(self.status(&b).ok()).is_some_and(|(a, b)| a.inode == b.inode))
    }

    async fn set_times(&mut self, fd: Fd, accessed: NewTimestamp, modified: NewTimestamp) -> FsResult<()> {
        Ok(self.get(&fd)?.writable()?.file.set_times(file_times(accessed, modified))?)
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        _: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        Ok(self.files.set_times(self.path(&fd, &path)?, file_times(accessed, modified))?)
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let listing: Listing = self.files.list(self.path(&fd, ".")?)?.into_iter();
        Ok(retyped(&self.table.push(listing)?))
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.create_folder(self.path(&fd, &path)?)?)
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.remove(self.path(&fd, &path)?, true)?)
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.remove(self.path(&fd, &path)?, false)?)
    }

    async fn rename_at(&mut self, fd: Fd, from: String, other: Fd, to: String) -> FsResult<()> {
        Ok(self.files.rename(self.path(&fd, &from)?, self.path(&other, &to)?)?)
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        Ok(self.files.read_link(self.path(&fd, &path)?)?)
    }

    async fn symlink_at(&mut self, fd: Fd, _target: String, path: String) -> FsResult<()> {
        Err(self.files.refuse_link(&self.path(&fd, &path)?).into())
    }

    async fn link_at(&mut self, _: Fd, _: PathFlags, _target: String, fd: Fd, path: String) -> FsResult<()> {
        Err(self.files.refuse_link(&self.path(&fd, &path)?).into())
    }
}

impl types::HostDirectoryEntryStream for FilesView<'_> {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        Ok(self.table.get_mut::<Listing>(&retyped(&stream))?.next())
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.table.delete::<Listing>(retyped(&stream))?;
        Ok(())
    }
}
