//! The command guard: whether a shell command is harmless, needs a person, or is never run.
//!
//! The guard decides about prompts. What an approved command can reach is decided by
//! [confinement](crate::native), and blocking only catches accidents that are plain to see.

mod destructive;
mod harmless;
mod line;
mod read;
#[cfg(test)]
mod tests;

pub use line::Line;

/// What the guard makes of a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It only reads ordinary files in the workspace. This is the command written out again from what the guard
    /// read, so that no shell can understand it differently.
    Harmless(String),
    /// A person must see it, for this reason.
    Prompt(String),
    /// It would wreck the machine, in this way.
    Blocked(&'static str),
}

/// Judges `command`. `is_open` says whether a path, as the command writes it, may be read without asking.
pub fn judge(command: &str, is_open: &dyn Fn(&str) -> bool) -> Verdict {
    if let Some(harm) = destructive::find(command) {
        return Verdict::Blocked(harm);
    }
    match harmless::rewrite(command, is_open) {
        Ok(script) => Verdict::Harmless(script),
        Err(reason) => Verdict::Prompt(reason),
    }
}
