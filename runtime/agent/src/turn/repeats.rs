//! Notices a model that makes the same failing call again and again, with nothing in between that could help it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// After this many failures the call is no longer run.
const MOST_FAILURES: u32 = 3;
/// A model that has been told so this often will not come round, and its turn ends.
const MOST_STOPS: u32 = 3;

/// A tool's name with its arguments, whatever their spacing and order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CallKey(blake3::Hash);

impl CallKey {
    pub fn of(tool: &str, written: &str) -> Self {
        let sorted = serde_json::from_str(written).map(|mut arguments: Value| {
            arguments.sort_all_objects();
            arguments.to_string()
        });
        Self(blake3::hash(format!("{tool}\0{}", sorted.as_deref().unwrap_or(written)).as_bytes()))
    }
}

/// The model's calls in one turn.
#[derive(Default)]
pub(super) struct Repeats {
    /// Since the last call that could have changed an outcome. A call that is stopped counts as a failure too.
    failures: HashMap<CallKey, u32>,
    succeeded: HashSet<CallKey>,
}

impl Repeats {
    /// What the model is told in place of a result, if this call is not to run again.
    pub fn refusal(&self, call: CallKey) -> Option<String> {
        self.failures.get(&call).is_some_and(|failures| *failures >= MOST_FAILURES).then(|| {
            format!(
                "This call was stopped and not run: the same call has already failed {MOST_FAILURES} times, and \
                 repeating it will fail again. Read its error, then change the arguments or try a different approach. \
                 If you cannot go on, tell the user what is in the way."
            )
        })
    }

    /// A test that fails between edits is not a loop, so a change, or anything new that works, starts the count anew.
    pub fn record(&mut self, call: CallKey, is_error: bool, only_reads: bool) {
        if is_error {
            *self.failures.entry(call).or_default() += 1;
        } else if self.succeeded.insert(call) || !only_reads {
            self.failures.clear();
        } else {
            self.failures.remove(&call);
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.failures.values().any(|failures| *failures >= MOST_FAILURES + MOST_STOPS)
    }
}
