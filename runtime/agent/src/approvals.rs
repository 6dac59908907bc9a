//! What can be decided about a call, and the approvals that people gave for the rest of a session.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use demiurge_store::Verdict;
use demiurge_surface::Core;
use parking_lot::Mutex;

use crate::front_end::Approval;

const KEPT_FOR: Duration = Duration::from_secs(8 * 60 * 60);

/// None outlasts the process or an edit of its core.
#[derive(Default)]
pub(crate) struct SessionApprovals(Mutex<HashMap<ApprovalKey, (Instant, Weak<Core>)>>);

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ApprovalKey {
    pub session: String,
    pub sender: String,
    pub caller: String,
    pub tool: String,
    pub call: String,
}

impl SessionApprovals {
    pub fn holds(&self, key: &ApprovalKey, core: &Arc<Core>) -> bool {
        self.0.lock().get(key).is_some_and(|(given, of)| given.elapsed() < KEPT_FOR && of.as_ptr() == Arc::as_ptr(core))
    }

    pub fn keep(&self, key: ApprovalKey, core: &Arc<Core>) {
        let mut all = self.0.lock();
        all.retain(|_, (given, of)| given.elapsed() < KEPT_FOR && of.strong_count() > 0);
        all.insert(key, (Instant::now(), Arc::downgrade(core)));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Automatic,
    Forbidden,
    ApprovedAhead,
    ApprovedEarlier,
    Approved,
    Refused,
    Unanswered,
}

impl Decision {
    /// How the audit records it.
    pub fn verdict(self) -> (Verdict, Option<&'static str>) {
        match self {
            Self::Automatic => (Verdict::Allowed, None),
            Self::Forbidden => (Verdict::Denied, Some("its approval policy is deny")),
            Self::ApprovedAhead => (Verdict::Approved, Some("approved ahead of the turn")),
            Self::ApprovedEarlier => (Verdict::Approved, Some("approved earlier in the session")),
            Self::Approved => (Verdict::Approved, None),
            Self::Refused => (Verdict::Refused, None),
            Self::Unanswered => (Verdict::Refused, Some("nobody could be asked")),
        }
    }

    /// What the caller is told, if the call is not to run.
    pub fn refusal(self, tool: &str) -> Option<String> {
        let (why, next) = match self {
            Self::Forbidden => ("the operator's approval policy denies it", "Do not try it again; do without it."),
            Self::Refused => {
                ("the user refused approval", "Do not try it again or work around it; ask what they want instead.")
            }
            Self::Unanswered => (
                "it needs approval, and nobody was there to give it",
                "Do without it, and say in your reply what was left undone.",
            ),
            _ => return None,
        };
        Some(format!("This call of `{tool}` did not run: {why}. {next}"))
    }
}

impl From<Approval> for Decision {
    fn from(answer: Approval) -> Self {
        match answer {
            Approval::Once | Approval::Session => Self::Approved,
            Approval::Refused => Self::Refused,
            Approval::Unavailable => Self::Unanswered,
        }
    }
}
