//! Why a revision could not be read, made or switched to.

use std::io;
use std::path::{Path, PathBuf};

use demiurge_surface::Fault;
use demiurge_surface::consent::ConsentError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("revisions need the `git` program, which is not on PATH. Install Git; all else works without it")]
    NoGit,
    #[error("`git {command}` failed in {}: {cause}", repository.display())]
    Git { command: String, repository: PathBuf, cause: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error(transparent)]
    Consent(#[from] ConsentError),
    #[error("{} holds more than the {limit} MiB that a revision can. Move large files to a core's data/ folder", path.display())]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{0} may hold a secret, and is not YAML from which that can be left out. Mend the file, then save again")]
    Unmaskable(String),
    #[error("{0} is or holds something that revisions do not keep, and would be lost. Move it away first")]
    InTheWay(String),
    #[error("there is no revision yet. Make the first with `demiurge core save`")]
    NoRevision,
    #[error("`{0}` is not an earlier revision. `demiurge core versions` lists them")]
    UnknownRevision(String),
    #[error("there is no evolve run `{0}`. `demiurge core status` lists the open ones")]
    UnknownRun(String),
    #[error(
        "the agents tree has unsaved edits. Keep them with `demiurge core save`, or drop them with `demiurge core discard`"
    )]
    Unsaved,
    #[error("the live agents tree has changed since this was prepared, so it is stale. Discard it and start again")]
    Stale,
    #[error("the live agents tree is already the same as that")]
    NoChange,
    #[error("a gate failed, and nothing was changed:\n{0}")]
    GateFailed(String),
    #[error("this changes what the agent may do, so it needs the token from a person's review. Nothing was changed")]
    TokenNeeded,
    #[error("that token is not for this content, which may have changed since. Review it again. Nothing was changed")]
    WrongToken,
}

pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}
