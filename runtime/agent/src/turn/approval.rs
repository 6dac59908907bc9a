//! Whether a call may run: by policy, by an earlier yes, or by asking a person.

use demiurge_surface::ApprovalPolicy;
use demiurge_tools::{Needs, ToolError};

use super::Turn;
use super::guarded::Attempt;
use super::origin::Caller;
use crate::approvals::{ApprovalKey, Decision};
use crate::catalog::{Catalog, Entry};
use crate::front_end::{Approval, ApprovalRequest};

impl Turn {
    pub(super) async fn decide(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        caller: &Caller,
        needs: &Needs,
        attempt: &Attempt<'_>,
    ) -> Result<Decision, ToolError> {
        let tool = entry.name();
        let policy = catalog.policy(entry, needs);
        let concern = if policy == ApprovalPolicy::Guarded { self.concern(entry, needs, attempt)? } else { None };
        match policy {
            ApprovalPolicy::Auto => return Ok(Decision::Automatic),
            ApprovalPolicy::Deny => return Ok(Decision::Forbidden),
            ApprovalPolicy::Guarded if concern.is_none() => return Ok(Decision::Automatic),
            _ if self.tools.approved.iter().any(|name| name == tool) => {
                return Ok(Decision::ApprovedAhead);
            }
            _ => {}
        }
        let request = ApprovalRequest {
            tool: tool.into(),
            asker: self.origin.describe(caller, &self.core.id),
            summary: needs.summary.clone(),
            preview: needs.preview.clone(),
            warnings: needs.warnings.iter().cloned().chain(concern).collect(),
            rememberable: needs.remember.is_some(),
        };
        let key = needs.remember.clone().map(|call| ApprovalKey {
            session: self.root_session().into(),
            sender: self.origin.sender.key(),
            caller: request.asker.clone(),
            tool: tool.into(),
            call,
        });
        let remembered = &self.runtime.0.approvals;
        let _paused = caller.pause_clock();
        let asking = async {
            // The answer to a question that is open may settle this one too.
            let _attention = self.user.attention().await;
            if key.as_ref().is_some_and(|key| remembered.holds(key, &self.core)) {
                return Decision::ApprovedEarlier;
            }
            let answer = self.user.front.approve(&request).await;
            if matches!(answer, Approval::Once | Approval::Session) {
                self.vouch(entry, attempt);
            }
            match (answer, key) {
                (Approval::Session, Some(key)) => remembered.keep(key, &self.core),
                (Approval::Unavailable, _) => self.user.set_needed(),
                _ => {}
            }
            answer.into()
        };
        self.unless_cancelled(asking).await.map_err(|_| ToolError::Cancelled)
    }
}
