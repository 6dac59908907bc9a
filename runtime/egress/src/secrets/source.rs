//! Secrets that are kept elsewhere: in a file, or by a program such as a password manager.

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use demiurge_surface::files;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::VALUE_LIMIT;

/// Long enough for a person to unlock a password manager.
const COMMAND_TIME: Duration = Duration::from_secs(30);
/// How soon a command that failed is run again.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How long past its time a value may still be used, while the command runs again beside the work.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// It is read at each use.
    File(PathBuf),
    /// A program and its arguments, which no shell sees. What it prints holds for `refresh_seconds`.
    Command { words: Vec<String>, refresh_seconds: u32 },
}

/// What each command last gave, by its secret's name. A command runs under the lock of its own entry.
#[derive(Default)]
pub(super) struct Outputs(Mutex<HashMap<String, Arc<Mutex<Option<Output>>>>>);

struct Output {
    value: Result<SecretString, String>,
    /// None while the command is running again.
    expires: Option<Instant>,
}

impl Outputs {
    /// A secret in steady use is refreshed beside the work. After a pause the work waits, since the old value may have
    /// been revoked long ago.
    pub fn value(&self, name: &str, source: &Source) -> Result<SecretString, String> {
        let Source::Command { refresh_seconds, .. } = *source else { return source.read() };
        let output = move |source: &Source| {
            let value = source.read();
            let holds = if value.is_ok() { Duration::from_secs(refresh_seconds.into()) } else { RETRY_AFTER };
            Output { value, expires: Some(Instant::now() + holds) }
        };
        let entry = self.0.lock().entry(name.into()).or_default().clone();
        let mut known = entry.lock();
        known.take_if(|known| known.expires.is_some_and(|expires| expires + GRACE < Instant::now()));
        let known = known.get_or_insert_with(|| output(source));
        if known.expires.is_some_and(|expires| expires <= Instant::now()) {
            let (entry, source) = (entry.clone(), source.clone());
            let again = std::thread::Builder::new().spawn(move || {
                let fresh = output(&source);
                *entry.lock() = Some(fresh);
            });
            known.expires = known.expires.filter(|_| again.is_err());
        }
        known.value.clone()
    }
}

impl Source {
    /// The error reads on from the source, and quotes nothing that it holds or printed.
    pub(super) fn read(&self) -> Result<SecretString, String> {
        let bytes = match self {
            Self::File(path) => read_file(path)?,
            Self::Command { words, .. } => run(words)?,
        };
        if bytes.len() > VALUE_LIMIT {
            return Err("it gives more than the limit of 64 KiB for a secret".into());
        }
        let text = files::plain(std::str::from_utf8(&bytes).map_err(|_| "it does not give UTF-8 text")?);
        Some(text.trim()).filter(|text| !text.is_empty()).map(SecretString::from).ok_or("it gives nothing".into())
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    // Opening a named pipe would wait for ever.
    if !path.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a file".into());
    }
    files::read_start(path, VALUE_LIMIT).map_err(|error| error.to_string())
}

/// Its errors go where ours do, since a password manager explains itself there.
fn run(words: &[String]) -> Result<Vec<u8>, String> {
    let (program, arguments) = words.split_first().ok_or("it is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("it cannot be started: {error}"))?;
    let (deadline, (sender, receiver)) = (Instant::now() + COMMAND_TIME, mpsc::channel());
    let output = child.stdout.take();
    _ = std::thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let read = output.map(|output| output.take(VALUE_LIMIT as u64 + 1).read_to_end(&mut bytes));
        _ = sender.send(read.and_then(Result::ok).map(|_| bytes));
    });
    let printed = receiver.recv_timeout(COMMAND_TIME).ok().flatten();
    let is_whole = printed.as_ref().is_some_and(|bytes| bytes.len() <= VALUE_LIMIT);
    while is_whole && Instant::now() < deadline {
        match child.try_wait().map_err(|error| error.to_string())? {
            Some(status) if status.success() => return Ok(printed.unwrap_or_default()),
            Some(status) => return Err(format!("it failed ({status})")),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    _ = child.kill();
    _ = child.wait();
    let late = || format!("it did not end within the limit of {} s", COMMAND_TIME.as_secs());
    printed.filter(|_| !is_whole).ok_or_else(late)
}

/// A command's arguments are left out, as one of them may be a token.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Command { words, .. } => write!(f, "the command `{}`", words.first().map_or("", String::as_str)),
        }
    }
}
