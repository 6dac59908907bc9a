//! Where the store and each session's files lie. A session's id must have passed the store's check.

use std::path::PathBuf;

use crate::Home;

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

    /// The host's copies of what the session sent, which no guest can read.
    pub fn artifact_dir(&self, session: &str) -> PathBuf {
        self.session_files(session).join("sent")
    }
}
