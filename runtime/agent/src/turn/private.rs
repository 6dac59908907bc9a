//! Keeps a private session from a package that could send its text away, unless the operator lets the package in.

use std::collections::HashMap;

use demiurge_grants::Name;
use demiurge_grants::flow::in_words;
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::Trust;
use demiurge_surface::rules::Rulebook;
use demiurge_tools::Needs;
use tokio::sync::Mutex;

use super::Turn;
use crate::error::Error;
use crate::front_end::{Approval, ApprovalRequest};

/// By package, whether it has been let into this turn. The lock is held while the operator is asked.
#[derive(Default)]
pub(super) struct Admissions(Mutex<HashMap<String, bool>>);

impl Turn {
    /// Why the part at `path` may not be handed this session's text, if it may not. A session can turn private at any
    /// moment, so ask this after reading the text and before handing it over.
    pub(super) async fn private_refusal(&self, trust: &Trust, path: &str) -> Result<Option<String>, Error> {
        let Some(package) = trust.needs_private_grant().filter(|_| self.record.marks().is_private()) else {
            return Ok(None);
        };
        let is_denied = Rulebook::new(&self.core, &self.info.callers).denies_outright(Name::ConversationPrivate);
        let mut admitted = self.admissions.0.lock().await;
        if !admitted.contains_key(package) {
            let earlier = self.runtime.store().read(|view| view.admission(self.root_session(), package))?;
            let answer = match earlier {
                _ if is_denied => false,
                Some(answer) => answer,
                None => self.ask_to_admit(trust, package, path).await?,
            };
            admitted.insert(package.into(), answer);
        }
        let refusal = trust.private_denial().filter(|_| !admitted[package]).map(|denial| {
            let denial = if is_denied {
                "`approval` in agent.yaml denies conversation.private".into()
            } else {
                denial.to_string()
            };
            format!("this session is private, and the package {package} could send its text away ({denial})")
        });
        let verdict = if refusal.is_some() { Verdict::Denied } else { Verdict::Approved };
        let read = format!("the session has read {}", in_words(&self.record.marks().private));
        let entry = AuditEntry::new(path, Name::ConversationPrivate.as_str(), package, verdict);
        self.record.audit(AuditEntry { detail: Some(read), ..entry });
        Ok(refusal)
    }

    async fn ask_to_admit(&self, trust: &Trust, package: &str, path: &str) -> Result<bool, Error> {
        let (read, way_out) = (in_words(&self.record.marks().private), trust.way_out().unwrap_or_default());
        let mut needs = Needs::new(format!("Let the package {package} see this conversation"));
        needs.warnings.push(format!("This session has read {read}, which the package could pass on: {way_out}."));
        let request = ApprovalRequest {
            always: Some(format!("the package {package}, for the rest of this session")),
            save: Some(format!("give the package {package} the grant {}", Name::ConversationPrivate)),
            is_forced: true,
            ..ApprovalRequest::new(Name::ConversationPrivate.as_str(), path.into(), &needs)
        };
        let asking = async {
            let _attention = self.user.attention().await;
            self.user.front.approve(&request).await
        };
        let answer = self.unless_cancelled(asking).await?;
        let is_yes = answer.is_yes();
        if answer == Approval::Saved {
            let (trust, home) = (trust.clone(), self.runtime.home().clone());
            let granted =
                tokio::task::spawn_blocking(move || trust.grant_private(&home).map_err(|error| error.to_string()));
            match granted.await.unwrap_or_else(|stopped| Err(stopped.to_string())) {
                Ok(()) => {
                    let entry = AuditEntry::new("sender", "package.grant", package, Verdict::Approved);
                    self.record.audit(entry.with_detail(Name::ConversationPrivate.as_str()));
                }
                Err(cause) => {
                    self.warn(format!("the grant was not saved, so it holds for this session alone: {cause}"))
                }
            }
        }
        if !matches!(answer, Approval::Once | Approval::Unavailable) {
            let (session, package) = (self.root_session().to_owned(), package.to_owned());
            self.runtime.store().write(move |tx| tx.set_admission(&session, &package, is_yes)).await?;
        }
        Ok(is_yes)
    }
}
