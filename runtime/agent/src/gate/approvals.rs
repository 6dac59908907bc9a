//! Whether a call may run: by policy, by an earlier yes, or by asking a person.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use demiurge_store::Verdict;
use demiurge_surface::consent::Origin;
use demiurge_surface::{ApprovalPolicy, Core};
use demiurge_tools::{Needs, ToolError};
use parking_lot::Mutex;

use super::{Asker, Catalog, Entry};
use crate::turn::Turn;
use crate::{Approval, ApprovalRequest};

const MEMORY: Duration = Duration::from_secs(8 * 60 * 60);

/// The approvals that people gave for the rest of a session. None outlasts the process or an edit of its core.
#[derive(Default)]
pub(crate) struct Remembered(Mutex<HashMap<Key, (Instant, Weak<Core>)>>);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    session: String,
    sender: String,
    asker: String,
    tool: String,
    call: String,
}

impl Remembered {
    fn holds(&self, key: &Key, core: &Arc<Core>) -> bool {
        self.0.lock().get(key).is_some_and(|(given, of)| given.elapsed() < MEMORY && of.as_ptr() == Arc::as_ptr(core))
    }

    fn keep(&self, key: Key, core: &Arc<Core>) {
        let mut all = self.0.lock();
        all.retain(|_, (given, of)| given.elapsed() < MEMORY && of.strong_count() > 0);
        all.insert(key, (Instant::now(), Arc::downgrade(core)));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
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

    /// What the asker is told, if the call is not to run.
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

impl Turn {
    pub(super) async fn decide(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        asker: &Asker,
        needs: &Needs,
    ) -> Result<Decision, ToolError> {
        let tool = entry.name();
        match catalog.policy(entry, needs) {
            ApprovalPolicy::Auto => return Ok(Decision::Automatic),
            ApprovalPolicy::Deny => return Ok(Decision::Forbidden),
            ApprovalPolicy::Prompt if self.approved_tools.iter().any(|name| name == tool) => {
                return Ok(Decision::ApprovedAhead);
            }
            ApprovalPolicy::Prompt => {}
        }
        let request = ApprovalRequest {
            tool: tool.into(),
            asker: self.describe(asker),
            summary: needs.summary.clone(),
            preview: needs.preview.clone(),
            warnings: needs.warnings.clone(),
            rememberable: needs.remember.is_some(),
        };
        let key = needs.remember.clone().map(|call| Key {
            session: self.root_session().into(),
            sender: self.sender.key(),
            asker: request.asker.clone(),
            tool: tool.into(),
            call,
        });
        let remembered = &self.runtime.0.approvals;
        let _excused = asker.excuse();
        let asking = async {
            // The answer to a question that is open may settle this one too.
            let _asking = self.asking.lock().await;
            if key.as_ref().is_some_and(|key| remembered.holds(key, &self.core)) {
                return Decision::ApprovedEarlier;
            }
            match (self.front.approve(&request).await, key) {
                (Approval::Session, Some(key)) => {
                    remembered.keep(key, &self.core);
                    Decision::Approved
                }
                (Approval::Session | Approval::Once, _) => Decision::Approved,
                (Approval::Refused, _) => Decision::Refused,
                (Approval::Unavailable, _) => {
                    self.progress.lock().needs_user = true;
                    Decision::Unanswered
                }
            }
        };
        self.unless_cancelled(asking).await.map_err(|_| ToolError::Cancelled)
    }

    /// The asker in words, with the chain of callers that led to it.
    pub fn describe(&self, asker: &Asker) -> String {
        let who = match asker {
            Asker::Model => "the model".into(),
            Asker::Guest { component, .. } => match component.origin() {
                Origin::Operator => component.path.clone(),
                Origin::Package(package) => format!("{} (package {package})", component.path),
            },
        };
        match &self.lineage {
            Some(lineage) => format!("{who} of {}, started by {}", self.core.id, lineage.origin),
            None => who,
        }
    }

    /// The session that a person is in: this one, or that of the first of its callers.
    pub fn root_session(&self) -> &str {
        self.lineage.as_ref().map_or(&self.scene.session_id, |lineage| &lineage.root_session)
    }
}
