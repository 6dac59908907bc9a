//! Why a command failed: the kind that decides its exit code, the source, and what to try next.

use std::error::Error;

use serde::Serialize;

type Source = Box<dyn Error + Send + Sync>;

pub type CommandResult<T = ()> = Result<T, CommandError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The call was right and the work failed.
    Failed,
    /// The call was wrong.
    Usage,
    /// A question was answered with no, or could not be asked.
    Declined,
}

impl ErrorKind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed | Self::Declined => 1,
            Self::Usage => 2,
        }
    }
}

/// Any error or string converts to a [`ErrorKind::Failed`] with `?`.
#[derive(Debug)]
pub struct CommandError {
    pub kind: ErrorKind,
    /// `None` when the command's own report already says what is wrong.
    source: Option<Source>,
    pub hints: Vec<String>,
}

impl CommandError {
    fn new(kind: ErrorKind, source: Source) -> Self {
        Self { kind, source: Some(source), hints: Vec::new() }
    }

    pub fn failed(source: impl Into<Source>) -> Self {
        Self::new(ErrorKind::Failed, source.into())
    }

    pub fn usage(source: impl Into<Source>) -> Self {
        Self::new(ErrorKind::Usage, source.into())
    }

    pub fn declined(source: impl Into<Source>) -> Self {
        Self::new(ErrorKind::Declined, source.into())
    }

    /// Exit 1 and print nothing more, after a report that lists the faults.
    pub fn reported() -> Self {
        Self { kind: ErrorKind::Failed, source: None, hints: Vec::new() }
    }

    /// The same exit code, for an error that the command has reported itself.
    pub fn silenced(self) -> Self {
        Self { kind: self.kind, ..Self::reported() }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// The source and each of its causes, unless the error was already reported.
    pub fn message(&self) -> Option<String> {
        let source = self.source.as_ref()?;
        let mut message = source.to_string();
        for cause in std::iter::successors(source.source(), |&cause| cause.source()) {
            // Many errors repeat their cause in their own text.
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Some(message)
    }
}

impl<E: Into<Source>> From<E> for CommandError {
    fn from(source: E) -> Self {
        Self::failed(source)
    }
}

/// Adds to a result's error what was being done, or what to do next.
pub trait Explain<T> {
    /// Puts `doing` in front of the message, as in `cannot read x: No such file`.
    fn context(self, doing: impl AsRef<str>) -> CommandResult<T>;
    fn hint(self, hint: impl Into<String>) -> CommandResult<T>;
}

impl<T, E: Into<CommandError>> Explain<T> for Result<T, E> {
    fn context(self, doing: impl AsRef<str>) -> CommandResult<T> {
        self.map_err(|error| {
            let error = error.into();
            let source = error.message().map(|message| format!("{}: {message}", doing.as_ref()).into());
            CommandError { source, ..error }
        })
    }

    fn hint(self, hint: impl Into<String>) -> CommandResult<T> {
        self.map_err(|error| error.into().hint(hint))
    }
}
