//! Reading the text files that people write, and replacing a file in one step.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::path::Path;

use crate::Fault;

/// The most that a manifest, a prompt or a skill may hold, in bytes.
pub const MANIFEST_LIMIT: usize = 1 << 20;
/// The limit on a Python file. Nothing larger is loaded from a core.
pub const SOURCE_LIMIT: usize = 8 << 20;

pub(crate) fn too_large(path: &Path) -> Fault {
    Fault::new(path, "the file is larger than the manifest limit of 1 MiB").hint("move its bulk to another file")
}

/// Reads a file, or of one that is longer than `limit` just enough to show that.
pub fn read_start(path: &Path, limit: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a UTF-8 file of at most [`MANIFEST_LIMIT`] bytes exactly as it is, for editing.
pub fn read_exact(path: &Path) -> Result<String, Fault> {
    let unreadable = |error| Fault::io(path, "read", &error);
    // Opening a named pipe would wait for ever.
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(Fault::new(path, "this should be a file, and is not"));
    }
    decode(path, read_start(path, MANIFEST_LIMIT).map_err(unreadable)?)
}

/// The text of the file at `path`, of which `bytes` are all, or more than [`MANIFEST_LIMIT`].
pub fn decode(path: &Path, bytes: Vec<u8>) -> Result<String, Fault> {
    if bytes.len() > MANIFEST_LIMIT {
        return Err(too_large(path));
    }
    String::from_utf8(bytes).map_err(|error| {
        let newlines = error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|&&byte| byte == b'\n');
        Fault::new(path, "the file is not UTF-8 text")
            .line(newlines.count() + 1)
            .hint("save it with the UTF-8 encoding")
    })
}

/// Reads as [`read_exact`] does, without a byte-order mark and with `\n` for every line ending.
pub fn read_text(path: &Path) -> Result<String, Fault> {
    read_exact(path).map(|text| plain(&text))
}

/// Without a byte-order mark, and with `\n` for every line ending.
pub fn plain(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Replaces or creates a file, so that a reader or a crash sees the old content or the new, whole.
/// An existing file keeps its permissions, and a link is written through; a new file is private.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Fault> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(Path::new(".")))?;
        if let Ok(existing) = fs::metadata(&target) {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(&target).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(|error| Fault::io(path, "write", &error))
}

/// Waits until no other process holds the lock file at `path`, and holds it until the result is dropped.
pub fn lock(path: &Path) -> std::io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = File::create(path)?;
    file.lock().map(|()| file)
}

/// Options that open or create a file which only its owner can read.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
