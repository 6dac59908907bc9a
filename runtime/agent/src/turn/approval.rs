//! Whether a call may run: by its policy, by an earlier yes, or by asking a person, whose answer may be kept.

use std::sync::Arc;

use demiurge_grants::flow::Effect;
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::rules::edit;
use demiurge_surface::{ApprovalPolicy, Fault, HomeLock};
use demiurge_tools::text::excerpt;
use demiurge_tools::{Needs, ToolError};
use serde_json::Value;

use super::Turn;
use super::guarded::Attempt;
use super::origin::Caller;
use crate::approvals::{ApprovalKey, Decision, Outcome};
use crate::catalog::Entry;
use crate::front_end::{Approval, ApprovalRequest};
use crate::judge::{Addition, Assessment, Judge, Next, PendingCall, Question};

const LONGEST_REASON: usize = 2000;

impl Turn {
    pub(super) fn judge(&self) -> Judge {
        let rules = self.runtime.0.approvals.under(&self.core).rules.lock().clone();
        let (sender, workspace) = (self.origin.sender.clone(), self.info.workspace.clone());
        Judge { core: self.core.clone(), callers: self.info.callers.clone(), rules, sender, workspace }
    }

    pub(super) async fn decide(
        &self,
        call: PendingCall<'_>,
        caller: &Caller,
        attempt: &Attempt<'_>,
    ) -> Result<Decision, ToolError> {
        let assess = || {
            let concern = || self.concern(call.entry, call.needs, attempt);
            self.judge().assess(call, &self.tools.approved, attempt.question.as_deref(), concern)
        };
        if let Next::Decided(decision) = assess()?.next {
            return Ok(decision);
        }
        let _paused = caller.pause_clock();
        let asking = async {
            // The answer to a question that is open may settle this one too.
            let _attention = self.user.attention().await;
            let Assessment { ruling, next } = assess()?;
            Ok::<_, ToolError>(match next {
                Next::Decided(decision) => decision,
                Next::Ask(question) => self.ask(call, caller, attempt, ruling.policy, question).await,
            })
        };
        self.unless_cancelled(Box::pin(asking)).await.map_err(|_| ToolError::Cancelled)?
    }

    async fn ask(
        &self,
        call: PendingCall<'_>,
        caller: &Caller,
        attempt: &Attempt<'_>,
        policy: ApprovalPolicy,
        question: Question,
    ) -> Decision {
        let (PendingCall { entry, needs, .. }, judge) = (call, self.judge());
        let mut request = ApprovalRequest::new(entry.name(), self.origin.describe(caller, &self.core.id), needs);
        let approvals = self.runtime.0.approvals.under(&self.core);
        let key = needs.remember.clone().filter(|_| !question.is_forced).map(|call| ApprovalKey {
            session: self.root_session().into(),
            sender: self.origin.sender.key(),
            caller: request.asker.clone(),
            tool: entry.name().into(),
            call,
        });
        // A lasting yes to a send is only ever `guarded`, or one page could have data sent to any other of its site.
        let is_send = entry.labels.effect == Effect::Send;
        let is_held = key.as_ref().is_some_and(|key| approvals.holds(key));
        if is_held && !(is_send && question.is_concerning) {
            return Outcome::ApprovedEarlier.into();
        }
        let lasting = if is_send { ApprovalPolicy::Guarded } else { ApprovalPolicy::Auto };
        let key = key.filter(|_| policy > lasting);
        let addition = key.as_ref().and_then(|_| judge.addition(call, lasting));
        // A rule for every command is too much to give with one letter.
        let is_too_wide = |addition: &Addition| {
            !needs.footprint.commands.is_empty() && addition.rules.iter().any(|rule| rule.command.is_none())
        };
        let (key, addition) = (key.filter(|_| !is_held), addition.filter(|addition| !is_too_wide(addition)));
        let terms = if is_send {
            "as `guarded`, so after untrusted text a recipient or link that you have not typed or approved still asks"
        } else {
            "whatever the session reads"
        };
        request.warnings.extend_from_slice(&question.reasons);
        request.remedy = judge.remedy(call, &question);
        request.is_forced = question.is_forced;
        request.always = key
            .as_ref()
            .map(|key| format!("{}, for the rest of this session; it holds {terms}", covered(entry, needs, key)));
        request.save = addition.as_ref().map(|addition| {
            let further = if needs.footprint.commands.is_empty() { "" } else { "with any further arguments, and " };
            format!("{}; it holds {further}{terms}", addition.in_words(&self.core))
        });

        let answer = self.user.front.approve(&request).await;
        let mut grounds = question.reasons;
        match answer {
            Approval::Once => {}
            Approval::Session => key.into_iter().for_each(|key| approvals.keep(key)),
            Approval::Saved => grounds.extend(self.save_rules(addition).await),
            Approval::Refused(reason) => {
                let said =
                    reason.map(|reason| format!("They said: {}", Value::from(&*excerpt(&reason, LONGEST_REASON))));
                return Outcome::Refused.because(grounds.into_iter().chain(said));
            }
            Approval::Unavailable => {
                self.user.set_needed();
                return Outcome::Unanswered.because(grounds.into_iter().chain(request.remedy));
            }
        }
        self.vouch(entry, attempt);
        Outcome::Approved.because(grounds)
    }

