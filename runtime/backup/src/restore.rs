//! Putting a backup in place of what a home holds.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use demiurge_egress::encryption::{self, Identity};
use demiurge_store::{Error as StoreError, Store};
use demiurge_surface::{Home, create_private_dir};
use jiff::Timestamp;
use tempfile::TempDir;

use crate::backup::{AUTHORED, BACKUP_FORMAT, DATA, LABEL, SECRETS, STORE, WORKSPACE};
use crate::{Backup, Error, Result};

/// A backup that has been unpacked beside the home's own files and found whole. Nothing has been replaced yet.
pub struct Unpacked {
    pub label: Backup,
    home: Home,
    store: Store,
    folder: TempDir,
}

impl Unpacked {
    /// An encrypted backup is opened with `identity`, or else with the home's own.
    pub fn read(file: &Path, home: &Home, identity: Option<&Path>) -> Result<Self> {
        let runtime = home.runtime_dir();
        let unreadable = |cause: io::Error| match StoreError::io(&runtime, &cause) {
            error @ (StoreError::Full(_) | StoreError::ReadOnly(_)) => Error::Storage(error),
            _ => Error::NotABackup { file: file.into(), cause },
        };
        let source = File::open(file).map_err(|cause| Error::Unreadable { path: file.into(), cause })?;
        let mut source = BufReader::new(source);
        let source: Box<dyn Read> = if encryption::is_encrypted(source.fill_buf().map_err(unreadable)?) {
            let identity = identity.map_or_else(|| Identity::of(home), Identity::read);
            let opened = identity.and_then(|identity| identity.decrypting(source));
            Box::new(opened.map_err(|cause| Error::Encrypted { file: file.into(), cause })?)
        } else {
            Box::new(source)
        };
        let mut archive = tar::Archive::new(zstd::Decoder::new(source).map_err(unreadable)?);
        let mut entries = archive.entries().map_err(unreadable)?;
        let label = read_label(&mut entries).map_err(unreadable)?;
        if label.format > BACKUP_FORMAT {
            return Err(Error::Newer(file.into()));
        }

        let folder = create_private_dir(&runtime)
            .and_then(|()| demiurge_surface::scratch_dir(&runtime))
            .map_err(|error| Error::io(&runtime, &error))?;
        for entry in entries {
            entry.and_then(|mut entry| entry.unpack_in(folder.path())).map_err(unreadable)?;
        }
        // The checksum of the whole comes last, after the end of the archive.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(unreadable)?;
        let copy = folder.path().join(STORE);
        if !copy.canonicalize().is_ok_and(|real| real == demiurge_surface::real_path(folder.path()).join(STORE)) {
            return Err(unreadable(io::Error::other("it holds no store")));
        }
        let store =
            Store::open(copy).and_then(|store| store.verify().map(|()| store)).map_err(|error| match error {
                StoreError::Damaged { cause, .. } => unreadable(io::Error::other(cause)),
                error => error.into(),
            })?;
        Ok(Self { label, home: home.clone(), store, folder })
    }

    /// Replaces each part of the home in one step, and returns the folder that keeps what was there, if anything was.
    /// After a crash in between, restoring again finishes the job.
    pub fn restore(self) -> Result<Option<PathBuf>> {
        let stamp = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
        let kept = self.home.runtime_dir().join("replaced").join(stamp);
        let _lock = self.home.lock()?;
        self.restore_store(&kept.join(STORE))?;
        let extras = self.label.extras;
        let parts = [(true, AUTHORED), (true, DATA), (extras.secrets, SECRETS), (extras.workspace, WORKSPACE)];
        for part in parts.into_iter().filter(|(held, _)| *held).flat_map(|(_, parts)| parts) {
            let live = self.home.root().join(part);
            replace(&self.folder.path().join(part), &live, &kept.join(part))
                .map_err(|error| Error::io(&live, &error))?;
        }
        let workspace = self.home.workspace_dir();
        create_private_dir(&workspace).map_err(|error| Error::io(&workspace, &error))?;
        Ok(kept.exists().then_some(kept))
    }

    fn restore_store(&self, kept: &Path) -> Result<()> {
        let live = self.home.store_path();
        if live.exists() {
            make_room(kept).map_err(|error| Error::io(kept, &error))?;
            match Store::open(&live).and_then(|store| store.copy_to(kept)) {
                Err(StoreError::Damaged { .. }) => fs::rename(&live, kept).map_err(|error| Error::io(&live, &error))?,
                copied => copied?,
            }
        }
        Ok(Store::open(&live)?.restore_from(&self.store)?)
    }
}

fn read_label(entries: &mut tar::Entries<'_, impl Read>) -> io::Result<Backup> {
    match entries.next().transpose()? {
        Some(entry) if entry.path()? == Path::new(LABEL) => Ok(serde_json::from_reader(entry.take(1 << 20))?),
        _ => Err(io::Error::other("it has no label")),
    }
}

/// Puts `new` at `live`, or nothing if there is no `new`, and what was there at `kept`.
fn replace(new: &Path, live: &Path, kept: &Path) -> io::Result<()> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if !exists(live) {
        return if exists(new) { fs::rename(new, live) } else { Ok(()) };
    }
    make_room(kept)?;
    if exists(new) {
        // By way of `kept`, so that what was live is at no moment in a folder that gets cleaned up.
        fs::rename(new, kept)?;
        exchange(kept, live)
    } else {
        fs::rename(live, kept)
    }
}

/// In one step where the file system can, so that a running gateway never finds the path empty.
fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    let aside = one.with_added_extension("new");
    fs::rename(one, &aside)?;
    fs::rename(other, one)?;
    fs::rename(&aside, other)
}

fn make_room(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_private_dir)
}
