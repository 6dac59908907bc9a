//! Writing a backup: one `.tar.zst` file, which may be encrypted with age, and the parts of a home that go in it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use demiurge_egress::encryption::{self, Recipient};
use demiurge_store::Store;
use demiurge_surface::{Home, files};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const BACKUP_FORMAT: u32 = 1;
/// The first entry of the archive.
pub(crate) const LABEL: &str = "backup.json";
pub(crate) const STORE: &str = "runtime/store.redb";

/// What commands change together, and so is read and replaced under the home's lock.
pub(crate) const AUTHORED: &[&str] =
    &["config.yaml", "agents", ".core.git", ".core-ignore", "runtime/consent.json", "runtime/withheld.json"];
pub(crate) const DATA: &[&str] =
    &["runtime/session-files", "runtime/data", "runtime/site-packages", "runtime/environments", "runtime/wheels"];
pub(crate) const SECRETS: &[&str] = &[".env", "runtime/secrets.json"];
pub(crate) const WORKSPACE: &[&str] = &["workspace"];

/// What a backup holds only when asked.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extras {
    pub secrets: bool,
    pub workspace: bool,
}

/// The label of a backup.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Backup {
    pub format: u32,
    pub created: Timestamp,
    #[serde(flatten)]
    pub extras: Extras,
}

impl Backup {
    /// Writes a backup of `home` to `file`, which appears whole or not at all, readable by its owner alone. With
    /// `recipients`, it is encrypted to them.
    pub fn write(home: &Home, extras: Extras, recipients: &[Recipient], file: &Path) -> Result<Self> {
        let failed = |error| Error::io(file, &error);
        let label = Self { format: BACKUP_FORMAT, created: Timestamp::now(), extras };
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let scratch = demiurge_surface::scratch_dir(folder).map_err(failed)?;
        let draft = scratch.path().join("archive");
        let (store, output) = (Store::open(home.store_path())?, files::private().open(&draft).map_err(failed)?);
        let own = [scratch.path(), file].map(demiurge_surface::real_path);
        let output = if recipients.is_empty() {
            label.pack(home, (&store, scratch.path()), (output, file), own)?
        } else {
            // The copy of the store is in the clear, so it stays in the home and never reaches the backup's disk.
            let runtime = home.runtime_dir();
            let private = demiurge_surface::scratch_dir(&runtime).map_err(|error| Error::io(&runtime, &error))?;
            let output = encryption::encrypting(recipients, output).map_err(failed)?;
            label.pack(home, (&store, private.path()), (output, file), own)?.finish().map_err(failed)?
        };
        output.sync_all().map_err(failed)?;
        fs::rename(&draft, file).and_then(|()| File::open(folder)?.sync_all()).map_err(failed)?;
        Ok(label)
    }

    /// Writes the archive to `output`, which will become `file`. The store is copied by way of `scratch`.
    fn pack<W: Write>(
        &self,
        home: &Home,
        (store, scratch): (&Store, &Path),
        (output, file): (W, &Path),
        own: [PathBuf; 2],
    ) -> Result<W> {
        let (failed, copy) = (|error| Error::io(file, &error), scratch.join("store"));
        store.copy_to(&copy)?;
        let mut encoder = zstd::Encoder::new(output, 0).map_err(failed)?;
        encoder.include_checksum(true).map_err(failed)?;
        let mut archive =
            Archive { tar: tar::Builder::new(encoder), home: home.root(), file, own, extras: self.extras };
        archive.add_label(self).map_err(failed)?;
        archive.tar.append_path_with_name(&copy, STORE).map_err(failed)?;
        let lock = home.lock()?;
        archive.add_all(AUTHORED)?;
        drop(lock);
        for (wanted, parts) in [(true, DATA), (self.extras.secrets, SECRETS), (self.extras.workspace, WORKSPACE)] {
            archive.add_all(if wanted { parts } else { &[] })?;
        }
        archive.tar.into_inner().and_then(|encoder| encoder.finish()).map_err(failed)
    }
}

struct Archive<'a, W: Write> {
    tar: tar::Builder<W>,
    home: &'a Path,
    file: &'a Path,
    /// The backup's own files, which may lie inside what it takes in.
    own: [PathBuf; 2],
    extras: Extras,
}

impl<W: Write> Archive<'_, W> {
    fn add_label(&mut self, label: &Backup) -> io::Result<()> {
        let json = serde_json::to_vec(label)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(json.len() as u64);
        header.set_mode(0o600);
        self.tar.append_data(&mut header, LABEL, json.as_slice())
    }

    fn add_all(&mut self, parts: &[&str]) -> Result<()> {
        let (own, secrets) = (self.own.clone(), self.extras.secrets);
        let is_left_out =
            |path: &Path| own.iter().any(|own| own == path) || (!secrets && demiurge_surface::is_secret_copy(path));
        for part in parts {
            let root = self.home.join(part);
            let walk = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter();
            for entry in walk.filter_entry(|entry| !is_left_out(entry.path())) {
                let (path, added) = match entry {
                    Ok(entry) => (entry.path().to_owned(), self.add(entry.path(), entry.depth() == 0)),
                    Err(error) => (error.path().unwrap_or(&root).to_owned(), Err(error.into())),
                };
                match added {
                    // A running gateway may remove a file at any moment.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        return Err(Error::Unreadable { path, cause: error });
                    }
                    added => added.map_err(|error| Error::io(self.file, &error))?,
                }
            }
        }
        Ok(())
    }

    /// A part that is itself a link, such as an `agents` kept elsewhere, is followed. A link inside one stays a link.
    fn add(&mut self, path: &Path, follow: bool) -> io::Result<()> {
        let name = path.strip_prefix(self.home).map_err(io::Error::other)?;
        let metadata = if follow { path.metadata()? } else { path.symlink_metadata()? };
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&metadata);
        if metadata.is_symlink() {
            self.tar.append_link(&mut header, name, path.read_link()?)
        } else if metadata.is_dir() {
            self.tar.append_data(&mut header, name, io::empty())
        } else if metadata.is_file() {
            // The header holds the size, so a file that changes meanwhile must still yield exactly that much.
            let mut file = File::open(path)?;
            let size = file.seek(io::SeekFrom::End(0))?;
            file.rewind()?;
            header.set_size(size);
            self.tar.append_data(&mut header, name, file.chain(io::repeat(0)).take(size))
        } else {
            Ok(())
        }
    }
}
