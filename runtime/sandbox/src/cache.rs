//! The per-user cache of machine code and bytecode. Whatever is missing or damaged in it is made again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// An entry that is older than this is removed when the interpreter is next compiled.
const STALE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone)]
pub(crate) struct Cache {
    folder: PathBuf,
    is_mappable: Arc<AtomicBool>,
}

/// The name of the entry that is made from these parts.
pub(crate) fn key(kind: &str, parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part);
    }
    format!("{}.{kind}", hasher.finalize())
}

impl Cache {
    pub fn new(folder: PathBuf) -> Cache {
        Cache { folder, is_mappable: Arc::new(true.into()) }
    }

    /// True until one of its files could be read but not mapped as code.
    pub fn is_mappable(&self) -> bool {
        self.is_mappable.load(Ordering::Relaxed)
    }

    pub fn note_unmappable(&self) {
        if self.is_mappable.swap(false, Ordering::Relaxed) {
            let folder = self.folder.display();
            tracing::info!(
                "the cache at {folder} cannot be mapped as code, as on a noexec mount, so it is read into memory"
            );
        }
    }

    /// A small entry, which starts with the hash of the rest.
    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let stored = fs::read(self.folder.join(key)).ok()?;
        let (hash, content) = stored.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (blake3::hash(content) == *hash).then(|| content.to_vec())
    }

    pub fn write(&self, key: &str, content: &[u8]) {
        self.replace(key, &[blake3::hash(content).as_bytes(), content].concat(), false);
    }

    /// The path of a large entry that is as it was written. Its hash is checked again only if the file has been touched.
    pub fn verified(&self, key: &str) -> Option<PathBuf> {
        let path = self.folder.join(key);
        let seal = self.read(&seal_key(key))?;
        let (hash, stamp) = seal.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        if stamp != stamp_of(&path).ok()?.as_bytes() {
            let now = blake3::Hasher::new().update_reader(File::open(&path).ok()?).ok()?.finalize();
            (now == *hash).then(|| self.seal(key, now))?;
        }
        Some(path)
    }

    pub fn write_large(&self, key: &str, content: &[u8]) {
        if self.replace(key, content, true) {
            self.seal(key, blake3::hash(content));
        }
    }

    /// Keeps other processes from compiling the same thing at the same time, where the cache can be written at all.
    pub fn lock(&self) -> Option<File> {
        self.lock_for("interpreter")
    }

    /// The same for other work, which need not wait for the interpreter.
    pub fn lock_for(&self, work: &str) -> Option<File> {
        self.create().ok()?;
        File::create(self.folder.join(format!("{work}.lock"))).ok().filter(|file| file.lock().is_ok())
    }

    /// The key and the age of each entry of one kind.
    pub fn entries(&self, kind: &str) -> Vec<(String, Duration)> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let of_kind = entries.filter(|entry| Path::new(&entry.file_name()).extension().is_some_and(|end| end == kind));
        of_kind.filter_map(|entry| Some((entry.file_name().into_string().ok()?, age(&entry)))).collect()
    }

    pub fn remove(&self, key: &str) {
        // One that stays costs only its space.
        let _ = (fs::remove_file(self.folder.join(key)), fs::remove_file(self.folder.join(seal_key(key))));
    }

    pub fn remove_stale(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if age(&entry) > STALE {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn seal(&self, key: &str, hash: blake3::Hash) {
        if let Ok(stamp) = stamp_of(&self.folder.join(key)) {
            self.write(&seal_key(key), &[hash.as_bytes(), stamp.as_bytes()].concat());
        }
    }

    fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    fn replace(&self, key: &str, content: &[u8], durably: bool) -> bool {
        let attempt = || -> io::Result<()> {
            self.create()?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            // Linux caches one large write in pages of 2 MiB, and then maps a whole one for each byte that is touched.
            content.chunks(16 << 10).try_for_each(|chunk| file.write_all(chunk))?;
            if durably {
                file.as_file().sync_all()?;
            }
            file.persist(self.folder.join(key))?;
            Ok(())
        };
        let Err(error) = attempt() else { return true };
        static WARNED: std::sync::Once = std::sync::Once::new();
        WARNED.call_once(|| {
            let folder = self.folder.display();
            tracing::warn!(
                "cannot write the cache at {folder}: {error}. Each start will compile again; set DEMIURGE_CACHE_DIR"
            );
        });
        false
    }
}

fn age(entry: &fs::DirEntry) -> Duration {
    entry.metadata().and_then(|about| about.modified()).ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

fn seal_key(key: &str) -> String {
    format!("{key}.seal")
}

/// Any write to a file moves its change time, which cannot be set back.
fn stamp_of(path: &Path) -> io::Result<String> {
    let about = fs::metadata(path)?;
    Ok(format!("{} {} {} {}", about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_entry_counts_as_missing() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().to_owned());
        cache.write("small", b"bytecode");
        cache.write_large("large", b"machine code");
        assert_eq!(cache.read("small").unwrap(), b"bytecode");
        assert!(cache.verified("large").is_some());

        for name in ["small", "large"] {
            let mut content = fs::read(folder.path().join(name)).unwrap();
            content.push(0);
            fs::write(folder.path().join(name), content).unwrap();
        }
        assert_eq!((cache.read("small"), cache.verified("large")), (None, None));
    }

    #[test]
    fn a_copied_cache_is_still_good() {
        let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        Cache::new(first.path().to_owned()).write_large("large", b"machine code");
        for entry in fs::read_dir(first.path()).unwrap().flatten() {
            fs::copy(entry.path(), second.path().join(entry.file_name())).unwrap();
        }
        assert!(Cache::new(second.path().to_owned()).verified("large").is_some());
    }
}
