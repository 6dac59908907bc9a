//! Turns a panic under a read or a write into an error. redb trusts its pages and may panic on a damaged one, which
//! is reported as damage. A panic in the closure that uses the store is a bug, and fails only that read or change.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use crate::{Error, Result};

/// Whose code a thread is running. A panic leaves it as it is, so whoever catches that knows where it came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Running {
    Caller,
    Redb,
    RedbAfterPanic,
}

thread_local! {
    static RUNNING: Cell<Running> = const { Cell::new(Running::Caller) };
}

/// What a panic means, for a program's panic hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Panic {
    Bug,
    /// It will be returned as [`Error::Damaged`], and need not be printed.
    Damage,
    /// redb's clean-up met the damage too, so the process aborts once the hook returns.
    FatalDamage,
}

impl Panic {
    /// Classifies the panic that has just begun on this thread. Call it once for each.
    pub fn classify() -> Self {
        match RUNNING.get() {
            Running::Caller => Self::Bug,
            Running::Redb => {
                RUNNING.set(Running::RedbAfterPanic);
                Self::Damage
            }
            Running::RedbAfterPanic => Self::FatalDamage,
        }
    }
}

pub(crate) fn running<T>(code: Running, work: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(code);
    let outcome = work();
    RUNNING.set(outer);
    outcome
}

/// Runs redb on the file at `path`.
pub(crate) fn catch_damage<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    running(Running::Redb, || panic::catch_unwind(AssertUnwindSafe(work)))
        .unwrap_or_else(|panic| Err(Error::damaged(path, format!("a page makes no sense: {}", message(&*panic)))))
}

/// Runs a caller's closure. A panic from redb under it goes on to [`catch_damage`].
pub(crate) fn catch_bug<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    running(Running::Caller, || {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| match RUNNING.get() {
            Running::Caller => Err(Error::Bug(message(&*panic).to_owned())),
            Running::Redb | Running::RedbAfterPanic => panic::resume_unwind(panic),
        })
    })
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no reason given")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under_a_read(closure: impl FnOnce() -> Result<()>) -> Error {
        catch_damage(Path::new("store"), || catch_bug(closure)).unwrap_err()
    }

    #[test]
    fn a_panic_is_blamed_on_the_code_that_was_running() {
        assert!(matches!(under_a_read(|| running(Running::Redb, || panic!("page"))), Error::Damaged { .. }));
        let in_a_visitor = || running(Running::Redb, || running(Running::Caller, || panic!("oops")));
        assert!(matches!(under_a_read(in_a_visitor), Error::Bug(text) if text == "oops"));
        assert_eq!(Panic::classify(), Panic::Bug);
        let twice = running(Running::Redb, || [Panic::classify(), Panic::classify()]);
        assert_eq!(twice, [Panic::Damage, Panic::FatalDamage]);
    }
}
