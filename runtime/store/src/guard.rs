//! redb trusts its pages and may panic on a damaged one. This turns that into an error that says what to do.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use crate::{Error, Result};

thread_local! {
    /// How many panics there have been inside the guard that this thread is in.
    static PANICS: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(crate) fn guarded<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    // A hook cannot be set while unwinding, which is when a store may well be dropped.
    if !std::thread::panicking() {
        HOOK.call_once(quieten);
    }
    let outer = PANICS.replace(Some(0));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    PANICS.set(outer);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::damaged(path, format!("a page makes no sense: {}", text.unwrap_or("no reason given"))))
    })
}

fn quieten() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match PANICS.get() {
        None => report(panic),
        Some(0) => PANICS.set(Some(1)),
        // A second panic, from redb's clean-up after the first, would abort the process without a word.
        Some(_) => {
            tracing::error!("{}", Error::damaged(Path::new("in this home"), "a page makes no sense"));
            std::process::exit(1);
        }
    }));
}
