//! Where the store and each session's files lie. A session's id must have passed the store's check.

use std::path::{Path, PathBuf};

use crate::Home;

/// How the id of an attachment starts, and so the name of its file.
pub const ATTACHMENT: &str = "attachment";

/// How the name of a kept copy ends, if the file that was edited may hold credentials.
pub const SECRET_COPY: &str = "secret";

/// Whether `path` is such a copy, which a backup holds only with the other secrets.
pub fn is_secret_copy(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == SECRET_COPY)
        && path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("edits"))
}

/// Whether `path` is an attachment in this session folder, which also holds what slots have written.
pub fn is_attachment(path: &Path, session_dir: &Path) -> bool {
    path.parent() == Some(session_dir)
        && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(ATTACHMENT.as_bytes()))
}

impl Home {
    pub fn store_path(&self) -> PathBuf {
        self.runtime_dir().join("store.redb")
    }

    /// The folder of all of a session's files.
    pub fn session_files(&self, session: &str) -> PathBuf {
        self.runtime_dir().join("session-files").join(session)
    }

    /// The session's folder, where attachments arrive. Its slots can read it.
    pub fn session_dir(&self, session: &str) -> PathBuf {
        self.session_files(session).join("shared")
    }

    /// Copies of the files that the session's file tools changed, in a folder for each turn. No guest can read them.
    pub fn edits_dir(&self, session: &str) -> PathBuf {
        self.session_files(session).join("edits")
    }

    /// The host's copies of what the session sent, which no guest can read.
    pub fn artifact_dir(&self, session: &str) -> PathBuf {
        self.session_files(session).join("sent")
    }
}
