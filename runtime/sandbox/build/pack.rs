//! Packs many small files, each compressed alone, so that the host can read one without the others.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;

pub const LEVEL: i32 = 7;

#[derive(Default)]
pub struct Pack(BTreeMap<String, Vec<u8>>);

impl Pack {
    pub fn add(&mut self, folder: &str, files: impl IntoIterator<Item = (String, PathBuf)>) -> Result<()> {
        for (name, path) in files {
            self.0.insert(format!("{folder}/{name}"), fs::read(path)?);
        }
        Ok(())
    }

    /// The index has a line for each file, in order: its compressed length, a space, and its name.
    pub fn write(&self, index: &Path, pack: &Path) -> Result<()> {
        let (mut lines, mut bytes) = (String::new(), Vec::new());
        for (name, content) in &self.0 {
            let compressed = zstd::bulk::compress(content, LEVEL)?;
            writeln!(lines, "{} {name}", compressed.len())?;
            bytes.extend(compressed);
        }
        fs::write(index, lines)?;
        Ok(fs::write(pack, bytes)?)
    }
}

/// The files below `folder` by their relative names, in order, without hidden files and Python's caches.
pub fn files_below(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name == "__pycache__" {
            continue;
        }
        if entry.path().is_dir() {
            files
                .extend(files_below(&entry.path())?.into_iter().map(|(below, path)| (format!("{name}/{below}"), path)));
        } else {
            files.push((name, entry.path()));
        }
    }
    files.sort();
    Ok(files)
}
