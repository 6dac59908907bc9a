//! What can be decided about a call, and what people have approved for longer than one: for a session, or as a rule.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use demiurge_store::Verdict;
use demiurge_surface::Core;
use demiurge_surface::rules::Rule;
use parking_lot::Mutex;

const KEPT_FOR: Duration = Duration::from_secs(8 * 60 * 60);

/// The approvals that people have given, for each loaded core. They end with the process, or when that core is edited
/// by hand.
#[derive(Default)]
pub(crate) struct Approvals(Mutex<Vec<(Weak<Core>, Arc<CoreApprovals>)>>);

/// The approvals for one version of a core. Saving a rule at a prompt makes a new version, which keeps them.
pub(crate) struct CoreApprovals {
    for_sessions: Mutex<HashMap<ApprovalKey, Instant>>,
    /// The core's own rules with those saved since, so that they hold in the turns that are already running.
    pub rules: Mutex<Arc<Vec<Rule>>>,
    pub latest: Mutex<Weak<Core>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ApprovalKey {
    pub session: String,
    pub sender: String,
    pub caller: String,
    pub tool: String,
    pub call: String,
}

impl Approvals {
    pub fn under(&self, core: &Arc<Core>) -> Arc<CoreApprovals> {
        let mut all = self.0.lock();
        if let Some((_, approvals)) = all.iter().find(|(of, _)| of.as_ptr() == Arc::as_ptr(core)) {
            return approvals.clone();
        }
        let (rules, latest) = (Mutex::new(core.manifest.approval.rules.clone()), Mutex::new(Arc::downgrade(core)));
        let approvals = Arc::new(CoreApprovals { for_sessions: Mutex::default(), rules, latest });
        all.retain(|(of, _)| of.strong_count() > 0);
        all.push((Arc::downgrade(core), approvals.clone()));
        approvals
    }

    /// Has `core` go on with what held for the version before it.
    pub fn carry_over(&self, approvals: &Arc<CoreApprovals>, core: &Arc<Core>) {
        *approvals.latest.lock() = Arc::downgrade(core);
        let mut all = self.0.lock();
        all.retain(|(of, _)| of.strong_count() > 0 && of.as_ptr() != Arc::as_ptr(core));
        all.push((Arc::downgrade(core), approvals.clone()));
    }
}

impl CoreApprovals {
    pub fn holds(&self, key: &ApprovalKey) -> bool {
        self.for_sessions.lock().get(key).is_some_and(|given| given.elapsed() < KEPT_FOR)
    }

    pub fn keep(&self, key: ApprovalKey) {
        let mut all = self.for_sessions.lock();
        all.retain(|_, given| given.elapsed() < KEPT_FOR);
        all.insert(key, Instant::now());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Automatic,
    Forbidden,
    ApprovedAhead,
    ApprovedEarlier,
    Approved,
    Refused,
    Unanswered,
}

#[derive(Clone)]
pub(crate) struct Decision {
    pub outcome: Outcome,
    /// Whole sentences on how it came about, for the audit and for a caller that is refused.
    grounds: String,
}

impl Outcome {
    pub fn because(self, grounds: impl IntoIterator<Item = String>) -> Decision {
        Decision { outcome: self, grounds: grounds.into_iter().collect::<Vec<_>>().join(" ") }
    }
}

impl From<Outcome> for Decision {
    fn from(outcome: Outcome) -> Self {
        outcome.because(None)
    }
}

impl Decision {
    /// How the audit records it.
    pub fn verdict(&self) -> (Verdict, Option<String>) {
        let (verdict, how) = match self.outcome {
            Outcome::Automatic => (Verdict::Allowed, ""),
            Outcome::Forbidden => (Verdict::Denied, "its approval policy is deny"),
            Outcome::ApprovedAhead => (Verdict::Approved, "approved ahead of the turn"),
            Outcome::ApprovedEarlier => (Verdict::Approved, "approved earlier in the session"),
            Outcome::Approved => (Verdict::Approved, ""),
            Outcome::Refused => (Verdict::Refused, ""),
            Outcome::Unanswered => (Verdict::Refused, "nobody could be asked"),
        };
        let parts: Vec<&str> = [how, &self.grounds].into_iter().filter(|part| !part.is_empty()).collect();
        (verdict, (!parts.is_empty()).then(|| parts.join(". ")))
    }

    /// What the caller is told, if the call is not to run.
    pub fn refusal(&self, tool: &str) -> Option<String> {
        let (why, next) = match self.outcome {
            Outcome::Forbidden => ("the operator's approval policy denies it", "Do not try it again; do without it."),
            Outcome::Refused => (
                "the user refused approval",
                "Do not try it again or work around it; do as they said, or ask what they want instead.",
            ),
            Outcome::Unanswered => (
                "it needs approval, and nobody was there to give it",
                "Do without it, and say in your reply what was left undone.",
            ),
            _ => return None,
        };
        let space = if self.grounds.is_empty() { "" } else { " " };
        Some(format!("This call of `{tool}` did not run: {why}. {}{space}{next}", self.grounds))
    }
}
