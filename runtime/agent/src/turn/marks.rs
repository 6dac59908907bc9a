//! Where a session's marks come from. Each is set before the text that causes it can reach the model or a slot.

use demiurge_grants::flow::{Labels, Marks, ResultLabel};
use demiurge_store::Voucher;
use demiurge_surface::{Schedule, Trust};

use super::Turn;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::request::{Cause, TurnRequest};
use crate::writers;

/// What is known of a turn's message before the turn opens.
pub(super) struct Provenance {
    pub marks: Marks,
    /// What of the text is the operator's own words.
    pub typed: Option<String>,
}

impl Provenance {
    pub fn of(request: &TurnRequest) -> Self {
        let mut marks = request.marks.clone();
        if request.cause == Cause::Person && !request.sender.operator {
            marks.add(&Marks::untrusted(&format!("a message from {}, who is not an operator", request.sender.key())));
        }
        if !request.context.is_empty() {
            marks.add(&Marks::untrusted("quoted or forwarded text"));
        }
        if request.history.is_some() {
            marks.add(&Marks::both("a history that a client supplied"));
        }
        for file in &request.attachments {
            marks.add(&Marks::untrusted(&format!("the attachment {}", file.filename)));
        }
        let may_be_typed = match request.cause {
            Cause::Person => request.sender.operator,
            Cause::Schedule => true,
            Cause::TaskReport | Cause::Parent | Cause::Call => false,
        };
        let typed = request.typed_part.as_ref().unwrap_or(&request.text);
        Self { marks, typed: (may_be_typed && request.is_typed && request.history.is_none()).then(|| typed.clone()) }
    }
}

/// What the words of a part of a core bring to a session.
pub(super) fn words_of(trust: &Trust) -> Marks {
    trust.untrusted_package().map(Marks::of_package).unwrap_or_default()
}

impl Turn {
    /// The system message holds the core's own prompt, and the description of every skill.
    pub(super) fn mark_preamble(&self) -> Result<(), Error> {
        self.record.mark(&words_of(&self.core.trust));
        if self.core.skills.is_empty() {
            return Ok(());
        }
        let (derived, mut marks) = (self.runtime.0.cores.derived(&self.core), Marks::default());
        self.runtime.store().read(|view| {
            for (skill, digest) in self.core.skills.iter().zip(&derived.skill_digests) {
                marks.add(&words_of(&skill.trust));
                marks.add(
                    &writers::marks(view, &self.core.id, digest, &format!("the skill {}", skill.name))?
                        .unwrap_or_default(),
                );
            }
            Ok(())
        })?;
        self.record.mark(&marks);
        Ok(())
    }

    pub(super) fn mark_descriptions(&self, catalog: &Catalog) {
        for trust in catalog.entries().filter_map(|entry| entry.trust(&self.core)) {
            self.record.mark(&words_of(trust));
        }
    }

    pub(super) fn mark_schedule(&self, schedule: &Schedule) -> Result<(), Error> {
        let marks = self.runtime.schedule_writer(&self.core, schedule)?;
        self.record.mark(&marks.unwrap_or_default());
        Ok(())
    }

    /// `what` names the call. `read_workspace` decides whether the result is private where no label says so.
    pub(super) fn mark_result(&self, labels: &Labels, what: &str, read_workspace: bool) {
        let (untrusted, private) = (labels.result == ResultLabel::Untrusted, labels.private.unwrap_or(read_workspace));
        self.record.mark(&Marks::new(what, untrusted, private));
    }

    /// Lets the operator's words vouch in later turns. `kept` is what the input slots left of them: a word that a
    /// redactor took out is not stored here either, and one that it put in was not typed.
    pub(super) fn keep_typed(&self, typed: &str, kept: &str) {
        let text = if typed == kept {
            typed.to_owned()
        } else {
            let kept: std::collections::HashSet<&str> = kept.split_whitespace().collect();
            let words = typed.split_whitespace().map(|word| if kept.contains(word) { word } else { "\n" });
            words.collect::<Vec<_>>().join(" ")
        };
        if !text.trim().is_empty() {
            self.record.vouch(self.root_session(), Voucher::Typed(text));
        }
    }
}