    /// Writes the rules to the core's `agent.yaml`, and puts them in force. It returns a sentence for the audit.
    async fn save_rules(&self, addition: Option<Addition>) -> Option<String> {
        let addition = addition?;
        let said = format!("The operator chose to {}.", addition.in_words(&self.core));
        let entry = |rule| AuditEntry::new("sender", "rule.add", rule, Verdict::Approved);
        let added: Vec<_> = addition.rules.iter().map(ToString::to_string).map(entry).collect();
        let (runtime, core) = (self.runtime.clone(), self.core.clone());
        let save = move || {
            let (approvals, path) = (runtime.0.approvals.under(&core), core.root.join("agent.yaml"));
            let lock = HomeLock::acquire(runtime.home().root())?;
            // Any other edit of the core ends the approvals that were given for sessions, and this one must not hide it.
            let is_unedited = approvals.latest.lock().upgrade().is_some_and(|latest| latest.is_current());
            lock.edit(&path, |text| {
                let written = edit::rules_in(&path, text)?;
                let mut new = addition.rules.iter().rev().filter(|rule| !written.contains(rule));
                new.try_fold(text.to_owned(), |text, rule| {
                    edit::insert(&path, &text, addition.place_in(&written), rule)
                })
            })?;
            let in_force = Arc::new(addition.applied_to(&approvals.rules.lock()));
            *approvals.rules.lock() = in_force;
            drop(lock);
            if let Some(reloaded) = runtime.core(Some(&core.id)).ok().filter(|_| is_unedited) {
                *approvals.rules.lock() = reloaded.manifest.approval.rules.clone();
                runtime.0.approvals.carry_over(&approvals, &reloaded);
            }
            Ok::<_, Fault>(())
        };
        let cause = match tokio::task::spawn_blocking(save).await {
            Ok(Ok(())) => {
                added.into_iter().for_each(|entry| self.record.audit(entry));
                return Some(said);
            }
            Ok(Err(fault)) => fault.to_string(),
            Err(stopped) => stopped.to_string(),
        };
        self.warn(format!("the rule was not saved, so the yes holds for this call alone: {cause}"));
        None
    }

    /// A call that was let through as `from` now leads to `to`. That takes a new decision only under stricter rules.
    pub(super) async fn decide_redirect(
        &self,
        from: PendingCall<'_>,
        caller: &Caller,
        to: &Needs,
        arguments: Value,
    ) -> Result<(), ToolError> {
        let (judge, entry) = (self.judge(), from.entry);
        let (before, after) = (judge.ruling(from), judge.ruling(PendingCall { needs: to, ..from }));
        if after.policy == ApprovalPolicy::Auto || after == before {
            return Ok(());
        }
        let marks = self.record.marks().with(&caller.packages());
        let to = Needs { summary: format!("{}, where the last one redirects", to.summary), ..to.clone() };
        let attempt = Attempt { arguments: &arguments, marks, question: None };
        let decision = self.decide(PendingCall { needs: &to, ..from }, caller, &attempt).await?;
        let ((verdict, detail), target) = (decision.verdict(), to.target.unwrap_or_default());
        let audited = AuditEntry::new(caller.component(), format!("tool.call:{}", entry.name()), &target, verdict);
        self.record.audit(AuditEntry { detail, ..audited });
        match decision.refusal(entry.name()) {
            Some(refusal) => Err(ToolError::Blocked(format!("The page redirects to {target}. {refusal}"))),
            None => self.save().await.map_err(ToolError::failed),
        }
    }
}

/// The calls that share `key`, in words.
fn covered(entry: &Entry, needs: &Needs, key: &ApprovalKey) -> String {
    let calls = match key.call.as_str() {
        _ if !needs.footprint.commands.is_empty() => "this very command in this folder".to_owned(),
        what if what.is_empty() || entry.server.is_some() => format!("every call of {}", key.tool),
        what => format!("every call of {} for {}", key.tool, excerpt(what, 200)),
    };
    format!("{calls}, by {}", key.caller)
}
